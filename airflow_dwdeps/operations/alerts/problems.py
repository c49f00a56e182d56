"""The root causes that need a person now, each with what it holds up and since when."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime

from airflow_dwdeps.model.instances import Instance, TaskKey
from airflow_dwdeps.operations.context import RequestContext
from airflow_dwdeps.operations.diagnosis.causes import Cause, CauseKind
from airflow_dwdeps.operations.diagnosis.scheduling_causes import NO_SCHEDULER, NO_TRIGGERER
from airflow_dwdeps.operations.state.runs import TaskState
from airflow_dwdeps.operations.status.broken_files import broken_files
from airflow_dwdeps.operations.status.report import StatusReport
from airflow_dwdeps.operations.status.window import DEFAULT_LENGTH

# With a cause of these kinds, a run or a task is not there for the time that the cause names.
_ABSENCES = (
    CauseKind.NEVER_CREATED,
    CauseKind.NEVER_SCHEDULED,
    CauseKind.NO_DAG,
    CauseKind.NO_TASK,
    CauseKind.PAUSED,
)


@dataclass(slots=True)
class Problem:
    # Since when it has needed a person, if Airflow's records tell.
    since: datetime | None = None
    affected: set[TaskKey] = field(default_factory=set)
    # Whether it concerns only instances from before this week, and is not known to be new.
    is_old: bool = False


def problems(context: RequestContext, report: StatusReport) -> dict[Cause, Problem]:
    broken = broken_files(context)
    # All DAGs of a broken file are one problem.
    file_causes = {dag_id: file.cause for file in broken for dag_id in file.dag_ids}
    last_week = context.now - DEFAULT_LENGTH
    found: dict[Cause, Problem] = {}
    for cause, instances, _ in report.groups():
        urgent = [each for each in instances if report.examined[each].needs_person]
        if not (urgent and cause.kind.needs_action):
            continue
        since = min(filter(None, (_since(context, cause, each) for each in urgent)), default=None)
        is_old = urgent[-1].scheduled < last_week and (since is None or since < last_week)
        if cause.kind is CauseKind.NO_DAG:
            cause = file_causes.get(cause.dag_id or "", cause)
        problem = found.setdefault(cause, Problem(since, is_old=is_old))
        problem.affected.update(each.key for each in urgent)
    for cause, dag_ids, last_import in broken:
        tasks = (task for each in dag_ids for task in context.index.dag(each).tasks.values())
        waiting = found.get(cause, Problem()).affected
        found[cause] = Problem(last_import, waiting | {(t.dag_id, t.stands_for) for t in tasks})
    health = context.history.health
    if not health.scheduler.is_alive:
        # With no scheduler, it is all that matters, even while nothing waits yet.
        found.setdefault(NO_SCHEDULER, Problem()).since = health.scheduler.at
    if NO_TRIGGERER in found:
        found[NO_TRIGGERER].since = health.triggerer.at
    return found


def _since(context: RequestContext, cause: Cause, instance: Instance) -> datetime | None:
    """Return since when a cause has held up this instance, if Airflow's records tell."""
    index, dag = context.index, context.index.dag(cause.dag_id or "")

    def task_of(each: Instance) -> TaskState | None:
        return context.history.find(index.address_of(each))[1]

    task = task_of(instance)
    wait_id = index.dag(instance.dag_id).wait_ids.get(instance.task_id or "")
    waiter = (task_of(instance._replace(task_id=wait_id)) if wait_id else None) or task
    is_own = instance.key == (cause.dag_id, dag.task(cause.task_id or "").stands_for)
    if cause.kind is CauseKind.FAILED:
        return task.end if task and is_own else None
    if cause.kind is CauseKind.CHANGED and cause.at:
        origin = task_of(Instance(dag.dag_id, cause.task_id, cause.at))
        return origin.end if origin and origin.state == "success" else None
    if cause.kind is CauseKind.NEEDS_CLEARING and is_own and waiter:
        # A wait that timed out is the root cause only since its inputs have been dealt with.
        inputs = [*index.graph.needs(instance), *index.graph.awaited_days(instance)]
        needs = filter(None, map(task_of, inputs))
        times = [waiter.end if waiter.state == "failed" else None, *(each.start for each in needs)]
        return max(filter(None, times)) if all(times) else None
    if cause.kind is CauseKind.NEVER_CREATED:
        return cause.at
    has_run = cause.at in context.history.runs(dag.dag_id).by_time
    if cause.kind in _ABSENCES and cause.at and not has_run:
        began = waiter.start if waiter else instance.scheduled
        return began and max(began, cause.at)
    return None
