"""The root causes for which Airflow does not create a run, or does not start a run or task."""

from __future__ import annotations

from datetime import datetime
from difflib import get_close_matches

from airflow_dwdeps.model.results import Row
from airflow_dwdeps.model.run_ids import PARTITIONED, PARTITIONED_FIX
from airflow_dwdeps.operations.diagnosis.actions import REPAIR, Action
from airflow_dwdeps.operations.diagnosis.causes import Cause, CauseKind
from airflow_dwdeps.operations.state.dag_index import DagFlags
from airflow_dwdeps.operations.state.dag_summary import Dag
from airflow_dwdeps.operations.state.runs import Backfill, TaskState
from airflow_dwdeps.schedule.offsets import suggest_offset

NO_SCHEDULER = Cause(
    CauseKind.STALLED,
    "No scheduler is running",
    "Start one. Until then, no run and no task starts.",
)
NO_TRIGGERER = Cause(
    CauseKind.STALLED,
    "No triggerer is running",
    "Start one that has airflow-dwdeps installed. Until then, no deferred task goes on.",
)


def paused(dag: Dag, at: datetime | None) -> Cause:
    advice = "Unpause it, then repair what is left."
    if dag.periodic and not dag.catchup:
        advice += " It has no catchup, so Airflow does not create the runs that it has missed."
    return Cause(CauseKind.PAUSED, f"{dag.dag_id} is paused", advice, dag.dag_id, at=at).then(
        REPAIR
    )


def stopped_backfill(dag: Dag, backfill: Backfill, at: datetime | None) -> Cause:
    if backfill.has_ended:
        what = "was cancelled"
        advice = "Airflow never starts its runs, even when they are cleared. Repair them."
    else:
        what, advice = "is paused", "Unpause it on the DAG's page, then repair what is left."
    summary = f"The backfill {backfill.id} of {dag.dag_id} {what}"
    return Cause(CauseKind.PAUSED, summary, advice, dag.dag_id, at=at, action=REPAIR)


def not_due(dag: Dag, at: datetime | None) -> Cause:
    advice = "Nothing is wrong. It starts at its scheduled time."
    return Cause(CauseKind.NOT_DUE, f"{dag.dag_id} is not due yet", advice, dag.dag_id, at=at)


def ready(dag: Dag, at: datetime | None, *, is_wait: bool) -> Cause:
    """Describe a task that has all its inputs, and waits only for the scheduler or triggerer.

    The cause names no task, so that all such tasks of a DAG are grouped under one cause.
    """
    if is_wait:
        summary, component = f"A wait of {dag.dag_id} passes at its next look", "triggerer"
    else:
        summary, component = f"A task of {dag.dag_id} is about to start", "scheduler"
    advice = f"It has all that it needs. If this lasts, read the {component}'s log."
    return Cause(CauseKind.QUEUED, summary, advice, dag.dag_id, at=at)


def unusable_pool(instance: TaskState, slots: int | None) -> Cause | None:
    """Return a cause if the task's pool is too small, or does not exist (`slots` is None)."""
    if slots is None:
        summary = f"There is no pool {instance.pool}"
        advice = "Create it under Admin, Pools, or correct the name where it is used."
    elif 0 <= slots < instance.pool_slots:
        summary = f"The pool {instance.pool} is too small"
        advice = f"Its size is {slots}, and a task needs {instance.pool_slots}. Enlarge it."
    else:
        return None
    return Cause(CauseKind.STALLED, summary, advice)


def no_slot(dag: Dag, backfill: Backfill | None, limit: int, at: datetime | None) -> Cause:
    owner = f"The backfill {backfill.id} of {dag.dag_id}" if backfill else dag.dag_id
    summary = f"{owner} has no free slot for another run"
    advice = f"Its max_active_runs is {limit}. The run starts when an earlier one ends."
    return Cause(CauseKind.QUEUED, summary, advice, dag.dag_id, at=at)


def unscheduled(dag: Dag, status: DagFlags | None, at: datetime | None) -> Cause | None:
    """Return a cause if the DAG is unknown or removed, or its file cannot be imported."""
    if status is None:
        summary = f"There is no DAG {dag.dag_id}"
        advice = "Correct the name where it is waited for, or deploy that DAG."
    elif status.has_import_errors:
        summary = f"The file of {dag.dag_id} cannot be imported"
        advice = "Fix the import error that Airflow shows on its home page."
    elif status.is_stale:
        summary = f"The DAG {dag.dag_id} no longer exists"
        advice = "Restore its file, or remove the dependency on it."
    else:
        return None
    return Cause(
        CauseKind.NO_DAG, summary, f"{advice} Then repair what is left.", dag.dag_id, at=at
    )


