"""Summarise a SQL file's tables and problems, from the cache or else by parsing it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import msgspec

from airflow_dwdeps.engines import template_problems
from airflow_dwdeps.engines.jinja_tags import HAS_JINJA
from airflow_dwdeps.engines.values import Values
from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.lineage.candidate_names import mentioned_names
from airflow_dwdeps.lineage.dates import fill_with_business_date
from airflow_dwdeps.lineage.files import decode_sql
from airflow_dwdeps.lineage.model import Call, Lineage, Origin, RowChange, TableRef
from airflow_dwdeps.lineage.names import Namespace
from airflow_dwdeps.lineage.slice_facts import SliceFacts
from airflow_dwdeps.model.project import Code
from airflow_dwdeps.project.cache_store import Cache, digest
from airflow_dwdeps.project.code_digests import sql_digest
from airflow_dwdeps.project.files.parallel import map_in_processes
from airflow_dwdeps.project.files.possible_outputs import (
    ANY_NAME,
    PossibleOutputs,
    in_any_project,
    in_sql,
    in_undecoded_sql,
)
from airflow_dwdeps.project.files.setup_names import has_first_day_heading
from airflow_dwdeps.project.files.sources import Sources
from airflow_dwdeps.schedule.parameters import Parameters

# Filling in parameters for any one time shows what their plain text adds to the SQL.
_ANY_TIME = datetime(2000, 1, 1, tzinfo=timezone.utc)
_MAY_NAME_TABLE = re.compile(r"\b(?:from|join)\s", re.IGNORECASE)


@dataclass(frozen=True)
class ParseOptions:
    """The settings on which a SQL file's facts depend."""

    dialect: str | None
    namespace: Namespace
    temp_prefixes: tuple[str, ...]
    encoding: str
    parameters: Parameters
    jinja: bool = True
    # The names of the DAG's `user_defined_macros`.
    macros: tuple[str, ...] = ()
    # Whether the project has `definitions`, in which a call can be looked up.
    with_calls: bool = False

    @cached_property
    def key(self) -> str:
        return repr(self)


class SqlSummary(NamedTuple):
    inputs: Sequence[TableRef] = ()
    outputs: Sequence[TableRef] = ()
    excluded_outputs: Sequence[TableRef] = ()
    # The line and message that say why its lineage is unknown.
    unparsed: tuple[int, str] | None = None
    # In that case, the tables that it might write.
    mentioned: Mapping[str, bool] = {}
    # The code, line and message of what else is wrong with it, even with declared lineage.
    problems: Sequence[tuple[Code, int, str]] = ()
    # The lines of calls and of SQL put together at run time.
    unseen: Sequence[int] = ()
    # The names that are inputs if a node writes them, and otherwise files.
    inputs_or_files: Sequence[TableRef] = ()
    changes: Sequence[RowChange] = ()
    # The outputs that one of its queries reads too.
    own_reads: Sequence[TableRef] = ()
    # The tables that only sqlglot, the second reader, finds.
    missed_inputs: Sequence[TableRef] = ()
    missed_outputs: Sequence[TableRef] = ()
    further_meanings: Sequence[Sequence[str]] = ()
    slices: SliceFacts = SliceFacts()
    calls: Sequence[Call] = ()
    # Set once its calls are followed: the line and reason of each whose tables cannot be seen,
    # and for each input that they added, the routines that lead to it.
    unseen_bodies: Sequence[tuple[int, str]] = ()
    via: Mapping[str, tuple[str, ...]] = {}
    # The digests of its text and, once its calls are followed, of the definitions that they run.
    code: Sequence[str] = ()
    writing_calls: Sequence[str] = ()
    has_first_day_heading: bool = False

    def without_inputs(self, names: Sequence[str], namespace: Namespace) -> SqlSummary:
        """Drop the parsed inputs that `exclude_inputs` names."""
        tables = (*self.inputs, *self.missed_inputs)
        parsed = {table.name: table.written for table in tables if table.origin is Origin.PARSED}
        excluded = {namespace.find_table(typed, parsed) for typed in names}
        return self._replace(
            inputs=[table for table in self.inputs if table.name not in excluded],
            missed_inputs=[table for table in self.missed_inputs if table.name not in excluded],
        )

    @property
    def in_any_project(self) -> PossibleOutputs:
        """Its possible outputs, for when its project, database or schema could not be read."""
        names = [(name.rpartition(".")[2], likely) for name, likely in self.mentioned.items()]
        # The completed name counts too, since it has its aliases replaced.
        names += [(spelling, True) for table in self.outputs for spelling in table[:2]]
        return in_any_project(names)


