"""Let one instance go on without some of its inputs, or without all."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypedDict

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.graphs import reachable
from airflow_dwdeps.model.card_reader import WaitCard
from airflow_dwdeps.model.instances import Choice, InstanceJson, needed, rows_of
from airflow_dwdeps.model.names import fits_table, matching_tasks
from airflow_dwdeps.model.results import Row, TargetType
from airflow_dwdeps.model.run_conf import Override, WaivedInput
from airflow_dwdeps.operations.context import NotFound, RequestContext
from airflow_dwdeps.operations.diagnosis.wait_rows import WaitRows, live_rows
from airflow_dwdeps.operations.plans import wording
from airflow_dwdeps.operations.plans.lookup import standing_override
from airflow_dwdeps.operations.plans.plan import (
    Actor,
    Plan,
    PlanRequest,
    PlanStore,
    Refused,
    RunChange,
)
from airflow_dwdeps.operations.plans.planner import completed
from airflow_dwdeps.operations.plans.preview import named
from airflow_dwdeps.operations.run_ranges import runs_between
from airflow_dwdeps.operations.state.dag_summary import Dag, Task
from airflow_dwdeps.operations.state.runs import Run, RunSet, time_seen_by_waits
from airflow_dwdeps.operations.whole_tables import WholeTables
from airflow_dwdeps.schedule.zones import in_utc


class LackingInputJson(TypedDict):
    node: str
    scheduled: str
    state: str


class OverrideAnswer(InstanceJson):
    # None in a preview.
    id: str | None
    is_check: bool
    without: list[LackingInputJson]
    still_waits_for: list[LackingInputJson]
    warnings: list[str]
    refusals: list[str]
    applied: bool


def plan_override(
    context: RequestContext,
    store: PlanStore,
    actor: Actor,
    task: Task,
    *,
    at: str | None,
    run_id: str | None,
    inputs: Sequence[str],
    reason: str,
) -> tuple[Plan, OverrideAnswer]:
    """`inputs` are names of nodes or tables as a person typed them. None of them means all."""
    dag, runs = context.index.dag(task.dag_id), context.history.runs(task.dag_id)
    task = _one_that_waits(dag, task)
    task_id = task.task_id
    run = _the_run(dag, task, runs, at, run_id)
    rows = _inputs(context, dag, run, task_id)
    waived = [
        WaivedInput(name) for typed in inputs for name in _resolve(context, task, rows, typed)
    ]
    lacking = [row for row in rows if not row.satisfied]
    own = Override(actor.name, context.now, reason, tuple(waived) if inputs else None)
    names = wording.listed(_name(context, row) for row in lacking if own.covers(row.upstream))
    earlier = standing_override(run, task_id)
    override = replace(own, reason=f"{reason} (without {names or 'its items'})").added_to(earlier)
    without = [row for row in lacking if override.covers(row.upstream, row.target)]
    plan = Plan(PlanRequest("override", ((dag.dag_id, task_id),), reason=reason), actor)
    change = RunChange(dag, time_seen_by_waits(run, runs), run, {task_id: None})
    stands = run.state_of(task_id) == "success" if task.wait else run.is_active
    if not (earlier and earlier.inputs == override.inputs and stands):
        if refusal := _refusal(task, run, bool(without), bool(inputs)):
            plan.refusals.append(refusal)
        change.clear = with_blocked_children(dag, run, task_id)
        change.overrides[task_id] = override
        plan.changes.append(change)
    completed(context, store, plan)
    return plan, {
        **named(dag, change.instance(task_id), run.run_id),
        "id": None,
        "is_check": bool(task.wait),
        "without": _rows_json(context, without),
        "still_waits_for": _rows_json(context, (row for row in lacking if row not in without)),
        "warnings": plan.warnings,
        "refusals": [str(each) for each in plan.refusals],
        "applied": False,
    }


def _one_that_waits(dag: Dag, task: Task) -> Task:
    """Return a node or a check itself, and for a hand-written task the check in front of it."""
    if task.node or task.wait:
        return task
    checks = dag.waits_of(task.task_id)
    if not checks:
        cause = f"{task.name} is a hand-written task with no check right in front of it"
        raise DwdepsError(cause, "`dwdeps why` names the task that waits. Override that one.")
    if len(checks) > 1:
        names = wording.listed(each.name for each in checks)
        raise DwdepsError(f"{task.name} stands behind several checks", f"Name one of {names}.")
    return checks[0]


def _the_run(dag: Dag, task: Task, runs: RunSet, at: str | None, run_id: str | None) -> Run:
    if run_id:
        if run_id not in runs.by_id:
            raise NotFound(f"{dag.dag_id} has no run {run_id}")
        return runs.by_id[run_id]
    assert at is not None
    first, _, last = at.partition("..")
    found = runs_between(dag, runs, first, last or first, task.task_id)
    if len(found) > 1:
        example = dag.task_time(found[0], task.task_id)
        raise DwdepsError(
            f"{task.name} has {len(found)} instances in {at}",
            f"Give the time of one, such as {example and dag.local(example)}.",
        )
    return found[0]


def _inputs(context: RequestContext, dag: Dag, run: Run, task_id: str) -> list[Row]:
    """Return the instance's inputs with their states now, as its last check would see them."""
    at = dag.task_time(run, task_id) or run.run_after
    choices = [
        Choice(link, chosen._replace(instances=chosen.instances or chosen.dropped, problem=None))
        if chosen.problem
        else Choice(link, chosen)
        for link, chosen in needed(context.index.graph.links((dag.dag_id, task_id)), at)
    ]
    rows = rows_of(choices)
    listed = {(row.upstream, row.target) for row in rows}
    waits = dag.waits_of(task_id)
    waiters = list(dict.fromkeys([*(each.task_id for each in waits), task_id]))
    context.history.load_results({run: waiters})
    # Only a results list tells of tables from outside, and of what lies behind a virtual node.
    for waiter in waiters:
        instance = run.instance(waiter)
        results = instance.results if instance else None
        for row in results.rows if results else ():
            if row.is_refused:
                # The database has this input, but the task was not allowed to see that.
                rows = [r for r in rows if (r.upstream, r.target) != (row.upstream, row.target)]
                rows.append(row)
            elif (
                row.type in (*TargetType.OF_INPUTS, TargetType.DAY, TargetType.TABLE)
                and (row.upstream, row.target) not in listed
            ):
                listed.add((row.upstream, row.target))
                rows.append(row)
    known = {name for name, _ in listed}
    tables = (table for each in waits if each.wait for table in each.wait.tables)
    rows += [Row.of_table(table.unfilled, at) for table in tables if table.name not in known]
    rows = [replace(r, run_id=run.run_id) if r.type == TargetType.SAME_RUN else r for r in rows]
    wait = next((each.wait for each in waits if each.wait), WaitCard())
    node, whole = dag.task(task_id).node, WholeTables(context)
    writers = {each.key for each in node.whole_inputs} if node else set()
    return [
        replace(row, state=why, satisfied=False)
        if (key := (row.dag_id, row.task_id)) in writers
        and (why := whole.why_unfilled((*key, in_utc(row.target))))
        else row
        for row in live_rows(context, run, WaitRows(wait, tuple(rows)))
    ]


