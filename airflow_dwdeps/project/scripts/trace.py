"""What the readers of shell and Python have found out about one script so far."""

from __future__ import annotations

import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from airflow_dwdeps.project.scripts.marks import CLOCK, MARK, UNKNOWN, Marks, TooLongError, is_known

# The project's folder, as a script sees it here.
ROOT = "/project-root"
_MAX_STEPS = 200_000
_MAX_TEXT = 5_000_000
_OVERWRITES = re.compile(r"(?i)(?=\b(?:insert\s+overwrite|load\s+data)\s)")
# Stands in a statement that only some branches put into the SQL.
MAYBE = "/* maybe */ "
_REMOVES_ROWS = re.compile(r"(?i)\b(?:delete|truncate|drop)\s")
_NAME = r"""[^\s(;]+"""
_STARTS_LIKE_SQL = re.compile(
    r"(?:\s|--[^\n]*\n|/\*[^*]*\*/|(?:set|use|add)\s[^;]*;)*"
    r"(?:insert\s+(?:into|overwrite|ignore)\s|(?:merge|replace)\s+into\s|delete\s+from\s"
    rf"|(?:create|drop|alter|truncate|repair|msck)\s+(?:\w+\s+){{0,3}}(?:table|view)\s+{_NAME}"
    rf"|update\s+{_NAME}\s+(?:\w+\s+){{0,2}}set\s|load\s+data\s+(?:local\s+)?in(?:path|file)"
    r"|with\s+\w+\s+as\s*\(|select\s[^;]{1,20000}?\sfrom\s)",
    re.IGNORECASE,
)
_WRITES = re.compile(r"(?i)\b(?:insert|merge|load|update|delete)\s|\bas\s+select\b")


class Found(NamedTuple):
    """A file of the project, by its path from the root."""

    path: str
    text: str


# Takes a path as a script has it, and the script's folder.
FindFile = Callable[[str, str], Found | None]


class Call(NamedTuple):
    """SQL that a script sends."""

    sql: str
    # The dialects that the client may speak, the likeliest first. Empty if it may speak any.
    dialects: tuple[str, ...]
    # Of the outermost script.
    line: int
    # The branches that lead to it and may not be taken.
    branches: tuple[int, ...]
    # The script that sends it, which the outermost one may have started.
    script: str
    is_new_session: bool


class Gap(NamedTuple):
    """A place where a script may use tables that we cannot see."""

    line: int
    # Completes "This line ...".
    cause: str
    # The text in which to look for the tables' names.
    text: str = ""


def looks_like_sql(text: str) -> bool:
    return _STARTS_LIKE_SQL.match(text) is not None


def covering_sql(texts: Sequence[str]) -> str | None:
    """Return SQL that does all that any of the texts does, if it proves no more than each alone.

    That is so where branches only add statements to one text, or each overwrite their tables.
    """
    shortest, longest = min(texts, key=len), max(texts, key=len)
    added = longest[len(shortest) :]
    if all(map(longest.startswith, texts)):
        is_whole = looks_like_sql(added) and shortest.rstrip()[-1:] in ("", ";")
        is_safe = is_whole and not _REMOVES_ROWS.search(added)
        return shortest + _OVERWRITES.sub(MAYBE, added) if is_safe else None
    both = _OVERWRITES.sub(MAYBE, "\n;\n".join(texts))
    is_safe = not (_REMOVES_ROWS.search(both) or re.search(r"(?i)\binto\b", both))
    return both if is_safe and all(map(looks_like_sql, texts)) else None


