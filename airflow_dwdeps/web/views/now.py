"""What needs a person now and what is on its way, by root cause, and how the promises stand."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TypedDict

from airflow_dwdeps.model.instances import TaskKey
from airflow_dwdeps.operations.context import RequestContext
from airflow_dwdeps.operations.diagnosis.causes import CauseKind
from airflow_dwdeps.operations.diagnosis.walk import CauseJson
from airflow_dwdeps.operations.promises.outlook import PromisedJson
from airflow_dwdeps.operations.status.report import CauseGroup
from airflow_dwdeps.operations.status.rule import ON_ITS_WAY, Status
from airflow_dwdeps.web.board import Board, SharedJson, shared_board
from airflow_dwdeps.web.views.catalogue import findings
from airflow_dwdeps.web.views.promises import promises
from airflow_dwdeps.web.views.status import PlacedInstanceJson, counts_json, placed_json

MAX_GROUPS = 50
MAX_LISTED = 30


class GroupJson(TypedDict):
    cause: CauseJson
    counts: dict[Status, int]
    total_instances: int
    total_nodes: int
    owners: list[str]
    first: str
    last: str
    instances: list[PlacedInstanceJson]


class GroupsJson(TypedDict):
    total: int
    groups: list[GroupJson]


class OutdatedNodeJson(TypedDict):
    node: str
    dag_id: str
    task_id: str | None
    instances: int
    first: str
    last: str


class WarnedJson(TypedDict):
    total: int
    # The newest first.
    instances: list[PlacedInstanceJson]


class StoppedDagsJson(TypedDict):
    paused: list[str]
    draining: list[str]


class OverviewJson(TypedDict):
    counts: dict[Status, int]
    problem_counts: dict[Status, int]
    errors: int
    stopped_dags: StoppedDagsJson
    promises: list[PromisedJson]
    notes: list[str]
    problems: GroupsJson
    hidden: GroupsJson
    on_its_way: GroupsJson
    on_purpose: GroupsJson
    warned: WarnedJson
    outdated: list[OutdatedNodeJson]


class NowAnswer(SharedJson, OverviewJson):
    pass


class RightsAnswer(TypedDict):
    may_act_in: list[str]


class PromiseAnswer(SharedJson):
    instances: list[PromisedJson]


def now(context: RequestContext) -> NowAnswer:
    """Cover the last seven days, and all older problems."""
    board, age = shared_board(context)
    overview = board.remembered("now", lambda: _overview(context, board))
    return {**age, **overview}


def rights(context: RequestContext) -> RightsAnswer:
    dag_ids = (dag.dag_id for dag in context.visible)
    return {"may_act_in": list(filter(context.viewer.may_clear, dag_ids))}


def promise(context: RequestContext, key: TaskKey) -> PromiseAnswer:
    """Return a node's promised instances of the last week and its next one, the gravest first."""
    board, age = shared_board(context)
    found = board.remembered(f"promise of {key}", lambda: promises(context, [key], everything=True))
    return {**age, "instances": found}


def _overview(context: RequestContext, board: Board) -> OverviewJson:
    sections: defaultdict[str, list[CauseGroup]] = defaultdict(list)
    judged = board.report.examined
    # A file that cannot be imported has no instances, and the page has a banner for it.
    for group in (each for each in board.groups if each.instances):
        if group.needs_person:
            sections["problems"].append(group)
        elif group.cause.kind is CauseKind.HIDDEN:
            sections["hidden"].append(group)
        elif all(judged[each].status in ON_ITS_WAY for each in group.instances):
            sections["on_its_way"].append(group)
        else:
            sections["on_purpose"].append(group)
    found = findings(context)
    return {
        "counts": counts_json(board.report.counts()),
        "problem_counts": counts_json(each.status for each in judged.values() if each.needs_person),
        "errors": found["errors"] + len(found["unreadable_dags"]),
        "stopped_dags": _stopped_dags(context),
        "promises": [{**each, "critical_path": []} for each in promises(context)],
        "notes": board.report.notes(),
        "problems": _groups(context, board, sections["problems"]),
        "hidden": _groups(context, board, sections["hidden"]),
        "on_its_way": _groups(context, board, sections["on_its_way"]),
        "on_purpose": _groups(context, board, sections["on_purpose"]),
        "warned": _warned(context, board),
        "outdated": list(_outdated(context, board)),
    }


def _warned(context: RequestContext, board: Board) -> WarnedJson:
    warned = [e.instance for entries in board.examined.values() for e in entries if e.has_warning]
    warned.sort(key=lambda each: each.scheduled, reverse=True)
    listed = [placed_json(context, board.report, each) for each in warned[:MAX_LISTED]]
    return {"total": len(warned), "instances": listed}


def _outdated(context: RequestContext, board: Board) -> Iterator[OutdatedNodeJson]:
    for dag_id, task_id in sorted(board.examined, key=str):
        if times := [each.local for each in board.examined[dag_id, task_id] if each.is_outdated]:
            yield {
                "node": context.visible.dag(dag_id).name_of(task_id),
                "dag_id": dag_id,
                "task_id": task_id,
                "instances": len(times),
                "first": min(times).isoformat(),
                "last": max(times).isoformat(),
            }


def _stopped_dags(context: RequestContext) -> StoppedDagsJson:
    """Return the workflows that get no new runs. Their tables go out of date, yet nothing fails."""
    stopped: StoppedDagsJson = {"paused": [], "draining": []}
    for dag in context.visible:
        flags = context.index.flags[dag.dag_id]
        if (flags.is_paused or flags.is_draining) and any(t.node for t in dag.tasks.values()):
            stopped["paused" if flags.is_paused else "draining"].append(dag.dag_id)
    return stopped


def _groups(context: RequestContext, board: Board, groups: list[CauseGroup]) -> GroupsJson:
    listed = [_group(context, board, group) for group in groups[:MAX_GROUPS]]
    return {"total": len(groups), "groups": listed}


def _group(context: RequestContext, board: Board, group: CauseGroup) -> GroupJson:
    entries = [board.not_fresh[each] for each in group.instances]
    tasks = {entry.instance.key for entry in entries}
    owners = {task_id and board.index.dag(dag_id).task(task_id).owner for dag_id, task_id in tasks}
    return {
        "cause": board.causes[group.cause],
        "counts": counts_json(entry.status for entry in entries),
        "total_instances": len(entries),
        "total_nodes": len(tasks),
        "owners": sorted(filter(None, owners)),
        "first": entries[0].local.isoformat(),
        "last": entries[-1].local.isoformat(),
        "instances": [
            placed_json(context, board.report, entry.instance) for entry in entries[:MAX_LISTED]
        ],
    }
