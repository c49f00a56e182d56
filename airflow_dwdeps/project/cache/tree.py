"""Tell quickly in which folders of a project a file was edited since its last whole load.

A workflow that reads an external table needs this at every task start, since any file could have
become that table's writer.
"""

from __future__ import annotations

import marshal
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from airflow_dwdeps.project.cache_store import (
    CacheFolders,
    digest,
    ignoring_os_errors,
    read,
)
from airflow_dwdeps.project.files.discovery import (
    FileRules,
    FolderListing,
    files_by_name,
    ignorer,
    node_files,
    walk,
)
from airflow_dwdeps.project.files.sources import Sources, on_disk

_STAMPS = "stamps"
# File times are coarse, so a file that changed this recently could change again unnoticed.
_SETTLING_NS = 2_000_000_000

# For some folders, the names of the files that a load may read.
Folders = Mapping[str, Sequence[str]]


class Tree(NamedTuple):
    """All that a whole load has seen of the project's folder."""

    rules: FileRules
    # The files that it read and no listing has, such as sync jobs. They count as the root's own.
    named: Sequence[str]
    # The paths at which it found no file, and for each name that it searched for, what it found.
    absent: Sequence[str]
    searched: Mapping[str, Sequence[str]]
    # For each folder, a digest of its files' names and contents.
    digests: Mapping[str, str]


def tree_of(
    listings: Sequence[FolderListing],
    rules: FileRules,
    searched: Mapping[str, Sequence[str]],
    sources: Sources,
) -> Tree:
    listed = {path + name for path, names in _files(listings, rules, ()) for name in names}
    named = sorted(sources.digests.keys() - listed)
    folders = _files(listings, rules, named)
    digests = {path: folder_digest(path, names, sources.digest) for path, names in folders}
    return Tree(rules, named, sorted(sources.absent), searched, digests)


def edited_folders(
    root: Path, saved: Tree, sources: Sources, store: CacheFolders | None = None
) -> Folders | None:
    """Return the folders in which a file was changed, added or removed. None if more has changed.

    Once a folder's contents have matched, a stamp in `store` records its files' times and sizes.
    While these stay the same, its files are not read again.
    """
    settled = time.time_ns() - _SETTLING_NS
    stored = [read(each.checkout / _STAMPS) for each in store.folders] if store else []
    known, stamps, edited = set(b"\n".join(stored).split()), set(), {}
    folders = dict(_files(walk(root, saved.rules), saved.rules, saved.named))
    if folders.keys() != saved.digests.keys() or not _finds_the_same(root, saved, sources):
        return None
    for path, names in folders.items():
        statuses = _statuses(on_disk(root, path), names) if store else []
        stamp = digest(marshal.dumps([saved.digests[path], path, names, statuses], 2)).encode()
        if stamp not in known and folder_digest(path, names, sources.digest) != saved.digests[path]:
            edited[path] = names
        elif statuses and (stamp in known or max(changed for changed, *_ in statuses) < settled):
            stamps.add(stamp)
    if store and stamps - known:
        for folder in store.writable[-1:]:
            folder.write(folder.checkout / _STAMPS, b"\n".join(stamps))
    return edited


def _finds_the_same(root: Path, saved: Tree, sources: Sources) -> bool:
    """Tell whether the paths in scripts still lead to the same files."""
    by_name = files_by_name(root) if saved.searched else {}
    return not any(map(sources.has, saved.absent)) and all(
        by_name.get(name, []) == list(files) for name, files in saved.searched.items()
    )


def _files(
    listings: Iterable[FolderListing], rules: FileRules, named: Sequence[str]
) -> Iterator[tuple[str, list[str]]]:
    """Yield each folder's files that a load may read. One that cannot be listed has the name ''."""
    ignored = ignorer(rules.ignore)
    for listing in listings:
        path = listing.path
        jobs = [name for name in listing.job_files if not ignored(path + name)]
        names = [""] if listing.problem else listing.files + jobs
        if rules.ignore and any(ignored(path + name) for name in names):
            # Whether a YAML file is read depends on the SQL file beside it.
            unread = (node for node in node_files(listing, rules) if ignored(node.file))
            files = {file for node in unread for file in (node.file, *node.yaml)}
            names = [name for name in names if path + name not in files]
        if names := names if path else [*names, *named]:
            yield path, names


def folder_digest(path: str, names: Iterable[str], digest_of: Callable[[str], str]) -> str:
    return digest("\n".join([f"{name}/{digest_of(path + name)}" for name in names]).encode())


def _statuses(folder: str, names: Iterable[str]) -> list[tuple[int, int, int, int]]:
    """Return for each file the numbers that change when it does, or none if one is unreadable."""
    with ignoring_os_errors():
        found = (os.stat(folder + name) for name in names)  # noqa: PTH116
        return [(each.st_ctime_ns, each.st_mtime_ns, each.st_size, each.st_ino) for each in found]
    return []
