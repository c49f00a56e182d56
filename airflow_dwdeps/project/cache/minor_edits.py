"""Minor edits: those to a SQL file that change only its line numbers and its fingerprint.

Linking sees a SQL file through its summary. If an edit leaves that the same, as a new column or
comment usually does, linking would take the same steps again. So the snapshots stay in use, and
the index notes the new lines and the new fingerprint.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
from msgspec import structs

from airflow_dwdeps.lineage.model import Origin
from airflow_dwdeps.model.project import Finding, Node, Workflow, in_order
from airflow_dwdeps.project.cache_store import Cache
from airflow_dwdeps.project.files.sources import Sources


class MinorEdit(NamedTuple):
    digest: str
    fingerprint: str
    # Each line that the summary had at the last whole load, and where it is now.
    lines: Sequence[tuple[int, int]]

    def moved(self, line: int) -> int:
        return dict(self.lines).get(line, line)

    def can_move(self, finding: Finding, file: str) -> bool:
        """A line in a message cannot be moved, and a finding's line 1 may mean the whole file."""
        if f"{file}:" in finding.message:
            return all(old == new for old, new in self.lines)
        if finding.file != file:
            return True
        return finding.severity == "warning" and (finding.line > 1 or self.moved(1) == 1)


class MajorEditError(Exception):
    """The edit may change what linking finds."""


def minor_edit(
    file: str,
    linked_digest: str,
    stored_options: Any,
    code: Sequence[str],
    sources: Sources,
    cache: Cache,
) -> MinorEdit:
    """Parse the file, and compare it with what was linked. Raises `MajorEditError`.

    `code` has the parts of the node's fingerprint at that time.
    """
    from airflow_dwdeps.project.code_digests import digest_of
    from airflow_dwdeps.project.files.sql import ParseOptions, SqlSummary, load_sql, summary_key

    options = msgspec.convert(stored_options, ParseOptions)
    if not (stored := cache.get(summary_key(linked_digest, options))):
        raise MajorEditError
    old = msgspec.convert(stored, SqlSummary)
    text, new = load_sql({file: options}, sources, cache, 1)[file]
    lines = sorted(set(paired_lines(old, new._replace(code=old.code))))
    # Linking sorts by line, so lines must keep their order, and neither join nor split.
    if not text or any(a[0] == b[0] or a[1] >= b[1] for a, b in pairwise(lines)):
        raise MajorEditError
    parts = set(code).difference(old.code).union(new.code)
    return MinorEdit(sources.digest(file), digest_of(sorted(parts)), lines)


def paired_lines(old: Any, new: Any, field: str = "line") -> Iterator[tuple[int, int]]:
    """Yield each line of a summary with that of another. Raises if they differ in anything else.

    A number is a line if its field is called so, or if it has no field of its own.
    """
    if type(old) is int and type(new) is int and field == "line":
        yield old, new
    elif isinstance(old, list | tuple) and isinstance(new, list | tuple) and len(old) == len(new):
        fields = getattr(old, "_fields", ["line"] * len(old))
        for parts in zip(old, new, fields, strict=True):
            yield from paired_lines(*parts)
    elif old != new:
        raise MajorEditError


def with_minor_edits(workflow: Workflow, edits: Mapping[str, MinorEdit]) -> Workflow:
    if not edits:
        return workflow
    nodes = dict(workflow.nodes)
    for name, node in workflow.nodes.items():
        if node.file in edits:
            nodes[name] = _edited(node, edits[node.file])
        if any(finding.file in edits for finding in node.findings):
            nodes[name] = replace(nodes[name], findings=moved_findings(node.findings, edits))
    return replace(workflow, nodes=nodes)


def moved_findings(
    findings: Iterable[Finding], edits: Mapping[str, MinorEdit]
) -> tuple[Finding, ...]:
    return in_order(
        each._replace(line=edits[each.file].moved(each.line)) if each.file in edits else each
        for each in findings
    )


def _edited(node: Node, edit: MinorEdit) -> Node:
    def moved_name(name: Any) -> Any:
        is_in_sql = name.file == node.file and name.origin is not Origin.DEFAULT
        return name._replace(line=edit.moved(name.line)) if is_in_sql else name

    def moved(value: Any) -> Any:
        return structs.replace(value, line=edit.moved(value.line))

    return replace(
        node,
        fingerprint=edit.fingerprint,
        inputs=tuple(map(moved_name, node.inputs)),
        outputs=tuple(map(moved_name, node.outputs)),
        writes=tuple(map(moved, node.writes)),
        reads=tuple(map(moved, node.reads)),
        drift=node.drift and moved(node.drift),
    )
