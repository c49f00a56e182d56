"""Give promised nodes and their ancestors priority, and find promises that can never be kept."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from datetime import timedelta

from airflow_dwdeps.graphs import Graph, reachable
from airflow_dwdeps.model.instances import Instance, TaskKey
from airflow_dwdeps.model.names import full_name
from airflow_dwdeps.model.project import Node, Project
from airflow_dwdeps.project.analysis.due_time import DueTimes
from airflow_dwdeps.project.analysis.task_graph import TaskGraph
from airflow_dwdeps.schedule.sample_days import sample_times

# Airflow's default weight counts a task's downstream tasks, so it stays far below this.
_PRIORITY = 1_000_000
_MINUTES_IN_DAY = 24 * 60


def priorities(graph: TaskGraph, promised: Iterable[Node]) -> dict[TaskKey, int]:
    """Return the priority of each promised node, and of each of its ancestors."""
    found: dict[TaskKey, int] = {}

    def unranked_upstreams(key: TaskKey) -> list[TaskKey]:
        return [link.upstream for link in graph.links(key) if link.upstream not in found]

    ranked = [(_priority(node), node.key) for node in promised]
    # The most urgent first, so that a shared ancestor gets the highest priority.
    for priority, start in sorted(ranked, reverse=True):
        for key in reachable([start], unranked_upstreams):
            found.setdefault(key, priority)
    return found


def promises_resting_on(project: Project) -> Callable[[Iterable[str]], list[str]]:
    """Return a function from ids of nodes to the promised nodes among and after them, sorted."""
    promised = {node.key: node.id for node in project.nodes.values() if node.promise}
    tasks = TaskGraph({each.dag_id: each for each in project.workflows.values()}.get)
    graph = Graph(tasks.upstream(promised), tasks.links)

    def resting_on(ids: Iterable[str]) -> list[str]:
        reached = graph.downstream(project.nodes[each].key for each in ids)
        return sorted(promised[key] for key in reached if key in promised)

    return resting_on


def _priority(node: Node) -> int:
    """Return a promised node's priority: the earlier in the day its deadline, the higher."""
    schedule = node.timing.schedule
    if not (schedule and node.promise):
        return _PRIORITY
    at = sample_times(schedule)[0]
    deadline = schedule.local(node.promise.deadline(at, schedule.timezone))
    return _PRIORITY + _MINUTES_IN_DAY - deadline.hour * 60 - deadline.minute


def why_never_ready(graph: TaskGraph, due_times: DueTimes, node: Node) -> str | None:
    """Return the cause and fix if the node has a promise that its schedules cannot keep."""
    schedule, promise = node.timing.schedule, node.promise
    if promise is None:
        return None
    if schedule is None:
        return "The node has no schedule, so no instance is ever due. Give it one, or remove this."
    for at in sample_times(schedule):
        latest = due_times.latest_needed(Instance(node.dag_id, node.name, at))
        if latest.scheduled - promise.deadline(at, schedule.timezone) < timedelta():
            continue
        start = f"{node.id} is promised by {promise}, but its instance of {schedule.show(at)}"
        if latest.scheduled == at:
            return f"{start} cannot start earlier than that. Promise a later time, or a duration."
        name = full_name(latest.key, graph.node(latest.key))
        return (
            f"{start} needs {name} of {schedule.show(latest.scheduled)}. Promise a later time, "
            "schedule that input earlier, or choose other instances of it with `mode`."
        )
    return None
