"""The queries behind `operations.state.database.Database`, which says what each one returns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

from airflow.jobs.job import most_recent_job
from airflow.models.backfill import Backfill as BackfillModel
from airflow.models.dag import DagModel
from airflow.models.dag_version import DagVersion
from airflow.models.dagrun import DagRun
from airflow.models.pool import Pool
from airflow.models.serialized_dag import SerializedDagModel
from airflow.models.taskinstance import TaskInstance
from airflow.models.variable import Variable
from airflow.models.xcom import XComModel
from sqlalchemy import and_, case, func, or_, select, text
from sqlalchemy.orm import Session, aliased

from airflow_dwdeps.airflow_db import dags
from airflow_dwdeps.airflow_db.compat import IS_EARLIER_TRY, EarlierTry, from_xcom, of_earlier_tries
from airflow_dwdeps.airflow_db.confs import plan_confs
from airflow_dwdeps.airflow_db.dismissals import read_dismissals
from airflow_dwdeps.airflow_db.sql import among
from airflow_dwdeps.model.dismissals import Dismissal
from airflow_dwdeps.model.instances import TaskKey
from airflow_dwdeps.model.records import (
    AUDITED_KEY,
    LACKED_DAY_KEY,
    MANUAL_TRY_KEY,
    MARK_KEY,
    OVERWRITTEN_KEY,
    RECORD_KEY,
    REMOVED_KEY,
    parse_record,
)
from airflow_dwdeps.model.repeats import EarlierTries, earlier_tries
from airflow_dwdeps.model.results import XCOM_KEY, Results, parse_results
from airflow_dwdeps.model.run_setting import tasks_that_ran
from airflow_dwdeps.model.states import ACTIVE_RUN_STATES
from airflow_dwdeps.model.whole_tables import VARIABLE_PREFIX, LastWrite, parse_last_write
from airflow_dwdeps.operations.state.dag_summary import Dag
from airflow_dwdeps.operations.state.database import (
    Health,
    Heartbeat,
    Presence,
    TryRow,
    WantedTasks,
)
from airflow_dwdeps.operations.state.runs import Backfill, Run, TaskState

# SQLite allows an expression to be 1,000 terms deep.
_TERMS_PER_QUERY = 300
# A longer list of task ids takes more time to plan than it saves.
_MAX_TASK_IDS = 2000
# A task has these XComs only if something has happened to it.
_EVENT_KEYS = (MARK_KEY, AUDITED_KEY, OVERWRITTEN_KEY, LACKED_DAY_KEY, MANUAL_TRY_KEY)


class Reader:
    def __init__(self, session: Session) -> None:
        self.session = session
        # The runs that have been read, by primary key.
        self._runs: dict[int, Run] = {}

    def runs(self, dag_ids: Collection[str], *, newest_only: bool = False) -> Iterator[Run]:
        run, backfill = DagRun, BackfillModel
        is_wanted = run.id.in_(_newest_runs(dag_ids)) if newest_only else among(run.dag_id, dag_ids)
        query = (
            select(run.id, run.dag_id, run.run_id, run.run_type, run.state, run.logical_date)
            .add_columns(run.run_after, run.created_at, run.created_dag_version_id, run.conf)
            .add_columns(run.backfill_id, backfill.is_paused, backfill.completed_at)
            .add_columns(backfill.max_active_runs)
            .outerjoin(backfill, backfill.id == run.backfill_id)
            .where(is_wanted)
            .order_by(run.run_after, run.id)
        )
        rows = self.session.execute(query).all()
        confs = plan_confs(self.session, [row for row in rows if row.conf])
        for *columns, conf, backfill_id, is_paused, ended, slots in rows:
            found = Run(*columns)
            if conf:
                found.conf = confs[found.pk]
                ran = dict.fromkeys(
                    tasks_that_ran(found.run_id, conf), EarlierTries(found.run_after)
                )
                found.earlier_tries = ran | earlier_tries(found.run_id, conf)
            if backfill_id:
                found.backfill = Backfill(backfill_id, bool(is_paused), ended is not None, slots)
            self._runs[found.pk] = found
            yield found

    def active_run_dag_ids(self) -> set[str]:
        query = select(DagRun.dag_id).where(DagRun.state.in_(ACTIVE_RUN_STATES))
        return set(self.session.scalars(query))

    def tasks(self, wanted: WantedTasks) -> Iterator[tuple[int, str, TaskState]]:
        ti = TaskInstance
        query = _with_runs(ti).add_columns(func.coalesce(ti.state, "none"), ti.try_number)
        query = query.add_columns(ti.start_date, ti.end_date, ti.map_index, ti.max_tries)
        query = query.add_columns(ti.pool, ti.pool_slots, ti.dag_version_id)
        found = {}
        for pk, task_id, *columns in self._rows(query, ti, DagRun.id, wanted):
            task = TaskState(*columns)
            found[pk, task_id, task.map_index] = task
        # XComs are read apart, since PostgreSQL answers a join by reading all of them.
        keys = [RECORD_KEY, MARK_KEY, REMOVED_KEY, MANUAL_TRY_KEY]
        manual_tries = {}
        for pk, task_id, map_index, key, value in self._xcoms(keys, wanted):
            if (owner := found.get((pk, task_id, map_index))) is None:
                continue
            if key == RECORD_KEY:
                owner.record = parse_record(value)
            elif key == MARK_KEY:
                owner.mark = value
            elif key == REMOVED_KEY:
                owner.state_before_removal = value["state"] if owner.state == "removed" else None
            elif owner.state == "success" and isinstance(value, Mapping):
                manual_tries[self._runs[pk].dag_id, value["manual_run_id"], task_id] = owner, value
        for ids in self._deleted(manual_tries):
            owner, value = manual_tries[ids]
            owner.stand_for_deleted_try(value)
        return ((pk, task_id, task) for (pk, task_id, _), task in found.items())

    def results(self, wanted: WantedTasks) -> Iterator[tuple[int, str, int, Results]]:
        for pk, task_id, map_index, _, value in self._xcoms([XCOM_KEY], wanted):
            if results := parse_results(value):
                yield pk, task_id, map_index, results

    def presence(self, keys: Collection[TaskKey]) -> dict[TaskKey, Presence]:
        ti, time, of_dags = TaskInstance, DagRun.run_after, {dag_id for dag_id, _ in keys}
        # A backfill that reprocesses a scheduled run changes its type, but not its id.
        was_scheduled = or_(
            DagRun.run_type == "scheduled", DagRun.run_id.startswith("scheduled__", autoescape=True)
        )
        columns = func.count(DagRun.id.distinct()), func.min(time)
        runs = select(*columns, func.min(case((was_scheduled, time))), DagRun.dag_id)
        by_dag = self._search(runs.where(among(DagRun.dag_id, of_dags)).group_by(DagRun.dag_id))
        in_all = {dag_id: Presence(*rest) for *rest, dag_id in by_dag}
        # Most tasks are in all runs. An index is enough to show that, without a join.
        counts = select(ti.dag_id, ti.task_id, func.count(), func.max(ti.map_index))
        counts = counts.where(_is_one_of(ti, keys)).group_by(ti.dag_id, ti.task_id)
        found: dict[TaskKey, Presence] = {}
        others, wanted = [], set(keys)
        for dag_id, task_id, count, last_index in self.session.execute(counts).all():
            if last_index < 0 and dag_id in in_all and count == in_all[dag_id].runs:
                found[dag_id, task_id] = in_all[dag_id]
            elif (dag_id, task_id) in wanted:
                others.append((dag_id, task_id))
        if others:
            query = runs.add_columns(ti.task_id).join(ti, _is_run_of(ti))
            query = query.where(_is_one_of(ti, others)).group_by(DagRun.dag_id, ti.task_id)
            rows = self.session.execute(query)
            found |= {(dag_id, task_id): Presence(*rest) for *rest, dag_id, task_id in rows}
        return found

    def eventful_tasks(self, keys: Collection[TaskKey]) -> Iterator[tuple[int, str]]:
        ti, xcom = TaskInstance, XComModel
        tasks = _with_runs(ti).where(_is_one_of(ti, keys))
        # The range lets the database pass over all other keys inside its index.
        is_event = xcom.key.in_(_EVENT_KEYS), xcom.key.between(min(_EVENT_KEYS), max(_EVENT_KEYS))
        is_unusual = or_(ti.state.is_distinct_from("success"), ti.try_number != 1, IS_EARLIER_TRY)
        queries = [
            tasks.where(is_unusual).execution_options(include_all_attempts=True),
            # As a further OR, this would join every task ever run with its run.
            tasks.where(DagRun.clear_number > 0, ti.start_date >= DagRun.start_date),
            select(xcom.dag_run_id, xcom.task_id).where(*is_event, _is_one_of(xcom, keys)),
        ]
        if EarlierTry is not ti:
            queries.append(_with_runs(EarlierTry).where(_is_one_of(EarlierTry, keys)))
        for query in queries:
            yield from self.session.execute(query)

    def notable_records(
        self, fingerprints: Mapping[TaskKey, str], runs: Collection[int]
    ) -> Iterator[tuple[int, str, str, bool]]:
        def summary(record: Any) -> Any:
            outcome, lacked = record["outcome"].as_string(), record["without", 0, 0].as_string()
            flag = case((or_(outcome.is_not(None), lacked.is_not(None)), "+"), else_="-")
            return flag + func.coalesce(record["fingerprint"].as_string(), "")

        # Each use of it in the condition would look the record up again.
        ti, found = TaskInstance, from_xcom(RECORD_KEY, summary)
        usual = [f"{dag_id} {task_id} -{each}" for (dag_id, task_id), each in fingerprints.items()]
        query = _with_runs(ti).add_columns(found)
        query = query.where(_is_one_of(ti, fingerprints), self._in_runs(ti, runs))
        is_notable = ~among(ti.dag_id + " " + ti.task_id + " " + found, usual)
        for pk, task_id, each in self._search(query.where(is_notable)) if runs and usual else ():
            yield pk, task_id, each[1:], each[0] == "+"

    def tries(self, keys: Collection[TaskKey], since: datetime) -> Iterator[TryRow]:
        def tries_in(table: Any) -> Any:
            query = _with_runs(table).add_columns(table.state, table.end_date)
            return query.where(_is_one_of(table, keys), DagRun.logical_date >= since)

        xcom = XComModel
        marks = select(xcom.dag_run_id, xcom.task_id, xcom.value)
        marks = marks.where(_is_one_of(xcom, keys), xcom.key == MARK_KEY)
        mark_of = {(pk, task_id): mark for pk, task_id, mark in self.session.execute(marks)}
        for pk, task_id, state, end in self.session.execute(tries_in(TaskInstance)):
            # A task that is marked keeps the end of its last try.
            marked_at = TaskState(state, mark=mark_of.get((pk, task_id))).marked_at
            yield TryRow(pk, task_id, state, max(filter(None, (end, marked_at)), default=None))
        yield from map(TryRow._make, self.session.execute(of_earlier_tries(tries_in(EarlierTry))))

    def durations(
        self, keys: Collection[TaskKey], since: datetime
    ) -> Iterator[tuple[TaskKey, timedelta]]:
        ti = TaskInstance
        query = (
            select(ti.dag_id, ti.task_id, ti.duration)
            .where(_is_one_of(ti, keys), ti.state == "success", ti.end_date >= since)
            .where(ti.duration > 0, ti.try_number > 0)
            .order_by(ti.end_date.desc())
        )
        for dag_id, task_id, seconds in self.session.execute(query):
            yield (dag_id, task_id), timedelta(seconds=seconds or 0)

    def versions(self, dag_ids: Collection[str]) -> dict[str, dict[Any, datetime]]:
        query = (
            select(DagVersion.dag_id, DagVersion.id, DagVersion.created_at)
            .join(SerializedDagModel, SerializedDagModel.dag_version_id == DagVersion.id)
            .where(among(DagVersion.dag_id, dag_ids))
            .order_by(DagVersion.version_number)
        )
        found: defaultdict[str, dict[Any, datetime]] = defaultdict(dict)
        for dag_id, version_id, created_at in self.session.execute(query):
            found[dag_id][version_id] = created_at
        return found

    def earlier_dag(self, version_id: Any) -> Dag:
        return dags.earlier_dag(self.session, version_id)

    def dismissals(self) -> list[Dismissal]:
        return read_dismissals(self.session)

    def last_writes(self) -> dict[str, LastWrite]:
        query = select(Variable.key, Variable._val, Variable.is_encrypted)
        query = query.where(Variable.key.startswith(VARIABLE_PREFIX, autoescape=True))
        found = ((name, _last_write(*stored)) for name, *stored in self.session.execute(query))
        return {name: write for name, write in found if write}

    def health(self) -> Health:
        pools = {str(pool.pool): pool.slots for pool in self.session.scalars(select(Pool))}
        return Health(self._heartbeat("SchedulerJob"), self._heartbeat("TriggererJob"), pools)

    def release(self) -> None:
        self.session.commit()

    def _search(self, query: Any) -> Any:
        """Run a query on much of history. PostgreSQL would spend longer compiling such a one."""
        if self.session.get_bind().dialect.name == "postgresql":
            self.session.execute(text("SET LOCAL jit = off"))
        return self.session.execute(query)

    def _deleted(self, tasks: Collection[tuple[str, str, str]]) -> set[tuple[str, str, str]]:
        """Return those of these DAG, run and task ids that Airflow no longer has."""
        if not tasks:
            return set()
        columns = TaskInstance.dag_id, TaskInstance.run_id, TaskInstance.task_id
        query = select(*columns).where(*map(among, columns, map(set, zip(*tasks, strict=True))))
        return set(tasks).difference(map(tuple, self.session.execute(query)))

    def _heartbeat(self, job_type: str) -> Heartbeat:
        """Judge as Airflow's health check does."""
        job = most_recent_job(job_type, session=self.session)
        return Heartbeat(job.is_alive(), job.latest_heartbeat) if job else Heartbeat(False, None)

    def _xcoms(self, names: list[str], wanted: WantedTasks) -> Iterator[Any]:
        xcom = XComModel
        query = select(xcom.dag_run_id, xcom.task_id, xcom.map_index, xcom.key, xcom.value)
        return self._rows(query.where(xcom.key.in_(names)), xcom, xcom.dag_run_id, wanted)

    def _rows(self, query: Any, table: Any, run_pk: Any, wanted: WantedTasks) -> Iterator[Any]:
        """Run a query on a table for the wanted tasks. `run_pk` is its column for the run."""
        query, task_id = query.where(self._in_runs(table, wanted)), table.task_id
        runs_by_tasks = defaultdict(list)
        for pk, task_ids in wanted.items():
            runs_by_tasks[frozenset(task_ids or ())].append(pk)
        terms = [
            and_(among(run_pk, pks), among(task_id, task_ids)) if task_ids else among(run_pk, pks)
            for task_ids, pks in runs_by_tasks.items()
        ]
        for start in range(0, len(terms), _TERMS_PER_QUERY):
            batch = terms[start : start + _TERMS_PER_QUERY]
            yield from self.session.execute(query.where(or_(*batch))).all()

    def _in_runs(self, table: Any, run_pks: Collection[int]) -> Any:
        """Return a condition that an index serves, and that holds for at least these runs."""
        runs = [self._runs[pk] for pk in run_pks]
        dag_ids, run_ids = {run.dag_id for run in runs}, {run.run_id for run in runs}
        return and_(among(table.dag_id, dag_ids), among(table.run_id, run_ids))


