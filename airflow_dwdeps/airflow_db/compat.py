"""Where the databases of the supported Airflow versions differ."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import datetime, timezone
from typing import Any, cast

from airflow.models import taskinstance
from airflow.models import xcom as xcoms
from airflow.models.dag import DagModel
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from airflow.utils import sqlalchemy as airflow_sql
from sqlalchemy import and_, bindparam, delete, false, func, insert, select

from airflow_dwdeps.airflow_db.sql import among

# A DAG can drain from 3.4 on.
IS_DRAINING = getattr(DagModel, "is_draining", false())

# Before 3.4, earlier tries have a table of their own. Then they stay with the rest, but hidden.
EarlierTry: Any = TaskInstance
IS_EARLIER_TRY: Any = false()
if hasattr(TaskInstance, "working_set"):
    IS_EARLIER_TRY = TaskInstance.working_set.is_(None)
else:
    from airflow.models import taskinstancehistory

    EarlierTry = taskinstancehistory.TaskInstanceHistory

# The function of 3.4 also drops a loop's later passes, so that the loop starts afresh.
clear_tasks = getattr(
    taskinstance, "clear_task_instances_for_runs", taskinstance.clear_task_instances
)


def of_earlier_tries(query: Any) -> Any:
    """Make a query on `EarlierTry` return the tries that were retried or cleared, and no others."""
    if EarlierTry is not TaskInstance:
        return query
    return query.where(IS_EARLIER_TRY).execution_options(include_all_attempts=True)


def from_xcom(key: str, part: Callable[[Any], Any]) -> Any:
    """Return `part` of the value of an XCom, or NULL, as a column of a query on `TaskInstance`.

    This is looked up for each task. A join would make PostgreSQL read every XCom ever stored.
    """
    ti, models = TaskInstance, cast(Any, xcoms)

    def look_up(table: Any, *conditions: Any) -> Any:
        query = select(part(table.value)).where(table.key == key, *conditions)
        return query.correlate(ti).scalar_subquery()

    def has_ids_of(owner: Any, table: Any) -> Any:
        names = "dag_id", "task_id", "run_id", "map_index"
        return and_(*(getattr(table, name) == getattr(owner, name) for name in names))

    if not hasattr(models, "XComModelV2"):
        return look_up(XComModel, has_ids_of(ti, XComModel))
    # In 3.4, `XComModel` is a view of the XComs from before the upgrade and those since.
    old, new = models.XComModelV1, models.XComModelV2
    owner = cast(Any, taskinstance).LegacyTaskDataOwner
    return func.coalesce(
        look_up(new, new.task_instance_id == ti.id),
        look_up(old, owner.task_instance_id == ti.id, has_ids_of(owner, old)),
    )


def try_after_clear(task: Any) -> int:
    """Return the number of the try that follows a Clear. Airflow 3.4 counts it at once."""
    is_counted = EarlierTry is TaskInstance and task.state != "restarting"
    return int(max(task.try_number, 1) if is_counted else task.try_number + 1)


def store_xcoms(session: Any, run: Any, key: str, values: Mapping[Any, object]) -> None:
    """Store JSON for rows of the run's task instances. A plan may leave out thousands."""
    xcom: Any = XComModel
    if not values:
        return
    now = datetime.now(timezone.utc)
    if by_id := getattr(xcoms, "XComModelV2", None):
        # From 3.4 on, only its id names a task instance that is mapped or inside a loop.
        session.flush()
        new = {"value": bindparam("stored", type_=by_id.value.type), "timestamp": now}
        upsert = airflow_sql.build_upsert_stmt(
            session.get_bind().dialect.name,
            by_id.__table__,
            ["task_instance_id", "key"],
            {"key": key, **new},
            new,
        )
        session.execute(
            upsert, [{"task_instance_id": t.id, "stored": v} for t, v in values.items()]
        )
    else:
        for index in {task.map_index for task in values}:
            task_ids = {task.task_id for task in values if task.map_index == index}
            old = delete(xcom).filter_by(dag_run_id=run.id, key=key, map_index=index)
            session.execute(old.where(among(xcom.task_id, task_ids)))
        same = {"dag_id": run.dag_id, "run_id": run.run_id, "dag_run_id": run.id, "key": key}
        same["timestamp"] = now
        rows = [
            same | {"task_id": task.task_id, "map_index": task.map_index, "value": value}
            for task, value in values.items()
        ]
        session.execute(insert(xcom), rows)


def xcoms_of_all_tries(session: Any, task: Any, key: str) -> list[Any]:
    """Before 3.4, Airflow keeps only those of the last try."""
    ids = {"dag_id": task.dag_id, "run_id": task.run_id, "task_id": task.task_id, "key": key}
    query = select(XComModel.value).filter_by(**ids)
    return list(session.scalars(query.execution_options(include_all_attempts=True)))