class Trace:
    def __init__(self, find: FindFile, marks: Marks, *, is_probe: bool = False) -> None:
        """A probe gives the script unknown arguments, to learn what it expects."""
        self._find = find
        self.marks = marks
        self.is_probe = is_probe
        self.calls: list[Call] = []
        self.gaps: list[Gap] = []
        # The lines at which it goes on to succeed after a write has failed.
        self.hidden_failures: list[int] = []
        # The lines of the writes that only happen at some times of the clock.
        self.clock_choices: list[int] = []
        # The first line that only Python 2 runs, if the outermost script is such.
        self.python_2_line = 0
        # Whether it looks at an argument that it was not given.
        self.lacks_argument = False
        # The other files that it runs, sources, imports or sends.
        self.files: dict[str, str] = {}
        # The folder, from the root, in which a relative path of the script finds its file.
        self.working_folder: str | None = None
        # Whether it runs a file whose name is unknown, as `hive -f $1` does.
        self.runs_any_file = False
        # Whether a client gets values for the variables of a file.
        self.binds_variables = False
        # Whether it starts a program that is neither a client nor a script of the project.
        self.does_other_work = False
        # The folders into which Sqoop imports, from which other scripts may load tables.
        self.folders_filled: list[str] = []
        # Each variable's values, and the values that each input is compared with.
        self.assigned: dict[str, list[str]] = defaultdict(list)
        # The `strftime` format by which it parses an input.
        self.forms: dict[str, str] = {}
        self.choices: dict[str, list[str]] = defaultdict(list)
        # The files that the script has written, by their paths as it spells them.
        self.written: dict[str, str] = {}
        # Where it is after its `cd`s.
        self.folder = "."
        self.line = 1
        self.branches: tuple[int, ...] = ()
        # The running scripts, the outermost first.
        self.scripts: list[str] = []
        self.readers: Mapping[str, Reader] = {}
        self._steps = 0

    def __getstate__(self) -> dict[str, object]:
        """Another process gets what was found, without the index of the project's files."""
        return {name: value for name, value in vars(self).items() if name != "_find"}

    def step(self, size: int = 0) -> None:
        """Count work, of which handling long texts is more."""
        self._steps += 1 + size // 1000
        if self._steps > _MAX_STEPS or size > _MAX_TEXT:
            raise TooLongError

    @contextmanager
    def branch(self) -> Iterator[None]:
        """Enter code that may not run."""
        self.step()
        before, self.branches = self.branches, (*self.branches, self._steps)
        try:
            yield
        finally:
            self.branches = before

    @contextmanager
    def rehearsal(self) -> Iterator[None]:
        """Forget what the code inside sends. It only shows which variables a loop changes."""
        calls, gaps = len(self.calls), len(self.gaps)
        yield
        del self.calls[calls:], self.gaps[gaps:]

    def send(self, sql: str, dialects: Sequence[str] = (), *, is_new_session: bool = True) -> None:
        self.step(len(sql))
        if re.search(r"\w", sql):
            place = self.line, self.branches, self.scripts[-1]
            self.calls.append(Call(sql, tuple(dialects), *place, is_new_session))
        elif not is_known(sql):
            self.gap("sends SQL that is only known when it runs")

    def has_written(self, since: int) -> bool:
        """Tell whether a call changes rows, apart from so many first ones."""
        return any(_WRITES.search(call.sql) for call in self.calls[since:])

    @contextmanager
    def choice(self, condition: str) -> Iterator[None]:
        """Enter the branches of a condition whose values are in this text."""
        calls = len(self.calls)
        try:
            yield
        finally:
            if self.marks.blurred(condition) == CLOCK and self.has_written(calls):
                self.clock_choices.append(self.calls[calls].line)

    def needed_arguments(self) -> dict[str, int]:
        """Return each argument that a probe always puts into SQL with no default, and its line."""
        choices = (values for name, values in self.assigned.items() if " " in name)
        optional = self.marks.inputs_in("".join(map("".join, choices)))
        return {
            name: call.line
            for call in reversed(self.calls)
            for name in self.marks.inputs_in(call.sql)
            if name.isdigit() and name not in optional and not call.branches
        }

    def note_alternatives(self, values: Sequence[str]) -> None:
        """Note values of which the script takes one, such as an argument and its default."""
        self.assigned[f"alternatives {len(self.assigned)}"] += values

    def gap(self, cause: str, text: str = "") -> None:
        self.gaps.append(Gap(self.line, cause, text))

    def open(self, path: str, *, is_needed: bool = False) -> Found | None:
        """Return the file that a path means. With `is_needed`, a missing one is a gap."""
        self.step(10_000)
        name = posixpath.basename(path)
        if not MARK.match(path) and not path.startswith("~"):
            path = posixpath.join(self.folder, path)
        found = self._find(path, posixpath.dirname(self.scripts[0])) if is_known(name) else None
        if found:
            self.files[found.path] = found.text
            relative = posixpath.normpath(path)
            if not path.startswith(("/", "~")) and is_known(path):
                self.working_folder = posixpath.dirname(self.scripts[0])
                if f"/{found.path}".endswith(f"/{relative}"):
                    self.working_folder = found.path.removesuffix(relative).rstrip("/")
        elif is_needed:
            self.runs_any_file |= not (name and is_known(name)) or "*" in name
            shown = MARK.sub("*", name) or "a file"
            self.gap(f"runs {shown}, which is no readable file of the project")
        return found

    def open_module(self, name: str) -> Found | None:
        """Return the project's file for a Python import, unless a library has that name."""
        if name.partition(".")[0] in {*sys.stdlib_module_names, "odps", "pyspark", "pandas"}:
            return None
        self.step(10_000)
        found = self._find(f"{name.replace('.', '/')}.py", posixpath.dirname(self.scripts[-1]))
        self.files.update([found] if found else [])
        return found

    def read(self, path: str, *, is_needed: bool = False) -> str:
        if path in self.written:
            return self.written[path]
        found = self.open(path, is_needed=is_needed)
        return found.text if found else "" if is_needed else UNKNOWN

    def run(self, script: Found, arguments: Sequence[str], variables: Mapping[str, str]) -> None:
        """Follow a script in a process of its own."""
        if script.path in self.scripts:
            self.gap(f"runs {posixpath.basename(script.path)} from within itself")
            return
        self.scripts.append(script.path)
        try:
            ending = ".py" if script.path.lower().endswith(".py") else ".sh"
            self.readers[ending](self, script, arguments, variables)
        finally:
            self.scripts.pop()


Reader = Callable[[Trace, Found, Sequence[str], Mapping[str, str]], None]
