"""A root cause, and its kinds. The `*_causes.py` files give each a summary, advice and action.

Advice names no command or button: `Cause.then` gives it an action, which becomes either. That is
mostly a repair, since Airflow's Clear reaches no reader in another DAG, and no wait that timed out.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import Enum

from airflow_dwdeps.model.instances import TaskKey
from airflow_dwdeps.operations.diagnosis.actions import Action
from airflow_dwdeps.operations.state.dag_summary import Dag
from airflow_dwdeps.operations.state.runs import Run


class CauseKind(str, Enum):
    """The kinds, most severe first. Those listed before `HIDDEN` need a person to act."""

    STALLED = "stalled"
    CYCLE = "cycle"
    FAILED = "failed"
    NO_DAG = "no_dag"
    NO_TASK = "no_task"
    NEVER_SCHEDULED = "never_scheduled"
    PAUSED = "paused"
    NEVER_CREATED = "never_created"
    SKIPPED = "skipped"
    NEEDS_CLEARING = "needs_clearing"
    HOLD_OVER = "hold_over"
    LEFT_OUT = "left_out"
    CHANGED = "changed"
    HIDDEN = "hidden"
    HELD = "held"
    FORCED = "forced"
    EXTERNAL_TABLE = "external_table"
    RUNNING = "running"
    QUEUED = "queued"
    NOT_DUE = "not_due"

    @property
    def rank(self) -> int:
        return _RANKS[self]

    @property
    def needs_action(self) -> bool:
        return self.rank < CauseKind.HIDDEN.rank

    @property
    def is_lasting(self) -> bool:
        """Whether the cause will not go away by itself: it needs a person, or it is a hold."""
        return self.needs_action or self is CauseKind.HELD


_RANKS = {kind: rank for rank, kind in enumerate(CauseKind)}


@dataclass(frozen=True, slots=True)
class Cause:
    """A root cause. Two that differ only in their scheduled time are equal, and are shown once."""

    kind: CauseKind
    summary: str
    advice: str
    # None for a cause in Airflow itself.
    dag_id: str | None = None
    task_id: str | None = None
    run_id: str | None = None
    at: datetime | None = field(default=None, compare=False)
    # The task whose settings are wrong, if that is another task than the one named above. For
    # example, a check that waits for a misspelt DAG.
    at_fault: TaskKey | None = None
    action: Action | None = None

    def then(self, action: Action) -> Cause:
        return replace(self, action=action)

    def blaming(self, dag: Dag, task_id: str | None) -> Cause:
        return replace(self, at_fault=(dag.dag_id, task_id)) if task_id else self


def about(
    dag: Dag, run: Run, task_id: str | None, kind: CauseKind, what: str, advice: str
) -> Cause:
    """Return a cause in one task or run. Its summary is the name and `what`, such as "failed"."""
    name = dag.name_of(task_id) if task_id else f"The run of {dag.dag_id}"
    at = dag.task_time(run, task_id)
    return Cause(kind, f"{name} {what}", advice, dag.dag_id, task_id, run.run_id, at)
