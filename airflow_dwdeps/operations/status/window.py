"""The span of scheduled times that a question about statuses covers, and the instances in it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timedelta
from functools import cache
from typing import Any, NamedTuple

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.model.instances import TaskKey
from airflow_dwdeps.model.timing import Timing
from airflow_dwdeps.operations.context import RequestContext
from airflow_dwdeps.operations.state.dag_index import Address
from airflow_dwdeps.schedule.typed_times import time_bounds
from airflow_dwdeps.schedule.zones import DAY, TICK

DEFAULT_LENGTH = timedelta(days=7)
MAX_LENGTH = timedelta(days=3660)
# All of them are in the API server's memory at once.
MAX_INSTANCES = 3_000_000


class Window(NamedTuple):
    """Both ends are included. Without `last` it ends now, and without `first` it is 7 days long.

    Text is a day or a time as a user typed it. Unless it has an offset, it counts in each DAG's
    own zone.
    """

    first: datetime | str | None = None
    last: datetime | str | None = None

    def bounds(self, timezone: str, now: datetime) -> tuple[datetime, datetime]:
        first, last = self
        last = time_bounds(last, timezone)[1] if isinstance(last, str) else last or now
        first = time_bounds(first, timezone)[0] if isinstance(first, str) else first
        first = first or last - DEFAULT_LENGTH + TICK
        if first > last and self.last:
            raise DwdepsError(
                f"{self.first} lies after {self.last}", "Give the earlier time first."
            )
        if last - first > MAX_LENGTH:
            raise DwdepsError("the window is longer than ten years", "Give a shorter one.")
        return first, last


class WindowInstances(Collection[Address]):
    """They are many, but most tasks of a DAG have the same times, and share one mapping."""

    def __init__(self, times: Mapping[TaskKey, Mapping[datetime, datetime]]) -> None:
        # For each task, its scheduled times by the times of their runs.
        self.times = times
        shared = {id(own): (dag_id, own) for (dag_id, _), own in times.items()}.values()
        # The DAG and the time of each run that would hold one of them.
        self.runs = {(dag_id, run_time) for dag_id, own in shared for run_time in own}
        self.last = max((at for _, own in shared for at in own.values()), default=None)

    def __contains__(self, address: Any) -> bool:
        return address[2] in self.times.get(address[:2], ())

    def __iter__(self) -> Iterator[Address]:
        return ((*key, run_time) for key, own in self.times.items() for run_time in own)

    def __len__(self) -> int:
        return sum(map(len, self.times.values()))


def instances_in(
    context: RequestContext, window: Window, keys: Collection[TaskKey]
) -> WindowInstances:
    """Return each instance that a schedule asks for, or a run may have."""
    index = context.index
    timings = {key: index.graph.tasks[key].timing for key in keys}
    dag_ids = {dag_id for dag_id, _ in keys}
    spans = {each: window.bounds(index.dag(each).timezone, context.now) for each in dag_ids}
    days = {dag_id: (last - first) / DAY for dag_id, (first, last) in spans.items()}
    # A weekly or monthly task counts as a daily one here.
    size = sum(
        days[key[0]] * len(t.schedule.crontab.times) for key, t in timings.items() if t.schedule
    )
    if size > MAX_INSTANCES:
        raise DwdepsError(
            f"the window has more than {MAX_INSTANCES:,} instances",
            "Give a shorter one, or name a node.",
        )
    context.history.load_runs(dag_ids)

    @cache
    def times(dag_id: str, timing: Timing) -> dict[datetime, datetime]:
        first, last = spans[dag_id]
        run_times = {timing.run_time(at) for at in timing.between(first, last)}
        # A task's own time lies at most a day after that of its run.
        run_times.update(t for t in context.history.runs(dag_id).times if first - DAY <= t <= last)
        pairs = ((run_time, timing.scheduled_time(run_time)) for run_time in sorted(run_times))
        return {t: at for t, at in pairs if first <= at <= last and not timing.is_outside_dates(at)}

    return WindowInstances({key: times(key[0], timing) for key, timing in timings.items()})
