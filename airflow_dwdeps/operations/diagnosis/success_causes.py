"""The root causes of an instance that has succeeded, but is stale or forced."""

from __future__ import annotations

from airflow_dwdeps.model.audits import described
from airflow_dwdeps.model.card_reader import NodeCard
from airflow_dwdeps.model.instances import Instance
from airflow_dwdeps.model.records import Record
from airflow_dwdeps.operations.diagnosis.actions import REPAIR, REPAIR_AGAIN, Action
from airflow_dwdeps.operations.diagnosis.causes import Cause, CauseKind
from airflow_dwdeps.operations.state.dag_summary import Dag

CHANGED_IN_HIDDEN_DAG = Cause(
    CauseKind.HIDDEN,
    "Something has changed upstream, in a DAG that you may not read",
    "Ask someone who may read the upstream DAGs to run `dwdeps status`.",
)


def of_instance(instance: Instance, kind: CauseKind, summary: str, advice: str) -> Cause:
    return Cause(kind, summary, advice, *instance.key, at=instance.scheduled)


def accepted(dag: Dag, instance: Instance, record: Record) -> Cause:
    summary = f"{dag.name_of(instance.task_id)} failed an audit, and its rows were accepted"
    who = record.accepted or "It was marked successful in Airflow."
    advice = f"{who}\n{described(record.failed_audits)}\nTo run it again, repair it."
    return of_instance(instance, CauseKind.FORCED, summary, advice).then(REPAIR)


def overwritten(dag: Dag, instance: Instance, record: Record | None) -> Cause:
    name = dag.name_of(instance.task_id)
    if record and record.overwritten:
        summary = f"A table was overwritten while {name} read it"
        advice = f"When it ended, {record.overwritten}. Repair it."
    else:
        summary = f"An older instance of {name} has overwritten the rows of the newest"
        advice = "To put those back, repair it."
    return of_instance(instance, CauseKind.CHANGED, summary, advice).then(REPAIR)


def left_rows(dag: Dag, instance: Instance) -> Cause:
    node = dag.task(instance.task_id or "").node
    what = "An item of {}" if node and node.control.for_each else "{}"
    summary = (
        f"{what.format(dag.name_of(instance.task_id))} is no longer chosen, but its rows remain"
    )
    advice = (
        "Delete what its earlier try wrote, unless another node has replaced it. Then dismiss it, "
        "and repair its readers."
    )
    return of_instance(instance, CauseKind.CHANGED, summary, advice).then(Action("dismiss"))


def kept_old_rows(dag: Dag, instance: Instance) -> Cause:
    name = dag.name_of(instance.task_id)
    summary = f"{name} ran again, but its insert skips the rows that were there"
    advice = "So it took in no correction. Make it an upsert, or delete those rows and repair it."
    return of_instance(instance, CauseKind.FORCED, summary, advice).then(REPAIR_AGAIN)


def changed(dag: Dag, origin: Instance, *, has_ended: bool) -> Cause:
    what = "ran again" if has_ended else "was cleared"
    summary = f"{dag.name_of(origin.task_id)} {what} after its readers had run"
    advice = "They hold its earlier data. A repair runs them again in order."
    return of_instance(origin, CauseKind.CHANGED, summary, advice).then(REPAIR)


def needs_repair(dag: Dag, instance: Instance, why: str) -> Cause:
    """Describe a success that is not good enough for a reason of its own."""
    summary, advice = f"{dag.name_of(instance.task_id)} must run again", f"{why}. Repair it."
    return of_instance(instance, CauseKind.CHANGED, summary, advice).then(REPAIR)


def forced(dag: Dag, instance: Instance, lacking: list[str], record: Record | None) -> Cause:
    """`lacking` are the nodes that it ran without. The record adds the tables from outside."""
    name, reason = dag.name_of(instance.task_id), record.reason if record else ""
    if reason[-1:].isalnum():
        reason += "."
    tables = sorted({each.probe.name for each in record.without if each.probe}) if record else []
    if tables:
        summary = f"{name} ran without {', '.join([*lacking, *tables])}"
        advice = f"{reason} Nothing notices when a table from outside arrives: then repair it."
        advice = advice.strip()
    elif lacking or reason:
        summary = f"{name} ran without {', '.join(lacking) or 'an input'}"
        advice = f"{reason} It turns stale when that input arrives.".strip()
        return of_instance(instance, CauseKind.FORCED, summary, advice)
    else:
        summary = f"{name} was marked successful without running"
        advice = "To run it after all, repair it."
    return of_instance(instance, CauseKind.FORCED, summary, advice).then(REPAIR)


def without_days(dag: Dag, instance: Instance, lacking: list[str]) -> Cause:
    name = dag.name_of(instance.task_id)
    summary = f"{name} ran without days that it reads of {', '.join(lacking)}"
    advice = "It turns stale when they arrive."
    return of_instance(instance, CauseKind.FORCED, summary, advice)


def saw_later_days(dag: Dag, instance: Instance) -> Cause:
    summary = f"{dag.name_of(instance.task_id)} ran late, and may have seen later days than its own"
    advice = why_no_old_day(dag.task(instance.task_id or "").node)
    return of_instance(instance, CauseKind.FORCED, summary, advice)


def why_no_old_day(node: NodeCard | None) -> str:
    if not (node and node.drift):
        return "Its SQL cannot rebuild an old day."
    return (
        f"Its SQL {node.drift.reason} ({node.file}:{node.drift.line}), so it cannot rebuild an old "
        "day. If it should, let it read no day after ${bizdate}."
    )
