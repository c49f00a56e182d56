"""A SQL node's text for one scheduled time: its parameters first, then Jinja, then the calls."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import datetime, timezone
from functools import cache
from typing import TYPE_CHECKING, Any

from airflow_dwdeps.engines.jinja_tags import HAS_JINJA
from airflow_dwdeps.engines.operators import has_own_operator
from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.model.project import Node, Workflow
from airflow_dwdeps.model.sync import SyncJob

if TYPE_CHECKING:
    from jinja2 import Environment

    from airflow_dwdeps.engines.calls import Calls
    from airflow_dwdeps.engines.values import Values

# A rendered line is compared with at most this many lines of the file.
_MAX_CANDIDATES = 200
_MAX_ARGUMENTS = 999
# What DataWorks puts into the environment of every shell node.
SKYNET = {"SKYNET_BIZDATE": "${bdp.system.bizdate}", "SKYNET_CYCTIME": "${bdp.system.cyctime}"}


def sql_with_own_variables(node: Node) -> str:
    """Return the node's SQL as the project's parameters see it."""
    from airflow_dwdeps.engines.hive_variables import fill_own_variables

    return fill_own_variables(node.sql or "", node.dialect, jinja=node.jinja)


def fill_parameters(node: Node, at: datetime) -> str:
    """Return the SQL with its parameters, but not yet its Jinja, filled in."""
    text = sql_with_own_variables(node)
    return node.parameters.render(text, at, node.timing.timezone, node.timing.schedule)


def script_parameters(node: Node, at: datetime) -> dict[str, str]:
    """Return the value of each name under `parameters`."""
    clock = (at, node.timing.timezone, node.timing.schedule)
    return {name: node.parameters.assigned(name, *clock) for name, _ in node.parameters.values}


def condition_holds(text: str, node: Node, at: datetime, values: Values) -> bool:
    from airflow_dwdeps.engines.conditions import Condition

    return Condition(text).holds(lambda written: values.fill(filled_arguments(written, node, at)))


def shell_arguments(values: Mapping[str, str]) -> list[str]:
    """Return `$1`, `$2` and so on. A number that is left out is an empty argument."""
    numbers = range(1, _MAX_ARGUMENTS + 1)
    count = max((number for number in numbers if str(number) in values), default=0)
    return [values.get(str(number), "") for number in numbers[:count]]


def uses_jinja(node: Node, text: str) -> bool:
    return node.jinja and HAS_JINJA.search(text) is not None


def strict_environment(environment: Environment) -> Environment:
    """Return a copy that never prints an undefined name."""
    return environment.overlay(undefined=_never_text())


def sql_environment(environment: Environment) -> Environment:
    """Return a strict copy that also keeps every line end as it is written."""
    from airflow_dwdeps.engines.jinja_line_ends import KeepLineEnds

    return strict_environment(environment).overlay(
        newline_sequence="\n", keep_trailing_newline=True, extensions=[KeepLineEnds]
    )


@cache
def _never_text() -> Any:
    from jinja2 import StrictUndefined

    class Undefined(StrictUndefined):
        # Inside a tuple, as in `{{red,blue}}`, Jinja's own class would print "Undefined".
        __repr__ = StrictUndefined._fail_with_undefined_error

    return Undefined


def render_sql(
    node: Node, workflow: Workflow, at: datetime, names: Mapping[str, Any] | None = None
) -> str:
    """Render the SQL outside a task.

    Jinja knows the dates of a run scheduled `at`, `params`, and any further `names`.
    """
    text = fill_parameters(node, at)
    if not uses_jinja(node, text):
        return text

    from jinja2.sandbox import SandboxedEnvironment

    from airflow_dwdeps.engines.jinja_names import with_stray_tags_escaped

    environment = sql_environment(SandboxedEnvironment(extensions=["jinja2.ext.do"]))
    try:
        known = {**_names_of_run(node, workflow, at), **(names or {})}
        text = with_stray_tags_escaped(text, node.dialect or "", known)
        return environment.from_string(text).render(known)
    except Exception as error:
        # A template's expressions can raise anything.
        fix = "If it is not meant as Jinja, set `jinja: false` for the node."
        cause = f"Its Jinja cannot be filled in outside Airflow: {error}"
        raise DwdepsError(cause, fix, file=node.file) from None


def _names_of_run(node: Node, workflow: Workflow, at: datetime) -> dict[str, Any]:
    import pendulum

    utc = pendulum.instance(at.astimezone(timezone.utc))
    return {
        **workflow.dag_args.get("user_defined_macros", {}),
        **dict.fromkeys(("logical_date", "data_interval_start", "data_interval_end"), utc),
        "ds": f"{utc:%Y-%m-%d}",
        "ds_nodash": f"{utc:%Y%m%d}",
        "ts": utc.isoformat(),
        "ts_nodash": f"{utc:%Y%m%dT%H%M%S}",
        "params": {
            **workflow.dag_args.get("params", {}),
            **user_arguments(node, workflow).get("params", {}),
        },
    }


def user_arguments(node: Node, workflow: Workflow) -> dict[str, Any]:
    """Return the operator's arguments that the project's files set."""
    return {**workflow.dag_args.get("default_args", {}), **node.args}


def filled_arguments(value: Any, node: Node, at: datetime) -> Any:
    """Fill in the parameters of each text within an argument."""
    if isinstance(value, str):
        clock = (at, node.timing.timezone, node.timing.schedule)
        return node.parameters.render(value, *clock) if "$" in value else value
    if isinstance(value, dict):
        return {key: filled_arguments(item, node, at) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(filled_arguments(item, node, at) for item in value)
    return value


def filled_sync_job(node: Node, at: datetime) -> SyncJob | None:
    """Each text is filled in on its own, so that no value can break the job's JSON."""
    return node.sync and SyncJob.from_json(filled_arguments(node.sync.to_json(), node, at))


def calls_of(node: Node, sql: str, args: Mapping[str, Any]) -> Calls:
    """Return the calls for a node's rendered SQL, with the lines of its file."""
    from airflow_dwdeps.engines.calls import plan_calls

    return plan_calls(sql, node.dialect or "", args, node.file, line_finder(node.sql or "", sql))


def calls_at(node: Node, workflow: Workflow, at: datetime, sql: str) -> Calls:
    """Like `calls_of`, outside a task. An operator that the project names gets the file whole."""
    from airflow_dwdeps.engines.calls import Call, Calls

    args = user_arguments(node, workflow) | filled_arguments(dict(node.args), node, at)
    if has_own_operator(node):
        return Calls(node.file, [Call(sql)], bool(args.get("autocommit")))
    return calls_of(node, sql, args)


def line_finder(source: str, rendered: str) -> Callable[[int], int]:
    """Lead from a rendered line to the file's. Jinja and long values add and remove lines."""
    before, after = source.rstrip().splitlines(), rendered.rstrip().splitlines()
    if len(before) == len(after) and "{%" not in source:
        return int

    from difflib import SequenceMatcher, get_close_matches

    changes = SequenceMatcher(None, before, after).get_opcodes()

    def find(line: int) -> int:
        for kind, first, last, start, end in changes:
            if start < line <= end:
                if kind == "equal":
                    return first + line - start
                # A further round of a loop has no lines of its own in the file.
                first = first if first < last else max(first - _MAX_CANDIDATES // 2, 0)
                candidates = before[first : min(max(last, first + 1), first + _MAX_CANDIDATES)]
                nearest = get_close_matches(after[line - 1], candidates, n=1, cutoff=0)
                return first + 1 + (candidates.index(nearest[0]) if nearest else 0)
        return len(before)

    return find
