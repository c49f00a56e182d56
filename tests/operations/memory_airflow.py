"""Airflow in memory: a scheduler, workers and a triggerer that take their steps in random order.

Only Airflow is modelled. The DAGs, their waits, the last check, statuses and plans are the
product's own code, and each node's SQL runs on DuckDB. A task may be overtaken between any two of
its calls. It behaves as Airflow 3.2 and 3.3 do, where a new try starts without XComs.
"""

import json
import logging
import sys
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from types import SimpleNamespace

import sqlalchemy.orm
from airflow.sdk.exceptions import AirflowException, AirflowFailException, ErrorType, TaskDeferred
from airflow.sdk.execution_time import comms, task_runner
from airflow.serialization.serialized_objects import DagSerialization
from greenlet import getcurrent, greenlet

from airflow_dwdeps import build_dags
from airflow_dwdeps.airflow_db import cleared_tasks, compat, plan_writer
from airflow_dwdeps.engines.rendering import calls_at, fill_parameters
from airflow_dwdeps.model.dismissals import variable_of
from airflow_dwdeps.model.records import (
    LACKED_DAY_KEY,
    MARK_KEY,
    RECORD_KEY,
    REMOVED_KEY,
    parse_record,
)
from airflow_dwdeps.model.repeats import earlier_tries
from airflow_dwdeps.model.results import XCOM_KEY, parse_results
from airflow_dwdeps.model.run_conf import RunConf
from airflow_dwdeps.model.run_ids import timed_run_ids
from airflow_dwdeps.model.states import FAILED_STATES, FINISHED_STATES
from airflow_dwdeps.model.whole_tables import VARIABLE_PREFIX, parse_last_write
from airflow_dwdeps.operations import dismiss
from airflow_dwdeps.operations.context import RequestContext
from airflow_dwdeps.operations.plans.plan import PlanRequest
from airflow_dwdeps.operations.plans.planner import make_plan
from airflow_dwdeps.operations.state.dag_index import DagFlags, Index, graph_of
from airflow_dwdeps.operations.state.dag_summary import summarize
from airflow_dwdeps.operations.state.runs import Backfill, Run, TaskState
from airflow_dwdeps.runtime import last_check, moves, node_task  # noqa: F401
from airflow_dwdeps.runtime.moves import carry_over
from airflow_dwdeps.runtime.other_runs import OtherRuns
from airflow_dwdeps.runtime.rendering import scheduled_time
from airflow_dwdeps.runtime.sending import StatementError
from airflow_dwdeps.waiting import execution_api, holds
from airflow_dwdeps.waiting.attempt import WaitAttempt
from airflow_dwdeps.waiting.lookup import look
from tests.operations.memory_database import MemoryDatabase
from tests.operations.simulation import ADMIN

QUIET = logging.Logger("simulation", logging.CRITICAL)


@dataclass(eq=False)
class MemoryTask:
    dag_run: "MemoryRun" = field(repr=False)
    task: object = field(repr=False)
    task_id: str
    state: str | None = None
    try_number: int = 0
    max_tries: int = 0
    start_date: datetime | None = None
    end_date: datetime | None = None
    xcoms: dict = field(default_factory=dict, repr=False)
    # While it is deferred: what its trigger has last seen, and the method that resumes it.
    attempt: WaitAttempt | None = field(default=None, repr=False)
    next_method: str | None = None
    worker: greenlet | None = field(default=None, repr=False)
    was_cleared: bool = False
    error: str = ""
    map_index = -1
    note = None

    def __post_init__(self):
        run = self.dag_run
        self.dag_id, self.run_id, self.logical_date = run.dag_id, run.run_id, run.logical_date

    def xcom_push(self, key, value):
        self.xcoms[key] = json.loads(json.dumps(value))


