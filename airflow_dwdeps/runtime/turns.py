"""Make a node's task wait for its turn.

A plan stores in each run what goes first. Whether or not there is a plan, a node whose instances
could collide looks for its other instances, and the writer of a dated whole table for the readers
of what that table holds. `model/turns.py` and `model/whole_tables.py` have the rules.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property

from airflow.sdk import BaseOperator, Context

from airflow_dwdeps.model.instances import Requirements
from airflow_dwdeps.model.needs import TIMEOUT
from airflow_dwdeps.model.project import Node
from airflow_dwdeps.model.results import Results, Row, TargetType
from airflow_dwdeps.model.run_conf import RunConf
from airflow_dwdeps.model.run_ids import fire_time
from airflow_dwdeps.model.scheduled_time import task_time
from airflow_dwdeps.model.states import FINISHED_STATES, MISSING, UNKNOWN
from airflow_dwdeps.model.turns import Rival, going_first, takes_turns
from airflow_dwdeps.model.whole_tables import (
    LastWrite,
    WholeReader,
    patience,
    readers_on_their_way,
)
from airflow_dwdeps.runtime.node_context import RESUME_METHOD
from airflow_dwdeps.runtime.other_runs import time_in_run
from airflow_dwdeps.runtime.whole_tables import last_write
from airflow_dwdeps.waiting import execution_api as api
from airflow_dwdeps.waiting.attempt import Target, listed, now
from airflow_dwdeps.waiting.lookup import is_at_work, look
from airflow_dwdeps.waiting.waiter import DependencyCheckFailed, Waiter

# Says since when a try has waited for its turn.
_SINCE_KEY = "dwdeps_turn"
_ONE_AT_A_TIME = "one at a time"
_READS_FIRST = "reads first"


def is_wait_for_turn(results: Results) -> bool:
    return bool(results.rows) and all(row.type in TargetType.TURNS for row in results.rows)


def wait_for_turn(
    task: BaseOperator, node: Node, context: Context, waited: Results | None, *, will_write: bool
) -> None:
    """Return once nothing else goes first. Until then, defer.

    `waited` is how the task's own waiting has ended, if it has waited.
    """
    rows_before = waited.rows if waited else ()
    has_moved_up = any(row.satisfied and row.type != TargetType.AT_WORK for row in rows_before)
    turn = _Turn(task, node, context, is_new=not waited or has_moved_up)
    waiter = Waiter(task, context)
    settings = replace(node.wait, timeout=None)
    # An earlier instance may end just now, and then its readers go first.
    for find in (turn.planned, *((turn.other_instances, turn.readers) if will_write else ())):
        if rows := list(find()):
            attempt = waiter.look(waiter.start(turn.at, node.timing.timezone, rows, settings))
            if not attempt.is_over:
                break
    else:
        return
    ahead = listed([row for row in attempt.results.rows if not row.satisfied])
    if not waiter.can_defer:
        raise DependencyCheckFailed(f"Nothing was run, because it is not its turn: {ahead}.")
    is_for_readers = rows[-1].rule == _READS_FIRST
    why = "its table is still to be read" if is_for_readers else "an earlier one goes first"
    task.log.info("This instance waits for its turn, since %s: %s.", why, ahead)
    if turn.limits:
        since = {"version": 1, "since": turn.since.isoformat()}
        api.write_xcom(api.own_task(context["ti"]), _SINCE_KEY, since)
        attempt = replace(attempt, results=replace(attempt.results, deadline=min(turn.limits)))
    waiter.publish(attempt.results)
    waiter.defer(attempt, RESUME_METHOD, ends_task=False)


class _Turn:
    """Finds the rows that one start of a task must wait for."""

    def __init__(self, task: BaseOperator, node: Node, context: Context, *, is_new: bool) -> None:
        # Airflow's limit counts deferred tasks, so under it none may wait for one yet to start.
        self._max_active = task.max_active_tis_per_dag
        self._is_new = is_new
        self._node, self._run, self._ti = node, context["dag_run"], context["ti"]
        self.at = task_time(self._run, node.timing) or self._run.run_after
        # The moments at which it stops waiting for some of those rows.
        self.limits: list[datetime] = []

    @cached_property
    def since(self) -> datetime:
        """Timeouts count from the last time that something ahead of it has ended."""
        stored = None if self._is_new else api.read_xcom(api.own_task(self._ti), _SINCE_KEY)
        return datetime.fromisoformat(stored["since"]) if stored else now()

    def planned(self) -> list[Row]:
        """Return what a plan has put first, such as an overridden input that it tries again."""
        node, conf = self._node, RunConf.of(self._run.run_id, self._run.conf)
        override = conf.overrides.get(node.name)
        earlier = [(*node.key, at) for at in conf.turns.get(node.name, ()) if self._max_active != 1]
        earlier += override.after if override else ()
        readers = conf.readers_first.get(node.name, ())
        return [
            *(Row(*each, _ONE_AT_A_TIME, type=TargetType.TURN) for each in earlier),
            *(Row(*each, _READS_FIRST, type=TargetType.TURN) for each in readers),
        ]

    def other_instances(self) -> Iterator[Row]:
        node, timing = self._node, self._node.timing
        if not takes_turns(node, timing, self.at) or not (rivals := list(self._rivals())):
            return
        limit = self.since + timedelta(seconds=node.wait.timeout or TIMEOUT)
        own = Rival(self.at, self._run.run_id, "running")
        is_overdue = now() >= limit or bool(self._max_active)
        for rival, kind in going_first(node, timing, own, rivals, is_overdue=is_overdue):
            if kind == TargetType.EARLIER:
                self.limits.append(limit)
            run_time = timing.run_time(rival.scheduled)
            yield Row(*node.key, run_time, _ONE_AT_A_TIME, run_id=rival.run_id, type=kind)

    def readers(self) -> Iterator[Row]:
        node = self._node
        last = last_write(node, node.key) if node.whole_readers else None
        if last is None or last.run_time == node.timing.run_time(self.at):
            return
        held = node.timing.scheduled_time(last.run_time)
        readers = [e for e in self._readers_of(last, held) if e[2].state not in FINISHED_STATES]
        # If the table holds a failed try, or that instance was cleared, no reader can start on it.
        state = readers and api.state_of(api.TaskInRun(node.dag_id, node.name, last.run_id))
        for reader, run_time, seen in readers:
            row = Row(reader.dag_id, reader.task_id, run_time, _READS_FIRST, run_id=seen.run_id)
            limit = self.since + patience(reader, held, self.at)
            if state == "success" and now() < limit and _is_coming(reader, run_time, seen):
                self.limits.append(limit)
                yield replace(row, type=TargetType.EARLIER if seen.run_id else TargetType.TO_COME)
            elif seen.run_id and is_at_work(
                api.TaskInRun(reader.dag_id, reader.task_id, seen.run_id), seen.state
            ):
                yield replace(row, type=TargetType.AT_WORK)

    def _rivals(self) -> Iterator[Rival]:
        """Leave out those in queued runs, which may need the slot of this one's run."""
        node = self._node
        if api.count_unfinished(node.dag_id, node.name) <= 1:
            return
        for run_id, state in api.states_by_run(node.dag_id, node.name).items():
            if run_id == self._run.run_id or state in FINISHED_STATES:
                continue
            if state == "running" or api.count_runs(node.dag_id, [run_id], ["running"]):
                busy = is_at_work(api.TaskInRun(node.dag_id, node.name, run_id), state)
                at = time_in_run(node, run_id)
                is_other_day = self._whole_days(at) != self._whole_days(self.at)
                yield Rival(at, run_id, state, busy, is_other_day)

    def _whole_days(self, at: datetime) -> list[tuple[datetime, ...]]:
        """Return the newest instance of each dated whole table that the instance `at` reads."""
        node, writers = self._node, {each.key for each in self._node.whole_inputs}
        links = Requirements(node.dag_id, node.timing, node.parents, node.waits).links()
        return [link.hop.select(at).instances[-1:] for link in links if link.upstream in writers]

    def _readers_of(
        self, last: LastWrite, held: datetime
    ) -> Iterator[tuple[WholeReader, datetime, api.StateInRun]]:
        node = self._node
        in_same_run = [each for each in node.whole_readers if each.rules == (None,)]
        for reader in in_same_run:
            state = api.state_of(api.TaskInRun(reader.dag_id, reader.task_id, last.run_id))
            if state != MISSING:
                yield reader, last.run_time, api.StateInRun(state, last.run_id)
        others = [each for each in node.whole_readers if each not in in_same_run]
        found = readers_on_their_way(others, node.timing, held, sequential=node.depends_on_past)
        targets = {
            Target(*instance.key, reader.timing.run_time(instance.scheduled)): reader
            for reader, instance in found
            if instance.scheduled <= now()
        }
        for target, seen in look(targets).items():
            if seen.state == UNKNOWN:
                raise DependencyCheckFailed(
                    f"Nothing was run, because a call to Airflow's API failed: {seen.error}"
                )
            yield targets[target], target.run_time, api.StateInRun(seen.state, seen.run_id)


def _is_coming(reader: WholeReader, run_time: datetime, seen: api.StateInRun) -> bool:
    """Tell whether a reader that has not ended is going to start without a person's help."""
    dag = api.find_dag(reader.dag_id)
    if dag is None or dag.is_paused:
        return False
    if seen.run_id and api.run_state(reader.dag_id, seen.run_id) == "running":
        return True
    # A later run that holds the slot which it needs may be waiting for this very writer.
    later = [
        run_id
        for run_id, state in api.states_by_run(reader.dag_id, reader.task_id).items()
        if state not in FINISHED_STATES and (fire_time(run_id) or run_time) > run_time
    ]
    may_get_slot = not (later and api.count_runs(reader.dag_id, later[:100], ["running"]))
    # Its own run is read last, since the scheduler may have created or started it meanwhile.
    target = Target(reader.dag_id, reader.task_id, run_time)
    if (run_id := seen.run_id or look([target])[target].run_id) is None:
        return may_get_slot and dag.next_dagrun is not None and dag.next_dagrun <= run_time
    state = api.run_state(reader.dag_id, run_id)
    return state == "running" or (state == "queued" and may_get_slot)
