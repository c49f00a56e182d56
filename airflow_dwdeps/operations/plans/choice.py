"""Choose the instances that a backfill, a repair or a rerun runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.graphs import reachable
from airflow_dwdeps.model.instances import Instance, InstanceGraph, TaskKey, needed
from airflow_dwdeps.model.needs import Need
from airflow_dwdeps.operations.plans import whole_tables
from airflow_dwdeps.operations.plans.lookup import InstanceLookup, Obstacle
from airflow_dwdeps.operations.status.rule import ON_ITS_WAY, PROBLEMS, Reason, Status

MAX_INSTANCES = 50_000
# A reader can start after an instance with one of these.
_SUCCEEDED = frozenset(
    {Status.FRESH, Status.STALE, Status.FORCED, Status.DRY, Status.NOT_CHOSEN, Status.SKIPPED}
)
# An instance with one of these has read its inputs, so it is out of date when they run again.
_HAS_READ = _SUCCEEDED | {Status.RUNNING}
# No mode lets an instance need one that is scheduled more than this after it.
_LOOK_AHEAD = timedelta(days=2)


@dataclass
class Chosen:
    # The instances of the nodes that the request names, whether or not they can run.
    named: Collection[Instance] = ()
    instances: set[Instance] = field(default_factory=set)
    # For chosen instances: inputs that are not there, and that nothing is going to make.
    lacking: dict[Instance, list[Instance]] = field(default_factory=dict)
    # Those of them whose input has failed, and that would keep later days of their DAG waiting.
    giving_way: set[Instance] = field(default_factory=set)
    # For chosen instances: such inputs that they go on without, because they are trusted.
    trusted: dict[Instance, list[Instance]] = field(default_factory=dict)
    # Instances that were wanted, but may not or cannot run.
    obstacles: dict[Instance, Obstacle] = field(default_factory=dict)
    # Readers that a rerun does not reach, since they have no run.
    unreached: set[Instance] = field(default_factory=set)
    # Instances that were wanted but could not end well, each with an input that is the reason.
    dropped: dict[Instance, Instance] = field(default_factory=dict)
    # Named instances, each with an input that its whole table no longer holds, and may not again.
    without_table: dict[Instance, Instance] = field(default_factory=dict)
    # Instances that were wanted, but have an input whose mode chooses nothing for them.
    hopeless: set[Instance] = field(default_factory=set)
    # Instances that are chosen only because a whole table must hold them.
    rebuilt: set[Instance] = field(default_factory=set)
    # Those of them that put back the same rows.
    restored: set[Instance] = field(default_factory=set)
    # Instances that are chosen because older code made them.
    outdated: set[Instance] = field(default_factory=set)


class Chooser:
    """Makes one choice. Each of the three commands is a method."""

    def __init__(
        self,
        graph: InstanceGraph,
        lookup: InstanceLookup,
        now: datetime,
        trust: Collection[TaskKey] = (),
    ) -> None:
        self._graph, self._lookup, self._now, self._trust = graph, lookup, now, trust
        self._status = lookup.status
        self._needs: dict[Instance, list[Instance]] = {}
        self._choice = Chosen()
        self.days = cache(self._find_days)

    def backfill(
        self, named: Collection[Instance], *, upstream: bool = False, downstream: bool = False
    ) -> Chosen:
        """Choose the named instances, whatever their status, and what the options add."""
        self._add_named(named)
        optional = self._add_readers(may_create=True) if downstream else set()
        if upstream:
            self._add_inputs(list(self._choice.instances))
            self._add_between()
        self._drop_doomed(optional)
        return self._result(named)

    def rerun(self, named: Collection[Instance]) -> Chosen:
        """Choose the named instances and all their readers, in the runs that exist."""
        self._add_named(named)
        self._drop_doomed(self._add_readers(may_create=False))
        return self._result(named)

    def repair(
        self,
        scope: Collection[Instance],
        named: Collection[Instance] = (),
        outdated: Collection[Instance] = (),
    ) -> Chosen:
        """Choose the smallest set that makes the scope fresh. A forced one must be `named`."""
        self._choice.outdated = set(self._add(outdated))
        self._add_readers(may_create=False)
        self._add(each for each in scope if each.task_id and self._needs_repair(each))
        self._add(each for each in named if self._status(each) is Status.FORCED)
        on_its_way = [each for each in scope if self._status(each) in ON_ITS_WAY]
        self._add_inputs([*self._choice.instances, *on_its_way], only_required=True)
        # What cannot run must not bring its readers into the plan.
        self._drop_doomed(set(self._choice.instances), must_end_fresh=True)
        self._add_between()
        self._add_turning_stale(set(scope))
        self._drop_doomed(set(self._choice.instances), must_end_fresh=True)
        return self._result(named, (e for e in scope if self._lookup.of(e).has_lost_its_rows))

    def needs(self, instance: Instance) -> list[Instance]:
        """Return the tasks that an instance needs. A whole run stands for its last tasks."""
        if (found := self._needs.get(instance)) is None:
            found = self._needs[instance] = list(dict.fromkeys(self._find_needs(instance)))
        return found

    def readers(self, instance: Instance) -> list[Instance]:
        """Return the tasks that need an instance or its whole run, in the runs up to now."""
        found = []
        for reader in self._graph.readers(instance):
            found += [reader] if reader.task_id else self._graph.readers(reader)
        found = [each for each in found if self._lookup.run_time(each) <= self._now]
        if self._graph.days.reader_links(instance.key):
            # An added day is no reason to make a reader that was never there.
            later = (reader for _, reader in self._lookup.days.readers(instance))
            found += [each for each in later if self._status(each) not in (None, Status.MISSING)]
        return found + self._lookup.readers_outside_graph(instance)

    def waived(self, instance: Instance) -> list[Instance]:
        """Return the inputs that are not there, and that its override lets it go on without."""
        if (override := self._lookup.override(instance)) is None:
            return []
        lacking = (each for each in self.needs(instance) if self._status(each) not in _SUCCEEDED)
        return [each for each in lacking if self._lookup.covers(override, each)]

    def problem(self, instance: Instance) -> str | None:
        """Return why one of its inputs has no instance at all, if that is so."""
        for link, selection in needed(self._graph.links(instance.key), instance.scheduled):
            if selection.problem and not (selection.instances or selection.dropped):
                return f"{link.name}: {selection.problem}"
        return None

    def can_exist(self, instance: Instance) -> bool:
        """Tell whether Airflow has the instance, or could have it. Before a start_date, neither."""
        if self._lookup.is_cleaned(instance):
            return False
        timing, at = self._graph.timing(instance.key), instance.scheduled
        return timing is not None and (
            bool(timing.between(at, at)) or self._status(instance) not in (None, Status.MISSING)
        )

    def _needs_repair(self, instance: Instance) -> bool:
        status = self._status(instance)
        if status is Status.RUNNING:
            return self._lookup.of(instance).is_overtaken
        if status is Status.HELD:
            return not self._lookup.stays_held(instance)
        return status in PROBLEMS

    def _find_needs(self, instance: Instance) -> Iterator[Instance]:
        items: list[Instance] = []
        for link, selection in needed(self._graph.links(instance.key), instance.scheduled):
            times = selection.instances or (selection.dropped if selection.problem else ())
            for need in (Instance(*link.upstream, at) for at in times):
                is_input = isinstance(link.source, Need) and need.key != instance.key
                if is_input and self._lookup.is_served_by_later(need):
                    continue
                tasks = [need] if need.task_id else self._graph.needs(need) or [need]
                if link.source and self._graph.tasks[instance.key].has_spare_items:
                    items += tasks
                else:
                    yield from tasks
        # Of a check with `require: any`, the items that are there are enough.
        yield from [each for each in items if self._status(each) in _SUCCEEDED] or items

    def _find_days(self, instance: Instance) -> list[Instance]:
        """Return its added days, whatever their status."""
        if not self._graph.days.links(instance.key):
            return []
        return [day for _, day in self._lookup.days.days(instance)]

    def _add(self, instances: Iterable[Instance]) -> list[Instance]:
        """Choose those that may run, and return the ones that are new."""
        choice, added = self._choice, []
        for instance in instances:
            if instance in choice.instances:
                continue
            if obstacle := self._lookup.obstacle(instance):
                choice.obstacles[instance] = obstacle
                continue
            choice.instances.add(instance)
            added.append(instance)
            check_size(len(choice.instances))
        return added

    def _add_named(self, named: Collection[Instance]) -> None:
        """Leave out those that could only refuse to run, since a whole table has lost their day."""
        choice = self._choice
        for instance in self._add(named):
            for need in self._gone_for_good(instance):
                if self._status(need) in whole_tables.HAS_WRITTEN:
                    choice.instances.discard(instance)
                    choice.without_table[instance] = need

    def _add_inputs(self, readers: list[Instance], *, only_required: bool = False) -> None:
        """Choose all that these need, to any depth, where it is neither there nor on its way.

        `only_required` leaves out what is overridden, and what is trusted and has never run.
        """
        seen = set(readers)
        while readers:
            reader = readers.pop()
            waived = self.waived(reader) if only_required else ()
            days = (each for each in self.days(reader) if self._is_day_wanted(each))
            for need in (*self.needs(reader), *days):
                if need in seen or need in waived or not self.can_exist(need):
                    continue
                seen.add(need)
                status = self._status(need)
                if only_required and status is None and need.key in self._trust:
                    continue
                if status is None or self._needs_repair(need):
                    readers += self._add([need])
                elif status in ON_ITS_WAY or status in (Status.DRY, Status.NOT_CHOSEN):
                    # It will be only as good as its own inputs.
                    readers.append(need)

    def _is_day_wanted(self, day: Instance) -> bool:
        """An added day that is dismissed, held or was never due is left as it is."""
        return self._lookup.of(day).needs_person or self._status(day) in ON_ITS_WAY

    def _add_readers(self, *, may_create: bool) -> set[Instance]:
        """Choose all readers, to any depth. Return those that have no result to put right."""
        lookup, optional = self._lookup, set()
        todo = list(self._choice.instances)
        rank = self._ranks({each.key for each in todo})
        while todo:
            source = todo.pop()
            for reader in self.readers(source):
                status = self._status(reader)
                if status in (None, Status.MISSING) and not lookup.is_cleaned(reader):
                    if not may_create and not lookup.run(reader):
                        self._choice.unreached.add(reader)
                        continue
                    # A node that reads its own past would be built for every day up to now.
                    is_loop = rank.get(reader.key, 0) <= rank.get(source.key, 0)
                    if is_loop or (not may_create and lookup.of(reader).is_left_out):
                        continue
                if status is Status.HELD and lookup.stays_held(reader):
                    continue
                if self._add([reader]):
                    todo.append(reader)
                    if status not in _HAS_READ | ON_ITS_WAY:
                        optional.add(reader)
        return optional

    def _ranks(self, roots: Iterable[TaskKey]) -> dict[TaskKey, int]:
        """Number the tasks downstream so that only a link that closes a loop leads backwards."""
        ranks: dict[TaskKey, int] = {}
        entered: set[TaskKey] = set()
        stack = [(root, False) for root in sorted(roots, key=str)]
        while stack:
            key, is_done = stack.pop()
            if is_done:
                ranks[key] = -len(ranks)
            elif key not in entered:
                entered.add(key)
                stack.append((key, True))
                stack += [(reader, False) for reader, _ in self._graph.reader_links(key)]
        return ranks

    def _add_between(self) -> None:
        """Add the instances that lie between two chosen ones, or the later one would end stale."""
        chosen = self._choice.instances
        if not chosen:
            return
        keys = self._graph.upstream({each.key for each in chosen})
        horizon = max(each.scheduled for each in chosen) + _LOOK_AHEAD
        inputs: dict[Instance, list[Instance]] = defaultdict(list)
        todo = list(chosen)
        while todo:
            source = todo.pop()
            for reader in self.readers(source):
                if reader.key not in keys or reader.scheduled > horizon:
                    continue
                if reader in chosen:
                    inputs[reader].append(source)
                elif self._turns_stale(reader, source):
                    if reader not in inputs:
                        todo.append(reader)
                    inputs[reader].append(source)
        todo = list(chosen)
        while todo:
            todo += self._add(inputs.get(todo.pop(), ()))

    def _add_turning_stale(self, scope: set[Instance]) -> None:
        """Choose the instances of the scope that running the chosen ones would make stale."""
        todo = list(self._choice.instances)
        while todo:
            source = todo.pop()
            readers = (each for each in self.readers(source) if each in scope)
            todo += self._add([each for each in readers if self._turns_stale(each, source)])

    def _turns_stale(self, reader: Instance, source: Instance) -> bool:
        status, before = self._status(reader), self._status(source)
        if status is Status.FORCED:
            return self._lookup.of(reader).reason is Reason.WITHOUT_DAY
        if source in self.days(reader):
            return status in (Status.FRESH, Status.STALE, Status.RUNNING)
        if status is Status.FRESH and (before is None or before in PROBLEMS):
            # It did not use that input, unless its trigger rule lets it follow a failure.
            return before is Status.FAILED and reader.dag_id == source.dag_id
        return status in (Status.FRESH, Status.STALE, Status.DRY, Status.NOT_CHOSEN, Status.RUNNING)

    def _drop_doomed(self, optional: set[Instance], *, must_end_fresh: bool = False) -> None:
        """Drop optional instances that would wait for ever, or would only be stale again."""
        choice = self._choice
        choice.hopeless |= set(filter(self.problem, optional))
        choice.instances -= choice.hopeless
        readers = defaultdict(list)
        for instance in optional:
            for need in (*self.needs(instance), *self.days(instance)):
                readers[need].append(instance)
        todo = sorted(optional, key=in_time_order, reverse=True)
        while todo:
            instance = todo.pop()
            if instance not in choice.instances:
                continue
            reasons = [each for each in self._absent(instance) if each.key not in self._trust]
            reasons += self._gone_for_good(instance)
            if must_end_fresh and self._status(instance) in _HAS_READ:
                inputs = [*self.needs(instance), *filter(self._is_day_wanted, self.days(instance))]
                left = (each for each in inputs if each not in choice.instances)
                reasons += [each for each in left if self._status(each) is Status.STALE]
            if reasons:
                choice.instances.remove(instance)
                choice.dropped[instance] = choice.dropped.get(reasons[0], reasons[0])
                todo += readers[instance]

    def _gone_for_good(self, reader: Instance) -> Iterator[Instance]:
        """Yield the inputs that a whole table no longer holds, and that may not run again."""
        lookup = self._lookup
        for need in whole_tables.whole_needs(lookup.index, reader):
            if not lookup.is_in_its_table(need) and (obstacle := lookup.obstacle(need)):
                self._choice.obstacles[need] = obstacle
                yield need

    def _absent(self, instance: Instance) -> list[Instance]:
        """Return the inputs that it would wait for, and that nothing is going to make."""
        waived = self.waived(instance)
        awaited = self._graph.awaited_days(instance)
        days = (day for day in awaited if self._lookup.of(day).holds_day_readers)
        return [
            need
            for need in (*self.needs(instance), *days)
            if need not in self._choice.instances and need not in waived
            if self._status(need) not in _SUCCEEDED | ON_ITS_WAY
        ]

    def _go_through_whole_tables(self, overwritten: Iterable[Instance]) -> None:
        choice, lookup = self._choice, self._lookup
        choice.instances -= whole_tables.unneeded(lookup, choice.instances, choice.named)
        rebuilt = self._add(overwritten)
        rebuilt += whole_tables.to_rebuild(lookup, choice.instances, self._add)
        restored = {each for each in rebuilt if self._status(each) in (Status.FRESH, Status.FORCED)}
        restored = {e for e in restored if not (lookup.of(e).is_outdated or lookup.is_marked(e))}
        readers = defaultdict(list)
        for instance in restored:
            for need in self.needs(instance):
                readers[need].append(instance)
        changing = reachable(choice.instances - restored, readers.__getitem__)
        choice.rebuilt, choice.restored = set(rebuilt), restored - changing.keys()

    def _result(self, named: Collection[Instance], overwritten: Iterable[Instance] = ()) -> Chosen:
        choice = self._choice
        choice.named = set(named)
        self._go_through_whole_tables(overwritten)
        for instance in choice.instances:
            for need in self._absent(instance):
                group = choice.trusted if need.key in self._trust else choice.lacking
                group.setdefault(instance, []).append(need)
        run_time = self._lookup.run_time
        last = {each.dag_id: run_time(each) for each in sorted(choice.instances, key=run_time)}
        for instance, needs in choice.lacking.items():
            has_failed = any(self._status(each) is Status.FAILED for each in needs)
            if has_failed and run_time(instance) < last[instance.dag_id]:
                choice.giving_way.add(instance)
        return choice


def check_size(count: int) -> None:
    if count > MAX_INSTANCES:
        raise DwdepsError(
            f"the plan has more than {MAX_INSTANCES:,} instances",
            "Take a shorter span of time, or start from nodes further down.",
        )


def in_time_order(instance: Instance) -> tuple[datetime, str, str]:
    return instance.scheduled, instance.dag_id, instance.task_id or ""
