"""The steps of waiting that a task takes on a worker: start, look, report, defer and end."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from typing import Any, NoReturn

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowException, AirflowFailException, AirflowSkipException

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.model.needs import Policy, WaitSettings
from airflow_dwdeps.model.results import XCOM_KEY, Results, Row, Verdict
from airflow_dwdeps.model.run_conf import RunConf
from airflow_dwdeps.model.run_ids import PARTITIONED, PARTITIONED_FIX
from airflow_dwdeps.schedule.zones import zone
from airflow_dwdeps.waiting.attempt import WaitAttempt, local, now, report
from airflow_dwdeps.waiting.execution_api import in_test_process
from airflow_dwdeps.waiting.holds import stop_for_hold
from airflow_dwdeps.waiting.lookup import look
from airflow_dwdeps.waiting.missing_reasons import with_notes


class DependencyCheckFailed(AirflowException):
    """One failed try. Airflow's own `AirflowSensorTimeout` would never be retried."""


class Waiter:
    def __init__(
        self, task: BaseOperator, context: Context, started_at: datetime | None = None
    ) -> None:
        """`started_at` is given if the try has started in the triggerer."""
        self._started_at = started_at
        self._task = task
        self._context = context

    @property
    def can_defer(self) -> bool:
        return not in_test_process()

    def start(
        self,
        at: datetime,
        zone_name: str,
        rows: Iterable[Row],
        settings: WaitSettings,
        *,
        due: datetime | None = None,
        require: str = "all",
    ) -> WaitAttempt:
        """Return an attempt that has not looked yet. Its timeout counts from `due`, if later."""
        if self._fails_fast(settings):
            settings = replace(settings, on_failed=Policy.FAIL)
        started = self._started_at or now()
        return WaitAttempt.begin(
            at, zone_name, rows, settings, max(started, due or started), require
        )

    def _fails_fast(self, settings: WaitSettings) -> bool:
        """Tell whether a plan has asked this task not to wait for an input that has failed."""
        run: Any = self._context["dag_run"]
        conf = RunConf.of(run.run_id, run.conf)
        is_asked = self._task.task_id in conf.fail_fast and conf.clear_number == run.clear_number
        return is_asked and settings.on_failed is Policy.WAIT

    def refuse(self, at: datetime, zone_name: str, error: DwdepsError) -> NoReturn:
        """Fail without a retry, because no waiting could help."""
        self.publish(Results(local(at, zone(zone_name)), None, (), Verdict.FAILED, str(error)))
        raise AirflowFailException(str(error)) from None

    def look(self, attempt: WaitAttempt) -> WaitAttempt:
        """Leave tables to the triggerer, where a warehouse that hangs holds no worker."""
        targets = attempt.task_targets if self.can_defer else attempt.targets
        return attempt.after(look(targets), now())

    def explained(self, attempt: WaitAttempt) -> WaitAttempt:
        """Add a note to each row that is open for a reason, such as a paused DAG.

        Fail the attempt if that reason is for good.
        """
        if attempt.is_over:
            return attempt
        attempt = attempt.with_rows(with_notes(attempt.results.rows))
        rows = attempt.results.rows
        hopeless = [row for row in rows if row.note == PARTITIONED]
        if hopeless and (attempt.require == "all" or len(hopeless) == len(rows)):
            return attempt.failed(f"{hopeless[0].dag_id}: {PARTITIONED}. {PARTITIONED_FIX}")
        return attempt

    def publish(self, results: Results) -> None:
        """Log the results list, and store it as an XCom."""
        self._task.log.info("%s", report(results))
        try:
            self._context["ti"].xcom_push(XCOM_KEY, results.to_json())
        except Exception as error:
            # A successful wait whose list still says `waiting` would be taken for an override.
            if results.verdict is Verdict.PASSED:
                raise
            self._task.log.warning("Could not store the results list: %r", error)

    def defer(self, attempt: WaitAttempt, method_name: str, *, ends_task: bool) -> NoReturn:
        from airflow_dwdeps.waiting.trigger import DependencyTrigger

        trigger = DependencyTrigger(
            check=attempt.to_json(), deferred_at=now().isoformat(), ends_task=ends_task
        )
        self._task.defer(trigger=trigger, method_name=method_name)

    def poke_until_over(self, attempt: WaitAttempt) -> WaitAttempt:
        while not attempt.is_over:
            time.sleep(max(0, (attempt.next_look(now()) - now()).total_seconds()))
            before, attempt = attempt, self.look(attempt)
            if attempt.results != before.results:
                self.publish(attempt.results)
        return attempt

    def end(self, results: Results) -> None:
        """Return if the wait has passed, and otherwise skip or fail the task."""
        if results.hold:
            stop_for_hold(self._task, self._context, results.hold)
        if results.verdict is Verdict.SKIPPED:
            raise AirflowSkipException(results.message)
        if results.verdict is not Verdict.PASSED:
            raise DependencyCheckFailed(results.message)
