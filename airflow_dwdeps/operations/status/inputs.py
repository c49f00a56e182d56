"""Which inputs an instance had when it ran. The project may have changed since."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import datetime, timezone
from typing import NamedTuple

from airflow_dwdeps.model.added_days import DayUse
from airflow_dwdeps.model.card_reader import WaitCard
from airflow_dwdeps.model.instances import Link
from airflow_dwdeps.model.needs import Need
from airflow_dwdeps.model.records import Outcome, Record
from airflow_dwdeps.model.results import TargetType, Verdict
from airflow_dwdeps.operations.context import RequestContext
from airflow_dwdeps.operations.state.dag_index import Address
from airflow_dwdeps.operations.state.runs import Run, TaskState
from airflow_dwdeps.operations.status.days import DayFinder, OldDays
from airflow_dwdeps.schedule.zones import in_utc

# Stands in for a time that Airflow has not recorded. No input can have ended after it.
_UNKNOWN_TIME = datetime(9000, 1, 1, tzinfo=timezone.utc)
# Under these trigger rules a task may start while some of its parents are still running.
_EAGER_RULES = ("one_success", "one_failed", "one_done", "always")


class Inputs(NamedTuple):
    """An instance's inputs, sorted by what is known of them at the moment `seen_at`."""

    seen_at: datetime
    # They had succeeded.
    succeeded: Sequence[Address] = ()
    # They had ended, in a state that need not be success: a skip that counts, for example.
    ended: Sequence[Address] = ()
    # It went on without them or, if it was marked successful, never looked at them.
    without: Sequence[Address] = ()
    # Any one of these was enough, and nothing says which one it used.
    any_of: Sequence[Address] = ()
    # Its added days that it did not see succeed, or did not look at.
    days: Sequence[Address] = ()
    # Its node's earlier instances that may write the same rows.
    earlier: Sequence[Address] = ()
    # Further added days, each with how many of them are its own. `everything` leaves them out.
    old_days: Sequence[tuple[OldDays, int]] = ()

    def everything(self) -> Sequence[Address]:
        if not (self.ended or self.without or self.any_of or self.days or self.earlier):
            return self.succeeded
        return (
            *self.succeeded,
            *self.ended,
            *self.without,
            *self.any_of,
            *self.days,
            *self.earlier,
        )


