"""Follow one script of a project, and find the other files that it names."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from airflow_dwdeps.engines.rendering import SKYNET, shell_arguments
from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.lineage.files import decode_sql
from airflow_dwdeps.project.files.discovery import files_by_name
from airflow_dwdeps.project.files.sources import Sources
from airflow_dwdeps.project.scripts.marks import UNKNOWN, Marks, TooLongError
from airflow_dwdeps.project.scripts.trace import ROOT, FindFile, Found, Trace
from airflow_dwdeps.schedule.parameters import Parameters

_PROBED_ARGUMENTS = 4
_WRITES_A_TABLE = re.compile(r"(?im)^[^#\n]{0,500}?\b(?:insert|merge)\s+(?:into|overwrite)\b")


class ProjectFiles:
    """Finds the file that a script's path means, though the script was written for another host."""

    def __init__(self, root: Path, sources: Sources) -> None:
        self._root, self.sources = root, sources
        self.found: set[str] = set()
        # For each name that was searched for, the files that have it.
        self.searched: dict[str, Sequence[str]] = {}

    def find(self, encoding: str, path: str, folder: str) -> Found | None:
        if file := self._path(path, folder):
            self.found.add(file)
            # A client runs a file whose comments are in another encoding, and Latin-1 reads any.
            for each in (encoding, "latin-1"):
                with suppress(DwdepsError):
                    text = decode_sql(self.sources.read(file), each)
                    return Found(file, text.replace("\r\n", "\n"))
        return None

    def _path(self, path: str, folder: str) -> str | None:
        # A relative path counts from the script's folder, or from one above it.
        parts = folder.split("/") if folder else []
        for start in ("/".join([ROOT, *parts[:length]]) for length in range(len(parts), -1, -1)):
            whole = posixpath.normpath(posixpath.join(start, path))
            file = whole.removeprefix(f"{ROOT}/")
            if file != whole and self.sources.has(file):
                return file
        wanted = posixpath.normpath(path).split("/")[::-1]

        def fit(file: str) -> tuple[int, bool]:
            shared = posixpath.commonprefix([wanted, file.split("/")[::-1]])
            return len(shared), posixpath.dirname(file) == folder

        # Else it is the one file whose path ends most like it.
        self.searched[wanted[0]] = self._by_name.get(wanted[0], ())
        ranked = sorted(self.searched[wanted[0]], key=fit, reverse=True)
        is_clear = len(ranked) == 1 or (ranked and fit(ranked[0]) > fit(ranked[1]))
        return ranked[0] if is_clear else None

    @cached_property
    def _by_name(self) -> Mapping[str, Sequence[str]]:
        return files_by_name(self._root)


def follow(script: Found, find: FindFile, parameters: Parameters | None) -> Trace:
    """Follow a script as its node runs it or, without `parameters`, as a probe."""
    from airflow_dwdeps.project.scripts.python import read_python
    from airflow_dwdeps.project.scripts.shell import read_shell

    marks = Marks()
    trace = Trace(find, marks, is_probe=parameters is None)
    trace.readers = {".sh": read_shell, ".py": read_python}
    values = {str(number + 1): marks.input(str(number + 1)) for number in range(_PROBED_ARGUMENTS)}
    built_in = Parameters(values=tuple(SKYNET.items()))
    try:
        if parameters:
            values = {name: marks.value_of(parameters, name) for name, _ in parameters.values}
            values |= dict.fromkeys(parameters.late, UNKNOWN)
        variables = {name: marks.value_of(built_in, name) for name in SKYNET} | values
        trace.run(script, shell_arguments(values), variables)
    except (TooLongError, RecursionError):
        trace.gap("leads to more steps than can be followed")
    if not (trace.calls or trace.gaps) and (unsent := _WRITES_A_TABLE.search(script.text)):
        trace.line = script.text.count("\n", 0, unsent.end()) + 1
        trace.gap("has SQL that nothing is seen to send")
    return trace