@dataclass(eq=False)
class MemoryRun:
    dag_id: str
    run_id: str
    run_type: str
    logical_date: datetime
    run_after: datetime
    created_at: datetime
    state: str = "queued"
    conf: dict = field(default_factory=dict)
    clear_number: int = 0
    backfill: SimpleNamespace | None = None
    tasks: dict = field(default_factory=dict, repr=False)
    triggering_user_name = None

    @property
    def is_active(self):
        return self.state in ("queued", "running")

    def set_state(self, state):
        self.state = state


class MemoryAirflow:
    def __init__(self, root, warehouse, random, now, monkeypatch):
        self.warehouse, self.random, self.clock = warehouse, random, now
        self.summaries, self.next_runs = {}, {}
        self.deploy(root)
        self.runs, self.variables, self.backfills, self.dismissals = {}, {}, {}, []
        # How likely a statement is to fail, and the instances whose statements all do.
        self.failure_rate, self.failing = 0, set()
        # The tasks whose workers make no progress.
        self.stalled = set()
        # How likely a task is to be overtaken at each of its calls.
        self.pause_rate = 0.1
        self.timeouts = 0
        self._stand_in_for_airflow(monkeypatch)

    def now(self, tz=None):
        self.clock += timedelta(milliseconds=1)
        return self.clock

    # What people do.

    def deploy(self, root):
        """Parse the files, while no run is open. A DAG that they no longer have turns stale."""
        self.dags = dict(build_dags(root))
        for dag_id, dag in self.dags.items():
            summary = summarize(DagSerialization.from_dict(DagSerialization.to_dict(dag)))
            self.summaries[dag_id] = summary
            self.next_runs.setdefault(dag_id, summary.timing.schedule.first_run)
            for task in dag.tasks:
                vars(task)["log"] = vars(task)["_log"] = QUIET
        self.graph = graph_of(self.summaries[dag_id] for dag_id in self.dags)

    def context(self):
        flags = dict.fromkeys(self.summaries, DagFlags(False, True, False, None, None)) | {
            dag_id: DagFlags(False, False, False, self.next_runs[dag_id], dag.max_active_runs)
            for dag_id, dag in self.dags.items()
        }
        index = Index(self.summaries, self.graph, flags)
        return RequestContext(_Snapshot(self), index, ADMIN, self.now())

    def plan(self, command, node=None, *arguments, **options):
        """Make a plan, and apply it unless it is refused."""
        context = self.context()
        request = PlanRequest(command, (node,) if node else (), *arguments, **options)
        plan = make_plan(context, context.db, ADMIN, request)
        if not plan.refusals:
            _MemoryPlanWriter(self, plan).write({})
        return plan

    def dismiss(self, window, key):
        context = self.context()
        problems = dismiss.problems_in(context, window, key)
        self.dismissals += dismiss.dismissals_of(context, problems, "ana", "It will do.")
        stored = [each.to_json() for each in self.dismissals if each.dag_id == key[0]]
        self.variables[variable_of(key[0])] = json.dumps(stored)

    def clear(self, run, task_ids):
        self._update_tasks(run)
        for task in map(run.tasks.get, task_ids):
            task.state = "restarting" if task.state == "running" else None
            cleared_tasks.task_instance_mutation_hook(task)
            task.state = task.worker = task.attempt = task.next_method = None
            task.max_tries, task.was_cleared = task.try_number, True
        run.clear_number += 1
        run.state = run.state if run.is_active else "queued"

    def run_at(self, dag_id, at):
        return next((r for r in self._runs_of(dag_id) if r.logical_date == at), None)

    def create_run(self, dag_id, at, run_id, run_type):
        run = self.runs[dag_id, run_id] = MemoryRun(dag_id, run_id, run_type, at, at, self.now())
        run.tasks = {t.task_id: MemoryTask(run, t, t.task_id) for t in self.dags[dag_id].tasks}
        return run

    def pass_over_next_run(self, dag_id):
        """Let the scheduler move on, as it does for a DAG without `catchup`."""
        schedule = self.summaries[dag_id].timing.schedule
        following = schedule.after(self.next_runs[dag_id])
        self.next_runs[dag_id] = following if following <= schedule.end else None

    # What Airflow does.

    def step(self):
        """Take one step. Return False if nothing can move before time has passed."""
        for dag_id in self.dags:
            self._schedule_runs(dag_id)
        tasks = [t for r in self.runs.values() if r.state == "running" for t in r.tasks.values()]
        tasks = [task for task in tasks if task.state not in FINISHED_STATES]
        self.random.shuffle(tasks)
        if self.random.random() < 0.8:
            tasks.sort(key=lambda task: task.state == "deferred")
        return any(map(self._move, tasks)) or any(map(self._schedule_runs, self.dags))

    def settle(self, *, with_timeouts=False):
        """Take steps until nothing moves. With timeouts, all runs must then have ended."""
        for _ in range(100_000):
            if self.step():
                continue
            waiting = [t for run in self.runs.values() for t in run.tasks.values() if t.attempt]
            if not (with_timeouts and self.open_runs):
                return
            deadlines = [deadline for t in waiting if (deadline := t.attempt.results.deadline)]
            assert deadlines, f"A deadlock:\n{self}"
            self.clock, self.timeouts = max(self.clock, min(deadlines)), self.timeouts + 1
        raise AssertionError(f"It never ends:\n{self}")

    @property
    def open_runs(self):
        return [run for run in self.runs.values() if run.is_active]

    def __str__(self):
        lines = []
        for _, run in sorted(self.runs.items()):
            lines.append(f"{run.dag_id} {run.run_id} {run.state} {run.backfill or ''}")
            for task in (each for each in run.tasks.values() if each.state != "success"):
                rows = task.attempt.results.rows if task.attempt else ()
                waits = [f"{r.type} {r.upstream} {r.target:%dT%H}" for r in rows if not r.satisfied]
                lines.append(f"  {task.task_id} {task.state} {waits or task.error[:160]}")
        return "\n".join(lines)

    def _update_tasks(self, run):
        """Give a run the tasks of its DAG's latest version."""
        latest = self.dags[run.dag_id].task_dict
        for task_id, operator in latest.items():
            task = run.tasks.setdefault(task_id, MemoryTask(run, operator, task_id))
            task.task, task.state = operator, None if task.state == "removed" else task.state
        for task in (run.tasks[each] for each in run.tasks.keys() - latest.keys()):
            if task.state != "removed":
                task.xcom_push(REMOVED_KEY, {"version": 1, "state": task.state})
            task.state = "removed"

    def _runs_of(self, dag_id):
        own = (run for run in self.runs.values() if run.dag_id == dag_id)
        return sorted(own, key=lambda run: run.logical_date)

    def _schedule_runs(self, dag_id):
        """End, create and start a DAG's runs. Tell whether any has changed."""
        runs, limit = self._runs_of(dag_id), self.dags[dag_id].max_active_runs
        before = [run.state for run in runs], self.next_runs[dag_id]
        for run in runs:
            states = {task.state for task in run.tasks.values()}
            if run.state == "running" and states <= FINISHED_STATES:
                run.state = "failed" if states & FAILED_STATES else "success"
        if not any(run.backfill and run.is_active for run in runs):
            self.backfills.pop(dag_id, None)
        at = self.next_runs[dag_id]
        if at and at <= self.clock and sum(r.is_active and not r.backfill for r in runs) < limit:
            if not self.run_at(dag_id, at):
                self.create_run(dag_id, at, timed_run_ids(at)[0], "scheduled")
            self.pass_over_next_run(dag_id)
        running = Counter(id(run.backfill) for run in runs if run.state == "running")
        for run in runs:
            slots = run.backfill.max_active_runs if run.backfill else limit
            if run.state == "queued" and running[id(run.backfill)] < slots:
                run.state = "running"
                running[id(run.backfill)] += 1
        return before != ([run.state for run in runs], self.next_runs[dag_id])

    def _move(self, task):
        if task in self.stalled:
            return False
        if task.state == "running":
            task.worker.switch()
        elif task.state == "deferred":
            return self._look(task)
        elif task.state == "scheduled":
            if self._is_at_limit(task):
                return False
            self._start(task)
        else:
            parents = {task.dag_run.tasks[each].state for each in task.task.upstream_task_ids}
            if parents & FAILED_STATES:
                task.state, task.end_date = "upstream_failed", self.now()
            elif parents <= {"success"}:
                task.state, task.try_number = "scheduled", task.try_number + 1
            else:
                return False
        return True

    def _is_at_limit(self, task):
        limit = task.task.max_active_tis_per_dag
        states = (each.state for each in _tasks_in(self._runs_of(task.dag_id), task.task_id))
        return limit and sum(state in ("running", "deferred") for state in states) >= limit

    def _look(self, task):
        task.attempt = task.attempt.after(look(task.attempt.targets), self.now())
        task.xcom_push(XCOM_KEY, task.attempt.results.to_json())
        task.state = "scheduled" if task.attempt.is_over else "deferred"
        return task.attempt.is_over

    def _start(self, task):
        event, task.attempt = task.attempt and task.attempt.to_json(), None
        task._ti_context_from_server = SimpleNamespace(xcom_keys_to_clear=[])
        if event is None:
            task._ti_context_from_server.xcom_keys_to_clear, task.xcoms = list(task.xcoms), {}
            task.start_date, task.end_date, task.error = self.now(), None, ""
        task.state, task.worker = "running", greenlet(lambda: self._work(task, event))

    def _work(self, task, event):
        operator, context = task.task, {"ti": task, "dag_run": task.dag_run}
        try:
            if hasattr(operator, "dwdeps"):
                self._run_node(operator, context, event)
            elif event:
                operator.execute_complete(context, event)
            else:
                operator.execute(context)
        except TaskDeferred as deferred:
            task.state, task.attempt = "deferred", WaitAttempt.from_json(deferred.trigger.check)
        except (AirflowException, AirflowFailException, StatementError) as error:
            task.state, task.end_date, task.error = "failed", self.now(), str(error)
        else:
            task.state, task.end_date = "success", self.now()

    def _run_node(self, operator, context, event):
        others = OtherRuns(operator.dwdeps.node, context)
        if carry_over(operator, operator.dwdeps.node, context, others.moves):
            return
        node_task._before_running(operator, others, event)
        with node_task._at_work(operator, context):
            self._send_sql(operator.dwdeps, context)

    def _send_sql(self, node_context, context):
        node = node_context.node
        at = scheduled_time(node, context)
        calls = calls_at(node, node_context.workflow, at, fill_parameters(node, at))
        for call in calls.calls:
            # The renames of a swap are one step, as they are in a transaction or in MySQL.
            may_break = call is calls.calls[0] or "RENAME" not in call.sql
            if may_break:
                getcurrent().parent.switch()
            try:
                is_unlucky = may_break and self.random.random() < self.failure_rate
                if (node.name, at) in self.failing or is_unlucky:
                    raise ConnectionError("the connection was lost")
                self.warehouse.execute(call.sql)
            except Exception as error:
                raise StatementError(calls, call, error) from error
        getcurrent().parent.switch()

    def _stand_in_for_airflow(self, monkeypatch):
        api, patch = _ExecutionApi(self), monkeypatch.setattr
        patch(task_runner, "SUPERVISOR_COMMS", api, raising=False)
        patch(execution_api, "Api", api)
        patch(execution_api, "XCom", api)
        patch(execution_api, "has_other_listeners", bool)
        patch(holds, "_real_failures", lambda minute: set())
        patch(sqlalchemy.orm, "object_session", id)
        patch(compat, "xcoms_of_all_tries", lambda _, t, k: [*filter(None, [t.xcoms.get(k)])])
        patch(plan_writer, "store_xcoms", _store_xcoms)
        for module in (compat, plan_writer):
            patch(module, "try_after_clear", lambda task: task.try_number + 1)
        clock = SimpleNamespace(now=self.now, fromisoformat=datetime.fromisoformat)
        for name, module in list(sys.modules.items()):
            is_ours = name.startswith(("airflow_dwdeps.runtime.", "airflow_dwdeps.waiting."))
            if is_ours and hasattr(module, "datetime"):
                patch(module, "datetime", clock)


