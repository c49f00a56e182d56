"""An entry of `environments`: where nodes write when they are only tried."""

from __future__ import annotations

import json
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.schedule.parameters import Parameters

VARIABLE = "DWDEPS_ENV"
# The DAGs of an environment have this tag, followed by its name.
TAG_PREFIX = "dwdeps-env:"


@dataclass(frozen=True, slots=True, eq=False)
class Environment:
    name: str
    conn_id: str | None = None
    parameters: Mapping[str, str] = field(default_factory=dict)
    # For a project, database or schema of production, the one that takes its writes.
    write_to: Mapping[str, str] = field(default_factory=dict)
    # Patterns of the files of nodes that pass without running, and of those that run unchecked.
    dry: Sequence[str] = ()
    trust: Sequence[str] = ()
    # The tables that the chosen nodes write, and so read from there, such as `shop_dev.orders`:
    # those known from the start, and those that redirecting their SQL has shown so far.
    known_tables: Container[str] = ()
    seen_tables: set[str] = field(default_factory=set)
    # Set on a node that nothing but `parameters` keeps from production: those that it has there.
    production_parameters: Parameters | None = None

    @property
    def why_dry(self) -> str:
        return f"the environment {self.name} lists it under `dry`"

    def has_table(self, key: str) -> bool:
        return key in self.seen_tables or key in self.known_tables

    def refusal(
        self, cause: str, file: str, line: int = 1, *, may_trust: bool = False
    ) -> DwdepsError:
        entry = f"[{json.dumps(file, ensure_ascii=False)}]"
        fix = f"To pass over it there, put `dry: {entry}` under environments.{self.name}."
        if may_trust:
            fix += f" If it keeps away from production by itself, put `trust: {entry}` there."
        cause = f"{cause}, so it is refused in the environment {self.name}"
        return DwdepsError(cause, fix, file=file, line=line)


def name_in_tags(tags: Iterable[str]) -> str | None:
    return next((tag.removeprefix(TAG_PREFIX) for tag in tags if tag.startswith(TAG_PREFIX)), None)
