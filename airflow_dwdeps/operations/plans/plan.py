"""A plan as plain values, and what plans need of Airflow's database beyond its history."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, NamedTuple, Protocol

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.model.instances import Instance, TaskKey
from airflow_dwdeps.model.records import Record
from airflow_dwdeps.model.run_conf import Override
from airflow_dwdeps.model.run_ids import timed_run_ids
from airflow_dwdeps.model.states import FINISHED_STATES
from airflow_dwdeps.operations.state.dag_index import Address
from airflow_dwdeps.operations.state.dag_summary import Dag
from airflow_dwdeps.operations.state.runs import Backfill, Run
from airflow_dwdeps.operations.status.rule import Status

Command = Literal["backfill", "repair", "rerun", "override", "accept", "cancel"]


class Refused(DwdepsError):
    """The plan is understood, but is not carried out."""


class Actor(Protocol):
    """The person who asks for a plan."""

    @property
    def name(self) -> str: ...

    def may_clear(self, dag_id: str) -> bool: ...

    def may_create_runs(self, dag_id: str) -> bool: ...


@dataclass(frozen=True)
class PlanRequest:
    """What was asked for. Times are as typed, and count in each DAG's zone."""

    command: Command
    # Here and in `excluded`, a key without a task stands for all tasks of its DAG.
    nodes: tuple[TaskKey, ...] = ()
    first: str | None = None
    last: str | None = None
    upstream: bool = False
    downstream: bool = False
    trust: tuple[TaskKey, ...] = ()
    # The names of trusted tables from outside.
    trusted_tables: tuple[str, ...] = ()
    parallel: int = 1
    reason: str = ""
    # Whether a person vouches that what may not run twice can run again.
    again: bool = False
    # Whether a repair also runs what older code has made.
    outdated: bool = False
    excluded: tuple[TaskKey, ...] = ()

    def asks_for(self, key: TaskKey) -> bool:
        return _is_among(key, self.nodes) and not self.excludes(key)

    def excludes(self, key: TaskKey) -> bool:
        return _is_among(key, self.excluded)

    @property
    def key(self) -> str:
        """The same for the same command, so that repeating it can go on where it is."""
        asked = self.command, self.nodes, self.first, self.last, self.upstream, self.downstream
        return hashlib.sha256(repr(asked).encode()).hexdigest()[:12]


@dataclass(eq=False)
class RunChange:
    """What a plan does to one run."""

    dag: Dag
    # The time for which readers take this run. None for a manual run that they do not see.
    time: datetime | None
    # None if the plan creates it.
    run: Run | None
    # The tasks that will run, without their waits, each with its status now.
    tasks: dict[str, Status | None] = field(default_factory=dict)
    # The tasks to clear, with their waits. One that is on its way already is not among them.
    clear: set[str] = field(default_factory=set)
    # These are for the run's conf: see `RunConf`.
    overrides: dict[str, Override] = field(default_factory=dict)
    turns: dict[str, tuple[datetime, ...]] = field(default_factory=dict)
    fail_fast: set[str] = field(default_factory=set)
    readers_first: dict[str, tuple[Address, ...]] = field(default_factory=dict)
    # For each task that only puts its rows back: when those last changed.
    restored: dict[str, datetime] = field(default_factory=dict)
    again: set[str] = field(default_factory=set)
    # Tasks that failed an audit and now succeed without running again, each with its new record.
    accepted: dict[str, Record] = field(default_factory=dict)
    # Tasks that fail without running, each with whether it was to run until now.
    left_out: dict[str, bool] = field(default_factory=dict)
    # Tasks that nobody chose, and whose nodes have no instance in this run anyway.
    skipped: list[str] = field(default_factory=list)
    # Tasks that nobody chose, and whose instances have succeeded under an earlier name.
    carried_over: list[str] = field(default_factory=list)
    # Whether the run goes into the backfill that the plans on its DAG share.
    in_backfill: bool = False

    @property
    def dag_id(self) -> str:
        return self.dag.dag_id

    @property
    def run_id(self) -> str:
        if self.run:
            return self.run.run_id
        assert self.time is not None
        return timed_run_ids(self.time)[1]

    def instance(self, task_id: str) -> Instance:
        if self.run:
            return instance_in(self.dag, self.run, task_id)
        assert self.time is not None
        return Instance(self.dag_id, task_id, self.dag.timing_of(task_id).scheduled_time(self.time))

    def unchosen(self) -> list[str]:
        """Return the tasks, without waits, that the run would execute but nobody chose."""
        return [
            task_id
            for task_id, task in self.dag.tasks.items()
            if not (task.is_wait or task_id in self.tasks or task_id in self.clear)
            if task_id not in self.carried_over
            if not (self.run and self.run.state_of(task_id) in FINISHED_STATES)
        ]


@dataclass
class Plan:
    request: PlanRequest
    actor: Actor
    changes: list[RunChange] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    refusals: list[DwdepsError] = field(default_factory=list)
    # An order in which its instances can run.
    order: list[Instance] = field(default_factory=list)
    # Why each of its instances is in it.
    reasons: dict[Instance, str] = field(default_factory=dict)
    # By dag_id: how many runs the shared backfill must allow at once.
    slots: dict[str, int] = field(default_factory=dict)
    # Runs of earlier plans on the same DAGs, in which only the turns change.
    reordered: list[RunChange] = field(default_factory=list)

    def warn(self, text: str) -> None:
        self.warnings.append(text)

    def refuse(self, cause: str, fix: str = "") -> None:
        if not any(each.cause == cause for each in self.refusals):
            self.refusals.append(Refused(cause, fix))

    def instances(self) -> dict[Instance, RunChange]:
        return {each.instance(task_id): each for each in self.changes for task_id in each.tasks}


class AuditEntry(NamedTuple):
    """What Airflow's audit log says that a plan did to one run."""

    plan_id: str
    command: Command
    nodes: tuple[TaskKey, ...]
    by: str
    at: datetime
    reason: str
    dag_id: str
    run_id: str
    created_run: bool
    tasks: list[str]
    # Those of the tasks that were not on their way already.
    started: list[str]


class PlanStore(Protocol):
    """`airflow_db/plan_store.py` implements it."""

    def shared_backfills(self) -> Mapping[str, Backfill]:
        """Return by dag_id the backfill that a plan has made, and that is still at work."""

    def refusing_backfills(self, dag_ids: Collection[str]) -> Collection[str]:
        """Return those of the DAGs whose `allowed_run_types` has no backfills."""

    def audit_entries(
        self, plan_ids: Collection[str] = (), *, since: datetime | None = None
    ) -> list[AuditEntry]:
        """Return the entries of these plans and their cancels, or all since then, oldest first."""

    def recent_plans(self, dag_ids: Collection[str], limit: int) -> list[str]:
        """Return the ids of the newest plans on these DAGs, then of older ones with open runs."""

    def write(self, plan: Plan, plan_id: str) -> None:
        """Make all changes and audit them, in one transaction."""


def _is_among(key: TaskKey, keys: Collection[TaskKey]) -> bool:
    return key in keys or (key[0], None) in keys


def instance_in(dag: Dag, run: Run, task_id: str) -> Instance:
    """A run without a scheduled time stands for its own start."""
    return Instance(dag.dag_id, task_id, dag.task_time(run, task_id) or run.run_after)
