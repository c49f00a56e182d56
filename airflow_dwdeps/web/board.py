"""The statuses of the whole warehouse by task and day, which Now, Calendar and Lineage share."""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from functools import cache, cached_property
from typing import Any, NamedTuple, TypedDict, TypeVar, cast

from airflow_dwdeps.model.instances import Instance, TaskKey
from airflow_dwdeps.operations.context import RequestContext
from airflow_dwdeps.operations.status.broken_files import broken_files
from airflow_dwdeps.operations.status.report import statuses
from airflow_dwdeps.operations.status.rule import Status
from airflow_dwdeps.operations.status.scope import warehouse_dags, warehouse_tasks
from airflow_dwdeps.operations.status.window import DEFAULT_LENGTH, Window
from airflow_dwdeps.schedule.zones import DAY, in_zone, zone
from airflow_dwdeps.web.lineage_graph import lineage_of
from airflow_dwdeps.web.sharing import SharedResults

_T = TypeVar("_T")
# A cell with several instances shows the status that comes first here.
GRAVEST_FIRST = (
    *(Status.FAILED, Status.MISSING, Status.BLOCKED, Status.STALE, Status.FORCED, Status.HELD),
    *(Status.RUNNING, Status.WAITING, Status.SKIPPED, Status.NOT_CHOSEN, Status.DRY, Status.FRESH),
)


class UnreadableDagJson(TypedDict):
    dag_id: str
    message: str


class LeftOutJson(TypedDict):
    unreadable_dags: list[UnreadableDagJson]
    unimportable_dags: list[str]


class SharedJson(LeftOutJson):
    """In each answer that is made from a board."""

    as_of: str
    refresh_in: float


class CellJson(TypedDict):
    status: Status
    count: int
    total: int
    day: str
    # Whether that is so for any of its instances.
    outdated: bool
    has_warning: bool


class BoardEntry(NamedTuple):
    instance: Instance
    # Its scheduled time in its DAG's zone.
    local: datetime
    status: Status
    needs_person: bool = False
    is_outdated: bool = False
    has_warning: bool = False


class DaySpan(NamedTuple):
    """Scheduled days, both included. Each DAG counts them in its own zone."""

    first: date
    last: date

    @classmethod
    def up_to(cls, last: date, length: int) -> DaySpan:
        return cls(last - (length - 1) * DAY, last)

    def each(self) -> list[date]:
        return [self.first + n * DAY for n in range((self.last - self.first).days + 1)]


class Board:
    """A read-only snapshot of statuses and root causes, for the DAGs that its viewer may read."""

    def __init__(self, context: RequestContext, window: Window) -> None:
        self.index, self.made = context.index, context.now
        self.report = report = statuses(context, window)
        self.dags_left_out = dags_left_out(context)
        self.examined: dict[TaskKey, list[BoardEntry]] = {}
        self.not_fresh: dict[Instance, BoardEntry] = {}
        self._answers: dict[str, Any] = {}
        self._lock = threading.Lock()

        index = self.index
        self._local = cache(lambda at, dag_id: in_zone(at, zone(index.dag(dag_id).timezone)))
        for instance, found in report.examined.items():
            local = self._local(instance.scheduled, instance.dag_id)
            has_warning = any(each.level == "warn" for each in found.audits)
            entry = BoardEntry(
                instance, local, found.status, found.needs_person, found.is_outdated, has_warning
            )
            self.examined.setdefault(instance.key, []).append(entry)
            if found.status is not Status.FRESH:
                self.not_fresh[instance] = entry
        self.groups = report.groups(self.not_fresh)
        self.causes = {group.cause: report.cause_json(group.cause) for group in self.groups}

    def remembered(self, name: str, make: Callable[[], _T]) -> _T:
        """Return `make()`, cached under `name`. It must depend on nothing but this board."""
        with self._lock:
            if name not in self._answers:
                self._answers[name] = make()
            return cast(_T, self._answers[name])

    @cached_property
    def tracked(self) -> frozenset[TaskKey]:
        """The tasks that get a status. Another hand-written task has none, even when it fails."""
        return frozenset(warehouse_tasks(self.index))

    def has(self, key: TaskKey) -> bool:
        return key in self.examined or bool(self.report.untouched(key))

    def of(self, key: TaskKey) -> list[BoardEntry]:
        untouched = (
            BoardEntry(Instance(*key, at), self._local(at, key[0]), Status.FRESH)
            for at in self.report.untouched(key)
        )
        return [*untouched, *self.examined.get(key, ())]

    def on(self, key: TaskKey, day: date) -> list[BoardEntry]:
        return [entry for entry in self.of(key) if entry.local.date() == day]


