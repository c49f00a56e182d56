"""The trigger of every deferred wait. Airflow stores its import path and its arguments."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from datetime import datetime, timedelta
from typing import Any

from airflow.sdk.configuration import conf
from airflow.triggers.base import BaseTrigger, TaskSuccessEvent, TriggerEvent

from airflow_dwdeps.model.results import Results, Row, Verdict
from airflow_dwdeps.model.states import UNKNOWN
from airflow_dwdeps.waiting.attempt import WaitAttempt, next_tick, now, report, table_target
from airflow_dwdeps.waiting.batching import let_others_run, shared_look
from airflow_dwdeps.waiting.execution_api import own_task
from airflow_dwdeps.waiting.pace import Pace, announce_pass
from airflow_dwdeps.waiting.table_looks import TableLooks
from airflow_dwdeps.waiting.xcom_writer import publish

_CALL_SECONDS = 60
# How long a look waits for a warehouse. A later answer counts for the next look.
_WAREHOUSE_SECONDS = 60
# A trigger that starts later than this after its task deferred may have run before, in a
# triggerer that died, and the XCom may then hold other results than its arguments do.
_JUST_DEFERRED = timedelta(minutes=1)
# How long the scheduler is given to notice that a worker has left.
_SCHEDULER_NOTICES = timedelta(seconds=5)
# A wait passes on no older look than this, since an upstream may have been cleared meanwhile.
_MAX_LOOK_AGE = timedelta(seconds=3)


class WaitTrigger(BaseTrigger):
    """Looks up a wait's targets, and keeps its results list up to date."""

    # Whether the trigger itself ends a task that has passed, so that no worker starts for it.
    ends_task = True

    async def follow(
        self, pace: Pace, *, stored: Results | None, look_at_once: bool
    ) -> WaitAttempt | None:
        """Look until a worker must go on with the attempt. Return None if the task may succeed.

        `stored` is the results list that the XCom holds.
        """
        self._free_other_tasks()
        attempt, owner, tables = pace.attempt, own_task(self.task_instance), TableLooks()
        storing: asyncio.Future[str] | None = None
        next_store_at = now()
        try:
            while look_at_once or not attempt.is_over:
                if not look_at_once:
                    await pace.sleep(now)
                attempt = await _look(attempt, pace, tables)
                looked_at, look_at_once = now(), False
                if self.hands_over(pace):
                    break
                failure = storing.result() if storing and storing.done() else ""
                if failure:
                    self.log.warning("Could not store the results list: %s", failure)
                # Quick looks change the list often, but it is stored only once in an interval.
                must_store = bool(failure) or attempt.results != stored
                if must_store and (attempt.is_over or now() >= next_store_at):
                    await let_others_run()
                    next_store_at = next_tick(now(), attempt.interval)
                    self.log.info("%s", report(attempt.results))
                    stored, storing = attempt.results, publish(owner, attempt.results)
                if not (attempt.results.verdict is Verdict.PASSED and self.ends_task and storing):
                    continue
                # A successful wait whose list does not say so would be taken for an override. So
                # if the list cannot be stored from here, a worker stores it and ends the task.
                await asyncio.wait([storing], timeout=_CALL_SECONDS)
                if not storing.done() or storing.result():
                    break
                look_at_once = now() - looked_at > _MAX_LOOK_AGE
                if not look_at_once:
                    await let_others_run()
                    announce_pass(owner.dag_id, now())
                    return None
        finally:
            if storing:
                storing.cancel()
        return attempt

    def hands_over(self, pace: Pace) -> bool:
        """Tell whether to stop after this look, and leave even its results list to a worker."""
        return False

    def _free_other_tasks(self) -> None:
        """Each trigger of a task that starts in the triggerer gets its own copy of the DAG.

        A thousand of them would hold gigabytes for as long as they wait.
        """
        if dag := getattr(getattr(self.task_instance, "task", None), "dag", None):
            dag.task_dict.clear()
            dag.task_group.children.clear()


class DependencyTrigger(WaitTrigger):
    """Go on with a try that a worker has begun, until it passes, fails or times out.

    `check` is the JSON of a `WaitAttempt`. Its deadline is a moment, so a restart of the triggerer
    does not extend it.
    """

    def __init__(self, *, check: dict[str, Any], deferred_at: str, ends_task: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.check = check
        self.deferred_at = deferred_at
        self.ends_task = ends_task

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return "airflow_dwdeps.waiting.trigger.DependencyTrigger", {
            "check": self.check,
            "deferred_at": self.deferred_at,
            "ends_task": self.ends_task,
        }

    async def run(self) -> AsyncIterator[TriggerEvent]:
        attempt = WaitAttempt.from_json(self.check)
        deferred_at = datetime.fromisoformat(self.deferred_at)
        unended = await self.follow(
            Pace(attempt, now()),
            stored=attempt.results if now() - deferred_at < _JUST_DEFERRED else None,
            look_at_once=any(map(_is_unseen_table, attempt.results.rows)),
        )
        if unended is None:
            yield TaskSuccessEvent()
        else:
            await asyncio.sleep((_earliest_resume(deferred_at) - now()).total_seconds())
            yield TriggerEvent(unended.to_json())


def _is_unseen_table(row: Row) -> bool:
    """A wait leaves its first look at a table to the triggerer."""
    return row.probe is not None and row.state == UNKNOWN and not row.note


async def _look(attempt: WaitAttempt, pace: Pace, tables: TableLooks) -> WaitAttempt:
    """Look at the tables first, so that the states of tasks are fresh however long that takes."""
    interval = timedelta(seconds=attempt.interval)
    since = next_tick(now(), attempt.interval) - interval
    patience = min(attempt.interval * 0.8, _WAREHOUSE_SECONDS)
    answers = await tables.look(attempt.open_probes, since, patience)
    started, runs = now(), pace.runs_to_look_up
    seen = await shared_look(attempt.task_targets | runs, _CALL_SECONDS)
    attempt = attempt.after(seen | {table_target(p): each for p, each in answers.items()}, now())
    pace.record_look(attempt, {run: seen[run] for run in runs}, now() - started, now())
    return attempt


def _earliest_resume(deferred_at: datetime) -> datetime:
    """Airflow fails a task that resumes before the scheduler has seen its worker leave.

    A worker often leaves a whole heartbeat interval after its task has deferred.
    """
    heartbeat = timedelta(seconds=conf.getint("workers", "min_heartbeat_interval"))
    return deferred_at + heartbeat + _SCHEDULER_NOTICES
