"""Start a generated wait in the triggerer, so that an ordinary night takes no worker for it.

A trigger has the wait's card, but neither the project nor most of Airflow's API. So this one only
ever lets a wait pass. Whatever else happens, it hands over to a worker, which begins the try as it
would have without the trigger, and counts the timeout from the same start.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from airflow.triggers.base import StartTriggerArgs, TaskSuccessEvent, TriggerEvent

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.model.card_reader import read_card
from airflow_dwdeps.model.instances import Requirements, needed
from airflow_dwdeps.model.needs import Need, Policy, WaitSettings
from airflow_dwdeps.model.results import Verdict
from airflow_dwdeps.model.run_conf import RunConf
from airflow_dwdeps.model.scheduled_time import task_time
from airflow_dwdeps.model.states import MISSING
from airflow_dwdeps.waiting.attempt import WaitAttempt, now
from airflow_dwdeps.waiting.beginning import input_rows, log_scheduled_time
from airflow_dwdeps.waiting.pace import Pace
from airflow_dwdeps.waiting.trigger import WaitTrigger

_IMPORT_PATH = "airflow_dwdeps.waiting.starting_trigger.StartingTrigger"
# Airflow does not tell a trigger when its try started, but does tell when it would give it up.
# From that, a trigger finds the start again after a restart of the triggerer.
_GIVEN_UP_AFTER = timedelta(days=366)
# Runs that are due together are created and started over a few turns of the scheduler.
_RUNS_START_WITHIN = timedelta(seconds=15)


def start_arguments(
    settings: WaitSettings, needs: Iterable[Need], resume_method: str, *, is_late: bool
) -> StartTriggerArgs:
    """Give the trigger what the wait's card does not say.

    `is_late` says that an input may be due later than the wait itself.
    """
    arguments = {
        "poke_interval": settings.poke_interval,
        "timeout": settings.timeout,
        "on_failed": settings.on_failed.value,
        "on_skipped": settings.on_skipped.value,
        "adapts": settings.adapts,
        "later_serves": [need.upstream for need in needs if need.later_serves],
        "is_late": is_late,
    }
    return StartTriggerArgs(
        _IMPORT_PATH, resume_method, trigger_kwargs={"settings": arguments}, timeout=_GIVEN_UP_AFTER
    )


class StartingTrigger(WaitTrigger):
    """Airflow stores its import path and its arguments."""

    timeout_after: datetime

    def __init__(self, *, settings: dict[str, Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.settings = settings

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return _IMPORT_PATH, {"settings": self.settings}

    @property
    def _started_at(self) -> datetime:
        return self.timeout_after - _GIVEN_UP_AFTER

    async def run(self) -> AsyncIterator[TriggerEvent]:
        if attempt := self._begin():
            pace = Pace(attempt, now(), asks_about_runs=True)
            if await self.follow(pace, stored=None, look_at_once=True) is None:
                yield TaskSuccessEvent()
                return
        self.log.info("A worker goes on with this wait.")
        yield TriggerEvent({"started_at": self._started_at.isoformat()})

    def _begin(self) -> WaitAttempt | None:
        """Return an attempt that has not looked yet, or None if only a worker can begin it."""
        # A trigger gets no task if its DAG has changed since, so that the wait needs a worker.
        wait = read_card(getattr(self.task, "doc_json", None)).wait
        if wait is None or (timing := wait.timing) is None:
            return None
        ti: Any = self.task_instance
        run = ti.get_template_context()["dag_run"]
        at = task_time(run, timing)
        if at is None or timing.is_outside_dates(at):
            return None
        log_scheduled_time(self.log, run, at, timing)
        undated = self.settings["later_serves"]
        needs = [replace(need, later_serves=need.upstream in undated) for need in wait.needs]
        choices = needed(Requirements(ti.dag_id, timing, needs=needs).links(), at)
        try:
            rows = input_rows(timing, choices, at, self.log)
        except DwdepsError:
            return None
        fails_fast = ti.task_id in RunConf.of(run.run_id, run.conf).fail_fast
        settings = WaitSettings(
            poke_interval=self.settings["poke_interval"],
            timeout=self.settings["timeout"],
            on_failed=Policy.FAIL if fails_fast else Policy(self.settings["on_failed"]),
            on_skipped=Policy(self.settings["on_skipped"]),
            adapts=self.settings["adapts"],
        )
        times = (each for choice in choices for each in choice.selection.instances)
        since = max(self._started_at, at, *times)
        return WaitAttempt.begin(at, timing.timezone, rows, settings, since)

    def hands_over(self, pace: Pace) -> bool:
        """Only a worker may fail a wait, and only it can ask why a run is missing or queued.

        It also takes the project's files to find the deadline of a wait whose inputs are late.
        """
        results = pace.attempt.results
        if pace.attempt.is_over or self.settings["is_late"]:
            return results.verdict is not Verdict.PASSED
        overdue = [
            row.target
            for row in results.rows
            if not row.satisfied and row.target <= now()
            if row.state == MISSING or pace.is_in_queued_run(row)
        ]
        return bool(overdue) and (
            pace.next_look(now()) > max(self._started_at, min(overdue)) + _RUNS_START_WITHIN
        )
