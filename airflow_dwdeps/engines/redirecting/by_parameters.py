"""In an environment that has only parameters, they alone must lead every write elsewhere."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone

from airflow_dwdeps.engines.redirecting.mentions import Mentions
from airflow_dwdeps.engines.rendering import fill_parameters, line_finder, render_sql
from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.lineage.syntax.tokens import SqlError
from airflow_dwdeps.model.environment import Environment
from airflow_dwdeps.model.project import Node, Workflow


def refuse_production_tables(node: Node, workflow: Workflow) -> None:
    """Raise if the node's SQL changes a table that it also changes with production's parameters."""
    environment = node.environment
    if not (node.is_sql and environment and environment.production_parameters):
        return
    production = replace(node, parameters=environment.production_parameters)
    # A date in a name is the same on both sides, so any time will do.
    at = datetime.now(timezone.utc)
    own, other = (_changed(each, workflow, environment, at) for each in (node, production))
    for table, line in own.items():
        if table in other:
            cause = f"With neither `write_to` nor `conn_id`, it changes production's {table}"
            raise environment.refusal(cause, node.file, line, may_trust=True)


def _changed(
    node: Node, workflow: Workflow, environment: Environment, at: datetime
) -> dict[str, int]:
    """Return the tables that its SQL changes, each with a line that does."""
    sql = fill_parameters(node, at)
    with suppress(DwdepsError):
        sql = render_sql(node, workflow, at)

    def line_at(offset: int) -> int:
        return line_finder(node.sql or "", sql)(sql.count("\n", 0, offset) + 1)

    try:
        mentions = Mentions(sql, node.dialect or "", replace(node.namespace, constants=())).all
    except SqlError as error:
        line = line_at(error.offset)
        raise environment.refusal(error.cause, node.file, line, may_trust=True) from None
    found: dict[str, int] = {}
    for each in (each for each in mentions if each.is_changed):
        # Any schema of a search path may have it. After `USE`, its bare name says nothing more.
        for name in [name for name in each.meanings if "." in name] or each.meanings:
            found.setdefault(name, line_at(each.token.start))
    return found
