"""What Airflow's history says about tables that hold only the instance which wrote them last."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache

from airflow_dwdeps.model.instances import Instance, TaskKey
from airflow_dwdeps.model.node import NodeSpec
from airflow_dwdeps.model.records import Outcome
from airflow_dwdeps.model.states import NOT_COMING
from airflow_dwdeps.model.whole_tables import (
    any_later_success_serves,
    dated_whole_tables,
    leaves_nothing_lasting,
)
from airflow_dwdeps.operations.context import RequestContext
from airflow_dwdeps.operations.state.dag_index import Address
from airflow_dwdeps.operations.state.history import BEFORE_ALL
from airflow_dwdeps.operations.state.runs import Run, TaskState


class WholeTables:
    """All times here are those of runs."""

    def __init__(self, context: RequestContext) -> None:
        self._context = context
        self.newest_success = cache(self._find_newest_success)

    def held(self, key: TaskKey) -> datetime | None:
        """Return the instance that a writer's tables hold, or that is writing them."""
        last = self._context.history.last_write(key)
        return last.run_time if last else self.newest_success(key)

    def why_unfilled(self, address: Address) -> str:
        """Return a word for how it has ended without filling its tables, if it has."""
        _, task = self._context.history.find(address)
        if task is None or task.state != "success":
            return "skipped" if task and task.state == "skipped" else ""
        if task.is_marked:
            return "marked"
        return task.outcome.value if task.outcome in (Outcome.DRY, Outcome.NOT_CHOSEN) else ""

    def is_overwritten(self, address: Address) -> bool:
        """Tell whether it is a writer's newest success, and an older one has written since."""
        key, run_time = address[:2], address[2]
        node = self._node(key)
        last = node and dated_whole_tables(node) and self._context.history.last_write(key)
        return bool(last and last.run_time < run_time and self.newest_success(key) == run_time)

    def overwritten(self, keys: Collection[TaskKey]) -> Iterator[Address]:
        history, later = self._context.history, {}
        for key in keys:
            node = self._node(key)
            if last := node and dated_whole_tables(node) and history.last_write(key):
                times = history.runs(key[0]).times
                later[key] = times[bisect_right(times, last.run_time) :]
        return filter(self.is_overwritten, self._newest_among(later))

    def load_newest(self, keys: Iterable[TaskKey]) -> None:
        """Load in bulk what `is_superseded` needs for instances of these tasks."""
        own = (k for k in set(keys) if (node := self._node(k)) and leaves_nothing_lasting(node))
        self._newest_among({key: self._context.history.runs(key[0]).times for key in own})

    def is_superseded(self, address: Address, changed: Iterable[Instance] = ()) -> bool:
        """Tell whether a later success has done away with all that it wrote, or failed to.

        An undated table may be made of the inputs that have `changed`, so that success must also
        have come after them.
        """
        key, history = address[:2], self._context.history
        node = self._node(key)
        newest = self.newest_success(key) if node and leaves_nothing_lasting(node) else None
        if node is None or newest is None or newest <= address[2]:
            return False
        _, later = history.find((*key, newest))
        start = (later and later.start) or BEFORE_ALL
        inputs = (history.find(self._context.index.address_of(each))[1] for each in changed)
        ends = ((task and task.end) or BEFORE_ALL for task in inputs)
        return not any_later_success_serves(node) or all(end <= start for end in ends)

    def is_served_by_later(self, address: Address) -> bool:
        """Tell whether readers in other runs take a later success in its place."""
        node = self._node(address[:2])
        if not (node and any_later_success_serves(node) and self.is_superseded(address)):
            return False
        _, task = self._context.history.find(address)
        return task is None or task.state in NOT_COMING

    def _find_newest_success(self, key: TaskKey) -> datetime | None:
        newest_first = reversed(self._context.history.runs(key[0]).times)
        return next((at for at in newest_first if self._has_run((*key, at))), None)

    def _newest_among(self, times: Mapping[TaskKey, Sequence[datetime]]) -> list[Address]:
        """Return each task's newest success among its times. It reads back in ever longer steps."""
        found, pending, depth = [], [key for key in times if times[key]], 1
        while pending:
            recent = {key: [(*key, at) for at in times[key][-depth:]] for key in pending}
            self._context.history.load_instances([e for own in recent.values() for e in own])
            pending = []
            for key, own in recent.items():
                if newest := next(filter(self._has_run, reversed(own)), None):
                    found.append(newest)
                elif len(own) < len(times[key]):
                    pending.append(key)
            depth *= 2
        return found

    def _has_run(self, address: Address) -> bool:
        _, task = self._context.history.find(address)
        if task is None or task.state != "success":
            return False
        return task.outcome is Outcome.RAN and not task.is_marked

    def _node(self, key: TaskKey) -> NodeSpec | None:
        return self._context.index.dag(key[0]).task(key[1]).node if key[1] else None


def restored_change(run: Run, task_id: str | None, task: TaskState) -> datetime | None:
    """If a plan only puts the instance's rows back, return when they last changed."""
    restored = run.conf.restored.get(task_id or "")
    return restored.changed_at if restored and restored.max_tries == task.max_tries else None
