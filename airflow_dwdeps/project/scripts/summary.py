"""Summarise a script's tables as those of a SQL file, from the cache or else by following it."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import accumulate
from typing import Any, NamedTuple

import msgspec

from airflow_dwdeps.engines.hive_variables import fill_own_variables
from airflow_dwdeps.lineage.model import TableRef
from airflow_dwdeps.lineage.slice_facts import (
    Rows,
    SliceFacts,
    TableScan,
    TableWrite,
    WriteKind,
    joined,
)
from airflow_dwdeps.model.project import Code
from airflow_dwdeps.project.cache_store import Cache, digest
from airflow_dwdeps.project.code_digests import script_digest, sql_digest
from airflow_dwdeps.project.files.discovery import is_sql_like
from airflow_dwdeps.project.files.parallel import map_in_processes
from airflow_dwdeps.project.files.sql import ParseOptions, SqlSummary, tables_in
from airflow_dwdeps.project.scripts.following import ProjectFiles, follow
from airflow_dwdeps.project.scripts.marks import CLOCK_IN_SQL, MARK, UNKNOWN, UNKNOWN_IN_SQL
from airflow_dwdeps.project.scripts.trace import (
    MAYBE,
    Call,
    FindFile,
    Found,
    Gap,
    Trace,
    looks_like_sql,
)
from airflow_dwdeps.schedule.parameters import Parameters

_OPEN = re.compile(f"{re.escape(UNKNOWN_IN_SQL)}|{re.escape(CLOCK_IN_SQL)}")
_CHANGES_PLACE = re.compile(r"(?i)\buse\s|search_path")
_TABLE = re.compile(
    r"(?i)\b(?:(from|join)|into|overwrite|update|(?:create|truncate)\s+table)\s+"
    r"(?:table\s+|if\s+not\s+exists\s+)?`?"
    r"((?:[\w.]*[$}{][\w${}]*\.)?[a-z_][\w.]*)(?![\w.${]| import)"
)
_NO_TABLES = ("table", "select", "directory", "local", "set", "into", "stdin", "values")
_MAX_BRANCHES = 8
_USE_HIVES_TABLES = ("trino", "presto")
# A script's calls are read together, by branch and one by one, which often gives the same text.
_tables_in = lru_cache(maxsize=16)(tables_in)


class ScriptSummary(NamedTuple):
    """Its lines are those of the script's commands."""

    sql: SqlSummary = SqlSummary()
    # The line and the cause of the first place where it may use other tables.
    gap: tuple[int, str] | None = None
    # In that case, the names that its text has as inputs and as outputs.
    likely_inputs: Sequence[str] = ()
    likely_outputs: Sequence[str] = ()
    # The other files that it uses, and digests of their code.
    files: Sequence[str] = ()
    code: Sequence[str] = ()
    # The code, line and message of each other reason why it must not run.
    errors: Sequence[tuple[Code, int, str]] = ()


def load_script(
    script: Found, options: ParseOptions, find: FindFile, cache: Cache
) -> ScriptSummary:
    """The cache has a chain of entries for a script: one for each file that it asks for in turn.

    Each key covers the answers so far, so the last entry fits the content of all those files.
    """
    stored = _stored(script, options, find, cache)
    return stored or _store(_followed(script, options, find), cache)


def cache_scripts(
    scripts: Iterable[tuple[Found, ParseOptions]], files: ProjectFiles, cache: Cache, jobs: int
) -> None:
    """Follow in `jobs` processes the scripts that `load_script` would not find in the cache."""
    misses = [
        (script, options)
        for script, options in scripts
        if not _stored(script, options, partial(files.find, options.encoding), cache)
    ]
    for chain in map_in_processes(partial(_followed_in, files), misses, jobs, "scripts"):
        _store(chain, cache)


class _Chain(NamedTuple):
    # By key, the path that the script then asks for, with its folder.
    questions: dict[str, tuple[str, str]]
    last_key: str
    summary: ScriptSummary


def _first_key(script: Found, options: ParseOptions) -> str:
    return digest(f"script {options.key} {script}".encode(errors="replace"))


