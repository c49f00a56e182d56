"""What precedes and follows a task across DAGs. A generated wait counts as part of its node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, zip_longest
from typing import TypedDict

from airflow_dwdeps.model.instances import TaskKey
from airflow_dwdeps.model.names import full_name
from airflow_dwdeps.model.run_setting import RunMode
from airflow_dwdeps.model.states import FINISHED_STATES, MISSING
from airflow_dwdeps.operations.context import RequestContext, ui_path
from airflow_dwdeps.operations.state.dag_summary import Dag, Task
from airflow_dwdeps.operations.state.runs import Run
from airflow_dwdeps.web.lineage_graph import SIDES, Side, neighbours

# The most nodes that fit on a screen: in the whole graph, and in one column.
MAX_NODES = 60
MAX_PER_STEP = 12


class TaskJson(TypedDict):
    name: str
    dag_id: str
    # None for a DAG's whole run.
    task_id: str | None
    kind: str
    owner: str | None
    file: str | None
    path: str | None


class VertexJson(TaskJson):
    id: str | None
    project: str | None
    schedule: str | None
    run_mode: RunMode | None
    run_note: str | None
    errors: int
    is_node: bool
    is_removed: bool
    may_act: bool


class TrackedJson(VertexJson):
    # False for a hand-written task that gets no status, as no node or check needs it.
    is_tracked: bool


class LastRunJson(TypedDict):
    run_id: str
    scheduled: str | None
    state: str
    ended: str | None
    path: str


class DescribedJson(VertexJson):
    last_run: LastRunJson | None


class GraphNodeJson(DescribedJson):
    more_upstream: int
    more_downstream: int


class GraphEdgeJson(TypedDict):
    # Positions in `nodes`.
    upstream: int
    downstream: int
    rules: list[str]


class GraphAnswer(TypedDict):
    nodes: list[GraphNodeJson]
    edges: list[GraphEdgeJson]


def rules_by_neighbour(
    context: RequestContext, key: TaskKey, side: Side
) -> dict[TaskKey, list[str]]:
    """Return the direct neighbours, sorted, each with the modes or offsets of its edges."""
    links = neighbours(context, key, side)
    return {other: sorted(links[other].rules) for other in sorted(links, key=full_name)}


def describe(context: RequestContext, keys: Iterable[TaskKey]) -> dict[TaskKey, DescribedJson]:
    """Return for each task its name and its state in the newest run of its DAG."""
    keys = list(keys)
    history, dag_ids = context.history, {d for d, _ in keys if d in context.visible}
    runs = history.newest_runs(dag_ids)
    wanted = defaultdict(list)
    for dag_id, task_id in keys:
        if task_id and dag_id in runs:
            wanted[runs[dag_id]].append(task_id)
    history.load_tasks(wanted)
    return {
        key: {**vertex(context, key), "last_run": _last_run(context, key, runs.get(key[0]))}
        for key in keys
    }


def graph(context: RequestContext, centre: TaskKey, depth: int) -> GraphAnswer:
    """Return the nearest ancestors and descendants, with counts of the neighbours left out."""
    shown = {centre: 0}
    fronts = {side: [centre] for side in SIDES}
    for _ in range(depth):
        for side in SIDES:
            # One neighbour of each in turn, so that a node with many leaves room for the others.
            rows = zip_longest(*(rules_by_neighbour(context, key, side) for key in fronts[side]))
            in_turn = dict.fromkeys(chain.from_iterable(rows))
            unseen = [key for key in in_turn if key and key not in shown]
            fronts[side] = unseen[: min(MAX_PER_STEP, MAX_NODES - len(shown))]
            shown |= {key: number for number, key in enumerate(fronts[side], len(shown))}
    nodes: list[GraphNodeJson] = []
    edges: dict[tuple[int, int], list[str]] = {}
    for key, node in describe(context, shown).items():
        before, after = (rules_by_neighbour(context, key, side) for side in SIDES)
        edges |= {(shown[k], shown[key]): rules for k, rules in before.items() if k in shown}
        edges |= {(shown[key], shown[k]): rules for k, rules in after.items() if k in shown}
        more_before, more_after = len(before.keys() - shown), len(after.keys() - shown)
        nodes.append({**node, "more_upstream": more_before, "more_downstream": more_after})
    return {
        "nodes": nodes,
        "edges": [
            {"upstream": upstream, "downstream": downstream, "rules": rules}
            for (upstream, downstream), rules in sorted(edges.items())
        ],
    }


def task_json(task: Task) -> TaskJson:
    return {
        "name": task.name,
        "dag_id": task.dag_id,
        "task_id": task.task_id,
        "kind": task.kind,
        "owner": task.owner,
        "file": task.node.file if task.node else None,
        "path": ui_path(task.dag_id, None, task.task_id),
    }


def vertex(context: RequestContext, key: TaskKey) -> VertexJson:
    """Say what a task is. Of one that the viewer may not read, give only its name."""
    dag_id, task_id = key
    dag = context.visible.dag(dag_id)
    is_shown = dag_id in context.visible and (not task_id or task_id in dag.tasks)
    if not is_shown:
        dag = Dag(dag_id)
    task = dag.task(task_id or "")
    card, own = task.node, dag.timing_of(task_id).schedule
    run = card.run if card and card.run.mode is not RunMode.NORMAL else None
    is_removed = is_shown and context.index.flags[dag_id].is_stale
    kind = task.kind if task_id else "run"
    if not is_shown:
        kind = "hidden" if context.visible.hides(dag_id) else "unknown"
    return {
        **task_json(task),
        "name": dag.name_of(task_id),
        "task_id": task_id,
        "kind": kind,
        "path": ui_path(dag_id, None, task_id) if is_shown else None,
        "id": card.output_id if card else None,
        "project": card.project if card else None,
        "schedule": "; ".join(each.cron for each in ([own] if own else dag.schedules)) or None,
        "run_mode": run.mode if run else None,
        "run_note": f"It is {run}" if run else None,
        "errors": sum(finding.severity == "error" for finding in task.findings),
        "is_node": card is not None,
        "is_removed": is_removed,
        "may_act": task_id in dag.tasks and not is_removed and context.viewer.may_clear(dag_id),
    }


def _last_run(context: RequestContext, key: TaskKey, run: Run | None) -> LastRunJson | None:
    dag_id, task_id = key
    dag = context.index.dag(dag_id)
    if not run or (task_id and task_id not in dag.tasks):
        return None
    if (state := run.state_of(task_id)) == MISSING:
        return None
    waits = [each for each in dag.waits_of(task_id or "") if each.stands_for == task_id]
    is_waiting = any(run.state_of(each.task_id) == "deferred" for each in waits)
    at = dag.task_time(run, task_id)
    instance = run.instance(task_id) if task_id else None
    end = instance.end if instance and state in FINISHED_STATES else None
    return {
        "run_id": run.run_id,
        "scheduled": dag.local(at) if at else None,
        "state": "waiting" if is_waiting and state not in FINISHED_STATES else state,
        "ended": dag.local(end) if end else None,
        "path": ui_path(dag_id, run.run_id, task_id),
    }
