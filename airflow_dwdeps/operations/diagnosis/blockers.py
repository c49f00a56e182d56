"""One step of a diagnosis: find what directly blocks one task or run. `walk.py` chains steps."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from airflow_dwdeps.model.instances import Instance
from airflow_dwdeps.model.records import Outcome
from airflow_dwdeps.model.results import Row, TargetType, Verdict
from airflow_dwdeps.model.states import FAILED_STATES, FINISHED_STATES, MISSING
from airflow_dwdeps.operations.context import RequestContext
from airflow_dwdeps.operations.diagnosis import scheduling_causes, success_causes, task_causes
from airflow_dwdeps.operations.diagnosis.causes import Cause, CauseKind, about
from airflow_dwdeps.operations.diagnosis.wait_rows import (
    WaitRows,
    is_hidden,
    live_rows,
    outdated_upstreams,
    upstream_run,
    wait_rows_of,
)
from airflow_dwdeps.operations.state.dag_summary import Dag
from airflow_dwdeps.operations.state.runs import Backfill, Run, TaskState
from airflow_dwdeps.schedule.zones import in_utc

# Trigger rules under which one failed parent keeps a task from running.
_STRICT_RULES = ("all_success", "none_failed", "none_failed_min_one_success")
_BUSY = {
    "queued": (CauseKind.QUEUED, "is queued", "It starts when a worker is free."),
    "up_for_retry": (
        CauseKind.RUNNING,
        "failed, and will be retried",
        "Its log has the last failure.",
    ),
    "awaiting_input": (CauseKind.RUNNING, "awaits a person's input", "Answer it in Airflow."),
}
_UNMET = (Verdict.FAILED, Verdict.SKIPPED, Verdict.TIMED_OUT)
_RUNNING = (CauseKind.RUNNING, "is running", "If it takes longer than usual, read its log.")


class Ref(NamedTuple):
    """A task in a run, or with no `task_id` the whole run."""

    run: Run
    task_id: str | None
    # True if the run is in the way only because it holds a run slot, so a failure frees it too.
    for_slot: bool = False
    # One instance of a mapped task, or with None all of them.
    map_index: int | None = None

    @property
    def state(self) -> str:
        return self.run.state_of(self.task_id, self.map_index)


class Absent(NamedTuple):
    """A run that Airflow does not have or, with a `run_id`, a task that the run lacks."""

    dag_id: str
    task_id: str | None
    run_time: datetime
    run_id: str | None = None


Start = Ref | Absent


@dataclass(slots=True)
class Obstacles:
    """What directly blocks one task or run."""

    # The root causes that were found at this task or run.
    causes: list[Cause] = field(default_factory=list)
    # Other tasks and runs that it waits for. It needs all of them.
    blockers: list[Ref] = field(default_factory=list)
    # Tasks and runs of which it needs only one, as with `require: any`.
    alternatives: list[Ref] = field(default_factory=list)
    # Instances that it waits for, and that will not come by themselves. Each has given a cause.
    absent: list[Instance] = field(default_factory=list)
    # Reported only if nothing upstream needs a person or is on hold. For example, a wait has timed
    # out, and its upstream has been repaired since.
    last_resort: Cause | None = None


class ObstacleFinder:
    def __init__(self, context: RequestContext) -> None:
        self.context, self._history = context, context.history
        self._steps: dict[Start, Obstacles] = {}

    def start_of(self, instance: Instance) -> Start:
        dag_id, task_id, run_time = address = self.context.index.address_of(instance)
        run, task = self._history.find(address)
        if run is None:
            return Absent(dag_id, None, run_time)
        return Ref(run, task_id) if task else Absent(dag_id, task_id, run_time, run.run_id)

    def step(self, ref: Start) -> Obstacles:
        if ref not in self._steps:
            step = self._absent_step(ref) if isinstance(ref, Absent) else self._step(ref)
            takes_time = any(c.kind in (CauseKind.QUEUED, CauseKind.NOT_DUE) for c in step.causes)
            if takes_time and not self._history.health.scheduler.is_alive:
                step.causes.append(scheduling_causes.NO_SCHEDULER)
            self._steps[ref] = step
        return self._steps[ref]

    def _absent_step(self, absent: Absent) -> Obstacles:
        step = Obstacles()
        dag_id, task_id, run_time, run_id = absent
        row = Row(dag_id, task_id, run_time, "", MISSING, run_id=run_id)
        self._add_missing(step, row, self.context.index.dag(dag_id), None, None)
        step.absent.clear()
        return step

    def _step(self, ref: Ref) -> Obstacles:
        run, task_id = ref.run, ref.task_id
        dag = self.context.index.dag(run.dag_id)
        if task_id is None:
            return self._run_step(dag, run, ref.for_slot)
        instance = run.instance(task_id, ref.map_index)
        if instance is None or instance.state == "success":
            return Obstacles()
        task = dag.task(task_id)
        if instance.indexes and (task.wait or task.mapped_group):
            # Each index may wait for something else.
            done = {"success", "skipped", "removed"} - {instance.state}
            indexes = [each.map_index for each in instance.indexes if each.state not in done]
            return Obstacles(blockers=[Ref(run, task_id, map_index=index) for index in indexes])
        listing = wait_rows_of(dag, run, task_id, instance)
        if instance.state in FINISHED_STATES:
            return self._ended_step(dag, run, task_id, instance, listing)
        return self._open_step(dag, run, task_id, instance, listing)

    def _run_step(self, dag: Dag, run: Run, for_slot: bool) -> Obstacles:
        step = Obstacles()
        if run.state == "success":
            return step
        states = {task_id: task.state for task_id, task in sorted(run.all_tasks().items())}
        if not for_slot:
            step.blockers += [Ref(run, t) for t, state in states.items() if state == "failed"]
        if run.is_active:
            step.blockers += [Ref(run, t) for t, s in states.items() if s not in FINISHED_STATES]
            self._add_run_obstacles(step, dag, run)
        if not (step.blockers or step.causes):
            told = _RUNNING if run.is_active else (CauseKind.FAILED, "failed", "Clear the run.")
            step.causes.append(about(dag, run, None, *told))
        return step

    def _ended_step(
        self, dag: Dag, run: Run, task_id: str, instance: TaskState, listing: WaitRows | None
    ) -> Obstacles:
        step, state = Obstacles(), instance.state
        parents = _parents(dag, run, task_id, instance)
        recorded = listing and listing.recorded
        outcome = instance.outcome if state == "failed" else None
        if outcome is Outcome.HELD:
            step.causes.append(task_causes.held(dag, run, task_id, self.context.now))
        elif outcome is Outcome.LEFT_OUT:
            step.causes.append(task_causes.left_out(dag, run, task_id))
        elif outcome in (Outcome.NOT_REPEATED, Outcome.OVERWRITTEN) and instance.record:
            step.causes.append(task_causes.refused_to_run(dag, run, task_id, instance.record))
        elif state == "upstream_failed":
            done = ("success", "skipped", "removed", MISSING)
            step.blockers = [parent for parent in parents if parent.state not in done]
            what = "was given up when a task before it failed"
            step.last_resort = task_causes.needs_clearing(dag, run, task_id, what)
        elif state == "skipped" and (cause := task_causes.outside_dates(dag, run, task_id)):
            step.causes.append(cause)
        elif state == "removed":
            advice = "Restore the task, or remove the dependency on it."
            what = "was removed from its DAG"
            step.causes.append(about(dag, run, task_id, CauseKind.NO_TASK, what, advice))
        elif listing and recorded and recorded.verdict in _UNMET and recorded.rows:
            self._add_rows(step, dag, run, task_id, listing)
            what = "timed out" if recorded.verdict is Verdict.TIMED_OUT else "gave up"
            step.last_resort = task_causes.needs_clearing(dag, run, task_id, what)
        elif listing and state == "failed" and dag.task(task_id).sensor:
            self._add_rows(step, dag, run, task_id, listing)
            step.last_resort = task_causes.needs_clearing(dag, run, task_id, "gave up")
        elif recorded and recorded.verdict is Verdict.FAILED:
            step.causes.append(_cannot_pass(dag, run, task_id, recorded.message))
        elif instance.is_given_up:
            what = "was given up when its run was marked or timed out"
            step.causes.append(task_causes.needs_clearing(dag, run, task_id, what))
        elif state == "failed":
            step.causes.append(task_causes.failed(dag, run, task_id))
        elif run.has_left_rows(dag, task_id):
            step.causes.append(
                success_causes.left_rows(
                    dag, Instance(dag.dag_id, task_id, dag.task_time(run, task_id) or run.time)
                )
            )
        elif skipped := [parent for parent in parents if parent.state == "skipped"]:
            step.blockers = skipped
        else:
            step.causes.append(task_causes.skipped(dag, run, task_id))
        return step

    def _open_step(
        self, dag: Dag, run: Run, task_id: str, instance: TaskState, listing: WaitRows | None
    ) -> Obstacles:
        step, state = Obstacles(), instance.state
        if state != "running":
            self._add_run_obstacles(step, dag, run)
        if state == "deferred" and not self._history.health.triggerer.is_alive:
            step.causes.append(scheduling_causes.NO_TRIGGERER)
        if state == "scheduled" and (
            cause := scheduling_causes.unusable_pool(
                instance, self._history.health.pools.get(instance.pool)
            )
        ):
            step.causes.append(cause)
        if state == "none":
            self._add_predecessors(step, dag, run, task_id, instance)
        if listing and listing.problem:
            step.causes.append(_cannot_pass(dag, run, task_id, listing.problem))
        elif listing and state == "deferred" and (old := outdated_upstreams(dag, task_id, listing)):
            step.causes.append(task_causes.outdated(dag, run, task_id, old))
        elif listing and not (
            listing.recorded and listing.recorded.verdict is Verdict.PASSED and state == "running"
        ):
            self._add_rows(step, dag, run, task_id, listing)
        if not (step.causes or step.blockers or step.alternatives):
            if state == "none" or (listing and state == "deferred"):
                step.causes.append(
                    scheduling_causes.ready(dag, dag.time_of(run), is_wait=state != "none")
                )
            elif state == "scheduled":
                advice = f"It starts when its DAG and the pool {instance.pool} have a free slot."
                step.causes.append(
                    about(dag, run, task_id, CauseKind.QUEUED, "is scheduled", advice)
                )
            else:
                step.causes.append(about(dag, run, task_id, *_BUSY.get(state, _RUNNING)))
        return step

    def _add_predecessors(
        self, step: Obstacles, dag: Dag, run: Run, task_id: str, instance: TaskState
    ) -> None:
        task = dag.task(task_id)
        for parent in _parents(dag, run, task_id, instance):
            state = parent.state
            is_fatal = state in FAILED_STATES and task.trigger_rule in _STRICT_RULES
            if is_fatal or (state not in FINISHED_STATES and state != MISSING):
                step.blockers.append(parent)
        if task.depends_on_past:
            previous = self._history.runs(dag.dag_id).previous(run, dag.catchup)
            if previous and previous.state_of(task_id) not in ("success", "skipped", MISSING):
                step.blockers.append(Ref(previous, task_id))

    def _add_run_obstacles(self, step: Obstacles, dag: Dag, run: Run) -> None:
        status, at = self.context.index.flags.get(dag.dag_id), dag.time_of(run)
        if not run.is_active:
            what, advice = "ended before its tasks did", "Clear the tasks that are left."
            step.causes.append(about(dag, run, None, CauseKind.NEEDS_CLEARING, what, advice))
        elif cause := scheduling_causes.unscheduled(dag, status, at):
            step.causes.append(cause)
        elif status and status.is_paused:
            step.causes.append(scheduling_causes.paused(dag, at))
        elif run.state == "queued" and run.backfill and run.backfill.is_paused:
            step.causes.append(scheduling_causes.stopped_backfill(dag, run.backfill, at))
        elif run.state == "queued" and run.run_after > self.context.now:
            step.causes.append(scheduling_causes.not_due(dag, at))
        elif run.state == "queued":
            self._add_slot_holders(step, dag, at, ("running",), run.backfill)

    def _add_slot_holders(
        self,
        step: Obstacles,
        dag: Dag,
        at: datetime | None,
        states: tuple[str, ...],
        backfill: Backfill | None = None,
    ) -> bool:
        """Add the runs that fill all slots of the DAG, or of a backfill, which has its own."""
        active = self._history.runs(dag.dag_id).active
        holders = [run for run in active if run.state in states and run.backfill == backfill]
        limit = (backfill or self.context.index.flags[dag.dag_id]).max_active_runs
        if not limit or len(holders) < limit:
            return False
        step.causes.append(scheduling_causes.no_slot(dag, backfill, limit, at))
        step.alternatives += [Ref(run, None, for_slot=True) for run in holders]
        return True

    def _add_rows(
        self, step: Obstacles, dag: Dag, run: Run, task_id: str, listing: WaitRows
    ) -> None:
        rows = live_rows(self.context, run, listing)
        any_will_do = listing.wait.require == "any"
        if any_will_do and any(row.satisfied for row in rows):
            return
        for row in (row for row in rows if not row.satisfied):
            if row.type == TargetType.TIME:
                step.causes.append(task_causes.node_not_due(dag, listing.wait, row))
            elif row.probe:
                if listing.recorded:
                    step.causes.append(task_causes.table_not_ready(row.probe, row))
            elif is_hidden(self.context, run, row):
                step.causes.append(task_causes.hidden(row))
            elif row.state != MISSING and (upstream := upstream_run(self.context, row)):
                refs = step.alternatives if any_will_do else step.blockers
                refs.append(Ref(upstream, row.task_id))
            else:
                self._add_missing(step, row, dag, task_id, dag.time_of(run))

    def _add_missing(
        self, step: Obstacles, row: Row, waiter: Dag, task_id: str | None, at: datetime | None
    ) -> None:
        index = self.context.index
        dag, status = index.dag(row.dag_id), index.flags.get(row.dag_id)
        cause = scheduling_causes.unscheduled(dag, status, row.target)
        is_unknown = row.task_id and not dag.problem and row.task_id not in dag.tasks
        if not cause and (row.run_id or is_unknown):
            run = self._history.run_of(row)
            was_deleted = bool(run and self._history.was_deleted(run, row.task_id or ""))
            cause = scheduling_causes.no_task(dag, row, was_deleted=was_deleted)
        if cause and (status is None or (is_unknown and cause.kind is CauseKind.NO_TASK)):
            cause = cause.blaming(waiter, task_id)
        cause = cause or scheduling_causes.off_schedule(dag, row, waiter, task_id, at)
        if not cause:
            assert status is not None
            if status.is_paused:
                cause = scheduling_causes.paused(dag, row.target)
            else:
                cause = scheduling_causes.not_created(dag, status, row, self.context.now)
        is_next = cause.kind is CauseKind.QUEUED
        if not (is_next and self._add_slot_holders(step, dag, row.target, ("queued", "running"))):
            step.causes.append(cause)
        if cause.kind.is_lasting:
            step.absent.append(index.instance_at((row.dag_id, row.task_id, in_utc(row.target))))


def _parents(dag: Dag, run: Run, task_id: str, instance: TaskState) -> list[Ref]:
    """Return a task's parents. Inside a mapped task group, only those with its map index count."""
    task = dag.task(task_id)

    def index(parent: str) -> int | None:
        is_inside = task.mapped_group and dag.task(parent).mapped_group == task.mapped_group
        return instance.map_index if is_inside and instance.map_index >= 0 else None

    return [Ref(run, parent, map_index=index(parent)) for parent in task.parents]


def _cannot_pass(dag: Dag, run: Run, task_id: str, reason: str) -> Cause:
    return about(dag, run, task_id, CauseKind.NEVER_SCHEDULED, "can never pass", reason)