class InputFinder:
    def __init__(self, context: RequestContext) -> None:
        self._index, self._graph, self._history = (
            context.index,
            context.index.graph,
            context.history,
        )
        self._days = DayFinder(context)

    def had(self, address: Address, run: Run, task: TaskState) -> Inputs:
        """Return the inputs of an instance that has succeeded, or is at work."""
        if task.record and task.outcome is Outcome.NOT_CHOSEN and not task.is_marked:
            return self._under_todays_names(_recorded(address, task.record))
        inputs = self._under_todays_names(self._chosen(address, run, task))
        if not self._graph.days.links(address[:2]) or task.outcome is Outcome.DRY:
            return inputs
        recorded = (task.record and not task.is_marked and task.record.days) or ()
        after_move = self._history.after_move
        succeeded = [
            *inputs.succeeded,
            *(after_move((e.dag_id, e.task_id, e.run_time or address[2])) for e in recorded),
        ]
        instance, known = self._index.instance_at(address), {*succeeded, *inputs.everything()}
        days: list[Address] = []
        earlier: list[Address] = []
        for link, day in self._days.days(instance, with_old=False):
            if (found := self._index.address_of(day)) not in known:
                (earlier if link.use is DayUse.OVERWRITES else days).append(found)
        succeeded = self._days.without_later_reader(instance, succeeded)
        days = self._days.without_later_reader(instance, days)
        old_days = list(self._days.old_days(instance))
        return inputs._replace(succeeded=succeeded, days=days, earlier=earlier, old_days=old_days)

    def _under_todays_names(self, inputs: Inputs) -> Inputs:
        if not self._history.has_moves:
            return inputs
        succeeded, ended, without, any_of = (
            [*map(self._history.after_move, each)]
            for each in (inputs.succeeded, inputs.ended, inputs.without, inputs.any_of)
        )
        return Inputs(inputs.seen_at, succeeded, ended, without, any_of)

    def _chosen(self, address: Address, run: Run, task: TaskState) -> Inputs:
        """Return the inputs that its modes chose."""
        if task.state == "success" and task.is_marked:
            return Inputs(task.marked_at or task.end or _UNKNOWN_TIME, without=self.needed(address))
        if task.outcome is Outcome.CARRIED_OVER:
            # The run from before its move has been deleted, and with it what the instance saw.
            return Inputs(task.start or _UNKNOWN_TIME, succeeded=self.needed(address))
        if task.record is None:
            inputs = self._without_record(address, run, task)
        else:
            inputs = _recorded(address, task.record)
        wait = self._index.dag(run.dag_id).task(address[1] or "").wait
        return self._with_items(inputs, address, task, wait) if wait else inputs

    def needed(self, address: Address) -> list[Address]:
        """Return what the instance needs according to today's files."""
        return self._follow(self._graph.links(address[:2]), address)

    def _without_record(self, address: Address, run: Run, task: TaskState) -> Inputs:
        """Hand-written tasks have no record, and neither have nodes that version 0.1 ran."""
        dag, task_id = self._index.dag(run.dag_id), address[1] or ""
        inputs = Inputs(task.start or _UNKNOWN_TIME)
        if run.before_move:
            return inputs._replace(succeeded=self.needed(address))
        parents = [(dag.dag_id, each, address[2]) for each in self._parents(run, task_id, task)]
        trigger_rule = dag.task(task_id).trigger_rule
        if trigger_rule == "all_success":
            inputs = inputs._replace(succeeded=parents)
        elif trigger_rule in _EAGER_RULES:
            inputs = inputs._replace(any_of=parents)
        else:
            inputs = inputs._replace(ended=parents)
        wait_id = dag.wait_ids.get(task_id)
        if not (wait_id and (wait := run.instance(wait_id))):
            return inputs
        if wait.results and wait.results.verdict is Verdict.PASSED and not wait.is_marked:
            return _with_rows(inputs, wait)
        links = self._graph.links(address[:2])
        needs = self._follow((link for link in links if isinstance(link.source, Need)), address)
        if wait.results or wait.is_marked:
            return inputs._replace(without=needs)
        return _with_unlisted(inputs, needs, dag.task(wait_id).wait)

    def _parents(self, run: Run, task_id: str, task: TaskState) -> Sequence[str]:
        """Return its parents, without any that it has gained since it ran."""
        parents = self._graph.tasks[run.dag_id, task_id].parents
        if not parents:
            return ()
        then = self._history.dag_as_of(run.dag_id, task.version_id).tasks.get(task_id)
        return [each for each in parents if then is None or each in then.parents]

    def _with_items(
        self, inputs: Inputs, address: Address, task: TaskState, wait: WaitCard
    ) -> Inputs:
        """Add a sensor's items, which it last saw just before it ended."""
        inputs = inputs._replace(seen_at=task.end or _UNKNOWN_TIME)
        if any(each.results for each in task.indexes or [task]):
            return _with_rows(inputs, task)
        key = address[:2]
        links = (k for k in self._graph.links(key) if k.source and not isinstance(k.source, Need))
        items = self._follow(links, address)
        if self._graph.tasks[key].has_spare_items:
            return inputs._replace(any_of=items)
        return _with_unlisted(inputs, items, wait)

    def _follow(self, links: Iterable[Link], address: Address) -> list[Address]:
        run_time = address[2]
        found: list[Address] = []
        for (dag_id, task_id), hop, _ in links:
            if hop.by is None:
                found.append((dag_id, task_id, run_time))
            else:
                chosen = hop.select(hop.reader.scheduled_time(run_time)).instances
                found += [(dag_id, task_id, hop.upstream.run_time(at)) for at in chosen]
        return found


def _recorded(address: Address, record: Record) -> Inputs:
    own_time = address[2]
    succeeded: list[Address] = []
    ended: list[Address] = []
    # A table from outside has no tries to compare, so it makes nothing stale.
    for dag_id, task_id, run_time, state, _, probe in record.inputs:
        if not probe:
            group = succeeded if state == "success" else ended
            group.append((dag_id, task_id, run_time or own_time))
    lacking = [(e.dag_id, e.task_id, e.run_time or own_time) for e in record.without if not e.probe]
    return Inputs(record.checked_at, tuple(succeeded), tuple(ended), tuple(lacking))


def _with_rows(inputs: Inputs, wait: TaskState) -> Inputs:
    """Add the tasks and runs that satisfied a wait or a check."""
    succeeded, ended = list(inputs.succeeded), list(inputs.ended)
    lists = [each.results for each in wait.indexes or [wait] if each.results]
    for row in (row for results in lists for row in results.rows):
        if row.satisfied and row.type in TargetType.OF_INPUTS:
            group = succeeded if row.state == "success" else ended
            group.append((row.dag_id, row.task_id, in_utc(row.target)))
    return inputs._replace(succeeded=succeeded, ended=ended)


def _with_unlisted(inputs: Inputs, needs: list[Address], wait: WaitCard | None) -> Inputs:
    """Add what a wait must have seen, although its results list is gone."""
    if wait and wait.on_skipped == "pass":
        return inputs._replace(ended=[*inputs.ended, *needs])
    return inputs._replace(succeeded=[*inputs.succeeded, *needs])
