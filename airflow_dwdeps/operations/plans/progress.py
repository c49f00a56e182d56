"""How far plans have come. Their entries in Airflow's audit log say which instances they have."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from datetime import date
from typing import TypedDict

from airflow_dwdeps.model.instances import Instance, InstanceJson
from airflow_dwdeps.model.run_ids import fire_time
from airflow_dwdeps.model.states import FINISHED_STATES, MISSING
from airflow_dwdeps.operations.context import NotFound, RequestContext
from airflow_dwdeps.operations.plans import wording
from airflow_dwdeps.operations.plans.plan import AuditEntry, Command, PlanStore, RunChange
from airflow_dwdeps.operations.plans.preview import named
from airflow_dwdeps.operations.status.report import StatusReport, statuses
from airflow_dwdeps.operations.status.rule import ON_ITS_WAY, PROBLEMS, Status
from airflow_dwdeps.operations.status.window import Window


class ProgressRowJson(InstanceJson):
    status: Status


class PlanProgressJson(TypedDict):
    id: str
    command: Command
    name: str | None
    by: str
    at: str
    reason: str
    cancelled_by: str | None
    done: bool
    stuck: bool
    partial: bool
    ok: bool
    counts: dict[Status, int]
    waits_for: list[str]


class ProgressAnswer(PlanProgressJson):
    instances: list[ProgressRowJson]


class PlansAnswer(TypedDict):
    plans: list[PlanProgressJson]


def recent_plans(context: RequestContext, store: PlanStore, limit: int) -> PlansAnswer:
    plan_ids = store.recent_plans([dag.dag_id for dag in context.visible], limit)
    return {"plans": summaries(context, entries_of(context, store, plan_ids).values())}


def summaries(context: RequestContext, plans: Iterable[list[AuditEntry]]) -> list[PlanProgressJson]:
    """A shift's plans are mostly about one night. Those on the same days are judged together."""
    members = [(entries, _members(context, entries)) for entries in plans]
    by_days: defaultdict[tuple[date, date], list[Instance]] = defaultdict(list)
    for _, own in members:
        by_days[_days(own)].extend(own)
    reports = {days: _report(context, instances) for days, instances in by_days.items()}
    return [_summary(context, entries, own, reports[_days(own)]) for entries, own in members]


def progress(context: RequestContext, store: PlanStore, plan_id: str) -> ProgressAnswer:
    entries = entries_of(context, store, [plan_id])[plan_id]
    members = _members(context, entries)
    report = _report(context, members)
    instances: list[ProgressRowJson] = [
        {**named(change.dag, each, change.run_id), "status": _status(report, each)}
        for each, change in members.items()
    ]
    return {**_summary(context, entries, members, report), "instances": instances}


def entries_of(
    context: RequestContext, store: PlanStore, plan_ids: Collection[str]
) -> dict[str, list[AuditEntry]]:
    found: dict[str, list[AuditEntry]] = {plan_id: [] for plan_id in plan_ids}
    for entry in store.audit_entries(plan_ids):
        found[entry.plan_id].append(entry)
    for plan_id, entries in found.items():
        if all(context.visible.hides(entry.dag_id) for entry in entries):
            raise NotFound(f"no plan {plan_id} was applied to a DAG that you may read")
    return found


def _days(instances: Collection[Instance]) -> tuple[date, date]:
    times = [each.scheduled for each in instances]
    return min(times).date(), max(times).date()


def _report(context: RequestContext, instances: Collection[Instance]) -> StatusReport:
    times, keys = [each.scheduled for each in instances], {each.key for each in instances}
    return statuses(context, Window(min(times), max(times)), keys, with_unexpected=True)


def _status(report: StatusReport, instance: Instance) -> Status:
    found = report.instances.get(instance)
    return found.status if found else Status.MISSING


def _summary(
    context: RequestContext,
    entries: list[AuditEntry],
    members: dict[Instance, RunChange],
    report: StatusReport,
) -> PlanProgressJson:
    first, cancels = entries[0], [entry for entry in entries if entry.command == "cancel"]
    counts = Counter(_status(report, each) for each in members)
    unended = [each for each, change in members.items() if _has_yet_to_end(change, each)]
    blocked = [each for each in unended if _status(report, each) not in ON_ITS_WAY]
    causes = {cause for each in blocked for cause in report.main_causes(each)}
    is_partial = any(context.visible.hides(entry.dag_id) for entry in entries)
    return {
        "id": first.plan_id,
        "command": first.command,
        "name": wording.names(context, first.nodes) or None,
        "by": first.by,
        "at": first.at.isoformat(timespec="seconds"),
        "reason": first.reason,
        "cancelled_by": cancels[0].by if cancels else None,
        "done": not unended,
        "stuck": bool(unended) and unended == blocked,
        "partial": is_partial,
        "ok": not (unended or is_partial) and (PROBLEMS | {Status.HELD}).isdisjoint(counts),
        "counts": {status: counts[status] for status in Status if counts[status]},
        "waits_for": sorted({cause.summary for cause in causes}),
    }


def _members(context: RequestContext, entries: list[AuditEntry]) -> dict[Instance, RunChange]:
    """Return the plan's instances that the viewer may read."""
    entries = [entry for entry in entries if not context.visible.hides(entry.dag_id)]
    context.history.load_runs({entry.dag_id for entry in entries})
    members: dict[Instance, RunChange] = {}
    for entry in entries:
        run = context.history.runs(entry.dag_id).by_id.get(entry.run_id)
        # Of a run that was deleted since, only the id is left.
        time = fire_time(entry.run_id) or entry.at
        change = RunChange(context.index.dag(entry.dag_id), time, run)
        members |= {change.instance(task_id): change for task_id in entry.tasks}
    return members


def _has_yet_to_end(change: RunChange, instance: Instance) -> bool:
    if change.run is None or not change.run.is_active:
        return False
    return change.run.state_of(instance.task_id) not in FINISHED_STATES | {MISSING}
