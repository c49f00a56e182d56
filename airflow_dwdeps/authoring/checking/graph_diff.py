"""What a change to a project does to its graph."""

from __future__ import annotations

import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from airflow_dwdeps.lineage.model import Origin
from airflow_dwdeps.model.project import Code, Finding, Input, Node, Project
from airflow_dwdeps.project.analysis.promises import promises_resting_on
from airflow_dwdeps.project.cache_store import FOLDER
from airflow_dwdeps.project.edges import Edge, edges, node_graph


@dataclass(frozen=True, slots=True)
class Changes:
    added: tuple[Edge, ...]
    removed: tuple[Edge, ...]
    # The nodes whose upstreams changed, and all nodes downstream of them.
    affected: tuple[str, ...]
    # The promised nodes that depend on a changed edge, each with its `ready_by`.
    promises: Mapping[str, str]


@contextmanager
def scratch_root(root: Path) -> Iterator[Path]:
    """Yield a folder for another version of the project, with its name and a copy of its cache."""
    with TemporaryDirectory(prefix="dwdeps-") as parent:
        # Keep the name, since a workflow.yml in the root is named after the root folder.
        scratch = Path(parent, root.name or "root")
        scratch.mkdir()
        with suppress(OSError):
            shutil.copytree(root / FOLDER, scratch / FOLDER, copy_function=shutil.copyfile)
        yield scratch


def compare(before: Project | None, after: Project) -> Changes:
    old, new = set(edges(before) if before else ()), edges(after)
    added, removed = sorted(set(new) - old), sorted(old - set(new))
    rewired = {edge.downstream for edge in (*added, *removed)} & after.nodes.keys()
    affected = node_graph(after).downstream(rewired)
    touched = promises_resting_on(after)(rewired)
    promises = {name: str(after.nodes[name].promise) for name in touched}
    return Changes(tuple(added), tuple(removed), tuple(sorted(affected)), promises)


def outputs_in_use(before: Project, after: Project) -> list[Finding]:
    """Return a finding for each output that is gone, and that a node still asks for.

    That includes a table that matches an `external` pattern, as its readers would stop waiting
    without any error.
    """
    remaining = {output.name for node in after.nodes.values() for output in node.outputs}
    asking = defaultdict(list)
    for node in after.nodes.values():
        for entry in node.inputs:
            asking[entry.name.lower()].append((node.id, entry))
    waited = {(edge.upstream, edge.downstream) for edge in edges(before)}
    findings = []
    for old in before.nodes.values():
        new = after.nodes.get(old.id)
        if new and any(f.code in (Code.SQL_ERROR, Code.CONFIG_ERROR) for f in new.findings):
            # A broken node's outputs are unknown, and its own error already blocks its readers.
            continue
        names = [output.name for output in old.outputs]
        if not new:
            # The names by which an input `node: ...` may refer to it.
            names += [old.id.lower(), old.name.lower(), old.output_id]
        for name in dict.fromkeys(names):
            if new and _only_name_is_left(old, new, name):
                readers = [(r, entry) for r, entry in asking[name] if entry.origin is Origin.PARSED]
            else:
                # An output that still exists is lost too if its workflow no longer has a schedule,
                # since readers then treat it as external.
                readers = [
                    (reader, entry)
                    for reader, entry in asking[name]
                    if not entry.needs
                    and (name not in remaining or (entry.external and (old.id, reader) in waited))
                ]
            if readers:
                findings.append(_in_use(old, new, name, readers))
    return findings


def _only_name_is_left(old: Node, new: Node, name: str) -> bool:
    """Tell whether a node such as `orders.sql` has stopped writing the table `orders`.

    Its name is still an output, so the edges remain, but nothing updates the table any more.
    """
    was, now = ({each.name for each in node.outputs if each.is_table} for node in (old, new))
    is_named = any(output.name == name for output in new.outputs)
    has_mismatch = any(finding.code is Code.LINEAGE_MISMATCH for finding in new.findings)
    all_seen = new.is_sql and new.auto_parse and not has_mismatch
    return is_named and name in was - now and (all_seen or bool(now - was))


def _in_use(old: Node, new: Node | None, name: str, readers: list[tuple[str, Input]]) -> Finding:
    ids = list(dict.fromkeys(reader for reader, _ in readers))
    message = (
        f"{old.id} no longer makes {name}, which {', '.join(ids)} still "
        f"{'reads' if len(ids) == 1 else 'read'}. Keep the output, or change its readers too."
    )
    first = readers[0][1]
    file, line = (new.file, 1) if new else (first.file, first.line)
    return Finding(Code.OUTPUT_IN_USE, file, line, message)
