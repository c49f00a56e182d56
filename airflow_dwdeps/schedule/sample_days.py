"""Sample days on which `dwdeps check` compares schedules, so that today's date plays no part.

Two days are of the same *kind* if each schedule does the same around both: it fires on the same
neighbouring days, under the same UTC offsets. One day of each kind is enough to check.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable, Iterable
from datetime import date, datetime, timedelta
from functools import lru_cache

from airflow_dwdeps.schedule.cron import Schedule
from airflow_dwdeps.schedule.cron_fields import CronDays
from airflow_dwdeps.schedule.zones import DAY, day_start, zone

_FIRST_YEAR = 2026
# Within 14 months, each day of the month up to the 28th falls on each day of the week.
_HORIZON = 430
_ALL_TIMES_UP_TO = 24


def sample_times(downstream: Schedule, others: Iterable[Schedule] = ()) -> tuple[datetime, ...]:
    """Return some downstream instances, in order, that show how it relates to the others.

    They lie after all start dates and ignore end dates. They cover each kind of day: with and
    without each schedule's instances, in summer and winter time, and around clock changes.
    """
    return _sample_times(downstream, frozenset(others))


@lru_cache(maxsize=4096)
def _sample_times(downstream: Schedule, others: frozenset[Schedule]) -> tuple[datetime, ...]:
    found: list[datetime] = []
    for day in sample_days(downstream, others):
        instances = downstream.on(day)
        if len(instances) <= _ALL_TIMES_UP_TO:
            found += instances
            continue
        # There are too many to try. Keep those where a mode's choice can change: at both ends of
        # the day, in its middle, and around each other schedule's first and last instance.
        last = len(instances) - 1
        indexes = {0, 1, last // 2, last // 2 + 1, last - 1, last}
        for other in others:
            theirs = other.between(instances[0], instances[-1])
            for moment in (*theirs[:1], *theirs[-1:]):
                index = bisect_left(instances, moment)
                indexes |= {max(index - 1, 0), index, min(index + 1, last)}
        found += [instances[index] for index in sorted(indexes)]
    return tuple(found)


def sample_days(downstream: Schedule, others: Iterable[Schedule]) -> tuple[date, ...]:
    """Return the first day of each kind on which the downstream runs."""
    schedules = (downstream, *others)
    calendars = frozenset((each.crontab.days, each.timezone) for each in schedules)
    return _sample_days(downstream.crontab.days, calendars, first_year(schedules))


@lru_cache(maxsize=1024)
def _sample_days(
    days: CronDays, calendars: frozenset[tuple[CronDays, str]], year: int
) -> tuple[date, ...]:
    firsts: dict[Hashable, date] = {}
    columns = [_kinds(days, year, *calendar) for calendar in calendars]
    for day, kind in zip(horizon(days, year), zip(*columns, strict=True), strict=True):
        firsts.setdefault(kind, day)
    return tuple(firsts.values())


@lru_cache(maxsize=1024)
def _kinds(days: CronDays, year: int, other: CronDays, timezone: str) -> tuple[Hashable, ...]:
    return tuple(day_kind(other, timezone, day) for day in horizon(days, year))


def first_year(schedules: Iterable[Schedule]) -> int:
    """Return a year in which all the schedules have started."""
    return max([_FIRST_YEAR, *(min(each.start.year + 1, 9000) for each in schedules if each.start)])


@lru_cache(maxsize=256)
def horizon(days: CronDays, year: int) -> tuple[date, ...]:
    """Return the matching days in 14 months, from the first one after 1 February of `year`."""
    # Start after 1 February, so that even a monthly instance's predecessor is in the same year.
    first = days.on_or_after(date(year, 2, 2))
    return tuple(day for count in range(_HORIZON) if (day := first + count * DAY) in days)


def day_kind(days: CronDays, timezone: str, day: date) -> Hashable:
    """Return a value that two days share if a schedule does the same around both."""
    around = [day + count * DAY for count in (-2, -1, 0, 1)]
    return tuple(each in days for each in around), _offsets(timezone, day)


def clocks_change(timezone: str, day: date) -> bool:
    """Tell whether clocks change on this day, the one before or the one after."""
    return len(set(_offsets(timezone, day))) > 1


@lru_cache(maxsize=8192)
def _offsets(timezone: str, day: date) -> tuple[timedelta | None, ...]:
    return tuple([_offset(timezone, day + n * DAY) for n in (-1, 0, 1, 2)])


@lru_cache(maxsize=8192)
def _offset(timezone: str, day: date) -> timedelta | None:
    tz = zone(timezone)
    return day_start(day, tz).astimezone(tz).utcoffset()