def _tasks_in(runs, task_id):
    return (run.tasks[task_id] for run in runs if task_id in run.tasks)


def _store_xcoms(session, run, key, values):
    for task, value in values.items():
        task.xcom_push(key, value)


class _ExecutionApi:
    """Answers what `waiting/execution_api.py` asks."""

    def __init__(self, airflow):
        self._airflow = airflow

    def get_task_states(self, dag_id, task_ids=None, run_ids=None, logical_dates=None):
        states = {
            run.run_id: {i: t.state for i, t in run.tasks.items() if i in (task_ids or [i])}
            for run in self._runs(dag_id, run_ids)
            if not logical_dates or run.logical_date in logical_dates
        }
        return {run_id: tasks for run_id, tasks in states.items() if tasks}

    def get_ti_count(self, dag_id, task_ids, states):
        tasks = (task for each in task_ids for task in _tasks_in(self._runs(dag_id), each))
        return sum((task.state or "null") in states for task in tasks)

    def get_dr_count(self, dag_id, run_ids=None, states=None):
        return sum(not states or run.state in states for run in self._runs(dag_id, run_ids))

    def get_dagrun_state(self, dag_id, run_id):
        return self._runs(dag_id, [run_id])[0].state

    def get_dag(self, dag_id):
        return SimpleNamespace(is_paused=False, next_dagrun=self._airflow.next_runs[dag_id])

    def set(self, key, value, *, dag_id, task_id, run_id, map_index):
        self._runs(dag_id, [run_id])[0].tasks[task_id].xcom_push(key, value)

    def delete(self, key, *, dag_id, task_id, run_id, map_index):
        self._runs(dag_id, [run_id])[0].tasks[task_id].xcoms.pop(key, None)

    def send(self, request):
        return getattr(self, f"_answer_{request.type}")(request)

    def _answer_GetXCom(self, request):
        (own,) = runs = self._runs(request.dag_id, [request.run_id])
        if request.include_prior_dates:
            runs = [r for r in self._runs(own.dag_id) if r.logical_date <= own.logical_date]
        values = (task.xcoms.get(request.key) for task in _tasks_in(runs[::-1], request.task_id))
        value = next((each for each in values if each is not None), None)
        return comms.XComResult.model_construct(key=request.key, value=value)

    def _answer_GetVariable(self, request):
        self._maybe_pause()
        if value := self._airflow.variables.get(request.key):
            return comms.VariableResult(key=request.key, value=value)
        return comms.ErrorResponse(error=ErrorType.VARIABLE_NOT_FOUND)

    def _answer_PutVariable(self, request):
        self._maybe_pause()
        self._airflow.variables[request.key] = request.value

    def _answer_GetDagRun(self, request):
        return self._runs(request.dag_id, [request.run_id])[0]

    def _answer_GetPreviousDagRun(self, request):
        run = next(self._before(request), None)
        return comms.PreviousDagRunResult.model_construct(dag_run=run)

    def _answer_GetPreviousTI(self, request):
        tasks = _tasks_in(self._before(request), request.task_id)
        task = next((each for each in tasks if request.state in (None, each.state)), None)
        return comms.PreviousTIResult.model_construct(task_instance=task)

    def _before(self, request):
        assert getcurrent().parent, "A trigger gets no answer to this."
        runs = reversed(self._runs(request.dag_id))
        return (
            r for r in runs if not request.logical_date or r.logical_date < request.logical_date
        )

    def _runs(self, dag_id, run_ids=None):
        self._maybe_pause()
        return [r for r in self._airflow._runs_of(dag_id) if not run_ids or r.run_id in run_ids]

    def _maybe_pause(self):
        if getcurrent().parent and self._airflow.random.random() < self._airflow.pause_rate:
            getcurrent().parent.switch()


