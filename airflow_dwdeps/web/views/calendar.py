"""The Calendar page: a grid of nodes by days or hours, and the details of one cell."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from datetime import date
from math import inf
from typing import NamedTuple

from airflow_dwdeps.model.added_days import DayLink, DayUse
from airflow_dwdeps.model.instances import Instance, TaskKey
from airflow_dwdeps.model.slices import read_text, write_text
from airflow_dwdeps.operations.context import RequestContext
from airflow_dwdeps.operations.diagnosis.walk import CauseJson
from airflow_dwdeps.operations.state.dag_summary import Task
from airflow_dwdeps.operations.status.days import DayFinder
from airflow_dwdeps.operations.status.rule import InstanceStatus
from airflow_dwdeps.web.board import (
    GRAVEST_FIRST,
    Board,
    CellJson,
    DaySpan,
    SharedJson,
    cell_of,
    shared_board,
    today,
)
from airflow_dwdeps.web.views.graph import TrackedJson, VertexJson, vertex
from airflow_dwdeps.web.views.status import ListedInstanceJson, judged_json
from airflow_dwdeps.web.views.why import instance_notes

PAGE_SIZE = 100


class CalendarRowJson(VertexJson):
    cells: list[CellJson | None]


class CalendarAnswer(SharedJson):
    today: str
    days: list[str]
    workflows: list[str]
    owners: list[str]
    total_rows: int
    problem_rows: int
    page_size: int
    rows: list[CalendarRowJson]


class CellInstanceJson(ListedInstanceJson):
    has_started: bool
    notes: list[str]
    # The instances that it reads and those that read it: dag_id, task_id and scheduled time.
    reads: list[tuple[str, str | None, str]]
    read_by: list[tuple[str, str | None, str]]


class CellAnswer(SharedJson):
    node: TrackedJson
    # How it writes and which days it reads, in words.
    slices: list[str]
    causes: list[CauseJson]
    instances: list[CellInstanceJson]


class Filters(NamedTuple):
    workflow: str | None = None
    owner: str | None = None
    # Words that the name must hold.
    words: Collection[str] = ()
    # Only these tasks, such as those downstream of one.
    among: Collection[TaskKey] | None = None
    problems_only: bool = False

    def keeps(self, task: Task) -> bool:
        return (
            self.workflow in (None, _workflow(task))
            and self.owner in (None, task.owner, *_owners(task))
            and (self.among is None or (task.dag_id, task.task_id) in self.among)
            and all(word in task.name.lower() for word in self.words)
        )


def calendar(context: RequestContext, days: DaySpan, filters: Filters, page: int) -> CalendarAnswer:
    """List a page of nodes, first those with the gravest problem. One day is split into hours."""
    board, age = shared_board(context, days)
    each_day = days.each()
    # A node without an instance in these days gets an empty row, so that it is not overlooked.
    tasks = [
        task
        for dag in context.visible
        for task in dag.tasks.values()
        if task.node or board.has((dag.dag_id, task.task_id))
    ]
    gravity: dict[TaskKey, float] = {}
    for instance, local, status, needs_person, *_ in board.not_fresh.values():
        if needs_person and days.first <= local.date() <= days.last:
            gravity[instance.key] = min(GRAVEST_FIRST.index(status), gravity.get(instance.key, inf))
    # A node with an error may have lost its inputs, and so look fresh.
    for task in tasks:
        if any(finding.severity == "error" for finding in task.findings):
            gravity.setdefault((task.dag_id, task.task_id), len(GRAVEST_FIRST))
    kept = [task for task in tasks if filters.keeps(task)]
    urgent = [task for task in kept if (task.dag_id, task.task_id) in gravity]
    kept = urgent if filters.problems_only else kept
    kept.sort(key=lambda task: (gravity.get((task.dag_id, task.task_id), inf), task.name))
    listed = kept[page * PAGE_SIZE : (page + 1) * PAGE_SIZE]
    return {
        **age,
        "today": today(context).isoformat(),
        "days": [day.isoformat() for day in each_day],
        "workflows": sorted({_workflow(task) for task in tasks}),
        "owners": sorted({owner for task in tasks for owner in _owners(task)}),
        "total_rows": len(kept),
        "problem_rows": len(urgent),
        "page_size": PAGE_SIZE,
        "rows": [_row(context, board, (each.dag_id, each.task_id), each_day) for each in listed],
    }


def cell(context: RequestContext, key: TaskKey, day: date, days: DaySpan) -> CellAnswer:
    """Explain a task's instances of one day, from the same board as the calendar of `days`."""
    board, age = shared_board(
        context, days if days.first <= day <= days.last else DaySpan(day, day)
    )
    entries = sorted(board.on(key, day))
    roots = list(dict.fromkeys(c for e in entries for c in board.report.main_causes(e.instance)))
    dag, graph, finder = context.visible.dag(key[0]), context.index.graph, DayFinder(context)
    card = dag.task(key[1] or "").node
    writes = map(write_text, card.writes) if card else ()
    reads = (read_text(each, dag.timing_of(key[1])) for each in (card.reads if card else ()))

    def spots(
        chosen: Iterable[Instance], added: Iterable[tuple[DayLink, Instance]]
    ) -> list[tuple[str, str | None, str]]:
        found = {*chosen, *(each for link, each in added if link.use is not DayUse.OVERWRITES)}
        visible = (each for each in found if each.dag_id in context.visible)
        return [(*e.key, context.index.dag(e.dag_id).local(e.scheduled)) for e in visible]

    return {
        **age,
        "slices": list(dict.fromkeys([*writes, *reads])),
        "node": {**vertex(context, key), "is_tracked": key in board.tracked},
        "causes": [board.causes[cause] for cause in roots],
        "instances": [
            {
                **judged_json(context, board.report, entry.instance),
                "has_started": _has_started(board.report[entry.instance]),
                "notes": instance_notes(context, board.report, entry.instance),
                "reads": spots(graph.needs(entry.instance), finder.days(entry.instance)),
                "read_by": spots(graph.readers(entry.instance), finder.readers(entry.instance)),
                "causes": [roots.index(c) for c in board.report.main_causes(entry.instance)],
            }
            for entry in entries
        ],
    }


def _has_started(found: InstanceStatus) -> bool:
    return bool(found.task.start) if found.task else found.state == "success"


def _owners(task: Task) -> list[str]:
    return [name for each in (task.owner or "").split(",") if (name := each.strip())]


def _workflow(task: Task) -> str:
    """Return the name of a task's workflow, also for a node that is in a companion DAG."""
    return task.name.removesuffix(f".{task.task_id}")


def _row(context: RequestContext, board: Board, key: TaskKey, days: list[date]) -> CalendarRowJson:
    groups = [board.on(key, day) for day in days]
    if len(days) == 1:
        groups = [[entry for entry in groups[0] if entry.local.hour == hour] for hour in range(24)]
    return {**vertex(context, key), "cells": [cell_of(group) for group in groups]}
