"""Fill a task's parameters, and then its Jinja templates."""

from __future__ import annotations

import re
from collections.abc import Callable
from datetime import datetime
from typing import Any

from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowFailException
from jinja2 import TemplateNotFound

from airflow_dwdeps.engines.operators import has_own_operator
from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.model.project import Node
from airflow_dwdeps.model.scheduled_time import task_time
from airflow_dwdeps.runtime.arguments import sql_field

# The fields of BashOperator and SSHOperator.
_COMMANDS = ("bash_command", "command")


def scheduled_time(node: Node, context: Context) -> datetime:
    """Return the time that a node's parameters count from in this run."""
    run = context["dag_run"]
    return task_time(run, node.timing) or run.run_after


def render_task(
    task: Any,
    operator: type,
    context: Context,
    render_fields: Callable[[Context, Any], None],
    jinja_env: Any,
) -> None:
    """Render a node's task. `render_fields` is the operator's own rendering."""
    from airflow_dwdeps.engines.rendering import (
        fill_parameters,
        sql_environment,
        strict_environment,
        uses_jinja,
    )

    node = task.dwdeps.node
    if not node.kind.runs_code:
        render_fields(context, jinja_env)
        return
    at = scheduled_time(node, context)
    # Parameters come first, so that text which Jinja takes from a run's conf is never read as one.
    try:
        _fill_arguments(task, at)
        sql = fill_parameters(node, at)
    except DwdepsError as error:
        raise AirflowFailException(f"{node.file}: {error}") from None
    environment = jinja_env or task.get_template_env()
    if not node.is_sql:
        keep_commands_as_text(task, is_filled=True)
        render_fields(context, strict_environment(environment))
        return
    # The SQL is rendered apart from the other fields, since it has a switch of its own.
    field = sql_field(operator)
    setattr(task, field, "")
    render_fields(context, strict_environment(environment))
    if uses_jinja(node, sql) and field in task.template_fields:
        from airflow_dwdeps.engines.jinja_names import with_stray_tags_escaped

        sql = with_stray_tags_escaped(sql, node.dialect or "", [*context, *environment.globals])
        # Airflow takes text that ends in `.sql` for a file's name, so an empty comment ends it.
        text = sql + "{##}" if sql.endswith(tuple(task.template_ext)) else sql
        sql = task.render_template(text, context, sql_environment(environment))
    setattr(task, field, sql)
    if node.dialect == "odps" and has_own_operator(node) and hasattr(task, "hints"):
        _make_one_job(task)


def _fill_arguments(task: Any, at: datetime) -> None:
    from airflow_dwdeps.engines.rendering import filled_arguments

    node = task.dwdeps.node
    for key, value in node.args.items():
        if filled_arguments(value, node, at) == value:
            continue
        if not hasattr(task, key):
            raise DwdepsError(
                f"{type(task).__name__} does not keep its argument `{key}` under that name, "
                "so the parameters in it cannot be filled in",
                "Write {{ macros.dwdeps.expand('...') }} there, if it is a template field.",
            )
        setattr(task, key, filled_arguments(getattr(task, key), node, at))


def keep_commands_as_text(task: Any, *, is_filled: bool = False) -> None:
    """Add a space to a command such as `bash /opt/load.sh`, unless a template has that name.

    Airflow takes all text that ends in `.sh` for the name of a template. Until its parameters
    are filled in, a name that holds one cannot be looked up.
    """
    for field in _COMMANDS:
        command = vars(task).get(field)
        if not isinstance(command, str) or not command.endswith(tuple(task.template_ext)):
            continue
        if is_filled or not re.search(r"\$[{\[(<]", command):
            environment = task.get_template_env()
            try:
                environment.loader.get_source(environment, command)
            except TemplateNotFound:
                setattr(task, field, f"{command} ")


def _make_one_job(task: Any) -> None:
    """An operator of the project's own runs once, so it gets the file as one MaxCompute job."""
    from airflow_dwdeps.engines.rendering import calls_of

    args = {"split_statements": False, "hints": task.hints}
    for call in calls_of(task.dwdeps.node, task.sql, args).calls:
        task.sql, task.hints = call.sql, dict(call.settings) or None
