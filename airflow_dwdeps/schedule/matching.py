"""Which upstream instances a downstream instance waits for."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from enum import Enum
from functools import lru_cache
from typing import Any, NamedTuple

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.schedule.cron import Schedule
from airflow_dwdeps.schedule.durations import format_duration, parse_range_end
from airflow_dwdeps.schedule.sample_days import sample_days
from airflow_dwdeps.schedule.zones import (
    DAY,
    TICK,
    TimeStep,
    Unit,
    day_start,
    in_utc,
    in_zone,
    resolve,
    settle,
    show,
    zone,
)

_Instances = tuple[datetime, ...]


class Mode(str, Enum):
    NEAREST = "nearest"
    LATEST = "latest"
    SINCE_LAST = "since_last"
    PREVIOUS = "previous"
    RANGE = "range"
    SET = "set"


@dataclass(frozen=True, slots=True)
class Rule:
    """A mode with its settings. `times` are in the upstream's zone, and are kept sorted."""

    mode: Mode = Mode.NEAREST
    range: tuple[timedelta, timedelta] | None = None
    times: tuple[time, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "mode", Mode(self.mode))
        object.__setattr__(self, "times", tuple(sorted(set(self.times))))
        for owner, key, given, example in (
            (Mode.RANGE, "range", self.range is not None, "[-2h, 0]"),
            (Mode.SET, "times", bool(self.times), '["02:00", "06:00"]'),
        ):
            if self.mode is owner and not given:
                raise DwdepsError(f"mode {owner.value} needs `{key}`", f"Add `{key}: {example}`.")
            if given and self.mode is not owner:
                raise DwdepsError(
                    f"`{key}` has no meaning in mode {self.mode.value}",
                    f"Write `mode: {owner.value}`, or remove `{key}`.",
                )
        if self.range is not None:
            # Format and parse each end, so that the error for one beyond the limit shows `-25h`.
            left, right = (parse_range_end(end) for end in map(format_duration, self.range))
            if left > right:
                raise DwdepsError(
                    f"the range {_range_text(left, right)} is reversed",
                    f"Write the earlier end first: {_range_text(right, left)}.",
                )
            object.__setattr__(self, "range", (left, right))

    def __str__(self) -> str:
        if self.range is not None:
            return f"range {_range_text(*self.range)}"
        return f"set {_times_text(self.times)}" if self.times else self.mode.value

    def to_json(self) -> dict[str, Any]:
        """Return the mode, and its `range` in seconds or its `times` as text if it has any."""
        data: dict[str, Any] = {"mode": self.mode.value}
        if self.range is not None:
            data["range"] = [int(end.total_seconds()) for end in self.range]
        if self.times:
            data["times"] = [_time_text(at) for at in self.times]
        return data

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Rule:
        ends = data.get("range")
        return cls(
            Mode(data["mode"]),
            (timedelta(seconds=ends[0]), timedelta(seconds=ends[1])) if ends else None,
            tuple(map(time.fromisoformat, data.get("times", ()))),
        )


class Selection(NamedTuple):
    """The instances to wait for, in order. With a `problem`, the wait must fail at once."""

    instances: _Instances
    # Instances that the rule also chose, but that lie before the upstream's first run.
    dropped: _Instances
    reason: str
    problem: str | None = None


def select(
    rule: Rule,
    upstream: Schedule,
    downstream: Schedule | None,
    at: datetime,
    *,
    sequential: bool = False,
    timezone: str | None = None,
) -> Selection:
    """Choose the upstream's instances for the downstream instance scheduled `at`.

    `sequential` says that the upstream node is `depends_on_past`. A downstream with no schedule
    counts as running once a day, at the time `at`. Its days are then counted in `timezone`, or
    without that in the upstream's zone.
    """
    timezone = downstream.timezone if downstream else timezone or upstream.timezone
    return _select(rule, _Pair(upstream, downstream, timezone, sequential), in_utc(at))


