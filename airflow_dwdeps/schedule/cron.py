"""The instances of a schedule: the times at which Airflow's CronTriggerTimetable creates runs."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.schedule.cron_fields import Crontab, read_crontab
from airflow_dwdeps.schedule.zones import (
    DAY,
    TICK,
    UTC,
    YEARS,
    in_utc,
    in_zone,
    occurrences,
    resolve,
    show,
    zone,
)

__all__ = ["Schedule", "parse_cron", "zone"]


def parse_cron(text: str) -> str:
    """Check a cron expression or preset, and return it as five fields.

    >>> parse_cron("@daily")
    '0 0 * * *'
    """
    if not isinstance(text, str):
        raise DwdepsError(f"the schedule is {text!r}", "Give text such as '30 2 * * *'.")
    return read_crontab(text).text


@dataclass(frozen=True, slots=True)
class Schedule:
    """A cron expression in a zone, with the DAG's `start_date` and `end_date`.

    Methods take times with a zone, and return times in UTC. They ignore the two dates, so they
    also return instances before `start` and after `end`.
    """

    cron: str
    timezone: str = "UTC"
    start: datetime | None = None
    end: datetime | None = None

    def __post_init__(self) -> None:
        zone(self.timezone)
        object.__setattr__(self, "cron", parse_cron(self.cron))
        object.__setattr__(self, "start", self.start and in_utc(self.start))
        object.__setattr__(self, "end", self.end and in_utc(self.end))

    def __str__(self) -> str:
        return f"'{self.cron}' in {self.timezone}"

    @property
    def crontab(self) -> Crontab:
        return read_crontab(self.cron)

    @property
    def at_most_daily(self) -> bool:
        return len(self.crontab.times) == 1

    @property
    def first_run(self) -> datetime | None:
        """The first instance that Airflow creates, or None with no `start`."""
        return self._opening[0] if self._opening else None

    @property
    def _opening(self) -> tuple[datetime, ...]:
        if self.start is None or self.start.year not in YEARS:
            return ()
        return _opening(self.cron, self.timezone, self.start)

    def local(self, moment: datetime) -> datetime:
        """Return a time in this schedule's zone. Only read it: do all arithmetic in UTC."""
        return in_zone(moment, zone(self.timezone))

    def show(self, moment: datetime) -> str:
        return show(moment, zone(self.timezone))

    def on(self, day: date) -> tuple[datetime, ...]:
        """Return the instances of a calendar day in this schedule's zone."""
        instances = _instances(self.cron, self.timezone, day)
        opening = self._opening
        if len(opening) < 2:
            return instances
        usual = [at for at in instances if not opening[0] <= at <= opening[-1]]
        return tuple(sorted(usual + [at for at in opening if self.local(at).date() == day]))

    def fires_at(self, moment: datetime) -> bool:
        return bool(self.between(moment, moment))

    def between(self, first: datetime, last: datetime) -> tuple[datetime, ...]:
        """Return the instances from `first` to `last`, both included."""
        day, last_day = self.local(first).date(), self.local(last).date()
        first, last = in_utc(first), in_utc(last)
        found: list[datetime] = []
        while day <= last_day:
            instances = self.on(day)
            found += instances[bisect_left(instances, first) : bisect_right(instances, last)]
            day += DAY
        return tuple(found)

    def at_or_before(self, moment: datetime) -> datetime:
        day, moment = self.local(moment).date(), in_utc(moment)
        while not (index := bisect_right(instances := self.on(day), moment)):
            # A clock change can move an instance to the day before or after its own.
            day = min(day - DAY, self.crontab.days.on_or_before(day) + DAY)
        return instances[index - 1]

    def before(self, moment: datetime) -> datetime:
        return self.at_or_before(in_zone(moment, UTC) - TICK)

    def after(self, moment: datetime) -> datetime:
        day, moment = self.local(moment).date(), in_utc(moment)
        while (index := bisect_right(instances := self.on(day), moment)) == len(instances):
            day = max(day + DAY, self.crontab.days.on_or_after(day) - DAY)
        return instances[index]

    def to_json(self) -> dict[str, Any]:
        return {
            "cron": self.cron,
            "timezone": self.timezone,
            "start": self.start and self.start.isoformat(),
            "end": self.end and self.end.isoformat(),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Schedule:
        start, end = (data[key] and datetime.fromisoformat(data[key]) for key in ("start", "end"))
        return cls(data["cron"], data["timezone"], start, end)


@cache
def airflow_follows_the_clock() -> bool:
    """Say whether the installed Airflow runs a cron that names every hour just at its wall times.

    Before 3.4 it counts elapsed time from the previous run, which a clock change puts off them.
    """
    # Each task start asks, and `importlib.metadata` would add a tenth to it.
    spec: Any = find_spec("airflow")
    (version,) = re.findall(rb'__version__ = "(\d+)\.(\d+)', Path(spec.origin).read_bytes())
    return tuple(map(int, version)) >= (3, 4)


@lru_cache(maxsize=8192)
def _instances(cron: str, timezone: str, day: date) -> tuple[datetime, ...]:
    crontab, tz = read_crontab(cron), zone(timezone)
    if crontab.days.on_or_after(day - DAY) > day + DAY:
        return ()
    earlier = crontab.days.on_or_before(day - 2 * DAY)
    offsets = _offsets(tz, earlier) | _offsets(tz, day)
    times = crontab.times if day in crontab.days else ()
    if len(offsets) == 1:
        (offset,) = offsets
        return tuple([datetime.combine(day, at, UTC) - offset for at in times])
    if crontab.every_hour and airflow_follows_the_clock():
        walls = (datetime.combine(day, at) for at in times)
        return tuple(sorted(moment for wall in walls for moment in occurrences(wall, tz)))

    # Airflow computes each run from the previous one, so around a clock change an instance depends
    # on the earlier ones. Repeat those steps from an earlier day: by `day` they match Airflow's.
    found = []
    moment = resolve(datetime.combine(earlier, crontab.times[0]), tz)
    while (reached := moment.astimezone(tz).date()) <= day:
        if reached == day:
            found.append(moment)
        moment = _step(crontab, tz, moment, crontab.after)
    return tuple(found)


@lru_cache(maxsize=4096)
def _opening(cron: str, timezone: str, start: datetime) -> tuple[datetime, ...]:
    """Return a DAG's first runs, up to the first that an earlier start date would give too.

    Usually that is just one run. A start near a clock change can give runs at other times first.
    """
    crontab, tz = read_crontab(cron), zone(timezone)
    if crontab.every_hour:
        first = Schedule(cron, timezone).after(start - TICK)
        # Airflow's version is slow to look up, and matters only around a clock change.
        offsets = _offsets(tz, start.date()) | _offsets(tz, first.date())
        if len(offsets) == 1 or airflow_follows_the_clock():
            return (first,)
    following = _step(crontab, tz, start, crontab.after)
    # The start is a run if a step back from the following one leads to it.
    wall = following.astimezone(tz).replace(tzinfo=None)
    previous = _step(crontab, tz, following, crontab.before)
    while previous >= following and airflow_follows_the_clock():
        wall = crontab.before(wall)
        previous = resolve(wall, tz)
    runs = [start if previous == start else following]
    while runs[-1] not in _instances(cron, timezone, runs[-1].astimezone(tz).date()):
        runs.append(_step(crontab, tz, runs[-1], crontab.after))
    return tuple(runs)


def _step(
    crontab: Crontab, tz: tzinfo, moment: datetime, find: Callable[[datetime], datetime]
) -> datetime:
    """Go to the next or previous wall time that `find` gives, as Airflow does."""
    wall = moment.astimezone(tz).replace(tzinfo=None)
    # Only before Airflow 3.4 does a cron that names every hour get here.
    return moment + (find(wall) - wall) if crontab.every_hour else resolve(find(wall), tz)


@lru_cache(maxsize=8192)
def _offsets(tz: tzinfo, day: date) -> frozenset[timedelta]:
    """Return the zone's offsets from UTC on the days around this one."""
    midnight = datetime(day.year, day.month, day.day, tzinfo=tz)
    return frozenset((midnight + days * DAY).utcoffset() or timedelta() for days in range(-2, 4))
