"""The one loader of runs and tasks. It reads each of them once in a request."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime, timezone
from functools import cached_property
from typing import Any

from airflow_dwdeps.model.instances import TaskKey
from airflow_dwdeps.model.moves import (
    EarlierRun,
    run_that_counts,
    run_time_after_move,
    runs_by_instance,
)
from airflow_dwdeps.model.records import Outcome
from airflow_dwdeps.model.results import Row, TargetType, Verdict
from airflow_dwdeps.model.run_ids import fire_time
from airflow_dwdeps.model.states import FINISHED_STATES
from airflow_dwdeps.model.whole_tables import LastWrite, latest_write, variable_name
from airflow_dwdeps.operations.state.dag_index import Address, Index
from airflow_dwdeps.operations.state.dag_summary import Dag
from airflow_dwdeps.operations.state.database import Database, Health
from airflow_dwdeps.operations.state.moved_history import as_run_of, is_own_try
from airflow_dwdeps.operations.state.runs import Run, RunSet, TaskState, summed_up

BEFORE_ALL = datetime.min.replace(tzinfo=timezone.utc)
AFTER_ALL = datetime.max.replace(tzinfo=timezone.utc)


class History:
    def __init__(self, db: Database, index: Index) -> None:
        self._db, self._index = db, index
        self._runs: dict[str, RunSet] = {}
        self._versions: dict[str, dict[Any, datetime]] = {}
        self.by_pk: dict[int, Run] = {}
        self._moved = {
            key: task.node.earlier_keys
            for key, task in index.graph.tasks.items()
            if task.node and task.node.earlier_keys
        }
        self.has_moves = bool(self._moved)
        self._successors: dict[TaskKey, TaskKey] = {
            earlier: key for key, keys in self._moved.items() for earlier in keys
        }
        # For the instances of those nodes: all their runs under earlier names.
        self._earlier_runs: dict[Address, list[EarlierRun]] = {}
        # The one of them that counts, as if it were of the node's DAG today.
        self.before_move: dict[Address, Run] = {}
        self._after_move: dict[Address, Address] = {}
        self._by_earlier_run_id: dict[tuple[str, str | None, str | None], Address] = {}

    @cached_property
    def health(self) -> Health:
        return self._db.health()

    def last_write(self, key: TaskKey) -> LastWrite | None:
        own = self._last_writes.get(variable_name(key))
        if key not in self._moved:
            return own
        earlier = (self._last_writes.get(variable_name(each)) for each in self._moved[key])
        return latest_write(self._index.graph.tasks[key].timing, own, earlier)

    @cached_property
    def _last_writes(self) -> Mapping[str, LastWrite]:
        return self._db.last_writes()

    def runs(self, dag_id: str) -> RunSet:
        if dag_id not in self._runs:
            self.load_runs([dag_id])
        return self._runs[dag_id]

    def newest_runs(self, dag_ids: Collection[str]) -> dict[str, Run]:
        """Return each DAG's newest run, without reading its others."""
        found = {}
        for run in self._db.runs(dag_ids, newest_only=True):
            run.load_fully = self._load_fully
            found[run.dag_id] = self.by_pk.setdefault(run.pk, run)
        return found

    def run_of(self, row: Row) -> Run | None:
        """Return the run that a row of a results list stands for."""
        runs = self.runs(row.dag_id)
        by_time = None if row.type in TargetType.BY_RUN_ID else runs.at(row.target)
        # After a change of schedule, a wait may have taken a run of another time.
        return by_time or runs.by_id.get(row.run_id or "")

    def find(self, address: Address) -> tuple[Run | None, TaskState | None]:
        """Return the try that counts for an instance, with its run, under any of its names."""
        run, task = self._find_by_ids(address)
        if (moved := self.before_move.get(address)) and not is_own_try(task):
            earlier = moved.instance(address[1] or "")
            return (moved, earlier) if earlier else (run, task)
        return run, task

    def after_move(self, address: Address) -> Address:
        """Return today's address of an instance that a record or a results list names."""
        if (key := self._successors.get(address[:2])) is None:
            return address
        self.load_runs([key[0]])
        if address in self._after_move or address[:2] in self._index.graph.tasks:
            return self._after_move.get(address, address)
        # Its run has been deleted, but those that read it are still about today's instance.
        run_time = run_time_after_move(self._index.graph.tasks[key].timing, address[2])
        return (*key, run_time) if run_time else address

    def ids_in_airflow(
        self, dag_id: str, run_id: str | None, task_id: str | None
    ) -> tuple[str, str | None, str | None]:
        """Return the DAG, run and task ids that a try which `find` has given really has."""
        address = self._by_earlier_run_id.get((dag_id, run_id, task_id))
        run = self.find(address)[0] if address else None
        if run and run.before_move:
            return run.before_move.dag_id, run_id, run.before_move.task_id
        return dag_id, run_id, task_id

    def wrote_before_move(self, address: Address) -> datetime | None:
        """If the instance may have written under an earlier name, return a time before that.

        A plan with `--again` says that those rows are gone.
        """
        own = self.runs(address[0]).by_time.get(address[2])
        if own and address[1] in own.conf.again:
            return None
        for dag_id, task_id, run_id, _ in self._earlier_runs.get(address, ()):
            if at := self.runs(dag_id).by_id[run_id].first_write(task_id):
                return at
        return None

    def _find_by_ids(self, address: Address) -> tuple[Run | None, TaskState | None]:
        """A manual run that repeats a time writes the same tables, so the last try to end counts.

        But its success does not make up for the instance's own run, on which the readers wait.
        """
        dag_id, task_id, run_time = address
        runs = self.runs(dag_id)
        run = runs.by_time.get(run_time)
        if task_id is None:
            return run, TaskState(run.state) if run else None
        task = run.instance(task_id) if run else None
        if run_time not in runs.repeats or (task and task.state not in FINISHED_STATES):
            return run, task
        tries = [
            (repeat, again)
            for repeat in runs.repeats[run_time]
            if (again := repeat.instance(task_id))
            # Marking or clearing a try does not undo what it wrote.
            if may_have_written(again) or repeat.may_have_written(task_id)
        ]
        if not tries:
            return run, task
        repeat, again = max(tries, key=lambda pair: _ended_at(pair[1]))
        is_later = task is None or _ended_at(again) > max(
            _ended_at(task), task.marked_at or BEFORE_ALL
        )
        if is_later and (again.state != "success" or (task and task.state == "success")):
            return repeat, again
        return run, task

    def versions(self, dag_id: str) -> dict[Any, datetime]:
        """Return when each of a DAG's versions was created, by its id, the oldest first."""
        if dag_id not in self._versions:
            dag_ids = {dag_id, *self._runs} - self._versions.keys()
            found = self._db.versions(dag_ids)
            self._versions |= {each: found.get(each, {}) for each in dag_ids}
        return self._versions[dag_id]

    def dag_as_of(self, dag_id: str, version_id: Any) -> Dag:
        """Return a DAG in some version. If that can no longer be read, return the latest."""
        versions = self.versions(dag_id)
        if version_id in versions and version_id != next(reversed(versions)):
            then = self._db.earlier_dag(version_id)
            if not then.problem:
                return then
        return self._index.dag(dag_id)

    def was_deleted(self, run: Run, task_id: str) -> bool:
        """Tell whether a run that lacks a task once had it, as after `airflow db clean`."""
        return task_id in self.dag_as_of(run.dag_id, run.version_id).tasks

    def load_runs(self, dag_ids: Iterable[str]) -> None:
        by_dag: dict[str, list[Run]] = {each: [] for each in dag_ids if each not in self._runs}
        for run in self._db.runs(by_dag) if by_dag else ():
            run.load_fully = self._load_fully
            by_dag[run.dag_id].append(run)
            self.by_pk[run.pk] = run
        for dag_id, runs in by_dag.items():
            self._runs[dag_id] = RunSet(self._index.dag(dag_id), runs)
        if by_dag and (moved := [key for key in self._moved if key[0] in by_dag]):
            self._load_in_all_runs([earlier for key in moved for earlier in self._moved[key]])
            for key in moved:
                self._find_before_move(key)

    def _load_in_all_runs(self, keys: Collection[tuple[str, str]]) -> None:
        task_ids = defaultdict(list)
        for dag_id, task_id in keys:
            task_ids[dag_id].append(task_id)
        self.load_runs(task_ids)
        runs = (run for dag_id in task_ids for run in self._runs[dag_id].by_id.values())
        self.load_tasks({run: task_ids[run.dag_id] for run in runs})

    def _find_before_move(self, key: TaskKey) -> None:
        found = []
        for dag_id, task_id in self._moved[key]:
            for run in self.runs(dag_id).by_id.values():
                if (task := run.instance(task_id)) and task.outcome is not Outcome.CARRIED_OVER:
                    time = fire_time(run.run_id) or run.logical_date or run.run_after
                    found.append(EarlierRun(dag_id, task_id, run.run_id, time))
        times = set(self._runs[key[0]].times)
        for run_time, earlier in runs_by_instance(
            self._index.graph.tasks[key].timing, found
        ).items():
            address = *key, run_time
            self._earlier_runs[address] = earlier
            self._after_move |= {(e.dag_id, e.task_id, e.time): address for e in earlier}
            if counting := run_that_counts(earlier):
                tried, _ = self._find_by_ids((counting.dag_id, counting.task_id, counting.time))
                run = tried or self.runs(counting.dag_id).by_id[counting.run_id]
                self.before_move[address] = as_run_of(key, run_time, counting, run)
                self._by_earlier_run_id[key[0], run.run_id, key[1]] = address
                times.add(run_time)
        self._runs[key[0]].times = sorted(times)

    def load_instances(self, addresses: Collection[Address]) -> None:
        """Load all that `find` needs for these instances."""
        self.load_runs({dag_id for dag_id, _, _ in addresses})
        task_ids = defaultdict(list)
        for dag_id, task_id, run_time in addresses:
            if task_id:
                task_ids[dag_id, run_time].append(task_id)
        wanted = {}
        for (dag_id, run_time), own_ids in task_ids.items():
            runs = self._runs[dag_id]
            for run in filter(None, [runs.by_time.get(run_time), *runs.repeats.get(run_time, ())]):
                wanted[run] = own_ids
        self.load_tasks(wanted)

    def load_tasks(self, wanted: Mapping[Run, Collection[str] | None]) -> None:
        """Load these tasks of each run with their generated waits, or with None all."""
        lacking: dict[int, Collection[str] | None] = {}
        for run, task_ids in wanted.items():
            dag = self._index.dag(run.dag_id)
            ids = {*(task_ids or ()), *(dag.wait_ids.get(each, each) for each in task_ids or ())}
            if run.is_fully_loaded:
                continue
            if task_ids is None or ids >= dag.tasks.keys():
                lacking[run.pk] = None
            elif ids - run.loaded.keys():
                lacking[run.pk] = ids - run.loaded.keys()
        found = defaultdict(list)
        for pk, task_id, task in self._db.tasks(lacking):
            if task_id not in self.by_pk[pk].loaded:
                found[pk, task_id].append(task)
        for pk, task_ids in lacking.items():
            self.by_pk[pk].is_fully_loaded = task_ids is None
            self.by_pk[pk].loaded |= dict.fromkeys(task_ids or ())
        for (pk, task_id), indexes in found.items():
            run, task = self.by_pk[pk], indexes[0]
            if task.map_index >= 0:
                group = self._index.dag(run.dag_id).task(task_id).mapped_group
                task = summed_up(indexes, is_in_group=bool(group))
            run.loaded[task_id] = task
        listed = defaultdict(list)
        for pk, task_id in found:
            if self._needs_results(self.by_pk[pk], task_id):
                listed[self.by_pk[pk]].append(task_id)
        self.load_results(listed)

    def load_results(self, wanted: Mapping[Run, Collection[str]]) -> None:
        """Load results lists. `load_tasks` brings only those on which a status can depend."""
        by_pk = {run.pk: task_ids for run, task_ids in wanted.items()}
        for pk, task_id, map_index, results in self._db.results(by_pk):
            if task := self.by_pk[pk].instance(task_id, map_index):
                task.results = results

    def _load_fully(self, run: Run) -> None:
        self.load_tasks({run: None})

    def _needs_results(self, run: Run, task_id: str) -> bool:
        task, spec = run.loaded[task_id], self._index.dag(run.dag_id).task(task_id)
        if task and task.state != "success":
            return task.state != "none"
        if not spec.is_wait:
            return spec.wait is not None
        # A node's record says more than the list of its wait.
        node = run.loaded.get(spec.stands_for)
        return not (node and node.state == "success" and node.record)


def may_have_written(task: TaskState) -> bool:
    """Tell whether a task has begun its work, and did not only wait or get a state set."""
    if task.outcome is not Outcome.RAN or task.try_number == 0:
        return False
    if task.state == "success":
        return not task.is_marked
    is_waiting = task.results is not None and task.results.verdict is not Verdict.PASSED
    has_started = task.state in ("running", "deferred", "restarting", "up_for_retry", "failed")
    return has_started and not is_waiting


def _ended_at(task: TaskState) -> datetime:
    return (task.end or BEFORE_ALL) if task.state in FINISHED_STATES else AFTER_ALL
