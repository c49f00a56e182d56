"""Follow waits and edges from some instances to their root causes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from graphlib import TopologicalSorter
from typing import TypedDict

from airflow_dwdeps.errors import first_few
from airflow_dwdeps.graphs import cyclic_components, reachable, shortest_path
from airflow_dwdeps.model.instances import Instance
from airflow_dwdeps.operations.context import task_path
from airflow_dwdeps.operations.diagnosis.actions import CauseActionJson, action_json, command_lines
from airflow_dwdeps.operations.diagnosis.blockers import (
    Absent,
    ObstacleFinder,
    Ref,
    Start,
)
from airflow_dwdeps.operations.diagnosis.causes import Cause, CauseKind

_NAMES_IN_CYCLE = 6


class LogJson(TypedDict):
    map_index: int
    try_number: int


class CauseJson(TypedDict):
    kind: CauseKind
    needs_action: bool
    summary: str
    advice: str
    action: CauseActionJson | None
    dag_id: str | None
    task_id: str | None
    run_id: str | None
    scheduled: str | None
    last_scheduled: str | None
    instances: int
    owner: str | None
    file: str | None
    path: str | None
    # When its task failed.
    ended: str | None
    log: LogJson | None


class Diagnosis:
    def __init__(self, finder: ObstacleFinder, starts: Iterable[Start]) -> None:
        self._context, self._finder = finder.context, finder
        self._steps = {ref: finder.step(ref) for ref in reachable(starts, self._next)}
        # A graph can have thousands of causes, so a set of them is stored as a bit mask.
        self._causes: list[Cause] = []
        self._bits: dict[Cause, int] = {}
        # The mask of the causes that do not go away by themselves.
        self._lasting = 0
        self._origins: defaultdict[Cause, set[Start]] = defaultdict(set)
        self._times: defaultdict[Cause, set[datetime]] = defaultdict(set)
        self._roots: dict[Start, int] = {}
        self._decoded: dict[int, list[Cause]] = {}
        self._propagate()

    def causes_of(self, ref: Start) -> list[Cause]:
        """Return the root causes of an instance, the gravest first."""
        roots = self._roots[ref]
        if roots not in self._decoded:
            found, left = [], roots
            while left:
                found.append(self._causes[(left & -left).bit_length() - 1])
                left &= left - 1
            self._decoded[roots] = sorted(found, key=self.order)
        return self._decoded[roots]

    def note(self, cause: Cause) -> Cause:
        """Record a cause's scheduled time for `to_json`. The cause may come from other code."""
        if cause.at:
            self._times[cause].add(cause.at)
        return cause

    def order(self, cause: Cause) -> tuple[int, float, str]:
        """Return a sort key: the most severe kind first, and within a kind the oldest.

        Among causes that are not due yet the latest comes first, since it decides when a wait ends.
        """
        times = [at.timestamp() for at in self._times[cause]] or [0]
        when = -max(times) if cause.kind is CauseKind.NOT_DUE else min(times)
        return cause.kind.rank, when, cause.summary

    def chain(self, start: Start, cause: Cause) -> list[Ref]:
        """Return a shortest path from an instance to the one at which this cause was found."""
        path = shortest_path(start, self._next, lambda ref: ref in self._origins[cause])
        return [each for each in path if isinstance(each, Ref)]

    def stopped_by(self, start: Start) -> list[Instance]:
        """Return the inputs of an instance that keep it waiting until a person acts."""
        index = self._context.index

        def instance(ref: Ref) -> Instance:
            dag_id, run_time = ref.run.dag_id, ref.run.time
            node_id = ref.task_id and index.dag(dag_id).task(ref.task_id).stands_for
            return index.instance_at((dag_id, node_id, run_time))

        if isinstance(start, Absent):
            return []
        own, found = instance(start), []
        # Its wait, and its map indexes, are parts of itself.
        for part in reachable([start], lambda r: [e for e in self._next(r) if instance(e) == own]):
            stuck = (r for r in self._next(part) if self._roots[r] & self._lasting)
            found += [instance(ref) for ref in stuck if not ref.for_slot]
            found += self._steps[part].absent
        return [each for each in dict.fromkeys(found) if each != own]

    def to_json(self, cause: Cause) -> CauseJson:
        visible = self._context.visible
        dag, exists = visible.dag(cause.dag_id or ""), (cause.dag_id or "") in visible
        task = dag.task(cause.task_id) if exists and cause.task_id else None
        run = self._context.history.runs(dag.dag_id).by_id.get(cause.run_id or "") if task else None
        refs = [ref for ref in self._origins[cause] if isinstance(ref, Ref)]
        indexes = [ref.map_index for ref in refs if ref.map_index is not None]
        instance = run.instance(task.task_id, min(indexes, default=None)) if run and task else None
        path = task_path(self._context, dag.dag_id, cause.run_id, cause.task_id) if exists else None
        if instance and instance.map_index >= 0:
            path = f"{path}/mapped/{instance.map_index}"
        # A cause outside the visible DAGs takes the zone of one that waits for it.
        waiting = min((ref.run.dag_id for ref in refs), default="")
        times = [
            (dag if exists else visible.dag(waiting)).local(at) for at in sorted(self._times[cause])
        ]
        responsible, action = task, self._action(cause)
        if cause.at_fault:
            waiter = visible.dag(cause.at_fault[0])
            responsible = waiter.task(waiter.task(cause.at_fault[1] or "").stands_for)
        return {
            "kind": cause.kind,
            "needs_action": cause.kind.needs_action,
            "summary": cause.summary,
            "advice": cause.advice + (f"\n{command_lines(action)}" if action else ""),
            "action": action,
            "dag_id": cause.dag_id,
            "task_id": cause.task_id,
            "run_id": cause.run_id,
            "scheduled": times[0] if times else None,
            "last_scheduled": times[-1] if times else None,
            "instances": len(times),
            "owner": (responsible or dag).owner,
            "file": responsible.node.file if responsible and responsible.node else None,
            "path": path,
            "ended": dag.local(instance.end)
            if instance and instance.end and instance.state == "failed"
            else None,
            "log": (
                {"map_index": instance.map_index, "try_number": instance.try_number}
                if instance and instance.try_number
                else None
            ),
        }

    def _action(self, cause: Cause) -> CauseActionJson | None:
        dag_id, task_id, times = cause.dag_id or "", cause.task_id, list(self._times[cause])
        if cause.action and cause.action.command == "override":
            waits = (ref for ref in self._origins[cause] if isinstance(ref, Ref))
            oldest = min(waits, key=lambda r: (r.run.time, r.run.dag_id, r.task_id), default=None)
            if oldest is None:
                return None
            dag_id, task_id = oldest.run.dag_id, oldest.task_id
            at = self._context.index.dag(dag_id).task_time(oldest.run, task_id)
            times = [at] if at else []
        if not (cause.action and times and dag_id in self._context.visible):
            return None
        dag = self._context.visible.dag(dag_id)
        return action_json(cause.action, cause.advice, dag, task_id, times)

    def _next(self, ref: Start) -> list[Ref]:
        step = self._finder.step(ref)
        return step.blockers + step.alternatives

    def _propagate(self) -> None:
        """Give each instance its own causes and those of all its blockers, upstream first."""
        edges = {ref: self._next(ref) for ref in self._steps}
        # Collapse each loop into its first member, so that the graph can be sorted.
        loops = {members[0]: members for members in cyclic_components(edges, edges.__getitem__)}
        heads = {ref: head for head, members in loops.items() for ref in members}
        sorter: TopologicalSorter[Start] = TopologicalSorter()
        for ref, blockers in edges.items():
            head = heads.get(ref, ref)
            sorter.add(head, *(h for b in blockers if (h := heads.get(b, b)) != head))
        for head in sorter.static_order():
            members = loops.get(head, [head])
            roots = 0
            for ref in members:
                for cause in self._steps[ref].causes:
                    roots |= self._bit(cause, ref)
                for blocker in edges[ref]:
                    roots |= self._roots.get(blocker, 0)
            if head in loops and (
                locked := self._deadlocked([m for m in members if isinstance(m, Ref)])
            ):
                roots |= self._bit(self._cycle(locked), locked[0])
            for ref in members:
                last_resort = self._steps[ref].last_resort
                if last_resort and not roots & self._lasting:
                    roots |= self._bit(last_resort, ref)
            self._roots.update(dict.fromkeys(members, roots))

    def _bit(self, cause: Cause, origin: Start) -> int:
        if cause not in self._bits:
            self._bits[cause] = 1 << len(self._causes)
            self._causes.append(cause)
            if cause.kind.is_lasting:
                self._lasting |= self._bits[cause]
        self._origins[cause].add(origin)
        return self._bits[self.note(cause)]

    def _deadlocked(self, members: list[Ref]) -> list[Ref]:
        """Return the members of a loop that stay blocked even if all outside it succeeds."""
        locked = set(members)

        def is_held(ref: Ref) -> bool:
            step = self._steps[ref]
            has_no_choice = bool(step.alternatives) and locked.issuperset(step.alternatives)
            return has_no_choice or not locked.isdisjoint(step.blockers)

        while freed := [ref for ref in locked if not is_held(ref)]:
            locked.difference_update(freed)
        return sorted(locked, key=lambda r: (r.run.dag_id, r.run.run_after, r.task_id or ""))

    def _cycle(self, members: list[Ref]) -> Cause:
        index = self._context.index
        tasks = [index.dag(r.run.dag_id).task(r.task_id) for r in members if r.task_id]
        waiting = [task for task in tasks if task.wait] or tasks
        names = sorted({index.dag(task.dag_id).name_of(task.stands_for) for task in waiting})
        listed = first_few(names, _NAMES_IN_CYCLE)
        first = members[0].run
        advice = (
            "None of them can pass. Mark one wait successful to break the circle, and correct "
            "the offset or input that closes it."
        )
        summary = f"Waits wait for each other: {listed}"
        if full := sorted({ref.run.dag_id for ref in members if ref.for_slot}):
            summary = f"Runs of {full[0]} hold the slots that their own upstream needs: {listed}"
            advice = f"Raise max_active_runs of {' and '.join(full)}."
        at = index.dag(first.dag_id).time_of(first)
        return Cause(CauseKind.CYCLE, summary, advice, first.dag_id, run_id=first.run_id, at=at)
