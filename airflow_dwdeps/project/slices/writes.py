"""How each node writes its tables: what its SQL shows, or else what its YAML file declares."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from airflow_dwdeps.graphs import reachable
from airflow_dwdeps.lineage.names import split_name
from airflow_dwdeps.lineage.slice_facts import Rows, TableKey, TableLayout, TableWrite
from airflow_dwdeps.model.external import partition_columns
from airflow_dwdeps.model.slices import Write, WriteKind, interval_at
from airflow_dwdeps.project.answers import Answers
from airflow_dwdeps.project.linking.node_drafts import NodeDraft
from airflow_dwdeps.project.slices.days import DayColumns, Setting, day_columns
from airflow_dwdeps.schedule.periods import BUSINESS_DAY, Period, overlap, sample_times
from airflow_dwdeps.schedule.zones import DAY, resolve, zone

LayoutOf = Callable[[str], TableLayout]


class Writing(NamedTuple):
    """A `Write`, with what only the loading of a project needs of it."""

    write: Write
    columns: DayColumns | None
    rows: Rows
    sources: Sequence[str]


def setting_of(draft: NodeDraft) -> Setting:
    options = draft.settings.parse_options
    return Setting(options.dialect or "", options.parameters, draft.timing)


class Writers:
    def __init__(self, drafts: Sequence[NodeDraft], answers: Answers, layout_of: LayoutOf) -> None:
        self._answers = answers
        self._layout_of = layout_of
        self.of: dict[NodeDraft, dict[str, Writing]] = {
            draft: {each.write.table: each for each in self._writings(draft)} for draft in drafts
        }
        self.by_id = {draft.id: draft for draft in drafts}
        # The nodes whose writes an edit to any other file could change.
        self.open_nodes: set[NodeDraft] = set()
        self._spread_dates()
        self._link_moves()
        self._find_logs({request.name for draft in drafts for request in draft.requests})

    def _writings(self, draft: NodeDraft) -> Iterator[Writing]:
        found = {write.name: self._by_layout(write) for write in draft.slices.writes}
        declared = _declarations(draft)
        for output, written in draft.outputs:
            sql = found.get(output.name)
            if output.name in declared:
                yield self._declared(draft, output.name, written, sql, *declared[output.name])
            elif sql:
                yield self._writing(draft, sql)

    def _by_layout(self, write: TableWrite) -> TableWrite:
        own, defined = write.layout or TableLayout(), self._layout_of(write.name)
        columns, position = own.columns or defined.columns, write.rows.position
        if position is not None and position < len(columns):
            ((_, value),) = write.rows.dated
            write = write._replace(rows=Rows(((columns[position], value),)))
        return _by_key(write, own.key or defined.key)

    def _declared(
        self,
        draft: NodeDraft,
        name: str,
        written: str,
        sql: TableWrite | None,
        entry: Mapping[str, Any],
        line: int,
    ) -> Writing:
        sql = sql or TableWrite(name, written, line, WriteKind.SLICE, is_dated=True)
        if partition := entry.get("partition"):
            pairs = [(column, f"'{value}'") for column, value in partition_columns(partition)]
            fixed = tuple(f"{column} = {value}" for column, value in pairs if "$" not in value)
            rows = Rows(tuple(pair for pair in pairs if "$" in pair[1]), (), fixed)
            kind = WriteKind.SLICE if rows.dated else WriteKind.WHOLE
            sql = sql._replace(kind=kind, rows=rows, is_dated=sql.is_dated or bool(rows.dated))
        kind = WriteKind(entry.get("write") or sql.kind)
        writing = self._writing(draft, sql._replace(kind=kind, line=line, skips_existing=False))
        return writing._replace(write=replace(writing.write, kind=kind, is_declared=True))

    def _writing(self, draft: NodeDraft, sql: TableWrite) -> Writing:
        kind, rows, columns = sql.kind, sql.rows, None
        if (rows.dated or rows.ranges) and kind not in (WriteKind.WHOLE, WriteKind.CUMULATIVE):
            setting = setting_of(draft)
            question = rows._replace(fixed=()), setting
            columns = self._answers.of(DayColumns | None, day_columns, *question)
            is_proved = columns and not _slides(columns.period, setting)
            # Other days may write the same rows again, if only a value chooses them.
            is_by_value = setting.parameters.late and not columns
            if kind is WriteKind.SLICE and (is_by_value or not (rows.dated or is_proved)):
                kind = WriteKind.MERGE
        write = Write(
            sql.name,
            kind,
            sql.line,
            is_dated=sql.is_dated or kind in (WriteKind.SLICE, WriteKind.UNKNOWN),
            skips_existing=sql.skips_existing,
            columns=rows.dated,
            period=columns.period if columns else None,
            written=sql.written if kind is WriteKind.APPEND else "",
            shares_slice=kind is WriteKind.APPEND and _shares_slice(draft, columns),
            moved=_moved_input(draft, sql),
        )
        return Writing(write, columns, rows, sql.sources)

    def _spread_dates(self) -> None:
        """Make dated what is built from a dated whole table."""
        built_from = defaultdict(list)
        dated = []
        writes = [each.write for writings in self.of.values() for each in writings.values()]
        whole = {write.table for write in writes if write.kind is WriteKind.WHOLE}
        for draft, writings in self.of.items():
            for name, (write, _, _, sources) in writings.items():
                if write.is_dated_whole:
                    dated.append(name)
                elif not write.is_dated and not whole.isdisjoint(sources):
                    self.open_nodes.add(draft)
                    for source in sources:
                        built_from[source].append((draft, name))

        def wholes(source: str) -> Iterator[str]:
            for draft, name in built_from.get(source, ()):
                self._change(draft, name, is_dated=True)
                if self.of[draft][name].write.kind is WriteKind.WHOLE:
                    yield name

        reachable(dated, wholes)

    def _link_moves(self) -> None:
        """A table that another node takes away holds one instance at most, like a dated one."""
        moves = {
            writing.write.moved: (draft, name)
            for draft, writings in self.of.items()
            for name, writing in writings.items()
            if writing.write.moved
        }
        self.open_nodes.update(draft for draft, _ in moves.values())
        for maker in self.of if moves else ():
            made = (*(output for output, _ in maker.outputs), maker.default)
            for source in (each for each in made if each and each.is_table and each.name in moves):
                unknown = Writing(Write(source.name, line=source.line), None, Rows(), ())
                filling = self.of[maker].get(source.name, unknown)
                is_whole = filling.write.kind in (WriteKind.WHOLE, WriteKind.UNKNOWN)
                taker, table = moves[source.name]
                is_awaited = any(each.name == source.name for each in taker.requests)
                if is_whole and is_awaited and "$" not in source.name:
                    self.open_nodes.add(maker)
                    self.of[maker][source.name] = filling
                    self._change(maker, source.name, kind=WriteKind.WHOLE, is_dated=True)
                    self._change(taker, table, is_refilled=True)

    def _change(self, draft: NodeDraft, table: str, **fields: Any) -> None:
        writing = self.of[draft][table]
        self.of[draft][table] = writing._replace(write=replace(writing.write, **fields))

    def _find_logs(self, read: set[str]) -> None:
        for draft, writings in self.of.items():
            appends = [n for n, each in writings.items() if each.write.kind is WriteKind.APPEND]
            if not appends or len(draft.outputs) < 2:
                continue
            own = {scan.name for scan in draft.slices.scans}
            logs = [name for name in appends if name not in read and name not in own]
            if len(logs) == len(draft.outputs):
                # One of them is the node's result. A log line takes its values from no table.
                logs = [name for name in logs if not writings[name].sources]
            if len(logs) < len(draft.outputs):
                self.open_nodes.add(draft)
                for name in logs:
                    self._change(draft, name, is_log=True)


def _moved_input(draft: NodeDraft, sql: TableWrite) -> str:
    """A node may rename its own output, as for a backup, unless two tables change places."""
    if sql.moved and any(sql.moved == each.name for each, _ in draft.outputs):
        is_swap = any(e.name == sql.moved and sql.name in e.sources for e in draft.slices.writes)
        return sql.moved if is_swap else ""
    return sql.moved


def _by_key(write: TableWrite, key: TableKey | None) -> TableWrite:
    """Correct an INSERT into a table whose engine joins the rows that have the same key.

    Such a write stays within its own day only if the day's column is part of the key.
    """
    if key is None:
        return write
    own_day = tuple(pair for pair in write.rows.dated if pair[0] in key.columns)
    is_outside_key = bool(write.rows.dated) and not own_day
    if write.kind is WriteKind.APPEND or (write.kind is WriteKind.SLICE and is_outside_key):
        if not key.adds_up and write.name not in write.sources:
            return write._replace(kind=WriteKind.MERGE, rows=Rows(own_day))
        if not own_day:
            return write._replace(kind=WriteKind.CUMULATIVE, rows=Rows())
    return write


def scratch_tables(draft: NodeDraft) -> dict[str, int]:
    """Return the tables that the node fills and uses under a fixed name, each with its line."""
    if not draft.slices.writes:
        return {}
    prefixes = tuple(prefix.lower() for prefix in draft.settings.parse_options.temp_prefixes)
    return dict(draft.slices.scratch) | {
        write.name: write.line
        for write in draft.slices.writes
        if write.kind is WriteKind.WHOLE
        and write.sources
        and split_name(write.name)[-1].startswith(prefixes)
    }


def _declarations(draft: NodeDraft) -> dict[str, tuple[Mapping[str, Any], int]]:
    document, namespace = draft.settings.document, draft.settings.parse_options.namespace
    return {
        namespace.complete(entry["output"]): (entry, document.line("outputs", index))
        for index, entry in enumerate(draft.own.get("outputs", ()))
        if entry.get("write") or entry.get("partition")
    }


def _shares_slice(draft: NodeDraft, columns: DayColumns | None) -> bool:
    """Tell whether two instances in a row write one slice, as the hours of a day may."""
    if (schedule := draft.timing.schedule) is None:
        return False
    period, tz = columns.period if columns else BUSINESS_DAY, zone(schedule.timezone)
    return any(
        overlap(
            period.at(wall), interval_at(period, schedule.after(resolve(wall, tz)), draft.timing)
        )
        for wall in sample_times(schedule)[:3]
    )


def _slides(period: Period, setting: Setting) -> bool:
    """Tell whether an instance rewrites some of the day before's rows, as a 3-day reload does."""
    today, tomorrow = (period.at(setting.samples[0] + days * DAY) for days in (0, 1))
    return today != tomorrow and overlap(today, tomorrow)