class _Snapshot(MemoryDatabase):
    """What the API server reads in one request."""

    def __init__(self, airflow):
        super().__init__()
        self._airflow, self.stored_dismissals = airflow, airflow.dismissals
        for pk, run in enumerate(airflow.runs.values()):
            ids, times = (run.dag_id, run.run_id, run.run_type), (run.logical_date, run.run_after)
            self.stored_runs[pk] = Run(
                *(pk, *ids, run.state, *times, run.created_at),
                conf=RunConf.of(run.run_id, run.conf),
                backfill=run.backfill and _described(run.backfill),
                earlier_tries=earlier_tries(run.run_id, run.conf),
            )
            self.stored_tasks[pk] = {task_id: _state_of(t) for task_id, t in run.tasks.items()}
            self.with_earlier_tries |= {
                (pk, task_id)
                for task_id, task in run.tasks.items()
                if (task.was_cleared and task.try_number > 1) or LACKED_DAY_KEY in task.xcoms
            }

    def runs(self, dag_ids):
        runs = (run for run in self.stored_runs.values() if run.dag_id in dag_ids)
        return sorted(runs, key=lambda run: run.run_after)

    def active_run_dag_ids(self):
        return {run.dag_id for run in self._airflow.open_runs}

    def shared_backfills(self):
        return {dag_id: _described(each) for dag_id, each in self._airflow.backfills.items()}

    def last_writes(self):
        variables = self._airflow.variables.items()
        return {k: parse_last_write(v) for k, v in variables if k.startswith(VARIABLE_PREFIX)}


