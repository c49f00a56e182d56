"""The task that waits: it looks once, then defers or pokes, and ends as the verdict says."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseSensorOperator
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.model.dependency import checked_choice, checked_interval, checked_timeout
from airflow_dwdeps.model.needs import POKE_INTERVAL, TIMEOUT, Policy, WaitSettings
from airflow_dwdeps.model.results import XCOM_KEY, Results, Row, Verdict
from airflow_dwdeps.model.timing import Timing
from airflow_dwdeps.waiting.attempt import WaitAttempt
from airflow_dwdeps.waiting.beginning import log_scheduled_time

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_dwdeps.waiting.waiter import Waiter


class BaseWait(BaseSensorOperator):
    ui_color = "#dbeafe"

    def __init__(
        self,
        *,
        require: str = "all",
        poke_interval: float | timedelta = POKE_INTERVAL,
        timeout: float | timedelta | None = TIMEOUT,
        on_failed: str = "wait",
        on_skipped: str = "wait",
        deferrable: bool = True,
        mode: str = "poke",
        exponential_backoff: bool = False,
        **kwargs: Any,
    ) -> None:
        if mode != "poke":
            raise DwdepsError(
                f"mode is {mode!r}, and reschedule mode loses tries and the results list",
                "Leave it out, or pass mode='poke' over default_args: "
                "the check is deferred, and holds no worker.",
            )
        if exponential_backoff:
            raise DwdepsError(
                "exponential_backoff is set, but checks share their look-ups on a fixed interval",
                "Pass exponential_backoff=False, and raise poke_interval if need be.",
            )
        limit = checked_timeout(timeout)
        # Airflow would fill whatever is left out here from `default_args` again.
        super().__init__(
            poke_interval=checked_interval(poke_interval),
            timeout=0,
            mode=mode,
            exponential_backoff=exponential_backoff,
            **kwargs,
        )
        self.timeout = limit  # type: ignore[assignment]
        self.require = checked_choice("require", require)
        self.on_failed = checked_choice("on_failed", on_failed)
        self.on_skipped = checked_choice("on_skipped", on_skipped)
        self.deferrable = deferrable

    def _scheduled_time(self, run: Any) -> tuple[datetime | None, Timing]:
        """Return this task's scheduled time in the run, if it has one, and its timing."""
        raise NotImplementedError

    def _rows(self, context: Context, at: datetime) -> tuple[list[Row], datetime | None]:
        """Return what the instance scheduled `at` waits for, and when its timeout starts.

        With None the timeout starts now. A `DwdepsError` fails the task without a retry.
        """
        raise NotImplementedError

    def _verify(self, context: Context) -> bool:
        """Raise a `DwdepsError` if what Airflow says of an upstream DAG rules this wait out.

        Return False if that is not known yet, so that it is asked again before the wait passes.
        """
        return True

    def _reconsider(self, rows: tuple[Row, ...]) -> tuple[Row, ...]:
        """Return the rows to go on with, after a first look that did not end the wait."""
        return rows

    @property
    def _adapts(self) -> bool:
        """Whether it may look more and less often than `poke_interval` says."""
        return False

    @property
    def _settings(self) -> WaitSettings:
        return WaitSettings(
            poke_interval=self.poke_interval,
            timeout=self.timeout,
            on_failed=Policy(self.on_failed),
            on_skipped=Policy(self.on_skipped),
            adapts=self._adapts,
        )

    def execute(self, context: Context) -> None:
        self._wait(context)

    def _wait(self, context: Context, started_at: datetime | None = None) -> None:
        # Imported here, since a DAG parse does not need it.
        from airflow_dwdeps.waiting.test_runs import is_test_run

        waiter, run = self._waiter(context, started_at), context["dag_run"]
        if is_test_run(run):
            message = "This is a test run: the dependency check is skipped, and succeeds."
            self.log.warning(message)
            # The run may stay. A success with a list that has not passed shows as an override.
            skipped = Results(run.run_after, None, (), message=message)
            context["ti"].xcom_push(XCOM_KEY, skipped.to_json())
            return
        attempt = waiter.look(self._start(waiter, context))
        if not attempt.is_over:
            revised = attempt.with_rows(self._reconsider(attempt.results.rows))
            attempt = revised if revised.targets == attempt.targets else waiter.look(revised)
        self._go_on(waiter, context, waiter.explained(attempt))

    def execute_complete(self, context: Context, event: dict[str, Any]) -> None:
        waiter, attempt = self._waiter(context), WaitAttempt.from_json(event)
        if attempt.results.verdict is Verdict.PASSED:
            # An upstream may have been cleared while this task queued for a worker.
            attempt = waiter.look(attempt)
        self._go_on(waiter, context, attempt)

    def resume_execution(
        self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context
    ) -> Any:
        # The base class would apply `soft_fail` to the first failure, with tries still left.
        return super(BaseSensorOperator, self).resume_execution(next_method, next_kwargs, context)

    def _waiter(self, context: Context, started_at: datetime | None = None) -> Waiter:
        from airflow_dwdeps.waiting.waiter import Waiter

        return Waiter(self, context, started_at)

    def _start(self, waiter: Waiter, context: Context) -> WaitAttempt:
        run = context["dag_run"]
        at, timing = self._scheduled_time(run)
        zone_name = timing.timezone
        if at is None:
            raise AirflowFailException(
                "This run has no scheduled time to count from: the DAG has no cron schedule, and "
                "the run no logical date. Trigger it with one, as in "
                f"`airflow dags trigger {self.dag_id} --logical-date 2026-01-31T02:00:00+00:00`."
            )
        log_scheduled_time(self.log, run, at, timing)
        try:
            rows, due = self._rows(context, at)
        except DwdepsError as error:
            waiter.refuse(at, zone_name, error)
        return waiter.start(at, zone_name, rows, self._settings, due=due, require=self.require)

    def _go_on(self, waiter: Waiter, context: Context, attempt: WaitAttempt) -> None:
        is_verified = self._is_verified(waiter, context, attempt)
        waiter.publish(attempt.results)
        if not attempt.is_over and self.deferrable and waiter.can_defer:
            ends_task = is_verified and not self._needs_worker()
            waiter.defer(attempt, "execute_complete", ends_task=ends_task)
        attempt = waiter.poke_until_over(attempt)
        results = attempt.results
        if results.verdict is Verdict.PASSED and not is_verified:
            self._is_verified(waiter, context, attempt)
        ti = context["ti"]
        is_soft = (self.soft_fail or self.never_fail) and ti.try_number > ti.max_tries
        if is_soft and results.verdict is not Verdict.PASSED and not results.hold:
            raise AirflowSkipException(results.message)
        waiter.end(results)

    def _is_verified(self, waiter: Waiter, context: Context, attempt: WaitAttempt) -> bool:
        """A call that fails ends the try only if the wait would otherwise pass now."""
        try:
            return self._verify(context)
        except DwdepsError as error:
            zone_name = self._scheduled_time(context["dag_run"])[1].timezone
            waiter.refuse(attempt.results.scheduled, zone_name, error)
        except Exception as error:
            if attempt.results.verdict is Verdict.PASSED:
                raise
            self.log.warning("Could not ask Airflow about the upstream DAGs: %r", error)
            return False

    def _needs_worker(self) -> bool:
        """Tell whether its success needs a worker, for outlets, callbacks or listeners."""
        from airflow_dwdeps.waiting.execution_api import has_other_listeners

        return bool(
            self.outlets
            or self.on_success_callback
            or self._post_execute_hook
            or getattr(self.post_execute, "__func__", None) is not BaseSensorOperator.post_execute
            or has_other_listeners()
        )
