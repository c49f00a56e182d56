"""The tables that a SQL file reads and writes."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.lineage.annotations import Annotation, find_annotations
from airflow_dwdeps.lineage.candidate_names import mentioned_names
from airflow_dwdeps.lineage.dates import Dates, Fill, fill_with_business_date
from airflow_dwdeps.lineage.definitions.calls import calls_in, refreshes_in, unseen_besides_calls
from airflow_dwdeps.lineage.dialects import check_dialect
from airflow_dwdeps.lineage.files import MAX_BYTES, TOO_LARGE
from airflow_dwdeps.lineage.jinja.variants import Variant, variants
from airflow_dwdeps.lineage.lines import LineIndex
from airflow_dwdeps.lineage.model import Call, Lineage, Origin, RowChange, TableRef
from airflow_dwdeps.lineage.names import Namespace, split_name
from airflow_dwdeps.lineage.row_changes import effects
from airflow_dwdeps.lineage.second_reader import missed_tables, needs_second_reading
from airflow_dwdeps.lineage.slice_facts import SliceFacts
from airflow_dwdeps.lineage.slices.script import of_all_variants, slice_facts
from airflow_dwdeps.lineage.sqlglot_reader import Role
from airflow_dwdeps.lineage.statements.procedural import ScriptReader
from airflow_dwdeps.lineage.syntax.lexer import Lexer, Statement
from airflow_dwdeps.lineage.syntax.tokens import SqlError, Tokens
from airflow_dwdeps.lineage.table_uses import TableUse, TableUses, name_of

_FIX = (
    "Fix the SQL or, if it is valid, set `auto_parse: false` for the node and declare its inputs"
    " and outputs."
)
_AS_WRITTEN = Namespace()

_Tables = dict[str, TableRef]


class _FileUses(NamedTuple):
    """The `TableUses` of all Jinja variants of a file together, with lines instead of offsets."""

    reads: _Tables
    reads_or_files: _Tables
    writes: _Tables
    queried: _Tables
    missed_reads: _Tables
    missed_writes: _Tables
    unseen: set[int]
    further_meanings: dict[str, list[str]]
    changes: set[RowChange]
    slices: list[SliceFacts]
    calls: list[Call]


def analyze(
    text: str,
    dialect: str,
    namespace: Namespace = _AS_WRITTEN,
    temp_prefixes: Sequence[str] = (),
    jinja: bool = True,
    fill: Fill = fill_with_business_date,
    with_calls: bool = False,
) -> Lineage:
    """Return the lineage of a file's text. Bad SQL gives a result with an `error`.

    `with_calls` is for a caller that can look the routines up.
    """
    dialect = check_dialect(dialect)
    if namespace.dialect != dialect:
        namespace = replace(namespace, dialect=dialect)
    if len(text) > MAX_BYTES:
        return Lineage(error=DwdepsError(TOO_LARGE, "Split it into several nodes.", line=1))
    prefixes = tuple(prefix.lower() for prefix in temp_prefixes)
    try:
        found = _read_all_variants(text, dialect, namespace, jinja, Dates(fill), with_calls)
        annotations = find_annotations(text, dialect, jinja=jinja)
    except DwdepsError as error:
        changes = _lasting_changes(
            _changes_despite_errors(text, dialect, namespace, jinja), prefixes
        )
        return Lineage(error=error, mentioned=mentioned_names(text, namespace), changes=changes)

    reads = found.reads_or_files | found.reads
    inputs = _lasting(_without(reads, found.writes), prefixes)
    outputs = _lasting(found.writes, prefixes)
    excluded_outputs = _annotate(outputs, "output", annotations, namespace)
    excluded_inputs = _annotate(inputs, "input", annotations, namespace)
    inputs = _without(inputs, outputs)
    certain = {*found.reads, *(namespace.complete(each.name) for each in annotations)}
    inputs_or_files = _without(inputs, certain)
    known = {*reads, *found.writes, *certain}
    return Lineage(
        inputs=_sorted(_without(inputs, inputs_or_files)),
        outputs=_sorted(outputs),
        excluded_inputs=_sorted(excluded_inputs),
        excluded_outputs=_sorted(excluded_outputs),
        unseen=tuple(sorted(found.unseen)),
        inputs_or_files=_sorted(inputs_or_files),
        own_reads=_sorted({name: ref for name, ref in found.queried.items() if name in outputs}),
        missed_inputs=_sorted(_lasting(_without(found.missed_reads, known), prefixes)),
        missed_outputs=_sorted(_lasting(_without(found.missed_writes, known), prefixes)),
        changes=_lasting_changes(found.changes, prefixes),
        further_meanings=tuple(
            (name, *further) for name, further in sorted(found.further_meanings.items()) if further
        ),
        slices=of_all_variants(found.slices),
        calls=_first_of_each(found.calls),
    )


def _read_all_variants(
    text: str, dialect: str, namespace: Namespace, jinja: bool, dates: Dates, with_calls: bool
) -> _FileUses:
    lines = LineIndex(text)
    found = _FileUses({}, {}, {}, {}, {}, {}, set(), {}, set(), [], [])
    try:
        texts = variants(text, jinja=jinja)
    except SqlError as error:
        raise DwdepsError(error.cause, _FIX, line=lines.at(error.offset)) from None
    for variant in texts:
        uses = TableUses(dialect, namespace, dates)
        uses.keeps_calls = with_calls
        statements: list[Tokens] = []
        try:
            ScriptReader(dialect, uses).read(_kept_in(statements, Lexer(variant.text, dialect)))
        except SqlError as error:
            if variant.optional:
                continue
            line = lines.at(variant.origin(error.offset))
            raise DwdepsError(error.cause, _FIX, line=line) from None
        line_at = partial(_line, variant, lines)
        found.unseen.update(map(line_at, unseen_besides_calls(uses)))
        found.calls.extend(calls_in(uses, line_at, {}))
        found.calls.extend(refreshes_in(uses, line_at))
        found.changes.update(_changes(uses, variant, lines))
        found.slices.append(slice_facts(uses, dialect, line_at))
        found.further_meanings.update(uses.further_meanings)
        missed_reads: dict[str, TableUse] = {}
        missed_writes: dict[str, TableUse] = {}
        if needs_second_reading(statements, uses):
            for token, role in missed_tables(variant.text, dialect, uses):
                side = missed_reads if role is Role.READ else missed_writes
                use = TableUse(name_of(token), token.start)
                side.setdefault(namespace.complete_table(use.written), use)
        for in_file, in_variant in (
            (found.missed_reads, missed_reads),
            (found.missed_writes, missed_writes),
            (found.reads, uses.reads),
            (found.reads_or_files, uses.reads_or_files),
            (found.writes, uses.writes),
            (found.queried, {n: at[min(at)] for n, at in uses.queried.items() if at}),
        ):
            for name, use in in_variant.items():
                line = lines.at(variant.origin(use.offset))
                if name not in in_file or line < in_file[name].line:
                    in_file[name] = TableRef(name, use.written, line, Origin.PARSED)
    return found


def _first_of_each(calls: Iterable[Call]) -> tuple[Call, ...]:
    first: dict[Call, Call] = {}
    for call in calls:
        first.setdefault(call._replace(line=0), call)
    return tuple(first.values())


def _line(variant: Variant, lines: LineIndex, offset: int) -> int:
    return lines.at(variant.origin(offset))


def _kept_in(kept: list[Tokens], statements: Iterable[Statement]) -> Iterator[Statement]:
    """Pass the statements on one by one, so that the file's first error is the one reported."""
    for statement in statements:
        kept.append(statement.tokens)
        yield statement


