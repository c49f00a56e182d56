"""The status of each expected instance, grouped by root cause."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TypedDict

from airflow_dwdeps.model.audits import Acceptance, AuditJson, audits_json
from airflow_dwdeps.model.dismissals import Dismissal
from airflow_dwdeps.model.instances import Instance, InstanceJson, TaskKey, instance_json
from airflow_dwdeps.model.states import MISSING, UNKNOWN
from airflow_dwdeps.operations.context import RequestContext, task_path
from airflow_dwdeps.operations.diagnosis.walk import CauseJson
from airflow_dwdeps.operations.promises.outlook import PromisedJson
from airflow_dwdeps.operations.state.dag_summary import Dag
from airflow_dwdeps.operations.status.report import StatusReport, statuses
from airflow_dwdeps.operations.status.rule import ON_ITS_WAY, InstanceStatus, Status
from airflow_dwdeps.operations.status.scope import with_ancestors
from airflow_dwdeps.operations.status.window import Window
from airflow_dwdeps.web.views.promises import promises

_UNREMARKABLE = ON_ITS_WAY | {Status.FRESH}


class DismissalJson(TypedDict):
    by: str
    at: str
    reason: str


class StepJson(InstanceJson):
    state: str
    path: str | None


class PlacedInstanceJson(StepJson):
    status: Status | None
    dismissed: DismissalJson | None
    # Those that did not pass, and who has accepted the failed ones.
    audits: list[AuditJson]
    accepted: DismissalJson | None
    outdated: bool


class JudgedInstanceJson(PlacedInstanceJson):
    reason: str | None
    needs_person: bool
    because: list[PlacedInstanceJson]


class ListedInstanceJson(JudgedInstanceJson):
    # Positions in the answer's `causes`.
    causes: list[int]


class CountedCauseJson(CauseJson):
    counts: dict[Status, int]


class StatusAnswer(TypedDict):
    first: str
    last: str
    needs_person: bool
    counts: dict[Status, int]
    instances: list[ListedInstanceJson]
    total_instances: int
    causes: list[CountedCauseJson]
    promises: list[PromisedJson]
    notes: list[str]


def status(
    context: RequestContext,
    window: Window,
    of: TaskKey | None,
    *,
    everything: bool,
    limit: int | None,
) -> StatusAnswer:
    """List up to `limit` instances. Those up to date or on their way need `everything`."""
    own_dag = context.index.dag(of[0] if of else "")
    first, last = window.bounds(own_dag.timezone, context.now)
    report = statuses(context, window, of and [of])
    judged = report.visible if everything else report.examined
    listed = [
        each
        for each, found in judged.items()
        if everything or found.status not in _UNREMARKABLE or found.is_outdated or found.audits
    ]
    listed.sort(key=lambda each: (each.scheduled, each.key))
    # One edit can outdate thousands, which must not push a problem beyond the limit.
    shown = set(sorted(listed, key=lambda each: is_only_outdated(judged[each]))[:limit])
    groups = report.groups(listed)
    positions = {group.cause: position for position, group in enumerate(groups)}
    return {
        "first": own_dag.local(first),
        "last": own_dag.local(last),
        "needs_person": any(group.needs_person for group in groups)
        or any(judged[each].needs_person for each in listed),
        "counts": counts_json(report.counts()),
        "instances": [
            {
                **judged_json(context, report, each),
                "causes": [positions[cause] for cause in report.main_causes(each)],
            }
            for each in listed
            if each in shown
        ],
        "total_instances": len(listed),
        "causes": [
            {
                **report.cause_json(group.cause),
                "needs_action": group.needs_person,
                "counts": counts_json(judged[each].status for each in group.instances),
            }
            for group in groups
        ],
        "promises": promises(context, of and with_ancestors(context.index, [of])),
        "notes": report.notes(),
    }


def is_only_outdated(found: InstanceStatus) -> bool:
    return found.is_outdated and found.status is Status.FRESH


def placed_json(
    context: RequestContext, report: StatusReport, instance: Instance
) -> PlacedInstanceJson:
    """Describe an instance. If the viewer may not read its DAG, give only its name and time."""
    dag_id, task_id, _ = instance
    dag, is_hidden = context.visible.dag(dag_id), context.visible.hides(dag_id)
    found = None if is_hidden else report.status_of(instance)
    run_id, state = (None, UNKNOWN) if is_hidden else report.place_of(instance)
    path = task_path(context, dag_id, run_id, None if state == MISSING else task_id)
    record = found.task.record if found and found.task and found.audits else None
    return {
        **instance_json(instance, dag.name_of(task_id), dag.timezone, run_id),
        "status": found.status if found else None,
        "dismissed": _dismissal_json(dag, found.dismissal) if found and found.dismissal else None,
        "outdated": bool(found and found.is_outdated),
        "audits": audits_json(found.audits if found else ()),
        "accepted": _dismissal_json(dag, record.accepted) if record and record.accepted else None,
        "state": state,
        "path": path if dag_id in context.visible else None,
    }


def judged_json(
    context: RequestContext, report: StatusReport, instance: Instance
) -> JudgedInstanceJson:
    """Describe a visible instance of the report, with what lies behind its status."""
    found = report[instance]
    return {
        **placed_json(context, report, instance),
        "reason": found.reason.name.lower(),
        "needs_person": found.needs_person,
        "because": [placed_json(context, report, each) for each in found.because],
    }


def _dismissal_json(dag: Dag, dismissal: Dismissal | Acceptance) -> DismissalJson:
    at = dag.local(dismissal.at.replace(microsecond=0))
    return {"by": dismissal.by, "at": at, "reason": dismissal.reason}


def counts_json(found: Iterable[Status] | Counter[Status]) -> dict[Status, int]:
    counts = Counter(found)
    return {each: counts[each] for each in Status if counts[each]}
