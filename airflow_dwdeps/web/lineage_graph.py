"""Who reads whom, as the project's files say it.

The graph of instances has what Airflow waits for. This one also has the inputs of nodes with an
error, which wait for nothing because they fail at once, and the tables that no node writes.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from itertools import chain
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary, proxy

from airflow_dwdeps.graphs import reachable
from airflow_dwdeps.model.card_reader import InputCard, Producer
from airflow_dwdeps.model.finding_groups import hides_inputs
from airflow_dwdeps.model.instances import InstanceGraph, TaskKey
from airflow_dwdeps.model.table_users import TableUsers
from airflow_dwdeps.operations.context import RequestContext
from airflow_dwdeps.operations.state.dag_index import Index

# A task, or the name of a table.
Centre = TaskKey | str
Side = Literal["upstream", "downstream"]
SIDES: tuple[Side, Side] = ("upstream", "downstream")
# In place of a mode, on the link from a broken node to one that it stops.
SUSPECTED = "may write it"


class LineageLink(NamedTuple):
    # Modes or offsets.
    rules: list[str]
    # True if it comes from a node's input, not from a check or a hand-written edge. `dwdeps graph`
    # follows only these.
    is_input: bool


class LineageIndex:
    """It is made anew whenever a DAG changes, so each part waits until a request needs it."""

    def __init__(self, index: Index) -> None:
        # A strong reference would keep the graph, and so this index, in `_LINEAGES` for ever.
        self._awaited: InstanceGraph = proxy(index.graph)
        tasks = {key: index.dag(key[0]).task(key[1]) for key in index.graph.tasks if key[1]}
        self.nodes = {key: task.node for key, task in tasks.items() if task.node}
        self._keys = defaultdict(list)
        for key, node in self.nodes.items():
            self._keys[node.id].append(key)
        # The nodes whose files cannot be read, so that they may have further inputs.
        self.unread = [key for key in self.nodes if hides_inputs(tasks[key].findings)]
        # The zones of the DAGs that have a node or a check, and the one that most tasks have.
        zones = Counter(index.dag(t.dag_id).timezone for t in tasks.values() if t.node or t.wait)
        self.timezones = set(zones)
        self.timezone = max(sorted(zones), key=zones.__getitem__, default="UTC")
        self.upstreams = cache(self._find_upstreams)

    @cached_property
    def users(self) -> TableUsers[TaskKey]:
        return TableUsers(self.nodes, self.upstreams_of)

    @cached_property
    def dag_ids(self) -> frozenset[str]:
        """The DAGs that some task depends on, whether or not they exist."""
        awaited = (
            link.upstream for key in self._awaited.tasks for link in self._awaited.links(key)
        )
        return frozenset(dag_id for dag_id, _ in chain(awaited, self._input_readers))

    def readers(self, key: TaskKey) -> dict[TaskKey, LineageLink]:
        waiting = (reader for reader, _ in self._awaited.reader_links(key))
        readers = chain(waiting, self._input_readers.get(key, ()))
        return {reader: self.upstreams(reader)[key] for reader in readers}

    def producers_of(self, item: InputCard) -> list[Producer]:
        """Return an input's producers, and the broken nodes that may be."""
        suspects = ((name, key) for name in item.suspects for key in self._keys.get(name, ()))
        return [*item.producers, *(Producer(name, *key, SUSPECTED) for name, key in suspects)]

    def upstreams_of(self, item: InputCard) -> dict[TaskKey, str]:
        return {each.key: each.node for each in self.producers_of(item)}

    def _producers(self, key: TaskKey) -> Iterator[Producer]:
        for item in self.nodes[key].inputs if key in self.nodes else ():
            yield from self.producers_of(item)

    @cached_property
    def _input_readers(self) -> dict[TaskKey, list[TaskKey]]:
        found = defaultdict(list)
        for key in self.nodes:
            for producer in self._producers(key):
                found[producer.key].append(key)
        return found

    def _find_upstreams(self, key: TaskKey) -> dict[TaskKey, LineageLink]:
        """Return what Airflow waits for, and then the other producers of its inputs."""
        produced = [(each.key, each.rule) for each in self._producers(key)]
        edges = [(link.upstream, link.rule) for link in self._awaited.links(key)]
        producers, awaited = dict(produced), dict(edges)
        edges += [(other, rule) for other, rule in produced if other not in awaited]
        found = {other: LineageLink([], other in producers) for other, _ in edges}
        for other, rule in dict.fromkeys(edges):
            found[other].rules.append(rule)
        return found


# The index keeps its graph until a DAG changes.
_LINEAGES: WeakKeyDictionary[InstanceGraph, LineageIndex] = WeakKeyDictionary()


def lineage_of(index: Index) -> LineageIndex:
    if index.graph not in _LINEAGES:
        _LINEAGES[index.graph] = LineageIndex(index)
    return _LINEAGES[index.graph]


def neighbours(context: RequestContext, key: TaskKey, side: Side) -> dict[TaskKey, LineageLink]:
    """Return a task's direct neighbours on one side, each with the link to it.

    Readers in DAGs that the viewer may not read are left out. Upstreams are not, because the task's
    own card names them anyway.
    """
    lineage, visible = lineage_of(context.index), context.visible
    if visible.hides(key[0]):
        return {}
    if side == "upstream":
        return lineage.upstreams(key)
    return {
        reader: link
        for reader, link in lineage.readers(key).items()
        # A whole run is shown only where something waits for it.
        if reader[0] in visible and (reader[1] or neighbours(context, reader, side))
    }


def reach(
    context: RequestContext, centre: Centre, side: Side, *, inputs_only: bool = False
) -> dict[TaskKey, int]:
    """Return the tasks on one side, the nearest first, each with its number of steps.

    A task at the centre is included, at 0 steps. A table is one step from its writers and readers.
    """

    def step(key: TaskKey) -> list[TaskKey]:
        found = neighbours(context, key, side).items()
        return [other for other, link in found if link.is_input or not inputs_only]

    if not isinstance(centre, str):
        return reachable([centre], step)
    writers, readers = lineage_of(context.index).users.of([centre])
    nearest = writers if side == "upstream" else readers
    found = reachable((key for key in nearest if key[0] in context.visible), step)
    return {key: steps + 1 for key, steps in found.items()}
