"""When a deferred wait looks next, if its node sets no `poke_interval`.

It looks often while its last upstream is about to end, and rarely while an upstream's run
has not started. In all other cases it keeps to its interval: a failed or waiting upstream can go
on at any moment, as soon as a person clears or overrides it.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from weakref import WeakKeyDictionary, WeakSet

from airflow_dwdeps.model.results import Row, TargetType
from airflow_dwdeps.model.states import MISSING
from airflow_dwdeps.waiting.attempt import ObservedState, Target, WaitAttempt, next_tick, run_target

RUNNING_INTERVAL = 0.5
QUICK_INTERVAL = 1
SLOW_INTERVAL = 30
# After an upstream has moved, a task that has not started may well start and end within this time.
RECENT_MOVEMENT = timedelta(seconds=15)

_paces: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[str, WeakSet[Pace]]] = WeakKeyDictionary()


class Pace:
    def __init__(
        self, attempt: WaitAttempt, now: datetime, *, asks_about_runs: bool = False
    ) -> None:
        """A wait that adapts asks about runs in any case."""
        self.attempt = attempt
        self._asks_about_runs = asks_about_runs or attempt.adapts
        self._moved_at = now
        self._look_took = timedelta(0)
        self._queued_runs: set[Target] = set()
        self._started_runs: set[Target] = set()
        self._woken = asyncio.Event()

    @property
    def runs_to_look_up(self) -> set[Target]:
        """The runs to look up too, because only their state tells whether they have started."""
        if not self._asks_about_runs:
            return set()
        runs = {run_target(row) for row in self._open_rows if row.state == "none" and row.run_id}
        # One run that has not started is enough to slow down, so one is asked about at a time.
        undecided = runs - self._started_runs
        return {max(undecided)} if undecided else set()

    def is_in_queued_run(self, row: Row) -> bool:
        return run_target(row) in self._queued_runs

    def record_look(
        self,
        attempt: WaitAttempt,
        runs: dict[Target, ObservedState],
        took: timedelta,
        now: datetime,
    ) -> None:
        """Record the result of a look, including the states of `runs_to_look_up`."""
        if _states(attempt) != _states(self.attempt):
            self._moved_at = now
        self.attempt, self._look_took = attempt, took
        was_queued = self._queued_runs
        self._queued_runs = {run for run, seen in runs.items() if seen.state == "queued"}
        self._started_runs |= {run for run, seen in runs.items() if seen.run_id} - self._queued_runs
        if was_queued & self._started_runs:
            self._moved_at = now

    def record_movement(self, dag_id: str, now: datetime) -> None:
        """Record that a wait of this DAG has just passed."""
        if any(row.dag_id == dag_id for row in self._open_rows):
            self._moved_at = now
            self._woken.set()

    def next_look(self, now: datetime) -> datetime:
        attempt, rows = self.attempt, self._open_rows
        usual = attempt.next_look(now)
        if not attempt.adapts:
            return usual
        has_just_moved = now - self._moved_at < RECENT_MOVEMENT
        may_start = ("none", "queued") if has_just_moved else ()
        if all(_is_under_way(row) or row.state in may_start for row in rows):
            are_running = all(row.state == "running" for row in rows)
            interval = RUNNING_INTERVAL if are_running else QUICK_INTERVAL
            # Where looks are slow, this keeps the triggerer idle for half of the time.
            return min(usual, next_tick(now + self._look_took, interval))
        is_far_off = self._queued_runs or any(map(_lacks_started_run, rows))
        if is_far_off and not (has_just_moved or attempt.can_end_on_one_row):
            slow = max(usual, next_tick(now, SLOW_INTERVAL))
            return min(slow, attempt.results.deadline or slow)
        return usual

    async def sleep(self, clock: Callable[[], datetime]) -> None:
        """Sleep until the next look. A wait that passes in this triggerer may bring it nearer."""
        if self.attempt.adapts:
            by_dag = _paces.setdefault(asyncio.get_running_loop(), {})
            for dag_id in {row.dag_id for row in self._open_rows}:
                by_dag.setdefault(dag_id, WeakSet()).add(self)
        due = self.next_look(clock())
        while (seconds := (due - clock()).total_seconds()) > 0:
            self._woken.clear()
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._woken.wait(), seconds)
                due = min(due, self.next_look(clock()))

    @property
    def _open_rows(self) -> list[Row]:
        return [row for row in self.attempt.results.rows if not row.satisfied]


def announce_pass(dag_id: str, now: datetime) -> None:
    """Tell the waits for this DAG that one of its own waits has passed, so its node starts now."""
    for pace in _paces.get(asyncio.get_running_loop(), {}).get(dag_id, ()):
        pace.record_movement(dag_id, now)


def _is_under_way(row: Row) -> bool:
    return row.state in ("scheduled", "queued", "running") and not _lacks_started_run(row)


def _lacks_started_run(row: Row) -> bool:
    """A row without a task is about a whole run, so there `queued` is the run's state."""
    is_absent = row.state == MISSING and not row.run_id
    is_queued = row.state == "queued" and row.task_id is None
    return row.type in TargetType.OF_INPUTS and (is_absent or is_queued)


def _states(attempt: WaitAttempt) -> list[str]:
    return [row.state for row in attempt.results.rows]
