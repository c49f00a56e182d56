"""The root causes that lie in one task: it has failed, was held or skipped, or waits in vain."""

from __future__ import annotations

from datetime import datetime

from airflow_dwdeps.model.audits import described
from airflow_dwdeps.model.card_reader import WaitCard
from airflow_dwdeps.model.external import Probe
from airflow_dwdeps.model.records import Outcome, Record
from airflow_dwdeps.model.repeats import unrepeatable, why_not_twice
from airflow_dwdeps.model.results import Row
from airflow_dwdeps.model.states import MISSING, UNKNOWN
from airflow_dwdeps.operations.diagnosis.actions import REPAIR, REPAIR_AGAIN, Action
from airflow_dwdeps.operations.diagnosis.causes import Cause, CauseKind, about
from airflow_dwdeps.operations.state.dag_summary import Dag
from airflow_dwdeps.operations.state.runs import Run

_ACCEPT = "If the rows are right, accept them, which lets its readers run."
_AGAIN = "To run it again, delete its rows first."


def failed(dag: Dag, run: Run, task_id: str) -> Cause:
    task = dag.task(task_id)
    errors = [f"{f.file}:{f.line}: {f.message}" for f in task.findings if f.severity == "error"]
    fix = "\n".join([*errors, "Correct that"]) if errors else "Read its log and fix the fault"
    if (state := run.instance(task_id)) and state.deleted_run_id:
        fix = f"A later try failed in the deleted run {state.deleted_run_id}. Fix its fault"
    what, audits = "failed", state.failed_audits if state else []
    if audits:
        what = f"failed its audit {', '.join(dict.fromkeys(each.audit for each in audits))}"
        fix = f"{described(audits)}\n{_ACCEPT} Otherwise fix the source or the audit"
    advice, action = f"{fix}, then {_run_again(dag, run)}.", REPAIR
    if task.node and unrepeatable(task.node) and run.may_have_written(task_id):
        advice = f"{fix}. It may have written. {why_not_twice(task.node)} {_AGAIN}"
        action = REPAIR_AGAIN
    return about(dag, run, task_id, CauseKind.FAILED, what, advice).then(
        action._replace(may_accept=bool(audits))
    )


def refused_to_run(dag: Dag, run: Run, task_id: str, record: Record) -> Cause:
    if record.outcome is Outcome.OVERWRITTEN:
        what = "did not find the rows that it chose in a table that it reads"
        return about(dag, run, task_id, CauseKind.CHANGED, what, record.reason).then(REPAIR)
    advice = f"{record.reason} If its rows are right, mark it successful. {_AGAIN}"
    return about(dag, run, task_id, CauseKind.FAILED, "was not run again", advice).then(
        REPAIR_AGAIN
    )


def skipped(dag: Dag, run: Run, task_id: str) -> Cause:
    advice = (
        "Clear it to run it, or mark it successful. Then repair what is behind it. "
        "If readers should go on after a skip, give their waits `on_skipped: pass`."
    )
    return about(dag, run, task_id, CauseKind.SKIPPED, "was skipped", advice).then(REPAIR)


def needs_clearing(dag: Dag, run: Run, task_id: str, what: str) -> Cause:
    advice = f"Airflow does not start it again by itself, so {_run_again(dag, run)}."
    return about(dag, run, task_id, CauseKind.NEEDS_CLEARING, what, advice).then(REPAIR)


def held(dag: Dag, run: Run, task_id: str, now: datetime) -> Cause:
    """Describe an instance that was held. The hold may have ended since."""
    node, at, name = dag.task(task_id).node, dag.task_time(run, task_id), dag.name_of(task_id)
    if node and at and node.run.stops_reruns(at, dag.timezone, now):
        first = "After that day, or once you have removed" if node.run.until else "Once you remove"
        advice = f"{node.run.sentence} {first} its `run: hold`, a repair runs what it held."
        return Cause(CauseKind.HELD, f"{name} is on hold", advice, dag.dag_id, task_id, at=at)
    summary, advice = f"The hold of {name} is over", "To run what it held, repair it."
    return Cause(CauseKind.HOLD_OVER, summary, advice, dag.dag_id, task_id, at=at, action=REPAIR)


def outside_dates(dag: Dag, run: Run, task_id: str) -> Cause | None:
    """Return why a task was skipped, if its node has no instance in this run."""
    node_id, at = dag.task(task_id).stands_for, dag.task_time(run, task_id)
    if not (at and dag.timing_of(task_id).is_outside_dates(at)):
        return None
    what = "has no instance in this run, which lies outside its start_date and end_date"
    advice = "If it should have one, move that date, then clear it."
    return about(dag, run, node_id, CauseKind.NEVER_SCHEDULED, what, advice)


def node_not_due(dag: Dag, wait: WaitCard, row: Row) -> Cause:
    summary = f"{dag.name_of(wait.node_task_id)} is not due yet"
    advice = "Nothing is wrong. It has a schedule of its own, and starts at its scheduled time."
    return Cause(CauseKind.NOT_DUE, summary, advice, dag.dag_id, wait.node_task_id, at=row.target)


def left_out(dag: Dag, run: Run, task_id: str) -> Cause:
    summary, at = f"A plan left {dag.name_of(task_id)} out", dag.task_time(run, task_id)
    advice = "The plan was for other nodes, or was cancelled. To fill it in, repair it."
    return Cause(CauseKind.LEFT_OUT, summary, advice, dag.dag_id, task_id, at=at, action=REPAIR)


def outdated(dag: Dag, run: Run, task_id: str, upstreams: list[str]) -> Cause:
    what = f"still waits for {', '.join(upstreams)}, which its files no longer ask for"
    advice = "The project changed after it had started to wait. Clear it to apply the change."
    return about(dag, run, task_id, CauseKind.NEEDS_CLEARING, what, advice)


def table_not_ready(probe: Probe, row: Row) -> Cause:
    """Describe a table from outside as its wait last saw it. The API server cannot look itself."""
    asked = f"The wait asks the connection {probe.conn_id} for: {probe.condition}."
    if row.state == MISSING:
        summary = f"{probe.name} is not ready"
        asked += f" Its last look found that {row.note}." if row.note else ""
        advice = f"{asked} It is made outside this project, so ask whoever makes it."
    elif row.note:
        summary = f"{probe.name} could not be looked at"
        advice = f"{asked} Its last look gave: {row.note.rstrip('.')}."
    else:
        summary, advice = f"{probe.name} has not been looked at yet", asked
    advice += " To go on without it, override the wait."
    action = Action("override", input=probe.name)
    return Cause(CauseKind.EXTERNAL_TABLE, summary, advice, at=row.target, action=action)


def hidden(row: Row) -> Cause:
    seen = "" if row.state == UNKNOWN else f" was last seen as {row.state}, and"
    summary = f"{row.upstream}{seen} is in a DAG that you may not read"
    advice = f"Ask someone who may read {row.dag_id} to open this page."
    return Cause(CauseKind.HIDDEN, summary, advice, row.dag_id, row.task_id, at=row.target)


def _run_again(dag: Dag, run: Run) -> str:
    # A run without a scheduled time has no instances that a plan could name.
    return "repair it" if dag.time_of(run) else "clear it with its downstream tasks"
