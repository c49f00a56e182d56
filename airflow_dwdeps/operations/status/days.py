"""The added days of an instance that has run, and whether it can have seen later days."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cache
from itertools import chain

from airflow_dwdeps.model.added_days import LOOK_BACK, DayLink, DayUse, is_older_instance
from airflow_dwdeps.model.instances import Instance, TaskKey
from airflow_dwdeps.model.moves import EarlierRun
from airflow_dwdeps.model.records import Outcome
from airflow_dwdeps.model.slices import Extent
from airflow_dwdeps.operations.context import RequestContext
from airflow_dwdeps.operations.state.dag_index import Address
from airflow_dwdeps.operations.state.history import BEFORE_ALL
from airflow_dwdeps.operations.state.runs import Run
from airflow_dwdeps.schedule.zones import business_date, zone


class OldDays:
    """The added days of a node that reads all earlier days, the oldest first.

    Each instance has the first so many, and asks only for those that have changed since it ran.
    Listing all of them for each would take time that grows with the square of the history.
    """

    def __init__(self, addresses: Sequence[Address]) -> None:
        self.addresses = addresses
        self._by_change: list[tuple[datetime, int]] = []

    def unseen(self, count: int) -> Sequence[Address]:
        return self.addresses[len(self._by_change) : count]

    def changed_since(
        self, moment: datetime, count: int, changed_at: Mapping[Address, datetime]
    ) -> list[Address]:
        for address in self.unseen(count):
            insort(self._by_change, (changed_at[address], len(self._by_change)))
        later = self._by_change[bisect_right(self._by_change, moment, key=lambda pair: pair[0]) :]
        return [self.addresses[n] for n in sorted(n for _, n in later if n < count)]


class DayFinder:
    """Follows today's files, as far back as Airflow has runs."""

    def __init__(self, context: RequestContext) -> None:
        self._index, self._history = context.index, context.history
        self._graph = context.index.graph
        self._all_days = cache(self._find_all_days)

    def days(
        self, instance: Instance, *, with_old: bool = True
    ) -> Iterator[tuple[DayLink, Instance]]:
        """Yield the added days that can make it stale, with or without its `old_days`."""
        at = instance.scheduled
        for link in self._graph.days.links(instance.key):
            later = self._next_success(instance) if link.is_unbounded else None
            if later and link.hop.start_of_read(later) <= link.hop.start_of_read(at):
                # That one reads all of them too. This saves a walk through all of history.
                continue
            since = at - LOOK_BACK if link.reads_all_earlier and not with_old else BEFORE_ALL
            if not link.hop.periods:
                times = self._back_to_success(link, at)
            elif runs := self._history.runs(link.upstream[0]).times:
                times = list(link.hop.select(at, max(runs[0], since)))
            else:
                continue
            yield from ((link, Instance(*link.upstream, time)) for time in times)

    def old_days(self, instance: Instance) -> Iterator[tuple[OldDays, int]]:
        """Yield how many days it reads from before those that its last check looked at."""
        at = instance.scheduled
        for link in self._graph.days.links(instance.key):
            if link.reads_all_earlier:
                times, days = self._all_days(instance.key, link)
                count = bisect_left(times, at - LOOK_BACK)
                while count and not link.hop.reads(at, times[count - 1]):
                    count -= 1
                yield days, count

    def _find_all_days(self, reader: TaskKey, link: DayLink) -> tuple[Sequence[datetime], OldDays]:
        own, theirs = (self._history.runs(key[0]).times for key in (reader, link.upstream))
        last = link.hop.reader.scheduled_time(own[-1])
        times = link.hop.select(last, theirs[0]) if theirs else ()
        return times, OldDays([self._index.address_of(Instance(*link.upstream, t)) for t in times])

    def readers(self, instance: Instance) -> Iterator[tuple[DayLink, Instance]]:
        """Yield the instances that have it as an added day, up to their DAGs' last runs."""
        for reader, link in self._graph.days.reader_links(instance.key):
            times = link.hop.readers(instance.scheduled, self._last_time(reader, link))
            yield from ((link, Instance(*reader, at)) for at in times)

    def readers_of_any(self, key: TaskKey, times: Collection[datetime]) -> Iterator[Instance]:
        """Yield the `readers` of a task's instances at these scheduled times."""
        for reader, link in self._graph.days.reader_links(key):
            found = link.hop.readers_of_any(sorted(times), self._last_time(reader, link))
            yield from (Instance(*reader, at) for at in found)

    def _last_time(self, reader: TaskKey, link: DayLink) -> datetime:
        runs = self._history.runs(reader[0]).times
        return link.hop.reader.scheduled_time(runs[-1]) if runs else BEFORE_ALL

    def without_later_reader(self, instance: Instance, inputs: list[Address]) -> list[Address]:
        """Leave out what it reads with no upper bound, if a later success reads that too."""
        links = [link for link in self._graph.days.links(instance.key) if link.is_unbounded]
        if not links or (later := self._next_success(instance)) is None:
            return inputs

        def has_later_reader(address: Address) -> bool:
            each = self._index.instance_at(address)
            own = (link for link in links if link.upstream == each.key)
            return any(link.hop.reads(later, each.scheduled) for link in own)

        return [each for each in inputs if not has_later_reader(each)]

    def is_too_late(
        self, address: Address, moment: datetime, earlier: EarlierRun | None = None
    ) -> bool:
        """Tell whether SQL that cannot rebuild an old day would see a later one at that moment.

        That takes a later run of what it reads. For SQL that reads the clock, time is enough.
        `earlier` is its run, if that is from before a move.
        """
        own_dag_id, task_id, own_time = address
        task = self._graph.tasks.get((own_dag_id, task_id))
        if not (task and (node := task.node) and node.drift):
            return False
        ran_in, ran_at = (earlier.dag_id, earlier.time) if earlier else (own_dag_id, own_time)
        scheduled = task.timing.scheduled_time(own_time)
        if not is_older_instance(task.timing, scheduled, moment + (own_time - ran_at)):
            return False
        open_reads = [e for e in node.reads if e.extent not in (Extent.DAYS, Extent.UNPROVED)]
        writers = {(each.dag_id, each.task_id) for each in open_reads}
        return not open_reads or any(
            run.time > ran_at and (run.created_at or run.time) <= moment
            for run in chain(
                self._history.runs(ran_in).by_time.values(), *map(self._runs_of, writers)
            )
            if run.dag_id == ran_in or self._is_later_day(own_dag_id, run.time, ran_at)
        )

    def _runs_of(self, key: TaskKey) -> Iterator[Run]:
        """Yield the runs of a node's DAG or, if it was moved, those in which it was at work."""
        task = self._graph.tasks.get(key)
        earlier_keys = task.node.earlier_keys if task and task.node else ()
        for dag_id, task_id in (key, *earlier_keys):
            for run in self._history.runs(dag_id).by_time.values():
                own = earlier_keys and run.instance(task_id or "")
                if not earlier_keys or (own and own.outcome is not Outcome.CARRIED_OVER):
                    yield run

    def _is_later_day(self, dag_id: str, one: datetime, other: datetime) -> bool:
        tz = zone(self._index.dag(dag_id).timezone)
        return business_date(one, tz) > business_date(other, tz)

    def _back_to_success(self, link: DayLink, at: datetime) -> list[datetime]:
        """A day that has failed or is missing does not hide the one before it."""
        runs = self._history.runs(link.upstream[0]).times
        found = list(link.recent(at))
        while found and link.use is DayUse.OVERWRITES and runs and found[-1] > runs[0]:
            if self._has_succeeded(Instance(*link.upstream, found[-1])):
                break
            earlier = [time for time in link.recent(found[-1]) if link.hop.reads(at, time)]
            if not earlier:
                break
            found += earlier
        return found

    def _next_success(self, instance: Instance) -> datetime | None:
        timing = self._index.dag(instance.dag_id).timing_of(instance.task_id)
        runs = self._history.runs(instance.dag_id).times
        following = runs[bisect_right(runs, timing.run_time(instance.scheduled)) :]
        later = (instance._replace(scheduled=timing.scheduled_time(at)) for at in following)
        return next((each.scheduled for each in later if self._has_succeeded(each)), None)

    def _has_succeeded(self, instance: Instance) -> bool:
        _, task = self._history.find(self._index.address_of(instance))
        return task is not None and task.state == "success"
