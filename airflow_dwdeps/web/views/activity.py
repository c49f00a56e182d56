"""What people have done through the plugin since some time, for whoever takes over a shift."""

from __future__ import annotations

from datetime import datetime, timedelta, timezone
from typing import TypedDict

from airflow_dwdeps.model.dismissals import Dismissal
from airflow_dwdeps.operations.context import RequestContext
from airflow_dwdeps.operations.plans.plan import PlanStore
from airflow_dwdeps.operations.plans.progress import PlanProgressJson, entries_of, summaries
from airflow_dwdeps.operations.status.window import Window
from airflow_dwdeps.schedule.zones import show, zone
from airflow_dwdeps.web.lineage_graph import lineage_of

# Each one's progress takes a look at the statuses.
MAX_PLANS = 30
_SHIFT = timedelta(hours=24)


class CancelJson(TypedDict):
    by: str
    at: str
    reason: str


class PastPlanJson(PlanProgressJson):
    cancel: CancelJson | None
    may_cancel: bool


class PastDismissalJson(TypedDict):
    by: str
    at: str
    reason: str
    status: str
    nodes: list[str]
    # The first and the last scheduled time.
    first: str
    last: str
    instances: int


class ActivityAnswer(TypedDict):
    since: str
    is_cut: bool
    plans: list[PastPlanJson]
    dismissals: list[PastDismissalJson]


def activity(context: RequestContext, store: PlanStore, typed: str | None) -> ActivityAnswer:
    """List the newest first. A plan that is under way is listed however old it is."""
    name = lineage_of(context.index).timezone
    since, _ = Window(typed or context.now - _SHIFT).bounds(name, context.now)
    entries = [each for each in store.audit_entries(since=since) if each.dag_id in context.visible]
    cancels = {each.plan_id: each for each in entries if each.command == "cancel"}
    under_way = store.recent_plans([dag.dag_id for dag in context.visible], 0)
    recent = dict.fromkeys(each.plan_id for each in reversed(entries))
    plan_ids = list(dict.fromkeys([*under_way, *recent]))
    listed = entries_of(context, store, plan_ids[:MAX_PLANS])
    plans = summaries(context, listed.values())

    def local(at: datetime) -> str:
        return show(at.replace(microsecond=0), zone(name))

    def plan(summary: PlanProgressJson) -> PastPlanJson:
        cancel, dag_ids = cancels.get(summary["id"]), {e.dag_id for e in listed[summary["id"]]}
        return {
            **summary,
            "at": local(datetime.fromisoformat(summary["at"])),
            "cancel": cancel and {"by": cancel.by, "at": local(cancel.at), "reason": cancel.reason},
            "may_cancel": not summary["done"] and all(map(context.viewer.may_clear, dag_ids)),
        }

    dismissals = [
        _dismissal(context, each, local(each.at))
        for each in sorted(context.db.dismissals(), key=lambda each: each.at, reverse=True)
        if each.at >= since and each.dag_id in context.visible
    ]
    return {
        "since": local(since),
        "is_cut": len(plan_ids) > MAX_PLANS,
        # A run may still be open for other tasks, when the plan's own have ended.
        "plans": [plan(each) for each in plans if each["id"] in recent or not each["done"]],
        "dismissals": dismissals,
    }


def _dismissal(context: RequestContext, dismissal: Dismissal, at: str) -> PastDismissalJson:
    dag = context.visible.dag(dismissal.dag_id)
    times = [
        dag.timing_of(task_id or None).scheduled_time(datetime.fromtimestamp(seconds, timezone.utc))
        for task_id in dismissal.task_ids
        for seconds in dismissal.run_times
    ]
    return {
        "by": dismissal.by,
        "at": at,
        "reason": dismissal.reason,
        "status": dismissal.status,
        "nodes": sorted(map(dag.name_of, dismissal.task_ids)),
        "first": dag.local(min(times)),
        "last": dag.local(max(times)),
        "instances": len(times),
    }
