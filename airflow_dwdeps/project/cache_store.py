"""The cache's folders, and the log of what was parsed from each file, as checksummed JSON.

Keys are digests of content, so no entry can be out of date, and checkouts can share entries.
An entry that is missing or damaged is computed again.
"""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from hashlib import sha256
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zlib import crc32

from airflow_dwdeps.lineage.version import parser_version
from airflow_dwdeps.schedule.cron import airflow_follows_the_clock

FOLDER = ".dwdeps"
FOLDER_VARIABLE = "DWDEPS_CACHE_DIR"
_LOG = "files.log"
_DIGEST_SIZE = 32
_CHECKSUM_SIZE = 8
# The log is rewritten once its unused lines exceed both this number and half of the used ones.
_SLACK = 100
# Or once they take this many bytes more than the used ones: a line may describe a whole project.
_SLACK_BYTES = 1_000_000
# So many entries that are quick to work out are written together.
_BATCH = 200
# A shared folder keeps the entries of this many checkouts: those that were loaded last.
_CHECKOUTS = 16
_COMMIT_HASH = re.compile("[0-9a-f]{40,64}")
_CODE = (
    "errors.py",
    "graphs.py",
    "progress.py",
    "engines/**/*.py",
    "model/**/*.py",
    "project/**/*.py",
    "schedule/**/*.py",
)


def digest(data: bytes) -> str:
    return sha256(data).hexdigest()[:_DIGEST_SIZE]


def cached_code() -> list[Path]:
    """Return the source files, apart from lineage's, that decide what a load stores."""
    package = Path(__file__).parents[1]
    return sorted(file for pattern in _CODE for file in package.glob(pattern))


@cache
def code_version() -> str:
    """Return a digest of all the code whose results are cached."""
    libraries = f"{parser_version()} {airflow_follows_the_clock()}".encode()
    return digest(b"".join([libraries, *(file.read_bytes() for file in cached_code())]))


def reason(error: OSError) -> str:
    """Return the operating system's message for an error.

    A `TimeoutError` from a signal handler, such as Airflow's import timeout, is an `OSError` too.
    It has no error number, and is raised again so that it still stops the load.
    """
    if error.errno is None:
        raise error
    return os.strerror(error.errno)


@contextmanager
def ignoring_os_errors() -> Iterator[None]:
    """Ignore errors of the file system, since a cache that cannot be used only costs time."""
    try:
        yield
    except OSError as error:
        reason(error)


def seal(value: object, key: str = "") -> bytes:
    """Return one line of JSON with a checksum, which also covers the version of the code."""
    body = json.dumps(value, separators=(",", ":")).encode()
    return key.encode() + _checksum(key, body) + body


def unseal(line: bytes, key: str = "") -> Any:
    """Return the value of a sealed line, or None if it is damaged or from another version."""
    return json.loads(line[len(key) + _CHECKSUM_SIZE :].decode()) if _is_whole(line, key) else None


def _is_whole(line: bytes, key: str) -> bool:
    start = len(key) + _CHECKSUM_SIZE
    return line[len(key) : start] == _checksum(key, line[start:])


def _checksum(key: str, body: bytes) -> bytes:
    return b"%08x" % crc32(body, crc32((code_version() + key).encode()))


class CacheFolder:
    """One folder of the cache.

    `path` holds the entries that are named by their content. `checkout` holds the files that
    describe one copy of one project, such as its index. In `.dwdeps/` the two are the same.
    """

    def __init__(self, path: Path, checkout: Path | None = None) -> None:
        self.path = path
        self.checkout = checkout or path

    def create(self) -> bool:
        """Create the folder if it is missing, and tell whether it can be written."""
        with ignoring_os_errors():
            if not self.path.is_dir():
                self.path.mkdir(parents=True, exist_ok=True)
                (self.path / ".gitignore").write_text("*\n")
            self.checkout.mkdir(parents=True, exist_ok=True)
            return os.access(self.path, os.W_OK)
        return False

    def write(self, file: Path, data: bytes) -> None:
        """Replace a file of this folder in one step, so that no reader sees a part of it."""
        draft = self.path / f"{os.urandom(8).hex()}.tmp"
        with ignoring_os_errors():
            try:
                draft.write_bytes(data)
                draft.replace(file)
            finally:
                draft.unlink(missing_ok=True)

    def write_if_changed(self, file: Path, data: bytes) -> None:
        if read(file) != data:
            self.write(file, data)

    def mark_used(self) -> None:
        """Make this checkout the last one that a shared folder forgets."""
        if self.checkout != self.path:
            with ignoring_os_errors():
                os.utime(self.checkout)

    def reserve(self, kind: str, names: Iterable[str]) -> None:
        """List the entries that this checkout uses, so that no other checkout removes them."""
        if self.checkout != self.path:
            self.write_if_changed(self.checkout / f"{kind}.used", "\n".join(names).encode())
            self.mark_used()

    def reserved(self, kind: str) -> set[str]:
        """Return the entries that the recent checkouts use, and forget the older checkouts."""
        if self.checkout == self.path:
            return set()
        newest_first = self._checkouts()
        for checkout in newest_first[_CHECKOUTS:]:
            shutil.rmtree(checkout, ignore_errors=True)
        lists = [read(checkout / f"{kind}.used") for checkout in newest_first[:_CHECKOUTS]]
        return set(b"\n".join(lists).decode("latin-1").split())

    def other_checkouts(self) -> list[Path]:
        """Return those that share this folder, the one that was used last first."""
        checkouts = self._checkouts() if self.checkout != self.path else []
        return [each for each in checkouts if each != self.checkout]

    def _checkouts(self) -> list[Path]:
        last_used = {}
        for checkout in self.checkout.parent.glob("*"):
            with ignoring_os_errors():
                last_used[checkout] = checkout.stat().st_mtime_ns
        return sorted(last_used, key=last_used.__getitem__, reverse=True)