def no_task(dag: Dag, row: Row, *, was_deleted: bool) -> Cause:
    action = None
    if row.task_id in dag.tasks and was_deleted:
        summary = f"{dag.name_of(row.task_id)} was cleaned from Airflow's history, or deleted"
        advice = (
            "Its table may still hold that day. If a reader waits for it, override that wait. "
            "To make the day again, backfill it."
        )
        action = Action("override", input=dag.name_of(row.task_id))
    elif row.task_id in dag.tasks:
        summary = f"The run of {dag.dag_id} is older than its task {row.task_id}"
        advice, action = "A repair adds the task to that run.", REPAIR
    else:
        summary = f"{dag.dag_id} has no task {row.task_id}"
        advice = "Correct the task's name where it is waited for, then repair what is left."
        if close := get_close_matches(row.task_id or "", dag.tasks, n=1):
            advice += f" Did you mean {close[0]}?"
    return Cause(CauseKind.NO_TASK, summary, advice, dag.dag_id, at=row.target, action=action)


def off_schedule(
    dag: Dag, row: Row, waiter: Dag, task_id: str | None, at: datetime | None
) -> Cause | None:
    """Return a cause if `dag` is never scheduled at the row's time.

    `waiter`, `task_id` and `at` are the DAG, task and scheduled time of the one who waits for it.
    """
    if dag.is_partitioned:
        summary = f"{dag.dag_id}: {PARTITIONED}"
        cause = Cause(
            CauseKind.NEVER_SCHEDULED, summary, PARTITIONED_FIX, dag.dag_id, at=row.target
        )
        return cause.blaming(waiter, task_id)
    if not dag.schedules:
        return None
    first, target = dag.schedules[0], row.target
    override = "or mark the wait successful to go on without it."
    if not any(schedule.fires_at(target) for schedule in dag.schedules):
        crons = " and ".join(f"`{schedule.cron}`" for schedule in dag.schedules)
        summary = f"The schedule of {dag.dag_id} never has this time"
        fix = _retarget(dag, row, waiter, task_id, at)
        advice = f"It runs on {crons} in {dag.timezone}. {fix}"
        cause = Cause(CauseKind.NEVER_SCHEDULED, summary, advice, dag.dag_id, at=target)
        return cause.blaming(waiter, task_id)
    if first.start and target < first.start:
        summary = f"{dag.dag_id} starts only on {dag.local(first.start)}"
        advice = f"Move its start_date and backfill it, {override}"
    elif first.end and target > first.end:
        summary = f"{dag.dag_id} ended on {dag.local(first.end)}"
        advice = f"Move its end_date, {override}"
    else:
        return None
    return Cause(CauseKind.NEVER_SCHEDULED, summary, advice, dag.dag_id, at=target)


def not_created(dag: Dag, status: DagFlags, row: Row, now: datetime) -> Cause:
    """Explain why a run is missing, once `off_schedule` has found nothing wrong with its time."""
    if status.is_draining:
        kind, summary = CauseKind.PAUSED, f"{dag.dag_id} is draining"
        advice = "It gets no new run, and is paused once its open runs end. Make it active again."
    elif not dag.periodic:
        kind, summary = CauseKind.NEVER_CREATED, f"{dag.dag_id} has no run for this time"
        advice = "No clock starts that DAG. Trigger it with this time as its logical date."
    elif row.target > now:
        return not_due(dag, row.target)
    elif status.next_run and status.next_run <= row.target:
        kind, summary = CauseKind.QUEUED, f"The scheduler has yet to create the run of {dag.dag_id}"
        advice = "If this lasts, read the scheduler's log."
    else:
        kind, summary = CauseKind.NEVER_CREATED, f"The run of {dag.dag_id} was never created"
        advice = "The scheduler has passed this time, or the run was deleted. A repair creates it."
        return Cause(kind, summary, advice, dag.dag_id, at=row.target, action=REPAIR)
    return Cause(kind, summary, advice, dag.dag_id, at=row.target)


def _retarget(dag: Dag, row: Row, waiter: Dag, task_id: str | None, at: datetime | None) -> str:
    """Return advice on how to point the waiting task at a time at which `dag` does run."""
    task = waiter.task(task_id or "")
    if task.sensor:
        return "Correct the sensor's `execution_delta`, then clear it."
    if task.is_wait or not row.rule.startswith("$"):
        return (
            "If it was moved just now, clear the wait. If it is a hand-written DAG, "
            "correct `schedule` in the reader's `inputs`."
        )
    better = None
    if at and len(waiter.schedules) == len(dag.schedules) == 1:
        better = suggest_offset(row.rule, waiter.schedules[0], dag.schedules[0], at)
    if better:
        return f"Change the offset `{row.rule}` to `{better}`, then clear the check."
    nearest = dag.local(max(schedule.at_or_before(row.target) for schedule in dag.schedules))
    return (
        f"Change the offset `{row.rule}` to reach a time such as {nearest}, then clear the check."
    )
