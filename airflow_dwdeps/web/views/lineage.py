"""Everything upstream and downstream of a task or a table, with the statuses of one day."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from typing import TypedDict

from airflow_dwdeps.graphs import reachable
from airflow_dwdeps.model.instances import Instance, TaskKey
from airflow_dwdeps.model.slices import WriteKind, days_text
from airflow_dwdeps.model.table_users import may_hide_more
from airflow_dwdeps.operations.context import NotFound, RequestContext
from airflow_dwdeps.operations.status.rule import Status
from airflow_dwdeps.schedule.zones import DAY
from airflow_dwdeps.web.board import (
    Board,
    BoardEntry,
    CellJson,
    DaySpan,
    SharedJson,
    cell_of,
    shared_board,
    today,
    usual_day,
)
from airflow_dwdeps.web.lineage_graph import SIDES, Centre, Side, lineage_of, neighbours, reach
from airflow_dwdeps.web.views.graph import TrackedJson, vertex


class TaskItemJson(TrackedJson):
    key: str
    cell: CellJson | None


class TableItemJson(TypedDict):
    key: str
    name: str
    kind: str
    table: str


class DistanceJson(TypedDict):
    key: str
    steps: int
    by_inputs: bool


class LineageAnswer(SharedJson):
    upstream: list[DistanceJson]
    downstream: list[DistanceJson]
    bizdate: str
    latest_bizdate: str
    centre: str
    vertices: list[TaskItemJson | TableItemJson]
    # The keys of the upstream and of the downstream, and words: modes, offsets, days, writes.
    edges: list[tuple[str, str, list[str]]]
    # For each side, the nodes whose unreadable files may hide more of it.
    unread_nodes: dict[Side, list[str]]
    # Whether there are DAGs that the viewer may not read.
    is_partial: bool


def lineage(context: RequestContext, centre: Centre, bizdate: date | None) -> LineageAnswer:
    day = bizdate + DAY if bizdate else usual_day(context)
    board, age = shared_board(context, DaySpan(day, day))
    drawing = _Drawing(context, centre)
    tasks: list[TaskItemJson] = [
        {
            **vertex(context, key),
            "key": _id(key),
            "cell": cell_of(entries),
            "is_tracked": key in board.tracked,
        }
        for key, entries in _entries(board, drawing.tasks, day).items()
    ]
    graph = lineage_of(context.index)

    def unread(side: Side) -> list[str]:
        visible = (key for key in graph.unread if key[0] in context.visible)
        found = may_hide_more(visible, drawing.reached[side], upwards=side == "upstream")
        return [graph.nodes[key].id for key in found]

    upstream, downstream = (
        [each for key, each in drawing.sides[side].items() if key != _id(centre)] for side in SIDES
    )
    return {
        **age,
        "upstream": upstream,
        "downstream": downstream,
        "unread_nodes": {side: unread(side) for side in SIDES},
        "is_partial": any(map(context.visible.hides, context.index.dags)),
        "bizdate": (day - DAY).isoformat(),
        "latest_bizdate": (today(context) - DAY).isoformat(),
        "centre": _id(centre),
        "vertices": [*tasks, *(_table(name, kind) for name, kind in drawing.tables.items())],
        "edges": [(*ends, list(dict.fromkeys(words))) for ends, words in drawing.edges.items()],
    }


def _entries(board: Board, tasks: Iterable[TaskKey], day: date) -> dict[TaskKey, list[BoardEntry]]:
    """Return each task's instances of that day, and those of other days that hold one of them up.

    Say yesterday's 12:00 load has failed and blocks today's report. Then the load is not all green.
    """
    found = {key: list(board.on(key, day)) for key in tasks}

    def causes(instance: Instance) -> list[Instance]:
        because = board.report[instance].because
        return [each for each in because if each in board.not_fresh and each.key in found]

    starts = [e.instance for each in found.values() for e in each if e.status is not Status.FRESH]
    for instance, steps in reachable(starts, causes).items():
        if steps:
            found[instance.key].append(board.not_fresh[instance])
    return found


class _Drawing:
    """The vertices and edges around a centre, and for each side how far away its vertices are."""

    def __init__(self, context: RequestContext, centre: Centre) -> None:
        self._context, self._lineage = context, lineage_of(context.index)
        self.reached = reached = {side: reach(context, centre, side) for side in SIDES}
        self.tasks = reached["upstream"] | reached["downstream"]
        # The kind of each table that is drawn, by its name.
        self.tables: dict[str, str] = {}
        self.edges: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
        self.sides: dict[Side, dict[str, DistanceJson]] = {}
        for side in SIDES:
            by_inputs = reach(context, centre, side, inputs_only=True)
            self.sides[side] = {
                _id(key): {"key": _id(key), "steps": steps, "by_inputs": key in by_inputs}
                for key, steps in reached[side].items()
            }
        for key in self.tasks:
            for upstream, link in neighbours(context, key, "upstream").items():
                if upstream in self.tasks and upstream != key:
                    words = self.edges[_id(upstream), _id(key)]
                    words += [*link.rules, *self._slice_words(upstream, key)]
        for key in reached["upstream"]:
            self._add_tables_of(key)
        if isinstance(centre, str):
            writers, readers = ([k for k, n in reached[s].items() if n == 1] for s in SIDES)
            self._add_centre_table(centre, writers, readers)

    def _add_tables_of(self, key: TaskKey) -> None:
        place = self.sides["upstream"][_id(key)]
        for name, kind in self._tables_without_node(key).items():
            self.tables[name] = kind
            self.edges[_id(name), _id(key)] = []
            further: DistanceJson = {**place, "key": _id(name), "steps": place["steps"] + 1}
            self.sides["upstream"].setdefault(_id(name), further)

    def _add_centre_table(self, name: str, writers: list[TaskKey], readers: list[TaskKey]) -> None:
        if not writers and not readers:
            raise NotFound(f"no node that you may read uses a table {name}", "Search for it.")
        kind = self._tables_without_node(readers[0]).get(name) if readers else None
        self.tables[name] = kind or "table"
        self.edges |= {(_id(writer), _id(name)): [] for writer in writers}
        for reader in readers:
            direct = (self.edges.pop((_id(writer), _id(reader)), []) for writer in writers)
            self.edges[_id(name), _id(reader)] = sorted({r for rules in direct for r in rules})

    def _tables_without_node(self, key: TaskKey) -> dict[str, str]:
        """Return the inputs that no node writes: `external` ones, and `unmade` ones (an error)."""
        dag_id, task_id = key
        card, lineage = self._context.visible.dag(dag_id).task(task_id or "").node, self._lineage
        return {
            item.name: "external" if item.external else "suspected" if item.suspects else "unmade"
            for item in (card.inputs if card else ())
            if not lineage.producers_of(item)
        }

    def _slice_words(self, upstream: TaskKey, key: TaskKey) -> list[str]:
        """Say which days are read and how they are written, unless it is one day's slice."""
        dag, writer_dag = (self._context.visible.dag(each[0]) for each in (key, upstream))
        reader, writer = dag.task(key[1] or "").node, writer_dag.task(upstream[1] or "").node
        if not reader:
            return []
        reads = (each for each in reader.reads if each.key == upstream)
        days = {days_text(each, dag.timing_of(key[1])) for each in reads} - {"1 day"}
        kinds = {writer.write_of(item.name).kind for item in reader.inputs} if writer else set()
        return sorted(days) + sorted(k.value for k in kinds - {WriteKind.SLICE, WriteKind.UNKNOWN})


def _id(key: Centre) -> str:
    return f"table/{key}" if isinstance(key, str) else f"{key[0]}:{key[1] or ''}"


def _table(name: str, kind: str) -> TableItemJson:
    return {"key": _id(name), "name": name, "kind": kind, "table": name}
