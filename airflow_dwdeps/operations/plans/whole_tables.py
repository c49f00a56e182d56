"""Take a plan through dated whole tables day by day, and leave each holding its newest day."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator

from airflow_dwdeps.graphs import reachable
from airflow_dwdeps.model.instances import Instance, TaskKey
from airflow_dwdeps.model.whole_tables import dated_whole_tables
from airflow_dwdeps.operations.plans.lookup import InstanceLookup
from airflow_dwdeps.operations.state.dag_index import Index
from airflow_dwdeps.operations.status.rule import Status

HAS_WRITTEN = (Status.FRESH, Status.STALE, Status.FORCED)


def whole_needs(index: Index, reader: Instance) -> list[Instance]:
    """Return the instance that each dated whole table must hold while the reader runs."""
    node = index.dag(reader.dag_id).task(reader.task_id or "").node
    writers = {each.key for each in node.whole_inputs} if node else set()
    needs = sorted(index.graph.needs(reader), key=lambda each: each.scheduled) if writers else []
    return list({each.key: each for each in needs if each.key in writers}.values())


def to_rebuild(
    lookup: InstanceLookup,
    chosen: Collection[Instance],
    choose: Callable[[list[Instance]], list[Instance]],
) -> Iterator[Instance]:
    """Choose the instances that have ended, and whose rows the chosen ones need or would destroy.

    `choose` returns those that it has added. They are yielded, and may need further ones.
    """
    days: defaultdict[TaskKey, list[Instance]] = defaultdict(list)
    needed: defaultdict[TaskKey, set[Instance]] = defaultdict(set)

    def is_gone(need: Instance) -> bool:
        is_replaced_first = days[need.key] and days[need.key][0].scheduled < need.scheduled
        if not is_replaced_first and lookup.is_in_its_table(need):
            return False
        return lookup.status(need) in HAS_WRITTEN or lookup.is_dry_no_more(need)

    added = list(chosen)
    while added:
        needs = {need for reader in added for need in whole_needs(lookup.index, reader)}
        for need in needs:
            needed[need.key].add(need)
        newest = []
        for key, own in _writers(lookup.index, added).items():
            days[key] = sorted([*days[key], *own])
            needs |= needed[key]
            newest.append(lookup.newest_after(days[key][-1]))
        added = choose([*filter(is_gone, needs), *filter(None, newest)])
        yield from added


def unneeded(
    lookup: InstanceLookup, chosen: set[Instance], named: Collection[Instance]
) -> set[Instance]:
    """Return the older instances of writers that are not named, and that nothing else needs."""
    writers = (each for days in _writers(lookup.index, chosen).values() for each in days)
    if not (older := set(filter(lookup.is_superseded, writers)).difference(named)):
        return older
    needs = lookup.index.graph.needs
    return older.difference(reachable(chosen - older, lambda e: older.intersection(needs(e))))


def readers_first(index: Index, members: Collection[Instance]) -> dict[Instance, list[Instance]]:
    """Return for each writer the readers of earlier days that it must not overtake."""
    days = _writers(index, members)
    found: dict[Instance, list[Instance]] = {each: [] for own in days.values() for each in own}
    for reader in members if days else ():
        for need in whole_needs(index, reader):
            own = days.get(need.key, [])
            following = bisect_right(own, need.scheduled, key=lambda each: each.scheduled)
            if following < len(own):
                found[own[following]].append(reader)
    return found


def _writers(index: Index, instances: Collection[Instance]) -> dict[TaskKey, list[Instance]]:
    """Return the instances of each writer of a dated whole table, the oldest first."""
    by_task = defaultdict(list)
    for instance in instances:
        by_task[instance.key].append(instance)
    return {
        key: sorted(own)
        for key, own in by_task.items()
        if (node := index.dag(key[0]).task(key[1] or "").node) and dated_whole_tables(node)
    }
