"""Which days a node reads of each table whose writer shows a day column."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.lineage.dates import takes_the_newest
from airflow_dwdeps.lineage.slice_facts import TableScan
from airflow_dwdeps.model.instances import TaskKey
from airflow_dwdeps.model.project import Input
from airflow_dwdeps.model.slices import Drift, Extent, Read, Write, WriteKind
from airflow_dwdeps.project.answers import Answers
from airflow_dwdeps.project.linking.node_drafts import NodeDraft
from airflow_dwdeps.project.slices.days import DayColumns, Setting, mentions, periods_read
from airflow_dwdeps.project.slices.writes import Writers, setting_of
from airflow_dwdeps.schedule.periods import BUSINESS_DAY, MONTH_TO_DATE, Period, last_days
from airflow_dwdeps.schedule.zones import TICK, resolve, zone

# The extent, the periods, and which of the conditions shows them.
_Found = tuple[Extent, tuple[Period, ...], int | None]
_NO_COLUMNS = DayColumns((), BUSINESS_DAY)
_DRIFT = {
    Extent.LATEST: "reads the newest day of {}",
    Extent.UNBOUNDED: "reads {} beyond its own day",
    Extent.CURRENT: "reads {} as it is now, with the rows of later days",
}


class Readers:
    def __init__(self, writers: Writers, answers: Answers) -> None:
        self._writers = writers
        self._answers = answers

    def reads(self, draft: NodeDraft, inputs: Sequence[Input]) -> tuple[Read, ...]:
        """`inputs` answer the node's requests, in order."""
        found: list[Read] = []
        for request, resolved in zip(draft.requests, inputs, strict=True):
            for need in resolved.needs:
                key = need.dag_id, need.task_id
                if days := request.entry.get("days"):
                    periods = (MONTH_TO_DATE if days == "month" else last_days(days),)
                    read = Read(resolved.name, need.dag_id, need.task_id, Extent.DAYS, request.line)
                    found.append(
                        replace(read, is_declared=True, periods=periods, written=BUSINESS_DAY)
                    )
                elif maker := self._writers.by_id.get(need.upstream):
                    found += self._from(draft, maker, resolved.name, key, "mode" in request.entry)
        listed = {read.table for read in found}
        for name in self._writers.of[draft].keys() - listed:
            found += self._from(draft, draft, name, (draft.workflow.dag_id, draft.name), False)
        return tuple(sorted(dict.fromkeys(found), key=lambda read: (read.table, read.line)))

    def _from(
        self, draft: NodeDraft, maker: NodeDraft, table: str, key: TaskKey, has_own_mode: bool
    ) -> Iterator[Read]:
        writing = self._writers.of[maker].get(table)
        if writing is None:
            return
        write = writing.write
        if not (writing.columns or (maker is not draft and _gathers_days(maker, write))):
            return
        seen = set()
        for scan in draft.slices.scans:
            if scan.name != table:
                continue
            texts = tuple(text for text, _ in scan.conditions)
            columns = writing.columns or _NO_COLUMNS
            if writing.rows.position is not None:
                columns = _named_by_reader(columns, scan)
            names = dict(columns.formats)
            question = scan._replace(
                name="",
                line=0,
                conditions=tuple((text, 0) for text in texts),
                compared=tuple(name for name in scan.compared if name in names),
            )
            extent, periods, index = self._answers.of(
                _Found, _days_of, question, columns, setting_of(draft)
            )
            if not writing.columns:
                if extent is not Extent.UNBOUNDED:
                    # Its dates may well choose the right rows, as with a history of versions.
                    continue
                extent, periods = Extent.CURRENT, ()
            if (periods or extent is not Extent.DAYS) and (extent, periods) not in seen:
                seen.add((extent, periods))
                line = scan.line if index is None else scan.conditions[index][1]
                keeps_earlier_rows = write.kind is not WriteKind.SLICE
                yield Read(
                    table,
                    key[0],
                    key[1],
                    extent,
                    line,
                    periods=periods,
                    written=columns.period,
                    has_own_mode=has_own_mode,
                    keeps_earlier_rows=keeps_earlier_rows,
                )


def _gathers_days(maker: NodeDraft, write: Write) -> bool:
    """Tell whether later instances add to the table. Undated ones that may repeat are all alike."""
    if write.kind in (WriteKind.APPEND, WriteKind.CUMULATIVE):
        return write.is_dated or not maker.settings.repeats_appends
    return write.kind is WriteKind.MERGE and write.is_dated


def drift_of(draft: NodeDraft, reads: Sequence[Read]) -> Drift | None:
    if draft.slices.drift:
        return Drift(*draft.slices.drift)
    for read in reads:
        if reason := _DRIFT.get(read.extent):
            return Drift(reason.format(read.table), read.line)
    return None


def _named_by_reader(columns: DayColumns, scan: TableScan) -> DayColumns:
    """If an append lists no columns, its day is in the one that the reader compares with days."""
    if len(scan.dated_columns) != 1:
        return columns
    return columns._replace(
        formats=tuple((*scan.dated_columns, form) for _, form in columns.formats)
    )


def _days_of(scan: TableScan, columns: DayColumns, setting: Setting) -> _Found:
    names = dict(columns.formats)
    texts = [text for text, _ in scan.conditions]
    try:
        filled = [[setting.fill(text, at) for at in setting.samples[::4]] for text in texts]
    except DwdepsError:
        return Extent.UNPROVED, (), None
    relevant = [
        n for n, each in enumerate(filled) if any(mentions(each[0], name) for name in names)
    ]
    first = min(relevant, default=None)
    if not scan.is_understood:
        return Extent.UNPROVED, (), first
    if any(takes_the_newest(filled[n][0]) for n in relevant):
        return Extent.LATEST, (), first
    # A date in another column, such as the time of an order, may choose the days all the same.
    may_be_narrower = bool(scan.compared) or any(
        len(set(each)) > 1 or "{" in each[0] or takes_the_newest(each[0])
        for n, each in enumerate(filled)
        if n not in relevant
    )
    if scan.maximum_of in names:
        return Extent.UNPROVED if texts else Extent.LATEST, (), first
    if not relevant:
        return (
            (Extent.UNPROVED, (), None)
            if may_be_narrower
            else (Extent.UNBOUNDED, (Period(None, None),), None)
        )
    periods = periods_read([texts[n] for n in relevant], columns, setting)
    is_dated = any(len(set(filled[n])) > 1 for n in relevant)
    if periods is None or (is_dated and not periods):
        return Extent.UNPROVED, (), first
    is_open = not all(period.start and period.end for period in periods)
    if is_open and (scan.compared or (may_be_narrower and not is_dated)):
        return Extent.UNPROVED, (), first
    return (
        Extent.UNBOUNDED if _reaches_later_days(periods, setting) else Extent.DAYS,
        periods,
        first,
    )


def _reaches_later_days(periods: Sequence[Period], setting: Setting) -> bool:
    """Tell whether they end after the instance's scheduled day, as a daily node's month does."""
    walls = setting.samples
    if schedule := setting.timing.schedule:
        times = (schedule.at_or_before(resolve(wall, zone(schedule.timezone))) for wall in walls)
        walls = tuple(schedule.local(at).replace(tzinfo=None) for at in times)
    ends = ((period.at(wall)[1], wall) for period in periods for wall in walls)
    return any((end - TICK).date() > wall.date() for end, wall in ends)
