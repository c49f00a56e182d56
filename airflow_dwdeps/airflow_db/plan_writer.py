"""Carry out a plan in Airflow's database.

All of it happens in the request's one transaction, so the scheduler sees the whole plan or nothing
of it. From then on Airflow and the tasks carry it, and nobody has to stay connected. Airflow's REST
API cannot do this: it clears one run at a time, and creates no run with only some of its tasks.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import datetime, timezone
from functools import cache
from typing import Any

from airflow.models.backfill import Backfill, BackfillDagRun
from airflow.models.dag_version import DagVersion
from airflow.models.dagbag import DBDagBag
from airflow.models.dagrun import DagRun
from airflow.models.log import Log
from airflow.models.taskinstance import TaskInstance
from airflow.utils.state import DagRunState
from airflow.utils.types import DagRunTriggeredByType, DagRunType
from sqlalchemy import case, delete, select, update
from sqlalchemy.orm import Session

from airflow_dwdeps.airflow_db.compat import clear_tasks, store_xcoms, try_after_clear
from airflow_dwdeps.airflow_db.confs import EVENT_PREFIX, SHARED_BACKFILL_CONF
from airflow_dwdeps.airflow_db.sql import among
from airflow_dwdeps.model.moves import CARRIED_OVER
from airflow_dwdeps.model.records import MARK_KEY, RECORD_KEY, MarkKind, Outcome, Record, mark_json
from airflow_dwdeps.model.repeats import EarlierTries, with_earlier_tries
from airflow_dwdeps.model.results import XCOM_KEY, Results, Verdict
from airflow_dwdeps.model.run_conf import Override, Restored, RunConf
from airflow_dwdeps.operations.plans.objections import is_running
from airflow_dwdeps.operations.plans.plan import Plan, Refused, RunChange

_NOTE_LENGTH = 1000
_OVERRIDDEN = "Overridden by "


class PlanWriter:
    def __init__(self, session: Session, plan: Plan, plan_id: str) -> None:
        self._session, self._plan, self._id = session, plan, plan_id
        self._by, self._now = plan.actor.name, datetime.now(timezone.utc)
        self._title = f"dwdeps {plan.request.command} by {self._by} (plan {plan_id})"
        bag = DBDagBag()
        self._dag = cache(lambda dag_id: bag.get_latest_version_of_dag(dag_id, session=session))

    def write(self, shared: Mapping[str, int]) -> None:
        """`shared` has the id of each DAG's backfill for plans, where it has one already."""
        backfills = {each: self._backfill(each, shared.get(each)) for each in self._plan.slots}
        for change in self._plan.changes:
            run = self._reopen(change) if change.run else self._create(change)
            if change.in_backfill:
                self._move(run, backfills[run.dag_id])
            self._accept(run, change)
            self._leave_out(run, change)
            self._skip(run, change)
            self._carry_over(run, change)
            self._update_conf(run, change)
            self._audit(run, change)
            if run.state == "queued" and not change.tasks and _ends_all(change):
                # Starting it only to end it would take a slot, and call its DAG's callback.
                run.set_state("failed")
        for change in self._plan.reordered:
            self._update_conf(self._reopen(change), change)
        self._session.flush()

    def _create(self, change: RunChange) -> Any:
        dag: Any = self._dag(change.dag_id)
        interval = dag.timetable.infer_manual_data_interval(run_after=change.time)
        return dag.create_dagrun(
            run_id=change.run_id,
            logical_date=interval.start,
            data_interval=interval,
            run_after=change.time,
            run_type=DagRunType.BACKFILL_JOB,
            triggered_by=DagRunTriggeredByType.BACKFILL,
            triggering_user_name=self._by,
            state=DagRunState.QUEUED,
            note=f"Created by {self._title}. Tasks that it did not choose fail without running.",
            session=self._session,
        )

    def _reopen(self, change: RunChange) -> Any:
        """Clear the chosen tasks on the DAG's latest version, whose edges the plan has followed."""
        assert change.run is not None
        session = self._session
        # The scheduler leaves a locked run alone.
        query = select(DagRun).where(DagRun.id == change.run.pk).with_for_update(of=DagRun)
        run: Any = session.scalars(query).one()
        if not change.clear:
            return run
        # With `run_on_latest_version`, Airflow would deserialize the whole DAG for each task.
        # So the run moves to that version here, and the clear takes the run's.
        version: Any = DagVersion.get_latest_version(run.dag_id, session=session)
        run.dag, run.created_dag_version_id = self._dag(run.dag_id), version.id
        is_pinned = not run.dag.disable_bundle_versioning
        run.bundle_version = run.dag_model.bundle_version if is_pinned else None
        if not change.run.all_tasks().keys() >= change.dag.tasks.keys():
            run.verify_integrity(session=session, dag_version_id=version.id)
        clear_tasks(self._tasks(run, change.clear), session=session)
        cleared = update(TaskInstance).where(*_of(run, change.clear), TaskInstance.state.is_(None))
        session.execute(cleared.values(dag_version_id=version.id))
        run.verify_integrity(session=session, dag_version_id=version.id)
        return run

    def _backfill(self, dag_id: str, backfill_id: int | None) -> Any:
        """Return the DAG's backfill for plans, widened to this plan."""
        moved = (each for each in self._plan.changes if each.in_backfill and each.dag_id == dag_id)
        times = [each.time for each in moved if each.time]
        backfill: Any = backfill_id and self._session.get(Backfill, backfill_id)
        if backfill is None:
            backfill = Backfill(dag_id=dag_id, from_date=times[0], to_date=times[0])
            backfill.dag_run_conf, backfill.max_active_runs = SHARED_BACKFILL_CONF, 1
            backfill.triggering_user_name = self._by
            self._session.add(backfill)
        backfill.from_date = min([backfill.from_date, *times])
        backfill.to_date = max([backfill.to_date, *times])
        backfill.max_active_runs = max(backfill.max_active_runs, self._plan.slots[dag_id])
        self._session.flush()
        return backfill

    def _move(self, run: Any, backfill: Any) -> None:
        run.backfill_id, run.run_type = backfill.id, DagRunType.BACKFILL_JOB
        # With equal ordinals and no earlier decision, the scheduler starts the oldest run first.
        run.last_scheduling_decision = None
        self._session.execute(delete(BackfillDagRun).where(BackfillDagRun.dag_run_id == run.id))
        place = {"backfill_id": backfill.id, "dag_run_id": run.id, "sort_ordinal": 1}
        self._session.add(BackfillDagRun(logical_date=run.logical_date, **place))

    def _accept(self, run: Any, change: RunChange) -> None:
        """Their records stay, so that they still turn stale with the inputs that they have read."""
        for task in self._tasks(run, change.accepted):
            record = change.accepted[task.task_id]
            if (task.state, task.try_number) != ("failed", record.try_number):
                raise Refused(f"{change.dag.name_of(task.task_id)} has just changed", "Try again.")
            task.note = str(record.accepted)[:_NOTE_LENGTH]
            self._store(run, [task.task_id], RECORD_KEY, record.to_json())
            if run.state == "failed":
                # The scheduler then ends it anew, for those who wait for the whole run.
                run.set_state("queued")
        self._end(run, change.accepted, "success")

    def _leave_out(self, run: Any, change: RunChange) -> None:
        """Fail the tasks without starting them. Whoever clears one later simply runs it."""
        now, reason = self._now, f"Left out by {self._title}."
        record = Record(0, now, outcome=Outcome.LEFT_OUT, reason=reason)
        records = {
            task: replace(record, try_number=task.try_number, was_due=change.left_out[task.task_id])
            for task in self._tasks(run, change.left_out)
            # One that has started since the plan was made must not be killed half way.
            if task.state not in ("running", "restarting", "success")
        }
        store_xcoms(self._session, run, RECORD_KEY, {t: r.to_json() for t, r in records.items()})
        task_ids = {task.task_id for task in records}
        self._end(run, task_ids, "failed", start_date=now)
        self._hand_over_waits(run, change, task_ids, reason)

    def _carry_over(self, run: Any, change: RunChange) -> None:
        if not change.carried_over:
            return
        record = Record(1, self._now, outcome=Outcome.CARRIED_OVER, reason=CARRIED_OVER)
        self._end(run, change.carried_over, "success", start_date=self._now, try_number=1)
        self._store(run, change.carried_over, RECORD_KEY, record.to_json())
        self._hand_over_waits(run, change, change.carried_over, CARRIED_OVER)

    def _skip(self, run: Any, change: RunChange) -> None:
        """Skip nodes with their waits, as they would skip themselves outside their dates."""
        self._end(run, [*change.skipped, *_waits(change, change.skipped)], "skipped")

    def _hand_over_waits(
        self, run: Any, change: RunChange, task_ids: Iterable[str], reason: str
    ) -> None:
        """End the nodes' waits. When such a node starts, its own last check does the waiting."""
        now, waits = self._now, _waits(change, task_ids)
        # A successful wait that never started, or has no list, would be taken for an override.
        tries = case((TaskInstance.try_number == 0, 1), else_=TaskInstance.try_number)
        self._end(run, waits, "success", start_date=now, try_number=tries)
        message = f"{reason} The node's own task checks its inputs before it runs."
        results = Results(run.logical_date or now, None, (), Verdict.PASSED, message)
        self._store(run, waits, XCOM_KEY, results.to_json())
        if change.run:
            # A mark from before the wait was last cleared would excuse every input.
            self._store(run, waits, MARK_KEY, {})

    def _update_conf(self, run: Any, change: RunChange) -> None:
        conf = replace(change.run.conf) if change.run else RunConf()
        conf.is_partial |= bool(change.left_out)
        conf.planned = conf.planned | dict.fromkeys(change.tasks, self._plan.request.key)
        conf.turns = {t: times for t, times in (conf.turns | change.turns).items() if times}
        ended = conf.overrides.keys() & {*change.clear, *change.left_out}
        conf.overrides = {t: each for t, each in conf.overrides.items() if t not in ended}
        for task in self._tasks(run, ended - change.overrides.keys()):
            if (task.note or "").startswith(_OVERRIDDEN):
                task.task_instance_note = None
        for task_id, override in change.overrides.items():
            conf.overrides[task_id] = self._let_go_on(run, change, task_id, override)
        if change.clear:
            conf.fail_fast = (conf.fail_fast - change.clear) | change.fail_fast
            conf.clear_number = run.clear_number
        first = conf.readers_first | change.readers_first
        conf.readers_first = {t: readers for t, readers in first.items() if readers}
        conf.restored = {t: each for t, each in conf.restored.items() if t not in change.clear}
        for task in self._tasks(run, change.restored):
            conf.restored[task.task_id] = Restored(task.max_tries, change.restored[task.task_id])
        for task in self._tasks(run, change.again):
            number = try_after_clear(task)
            conf.again = conf.again | {task.task_id: number}
            tries = EarlierTries(first_to_write=number)
            run.conf = with_earlier_tries(run.run_id, run.conf, task.task_id, tries)
        run.conf = conf.added_to(run.run_id, run.conf)

    def _let_go_on(self, run: Any, change: RunChange, task_id: str, override: Override) -> Override:
        dag, note = change.dag, f"{_OVERRIDDEN}{override}"
        self._hand_over_waits(run, change, [task_id], f"{note.rstrip('.')}.")
        if dag.task(task_id).wait:
            self._pass_check(run, task_id, note)
            return override
        (task,) = self._tasks(run, [task_id])
        if task.state == "restarting":
            raise is_running(dag.name_of(task_id))
        task.note = note[:_NOTE_LENGTH]
        parents = self._tasks(run, dag.task(task_id).parents)
        unmet = (f"{run.dag_id}.{each.task_id}" for each in parents if each.state != "success")
        if any(override.covers(name) for name in unmet):
            # The scheduler would not start it before that parent has succeeded.
            task.task = self._dag(run.dag_id).get_task(task_id)  # type: ignore[union-attr]
            run.schedule_tis([task], session=self._session)
        return replace(override, max_tries=task.max_tries)

    def _pass_check(self, run: Any, task_id: str, note: str) -> None:
        """Waiting is all that a check does, so it is marked successful, as by Airflow's button."""
        self._end(run, [task_id], "success")
        self._store(run, [task_id], MARK_KEY, mark_json(MarkKind.SUCCESS, self._now))
        for task in self._tasks(run, [task_id]):
            task.note = note[:_NOTE_LENGTH]

    def _audit(self, run: Any, change: RunChange) -> None:
        """Add the run's entry to Airflow's audit log. `progress` finds the plan by these."""
        extra = {
            "plan": self._id,
            "nodes": self._plan.request.nodes,
            "excluded": self._plan.request.excluded,
            "reason": self._plan.request.reason,
            "tasks": sorted(change.tasks),
            "started": sorted(change.clear & change.tasks.keys()),
            "again": sorted(change.again),
            "created": change.run is None,
            "overrides": {task_id: each.to_json() for task_id, each in change.overrides.items()},
        }
        self._session.add(
            Log(
                event=EVENT_PREFIX + self._plan.request.command,
                owner=self._by,
                owner_display_name=self._by,
                extra=json.dumps(extra),
                dag_id=run.dag_id,
                run_id=run.run_id,
            )
        )

    def _tasks(self, run: Any, task_ids: Collection[str]) -> list[Any]:
        """Lock the tasks' rows, and return them as they are now."""
        if not task_ids:
            return []
        self._session.flush()
        query = select(TaskInstance).where(*_of(run, task_ids)).with_for_update(of=TaskInstance)
        return list(self._session.scalars(query.execution_options(populate_existing=True)))

    def _end(self, run: Any, task_ids: Collection[str], state: str, **values: Any) -> None:
        if task_ids:
            self._session.flush()
            values |= {"end_date": self._now, "trigger_id": None, "next_method": None}
            chosen = update(TaskInstance).where(*_of(run, task_ids)).values(state=state, **values)
            self._session.execute(chosen.execution_options(synchronize_session=False))

    def _store(self, run: Any, task_ids: Collection[str], key: str, value: object) -> None:
        store_xcoms(self._session, run, key, dict.fromkeys(self._tasks(run, task_ids), value))


def _ends_all(change: RunChange) -> bool:
    return set(change.unchosen()) <= change.left_out.keys()


def _waits(change: RunChange, task_ids: Iterable[str]) -> list[str]:
    return [change.dag.wait_ids[each] for each in task_ids if each in change.dag.wait_ids]


def _of(run: Any, task_ids: Iterable[str]) -> tuple[Any, ...]:
    """Return the conditions for these task instances of the run."""
    ti = TaskInstance
    return ti.dag_id == run.dag_id, ti.run_id == run.run_id, among(ti.task_id, task_ids)