def _next_key(key: str, answer: Found | None) -> str:
    return digest(f"{key} {answer}".encode(errors="replace"))


def _stored(
    script: Found, options: ParseOptions, find: FindFile, cache: Cache
) -> ScriptSummary | None:
    key = _first_key(script, options)
    while stored := cache.get(key):
        question, summary = stored
        if summary:
            return msgspec.convert(summary, ScriptSummary)
        key = _next_key(key, find(*question))
    return None


def _store(chain: _Chain, cache: Cache) -> ScriptSummary:
    for key, question in chain.questions.items():
        if not cache.get(key):
            cache.put(key, [question, None])
    cache.put(chain.last_key, [None, chain.summary])
    return chain.summary


def _followed_in(files: ProjectFiles, job: tuple[Found, ParseOptions]) -> _Chain:
    script, options = job
    return _followed(script, options, partial(files.find, options.encoding))


def _followed(script: Found, options: ParseOptions, find: FindFile) -> _Chain:
    asked: dict[tuple[str, str], Found | None] = {}

    def remembering(path: str, folder: str) -> Found | None:
        if (path, folder) not in asked:
            asked[path, folder] = find(path, folder)
        return asked[path, folder]

    trace = follow(script, remembering, options.parameters)
    probe = follow(script, remembering, None) if trace.lacks_argument else None
    errors = list(_errors(trace, probe, options.parameters))
    summary = summarize(script, trace, options)._replace(errors=errors)
    key, questions = _first_key(script, options), {}
    for question, answer in asked.items():
        questions[key] = question
        key = _next_key(key, answer)
    return _Chain(questions, key, summary)


def _errors(
    trace: Trace, probe: Trace | None, parameters: Parameters
) -> Iterator[tuple[Code, int, str]]:
    if trace.python_2_line:
        message = (
            "This line is Python 2, but a node's script runs in the task's own Python 3. Convert "
            "it, or make the node's script a shell script that starts it with `python2`."
        )
        yield Code.CONFIG_ERROR, trace.python_2_line, message
    if trace.hidden_failures:
        message = (
            "If this write fails, the script still succeeds, and its readers run without its rows. "
            "Make it end in error, as with `exit 1`, `raise` or `subprocess.check_call`."
        )
        yield Code.HIDDEN_FAILURE, min(trace.hidden_failures), message
    given = {*dict(parameters.values), *parameters.late}
    for name, line in sorted(probe.needed_arguments().items() if probe else ()):
        if name not in given:
            message = (
                f"This SQL holds the script's argument ${name}, which would be empty. Assign it "
                f"under `parameters`, as in `{name}: '${{yyyy-mm-dd}}'` for the business date."
            )
            yield Code.UNKNOWN_PARAMETER, line, message


def summarize(script: Found, trace: Trace, options: ParseOptions) -> ScriptSummary:
    options = replace(options, jinja=False)
    by_dialect, gaps, parts = defaultdict(list), list(trace.gaps), {}
    for call in trace.calls:
        dialect = dialect_of(call, options.dialect)
        by_dialect[dialect].append(call._replace(sql=sql_of(call, trace, dialect, options)))
    for dialect, calls in by_dialect.items():
        namespace = replace(options.namespace, dialect=dialect)
        parts[dialect] = _of_calls(
            calls, replace(options, dialect=dialect, namespace=namespace), gaps
        )
    if (own := parts.get(options.dialect or "")) and options.dialect not in _USE_HIVES_TABLES:
        # An export often gives its copy in the other database the same name.
        names = {name for name, *_ in (*own.inputs, *own.outputs)}
        for dialect in parts.keys() - {options.dialect, *_USE_HIVES_TABLES}:
            parts[dialect] = _without_tables(parts[dialect], names.__contains__)
    summary = _without_open_values(_together(list(parts.values())), gaps)
    if trace.clock_choices and not summary.slices.drift:
        drift = "lets the clock choose what it writes", min(trace.clock_choices)
        summary = summary._replace(slices=summary.slices._replace(drift=drift))
    code = [
        sql_digest(text, options.dialect, options.parameters, jinja=False)
        if is_sql_like(path)
        else script_digest(text, path)
        for path, text in sorted(trace.files.items())
    ]
    if not gaps:
        return ScriptSummary(summary, None, (), (), sorted(trace.files), code)
    line, cause, _ = min(gaps)
    texts = [gap.text for gap in gaps]
    if not all(texts):
        built = [v for values in trace.assigned.values() for v in values if looks_like_sql(v)]
        texts += [
            *(built or [script.text]),
            *(text for path, text in trace.files.items() if is_sql_like(path)),
        ]
    inputs, outputs = _names_in(texts)
    return ScriptSummary(summary, (line, cause), inputs, outputs, sorted(trace.files), code)