@lru_cache(maxsize=8192)
def _select(rule: Rule, pair: _Pair, at: datetime) -> Selection:
    upstream = pair.upstream
    chosen, reason = pair.choose(rule, at)
    first_run = upstream.first_run
    first = bisect_left(chosen, first_run) if first_run else 0
    instances, dropped = chosen[first:], chosen[:first]
    problem = _unknown_times(rule, upstream)
    if problem is None and not chosen:
        problem = (
            f"{rule} chooses nothing for {show(at, zone(pair.timezone))}: the upstream runs "
            f"{upstream}, last at {upstream.show(upstream.at_or_before(at))} and next at "
            f"{upstream.show(upstream.after(at))}. {_FIXES[rule.mode]}"
        )
    elif upstream.start and dropped and not instances and rule.mode is not Mode.PREVIOUS:
        problem = (
            f"{rule} needs the instance of {upstream.show(dropped[-1])}, but the upstream's "
            f"start_date is {upstream.show(upstream.start)}. Move that start_date back and "
            "backfill the upstream, or start this workflow later."
        )
    elif upstream.end and instances and instances[-1] > upstream.end:
        missing = instances[bisect_right(instances, upstream.end)]
        problem = (
            f"{rule} needs the instance of {upstream.show(missing)}, but the upstream's end_date "
            f"is {upstream.show(upstream.end)}. Extend that end_date, end this workflow too, or "
            "remove the input."
        )
    return Selection(instances, dropped, reason, problem)


# What to do when a mode chooses no instance. The other modes always choose one.
_FIXES = {
    Mode.SINCE_LAST: "Use mode latest for an upstream that runs less often than its reader.",
    Mode.RANGE: "Widen the range, which reaches over yesterday and today only, or use mode latest.",
    Mode.SET: "Run this workflow on the upstream's days only, or use mode latest.",
}


@lru_cache(maxsize=4096)
def never_matches(rule: Rule, upstream: Schedule, downstream: Schedule | None) -> str | None:
    """Return the cause and fix if the rule chooses nothing for any downstream instance.

    In mode `set`, it is enough that the upstream never runs at one of the listed times.
    Start and end dates are ignored.
    """
    # since_last cannot always be empty: it gives each upstream instance to one of the reader's.
    if rule.mode not in (Mode.RANGE, Mode.SET):
        return None
    if problem := _unknown_times(rule, upstream):
        return problem
    if downstream is None or any(chosen for _, chosen in _outcomes(rule, upstream, downstream)):
        return None
    return (
        f"{rule} never holds an instance: the upstream runs {upstream}, and this workflow "
        f"{downstream}. {_FIXES[rule.mode]}"
    )


def first_gap(rule: Rule, upstream: Schedule, downstream: Schedule) -> str | None:
    """Return the cause and fix for the first downstream instance that gets no instances."""
    for at, chosen in _outcomes(rule, upstream, downstream) if rule.mode in _FIXES else ():
        if not chosen:
            return select(rule, upstream, downstream, at).problem
    return None


def _outcomes(
    rule: Rule, upstream: Schedule, downstream: Schedule
) -> Iterator[tuple[datetime, _Instances]]:
    """Yield each instance on each kind of day, and what the rule chooses for it."""
    pair = _Pair(upstream, downstream, downstream.timezone, sequential=False)
    for day in sample_days(downstream, [upstream]):
        instances = downstream.on(day)
        for at in instances[:1] if rule.mode is Mode.SET else instances:
            yield at, pair.choose(rule, at)[0]


def _unknown_times(rule: Rule, upstream: Schedule) -> str | None:
    if not rule.times:
        return None
    known = upstream.crontab.times
    unknown = tuple(sorted(set(rule.times).difference(known)))
    if not unknown:
        return None
    index = bisect_left(known, unknown[0])
    return (
        f"the upstream runs {upstream}, so it never has an instance at {_times_text(unknown)}. "
        f"List times that it has, such as {_times_text(known[max(index - 1, 0) : index + 1])}."
    )


