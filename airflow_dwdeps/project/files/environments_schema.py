"""The model of the key `environments`."""

from __future__ import annotations

import re
from typing import Annotated

from pydantic import AfterValidator, Field, model_validator

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.project.files import field_types as v


def _name(text: str) -> str:
    if not re.fullmatch(r"[\w-]{1,80}", text):
        raise DwdepsError(f"{text!r} is not a name", "Use letters, digits, `_` and `-`.")
    return text


def _place(text: str) -> str:
    """Its case is kept, since MySQL's databases have one."""
    return _name(text.strip().strip('"`'))


_Place = Annotated[v.Text, AfterValidator(_place)]


class EnvironmentEntry(v.Keys):
    """Where nodes write when they are only tried."""

    conn_id: v.Text | None = Field(None, description="Replaces the connection of every node.")
    parameters: v.OrEmpty[dict[str, v.ParameterValue]] = Field(
        {}, description="They replace those of every file."
    )
    write_to: v.OrEmpty[dict[_Place, _Place]] = Field(
        {}, description="For a project, database or schema, the one that takes its writes."
    )
    dry: v.Many[v.Text] = Field([], description="Files of nodes that pass without running.")
    trust: v.Many[v.Text] = Field(
        [], description="Files of nodes that keep away from production themselves."
    )

    @model_validator(mode="after")
    def _valid(self) -> EnvironmentEntry:
        if not (self.conn_id or self.parameters or self.write_to):
            raise DwdepsError(
                "It does not differ from production", "Give it `write_to`, `conn_id` or both."
            )
        production = {place.lower() for place in self.write_to}
        for place in self.write_to.values():
            if place.lower() in production:
                fix = "Write to a place that production does not use."
                raise DwdepsError(f"{place} stands on both sides of `write_to`", fix)
        return self


Environments = v.OrEmpty[dict[Annotated[v.Text, AfterValidator(_name)], EnvironmentEntry]]
