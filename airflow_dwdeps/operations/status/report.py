"""The status of every instance that a question covers, and their one grouping by root cause."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from airflow_dwdeps.model.instances import Instance, TaskKey
from airflow_dwdeps.model.states import MISSING
from airflow_dwdeps.operations.context import RequestContext
from airflow_dwdeps.operations.diagnosis.causes import Cause
from airflow_dwdeps.operations.diagnosis.walk import CauseJson
from airflow_dwdeps.operations.status.broken_files import broken_files
from airflow_dwdeps.operations.status.explanation import Explanation
from airflow_dwdeps.operations.status.judge import Judge
from airflow_dwdeps.operations.status.rule import InstanceStatus, Reason, Status
from airflow_dwdeps.operations.status.scope import warehouse_tasks, with_ancestors
from airflow_dwdeps.operations.status.window import Window

_NO_DATES = Window()


class CauseGroup(NamedTuple):
    cause: Cause
    # The oldest first.
    instances: list[Instance]
    needs_person: bool


def statuses(
    context: RequestContext,
    window: Window = _NO_DATES,
    of: Collection[TaskKey] | None = None,
    *,
    read_all: bool = False,
    with_unexpected: bool = False,
) -> StatusReport:
    """Judge the tasks `of` with their ancestors, or else the whole warehouse.

    The window chooses the instances, and plays no part in their statuses. One without dates also
    has each older instance that needs a person or is on its way.

    `read_all` gives every fresh instance its `task` too. `with_unexpected` adds the times before a
    task's first scheduled run, which a reader may need.
    """
    index = context.index
    keys = warehouse_tasks(index) if of is None else with_ancestors(index, of)
    judge = Judge(context, window, keys, read_all=read_all)
    return StatusReport(context, judge, of, with_unexpected=with_unexpected)


class StatusReport:
    def __init__(
        self,
        context: RequestContext,
        judge: Judge,
        named: Collection[TaskKey] | None,
        *,
        with_unexpected: bool,
    ) -> None:
        self._context, self._judge = context, judge
        self._named_dags = None if named is None else {dag_id for dag_id, _ in named}
        self._untouched, self._judged, self._explanation = judge.statuses(
            with_unexpected=with_unexpected
        )
        inputs = {each for found in self._judged.values() for each in found.because}
        self._outside_inputs, _ = judge.judge([each for each in inputs if not self.get(each)])
        self._readable = {dag.dag_id for dag in context.visible}

    @cached_property
    def instances(self) -> dict[Instance, InstanceStatus]:
        """Also those of DAGs that the viewer may not read. Show only `visible`."""
        untouched = {
            Instance(*key, at): _plain_success(run_id)
            for key, run_ids in self._untouched.items()
            for at, run_id in run_ids.items()
        }
        return untouched | self._judged

    @cached_property
    def visible(self) -> dict[Instance, InstanceStatus]:
        """The instances that the viewer may read."""
        return {e: found for e, found in self.instances.items() if e.dag_id in self._readable}

    @cached_property
    def examined(self) -> dict[Instance, InstanceStatus]:
        """The part of `visible` that was read, which is small. All the rest is simply fresh."""
        return {e: found for e, found in self._judged.items() if e.dag_id in self._readable}

    def untouched(self, key: TaskKey) -> Collection[datetime]:
        """Return the scheduled times of a task's visible instances that are not `examined`."""
        return self._untouched.get(key, ()) if key[0] in self._readable else ()

    def counts(self) -> Counter[Status]:
        """Count the visible instances."""
        counts = Counter(found.status for found in self.examined.values())
        counts[Status.FRESH] += sum(len(self.untouched(key)) for key in self._untouched)
        return counts

    def __getitem__(self, instance: Instance) -> InstanceStatus:
        """Return one of `visible`, without listing them all."""
        if instance.dag_id in self._readable and (found := self.get(instance)):
            return found
        raise KeyError(instance)

    def get(self, instance: Instance) -> InstanceStatus | None:
        """Return one of `instances`, without listing them all."""
        run_id = self._untouched.get(instance.key, {}).get(instance.scheduled)
        return _plain_success(run_id) if run_id else self._judged.get(instance)

    def groups(self, instances: Iterable[Instance] | None = None) -> list[CauseGroup]:
        """Group some or all visible instances by their main causes.

        Those that need a person come first, the largest first. A file that cannot be imported is a
        group too: its DAGs have no instances, so that all would look well.
        """
        by_cause: defaultdict[Cause, list[Instance]] = defaultdict(list)
        for instance in self.examined if instances is None else instances:
            for cause in self.main_causes(instance):
                by_cause[cause].append(instance)
        broken = [
            file.cause
            for file in broken_files(self._context)
            if self._named_dags is None or not self._named_dags.isdisjoint(file.dag_ids)
        ]
        groups = [
            CauseGroup(
                cause,
                sorted(by_cause[cause], key=lambda each: (each.scheduled, each.key)),
                cause in broken or any(self.examined[e].needs_person for e in by_cause[cause]),
            )
            for cause in dict.fromkeys([*by_cause, *broken])
        ]
        order = self._explanation.diagnosis.order
        return sorted(groups, key=lambda g: (not g.needs_person, -len(g.instances), order(g.cause)))

    def causes_of(self, instance: Instance) -> list[Cause]:
        """Return its root causes, the gravest first. The viewer learns none of a hidden one."""
        return self._explanation.causes_of(instance) if self._has_causes(instance) else []

    def main_causes(self, instance: Instance) -> list[Cause]:
        return self._explanation.main_causes(instance) if self._has_causes(instance) else []

    def cause_json(self, cause: Cause) -> CauseJson:
        """Describe a cause, with the times at which it concerns any instance of this report."""
        return self._explanation.diagnosis.to_json(cause)

    def explain(self, instance: Instance) -> Explanation:
        """Return the causes of one instance, with only the times at which they concern it."""
        found = self.get(instance)
        if found and found.state == "success":
            explanation = Explanation(self._judge.finder, {instance: found}, ())
        else:
            explanation = Explanation(self._judge.finder, {}, [instance])
        # This notes the times.
        explanation.causes_of(instance)
        return explanation

    def status_of(self, instance: Instance) -> InstanceStatus | None:
        """Return the status of an instance of the report, or of an input that one of them names."""
        found = self.get(instance) or self._outside_inputs.get(instance)
        return found or self._judge.freshness.successes.get(
            self._context.index.address_of(instance)
        )

    def forced_inputs(self, instance: Instance) -> list[tuple[Instance, InstanceStatus]]:
        """Return the forced instances that a success has read. They leave it fresh."""
        freshness, index = self._judge.freshness, self._context.index
        inputs = freshness.inputs.get(index.address_of(instance))
        found = (
            (index.instance_at(each), freshness.successes.get(each))
            for each in dict.fromkeys(inputs.succeeded if inputs else ())
        )
        return [(each, own) for each, own in found if own and own.status is Status.FORCED]

    def way_to(self, instance: Instance, origin: Instance) -> list[Instance]:
        """Return the instances through which an origin makes this one stale, from this one on."""
        way, newest = {instance: None}, instance
        while newest != origin and (last := self.status_of(newest)):
            inputs = ((each, self.status_of(each)) for each in last.because)
            stale = (each for each, found in inputs if found and origin in found.origins)
            newest = next((each for each in stale if each not in way), origin)
            way[newest] = None
        return list(way)

    def place_of(self, instance: Instance) -> tuple[str | None, str]:
        """Return the run id and the state of an instance, or of an input outside the window."""
        if found := self.status_of(instance):
            return found.run_id, found.state
        run, task = self._context.history.find(self._context.index.address_of(instance))
        return run.run_id if run else None, task.state if task else MISSING

    def is_expected(self, instance: Instance) -> bool:
        return self._judge.expected.includes(self._context.index.address_of(instance))

    def is_cleaned(self, instance: Instance) -> bool:
        """Tell whether its run is still there, but `airflow db clean` has deleted its task."""
        history = self._context.history
        run, task = history.find(self._context.index.address_of(instance))
        if run is None or task is not None or self.is_expected(instance):
            return False
        return history.was_deleted(run, instance.task_id or "")

    def notes(self) -> list[str]:
        """Say where the statuses may not tell all."""
        visible = self._context.visible
        tasks = [
            visible.dag(dag_id).task(task_id) for dag_id, task_id in self._judge.keys if task_id
        ]
        with_history = {address[:2] for address in self._context.history.before_move}
        return [
            *(
                f"The sensor {task.name} is not followed, because {task.sensor.problem}."
                for task in tasks
                if task.sensor and task.sensor.problem
            ),
            *(
                f"The `renamed_from` of {task.name} finds no earlier instance. Check its spelling "
                "or, if that history is gone, remove the key."
                for task in tasks
                if task.node and task.node.earlier_keys
                if (task.dag_id, task.task_id) not in with_history
            ),
            *(
                f"The DAG {dag.dag_id} is left out, because it cannot be read: {dag.problem}"
                for dag in visible
                if dag.problem
            ),
        ]

    def _has_causes(self, instance: Instance) -> bool:
        found = self.examined.get(instance)
        return found is not None and found.status is not Status.FRESH


def _plain_success(run_id: str) -> InstanceStatus:
    return InstanceStatus(Reason.UP_TO_DATE, "success", run_id)
