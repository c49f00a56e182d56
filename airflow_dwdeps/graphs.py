"""Walk a directed graph, and find its loops. Nothing recurses: a chain may be 10,000 nodes deep."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Generic, Protocol, TypeVar


class HasUpstream(Protocol):
    @property
    def upstream(self) -> Any: ...


_V = TypeVar("_V", bound=Hashable)
_L = TypeVar("_L", bound=HasUpstream)
_DONE = 1 << 62


def reachable(
    starts: Iterable[_V], step: Callable[[_V], Iterable[_V]], depth: int | None = None
) -> dict[_V, int]:
    """Return the starts and all that `step` leads to, nearest first, each with its number of steps.

    >>> reachable([12], lambda n: [n // 2], depth=2)
    {12: 0, 6: 1, 3: 2}
    """
    found = dict.fromkeys(starts, 0)
    queue = deque(found)
    while queue:
        vertex = queue.popleft()
        if found[vertex] == depth:
            break
        for other in step(vertex):
            if other not in found:
                found[other] = found[vertex] + 1
                queue.append(other)
    return found


class Graph(Generic[_V, _L]):
    """Vertices, each with links to its upstreams. A link is any value that has an `upstream`.

    `links_of` is asked once for a vertex, when a walk reaches it, and may be asked for any that a
    link names. Only a walk downstream needs all `vertices`.
    """

    def __init__(self, vertices: Collection[_V], links_of: Callable[[_V], Iterable[_L]]) -> None:
        self.vertices = vertices
        self._links_of = links_of
        self._links: dict[_V, list[_L]] = {}

    def links(self, vertex: _V) -> list[_L]:
        if vertex not in self._links:
            self._links[vertex] = list(self._links_of(vertex))
        return self._links[vertex]

    def reader_links(self, vertex: _V) -> Sequence[tuple[_V, _L]]:
        """Return the vertices that link to this one, each with its link."""
        return self._reader_links.get(vertex, ())

    def upstream(self, starts: Iterable[_V], depth: int | None = None) -> dict[_V, int]:
        """Return the starts and their ancestors, as `reachable` does."""
        return reachable(starts, lambda v: [link.upstream for link in self.links(v)], depth)

    def downstream(self, starts: Iterable[_V], depth: int | None = None) -> dict[_V, int]:
        """Return the starts and their descendants, as `reachable` does."""
        return reachable(starts, lambda v: [reader for reader, _ in self.reader_links(v)], depth)

    @cached_property
    def _reader_links(self) -> dict[_V, list[tuple[_V, _L]]]:
        found = defaultdict(list)
        for vertex in self.vertices:
            for link in self.links(vertex):
                found[link.upstream].append((vertex, link))
        return dict(found)


def cyclic_components(
    starts: Iterable[_V], successors: Callable[[_V], Collection[_V]]
) -> Iterator[list[_V]]:
    """Yield each strongly connected component that holds a loop."""
    for members in components(starts, successors):
        if len(members) > 1 or members[0] in successors(members[0]):
            yield members


def components(
    starts: Iterable[_V], successors: Callable[[_V], Collection[_V]]
) -> Iterator[list[_V]]:
    """Yield each strongly connected component after all that it leads to, by Tarjan's algorithm."""
    low: dict[_V, int] = {}
    unassigned: list[_V] = []
    for start in starts:
        if start in low:
            continue
        low[start] = 0
        unassigned.append(start)
        path = [(start, 0, iter(successors(start)))]
        while path:
            vertex, index, rest = path[-1]
            for other in rest:
                if other not in low:
                    low[other] = len(unassigned)
                    unassigned.append(other)
                    path.append((other, low[other], iter(successors(other))))
                    break
                if low[other] < low[vertex]:
                    low[vertex] = low[other]
            else:
                path.pop()
                if low[vertex] < index:
                    low[path[-1][0]] = min(low[path[-1][0]], low[vertex])
                    continue
                members = unassigned[index:]
                del unassigned[index:]
                for member in members:
                    low[member] = _DONE
                yield members


def shortest_path(
    start: _V, step: Callable[[_V], Iterable[_V]], is_goal: Callable[[_V], bool]
) -> list[_V]:
    """Return the vertices from `start` to the nearest goal, which must be within reach."""
    came_from = {start: start}
    queue = deque([start])
    while not is_goal(vertex := queue.popleft()):
        for other in step(vertex):
            if other not in came_from:
                came_from[other] = vertex
                queue.append(other)
    path = [vertex]
    while path[-1] != start:
        path.append(came_from[path[-1]])
    return path[::-1]


def shortest_loop(start: _V, successors: Callable[[_V], Iterable[_V]]) -> list[_V]:
    """Return the vertices of a shortest loop through `start`, which must be in a loop."""
    return shortest_path(start, successors, lambda vertex: start in successors(vertex))