def dags_left_out(context: RequestContext) -> LeftOutJson:
    """Name the DAGs that cannot be imported or read. Every view lacks their nodes, and says so."""
    broken = broken_files(context, with_paused=True)
    return {
        "unreadable_dags": [
            {"dag_id": dag.dag_id, "message": dag.problem} for dag in context.visible if dag.problem
        ],
        "unimportable_dags": sorted(dag_id for file in broken for dag_id in file.dag_ids),
    }


def cell_of(entries: list[BoardEntry]) -> CellJson | None:
    """Sum up some instances of one task: the gravest status, how many have it, and on which day."""
    if not entries:
        return None
    counts = Counter(entry.status for entry in entries)
    # An instance that a plan left out on purpose must not hide one that needs a person.
    shown = {entry.status for entry in entries if entry.needs_person} or counts
    status = min(shown, key=GRAVEST_FIRST.index)
    day = next(entry.local.date() for entry in entries if entry.status is status)
    return {
        "status": status,
        "count": counts[status],
        "total": len(entries),
        "day": day.isoformat(),
        "outdated": any(entry.is_outdated for entry in entries),
        "has_warning": any(entry.has_warning for entry in entries),
    }


@dataclass(frozen=True)
class _SharedViewer:
    """Stands for every user who may read exactly these DAGs."""

    dag_ids: frozenset[str]

    def may_read(self, dag_id: str) -> bool:
        return dag_id in self.dag_ids

    def may_clear(self, dag_id: str) -> bool:
        return False


BOARDS: SharedResults[Board] = SharedResults()


def shared_board(context: RequestContext, days: DaySpan | None = None) -> tuple[Board, SharedJson]:
    """Return a board that has those days, and fields that say how old and how complete it is.

    Permissions are asked for each request, and only users who may read the same DAGs share one.
    """
    named = lineage_of(context.index).dag_ids | context.index.dags.keys()
    reader = _SharedViewer(frozenset(filter(context.viewer.may_read, named)))
    window = _window(context, days)
    # Gives the database connection back while this request waits for another one's result.
    context.db.release()
    board, seconds = BOARDS.get(
        (reader, window), lambda: Board(replace(context, viewer=reader), window)
    )
    return board, {
        "as_of": in_zone(board.made, zone(lineage_of(context.index).timezone)).isoformat(),
        "refresh_in": round(seconds, 1),
        **board.dags_left_out,
    }


def today(context: RequestContext) -> date:
    """Return today's date. If the warehouse's time zones disagree, take the latest."""
    return max(_dates(context, context.now))


def usual_day(context: RequestContext) -> date:
    """Return the day that a view opens on: today, or the last run's if none was due this week."""
    first_day = min(_dates(context, context.now - DEFAULT_LENGTH))
    board, _ = shared_board(context)
    days = (entry.local.date() for key in board.index.graph.tasks for entry in board.of(key))
    if not any(day >= first_day for day in days):
        dag_ids = [each for each in warehouse_dags(context.index) if each in context.visible]
        context.history.load_runs(dag_ids)
        if times := [at for each in dag_ids for at in context.history.runs(each).times]:
            return min(max(_dates(context, max(times))), today(context))
    return today(context)


def _window(context: RequestContext, days: DaySpan | None) -> Window:
    """Return a window that covers `days`: if possible the default, which all views share."""
    if days is None or days.first > max(_dates(context, context.now - DEFAULT_LENGTH)):
        return Window()
    # Include the days before, for Lineage shows an input from one of them that holds this day up.
    first = min(days.first, days.last - timedelta(days=DEFAULT_LENGTH.days - 1))
    return Window(first.isoformat(), days.last.isoformat() if days.last < today(context) else None)


def _dates(context: RequestContext, at: datetime) -> list[date]:
    zones = lineage_of(context.index).timezones or {"UTC"}
    return [in_zone(at, zone(name)).date() for name in zones]
