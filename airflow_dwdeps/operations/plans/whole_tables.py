"""Take a plan through dated whole tables day by day, and leave each holding its newest day."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterator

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


def to_rebuild(lookup: InstanceLookup, chosen: Collection[Instance]) -> Iterator[Instance]:
    """Yield the instances that have ended, and whose rows the chosen ones need or would destroy."""
    days = _writers(lookup.index, chosen)
    for reader in chosen:
        for need in whole_needs(lookup.index, reader):
            is_replaced_first = need.key in days and days[need.key][0].scheduled < need.scheduled
            is_gone = is_replaced_first or not lookup.is_in_its_table(need)
            if not is_gone or need in chosen:
                continue
            if lookup.status(need) in HAS_WRITTEN or lookup.is_dry_no_more(need):
                yield need
    for instances in days.values():
        if newest := lookup.newest_after(instances[-1]):
            yield newest


def unneeded(lookup: InstanceLookup, chosen: Collection[Instance]) -> set[Instance]:
    """Return the older instances of writers that no chosen instance needs."""
    writers = (each for days in _writers(lookup.index, chosen).values() for each in days)
    older = set(filter(lookup.is_superseded, writers))
    needs = (need for each in chosen if older for need in lookup.index.graph.needs(each))
    return older.difference(needs)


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
