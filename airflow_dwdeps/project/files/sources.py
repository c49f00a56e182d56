"""Reading a project's files, and remembering what was read."""

from __future__ import annotations

import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.project.cache_store import digest, reason

# The readers of SQL and YAML have lower limits of their own; this one guards the memory.
MAX_BYTES = 50_000_000


def printable(name: str) -> str:
    """Escape the bytes of a file's name that are not UTF-8, which Airflow could not store."""
    return name if name.isascii() else name.encode(errors="backslashreplace").decode()


def on_disk(root: Path, path: str) -> str:
    """Return the system's path for a printable one.

    It is plain text, as `pathlib` would double the time for 10,000 files.
    """
    if "\\" in path:
        path = re.sub(r"\\u(dc[89a-f][0-9a-f])", lambda match: chr(int(match[1], 16)), path)
    return f"{root}{os.sep}{path}"


class Sources:
    """The files under a root, by POSIX paths from it.

    A load reads each file once, so its result and `digests` describe the same bytes even while
    somebody edits.
    """

    def __init__(self, root: Path, *, kept: dict[str, bytes] | None = None) -> None:
        self._root = root
        # The digest of each file's bytes, or why it has none.
        self.digests: dict[str, str] = {}
        # The paths at which `has` found nothing.
        self.absent: set[str] = set()
        # If given, the bytes that were read before, to which it adds.
        self.kept = kept

    def read(self, file: str) -> bytes:
        data = self.kept.get(file) if self.kept else None
        if data is None:
            try:
                data = self._read(file)
            except DwdepsError as error:
                self.digests[file] = error.cause
                raise
        elif file in self.digests:
            return data
        self.digests[file] = digest(data)
        if self.kept is not None:
            self.kept[file] = data
        return data

    def has(self, file: str) -> bool:
        """Tell whether there is content behind the name, as there is not behind a dead link."""
        if not (is_there := os.path.isfile(on_disk(self._root, file))):  # noqa: PTH113
            self.absent.add(file)
        return is_there

    def digest(self, file: str) -> str:
        if file not in self.digests:
            with suppress(DwdepsError):
                self.read(file)
        return self.digests[file]

    def _read(self, file: str) -> bytes:
        try:
            # Opening a named pipe would otherwise block.
            with open(on_disk(self._root, file), "rb", buffering=0, opener=_open_at_once) as stream:
                status = os.fstat(stream.fileno())
                if not stat.S_ISREG(status.st_mode):
                    raise DwdepsError("This is not a regular file", "Remove it, or ignore it.")
                if status.st_size > MAX_BYTES:
                    raise DwdepsError(
                        f"The file is larger than {MAX_BYTES:,} bytes",
                        "Split it, or list it under `ignore` in dwdeps.yml.",
                    )
                return stream.readall()
        except OSError as error:
            raise DwdepsError(
                f"The file cannot be read: {reason(error)}",
                "Check its permissions and, if it is a link, its target.",
            ) from None


def _open_at_once(path: str, flags: int) -> int:
    return os.open(path, flags | getattr(os, "O_NONBLOCK", 0))
