"""Take a workflow or the whole project from the snapshots, if they fit today's files."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.lineage.files import decode_sql
from airflow_dwdeps.model.project import WAIT_SUFFIX, Project, Workflow
from airflow_dwdeps.project.cache import codec, snapshots, tree
from airflow_dwdeps.project.cache.minor_edits import (
    MajorEditError,
    minor_edit,
    moved_findings,
    with_minor_edits,
)
from airflow_dwdeps.project.cache.snapshots import INDEX, Index, Overview, list_digest
from airflow_dwdeps.project.cache_store import Cache, CacheFolders, read, seal, unseal
from airflow_dwdeps.project.files.discovery import list_folder, walk
from airflow_dwdeps.project.files.sources import Sources

# After this many, a whole load empties the index's list of them, and tidies the cache.
_MAX_MINOR_EDITS = 50


class StaleError(Exception):
    """No snapshot matches today's files, so the whole project must be loaded."""


class DamagedError(StaleError):
    """The index or a snapshot is damaged, so all are written again, even those that exist."""


class SnapshotReader:
    """It looks at each file once, so use a new one to see later edits."""

    def __init__(self, store: CacheFolders, root: Path) -> None:
        self._store, self._root = store, root
        self.sources = Sources(root, kept={})
        stored = [read(folder.checkout / INDEX) for folder in store.folders]
        # A new checkout borrows the index of the last one, which counts only if all files match.
        others = (each for folder in store.folders for each in folder.other_checkouts())
        self._lender = None if any(stored) else next(filter(_has_index, others), None)
        if self._lender:
            stored = [read(self._lender / INDEX)]
        indexes = [
            msgspec.convert(each, Index) for each in map(unseal, dict.fromkeys(stored)) if each
        ]
        self._is_damaged = any(stored) and not (indexes or self._lender)
        self._indexes = [index for index in indexes if index.root in (None, root.name)]
        # By an index's position, the answer of `tree.edited_folders`.
        self._edited: dict[int, tree.Folders | None] = {}
        for folder in store.folders:
            folder.mark_used()

    @cached_property
    def cache(self) -> Cache:
        return Cache(self._store)

    def project(self) -> Project:
        """Return what a whole load would. Raises `StaleError`."""
        # All the SQL is needed anyway, so this compares the contents, and not the stamps.
        for position, index in enumerate(self._indexes):
            self._edited[position] = tree.edited_folders(self._root, index.tree, self.sources)
        for position, index in self._candidates():
            # A whole load fills each folder that lacks its results.
            is_stored = all((each.path / index.overview).exists() for each in self._store.writable)
            if is_stored and self._matches_all_files(position):
                overview = msgspec.convert(self._unsealed(index.overview), Overview)
                stored = map(self._unsealed, index.snapshots.values())
                workflows = [self._decoded(rows, index, with_sql=True) for _, rows in stored]
                findings = moved_findings(overview.findings, index.edits)
                self._write(index)
                return Project.of(self._root, tuple(overview.temp_prefixes), workflows, findings)
        raise StaleError

    def load(
        self, dag_id: str, *, with_sql: bool = True, task_id: str | None = None
    ) -> Workflow | None:
        """Return the workflow, or None if the project has no such DAG. Raises `StaleError`.

        With `task_id`, another node of the workflow may lack a producer that an edit has given it.
        """
        # If the two folders disagree, either may be the newer, so all files must match its index.
        is_disputed = len({index.snapshots.get(dag_id) for index in self._indexes}) > 1
        for position, index in self._candidates():
            if is_disputed and not self._matches_all_files(position):
                continue
            if (name := index.snapshots.get(dag_id)) is None:
                if self._matches_all_files(position):
                    return None
                continue
            built_from, rows = self._unsealed(name)
            if _depends_on_all_files(built_from, task_id) and not self._matches_all_files(position):
                continue
            # The SQL must be that of the very bytes whose digests were compared.
            is_known = not with_sql and self._edited.get(position) == {}
            if is_known or self._is_unchanged(built_from, index):
                return self._decoded(rows, index, with_sql=with_sql)
        raise StaleError

    def _candidates(self) -> Iterator[tuple[int, Index]]:
        """Yield each index with its position, and then again each that takes up minor edits."""
        if self._is_damaged:
            raise DamagedError
        if not self._lender:
            yield from enumerate(self._indexes)
        for position, index in enumerate(self._indexes):
            folders = self._edited_folders(position)
            if folders is None or not (folders or self._lender):
                continue
            try:
                renewed = self._with_edits(index, folders)
            except MajorEditError:
                continue
            self._indexes[position], self._edited[position] = renewed, {}
            if self._lender:
                self.cache.take_over(self._lender)
                snapshots.write(self._store, renewed, {})
                self._lender = None
            self._write(renewed)
            yield position, renewed

    def _with_edits(self, index: Index, folders: tree.Folders) -> Index:
        """Return the index for today's files in these folders. Raises `MajorEditError`."""
        if not (stored := self._stored(index.overview)):
            raise MajorEditError
        overview = msgspec.convert(stored, Overview)
        edits, digests = dict(index.edits), dict(index.tree.digests)
        known = overview.digests | {file: edit.digest for file, edit in edits.items()}
        files = []
        for path, names in folders.items():
            if tree.folder_digest(path, names, lambda file: known.get(file, "")) != digests[path]:
                # A file was added or removed.
                raise MajorEditError
            digests[path] = tree.folder_digest(path, names, self.sources.digest)
            paths = (path + name for name in names)
            files += [file for file in paths if self.sources.digest(file) != known.get(file)]
        count = index.edit_count + len(files)
        if count > _MAX_MINOR_EDITS or any(file not in overview.sql_files for file in files):
            raise MajorEditError
        for file in files:
            options, code = overview.sql_files[file]
            linked = overview.digests[file], overview.parse_options[options], code
            edits[file] = minor_edit(file, *linked, self.sources, self.cache)
            if not all(edits[file].can_move(finding, file) for finding in overview.findings):
                raise MajorEditError
        renewed = index.tree._replace(digests=digests)
        return index._replace(tree=renewed, edits=edits, edit_count=count)

    def _write(self, index: Index) -> None:
        for folder in self._store.writable:
            folder.write_if_changed(folder.checkout / INDEX, seal(index))

    def _stored(self, name: str) -> Any:
        copies = (unseal(read(each.path / name), name) for each in self._store.folders)
        return next(filter(None, copies), None)

    def _unsealed(self, name: str) -> Any:
        if not (value := self._stored(name)):
            raise DamagedError
        return value

    def _matches_all_files(self, position: int) -> bool:
        return self._edited_folders(position) == {}

    def _edited_folders(self, position: int) -> tree.Folders | None:
        if position not in self._edited:
            saved, sources = self._indexes[position].tree, Sources(self._root)
            self._edited[position] = tree.edited_folders(self._root, saved, sources, self._store)
        return self._edited[position]

    def _is_unchanged(self, built_from: Mapping[str, Any], index: Index) -> bool:
        root, rules, edits = self._root, index.tree.rules, index.edits
        own, lists = built_from["own"]
        return (
            all(
                self.sources.digest(file) == (edits[file].digest if file in edits else linked)
                for file, linked in built_from["files"].items()
            )
            and [[each.path, list_digest(each)] for each in walk(root, rules, own)] == lists
            and all(
                list_digest(list_folder(root, path, rules)) == linked
                for path, linked in built_from["folders"].items()
            )
        )

    def _decoded(self, rows: list[list[Any]], index: Index, *, with_sql: bool) -> Workflow:
        workflow = codec.decode(rows, self._sql if with_sql else lambda *_: None)
        return with_minor_edits(workflow, index.edits)

    def _sql(self, file: str, encoding: str) -> str | None:
        with suppress(DwdepsError):
            return decode_sql(self.sources.read(file), encoding)
        return None


def _has_index(checkout: Path) -> bool:
    return bool(read(checkout / INDEX))


def _depends_on_all_files(built_from: Mapping[str, Any], task_id: str | None) -> bool:
    """Tell whether an edit anywhere could mend an error, or give this or any task a producer."""
    return built_from["has_errors"] or any(
        task_id in (None, node, node + WAIT_SUFFIX) for node in built_from["open_nodes"]
    )
