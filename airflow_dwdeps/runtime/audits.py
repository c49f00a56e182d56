"""Run a node's audits in its own task, after its code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timezone
from functools import cache
from typing import Any

from airflow.sdk import BaseHook, Context
from airflow.sdk.exceptions import AirflowFailException
from msgspec import structs

from airflow_dwdeps.engines.audits import AuditQueries, result_of
from airflow_dwdeps.engines.probes import MAXCOMPUTE_TYPES, reader_settings
from airflow_dwdeps.engines.rendering import filled_sync_job
from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.model.audits import Audit, AuditResult, described
from airflow_dwdeps.model.project import Node
from airflow_dwdeps.model.records import AUDITED_KEY, RECORD_KEY, parse_record
from airflow_dwdeps.model.repeats import unrepeatable
from airflow_dwdeps.runtime.rendering import scheduled_time
from airflow_dwdeps.runtime.stoppable_run import StoppableRun
from airflow_dwdeps.runtime.tries import Try
from airflow_dwdeps.runtime.whole_tables import note_nothing_written
from airflow_dwdeps.waiting import execution_api as api
from airflow_dwdeps.waiting import warehouse
from airflow_dwdeps.waiting.test_runs import is_temporary_run

# The connection decides how names are quoted, since DuckDB stands in for every warehouse in
# `dwdeps dev`. A type that is not here leaves that to the node's dialect.
_DIALECTS = {
    **{each: each for each in ("duckdb", "mysql", "postgres", "snowflake", "sqlite")},
    **dict.fromkeys(MAXCOMPUTE_TYPES, "odps"),
    "hiveserver2": "hive",
}


def audit_rows(task: Any, context: Context) -> None:
    """Record the audits that do not pass. If one stops the readers, fail without a retry."""
    try:
        results = run_audits(task, context)
        found = [getattr(task, "bad_rows_warning", None), *results.values()]
        unpassed = tuple(each for each in found if each and each.level)
        if unpassed and not is_temporary_run(context["dag_run"]):
            node = task.dwdeps.node
            _record(node, context, unpassed, added_no_rows=_added_no_rows(node, results))
    except Exception as error:
        # Any other kind of error would start a retry, and so write again.
        raise AirflowFailException(f"Its audits could not be finished: {error}") from error
    if failed := [each for each in results.values() if each.level == "fail"]:
        raise AirflowFailException(described(failed))


def run_audits(task: Any, context: Any) -> dict[Audit, AuditResult]:
    """Return each audit's result, and log it. That needs no scheduler."""
    node, engines = task.dwdeps.node, _Engines(task, context)
    at = scheduled_time(node, context)
    results = {}
    for planned in AuditQueries(node, task.dwdeps.workflow, at, context, engines.dialect):
        result = result_of(planned, engines.ask)
        results[planned.audit] = structs.replace(result, query=api.without_secrets(result.query))
        (task.log.warning if result.level else task.log.info)("%s", result.message)
    return results


def _record(
    node: Node, context: Context, unpassed: tuple[AuditResult, ...], *, added_no_rows: bool
) -> None:
    own = api.own_task(context["ti"])
    if record := parse_record(api.read_xcom(own, RECORD_KEY)):
        record = replace(record, audits=unpassed)
        if record.failed_audits and added_no_rows:
            record = replace(record, wrote=False)
        api.write_xcom(own, RECORD_KEY, record.to_json())
        api.write_xcom(own, AUDITED_KEY, {"version": 1})
        if not record.may_have_written:
            note_nothing_written(node, context)


def _added_no_rows(node: Node, results: dict[Audit, AuditResult]) -> bool:
    """An append may run again if the slice that its SQL is proved to fill is still empty."""
    empty = {
        (audit.table, audit.day)
        for audit, result in results.items()
        if audit.kind == "rows" and result.value == 0 and audit.day and not audit.conn_id
    }
    writes = unrepeatable(node)
    return bool(writes) and all(
        each.delete_statement and not each.is_declared and (each.table, each.columns) in empty
        for each in writes
    )


class _Engines:
    """Asks each query once, with the node's own database, project and hints."""

    def __init__(self, task: Any, context: Context) -> None:
        self._task, self._node = task, task.dwdeps.node
        # The node's own code has seen to earlier tries.
        self._try = replace(Try.of(task, context), is_first=True)
        self._answer = cache(self._rows_or_error)

    def dialect(self, audit: Audit) -> str | None:
        try:
            return _DIALECTS.get(BaseHook.get_connection(self._conn_id(audit)).conn_type or "")
        except Exception:
            # Its first query fails in the same way, and says why.
            return None

    def ask(self, audit: Audit, sql: str) -> Sequence[Sequence[Any]]:
        answer = self._answer(self._conn_id(audit), sql)
        if isinstance(answer, DwdepsError):
            raise answer
        return answer

    def _conn_id(self, audit: Audit | None = None) -> str:
        return (audit and audit.conn_id) or own_connection(self._task)

    def _rows_or_error(self, conn_id: str, sql: str) -> Sequence[Sequence[Any]] | DwdepsError:
        self._task.log.info("Audit: %s", sql)
        try:
            return self._rows(conn_id, sql)
        except Exception as error:
            return DwdepsError(warehouse.error_text(error))

    def _rows(self, conn_id: str, sql: str) -> Sequence[Sequence[Any]]:
        """Two rows are enough to tell that a query gives more than one."""
        task, node, is_own = self._task, self._node, conn_id == self._conn_id()
        if not conn_id:
            raise DwdepsError("the node has no connection", "Give it or the audit a `conn_id`.")
        if node.parameters.late:
            sql = task.passes.values.fill_sql(sql, node.dialect or "")
        connection = BaseHook.get_connection(conn_id)
        # The task has these with their parameters and Jinja filled in.
        keys = ("database", "project", "hints", "default_schema")
        args = {key: getattr(task, key, None) for key in keys}
        settings = reader_settings(node, args, is_own_connection=is_own)
        if connection.conn_type in MAXCOMPUTE_TYPES:
            from airflow_dwdeps.runtime.maxcompute import Jobs

            own = {key: getattr(task, key, None) for key in ("endpoint", "hints", "quota_name")}
            # A task that is stopped stops `_jobs`.
            with Jobs(self._try) as task._jobs:
                return warehouse.maxcompute_rows(conn_id, sql, settings, **own if is_own else {})
        has_hook = is_own and hasattr(task, "get_db_hook")
        hook = task.get_db_hook() if has_hook else warehouse.sql_hook(connection, settings)
        # Ours is there already on the hook that has sent the node's own SQL.
        run = vars(hook).get("run") or StoppableRun(hook, node.dialect, self._try)
        rows = run(sql, handler=lambda cursor: cursor.fetchmany(2))
        return [list(row.values()) if isinstance(row, dict) else row for row in rows or ()]


def own_connection(task: Any) -> str:
    """Return the connection to which a node writes, or else the one that its files name."""
    if job := filled_sync_job(task.dwdeps.node, datetime.now(timezone.utc)):
        return job.writer.conn_id
    named = (getattr(task, key, None) for key in ("conn_id", "maxcompute_conn_id"))
    return next(filter(None, named), task.dwdeps.node.conn_id or "")