class SqlFile(NamedTuple):
    text: str | None
    summary: SqlSummary


def load_sql(
    options_by_file: dict[str, ParseOptions], sources: Sources, cache: Cache, jobs: int
) -> dict[str, SqlFile]:
    """Read each file under its settings, parsing only what the cache does not hold."""
    found: dict[str, SqlFile] = {}
    misses: list[tuple[str, str, str, ParseOptions]] = []
    for file, parse_options in options_by_file.items():
        try:
            data = sources.read(file)
        except DwdepsError as error:
            found[file] = _unreadable(error, {ANY_NAME: False} if sources.has(file) else {})
            continue
        key = summary_key(sources.digests[file], parse_options)
        stored = cache.get(key)
        try:
            text = decode_sql(data, parse_options.encoding)
        except DwdepsError as error:
            if stored is None:
                cache.put(key, stored := in_undecoded_sql(data, parse_options.namespace))
            found[file] = _unreadable(error, stored)
            continue
        if stored:
            found[file] = SqlFile(text, msgspec.convert(stored, SqlSummary))
        else:
            misses.append((file, key, text, parse_options))
    work = [(text, parse_options) for _, _, text, parse_options in misses]
    results = map_in_processes(examine, work, jobs)
    for (file, key, text, _), summary in zip(misses, results, strict=True):
        cache.put(key, summary)
        found[file] = SqlFile(text, summary)
    return found


def summary_key(file_digest: str, options: ParseOptions) -> str:
    return digest(f"{file_digest} {options.key}".encode())


def summarize(text: str, options: ParseOptions, cache: Cache) -> SqlSummary:
    """Like `load_sql`, for SQL that is in no file."""
    key = digest(f"text {options.key} {text}".encode(errors="replace"))
    if stored := cache.get(key):
        return msgspec.convert(stored, SqlSummary)
    cache.put(key, summary := examine((text, options)))
    return summary


def _unreadable(error: DwdepsError, mentioned: PossibleOutputs) -> SqlFile:
    problem = (error.line or 1, error.message)
    problems = [(Code.SQL_ERROR, *problem)]
    return SqlFile(None, SqlSummary(unparsed=problem, mentioned=mentioned, problems=problems))


def examine(job: tuple[str, ParseOptions]) -> SqlSummary:
    from airflow_dwdeps.engines.asynchronous import asynchronous_statements

    written, options = job
    text, filled, problems = _with_values(written, options)
    problems += _template_problems(text, filled, options)
    for line, message in asynchronous_statements(text, options.dialect or "", jinja=options.jinja):
        problems.append((Code.ASYNCHRONOUS_STATEMENT, line, message))
    return _tables(text, filled, options)._replace(
        problems=problems,
        code=[sql_digest(written, options.dialect, options.parameters, jinja=options.jinja)],
        has_first_day_heading=has_first_day_heading(written),
    )


def tables_in(written: str, options: ParseOptions) -> SqlSummary:
    """Like `examine`, without what concerns only a SQL file: its problems, code and heading."""
    text, filled, _ = _with_values(written, options)
    return _tables(text, filled, options)


def _with_values(
    written: str, options: ParseOptions
) -> tuple[str, str, list[tuple[Code, int, str]]]:
    """Return the text with its variables filled in, with its parameters too, and their errors."""
    from airflow_dwdeps.engines.hive_variables import fill_own_variables

    text = fill_own_variables(written, options.dialect, jinja=options.jinja)
    problems = [
        (Code.UNKNOWN_PARAMETER if e.unassigned else Code.SQL_ERROR, e.line or 1, e.message)
        for e in options.parameters.problems(text)
    ]
    return text, text if problems else options.parameters.render(text, _ANY_TIME, "UTC"), problems


