"""What a node's task does in an environment, just before its operator sends anything."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException

from airflow_dwdeps.engines.redirecting.places import Move
from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.model.environment import VARIABLE, name_in_tags
from airflow_dwdeps.model.project import Workflow
from airflow_dwdeps.project.environments import refusal_of
from airflow_dwdeps.runtime.arguments import sql_field

if TYPE_CHECKING:
    from airflow_dwdeps.engines.redirecting.rewrite import Redirected


@cache
def with_redirecting(operator: type[BaseOperator]) -> Any:
    """Return a subclass that redirects last of all, so that no template or value can undo it."""

    class RedirectedTask(operator):  # type: ignore[misc, valid-type]
        def execute(self, context: Context, *args: Any, **kwargs: Any) -> Any:
            if self.dwdeps.node.environment and (found := redirect(self)):
                setattr(self, sql_field(operator), found.sql)
                for move in found.expected:
                    _create_if_missing(self, move)
            return super().execute(context, *args, **kwargs)

    return RedirectedTask


def redirect(task: Any) -> Redirected | None:
    """Return the SQL of a rendered task for its environment, or raise if it may not run there."""
    from airflow_dwdeps.engines.redirecting.by_parameters import refuse_production_tables
    from airflow_dwdeps.engines.redirecting.rewrite import redirected
    from airflow_dwdeps.runtime.sending import NothingSentError

    node = task.dwdeps.node
    try:
        # A dry node gets this far if it has run before.
        if refusal := refusal_of(node, task.dag.default_args):
            raise refusal
        refuse_production_tables(node, task.dwdeps.workflow)
        operator: type = type(task)
        return redirected(getattr(task, sql_field(operator)), node) if node.is_sql else None
    except DwdepsError as error:
        raise NothingSentError(error.cause, error.fix, file=error.file, line=error.line) from None


def refuse_other_environment(workflow: Workflow, context: Context) -> None:
    """A worker that lacks the scheduler's `DWDEPS_ENV` would write to production."""
    from airflow_dwdeps.waiting import execution_api as api
    from airflow_dwdeps.waiting.test_runs import is_temporary_run

    if not workflow.has_environments or is_temporary_run(context["dag_run"]):
        return
    dag = api.find_dag(workflow.dag_id)
    if dag and (scheduled := name_in_tags(dag.tags)) != workflow.environment:
        raise AirflowFailException(
            f"Nothing was run: Airflow has parsed this DAG as {scheduled or 'production'}, and "
            f"this worker as {workflow.environment or 'production'}. Give all of Airflow's "
            f"processes the same {VARIABLE}."
        )


def _create_if_missing(task: Any, move: Move) -> None:
    """A new node's table is not in production. So the node's own SQL has the last word."""
    from airflow_dwdeps.engines.redirecting import copies

    statement = copies.copy_statement(move, task.dwdeps.node.dialect)
    try:
        if hasattr(task, "get_db_hook"):
            hook = task.get_db_hook()
            statements = [statement] if statement else []
            if getattr(hook, "conn_type", "") == "duckdb":
                rows = hook.get_records(copies.duckdb_definition_query(move))
                statements = copies.duckdb_copy(move, rows[0][0]) if rows else statements
            if statements:
                hook.run(statements, autocommit=True)
        elif statement and hasattr(task, "maxcompute_conn_id"):
            from airflow.providers.alibaba.cloud.hooks.maxcompute import MaxComputeHook

            hook = MaxComputeHook(maxcompute_conn_id=task.maxcompute_conn_id)
            options = {key: getattr(task, key) for key in ("project", "endpoint", "hints")}
            hook.run_sql(sql=statement, **options).wait_for_success()
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        task.log.warning("%s was not created like %s: %s", move.target, move.production, cause)
