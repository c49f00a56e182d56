"""Going through a script's statements, to find each table's kind of write and each use of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from airflow_dwdeps.lineage.dates import CLOCK, MAX_PT, MAY_CHOOSE_DAYS, UNKNOWN, takes_the_newest
from airflow_dwdeps.lineage.dialects import HIVE_LIKE
from airflow_dwdeps.lineage.row_changes import Action
from airflow_dwdeps.lineage.select.queries import TEMPORARY, is_query
from airflow_dwdeps.lineage.slice_facts import (
    SliceFacts,
    TableLayout,
    TableScan,
    TableWrite,
    WriteKind,
)
from airflow_dwdeps.lineage.slices.changes import Change, Verb, assigned, changes_in
from airflow_dwdeps.lineage.slices.expressions import (
    Condition,
    columns_in,
    parameters_in,
    text_of,
)
from airflow_dwdeps.lineage.slices.kinds import Classifier, TableChange
from airflow_dwdeps.lineage.slices.scans import Scan, Scanner, TooComplexError
from airflow_dwdeps.lineage.slices.selects import Named, Query, SelectParser
from airflow_dwdeps.lineage.syntax.tokens import Cursor, SqlError, Token, Tokens, find, words
from airflow_dwdeps.lineage.table_layouts import table_layout
from airflow_dwdeps.lineage.table_uses import StatementUses, TableUses, name_of

_MAX_CONDITION = 4000
_REMOVALS = (Action.EMPTY, Action.DROP)
_MOVES = words("RENAME SWAP EXCHANGE WITH")


@dataclass
class _Table:
    """A table that the script has changed so far."""

    written: str
    changes: list[TableChange] = field(default_factory=list)
    # The uses of earlier rows that have gone into it, each with its table.
    origins: list[tuple[str, Scan]] = field(default_factory=list)
    # The statements that have made its rows.
    statements: list[Tokens] = field(default_factory=list)
    is_replaced: bool = False
    is_used_up: bool = False
    is_view: bool = False
    layout: TableLayout | None = None
    moved: str = ""


def slice_facts(uses: TableUses, dialect: str, line_at: Callable[[int], int]) -> SliceFacts:
    """Return nothing for a script that is too tangled. Its writes then count as unknown."""
    try:
        return _Script(uses, dialect, line_at).facts()
    except (TooComplexError, RecursionError, SqlError):
        return SliceFacts()


def of_all_variants(variants: Sequence[SliceFacts]) -> SliceFacts:
    """Join the facts of a template's variants. A write counts only where they agree on it."""
    if len(variants) == 1:
        return variants[0]
    writes: dict[str, TableWrite] = {}
    for write in (write for facts in variants for write in facts.writes):
        first = writes.setdefault(write.name, write)
        if (first.kind, first.rows) != (write.kind, write.rows):
            writes[write.name] = TableWrite(
                *first[:3], WriteKind.UNKNOWN, qualified=first.qualified
            )
        elif write.is_dated:
            writes[write.name] = first._replace(is_dated=True)
    # Which branch runs is not known, so only the uses that every branch has are proved.
    scans = dict.fromkeys(scan for facts in variants for scan in facts.scans)
    shared = set(scans).intersection(*(facts.scans for facts in variants))
    return SliceFacts(
        tuple(writes.values()),
        tuple(scan._replace(is_understood=scan.is_understood and scan in shared) for scan in scans),
        tuple(sorted({each for facts in variants for each in facts.scratch})),
        next((facts.drift for facts in variants if facts.drift), None),
    )


