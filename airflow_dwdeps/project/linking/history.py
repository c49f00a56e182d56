"""The error `may-destroy-history`: a file that empties a table never runs on a guess.

A setup script and a daily reset both say DROP TABLE and CREATE TABLE, so only a person can tell
them apart. Exclusions and `shared_outputs` do not count here, since the rows go all the same.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from airflow_dwdeps.graphs import reachable
from airflow_dwdeps.lineage.model import Effect, Origin
from airflow_dwdeps.lineage.names import PARAMETER, split_name
from airflow_dwdeps.model.project import Code, Finding
from airflow_dwdeps.project.files.discovery import PROJECT_FILE, file_matcher, matcher
from airflow_dwdeps.project.files.documents import Document
from airflow_dwdeps.project.files.path_patterns import widest_patterns
from airflow_dwdeps.project.files.settings import Settings
from airflow_dwdeps.project.files.setup_names import hints_at_setup, is_called_setup
from airflow_dwdeps.project.linking.node_drafts import NodeDraft, Request
from airflow_dwdeps.project.linking.producers import Producers
from airflow_dwdeps.schedule.matching import Mode

# How much of a table's earlier rows each effect loses.
_LOSS = {
    Effect.ADDS: 0,
    Effect.REWRITES: 1,
    Effect.REWRITES_PARTITIONS: 1,
    Effect.REPLACES_PARTITIONS: 2,
    Effect.SCRATCH: 3,
    Effect.REPLACES: 3,
    Effect.KEEPS_ONE_PARTITION: 3,
    Effect.EMPTIES: 4,
    Effect.DROPS: 4,
    Effect.DROPS_DATABASE: 4,
}
_LEAVE_NO_ROWS = (Effect.EMPTIES, Effect.DROPS, Effect.DROPS_DATABASE)
_VERBS = {
    Effect.ADDS: "writes",
    Effect.REWRITES: "rewrites",
    Effect.REWRITES_PARTITIONS: "rewrites partitions of",
    Effect.REPLACES_PARTITIONS: "overwrites fixed or all partitions of",
    Effect.EMPTIES: "empties",
    Effect.DROPS: "drops",
    Effect.DROPS_DATABASE: "drops the database or schema",
}


@dataclass
class _Writer:
    """What one node does to one table."""

    node: NodeDraft
    table: str
    effect: Effect
    line: int = 1
    partition: str = ""
    # Whether the SQL names the table's schema or database in plain text.
    is_qualified: bool = True

    @property
    def last_part(self) -> str:
        return split_name(self.table)[-1]

    @property
    def is_called_setup(self) -> bool:
        return self.node.has_first_day_heading or is_called_setup(self.node.files.file, self.table)

    @cached_property
    def may_be_setup(self) -> bool:
        return hints_at_setup(self.node.files.file, self.table) or self.is_called_setup


class TableWriters:
    """The nodes that change each table on a schedule. Those of manual workflows do not count."""

    def __init__(self, drafts: Sequence[NodeDraft], project: Settings) -> None:
        self._drafts = drafts
        self._project = project
        self._is_confirmed = file_matcher(project.values.get("rebuilds", ()))
        self._is_external = matcher(entry["table"] for entry in project.values.get("external", ()))
        self._read = {request.name for draft in drafts for request in draft.requests}
        # By the last part of the table's name.
        self._writers: dict[str, list[_Writer]] = defaultdict(list)
        for draft in drafts:
            if not draft.workflow.manual:
                for writer in _writers_in(draft):
                    self._writers[writer.last_part].append(writer)

    def refuse_unconfirmed(self) -> None:
        if self._project.is_unreadable("ignore", "definitions", "rebuilds"):
            return
        dangers: dict[NodeDraft, list[tuple[int, str]]] = defaultdict(list)
        for writer in self._all_writers():
            node = writer.node
            # A broken file does not run anyway, and what it does is only partly known.
            is_read = node.text or (
                node.changes and "script" in node.own and not node.has_last_word
            )
            if not is_read or node.possible_outputs or self._is_confirmed(node.files.file):
                continue
            is_alone = len(self._writers[writer.last_part]) == 1
            is_harmless = writer.effect is Effect.ADDS and (is_alone or not writer.may_be_setup)
            if not is_harmless and (danger := self._danger(writer)):
                dangers[node].append((writer.line, danger))
        # One pattern must not cover both setup files and what may well be jobs.
        setups = {node for node in dangers if _looks_like_setup(node)}
        for group in filter(None, (setups, dangers.keys() - setups)):
            others = [each for each in self._drafts if each not in group]
            spared = [each.files.file for each in others if each in dangers or _is_job(each)]
            patterns = widest_patterns([node.files.file for node in group], spared)
            for node in group:
                file, (line, danger) = node.files.file, min(dangers[node])
                message = _message(danger, *patterns[file], self._project.document)
                node.findings.append(
                    Finding(Code.MAY_DESTROY_HISTORY, node.code_file, line, message)
                )

    def put_rebuilds_first(self, producers: Producers) -> None:
        """Make the nodes that fill a table wait for the file under `rebuilds` that empties it.

        An order that the files give already stays, and so does that of different schedules.
        """
        for writer in self._all_writers():
            first = writer.node
            if writer.effect is Effect.SCRATCH or not self._is_confirmed(first.files.file):
                continue
            for rival in self._rivals(writer):
                node = rival.node
                if (
                    _LOSS[rival.effect] < _LOSS[writer.effect]
                    and node.timing.schedule == first.timing.schedule
                    and not (waits_for(node, first, producers) or waits_for(first, node, producers))
                ):
                    place = PROJECT_FILE, self._project.document.line("rebuilds")
                    entry = {"node": first.id}
                    request = Request(first.id, first.id, Origin.DECLARED, *place, entry=entry)
                    node.requests = [*node.requests, request]

    def replacing_nodes(self) -> set[NodeDraft]:
        """Return the nodes that an edit to any file can put in error, by adding another writer."""
        return {writer.node for writer in self._all_writers() if _LOSS[writer.effect]}

    def _all_writers(self) -> Iterator[_Writer]:
        return (writer for writers in self._writers.values() for writer in writers)

    def _rivals(self, writer: _Writer) -> Iterator[_Writer]:
        """Yield the other nodes that put rows into the table.

        For a file named like a setup file, `trips` may well be another file's `public.trips`.
        """
        for other in self._writers[writer.last_part]:
            if other.node is writer.node or other.effect in _LEAVE_NO_ROWS:
                continue
            may_be_same = writer.is_qualified != other.is_qualified and writer.may_be_setup
            if other.table == writer.table or (may_be_same and _LOSS[writer.effect]):
                yield other

    def _danger(self, writer: _Writer) -> str | None:
        """Say which rows this node may destroy, if any."""
        node, table, effect = writer.node, writer.table, writer.effect
        act = f"{_VERBS.get(effect, 'replaces all rows of')} {table}"
        if rival := next((each for each in self._rivals(writer) if _harms(writer, each)), None):
            looks = (
                "" if _LOSS[effect] > _LOSS[Effect.REWRITES] else "is named like a first load, and "
            )
            return f"{looks}{act}, which {rival.node.files.file} also writes"
        if re.search(PARAMETER, writer.last_part):
            # A table such as `log_${bizdate}` is another one every day.
            return None
        if effect is Effect.DROPS and node.requests and node.outputs:
            # Jobs often drop leftovers that nothing uses.
            return f"{act}, which other nodes read" if table in self._read else None
        if effect in _LEAVE_NO_ROWS:
            return f"{act}, and puts no rows back"
        if effect is Effect.KEEPS_ONE_PARTITION:
            return f"empties all of {table}, and fills only one partition again"
        if effect is Effect.REPLACES_PARTITIONS and any(
            (other.node, other.table, other.effect) == (node, table, Effect.ADDS)
            for other in self._writers[writer.last_part]
        ):
            return f"{act}, as a first load does, beside a statement for its own day"
        is_gone = effect is Effect.SCRATCH and all(out.name != table for out, _ in node.outputs)
        if is_gone or _LOSS[effect] <= _LOSS[Effect.REWRITES]:
            return None
        if self._is_loaded_outside(writer):
            return f"{act}, which `external` says that something else loads"
        if writer.is_called_setup or (writer.may_be_setup and not node.requests):
            return f"is named like a setup file, and {act}"
        return None

    def _is_loaded_outside(self, writer: _Writer) -> bool:
        """`external` may still list a table that a job has taken over."""
        names = writer.node.settings.parse_options.namespace.spellings(writer.table)
        is_plain_job = writer.node.requests and not writer.may_be_setup
        return not is_plain_job and any(map(self._is_external, names))


def _writers_in(node: NodeDraft) -> Iterator[_Writer]:
    for table, written, line, effect, partition in node.changes:
        is_qualified = "." in written and not re.search(PARAMETER, table)
        yield _Writer(node, table, effect, line, partition, is_qualified)
    # What an operator, a procedure or an unreadable file does to its tables is not known.
    unknown = [out.name for out, _ in node.outputs if out.is_table and out.origin != Origin.PARSED]
    if node.default and node.default.is_table:
        unknown.append(node.default.name)
    if node.possible_outputs and not (node.changes or hints_at_setup(node.files.file)):
        unknown += [name for name, likely in node.possible_outputs.items() if likely]
    known = {change.name for change in node.changes}
    yield from (_Writer(node, name, Effect.ADDS) for name in unknown if name not in known)


def _harms(writer: _Writer, rival: _Writer) -> bool:
    """Tell whether, of two writers of a table, this is the one that may destroy the other's rows.

    That is the one that looks like a setup file, and the one that loses more. In a tie it is both.
    """
    if rival.effect is Effect.SCRATCH and writer.effect in (Effect.SCRATCH, Effect.DROPS):
        return False
    if writer.partition and rival.partition and writer.partition != rival.partition:
        return False
    if writer.may_be_setup and not rival.may_be_setup:
        return True
    ours, theirs = _LOSS[writer.effect], _LOSS[rival.effect]
    if rival.may_be_setup and not writer.may_be_setup:
        return ours > max(theirs, _LOSS[Effect.REWRITES])
    return ours > theirs or (ours == theirs and ours > _LOSS[Effect.REWRITES])


def _fills_a_table(node: NodeDraft) -> bool:
    return any(change.effect not in _LEAVE_NO_ROWS for change in node.changes)


def _looks_like_setup(node: NodeDraft) -> bool:
    return hints_at_setup(node.files.file) or not _fills_a_table(node)


def _is_job(node: NodeDraft) -> bool:
    """Among setup files there are also views and broken files, which a pattern may cover too."""
    if (node.files.sql or node.changes) and hints_at_setup(node.files.file):
        return _fills_a_table(node) and not node.possible_outputs
    return True


def waits_for(node: NodeDraft, other: NodeDraft, producers: Producers) -> bool:
    """Tell whether a node waits for another of the same day, directly or through others."""

    def upstreams(reader: NodeDraft) -> Iterator[NodeDraft]:
        for request in reader.requests:
            if request.rule.mode is not Mode.PREVIOUS and not request.entry.get("dag"):
                yield from producers.find(reader, request).makers

    return other in reachable([node], upstreams)


def _message(danger: str, pattern: str, count: int, project: Document) -> str:
    covers = f" The pattern covers {count} such files." if count > 1 else ""
    return (
        f"This file {danger}, so it does not run until {PROJECT_FILE} says which it is. For a "
        f"setup file that never runs, {_line(project, 'definitions', pattern)}. For a job that is "
        f"meant to do this on every run, {_line(project, 'rebuilds', pattern)}.{covers}"
    )


def _line(project: Document, key: str, pattern: str) -> str:
    """Show the one line that adds a pattern to a key, in the way that the file has that key."""
    listed = project.values.get(key, ())
    if listed and project.line(key, 0) != project.line(key):
        return f"add `- {json.dumps(pattern, ensure_ascii=False)}` under `{key}`"
    line = f"`{key}: {json.dumps([*listed, pattern], ensure_ascii=False)}`"
    return f"change line {project.line(key)} to {line}" if key in project.lines else f"add {line}"
