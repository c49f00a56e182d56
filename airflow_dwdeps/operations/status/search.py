"""Find the instances that may not be fresh, in all of history, without reading the others.

An instance that succeeded at its first try was built on inputs that had succeeded. It stays fresh
until something happens to it or to one of them, and Airflow's database shows where something has.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta
from functools import cache

from airflow_dwdeps.model.hops import Hop
from airflow_dwdeps.model.instances import TaskKey
from airflow_dwdeps.operations.context import RequestContext
from airflow_dwdeps.operations.state.dag_index import Address
from airflow_dwdeps.operations.state.history import AFTER_ALL
from airflow_dwdeps.operations.state.runs import Run
from airflow_dwdeps.operations.status.days import DayFinder
from airflow_dwdeps.operations.status.expected import Expectations
from airflow_dwdeps.operations.status.window import WindowInstances
from airflow_dwdeps.schedule.zones import DAY

# A DAG that has been paused for years would otherwise fill every answer.
MAX_RUNS_MISSED_SINCE_LAST = 100
# The scheduler creates the runs that are due together within this time.
_TOGETHER = timedelta(minutes=1)


def maybe_outdated(
    context: RequestContext, keys: Collection[TaskKey], window: WindowInstances | None = None
) -> set[Address]:
    """Return at least the instances that other code has made, in the window or in all history."""
    return _search_records(context, keys, window)[0]


def _search_records(
    context: RequestContext, keys: Collection[TaskKey], window: WindowInstances | None
) -> tuple[set[Address], set[Address]]:
    """Return `maybe_outdated`, and those in the window or with overrides that are unusual."""
    history, tasks = context.history, context.index.graph.tasks
    current = {key: node.fingerprint for key in keys if (node := tasks[key].node)}
    dag_ids = {dag_id for dag_id, _ in current}
    history.load_runs(dag_ids)
    runs = {
        run.pk: run
        for dag_id in dag_ids
        for run in history.runs(dag_id).by_id.values()
        if window is None or (dag_id, run.time) in window.runs or run.conf.overrides
    }
    outdated: list[Address] = []
    unusual: set[Address] = set()
    for pk, task_id, made_by, is_unusual in context.db.notable_records(current, runs):
        if (run := runs.get(pk)) is None:
            continue
        if made_by and made_by != current.get((run.dag_id, task_id), made_by):
            outdated.append((run.dag_id, task_id, run.time))
        if is_unusual:
            unusual.add((run.dag_id, task_id, run.time))
    # That search goes by today's names.
    for (dag_id, own_id, run_time), run in history.before_move.items():
        record = (task := run.instance(own_id or "")) and task.record
        if record and record.fingerprint != current.get((dag_id, own_id), record.fingerprint):
            outdated.append((dag_id, own_id, run_time))
    return {each for each in outdated if window is None or each in window}, unusual


class Search:
    def __init__(
        self,
        context: RequestContext,
        keys: Collection[TaskKey],
        window: WindowInstances,
        expected: Expectations,
    ) -> None:
        self._window = window
        self.maybe_outdated, self._unusual = _search_records(context, keys, window)
        self._context, self._keys, self._expected = context, set(keys), expected
        self._task_ids: defaultdict[str, list[str | None]] = defaultdict(list)
        for dag_id, task_id in keys:
            self._task_ids[dag_id].append(task_id)
        self._reader_times = cache(self._find_reader_times)
        self._days = DayFinder(context)

    def suspects(self, last: datetime) -> set[Address]:
        """Return all that is not a plain success. Dry runs are found only inside the window.

        `last` is the end of the window.
        """
        history, index = self._context.history, self._context.index
        # A reader may need an input that is scheduled a little after itself.
        until = min(self._context.now, last + 2 * DAY)
        # Nothing in the database shows that SQL has seen later days than its own.
        tasks = index.graph.tasks
        drifting = {key for key in self._keys if (node := tasks[key].node) and node.drift}
        found = self._unusual | {(*key, at) for key in drifting for at in self._window.times[key]}
        # A node whose wait was marked successful has gone on without its inputs.
        waits = {(d, wait_id) for d in self._task_ids for wait_id in index.dag(d).wait_ids.values()}
        for pk, task_id in self._context.db.eventful_tasks(self._keys | waits):
            if run := history.by_pk.get(pk):
                node_id = index.dag(run.dag_id).task(task_id).stands_for
                found.add((run.dag_id, node_id, run.time))
        for dag_id, task_ids in self._task_ids.items():
            runs = history.runs(dag_id)
            unusual = {
                *runs.repeats,
                *self._missed_times(dag_id, until),
                *self._recreated_times(dag_id),
            }
            found.update((dag_id, task_id, at) for task_id in task_ids for at in unusual)
            found.update(
                (dag_id, None, at) for at, r in runs.by_time.items() if r.state != "success"
            )
            found.update(self._of_tasks_with_gaps(dag_id))
        # The database's searches go by today's names.
        found.update(history.before_move)
        return {each for each in found if each[:2] in self._keys}

    def run_with(self, address: Address) -> Run | None:
        """Return the run that has an instance, if any does, given that it is no suspect."""
        dag_id, task_id, run_time = address
        run = self._context.history.runs(dag_id).by_time.get(run_time)
        presence = self._expected.presence.get((dag_id, task_id))
        return run if run and presence and presence.first <= run.run_after else None

    def readers(self, addresses: Iterable[Address]) -> set[Address]:
        """Return at least the instances in existing runs that have read these, or their runs."""
        index, found, times = self._context.index, set[Address](), defaultdict(list)
        for address in addresses:
            found.update(self._readers_by_mode(address))
            if index.graph.days.reader_links(address[:2]):
                times[address[:2]].append(index.instance_at(address).scheduled)
        later = (each for key in times for each in self._days.readers_of_any(key, times[key]))
        return found.union(index.address_of(each) for each in later if each.key in self._keys)

    def descendants(self, addresses: Collection[Address]) -> set[Address]:
        """Return these, their `readers`, the readers of those, and so on."""
        found, newest = set(addresses), set(addresses)
        while newest := self.readers(newest) - found:
            found |= newest
        return found

    def _readers_by_mode(self, address: Address) -> Iterator[Address]:
        dag_id, task_id, run_time = address
        for reader, link in self._context.index.graph.reader_links((dag_id, task_id)):
            if reader not in self._keys:
                continue
            if link.hop.by is not None:
                yield from (
                    (*reader, at) for at in self._reader_times(reader[0], link.hop, run_time)
                )
                continue
            yield *reader, run_time
            if reader[1] is None:
                yield from self._readers_by_mode((*reader, run_time))

    def _find_reader_times(self, dag_id: str, hop: Hop, run_time: datetime) -> list[datetime]:
        at = hop.upstream.scheduled_time(run_time)
        first, last = hop.reader_span(at)
        times = self._context.history.runs(dag_id).times
        # A task's own time lies at most a day after that of its run.
        near = times[bisect_left(times, first - DAY) : bisect_right(times, last)]
        if hop.upstream.schedule and not hop.upstream.schedule.fires_at(at):
            # It is from before a change of schedule, so today's rule does not lead to it.
            return near
        return [t for t in near if at in hop.select(hop.reader.scheduled_time(t)).instances]

    def _missed_times(self, dag_id: str, until: datetime) -> list[datetime]:
        """Return the times on a DAG's schedule for which it has no run."""
        context, runs = self._context, self._context.history.runs(dag_id).by_time
        first = self._expected.beginning((dag_id, None))
        due = context.index.dag(dag_id).timing.between(first, until)
        missed = [at for at in due if at not in runs]
        before_last = bisect_left(missed, max(runs, default=first))
        missed = missed[:before_last] + missed[before_last:][-MAX_RUNS_MISSED_SINCE_LAST:]
        return [at for at in missed if self._expected.is_due((dag_id, None, at))]

    def _recreated_times(self, dag_id: str) -> Iterator[datetime]:
        """Yield the runs made late and after a reader's run. They may replace a deleted one."""
        history, graph = self._context.history, self._context.index.graph
        hops = {
            (reader[0], link.hop)
            for task_id in self._task_ids[dag_id]
            for reader, link in graph.reader_links((dag_id, task_id))
            if link.hop.by is not None and reader in self._keys
        }
        has_day_readers = any(graph.days.reader_links((dag_id, t)) for t in self._task_ids[dag_id])
        newest_first = sorted(history.runs(dag_id).by_time.items(), reverse=True)
        first_later = AFTER_ALL
        for at, run in newest_first:
            if not run.created_at:
                continue
            # A day that was filled in after later ones may be an added day of their readers.
            if has_day_readers and first_later < run.created_at - _TOGETHER:
                yield at
            first_later = min(first_later, run.created_at)
            if run.created_at < at + _TOGETHER:
                continue
            readers = (
                history.runs(reader_dag_id).by_time.get(time)
                for reader_dag_id, hop in hops
                for time in self._reader_times(reader_dag_id, hop, at)
            )
            earlier = run.created_at - _TOGETHER
            if any(each and (each.created_at or each.run_after) < earlier for each in readers):
                yield at

    def _of_tasks_with_gaps(self, dag_id: str) -> Iterator[Address]:
        """Yield all instances of each task that some run lacks, although an earlier one has it."""
        runs = self._context.history.runs(dag_id)
        starts = [run.run_after for run in runs.by_id.values()]
        for task_id in self._task_ids[dag_id]:
            presence = self._expected.presence.get((dag_id, task_id))
            if presence and presence.runs != len(starts) - bisect_left(starts, presence.first):
                yield from ((dag_id, task_id, at) for at in runs.times)