def read(file: Path) -> bytes:
    """Return a file's content, or nothing if it cannot be read."""
    with ignoring_os_errors():
        return file.read_bytes()
    return b""


class CacheFolders:
    """The two folders that hold a project's cache. Both are always read.

    `.dwdeps/` travels with the project to other machines. The shared folder stays on this machine,
    and serves every checkout whose root has the same name. Git DAG bundles and git-sync check each
    commit out at a new path, where `.dwdeps/` starts empty. So with `share`, both folders are
    written. Without it, or with `DWDEPS_CACHE_DIR`, only the first that allows it is.
    """

    def __init__(self, root: Path, *, share: bool = False, shipped_only: bool = False) -> None:
        shipped = CacheFolder(root / FOLDER)
        chosen = os.environ.get(FOLDER_VARIABLE)
        self._write_both = share and not chosen
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
        # A project at the top of its repository has a root that is named after the commit.
        name = "_commit" if _COMMIT_HASH.fullmatch(root.name) else root.name
        path = Path(chosen or Path(home, "dwdeps"), name)
        shared = CacheFolder(path, path / "checkouts" / digest(os.fsencode(root)))
        self.folders = [shared, shipped] if chosen else [shipped, shared]
        if shipped_only or not (chosen or path.is_absolute()):
            self.folders = [shipped]

    @cached_property
    def writable(self) -> list[CacheFolder]:
        usable = (folder for folder in self.folders if folder.create())
        return list(usable if self._write_both else islice(usable, 1))


class Cache:
    """An append-only log with one line for each file's content.

    A slow entry is written as soon as it is known, so a killed load keeps its progress. It is
    written in one call, so the lines of several writers do not mix.
    """

    def __init__(self, store: CacheFolders | None) -> None:
        self._store = store
        self._logs = {
            folder: list(filter(None, read(folder.path / _LOG).splitlines()))
            for folder in (store.folders if store else ())
        }
        self._lines: dict[str, list[bytes]] = {}
        for line in dict.fromkeys(chain(*self._logs.values())):
            self._lines.setdefault(_key(line), []).append(line)
        self._used: dict[str, bytes] = {}
        self._unwritten: list[bytes] = []
        self._grown: set[CacheFolder] = set()

    def get(self, key: str) -> Any:
        for line in self._lines.get(key, ()):
            if (value := unseal(line, key)) is not None:
                self._used[key] = line
                return value
        return None

    def keep(self, keys: Iterable[str]) -> None:
        """Count these entries as used, since a later load will need them."""
        for key in keys:
            for line in self._lines.get(key, ()):
                if _is_whole(line, key):
                    self._used[key] = line

    def take_over(self, checkout: Path) -> None:
        """Keep the entries of another checkout, as if this one had been loaded whole."""
        self.keep(read(checkout / f"{_LOG}.used").decode("latin-1").split())
        self.close()

    def put(self, key: str, value: object, *, is_quick: bool = False) -> None:
        line = self._used[key] = seal(value, key)
        self._lines.setdefault(key, []).append(line)
        self._unwritten.append(line)
        if not is_quick or len(self._unwritten) >= _BATCH:
            for folder in self._store.writable[:1] if self._store else ():
                self._append(folder, self._unwritten)
            self._unwritten = []

    def close(self, *, tidy: bool = False) -> None:
        """After a whole load, add to each log the lines that it lacks, and drop unused lines.

        They are dropped once there are many, or with `tidy` always.
        """
        used = set(self._used.values())
        for folder in self._store.writable if self._store else ():
            log = self._logs[folder]
            folder.reserve(_LOG, self._used)
            if lacking := used.difference(log):
                self._append(folder, sorted(lacking))
            if tidy or (folder in self._grown and _has_many_unused(log, used)):
                reserved = folder.reserved(_LOG)
                kept = {key: line for line in log if (key := _key(line)) in reserved} | self._used
                if tidy or _has_many_unused(log, kept.values()):
                    folder.write(folder.path / _LOG, b"\n".join(sorted(kept.values())))

    def _append(self, folder: CacheFolder, lines: list[bytes]) -> None:
        self._logs[folder] += lines
        self._grown.add(folder)
        with ignoring_os_errors(), (folder.path / _LOG).open("ab", buffering=0) as log:
            # The line end comes first, in case the last writer died in the middle of its line.
            log.write(b"\n" + b"\n".join(lines))


def _key(line: bytes) -> str:
    return line[:_DIGEST_SIZE].decode("latin-1")


def _has_many_unused(log: list[bytes], used: Collection[bytes]) -> bool:
    size, needed = sum(map(len, log)), sum(map(len, used))
    return len(log) - len(used) > max(_SLACK, len(used) // 2) or size > 2 * needed + _SLACK_BYTES