def _lasting(tables: _Tables, temp_prefixes: tuple[str, ...]) -> _Tables:
    return {
        name: table
        for name, table in tables.items()
        if not split_name(name)[-1].startswith(temp_prefixes)
    }


def _changes(uses: TableUses, variant: Variant, lines: LineIndex) -> Iterator[RowChange]:
    for effect, step in effects(uses.steps):
        line = lines.at(variant.origin(step.offset))
        yield RowChange(step.table, step.written, line, effect, step.partition)


def _changes_despite_errors(
    text: str, dialect: str, namespace: Namespace, jinja: bool
) -> set[RowChange]:
    """Read the statements one by one, since `auto_parse: false` lets such a file run."""
    found: set[RowChange] = set()
    with suppress(SqlError):
        for variant in variants(text, jinja=jinja):
            uses = TableUses(dialect, namespace)
            with suppress(SqlError):
                for statement in Lexer(variant.text, dialect):
                    with suppress(SqlError):
                        ScriptReader(dialect, uses).read([statement])
            found.update(_changes(uses, variant, LineIndex(text)))
    return found


def _lasting_changes(
    changes: set[RowChange], temp_prefixes: tuple[str, ...]
) -> tuple[RowChange, ...]:
    kept = (each for each in changes if not split_name(each.name)[-1].startswith(temp_prefixes))
    return tuple(sorted(kept))


def _without(tables: _Tables, names: Container[str]) -> _Tables:
    return {name: table for name, table in tables.items() if name not in names}


def _annotate(
    tables: _Tables, side: str, annotations: list[Annotation], namespace: Namespace
) -> _Tables:
    """Apply the "input" or "output" annotations to `tables`. Return the tables that they remove."""
    excluded: _Tables = {}
    spellings = {name: ref.written for name, ref in tables.items()}
    for annotation in annotations:
        if annotation.kind != f"exclude_{side}":
            continue
        name = namespace.find_table(annotation.name, spellings)
        if name and name in tables:
            excluded[name] = tables.pop(name)
    for annotation in annotations:
        if annotation.kind == f"extra_{side}":
            name = namespace.complete(annotation.name)
            excluded.pop(name, None)
            ref = TableRef(name, annotation.name, annotation.line, Origin.ANNOTATED)
            tables.setdefault(name, ref)
    return excluded


def _sorted(tables: _Tables) -> tuple[TableRef, ...]:
    return tuple(tables[name] for name in sorted(tables))
