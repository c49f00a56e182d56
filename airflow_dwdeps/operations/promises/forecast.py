"""When an instance will end, from its unfinished ancestors and their recent durations.

This reads no database, so that a simulation can drive it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from datetime import datetime, timedelta
from enum import Enum
from functools import cached_property
from statistics import median
from typing import NamedTuple

from airflow_dwdeps.model.instances import Instance, InstanceGraph, TaskKey
from airflow_dwdeps.model.records import Outcome
from airflow_dwdeps.operations.state.runs import TaskState
from airflow_dwdeps.operations.status.rule import PROBLEMS, InstanceStatus, Status

# How many of a task's latest instances its usual duration comes from.
SAMPLES = 7
# A task is overdue once it has taken this many times its usual duration.
_NORMAL_SPREAD = 1.5
# A longer gap between a task's inputs and its start was an incident or a catch-up, not a queue.
_LONGEST_USUAL_DELAY = timedelta(minutes=30)
# The same, for a node that also waits for tables from outside.
_LONGEST_USUAL_WAIT = timedelta(hours=24)
_NO_TIME = timedelta()


class PromiseState(str, Enum):
    ON_TIME = "on_time"
    AT_RISK = "at_risk"
    LATE = "late"
    MET = "met"
    # It could still be on time, but some task on the way has no history.
    UNKNOWN = "unknown"


class Estimate(NamedTuple):
    """With `stuck` or `untimed`, the times are only the earliest that are possible."""

    start: datetime
    end: datetime
    # The input that ends last, or that leads to `stuck`.
    via: Instance | None = None
    # An instance on the way that will not go on without a person.
    stuck: Instance | None = None
    # An instance on the way whose task has no history.
    untimed: Instance | None = None

    @property
    def is_known(self) -> bool:
        return self.stuck is None and self.untimed is None


def promise_state(
    estimate: Estimate, deadline: datetime, warn_before: timedelta, now: datetime
) -> PromiseState:
    """Judge an instance that is not ready yet."""
    if now > deadline:
        return PromiseState.LATE
    if estimate.stuck or estimate.end > deadline - warn_before:
        return PromiseState.AT_RISK
    return PromiseState.UNKNOWN if estimate.untimed else PromiseState.ON_TIME


def is_ready(found: InstanceStatus) -> bool:
    return found.status in (Status.FRESH, Status.FORCED, Status.DRY, Status.NOT_CHOSEN)


class Forecaster:
    def __init__(
        self,
        graph: InstanceGraph,
        statuses: Mapping[Instance, InstanceStatus],
        now: datetime,
        *,
        older_durations: Mapping[TaskKey, Sequence[timedelta]] | None = None,
        waits_outside: Container[TaskKey] = (),
        takes_no_time: Callable[[Instance], bool] = lambda instance: False,
        is_held: Callable[[Instance], bool] = lambda instance: False,
    ) -> None:
        """`older_durations` serve tasks that have no success among `statuses`.

        A check `takes_no_time`, as a virtual or dry node does: its duration is all waiting.
        """
        self._takes_no_time, self._is_held = takes_no_time, is_held
        self._graph, self._statuses, self._now = graph, statuses, now
        self._older, self._waits_outside = older_durations or {}, waits_outside
        self._estimates: dict[Instance, Estimate] = {}
        self._delays: dict[TaskKey, timedelta | None] = {}

    def estimate(self, instance: Instance) -> Estimate:
        # Without recursion, as a chain may be thousands deep. Edges that close a loop are dropped.
        stack, inputs = [instance], {}
        while stack:
            top = stack[-1]
            if top in self._estimates:
                stack.pop()
            elif top not in inputs:
                inputs[top] = self._inputs_to_follow(top)
                stack += [each for each in inputs[top] if each not in inputs]
            else:
                known = [each for each in inputs[top] if each in self._estimates]
                self._estimates[top] = self._estimate(top, known)
        return self._estimates[instance]

    def critical_path(self, instance: Instance) -> list[Instance]:
        """Return the chain that decides when the instance ends, in the order in which it runs."""
        path = [instance]
        while via := self.estimate(path[-1]).via:
            path.append(via)
        return path[::-1]

    def actual_path(self, instance: Instance) -> list[Instance]:
        """Return, for one that is ready, the chain of inputs that each ended last."""
        # A dict serves as an ordered set.
        path = {instance: None}
        while inputs := [each for each in self._ended_inputs(instance) if each[1] not in path]:
            end, last = max(inputs, key=lambda pair: pair[0])
            if end <= instance.scheduled:
                break
            path[instance := last] = None
        return list(reversed(path))

    def _inputs_to_follow(self, instance: Instance) -> list[Instance]:
        found = self._statuses.get(instance)
        if found and (is_ready(found) or found.status in (Status.RUNNING, Status.FAILED)):
            return []
        days = ((self._statuses.get(each), each) for each in self._graph.awaited_days(instance))
        # What has no status lies before the window, or is a whole run.
        return [each for day, each in days if day and day.holds_day_readers] + [
            each
            for each in self._graph.needs(instance)
            if each in self._statuses or each.task_id is None or each.scheduled > self._now
        ]

    def _estimate(self, instance: Instance, inputs: list[Instance]) -> Estimate:
        found, now = self._statuses.get(instance), self._now
        status, task = (found.status, found.task) if found else (Status.WAITING, None)
        if found and (is_ready(found) or status is Status.SKIPPED):
            end = (task and task.end) or instance.scheduled
            return Estimate((task and _start_of(task)) or end, end)
        is_instant = instance.task_id is None or self._takes_no_time(instance)
        durations = [_NO_TIME] if is_instant else self._durations(instance.key)
        untimed = None if durations else instance
        if status is Status.RUNNING and task and (start := _start_of(task)):
            if untimed:
                return Estimate(start, now, untimed=untimed)
            # An overdue task is taken to need as long again as it is overdue.
            usual = _middle(durations)
            overdue = now - start - usual * _NORMAL_SPREAD
            return Estimate(start, max(start + usual, now, now + overdue))
        via = self._deciding_input(instance, inputs)
        before = self._estimates[via] if via else None
        ready = max(instance.scheduled, before.end) if before else instance.scheduled
        delay = self._usual_delay(instance.key)
        stuck = before and before.stuck
        if status in PROBLEMS or status is Status.HELD or self._is_held(instance):
            stuck = stuck or instance
        required = inputs
        if self._has_spare(instance):
            required = [via] if via else []
        untimed = next(filter(None, (self._estimates[e].untimed for e in required)), untimed)
        if delay is None and instance.key in self._waits_outside:
            untimed = untimed or instance
        start = max(now, ready + (delay or _NO_TIME))
        if before and not before.stuck and before.end <= instance.scheduled:
            via = None
        end = start + (_middle(durations) if durations else _NO_TIME)
        return Estimate(start, end, via, stuck, untimed)

    def _deciding_input(self, instance: Instance, inputs: list[Instance]) -> Instance | None:
        def lateness(each: Instance) -> tuple[bool, datetime]:
            return self._estimates[each].stuck is not None, self._estimates[each].end

        choose = min if self._has_spare(instance) else max
        return choose(inputs, key=lateness, default=None)

    def _has_spare(self, instance: Instance) -> bool:
        task = self._graph.tasks.get(instance.key)
        return task is not None and task.has_spare_items

    def _durations(self, key: TaskKey) -> Sequence[timedelta]:
        return [end - start for _, start, end in self._recent[key]] or self._older.get(key, ())

    def _usual_delay(self, key: TaskKey) -> timedelta | None:
        """Return how long after its inputs and its scheduled time the task usually starts."""
        if key not in self._delays:
            limit = _LONGEST_USUAL_WAIT if key in self._waits_outside else _LONGEST_USUAL_DELAY
            delays = [
                start - max([each.scheduled, *(end for end, _ in self._ended_inputs(each))])
                for each, start, _ in self._recent[key]
            ]
            usual = [delay for delay in delays if _NO_TIME <= delay <= limit]
            self._delays[key] = _middle(usual) if usual else None
        return self._delays[key]

    def _ended_inputs(self, instance: Instance) -> list[tuple[datetime, Instance]]:
        found = ((self._statuses.get(each), each) for each in self._graph.needs(instance))
        return [(s.task.end, each) for s, each in found if s and s.task and s.task.end]

    @cached_property
    def _recent(self) -> dict[TaskKey, list[tuple[Instance, datetime, datetime]]]:
        """The latest instances of each task that really ran, with their starts and ends."""
        ran = defaultdict(list)
        for instance, found in self._statuses.items():
            if times := run_times(found):
                ran[instance.key].append((instance, *times))
        for samples in ran.values():
            samples[:] = sorted(samples, key=lambda sample: sample[2])[-SAMPLES:]
        return ran


def run_times(found: InstanceStatus) -> tuple[datetime, datetime] | None:
    """Return the start and end of an instance's work, if it did any and succeeded."""
    task = found.task
    if not task or task.state != "success" or task.is_marked or task.outcome is not Outcome.RAN:
        return None
    start = _start_of(task)
    return (start, task.end) if start and task.end and start <= task.end else None


def _start_of(task: TaskState) -> datetime | None:
    # A node that went back to waiting keeps the start_date of its first look.
    is_current = task.record and task.record.try_number == task.try_number
    return task.record.checked_at if task.record and is_current else task.start


def _middle(lengths: Sequence[timedelta]) -> timedelta:
    return timedelta(seconds=median(each.total_seconds() for each in lengths))
