"""Snapshots: each workflow as the last whole load built it, so that a task can start without one.

A snapshot lists the files that it was built from, with their digests, and is used only while they
are unchanged. The index names the current snapshot of each DAG. It also has a digest of each
folder, for the nodes that an edit to any file could change, such as one that reads an external
table: any file could become that table's writer. While all folders match, the snapshots and the
overview are the whole project.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from airflow_dwdeps.model.project import Finding, Project, Workflow
from airflow_dwdeps.project.cache import codec
from airflow_dwdeps.project.cache.minor_edits import MinorEdit
from airflow_dwdeps.project.cache.tree import Tree, tree_of
from airflow_dwdeps.project.cache_store import (
    CacheFolder,
    CacheFolders,
    code_version,
    digest,
    ignoring_os_errors,
    read,
    seal,
)
from airflow_dwdeps.project.files.discovery import (
    PROJECT_FILE,
    FileRules,
    FolderListing,
    NodeFiles,
    WorkflowFolder,
)
from airflow_dwdeps.project.files.sources import Sources

if TYPE_CHECKING:
    from airflow_dwdeps.project.files.sql import ParseOptions

INDEX = "index"
_SNAPSHOTS = "snapshots"
_SUFFIX = ".snapshot"
_OVERVIEW_SUFFIX = ".overview"
# A writer that was killed leaves its temporary file behind, which is removed at this age.
_ABANDONED_SECONDS = 3600


class Index(NamedTuple):
    """The one file of the cache that is not named by its content."""

    # The names of the snapshots by DAG id, in the project's order, and that of the overview.
    snapshots: Mapping[str, str]
    overview: str
    # The name of the project's folder, if a workflow is named after it.
    root: str | None
    tree: Tree
    # The minor edits since the whole load, by file. The tree includes them.
    edits: Mapping[str, MinorEdit] = {}
    edit_count: int = 0


class Overview(NamedTuple):
    """What a whole load found beside its workflows. A task needs it only after an edit."""

    temp_prefixes: Sequence[str]
    findings: Sequence[Finding]
    digests: dict[str, str]
    # See `Basis.sql_files`. Each has the position of its options in `parse_options`.
    sql_files: Mapping[str, tuple[int, Sequence[str]]]
    parse_options: Sequence[Any]


class Basis(NamedTuple):
    """The files and folders that a whole load saw. The mappings are by DAG id."""

    rules: FileRules
    listings: Sequence[FolderListing]
    folders: Mapping[str, WorkflowFolder]
    producers: Mapping[str, Sequence[tuple[WorkflowFolder, NodeFiles]]]
    # The nodes with an input to which an edit in any file could give another producer.
    open_nodes: Mapping[str, list[str]]
    # By a node's own file, the others that it runs, such as a script or a sync job.
    named_files: Mapping[str, Sequence[str]]
    # See `Tree.searched`.
    searched: Mapping[str, Sequence[str]]
    # The SQL files that may have minor edits, with their options and their fingerprints' parts.
    sql_files: Mapping[str, tuple[ParseOptions, Sequence[str]]]


def save(
    store: CacheFolders, project: Project, basis: Basis, sources: Sources, *, anew: bool
) -> None:
    """Store a whole load. With `anew`, even the files that exist are written."""
    if not store.writable:
        return
    lists = {listing.path: list_digest(listing) for listing in basis.listings}
    tree = tree_of(basis.listings, basis.rules, basis.searched, sources)
    overview = _overview(project, basis, sources)
    overview_name = _name(overview) + _OVERVIEW_SUFFIX
    contents: dict[str, Callable[[], object]] = {}
    snapshots = {}
    for workflow in project.workflows.values():
        built_from = _built_from(workflow, basis, lists, sources)
        name = snapshots[workflow.dag_id] = _name([built_from, workflow]) + _SUFFIX
        contents[name] = partial(_snapshot, built_from, workflow)
    contents[overview_name] = lambda: overview
    named_after_root = any(
        not folder.path and dag_id == folder.name for dag_id, folder in basis.folders.items()
    )
    root = project.root.name if named_after_root else None
    write(store, Index(snapshots, overview_name, root, tree), contents, anew=anew)


def write(
    store: CacheFolders,
    index: Index,
    contents: Mapping[str, Callable[[], object]],
    *,
    anew: bool = False,
) -> None:
    """Give each folder the files that the index names, then the index, and remove unused files.

    A file that another folder has is copied, which is much quicker than encoding its content.
    """
    present = {folder: _file_names(folder) for folder in store.folders}
    names = [*index.snapshots.values(), index.overview]
    for folder in store.writable:
        folder.reserve(_SNAPSHOTS, names)
    for name in names:
        if lacking := [each for each in store.writable if anew or name not in present[each]]:
            holders = [] if anew else [each for each in store.folders if name in present[each]]
            data = read(holders[0].path / name) if holders else b""
            if not data and name in contents:
                data = seal(contents[name](), name)
            for folder in lacking if data else ():
                folder.write(folder.path / name, data)
    for folder in store.writable:
        folder.write_if_changed(folder.checkout / INDEX, seal(index))
        _remove_unused(folder, present[folder].difference(names, folder.reserved(_SNAPSHOTS)))


def _snapshot(built_from: Mapping[str, Any], workflow: Workflow) -> object:
    return built_from, codec.encode(workflow)


def _overview(project: Project, basis: Basis, sources: Sources) -> Overview:
    options = {each.key: each for each, _ in basis.sql_files.values()}
    positions = {key: position for position, key in enumerate(options)}
    return Overview(
        project.temp_prefixes,
        project.findings,
        dict(sorted(sources.digests.items())),
        {file: (positions[each.key], code) for file, (each, code) in basis.sql_files.items()},
        msgspec.to_builtins(list(options.values())),
    )


def _name(content: object) -> str:
    """Return a digest of all that a file will hold. msgspec is far quicker than our own codec."""
    try:
        data = msgspec.json.encode(content)
    except UnicodeEncodeError:
        # A YAML file can spell half of a surrogate pair.
        data = ascii(content).encode()
    return digest(code_version().encode() + data)


def _file_names(folder: CacheFolder) -> set[str]:
    with ignoring_os_errors():
        return set(os.listdir(folder.path))  # noqa: PTH208
    return set()


def _remove_unused(folder: CacheFolder, names: Iterable[str]) -> None:
    for name in names:
        file = folder.path / name
        with ignoring_os_errors():
            if name.endswith((_SUFFIX, _OVERVIEW_SUFFIX)) or (
                name.endswith(".tmp") and file.stat().st_mtime < time.time() - _ABANDONED_SECONDS
            ):
                file.unlink()


def _built_from(
    workflow: Workflow, basis: Basis, lists: Mapping[str, str], sources: Sources
) -> dict[str, Any]:
    """Return the digests of the files and folder listings that decide what a workflow is."""
    own, producers = basis.folders[workflow.dag_id], basis.producers[workflow.dag_id]
    files = {PROJECT_FILE, *own.files}
    folders = {own.path}
    for folder, node in (*((own, node) for node in own.nodes), *producers):
        files.update(node.yaml, [node.file], basis.named_files.get(node.file, ()))
        if folder is not own:
            files.update(folder.files)
            folders.add(node.file[: node.file.rfind("/") + 1])
    # A new workflow.yml or dwdeps.yml in a folder above a file would move it to another workflow.
    above = {path[: i + 1] for path in folders for i, char in enumerate(path) if char == "/"}
    has_errors = bool(workflow.findings) or any(node.errors for node in workflow.nodes.values())
    return {
        "own": [own.path, [[p, each] for p, each in lists.items() if p.startswith(own.path)]],
        "folders": {path: lists[path] for path in sorted({"", *above})},
        "files": {file: sources.digest(file) for file in sorted(files)},
        "has_errors": has_errors,
        "open_nodes": basis.open_nodes[workflow.dag_id],
    }


def list_digest(listing: FolderListing) -> str:
    return digest("/".join([listing.problem or "", *listing.files]).encode())
