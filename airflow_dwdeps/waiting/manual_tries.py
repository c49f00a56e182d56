"""Hold back a node's readers while a manual run rewrites the data of one of its instances.

A manual run at 14:37 makes the same rows as the scheduled run of 02:00, but Airflow's API finds a
run only by its exact date or id. So the manual try leaves an XCom on the scheduled run's task,
which names the manual run. Airflow deletes it when that task next starts, and then that try counts.
The XCom also says whether the try has succeeded, since a person may delete the manual run.
"""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timezone

from airflow_dwdeps.model.records import MANUAL_TRY_KEY
from airflow_dwdeps.model.results import Row
from airflow_dwdeps.model.states import MISSING, combined_state
from airflow_dwdeps.waiting import execution_api as api
from airflow_dwdeps.waiting.attempt import ObservedState


def announce(scheduled: api.TaskInRun, run_time: datetime, manual_run_id: str) -> None:
    stored = {
        "version": 1,
        "run_id": scheduled.run_id,
        "run_time": run_time.isoformat(),
        "manual_run_id": manual_run_id,
        "at": datetime.now(timezone.utc).isoformat(),
        "has_succeeded": False,
    }
    api.write_xcom(scheduled, MANUAL_TRY_KEY, stored)


def announce_success(scheduled: api.TaskInRun, manual_run_id: str) -> None:
    stored = api.read_xcom(scheduled, MANUAL_TRY_KEY)
    if stored and stored["manual_run_id"] == manual_run_id:
        end = {"at": datetime.now(timezone.utc).isoformat(), "has_succeeded": True}
        api.write_xcom(scheduled, MANUAL_TRY_KEY, stored | end)


def runs_with_xcom(rows: Sequence[Row], key: str) -> set[str]:
    """Return the ids of the rows' runs in which their one task has an XCom that names its run.

    One call gives the latest such XCom up to a run, so 288 rows without any take one call.
    """
    found = set()
    left = sorted(rows, key=lambda row: row.target)
    while left:
        last = left.pop()
        task = api.TaskInRun(last.dag_id, last.task_id or "", last.run_id or "")
        # Every node asks this of every input. A 404 that hid the answer would also fail the write
        # of its record, which comes before it runs.
        stored = api.read_xcom_unconfirmed(task, key, or_earlier=bool(left))
        if stored is None:
            break
        found.add(stored["run_id"])
        left = [row for row in left if row.target < datetime.fromisoformat(stored["run_time"])]
    return found


def last_try(row: Row) -> api.TaskInRun:
    """A later try in a manual run has replaced what the scheduled one made."""
    task = api.TaskInRun(row.dag_id, row.task_id or "", row.run_id or "")
    manual = api.read_xcom(task, MANUAL_TRY_KEY) if row.has_manual_try else None
    return task._replace(run_id=manual["manual_run_id"]) if manual else task


def after_manual_try(task: api.TaskInRun, scheduled: ObservedState) -> ObservedState:
    """Return the state of a task that has succeeded, given what a manual try did since."""
    stored = api.read_xcom(task, MANUAL_TRY_KEY)
    if stored is None:
        return scheduled
    run_id = stored["manual_run_id"]
    states = api.task_states(task.dag_id, [task.task_id], run_ids=[run_id]).get(run_id, {})
    state = combined_state([states.get(task.task_id, MISSING)])
    if state == "success" or (state == MISSING and stored["has_succeeded"]):
        return scheduled
    if state == MISSING:
        note = f"that is its later try in the run {run_id}, which has been deleted"
        return scheduled._replace(state="failed", note=note)
    return scheduled._replace(
        # It had begun to write, so `on_skipped: pass` must not let it by.
        state="failed" if state == "skipped" else state,
        note=f"that is its later try in the run {run_id}",
    )
