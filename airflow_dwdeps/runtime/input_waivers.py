"""When a node may run without an input: by an override, in a test run, or as cleaned history."""

from __future__ import annotations

from datetime import datetime, timedelta
from functools import cached_property

from airflow.sdk import BaseOperator, Context

from airflow_dwdeps.model.project import WAIT_SUFFIX
from airflow_dwdeps.model.records import (
    MARK_KEY,
    MarkKind,
    is_marked,
    was_overridden,
)
from airflow_dwdeps.model.results import (
    XCOM_KEY,
    Results,
    Row,
    TargetType,
    parse_results,
)
from airflow_dwdeps.model.run_conf import RunConf
from airflow_dwdeps.model.states import MISSING, UNKNOWN
from airflow_dwdeps.runtime.checked_inputs import CheckedInput
from airflow_dwdeps.runtime.node_context import NodeContext
from airflow_dwdeps.schedule.zones import TICK
from airflow_dwdeps.waiting import execution_api as api
from airflow_dwdeps.waiting.attempt import now, target_of
from airflow_dwdeps.waiting.test_runs import is_test_run

# A run that is gone counts as cleaned history only if it was seen to succeed this long ago.
CLEANED_AFTER = timedelta(days=14)


class InputWaivers:
    """Serves one last check, and asks Airflow about the node's wait only when it must."""

    def __init__(self, task: BaseOperator, node_context: NodeContext, context: Context) -> None:
        self._log, self._node_context = task.log, node_context
        self._run, self._ti = context["dag_run"], context["ti"]
        stored = RunConf.of(self._run.run_id, self._run.conf).overrides.get(task.task_id)
        self._had_override = stored is not None
        self.is_test = is_test_run(self._run)
        # One made with `dwdeps override` or `--trust`, unless the task was cleared since.
        self.override = stored if stored and stored.max_tries == self._ti.max_tries else None

    def covers(self, item: CheckedInput) -> bool:
        """Tell whether the node may run without it."""
        if self.is_test:
            return True
        is_from_wait = (item.origin or item).row.type != TargetType.SAME_RUN
        # A failed look-up is tried again, since the input may well be there. But a refusal stays,
        # and so does the error about a table that does not exist.
        if item.row.state == UNKNOWN and not (item.row.probe or item.row.is_refused):
            return False
        if self.override and any(
            self.override.covers(each.row.upstream, target_of(each.row).run_time)
            for each in (item, item.origin or item)
        ):
            return True
        try:
            return (is_from_wait and self.is_wait_marked) or self.is_cleaned(item)
        except Exception as error:
            self._log.warning("Could not ask Airflow whether the wait was overridden: %r", error)
            return False

    def covers_any_of(self, upstream: str) -> bool:
        """Tell whether an override covers some instance of that upstream."""
        is_named = self.override is not None and self.override.covers(upstream)
        return self.is_test or is_named or self.is_wait_marked

    @property
    def reason(self) -> str:
        """Why the node went on without an input. A mark in Airflow has no reason."""
        if self.is_test:
            return "A test run skips the dependency check."
        return str(self.override or "")

    def is_cleaned(self, item: CheckedInput) -> bool:
        """Tell whether its run succeeded long ago, and was then deleted with all earlier runs."""
        row = item.row
        if row.state != MISSING or row.run_id or row.probe:
            return False
        seen_at = item.seen_at if item.origin else self._passed_at(row)
        is_old = seen_at is not None and now() - seen_at > CLEANED_AFTER
        return is_old and api.run_before(row.dag_id, row.target + TICK) is None

    def _passed_at(self, row: Row) -> datetime | None:
        """Return when the node's wait saw this row satisfied, if it did."""
        results, last_try = self._wait_results, self._wait_try
        if results is None or last_try is None:
            return None
        satisfied = {target_of(each) for each in results.rows if each.satisfied}
        return last_try.end if target_of(row) in satisfied else None

    @cached_property
    def is_wait_marked(self) -> bool:
        """Whether a person marked the wait successful in Airflow."""
        wait = self._wait
        states = api.task_states(wait.dag_id, [wait.task_id], run_ids=[wait.run_id])
        if states.get(wait.run_id, {}).get(wait.task_id) != "success":
            return False
        mark = api.read_xcom(wait, MARK_KEY)
        if self._had_override:
            # `dwdeps override` also makes the wait succeed, but covers only the inputs it names.
            return is_marked(mark, MarkKind.SUCCESS)
        has_started = self._wait_try is None or self._wait_try.number > 0
        return was_overridden(mark, self._wait_results, has_started=has_started)

    @property
    def _wait(self) -> api.TaskInRun:
        return api.TaskInRun(
            self._ti.dag_id, self._node_context.node.name + WAIT_SUFFIX, self._ti.run_id
        )

    @cached_property
    def _wait_results(self) -> Results | None:
        return parse_results(api.read_xcom(self._wait, XCOM_KEY))

    @cached_property
    def _wait_try(self) -> api.LastTry | None:
        date = self._run.logical_date
        return api.last_try(self._wait.dag_id, self._wait.task_id, date) if date else None
