"""The root causes of some instances, whether they are unfinished, stale or forced."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from airflow_dwdeps.model.instances import Instance
from airflow_dwdeps.operations.diagnosis import success_causes
from airflow_dwdeps.operations.diagnosis.blockers import ObstacleFinder
from airflow_dwdeps.operations.diagnosis.causes import Cause
from airflow_dwdeps.operations.diagnosis.walk import Diagnosis
from airflow_dwdeps.operations.status.rule import InstanceStatus, Reason, Status


class Explanation:
    """A cause's scheduled times, in `diagnosis.to_json`, are those that concern these instances."""

    def __init__(
        self,
        finder: ObstacleFinder,
        successes: Mapping[Instance, InstanceStatus],
        unfinished: Iterable[Instance],
    ) -> None:
        self._context, self._successes = finder.context, successes
        origins = frozenset().union(*{found.origins for found in successes.values()})
        self.starts = {each: finder.start_of(each) for each in {*unfinished, *origins}}
        self.diagnosis = Diagnosis(finder, self.starts.values())
        self._by_origins: dict[frozenset[Instance], list[Cause]] = {}

    def causes_of(self, instance: Instance) -> list[Cause]:
        """Return its root causes, the gravest first. A fresh or dry instance has none."""
        found = self._successes.get(instance)
        if found is None:
            return self.diagnosis.causes_of(self.starts[instance])
        if found.status in (Status.FRESH, Status.DRY, Status.NOT_CHOSEN):
            return []
        if not found.origins:
            return [self.diagnosis.note(self._own_cause(instance, found))]
        if found.origins not in self._by_origins:
            every = {cause for each in found.origins for cause in self.causes_at_origin(each)}
            self._by_origins[found.origins] = sorted(every, key=self.diagnosis.order)
        return self._by_origins[found.origins]

    def main_causes(self, instance: Instance) -> list[Cause]:
        """Return each cause that stays until someone acts, or else the one that takes longest."""
        roots = self.causes_of(instance)
        return [cause for cause in roots if cause.kind.is_lasting] or roots[:1]

    def causes_at_origin(self, origin: Instance) -> list[Cause]:
        """Return what has happened to an instance, that has made its readers stale."""
        visible, start = self._context.visible, self.starts[origin]
        if visible.hides(origin.dag_id):
            return [success_causes.CHANGED_IN_HIDDEN_DAG]
        roots = self.diagnosis.causes_of(start)
        if lasting := [cause for cause in roots if cause.kind.is_lasting]:
            return lasting
        changed = success_causes.changed(visible.dag(origin.dag_id), origin, has_ended=not roots)
        return [self.diagnosis.note(changed)]

    def _own_cause(self, instance: Instance, found: InstanceStatus) -> Cause:
        visible, task = self._context.visible, found.task
        dag = visible.dag(instance.dag_id)
        if found.reason is Reason.OVERWRITTEN:
            return success_causes.overwritten(dag, instance, task.record if task else None)
        if found.reason is Reason.LEFT_ROWS:
            return success_causes.left_rows(dag, instance)
        if found.reason is Reason.AUDIT_ACCEPTED and task and task.record:
            return success_causes.accepted(dag, instance, task.record)
        if found.reason is Reason.KEPT_OLD_ROWS:
            return success_causes.kept_old_rows(dag, instance)
        if found.reason is Reason.SAW_LATER_DAYS:
            return success_causes.saw_later_days(dag, instance)
        if found.status is not Status.FORCED:
            return success_causes.needs_repair(dag, instance, found.reason.sentence)
        lacking = sorted({visible.dag(e.dag_id).name_of(e.task_id) for e in found.because})
        if found.reason is Reason.WITHOUT_DAY:
            return success_causes.without_days(dag, instance, lacking)
        record = task.record if task and not task.is_marked else None
        return success_causes.forced(dag, instance, lacking, record)
