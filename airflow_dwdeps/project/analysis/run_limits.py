"""Work out the `max_active_runs` that a workflow needs.

A waiting run holds a run slot. With too few slots, a later run that it waits for can never start.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property

from airflow_dwdeps.graphs import Graph, cyclic_components
from airflow_dwdeps.model.instances import Instance, TaskKey
from airflow_dwdeps.model.project import Workflow
from airflow_dwdeps.project.analysis.due_time import DueTimes
from airflow_dwdeps.project.analysis.task_graph import (
    HORIZON,
    TaskGraph,
    TaskLink,
    looks_ahead,
)
from airflow_dwdeps.project.answers import Answers
from airflow_dwdeps.schedule.cron import Schedule
from airflow_dwdeps.schedule.sample_days import sample_days, sample_times


class RunLimits:
    def __init__(self, graph: TaskGraph, vertices: Sequence[TaskKey], answers: Answers) -> None:
        self._graph = graph
        self._hops = [(v, up, hop) for v in vertices for up, hop in graph.links(v) if hop]
        hops = {hop for _, _, hop in self._hops}
        self._ahead = {hop for hop in hops if answers.of(bool, looks_ahead, hop)}
        # Only an offset can point to a later day. Modes stop at the end of the reader's day.
        self.has_offsets_ahead = any(isinstance(hop.by, str) for hop in self._ahead)
        first_late = (vertex for vertex, _, hop in self._hops if hop in self._ahead)
        self._late = Graph(vertices, graph.links).downstream(first_late)
        self.due_times = DueTimes(self._links_ahead, has_offsets_ahead=self.has_offsets_ahead)

    def _links_ahead(self, key: TaskKey) -> list[TaskLink]:
        links = self._graph.links(key) if key in self._late else ()
        return [each for each in links if each.upstream in self._late or each.hop in self._ahead]

    def late(self, workflow: Workflow) -> tuple[str, ...]:
        """Return the nodes that may need, however indirectly, an instance later than their own."""
        return tuple(name for name in workflow.nodes if (workflow.dag_id, name) in self._late)

    def needed(self, workflow: Workflow) -> int:
        """Return the run slots that it needs: the number of runs that its longest wait spans."""
        schedule, run = workflow.schedule, (workflow.dag_id, None)
        if (
            not schedule
            or run not in self._late
            or (schedule.at_most_daily and not self.has_offsets_ahead)
        ):
            return 1

        def open_runs(at: datetime) -> int:
            due = self.due_times.latest_needed(Instance(*run, at)).scheduled
            return _runs(schedule, at, due)

        # A wait is longest when it starts early in its day.
        days = [schedule.on(day) for day in sample_days(schedule, self._upstreams[workflow.dag_id])]
        starts = {at for day in days if day for at in (day[0], day[len(day) // 2])}
        return max(map(open_runs, starts), default=1)

    def deadlock(self, workflow: Workflow, limit: int) -> tuple[str, int] | None:
        """If a run waits for a later one that gets no slot, return why, and the slots needed."""
        schedule, dag_id = workflow.schedule, workflow.dag_id
        if not schedule or (dag_id, None) not in self._late or dag_id not in self._on_loops:
            return None
        worst = None
        for at in sample_times(schedule, self._upstreams[dag_id]):
            reached = self._graph.reach([(dag_id, None)], at, lambda _: True)
            last, task = max((t, v[1] or "") for v, t in reached.items() if v[0] == dag_id)
            runs = _runs(schedule, at, last)
            if runs > (worst[1] if worst else limit):
                through = sorted(
                    {v[0] for v, t in reached.items() if v[0] != dag_id and t >= at}
                    & self._on_loops
                )
                path = " -> ".join([f"{workflow.name}.{task}".rstrip("."), *through, workflow.name])
                cause = (
                    f"The run of {schedule.show(at)} waits for that of {schedule.show(last)} "
                    f"({path}), which never starts while earlier runs hold all the slots"
                )
                worst = cause, runs
        return worst

    @cached_property
    def _upstreams(self) -> dict[str, set[Schedule]]:
        found = defaultdict(set)
        for (dag_id, _), _, hop in self._hops:
            if hop.upstream.schedule:
                found[dag_id].add(hop.upstream.schedule)
        return found

    @cached_property
    def _on_loops(self) -> set[str]:
        """The DAGs that wait for their own runs, directly or through other DAGs."""
        feeds = defaultdict(set)
        for (dag_id, _), (upstream, _), _ in self._hops:
            feeds[dag_id].add(upstream)
        return {
            dag_id
            for tangle in cyclic_components(list(feeds), feeds.__getitem__)
            for dag_id in tangle
        }


def _runs(schedule: Schedule, first: datetime, last: datetime) -> int:
    return len(schedule.between(first, min(last, first + HORIZON)))
