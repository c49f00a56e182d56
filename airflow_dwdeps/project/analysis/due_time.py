"""When an instance is due: at the later of its scheduled time and its inputs' due times."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from datetime import date, datetime, time, timedelta, timezone
from functools import cache, partial

from airflow_dwdeps.model.instances import Instance, TaskKey
from airflow_dwdeps.model.project import Workflow
from airflow_dwdeps.project.analysis.task_graph import HORIZON, TaskGraph, TaskLink, last_instance

# Modes never lead from an instance this old to one in the future, so the walk stops there.
# Offsets can, so a project with such offsets walks back as far as `HORIZON`.
_MODE_REACH = timedelta(days=3)


def due_time(
    workflow_of: Callable[[str], Workflow | None], instances: Iterable[Instance]
) -> datetime:
    """Return when the last of these instances is due.

    `workflow_of` gives the project's workflow for a DAG id, and is called once for each. The walk
    goes further upstream only from nodes that may need an instance later than their own.
    """
    graph = TaskGraph(cache(workflow_of))
    return max(latest_needed(graph, each).scheduled for each in instances)


def latest_needed(graph: TaskGraph, instance: Instance) -> Instance:
    """Return the instance that is scheduled last, among this one and all its ancestors."""

    def can_be_late(key: TaskKey) -> bool:
        dag_id, task_id = key
        late = workflow.late if (workflow := graph.workflow_of(dag_id)) else ()
        return task_id in late if task_id else bool(late)

    reached = graph.reach([instance.key], instance.scheduled, can_be_late)
    key = max(reached, key=reached.__getitem__)
    return Instance(*key, reached[key])


class DueTimes:
    """`latest_needed` for many instances. Those of one day share their walks through the graph.

    `links_of` need give only the links that may lead, however indirectly, to a later instance.
    """

    def __init__(
        self, links_of: Callable[[TaskKey], Iterable[TaskLink]], *, has_offsets_ahead: bool
    ) -> None:
        # Thousands of links share a hop, and ask it about the same times.
        chooser = cache(lambda hop: cache(partial(last_instance, hop)))
        self._steps = cache(lambda key: [(up, hop and chooser(hop)) for up, hop in links_of(key)])
        self._reach_back = HORIZON if has_offsets_ahead else _MODE_REACH
        self._by_day: dict[date, dict[Instance, Instance]] = {}

    def latest_needed(self, start: Instance) -> Instance:
        day = datetime.combine(start.scheduled.date(), time(), timezone.utc)
        first, last = day - self._reach_back, day + HORIZON
        latest = self._by_day.setdefault(day.date(), {})
        if start in latest:
            return latest[start]
        latest[start] = start
        # A stack, since a chain of nodes may be longer than Python's recursion limit.
        path = [(start, self._needs(start))]
        while path:
            instance, rest = path[-1]
            if (needed := next(rest, None)) is None:
                path.pop()
                if not path:
                    break
                # All that it needs is known, so pass the result on to its reader.
                instance, needed = path[-1][0], instance
            elif needed not in latest:
                latest[needed] = needed
                if first <= needed.scheduled <= last:
                    path.append((needed, self._needs(needed)))
                    continue
            if latest[needed].scheduled > latest[instance].scheduled:
                latest[instance] = latest[needed]
        return latest[start]

    def _needs(self, instance: Instance) -> Iterator[Instance]:
        key, at = instance.key, instance.scheduled
        for upstream, choose in self._steps(key):
            needed = choose(at) if choose else at
            # A node's own earlier instance waits for nothing later than this one does.
            if needed and (upstream != key or needed > at):
                yield Instance(*upstream, needed)
