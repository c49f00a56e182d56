"""The definitions of a project by name, from the cache or else by parsing their files."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import NamedTuple

import msgspec

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.lineage.definitions.model import Definition, DefinitionKind
from airflow_dwdeps.lineage.files import decode_sql
from airflow_dwdeps.lineage.model import Call, CallKind
from airflow_dwdeps.lineage.names import split_name
from airflow_dwdeps.lineage.slice_facts import SliceFacts, TableLayout
from airflow_dwdeps.model.project import Code, Finding
from airflow_dwdeps.project.cache_store import Cache, digest
from airflow_dwdeps.project.code_digests import sql_digest
from airflow_dwdeps.project.files.parallel import map_in_processes
from airflow_dwdeps.project.files.possible_outputs import readable_text
from airflow_dwdeps.project.files.settings import Settings
from airflow_dwdeps.project.files.sources import Sources
from airflow_dwdeps.project.files.sql import ParseOptions, summarize
from airflow_dwdeps.project.linking.node_drafts import NAMING_KEYS
from airflow_dwdeps.schedule.parameters import Parameters

_VIEWS = (DefinitionKind.VIEW, DefinitionKind.MATERIALIZED_VIEW)


class Defined(NamedTuple):
    """A definition, with its file and that file's dialect."""

    file: str
    dialect: str
    definition: Definition

    def why_unseen(self, problem: tuple[int, str]) -> str:
        name, (line, cause) = self.definition.name, problem
        return f"the tables of {name} cannot be seen. {self.file}:{line}: {cause.rstrip('.')}."


class Catalog:
    """A name that is defined twice has all of its definitions, since either may be the real one."""

    def __init__(
        self, settings_by_file: Mapping[str, Settings], sources: Sources, cache: Cache, jobs: int
    ) -> None:
        self._cache = cache
        self.findings: list[Finding] = []
        # The files that might define any name, since they or their settings cannot be read.
        self.unknown_files: list[str] = []
        self.views: dict[str, list[Defined]] = defaultdict(list)
        # By the last part of the name.
        self._routines: dict[str, list[Defined]] = defaultdict(list)
        self._layouts: dict[str, set[TableLayout]] = defaultdict(set)
        for file, definitions in sorted(self._read(settings_by_file, sources, jobs)):
            dialect = settings_by_file[file].parse_options.dialect or ""
            for each in definitions:
                if each.kind is DefinitionKind.TABLE:
                    self._layouts[each.name].add(each.layout or TableLayout())
                elif each.kind in _VIEWS:
                    self.views[each.name].append(Defined(file, dialect, each))
                else:
                    self._routines[split_name(each.name)[-1]].append(Defined(file, dialect, each))

    def unused_and_unreadable(self, texts: Iterable[str]) -> Iterator[Finding]:
        """Warn of each definition that cannot be read, unless a node's SQL or error names it."""
        everything = chain(*self.views.values(), *self._routines.values())
        broken = [(each, problem) for each in everything if (problem := each.definition.problem)]
        if not broken:
            return
        words = {word for text in texts for word in re.findall(r"\w+", text.lower())}
        for (file, _, definition), (line, cause) in broken:
            if split_name(definition.name)[-1] not in words:
                message = (
                    f"The tables of {definition.name} cannot be seen, so a node that comes to use "
                    f"it must declare them. {cause.rstrip('.')}."
                )
                yield Finding(Code.UNREADABLE_DEFINITION, file, line, message)

    def layout_of(self, table: str) -> TableLayout:
        """Return a table's columns and its key, each if all of its definitions agree on it."""
        layouts = self._layouts.get(table, ())
        columns, keys = {each.columns for each in layouts}, {each.key for each in layouts}
        return TableLayout(
            columns.pop() if len(columns) == 1 else (), keys.pop() if len(keys) == 1 else None
        )

    def called(self, call: Call) -> list[Defined]:
        """Return what a call may run. A bare name may be that of a routine in any schema."""
        if call.kind is CallKind.REFRESH:
            return self.views.get(call.name, [])
        namesakes = self._routines.get(split_name(call.name)[-1], [])
        found = [each for each in namesakes if each.definition.name == call.name] or [
            each
            for each in namesakes
            if "." not in call.written or "." not in each.definition.written
        ]
        # In a query it only returns a value, but whoever calls it alone wants its effects.
        return [each for each in found if each.definition.kind is DefinitionKind.ROUTINE]

    def slices_of(self, text: str, options: ParseOptions) -> SliceFacts:
        """Return the slices of SQL that was put together from a definition and its use."""
        return summarize(text, options, self._cache).slices

    def _read(
        self, settings_by_file: Mapping[str, Settings], sources: Sources, jobs: int
    ) -> Iterator[tuple[str, list[Definition]]]:
        misses = []
        for file, settings in settings_by_file.items():
            options = settings.parse_options
            self.findings += settings.document.findings
            if settings.is_unreadable(*NAMING_KEYS):
                self.unknown_files.append(file)
                continue
            try:
                data = sources.read(file)
            except DwdepsError as error:
                self.findings.append(Finding(Code.SQL_ERROR, file, 1, error.message))
                self.unknown_files.append(file)
                continue
            key = digest(f"definitions {sources.digests[file]} {options.key}".encode())
            if (stored := self._cache.get(key)) is None:
                misses.append((file, key, (data, options)))
            else:
                yield file, msgspec.convert(stored, list[Definition])
        results = map_in_processes(_parse, [job for _, _, job in misses], jobs)
        for (file, key, _), definitions in zip(misses, results, strict=True):
            self._cache.put(key, definitions)
            yield file, definitions


def _parse(job: tuple[bytes, ParseOptions]) -> list[Definition]:
    from airflow_dwdeps.engines.hive_variables import fill_own_variables
    from airflow_dwdeps.lineage.definitions.reader import read_definitions, unreadable

    data, options = job
    try:
        if not options.dialect:
            raise DwdepsError("No dialect is set for this file", "Put one in dwdeps.yml.")
        text = decode_sql(data, options.encoding)
    except DwdepsError as error:
        problem = error.line or 1, error.message
        return list(unreadable(readable_text(data), options.namespace, problem))
    text = fill_own_variables(text, options.dialect, jinja=options.jinja)
    return [
        each._replace(code=sql_digest(each.code, options.dialect, Parameters(), jinja=False))
        for each in read_definitions(text, options.dialect, options.namespace, options.jinja)
    ]