def _described(backfill):
    return Backfill(id(backfill), False, False, backfill.max_active_runs)


def _state_of(task):
    return TaskState(
        task.state or "none",
        task.try_number,
        task.start_date,
        task.end_date,
        max_tries=task.max_tries,
        record=parse_record(task.xcoms.get(RECORD_KEY)),
        mark=task.xcoms.get(MARK_KEY),
        state_before_removal=task.xcoms.get(REMOVED_KEY, {}).get("state"),
        results=parse_results(task.xcoms.get(XCOM_KEY)),
    )


class _MemoryPlanWriter(plan_writer.PlanWriter):
    """The product's writer, with each of its queries replaced."""

    def __init__(self, airflow, plan):
        super().__init__(SimpleNamespace(flush=bool), plan, "plan")
        self._airflow, self._now = airflow, airflow.now()

    def _create(self, change):
        return self._airflow.create_run(change.dag_id, change.time, change.run_id, "backfill")

    def _reopen(self, change):
        run = self._airflow.runs[change.dag_id, change.run_id]
        if change.clear:
            self._airflow.clear(run, sorted(change.clear))
        return run

    def _backfill(self, dag_id, backfill_id):
        backfill = self._airflow.backfills.setdefault(dag_id, SimpleNamespace(max_active_runs=1))
        backfill.max_active_runs = max(backfill.max_active_runs, self._plan.slots[dag_id])
        return backfill

    def _move(self, run, backfill):
        run.backfill, run.run_type = backfill, "backfill"

    def _audit(self, run, change):
        pass

    def _tasks(self, run, task_ids):
        return [run.tasks[each] for each in sorted(task_ids) if each in run.tasks]

    def _end(self, run, task_ids, state, **values):
        for task in self._tasks(run, task_ids):
            task.state, task.end_date, task.attempt, task.worker = state, self._now, None, None
            task.start_date = values.get("start_date", task.start_date)
            task.try_number = max(task.try_number, "try_number" in values)