def _tables(text: str, filled: str, options: ParseOptions) -> SqlSummary:
    lineage = _lineage(text, options)
    if error := lineage.error:
        return SqlSummary(
            unparsed=(error.line or 1, error.message),
            mentioned=in_sql(text, lineage.mentioned, options.namespace),
            changes=lineage.changes,
        )
    return SqlSummary(
        inputs=lineage.inputs,
        outputs=lineage.outputs,
        excluded_outputs=lineage.excluded_outputs,
        unseen=_unseen(text, filled, lineage, options),
        inputs_or_files=lineage.inputs_or_files,
        changes=lineage.changes,
        own_reads=lineage.own_reads,
        missed_inputs=lineage.missed_inputs,
        missed_outputs=lineage.missed_outputs,
        further_meanings=lineage.further_meanings,
        slices=lineage.slices,
        calls=lineage.calls,
    )


def _unseen(text: str, filled: str, lineage: Lineage, options: ParseOptions) -> Sequence[int]:
    """Correct the unseen lines by what the parameters hold.

    `FROM t ${filter}` hides nothing if the value is a plain WHERE clause, and `IN (${ids})` hides
    a table if the value is a query.
    """
    if filled == text:
        return lineage.unseen
    lines = list(lineage.unseen)
    for written, value in options.parameters.used(text, _ANY_TIME, "UTC").items():
        if _MAY_NAME_TABLE.search(value):
            lines.append(text.count("\n", 0, text.index(written)) + 1)
    if not lines:
        return ()
    real = _lineage(filled, options)
    # A parameter in a name changes that name, so the tables are counted and not compared.
    has_more = len(real.inputs) > len(lineage.inputs) or len(real.outputs) > len(lineage.outputs)
    return lines if real.error or real.unseen or has_more else ()


def _lineage(text: str, parse_options: ParseOptions) -> Lineage:
    if parse_options.dialect is None:
        error = DwdepsError("No dialect is set")
        return Lineage(error=error, mentioned=mentioned_names(text, parse_options.namespace))

    from airflow_dwdeps.lineage.analysis import analyze

    return analyze(
        text,
        parse_options.dialect,
        parse_options.namespace,
        parse_options.temp_prefixes,
        parse_options.jinja,
        partial(_filled, parse_options.parameters),
        parse_options.with_calls,
    )


@lru_cache(maxsize=4096)
def _filled(parameters: Parameters, text: str, at: datetime) -> str:
    try:
        # Any instance may get other values, so they must not be taken for fixed text.
        values = Values(parameters.late, lambda name: [])
        return values.fill(parameters.render(text, at, "UTC"), lambda _: f"value{at:%j%H%M}")
    except DwdepsError:
        # The node is in error for it. Most such names are meant to be dates.
        return fill_with_business_date(text, at)


def _template_problems(
    text: str, filled: str, options: ParseOptions
) -> list[tuple[Code, int, str]]:
    """Jinja gets the text with its parameters filled in, so their values are checked too."""
    from airflow_dwdeps.engines.rendering import line_finder

    dialect = options.dialect or ""
    near_misses = template_problems.near_misses_in_sql(text, dialect, options.parameters)
    problems = [(Code.TEMPLATE_IN_TEXT, *each) for each in near_misses]
    if not options.jinja or not HAS_JINJA.search(filled):
        return problems
    line_in_file = line_finder(text, filled)
    if malformed := template_problems.malformed_jinja(filled):
        return [*problems, (Code.SQL_ERROR, line_in_file(malformed[0]), malformed[1])]
    for line, message in template_problems.jinja_in_text(filled, dialect, options.macros):
        problems.append((Code.TEMPLATE_IN_TEXT, line_in_file(line), message))
    return problems
