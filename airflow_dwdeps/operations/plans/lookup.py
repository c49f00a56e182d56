"""What a planner knows of each instance. It finds out only on its way which ones it needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta
from enum import Enum, auto
from functools import cache

from airflow_dwdeps.model.instances import Instance, TaskKey
from airflow_dwdeps.model.names import full_name
from airflow_dwdeps.model.repeats import is_cumulative, is_within, unrepeatable
from airflow_dwdeps.model.run_conf import Override
from airflow_dwdeps.model.run_setting import RunMode
from airflow_dwdeps.operations.context import RequestContext
from airflow_dwdeps.operations.plans.plan import PlanRequest, instance_in
from airflow_dwdeps.operations.state.dag_summary import Task
from airflow_dwdeps.operations.state.runs import Run
from airflow_dwdeps.operations.status.days import DayFinder
from airflow_dwdeps.operations.status.report import StatusReport, statuses
from airflow_dwdeps.operations.status.rule import ON_ITS_WAY, InstanceStatus, Reason, Status
from airflow_dwdeps.operations.status.window import Window
from airflow_dwdeps.operations.whole_tables import WholeTables, restored_change
from airflow_dwdeps.schedule.zones import DAY

_HAS_RUN = {Status.FRESH, Status.STALE, Status.FORCED, Status.RUNNING}
# For each value of the key `rerun`, the statuses in which a plan may not run an instance.
_FORBIDDEN = {"on_failure": _HAS_RUN, "never": _HAS_RUN | {Status.FAILED}}
# Most inputs and readers of an instance are scheduled within this time of it.
_NEAR = 2 * DAY
_MAX_REACH = 32 * DAY
_UNEXPECTED = InstanceStatus(Reason.ABSENT)


class Obstacle(Enum):
    """Why a plan does not run an instance that it would otherwise choose."""

    EXCLUDED = auto()
    RERUN_KEY = auto()
    NOT_REPEATABLE = auto()
    OLD_DAY = auto()
    ERROR = auto()
    PAUSED = auto()


class InstanceLookup:
    """Covers the tasks `of` with their ancestors, or with None the whole warehouse."""

    def __init__(
        self, context: RequestContext, request: PlanRequest, of: Collection[TaskKey] | None
    ) -> None:
        self._context, self._request = context, request
        self.index, self._whole_tables = context.index, WholeTables(context)
        tasks = (task for dag in context.index.current_dags() for task in dag.tasks.values())
        # Only their results lists tell what these checks read, so any of them may be a reader.
        self._templated = [task for task in tasks if task.wait and task.wait.late]
        behind = context.index.graph.downstream((t.dag_id, t.task_id) for t in self._templated)
        self._of = of and {*of, *behind}
        self.days = DayFinder(context)
        self._listings = cache(self._read_listings)
        # A planner asks these dozens of times for each instance.
        self.run_time = cache(self._find_run_time)
        self.status, self.obstacle = cache(self._find_status), cache(self._find_obstacle)
        self._report: StatusReport | None = None
        self._spans: list[tuple[datetime, datetime]] = []
        # All that has been loaded so far.
        self.found: dict[Instance, InstanceStatus] = {}

    def load(self, window: Window) -> list[Instance]:
        self._report = statuses(self._context, window, self._of)
        self.found |= self._report.instances
        self.status.cache_clear()
        self.obstacle.cache_clear()
        return list(self._report.instances)

    def load_span(self, first: datetime, last: datetime) -> None:
        # A task's own time can lie up to a day after that of a run that exists already.
        self._spans.append((first - _NEAR, min(last + _NEAR, max(first, self._context.now + DAY))))
        self.load(Window(*self._spans[-1]))

    def get(self, instance: Instance) -> InstanceStatus | None:
        at = instance.scheduled
        is_known = instance in self.found or any(a <= at <= b for a, b in self._spans)
        if not is_known and at <= self._context.now + DAY:
            # A chain of days would take many loads, so each one along it reaches twice as far.
            lengths = [b - a for a, b in self._spans if a - _NEAR <= at <= b + _NEAR]
            reach = min(max(lengths, default=timedelta()), _MAX_REACH)
            self.load_span(at - reach, at + reach)
        return self.found.get(instance)

    def of(self, instance: Instance) -> InstanceStatus:
        """Like `get`, but an instance that nobody expects is absent, and needs no person."""
        return self.get(instance) or _UNEXPECTED

    def _find_status(self, instance: Instance) -> Status | None:
        """Return None where Airflow has no such task and none is expected."""
        if found := self.get(instance):
            if found.reason is Reason.LEFT_ROWS and found.dismissal:
                # A person has seen to its rows. Another try would only ask for that again.
                if found.task and found.task.record and found.task.record.has_lost_items:
                    return Status.FRESH
                return Status.SKIPPED if found.state == "skipped" else Status.NOT_CHOSEN
            # Putting a table's rows back changes nothing for those that have read them.
            return Status.FRESH if found.has_lost_its_rows else found.status
        timing, at = self._context.index.graph.timing(instance.key), instance.scheduled
        is_due = timing is not None and bool(timing.between(at, at))
        return Status.WAITING if is_due and self.is_to_come(instance) else None

    def task(self, instance: Instance) -> Task:
        return self._context.index.dag(instance.dag_id).task(instance.task_id or "")

    def _find_run_time(self, instance: Instance) -> datetime:
        _, _, run_time = self._context.index.address_of(instance)
        return run_time

    def run(self, instance: Instance) -> Run | None:
        return self._context.history.runs(instance.dag_id).by_time.get(self.run_time(instance))

    def readers_outside_graph(self, instance: Instance) -> list[Instance]:
        """Return the readers that only Airflow's history shows."""
        index, run, task = self._context.index, self.run(instance), self.task(instance)
        if run is None:
            return []
        dag, runs = index.dag(run.dag_id), self._context.history.runs(run.dag_id)
        found = []
        if task.depends_on_past:
            # A manual run can lie between two that depend on each other.
            later = [runs.by_time[at] for at in sorted(runs.by_time) if at > instance.scheduled]
            scheduled = (n for n, each in enumerate(later) if each.run_type != "manual")
            for each in later[: next(scheduled, len(later)) + 1]:
                if runs.previous(each, dag.catchup) is run:
                    found.append(instance_in(dag, each, task.task_id))
        waits = list(self._templated)
        if dag.timing.schedule and not dag.timing.schedule.fires_at(self.run_time(instance)):
            # The run is from before a change of schedule, so no rule leads to it any more.
            for (dag_id, task_id), _ in index.graph.reader_links(instance.key):
                waits += index.dag(dag_id).waits_of(task_id or "")
        for wait in waits:
            listings = self._listings(wait.dag_id, wait.task_id)
            found += [*listings[run, task.task_id], *listings[run, None]]
        return found

    def _read_listings(
        self, dag_id: str, task_id: str
    ) -> defaultdict[tuple[Run | None, str | None], list[Instance]]:
        """Return the instances of a wait or check by each run and task that they have listed."""
        history, dag = self._context.history, self._context.index.dag(dag_id)
        wanted = {run: [task_id] for run in history.runs(dag_id).by_time.values()}
        history.load_tasks(wanted)
        history.load_results(wanted)
        found = defaultdict(list)
        for run in wanted:
            wait = run.instance(task_id)
            for each in (wait.indexes or [wait]) if wait else ():
                for row in each.results.rows if each.results else ():
                    reader = instance_in(dag, run, dag.task(task_id).stands_for)
                    found[history.run_of(row), row.task_id].append(reader)
        return found

    def is_cleaned(self, instance: Instance) -> bool:
        """Tell whether it may have run, but `airflow db clean` has deleted its task."""
        return not self.get(instance) and bool(self._report and self._report.is_cleaned(instance))

    def is_to_come(self, instance: Instance) -> bool:
        """Tell whether the instance has no run yet, and the scheduler is going to create it."""
        flags, at = self._context.index.flags[instance.dag_id], self.run_time(instance)
        if (*instance.key, at) in self._context.history.before_move:
            # Its scheduled run would only carry it over.
            return False
        is_next = not flags.is_paused and flags.next_run is not None and flags.next_run <= at
        return self.run(instance) is None and (is_next or at > self._context.now)

    def will_wait(self, instance: Instance) -> bool:
        """Tell whether it has yet to look at its inputs. A queued hand-written task never will."""
        found = self.get(instance)
        if found and found.state in ("scheduled", "queued"):
            task = self.task(instance)
            return bool(task.node or task.wait)
        return self.status(instance) is Status.WAITING

    def stays_held(self, instance: Instance) -> bool:
        node, zone = self.task(instance).node, self._context.index.dag(instance.dag_id).timezone
        return bool(node and node.run.stops_reruns(instance.scheduled, zone, self._context.now))

    def would_repeat(self, instance: Instance) -> bool:
        """Tell whether it appends and may have written, or is cumulative and comes too late."""
        node, run_time = self.task(instance).node, self.run_time(instance)
        if node is None or not unrepeatable(node):
            return False
        if is_cumulative(node) and run_time < (self._whole_tables.held(instance.key) or run_time):
            return True
        history = self._context.history
        if (last := history.last_write(instance.key)) and is_within(
            last.written, instance.scheduled
        ):
            return True
        history.load_instances([(*instance.key, run_time)])
        runs = [self.run(instance), *history.runs(instance.dag_id).repeats.get(run_time, ())]
        has_written = any(run and run.may_have_written(instance.task_id or "") for run in runs)
        wrote_before_move = history.wrote_before_move((*instance.key, run_time))
        return has_written or bool(wrote_before_move) or self.is_cleaned(instance)

    def is_superseded(self, instance: Instance) -> bool:
        return self._whole_tables.is_superseded(self.index.address_of(instance))

    def is_served_by_later(self, instance: Instance) -> bool:
        return self._whole_tables.is_served_by_later(self.index.address_of(instance))

    def is_in_its_table(self, instance: Instance) -> bool:
        last = self._context.history.last_write(instance.key)
        held = self._whole_tables.held(instance.key)
        is_gone = (last and last.moved) or self.is_marked(instance)
        return held in (None, self.run_time(instance)) and not is_gone

    def is_marked(self, instance: Instance) -> bool:
        return self._whole_tables.why_unfilled(self.index.address_of(instance)) == "marked"

    def is_dry_no_more(self, instance: Instance) -> bool:
        """Tell whether it was dry, and would really run now."""
        node, zone = self.task(instance).node, self.index.dag(instance.dag_id).timezone
        will_run = node is not None and node.run.mode_at(instance.scheduled, zone) is RunMode.NORMAL
        return will_run and self.status(instance) is Status.DRY

    def newest_after(self, instance: Instance) -> Instance | None:
        """Return its node's newest later instance that has written, or is on its way."""
        key, runs = instance.key, self._context.history.runs(instance.dag_id)
        open_times = (run.time for run in runs.active if run.run_after <= self._context.now)
        later = [self.index.instance_at((*key, at)) for at in open_times]
        later = [each for each in later if self.status(each) in ON_ITS_WAY]
        if newest := self._whole_tables.newest_success(key):
            later.append(self.index.instance_at((*key, newest)))
        return max((each for each in later if each > instance), default=None)

    def changed_at(self, instance: Instance) -> datetime | None:
        """Return when the rows of an instance that has succeeded last changed."""
        run, task = self._context.history.find(self.index.address_of(instance))
        return (restored_change(run, instance.task_id, task) or task.end) if run and task else None

    def _find_obstacle(self, instance: Instance) -> Obstacle | None:
        """Other plans than a repair keep a paused DAG's instances, and are refused or warn."""
        task, request = self.task(instance), self._request
        if request.excludes(instance.key):
            return Obstacle.EXCLUDED
        if any(finding.severity == "error" for finding in task.findings):
            return Obstacle.ERROR
        status = Status.FRESH if self.is_cleaned(instance) else self.status(instance)
        if task.node and status in _FORBIDDEN.get(task.node.rerun, ()):
            return Obstacle.RERUN_KEY
        if not request.again and self.would_repeat(instance):
            return Obstacle.NOT_REPEATABLE
        is_asked_for = instance.key in request.nodes or status in ON_ITS_WAY
        if not is_asked_for and self.days.is_too_late(
            self.index.address_of(instance), self._context.now
        ):
            return Obstacle.OLD_DAY
        is_paused = self._context.index.flags[instance.dag_id].is_paused
        if is_paused and request.command == "repair" and instance.key not in request.nodes:
            return Obstacle.PAUSED
        return None

    def override(self, instance: Instance) -> Override | None:
        """Return the override that a node keeps when the plan starts it again.

        A forced result is repaired in order to be rid of its override.
        """
        run, task, status = self.run(instance), self.task(instance), self.status(instance)
        is_repaired = status is Status.FORCED and self._request.command == "repair"
        if run is None or task.wait or status is Status.FRESH or is_repaired:
            return None
        return standing_override(run, task.task_id)

    def covers(self, override: Override, need: Instance) -> bool:
        return any(override.covers(name, self.run_time(need)) for name in input_names(need))


def standing_override(run: Run, task_id: str) -> Override | None:
    override = run.conf.overrides.get(task_id)
    task = override and run.instance(task_id)
    return override if override and task and override.max_tries == task.max_tries else None


def input_names(need: Instance) -> set[str]:
    """An input that is a whole run stands among a planner's needs as that run's last tasks."""
    return {need.dag_id, full_name(need.key)}
