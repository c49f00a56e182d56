"""What a node has done in other runs than its task's own: manual ones, and those before a move."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from airflow.sdk import Context

from airflow_dwdeps.model.project import Node
from airflow_dwdeps.model.records import MARK_KEY, RECORD_KEY, Outcome, parse_record
from airflow_dwdeps.model.repeats import earlier_tries, first_write
from airflow_dwdeps.model.run_ids import fire_time
from airflow_dwdeps.model.run_setting import tasks_that_ran
from airflow_dwdeps.model.scheduled_time import task_time
from airflow_dwdeps.runtime.moves import Moves
from airflow_dwdeps.runtime.rendering import scheduled_time
from airflow_dwdeps.waiting import execution_api as api
from airflow_dwdeps.waiting.lookup import state_before_move


class OtherTries(NamedTuple):
    """The tries of the same instance in one other run."""

    # If they may have written: a clause that says so.
    wrote: str
    # The `items` of all their records.
    items: set[str]


class OtherRuns:
    """Serves one start of a node's task."""

    def __init__(self, node: Node, context: Context) -> None:
        self.node, self.context, self.moves = node, context, Moves(node)
        # By run id, the states of the node's task as first seen.
        self._first_states: dict[str, str] | None = None

    def of_same_instance(self) -> Iterator[OtherTries]:
        node = self.node
        if not node.timing.schedule:
            return
        at = scheduled_time(node, self.context)
        run_time = node.timing.run_time(at)
        for run_id, state in self._states().items():
            if fire_time(run_id) in (None, run_time) and time_in_run(node, run_id) == at:
                task = api.TaskInRun(node.dag_id, node.name, run_id)
                yield _tries(task, state, f"the run {run_id} has made this instance")
        moved = self.moves.earlier_runs(node.key) if node.earlier_keys else {}
        for earlier in moved.get(run_time, ()):
            task = api.TaskInRun(earlier.dag_id, earlier.task_id, earlier.run_id)
            clause = f"it has made this instance as {earlier.name}"
            yield _tries(task, state_before_move(earlier), clause)

    def watch(self) -> None:
        """Make `written_meanwhile` cover at least the time from now on."""
        if self._first_states is None:
            self._states()

    def written_meanwhile(self) -> dict[datetime, bool]:
        """Return the other instances that have been at work, and whether each may have written."""
        node, found = self.node, {}
        for run_id, state in self._states().items():
            if state == "running" or state != (self._first_states or {}).get(run_id):
                task = api.TaskInRun(node.dag_id, node.name, run_id)
                record = parse_record(api.read_xcom_unconfirmed(task, RECORD_KEY))
                if record and record.outcome is Outcome.RAN:
                    found[time_in_run(node, run_id)] = record.may_have_written
        found.pop(scheduled_time(node, self.context), None)
        return found

    def _states(self) -> dict[str, str]:
        states = api.states_by_run(self.node.dag_id, self.node.name)
        states.pop(self.context["dag_run"].run_id, None)
        if self._first_states is None:
            self._first_states = states
        return states


def time_in_run(node: Node, run_id: str) -> datetime:
    """Return the scheduled time of the node's instance in one of its DAG's runs."""
    if fired := fire_time(run_id):
        return node.timing.scheduled_time(fired)
    run = api.find_run(node.dag_id, run_id)
    at: datetime = task_time(run, node.timing) or run.run_after
    return at


def _tries(task: api.TaskInRun, state: str, clause: str) -> OtherTries:
    run = api.find_run(task.dag_id, task.run_id)
    record = parse_record(api.read_xcom(task, RECORD_KEY))
    has_run = task.task_id in tasks_that_ran(task.run_id, run.conf) or (
        state == "success" and not (record or api.read_xcom(task, MARK_KEY))
    )
    earlier = earlier_tries(task.run_id, run.conf).get(task.task_id)
    wrote_at = first_write([record] if record else [], earlier, run.run_after if has_run else None)
    items = {item for each in filter(None, [record, earlier]) for item in each.items}
    return OtherTries(clause if wrote_at else "", items)