def dialect_of(call: Call, own: str | None) -> str:
    """Return the node's own dialect, unless the client cannot speak that."""
    if call.dialects and own not in call.dialects:
        return call.dialects[0]
    return own or "postgres"


def sql_of(call: Call, trace: Trace, dialect: str, options: ParseOptions) -> str:
    """Return a call's SQL with parameters. A `${name}` that the script leaves is not the node's."""
    sql = fill_own_variables(call.sql, dialect, jinja=False)
    sql = re.sub(r"\$\{[\w.:\[\]]+\}", UNKNOWN, sql).replace("\r", "")
    return trace.marks.with_parameters(sql, options.parameters.style)


def _of_calls(calls: Sequence[Call], options: ParseOptions, gaps: list[Gap]) -> SqlSummary:
    """Read the calls as one file, since one may delete the rows that the next inserts."""
    summary = _read(calls, options)
    if summary.unparsed:
        errors = [(call, _read([call], options).unparsed) for call in calls]
        for call, error in errors:
            if error:
                cause = error[1].partition(". Fix the SQL")[0]
                gaps.append(Gap(call.line, f"sends SQL that cannot be parsed ({cause})", call.sql))
        calls = [call for call, error in errors if not error]
        summary = _read(calls, options)
    missed = (*summary.missed_inputs, *summary.missed_outputs)
    lines = [*summary.unseen, *(table.line for table in missed)]
    for line in [*lines, *(summary.unparsed or ())[:1]]:
        gaps.append(Gap(line, "sends a call, or SQL of which a part is only known when it runs"))
    paths = {call.branches for call in calls} | {()}
    if len(paths) == 1 and not any(MAYBE in call.sql for call in calls):
        return summary
    # What one branch does to a table is not proved of the others.
    variants = [summary.slices]
    for path in sorted(paths)[:_MAX_BRANCHES]:
        taken = [
            call._replace(sql=";".join(s for s in call.sql.split(";") if MAYBE not in s))
            for call in calls
            if call.branches == path[: len(call.branches)]
        ]
        variants.append(_read(taken, options).slices)
    return summary._replace(slices=summary.slices._replace(writes=joined(variants).writes))


def _read(calls: Sequence[Call], options: ParseOptions) -> SqlSummary:
    texts, has_moved = [], False
    for call in calls:
        # A client starts in its default database, whatever an earlier one has used.
        is_reset = has_moved and call.is_new_session and options.dialect != "odps"
        texts.append(f"{'RESET ALL; ' * is_reset}{call.sql}\n;\n")
        has_moved = (has_moved and not is_reset) or bool(_CHANGES_PLACE.search(call.sql))
    starts = list(accumulate((text.count("\n") for text in texts), initial=1))

    def at(line: int) -> int:
        return calls[min(bisect_right(starts, line), len(calls)) - 1].line

    def placed(tables: Iterable[TableRef]) -> list[TableRef]:
        return [table._replace(line=at(table.line)) for table in tables]

    found = _tables_in("".join(texts), options)
    writes, scans, scratch, drift = found.slices
    slices = SliceFacts(
        tuple(write._replace(line=at(write.line)) for write in writes),
        tuple(
            s._replace(line=at(s.line), conditions=tuple((c, at(n)) for c, n in s.conditions))
            for s in scans
        ),
        tuple((name, at(line)) for name, line in scratch),
        drift and (drift[0], at(drift[1])),
    )
    return SqlSummary(
        inputs=placed(found.inputs),
        outputs=placed(found.outputs),
        excluded_outputs=placed(found.excluded_outputs),
        unparsed=found.unparsed and (at(found.unparsed[0]), found.unparsed[1]),
        unseen=[at(line) for line in found.unseen],
        changes=[change._replace(line=at(change.line)) for change in found.changes],
        own_reads=placed(found.own_reads),
        missed_inputs=placed(found.missed_inputs),
        missed_outputs=placed(found.missed_outputs),
        further_meanings=found.further_meanings,
        slices=slices,
        calls=[call._replace(line=at(call.line)) for call in found.calls],
    )


