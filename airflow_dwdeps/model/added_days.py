"""The instances that a node needs beyond those that its modes choose, since it reads their days.

A 7-day sum's mode chooses today's instance of its input, and the six before it are *added days*.
A node's own earlier instances can be added days too.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from airflow_dwdeps.model.hops import Hop
from airflow_dwdeps.model.node import NodeSpec
from airflow_dwdeps.model.slices import Extent, WriteKind, interval_at, read_text
from airflow_dwdeps.model.timing import Timing
from airflow_dwdeps.schedule.matching import Mode, Rule
from airflow_dwdeps.schedule.periods import BUSINESS_DAY, Interval, Period, overlap
from airflow_dwdeps.schedule.zones import DAY, TICK

# A reader waits for no added day that is scheduled longer than this before itself.
LOOK_BACK = timedelta(days=35)
# Months differ in length, and a mode may choose an instance that is later than its reader.
_SLACK = 4 * DAY


class DayHop(NamedTuple):
    """One way of choosing added days. Like a `Hop`, it holds no names."""

    writer: Timing
    reader: Timing
    # What the reader reads. With none, it follows the writer's previous instance.
    periods: tuple[Period, ...] = ()
    # What one instance of the writer writes. None if any two may write the same rows.
    written: Period | None = None
    # Whether an instance replaces an earlier one's rows, as when each hour overwrites the day.
    replaces: bool = False
    # The reader's modes for the same writer.
    modes: tuple[Hop, ...] = ()
    # Whether the reader is the writer.
    is_own: bool = False

    def select(self, at: datetime, since: datetime) -> tuple[datetime, ...]:
        """Return the writer's scheduled times, from `since` on, that are added to the one `at`."""
        return _select(self, at, since)

    def readers(self, written_at: datetime, until: datetime) -> tuple[datetime, ...]:
        """Return the reader's scheduled times, up to `until`, to which that instance is added."""
        return _readers(self, written_at, until)

    def readers_of_any(self, written: Sequence[datetime], until: datetime) -> set[datetime]:
        """Return the `readers` of all these instances, of which the oldest comes first."""
        if len(written) == 1 or all(period.start for period in self.periods):
            return {at for time in written for at in self.readers(time, until)}
        # All later instances read the oldest. Asking for each would grow with the square of time.
        candidates = self.reader.between(written[0] - 2 * DAY, until)
        return {at for at in candidates if any(self.adds(at, written))}

    def reads(self, at: datetime, written_at: datetime) -> bool:
        """Tell whether the instance `at` reads rows that the writer's `written_at` writes."""
        written = self.written_by(written_at)
        if not self.periods:
            return overlap(written, self.written_by(at))
        return any(overlap(interval_at(each, at, self.reader), written) for each in self.periods)

    def written_by(self, at: datetime) -> Interval:
        return interval_at(self.written or Period(None, None), at, self.writer)

    def start_of_read(self, at: datetime) -> datetime:
        return min(interval_at(each, at, self.reader)[0] for each in self.periods)

    def adds(self, at: datetime, candidates: Sequence[datetime]) -> Iterator[datetime]:
        chosen = {time for hop in self.modes for time in hop.select(at).instances}
        last = self._last(at, chosen)
        for time in candidates:
            is_itself = self.is_own and time == at
            is_candidate = time <= last and time not in chosen and not is_itself
            if is_candidate and self.reads(at, time) and not self._is_replaced(time, last):
                yield time

    def _last(self, at: datetime, chosen: set[datetime]) -> datetime:
        """With `previous`, the writer's later instances may well be waiting for the reader."""
        if self.is_own:
            return at
        if all(_mode_of(hop) is Mode.PREVIOUS for hop in self.modes):
            return max(chosen, default=at - LOOK_BACK)
        return max([at, *chosen])

    def _is_replaced(self, time: datetime, last: datetime) -> bool:
        if not (self.replaces and self.writer.schedule):
            return False
        following = self.writer.schedule.after(time)
        is_same_slice = self.written_by(following) == self.written_by(time)
        return following <= last and is_same_slice and bool(self.writer.between(following, last))


class DayUse(Enum):
    """What a node does about its added days. Each of them can make it stale."""

    WAITS = "waits"
    # A `mode` that is written out replaces the added waits.
    READS = "reads"
    # It does not read them, but they may write the same rows, and must have done so first.
    OVERWRITES = "overwrites"


