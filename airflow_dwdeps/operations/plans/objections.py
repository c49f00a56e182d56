"""What speaks against a plan, whichever command made it: its refusals and its warnings."""

from __future__ import annotations

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.operations.context import Forbidden, RequestContext
from airflow_dwdeps.operations.diagnosis.scheduling_causes import unscheduled
from airflow_dwdeps.operations.plans import wording
from airflow_dwdeps.operations.plans.plan import Plan, PlanStore, Refused, RunChange

# A plan is applied in one request and one transaction.
MAX_RUNS = 3_000
MAX_CREATED_TASKS = 200_000


def add_objections(context: RequestContext, store: PlanStore, plan: Plan) -> None:
    _check_size(plan)
    changes = [change for change in plan.changes if change.dag_id in context.visible]
    check_permissions(context, plan)
    for dag_id in sorted({change.dag_id for change in changes}):
        _check_dag(context, plan, dag_id)
    for dag_id in store.refusing_backfills({c.dag_id for c in changes if not c.run}):
        cause = f"{dag_id} does not allow backfill runs"
        plan.refuse(cause, "Add them to its `allowed_run_types`.")
    for change in changes:
        _check_run(plan, change)
    if any(c.run and c.run.state_of(t) == "running" for c in changes for t in c.clear):
        plan.warn("Tasks that are running will be stopped, and start again.")
    _warn_of_unchosen(plan, changes)
    _warn_of_sensors(context, plan, changes)


def is_running(name: str) -> Refused:
    """Airflow restarts a running task some time later, and that would end its override."""
    return Refused(f"{name} is running", "Try again once it has ended or is waiting.")


def _check_size(plan: Plan) -> None:
    fix = "Split it into shorter spans of time, the oldest first."
    if len(plan.changes) > MAX_RUNS:
        raise DwdepsError(f"the plan has {len(plan.changes):,} runs, of at most {MAX_RUNS:,}", fix)
    created = sum(len(c.dag.tasks) for c in plan.changes if not c.run)
    if created > MAX_CREATED_TASKS:
        cause = f"the plan's new runs have {created:,} tasks, of at most {MAX_CREATED_TASKS:,}"
        raise DwdepsError(cause, fix)


def check_permissions(context: RequestContext, plan: Plan) -> None:
    """A plan that is done only in part would leave readers on old data."""
    dag_ids = {change.dag_id for change in plan.changes}
    readable = {dag_id for dag_id in dag_ids if dag_id in context.visible}
    growing = readable & {change.dag_id for change in plan.changes if not change.run}
    causes = [] if readable == dag_ids else ["DAGs that you may not read are in the plan too"]
    if closed := [dag_id for dag_id in readable if not plan.actor.may_clear(dag_id)]:
        causes.append(f"you may not clear tasks of {wording.listed(closed)}")
    if closed := [dag_id for dag_id in growing if not plan.actor.may_create_runs(dag_id)]:
        causes.append(f"you may not create runs of {wording.listed(closed)}")
    plan.refusals[:0] = [
        Forbidden(cause, "Ask someone who may to run this command.") for cause in causes
    ]


def _check_dag(context: RequestContext, plan: Plan, dag_id: str) -> None:
    flags = context.index.flags[dag_id]
    if cause := unscheduled(context.index.dag(dag_id), flags, None):
        refusal = Refused(cause.summary, cause.advice)
    elif flags.is_paused:
        refusal = Refused(f"{dag_id} is paused", "Unpause it, and run this command again.")
    else:
        return
    if plan.request.command in ("rerun", "override", "accept"):
        plan.warn(f"{refusal.cause}: nothing of it or after it runs until that ends.")
    else:
        plan.refusals.append(refusal)


def _check_run(plan: Plan, change: RunChange) -> None:
    if (run := change.run) is None:
        return
    backfill = run.backfill
    if backfill and backfill.is_paused and not backfill.has_ended and run.state != "running":
        cause = f"runs of {run.dag_id} belong to the backfill {backfill.id}, which is paused"
        plan.refuse(cause, "Resume or cancel it on the DAG's page in Airflow.")
    for task in map(change.dag.task, change.overrides):
        if not task.wait and run.state_of(task.task_id) in ("running", "restarting"):
            plan.refusals.append(is_running(task.name))


def _warn_of_unchosen(plan: Plan, changes: list[RunChange]) -> None:
    """Opening an old run again gives it the tasks that its DAG has gained since."""
    reopened = [change for change in changes if change.run and not change.run.is_active]
    names = {
        change.dag.name_of(task_id)
        for change in reopened
        for task_id in change.unchosen()
        if task_id not in change.skipped
    }
    text = f"Runs that start again have tasks that never ran there: {wording.listed(names)}."
    if any(change.left_out for change in reopened):
        plan.warn(f"{text} These are left out, so those runs end as failed.")
    elif names:
        plan.warn(f"{text} These run too.")


def _warn_of_sensors(context: RequestContext, plan: Plan, changes: list[RunChange]) -> None:
    """A sensor that accepts a failure takes a left-out task for one that has run.

    Only one that waits for success alone, at a fixed delta, is known to be safe.
    """
    partial = {change.dag_id for change in changes if change.left_out}
    if not partial:
        return
    names = [
        task.name
        for dag in context.visible
        for task in dag.tasks.values()
        if task.sensor and task.sensor.problem
        if task.sensor.dag_id in partial or "{" in task.sensor.dag_id
    ]
    if names:
        plan.warn(
            "These ExternalTaskSensors could pass on a task that the plan leaves out, although it "
            f"made no data: {', '.join(sorted(names))}."
        )