def _together(parts: Sequence[SqlSummary]) -> SqlSummary:
    """Join what the clients of several engines do."""
    outputs = {table.name: table for part in parts for table in part.outputs}
    inputs = {each.name: each for part in parts for each in part.inputs if each.name not in outputs}
    return SqlSummary(
        inputs=sorted(inputs.values()),
        outputs=sorted(outputs.values()),
        excluded_outputs=[each for part in parts for each in part.excluded_outputs],
        changes=[each for part in parts for each in part.changes],
        own_reads=[each for part in parts for each in part.own_reads],
        further_meanings=[each for part in parts for each in part.further_meanings],
        slices=joined([part.slices for part in parts]),
        calls=[each for part in parts for each in part.calls],
    )


def _without_open_values(summary: SqlSummary, gaps: list[Gap]) -> SqlSummary:
    """Keep only what does not rest on a value that is unknown, or that comes from the clock."""
    for _, written, line, _ in (*summary.inputs, *summary.outputs):
        if _OPEN.search(written):
            name = _OPEN.sub("*", written)
            gaps.append(Gap(line, f"uses the table {name}, whose name is only known when it runs"))
    writes, scans, scratch, drift = summary.slices
    by_clock = [write.line for write in writes if CLOCK_IN_SQL in repr(write.rows)]
    by_clock += [scan.line for scan in scans if CLOCK_IN_SQL in repr(scan.conditions)]
    if by_clock and not drift:
        drift = "takes its day from the clock", min(by_clock)
    slices = SliceFacts(
        tuple(map(_proved_write, writes)),
        tuple(map(_proved_scan, scans)),
        scratch,
        drift,
    )
    return _without_tables(summary._replace(slices=slices), _OPEN.search)


def _without_tables(summary: SqlSummary, is_left_out: Callable[[str], object]) -> SqlSummary:
    def kept(facts: Iterable[Any]) -> tuple[Any, ...]:
        """Each fact starts with its table's name."""
        return tuple(fact for fact in facts if not is_left_out(fact[0]))

    writes, scans, scratch, drift = summary.slices
    return summary._replace(
        inputs=list(kept(summary.inputs)),
        outputs=list(kept(summary.outputs)),
        changes=list(kept(summary.changes)),
        own_reads=list(kept(summary.own_reads)),
        slices=SliceFacts(kept(writes), kept(scans), kept(scratch), drift),
    )


def _proved_write(write: TableWrite) -> TableWrite:
    if not _OPEN.search(repr(write.rows)):
        return write
    kind = WriteKind.UNKNOWN if write.kind in (WriteKind.SLICE, WriteKind.WHOLE) else write.kind
    return write._replace(kind=kind, rows=Rows())


def _proved_scan(scan: TableScan) -> TableScan:
    is_open = _OPEN.search(repr(scan.conditions))
    return TableScan(scan.name, scan.line, is_understood=False) if is_open else scan


def _names_in(texts: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the names that look like inputs, and those that look like outputs."""
    text = re.sub(r"(?m)^\s*(?:#|--).*", "", MARK.sub("$", "\n".join(texts))).lower()
    own = {*re.findall(r"(\w+)\s+as\s*\(", text), *_NO_TABLES}
    found = [
        (bool(reads), re.sub(r".*[${}].*\.", "", name)) for reads, name in _TABLE.findall(text)
    ]
    outputs = {name for reads, name in found if not reads} - own
    return sorted({name for reads, name in found if reads} - own - outputs), sorted(outputs)