class DayLink(NamedTuple):
    upstream: tuple[str, str | None]
    hop: DayHop
    use: DayUse
    # Such as "reads 7 days of shop.orders (line 12)".
    reason: str
    # Whether the read has no upper bound. Only a day's newest reader then turns stale.
    is_unbounded: bool = False

    @property
    def reads_all_earlier(self) -> bool:
        periods = self.hop.periods
        return len(periods) == 1 and periods[0].start is None and not self.is_unbounded

    def recent(self, at: datetime) -> tuple[datetime, ...]:
        """Return the added days that the last check of the instance `at` looks at."""
        if not self.hop.periods and (schedule := self.hop.writer.schedule):
            return self.hop.select(at, schedule.at_or_before(at - TICK))
        return self.hop.select(at, at - LOOK_BACK)


def day_links(
    key: tuple[str, str | None],
    node: NodeSpec,
    timing: Timing,
    modes: Mapping[tuple[str, str | None], Sequence[Hop]],
) -> Iterator[DayLink]:
    """Yield the ways to a node's added days. `modes` are its hops by upstream."""
    for read in node.reads:
        hops, is_own = tuple(modes.get(read.key, ())), read.key == key
        if not (read.periods and read.written and (hops or is_own)):
            continue
        writer = timing if is_own else hops[0].upstream
        replaces = not read.keeps_earlier_rows
        hop = DayHop(writer, timing, read.periods, read.written, replaces, hops, is_own)
        if writer.schedule and not _reads_only_its_own_day(hop):
            use = DayUse.READS if read.has_own_mode else DayUse.WAITS
            place = "declared" if read.is_declared else f"line {read.line}"
            reason = f"{read_text(read, timing)} ({place})"
            yield DayLink(read.key, hop, use, reason, read.extent is Extent.UNBOUNDED)
    for write in node.writes if timing.schedule else ():
        hop = DayHop(timing, timing, (), write.period, is_own=True)
        place = f"{write.table} (line {write.line})"
        if write.kind is WriteKind.CUMULATIVE:
            yield DayLink(key, hop, DayUse.WAITS, f"builds on the earlier rows of {place}")
        elif write.kind in (WriteKind.MERGE, WriteKind.SLICE) and write.is_dated:
            is_apart = write.period == BUSINESS_DAY and _is_at_most_daily(timing)
            has_own_rows = is_apart or (write.kind is WriteKind.SLICE and not write.period)
            if not (has_own_rows or write.skips_existing):
                yield DayLink(key, hop, DayUse.OVERWRITES, f"may write the same rows of {place}")


def is_older_instance(timing: Timing, at: datetime, now: datetime) -> bool:
    """Tell whether a later instance of the node is due by `now`."""
    if timing.schedule is None:
        return False
    following = timing.schedule.after(at)
    return following <= now and bool(timing.between(following, following))


def _reads_only_its_own_day(hop: DayHop) -> bool:
    """Most reads are of this kind, and add nothing."""
    return (
        hop.periods == (hop.written,) == (BUSINESS_DAY,)
        and _is_at_most_daily(hop.writer)
        and hop.writer.timezone == hop.reader.timezone
        and all(_mode_of(each) is Mode.NEAREST for each in hop.modes)
    )


def _is_at_most_daily(timing: Timing) -> bool:
    return timing.schedule is not None and timing.schedule.at_most_daily


def _mode_of(hop: Hop) -> Mode:
    return hop.by.mode if isinstance(hop.by, Rule) else Mode.NEAREST


@lru_cache(maxsize=16384)
def _select(hop: DayHop, at: datetime, since: datetime) -> tuple[datetime, ...]:
    if hop.periods:
        # Skip the instances that are far too early to have written any of it.
        begins, ends = hop.written_by(at)
        reach = ends - hop.start_of_read(at) + (ends - begins) + _SLACK
        since = at - reach if reach < at - since else since
    return tuple(hop.adds(at, hop.writer.between(since, at if hop.is_own else at + 2 * DAY)))


@lru_cache(maxsize=16384)
def _readers(hop: DayHop, written_at: datetime, until: datetime) -> tuple[datetime, ...]:
    if not hop.periods and hop.reader.schedule:
        until = min(until, hop.reader.schedule.after(written_at))
    _, end = hop.written_by(written_at)
    found = []
    for at in hop.reader.between(written_at - 2 * DAY, until):
        if hop.periods and hop.start_of_read(at) > end + _SLACK:
            break
        if any(hop.adds(at, [written_at])):
            found.append(at)
    return tuple(found)
