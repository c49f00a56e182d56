"""The wait that stands in front of a node with inputs from other runs."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timezone
from typing import TYPE_CHECKING, Any

import airflow
from airflow.sdk import BaseOperator
from airflow.sdk.configuration import conf
from packaging.version import Version

from airflow_dwdeps.engines.probes import table_rows
from airflow_dwdeps.model.instances import Choice, needed
from airflow_dwdeps.model.needs import Need
from airflow_dwdeps.model.project import Node, Workflow
from airflow_dwdeps.model.results import Row
from airflow_dwdeps.model.run_setting import RunMode
from airflow_dwdeps.model.scheduled_time import task_time
from airflow_dwdeps.model.states import MISSING
from airflow_dwdeps.model.timing import Timing
from airflow_dwdeps.runtime.node_context import NodeContext
from airflow_dwdeps.runtime.run_modes import mode_of, skip_outside_dates
from airflow_dwdeps.waiting.base import BaseWait
from airflow_dwdeps.waiting.beginning import input_rows

if TYPE_CHECKING:
    from airflow.sdk import Context
    from airflow.sdk.types import Logger
    from airflow.triggers.base import StartTriggerArgs

# Airflow 3.2 cannot start a task in the triggerer. On 3.3, only a start on a worker removes the
# XComs of the last try, such as a person's mark.
_AIRFLOW_STARTS_IN_TRIGGERER = Version(airflow.__version__).release >= (3, 4)
# The triggerer is sent the whole DAG for each task that starts there, and reads it in its one loop.
_MAX_TASKS_FOR_TRIGGERER = 300


class InputsWait(BaseWait):
    """Wait until every upstream instance that the node's inputs choose has succeeded.

    It also waits for the node's tables from outside, and for its own time.
    """

    _may_start_in_triggerer = _AIRFLOW_STARTS_IN_TRIGGERER

    def __init__(self, *, node_context: NodeContext, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.node_context = node_context

    @property
    def start_from_trigger(self) -> bool:
        """Airflow asks as it stores the DAG, so after cluster policies have changed the task."""
        node = self.node_context.node
        is_card_enough = not (
            node.external_tables
            or node.run.mode is RunMode.HOLD
            or any(need.is_handwritten or need.earlier_keys for need in node.waits)
        )
        has_start_hook = (
            self.on_execute_callback
            or self._pre_execute_hook
            or getattr(self.pre_execute, "__func__", None) is not BaseOperator.pre_execute
        )
        return (
            self._may_start_in_triggerer
            and self.deferrable
            and is_card_enough
            and len(self.dag.task_dict) <= _MAX_TASKS_FOR_TRIGGERER
            and not (has_start_hook or self._needs_worker())
            # Airflow would give the trigger up sooner, and the trigger finds its start from that.
            and not self.execution_timeout
            # Such a trigger would have no queue, so perhaps no triggerer would take it.
            and not conf.getboolean("triggerer", "queues_enabled", fallback=False)
        )

    @start_from_trigger.setter
    def start_from_trigger(self, value: bool) -> None:
        self._may_start_in_triggerer = bool(value) and _AIRFLOW_STARTS_IN_TRIGGERER

    @property
    def start_trigger_args(self) -> StartTriggerArgs | None:  # type: ignore[override]
        if not self.start_from_trigger:
            return None
        from airflow_dwdeps.waiting.starting_trigger import start_arguments

        node = self.node_context.node
        is_late = node.name in self.node_context.workflow.late
        return start_arguments(self._settings, node.waits, "take_over", is_late=is_late)

    def _validate_start_from_trigger_kwargs(self) -> None:
        """Airflow would ask for the two properties above before the constructor has finished."""

    def take_over(self, context: Context, event: dict[str, Any]) -> None:
        """Go on with a try that has started in the triggerer. Airflow stores this name."""
        self._wait(context, datetime.fromisoformat(event["started_at"]))

    @property
    def _adapts(self) -> bool:
        return self.node_context.node.wait.adapts

    def _scheduled_time(self, run: Any) -> tuple[datetime | None, Timing]:
        timing = self.node_context.node.timing
        return task_time(run, timing), timing

    def _rows(self, context: Context, at: datetime) -> tuple[list[Row], datetime | None]:
        node = self.node_context.node
        skip_outside_dates(node, context)
        if mode_of(self.node_context, context) is RunMode.HOLD:
            self.log.info("Not waiting for any input, since %s is %s", node.id, node.run)
            return input_rows(node.timing, [], at, self.log), at
        requirements = self.node_context.requirements._replace(parents=(), items=())
        choices = needed(requirements.links(), at)
        rows = input_rows(node.timing, choices, at, self.log) + table_rows(node, at)
        return rows, last_due(self.node_context, choices, at)

    def _verify(self, context: Context) -> bool:
        from airflow_dwdeps.waiting.upstream_refusals import refuse_tasks_in_loops

        needs = self.node_context.node.waits
        refuse_tasks_in_loops((need.dag_id, need.task_id) for need in needs if need.is_handwritten)
        return True

    def _reconsider(self, rows: tuple[Row, ...]) -> tuple[Row, ...]:
        from airflow_dwdeps.runtime.moves import Moves

        node = self.node_context.node
        followed = Moves(node).followed
        rows = tuple(row if row.satisfied else followed(row) for row in rows)
        return with_rescheduled_runs(node, rows, self.log)


def last_due(node_context: NodeContext, choices: Iterable[Choice], at: datetime) -> datetime:
    """Return when the instance scheduled `at` is due: not before the last of its inputs is."""
    own = node_context.workflow
    last = [choice.instances[-1] for choice in choices if choice.selection.instances]
    if not last or node_context.node.name not in own.late:
        return max([at, *(each.scheduled for each in last)])
    from airflow_dwdeps.project.analysis.due_time import due_time
    from airflow_dwdeps.project.loader import workflow_loader

    load = workflow_loader(node_context.root, with_sql=False)

    def workflow_of(dag_id: str) -> Workflow | None:
        return own if dag_id == own.dag_id else load(dag_id)

    return max(at, due_time(workflow_of, last))


def with_rescheduled_runs(node: Node, rows: tuple[Row, ...], log: Logger) -> tuple[Row, ...]:
    """Where a run is missing because its DAG had another schedule then, take that day's run."""
    from airflow_dwdeps.waiting.rescheduled import reconsidered

    revised = list(rows)
    for need in node.waits:
        missing = [index for index, row in enumerate(rows) if _is_missing_for(row, need)]
        schedule = need.timing.dag_schedule
        # Only the first missing row is looked into. A daily input has only one, and for
        # others one note explains them all.
        if missing and schedule and not rows[missing[0]].run_id:
            try:
                row = reconsidered(rows[missing[0]], schedule, datetime.now(timezone.utc))
            except Exception as error:
                log.warning("Could not list the runs of %s: %r", need.dag_id, error)
                continue
            revised[missing[0]] = row
            if row.note:
                log.info("%s: %s", need.upstream, row.note)
    return tuple(revised)


def _is_missing_for(row: Row, need: Need) -> bool:
    is_its_task = row.dag_id == need.dag_id and row.task_id == need.task_id
    return (
        is_its_task and row.rule == str(need.rule) and row.state == MISSING and not row.before_move
    )
