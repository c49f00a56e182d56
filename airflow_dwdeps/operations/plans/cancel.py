"""Stop a plan: what it has started and is not yet at work ends without running.

Airflow's own cancel would leave the backfill paused for ever, so that no run of it could be cleared
again, and would also stop the other plans that share it. So the backfill is left to end by itself.
"""

from __future__ import annotations

from airflow_dwdeps.model.states import FINISHED_STATES
from airflow_dwdeps.operations.context import RequestContext
from airflow_dwdeps.operations.plans.objections import check_permissions
from airflow_dwdeps.operations.plans.plan import Actor, Plan, PlanRequest, PlanStore, RunChange
from airflow_dwdeps.operations.plans.progress import entries_of
from airflow_dwdeps.operations.status.rule import is_at_work


def plan_cancel(
    context: RequestContext, store: PlanStore, actor: Actor, plan_id: str, reason: str
) -> Plan:
    entries = entries_of(context, store, [plan_id])[plan_id]
    # A task belongs to the plan that started it last.
    owners = {
        (entry.dag_id, entry.run_id, task_id): entry.plan_id
        for entry in store.audit_entries(since=entries[0].at)
        for task_id in entry.started
    }
    context.history.load_runs({entry.dag_id for entry in entries})
    plan = Plan(PlanRequest("cancel", reason=reason), actor)
    for entry in entries:
        dag, runs = context.index.dag(entry.dag_id), context.history.runs(entry.dag_id)
        run = runs.by_id.get(entry.run_id)
        if run is None or not run.is_active:
            continue
        change = RunChange(dag, run.time, run)
        for task_id in entry.started:
            task = run.instance(task_id)
            if task is None or task.state in FINISHED_STATES or is_at_work(dag.task(task_id), task):
                continue
            if owners[entry.dag_id, entry.run_id, task_id] == plan_id:
                # In a run that was there before, the task may hold data that the plan was to mend.
                change.left_out[task_id] = not entry.created_run or run.time in runs.repeats
        if change.left_out:
            plan.changes.append(change)
    check_permissions(context, plan)
    return plan
