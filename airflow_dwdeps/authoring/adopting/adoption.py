"""What `init` is asked for, and what it has found and done."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from airflow_dwdeps.authoring.adopting.sql_files import SqlFileReader
from airflow_dwdeps.errors import first_few


@dataclass(frozen=True, slots=True)
class Choices:
    """The options of `dwdeps init`. If `reader` lacks a dialect or project, it is guessed."""

    reader: SqlFileReader
    conn_id: str
    schedule: str
    timezone: str
    one_workflow: bool


@dataclass(slots=True)
class Adoption:
    """What `init` wrote, and what needs a review. The mappings give each entry's comment."""

    created: list[str] = field(default_factory=list)
    guessed_dialect: str | None = None
    guessed_project: str | None = None
    aliases: dict[str, str] = field(default_factory=dict)
    extensions: list[str] = field(default_factory=list)
    external: dict[str, str] = field(default_factory=dict)
    # Tables that no node is known to write, but that a script or a file with an error might, or
    # that a node may write under another spelling. Their readers stay in error. The keys are
    # their entries, as YAML.
    maybe_external: dict[str, str] = field(default_factory=dict)
    shared: dict[str, str] = field(default_factory=dict)
    definitions: dict[str, str] = field(default_factory=dict)
    ignored: dict[str, str] = field(default_factory=dict)
    # The YAML files of the scripts that do not show in which form they take their date.
    guessed_dates: list[str] = field(default_factory=list)
    unassigned: list[str] = field(default_factory=list)
    # For each external table, a table of the project with the same last part of its name.
    namesakes: dict[str, str] = field(default_factory=dict)
    naming_fix: str | None = None


def few_files(files: Sequence[str]) -> str:
    names = [PurePosixPath(file).name for file in files]
    shown = names if len(set(names)) == len(names) else files
    return _printable(first_few(shown, 2))


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else "?" for char in text)