class _Script:
    def __init__(self, uses: TableUses, dialect: str, line_at: Callable[[int], int]) -> None:
        self._uses = uses
        self._dialect = dialect
        self._dates = uses.dates
        self._line_at = line_at
        self._parser = SelectParser(dialect)
        self._scanner = Scanner()
        self._reads = {step.offset: step.table for step in uses.steps if step.action is Action.READ}
        self._tables: dict[str, _Table] = {}
        # Temporary tables and variables, which are followed as CTEs are.
        self._named: dict[str, Query] = {}
        # The statements that write no lasting table, and so may feed any.
        self._loose: list[Tokens] = []
        self._scans: list[TableScan] = []
        self._seen: set[int] = set()
        self._drift: tuple[str, int] | None = None

    def facts(self) -> SliceFacts:
        for statement in self._uses.statements:
            self._read(statement)
        self._scans += [
            TableScan(name, self._line_at(offset), is_understood=False)
            for offset, name in self._reads.items()
            if offset not in self._seen
        ]
        classifier = Classifier(self._dates, self._scanner)
        writes = [self._write(n, t, classifier) for n, t in self._tables.items() if t.changes]
        if self._has_dates(self._loose):
            writes = [write._replace(is_dated=True) for write in writes]
        scratch = [
            (write.name, write.line)
            for write in writes
            if write.kind is WriteKind.WHOLE and self._tables[write.name].is_used_up
        ]
        scans = tuple(dict.fromkeys(self._scans))
        return SliceFacts(tuple(writes), scans, tuple(scratch), self._drift)

    def _read(self, statement: StatementUses) -> None:
        cursor = Cursor(statement.tokens)
        named = self._parser.with_clause(cursor, self._named)
        tokens = cursor.rest()
        if not statement.targets and tokens:
            self._loose.append(statement.tokens)
            self._read_loose(tokens, named)
        for offset, (name, written) in statement.targets.items():
            actions = {step.action for step in statement.steps if step.offset == offset}
            table = self._tables.setdefault(name, _Table(written))
            if Action.DROP in actions:
                table.is_used_up |= any(each.change.query.selects for each in table.changes)
            if tokens[0].word == "CREATE":
                self._note_definition(table, tokens, offset)
            if self._keeps_its_files(tokens):
                self._tables[name] = _Table(written)
                continue
            changes = list(changes_in(self._parser, tokens, offset, named))
            moved = self._moved_to(offset, tokens)
            if actions.intersection(_REMOVALS) and not any(c.query.selects for c in changes):
                # A DROP or a TRUNCATE, or a RENAME with its source.
                changes = [Change(Verb.DELETE, adds_rows=False)]
                if moved:
                    changes = [Change(Verb.OVERWRITE, self._parser.from_tables([moved]))]
            if moved and not self._tables.get(self._reads[moved.start], _Table("")).is_replaced:
                table.moved, changes = self._reads[moved.start], changes or [Change(Verb.OTHER)]
            for change in changes:
                self._apply(name, table, change, offset, statement)

    def _keeps_its_files(self, tokens: Tokens) -> bool:
        """Tell a CREATE EXTERNAL TABLE, whose rows outlive the DROP before it.

        With partitions they do too, but the new table does not know them.
        """
        is_external = self._dialect in HIVE_LIKE and Cursor(tokens).at("CREATE EXTERNAL")
        return bool(is_external) and not any(t.word in ("PARTITIONED", "SELECT") for t in tokens)

    def _moved_to(self, target: int, tokens: Tokens) -> Token | None:
        """Return the table that a rename or a swap puts in the place of the one at `target`."""
        found = {token.word for token in tokens}
        if tokens[0].word not in ("ALTER", "RENAME") or "SELECT" in found or not found & _MOVES:
            return None
        read = [token for token in tokens if token.start in self._reads and token.start != target]
        # One RENAME TABLE may have several pairs. Only a swap names its source last.
        earlier = [token for token in read if token.start < target]
        return next(iter(earlier[-1:] or read), None)

    def _note_definition(self, table: _Table, tokens: Tokens, offset: int) -> None:
        head = {token.word for token in tokens if token.start < offset}
        table.is_view = "VIEW" in head and "MATERIALIZED" not in head
        table.layout = table_layout(tokens, self._dialect)
        # CREATE TABLE ... LIKE takes no rows.
        self._seen.update(b.start for a, b in pairwise(tokens) if a.word == "LIKE")

    def _read_loose(self, tokens: Tokens, named: Named) -> None:
        for variable, value in assigned(self._parser, tokens, named).items():
            if isinstance(value, Query):
                self._named = {**self._named, variable.lower(): value}
            else:
                self._parser.flattener.variables[variable] = value
        start = find(tokens, ("AS",))
        if tokens[0].word in ("CREATE", "CACHE") and is_query(tokens[start + 1 :]):
            head = {token.word for token in tokens[:start]}
            if head & {*TEMPORARY, "CACHE"} and tokens[start - 1].is_name:
                query = self._parser.query(tokens[start + 1 :], named)
                self._named = {**self._named, name_of(tokens[start - 1]): query}
        elif is_query(tokens):
            list(self._origins(self._parser.query(tokens, named), -1, record=True))

    def _apply(
        self, name: str, table: _Table, change: Change, offset: int, statement: StatementUses
    ) -> None:
        self._note_drift(change.conditions if change.verb is not Verb.DELETE else ())
        statements = [statement.tokens]
        origins = list(self._origins(change.query, offset, statements, record=not table.is_view))
        step = TableChange(change, offset, [scan for source, scan in origins if source == name])
        if step.replaces_all:
            table.is_replaced, table.origins, table.statements = True, [], []
        table.changes.append(step)
        table.origins += origins
        table.statements += statements

    def _origins(
        self, query: Query, target: int, statements: list[Tokens] | None = None, *, record: bool
    ) -> Iterator[tuple[str, Scan]]:
        """Yield the uses of earlier rows that go into a query, also by way of scratch tables."""
        for scan in self._scanner.scans(query):
            offset = scan.token.start
            if offset == target or not (name := self._reads.get(offset)):
                continue
            self._seen.add(offset)
            self._note_drift(scan.conditions)
            if table := self._tables.get(name):
                table.is_used_up |= table.is_replaced
                yield from {id(each[1]): each for each in table.origins}.values()
                if statements is not None:
                    statements += {id(each): each for each in table.statements}.values()
            if not (table and table.is_replaced):
                yield name, scan
                # A query that only looks at what the script has written changes no rows.
                if record and not (table and table.changes and statements is None):
                    self._scans.append(self._table_scan(name, scan))

    def _table_scan(self, name: str, scan: Scan) -> TableScan:
        conditions, compared, dated = [], set(), set()
        for expression, offset in scan.conditions:
            text = text_of(expression)
            columns = {column.name for column in columns_in(expression)}
            is_open = UNKNOWN in expression or len(columns) > 1
            if len(text) > _MAX_CONDITION:
                compared |= columns
            elif MAY_CHOOSE_DAYS.search(text) or takes_the_newest(text):
                conditions.append((text, self._line_at(offset or scan.token.start)))
                dated |= columns if self._dates.vary(text) else set()
            elif is_open or "(" in expression[2:]:
                compared |= columns
        line = self._line_at(scan.token.start)
        found = tuple(conditions), tuple(sorted(compared)), scan.maximum_of
        return TableScan(name, line, *found, dated_columns=tuple(sorted(dated)))

    def _note_drift(self, conditions: Sequence[Condition]) -> None:
        for expression, offset in () if self._drift else conditions:
            text = text_of(expression)
            if MAX_PT.search(text):
                self._drift = "reads the newest partition, by MAX_PT", self._line_at(offset)
            elif CLOCK.search(text):
                self._drift = "chooses its rows by the clock", self._line_at(offset)

    def _has_dates(self, statements: Sequence[Tokens]) -> bool:
        return any(self._dates.vary(text) for each in statements for text in parameters_in(each))

    def _write(self, name: str, table: _Table, classifier: Classifier) -> TableWrite:
        kind, offset, rows, skips_existing = classifier.outcome(name, table.changes)
        is_dated = bool(rows.dated or rows.ranges) or self._has_dates(table.statements)
        sources = {source for source, _ in table.origins}
        if not any(each.change.adds_rows for each in table.changes):
            sources.add(name)
        line = self._line_at(offset)
        found = is_dated, skips_existing, tuple(sorted(sources)), table.is_view, table.layout
        qualified = self._uses.qualified.get(name, "")
        return TableWrite(name, table.written, line, kind, rows, *found, table.moved, qualified)