def _newest_runs(dag_ids: Collection[str]) -> Any:
    run = aliased(DagRun)
    own = select(run.id).where(run.dag_id == DagModel.dag_id)
    newest = own.order_by(run.run_after.desc(), run.id.desc()).limit(1)
    return select(newest.scalar_subquery()).where(among(DagModel.dag_id, dag_ids))


# Each node may have one, and most are the same in the next request.
@lru_cache(maxsize=65536)
def _last_write(stored: str, is_encrypted: bool) -> LastWrite | None:
    variable = Variable()
    variable._val, variable.is_encrypted = stored, is_encrypted
    return parse_last_write(variable.val)


def _with_runs(table: Any) -> Any:
    """Select the run's primary key and the task id from a table of tries."""
    return select(DagRun.id, table.task_id).select_from(DagRun).join(table, _is_run_of(table))


def _is_run_of(table: Any) -> Any:
    return and_(table.dag_id == DagRun.dag_id, table.run_id == DagRun.run_id)


def _is_one_of(table: Any, keys: Collection[TaskKey]) -> Any:
    """Return a condition that holds for at least these tasks."""
    dag_ids, task_ids = {key[0] for key in keys}, {key[1] or "" for key in keys}
    if len(task_ids) > _MAX_TASK_IDS:
        return among(table.dag_id, dag_ids)
    return and_(among(table.dag_id, dag_ids), among(table.task_id, task_ids))