class _Pair(NamedTuple):
    """The schedules of an upstream and its reader. Days are counted in the reader's `timezone`."""

    upstream: Schedule
    downstream: Schedule | None
    timezone: str
    sequential: bool

    def choose(self, rule: Rule, at: datetime) -> tuple[_Instances, str]:
        """Return the chosen instances and the reason for them, ignoring start and end dates."""
        if rule.range is not None:
            return self._range(at, *rule.range)
        if rule.mode is Mode.SET:
            return self._set(at, rule.times)
        if rule.mode is Mode.LATEST:
            return (self.upstream.at_or_before(at),), "the latest at or before the scheduled time"
        if rule.mode is Mode.SINCE_LAST:
            return self._since_last(at), "all since this workflow's previous scheduled time"
        return self._previous(at) if rule.mode is Mode.PREVIOUS else self._nearest(at)

    def _nearest(self, at: datetime) -> tuple[_Instances, str]:
        today = self._day(at)
        theirs = self._upstream_on(today)
        ours, position = self._place(at)
        if not theirs:
            return (self.upstream.before(at),), "the upstream has none today, so its latest earlier"
        if len(theirs) == 1:
            return theirs, "the upstream's only one today"
        if len(theirs) == len(ours):
            reason = f"both have {len(ours)} today, and this is number {position + 1}"
            return (theirs[position],), reason
        if len(ours) == 1 and not self.sequential:
            return theirs, f"all {len(theirs)} of today, as this workflow runs once today"
        index = bisect_right(theirs, at)
        one = theirs[max(index - 1, 0)]
        reason = "today's latest at or before the scheduled time" if index else "today's first"
        if self.sequential:
            return (one,), f"{reason}; the upstream is depends_on_past, so it covers earlier ones"
        earlier = tuple(each for each in self._since_last(at) if each != one)
        if earlier:
            reason += ", and all since this workflow's previous scheduled time"
        return (*earlier, one), reason

    def _place(self, at: datetime) -> tuple[_Instances, int]:
        """Return the downstream's instances today, and which of them `at` is.

        A run from before the cron was changed may match none of them. It then counts as the
        latest one before it, or else as the day's first.
        """
        ours = (self.downstream and self.downstream.on(self._day(at))) or (at,)
        return ours, max(bisect_right(ours, at) - 1, 0)

    def _last_time(self, at: datetime) -> datetime:
        """Return the downstream's previous scheduled time."""
        if self.downstream is None:
            return settle(TimeStep(-1, Unit.DAYS)(in_zone(at, zone(self.timezone))))
        ours, position = self._place(at)
        return self.downstream.before(ours[position])

    def _since_last(self, at: datetime) -> _Instances:
        return self.upstream.between(self._last_time(at) + TICK, at)

    def _previous(self, at: datetime) -> tuple[_Instances, str]:
        upstream, downstream = self.upstream, self.downstream
        # Equal schedules need their own case: a clock change can give a daily cron two runs a day.
        if downstream and (downstream.cron, self.timezone) == (upstream.cron, upstream.timezone):
            ours, position = self._place(at)
            return (upstream.before(ours[position]),), "the previous instance"
        if downstream and not downstream.at_most_daily and not upstream.at_most_daily:
            last = self._last_time(at)
            instances, reason = self._nearest(last)
            return instances, f"what nearest gives for {downstream.show(last)}: {reason}"
        today = self._day(at)
        if instances := self._upstream_on(today - DAY):
            return instances, "all of yesterday's" if len(instances) > 1 else "yesterday's"
        latest = upstream.before(self._start(today))
        return (latest,), "the upstream had none yesterday, so its latest earlier"

    def _range(self, at: datetime, left: timedelta, right: timedelta) -> tuple[_Instances, str]:
        today, tz = self._day(at), zone(self.timezone)
        first = max(at + left, self._start(today - DAY))
        last = min(at + right, self._start(today + DAY) - TICK)
        return self.upstream.between(first, last), f"all from {show(first, tz)} to {show(last, tz)}"

    def _set(self, at: datetime, times: tuple[time, ...]) -> tuple[_Instances, str]:
        theirs, tz = self._upstream_on(self._day(at)), zone(self.upstream.timezone)
        days = {self.upstream.local(each).date() for each in (*theirs[:1], *theirs[-1:])}
        walls = [datetime.combine(day, listed) for day in days for listed in times]
        # If clocks repeat a listed time, take both runs. If they skip it, take the run that
        # Airflow makes in its place.
        wanted = {resolve(wall, tz) for wall in walls}
        wanted |= {in_utc(wall.replace(tzinfo=tz)) for wall in walls}
        return tuple(sorted(wanted.intersection(theirs))), "today's at the listed times"

    def _day(self, at: datetime) -> date:
        return in_zone(at, zone(self.timezone)).date()

    def _start(self, day: date) -> datetime:
        return day_start(day, zone(self.timezone))

    def _upstream_on(self, day: date) -> _Instances:
        return _on_day(self.upstream, day, self.timezone)


@lru_cache(maxsize=8192)
def _on_day(schedule: Schedule, day: date, timezone: str) -> _Instances:
    tz = zone(timezone)
    return schedule.between(day_start(day, tz), day_start(day + DAY, tz) - TICK)


def _range_text(left: timedelta, right: timedelta) -> str:
    return f"[{format_duration(left)}, {format_duration(right)}]"


def _time_text(at: time) -> str:
    return at.isoformat("seconds" if at.second else "minutes")


def _times_text(times: tuple[time, ...]) -> str:
    return ", ".join(map(_time_text, times))