def _resolve(context: RequestContext, task: Task, rows: list[Row], typed: str) -> set[str]:
    """Return the upstreams that a name stands for: a node, a task, or a table that it reads."""
    keys = {(row.dag_id, row.task_id) for row in rows if not row.probe}
    nodes = {key: context.visible.dag(key[0]).task(key[1] or "").node for key in keys}
    tasks = set(matching_tasks(typed, nodes))
    for item in task.node.inputs if task.node else ():
        if fits_table(typed, item.name):
            tasks.update((producer.dag_id, producer.task_id) for producer in item.producers)
    found = {
        row.upstream
        for row in rows
        if (fits_table(typed, row.upstream) if row.probe else (row.dag_id, row.task_id) in tasks)
    }
    if not found:
        names = wording.listed(_name(context, row) for row in rows) or "none"
        raise DwdepsError(f"{task.name} has no input {typed}", f"Its inputs are: {names}.")
    return found


def _refusal(task: Task, run: Run, lacks_any: bool, is_named: bool) -> Refused | None:
    state = run.state_of(task.task_id)
    if task.wait and is_named:
        cause = f"{task.name} is a check, which can only be passed as a whole"
        return Refused(cause, "Leave out --input.")
    if state == "success":
        return Refused(f"{task.name} has succeeded already", "To run it again, use `dwdeps rerun`.")
    if not lacks_any and (own := run.instance(task.task_id)) and own.failed_audits:
        return Refused(
            f"{task.name} has run, and failed an audit", "Accept its rows, or repair it."
        )
    # A check can have items that nothing here knows of yet.
    if not (lacks_any or task.wait):
        what = "that input" if is_named else "all of its inputs"
        return Refused(f"{task.name} has {what}", "`dwdeps why` says what keeps it from running.")
    return None


def with_blocked_children(dag: Dag, run: Run, task_id: str) -> set[str]:
    """Add the tasks after it that Airflow failed when its wait or a parent failed."""

    def blocked(parent: str) -> list[str]:
        return [c for c in dag.task(parent).children if run.state_of(c) == "upstream_failed"]

    return set(reachable([task_id], blocked))


def _name(context: RequestContext, row: Row) -> str:
    if row.type == TargetType.TABLE:
        return row.upstream
    return context.visible.dag(row.dag_id).name_of(row.task_id)


def _rows_json(context: RequestContext, rows: Iterable[Row]) -> list[LackingInputJson]:
    return [
        {
            "node": _name(context, row),
            "scheduled": context.visible.dag(row.dag_id).local(row.scheduled or row.target),
            "state": row.state,
        }
        for row in rows
    ]
