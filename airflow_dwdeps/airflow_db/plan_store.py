"""The queries behind `operations.plans.plan.PlanStore`, which says what each one does."""

from __future__ import annotations

import json
from collections.abc import Collection
from datetime import datetime
from typing import Any

from airflow.models.backfill import Backfill as BackfillModel
from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.models.log import Log
from sqlalchemy import and_, func, select
from sqlalchemy.orm import Session

from airflow_dwdeps.airflow_db.confs import EVENT_PREFIX, PLAN_EVENTS, SHARED_BACKFILL_CONF
from airflow_dwdeps.airflow_db.locks import lock_variable
from airflow_dwdeps.airflow_db.plan_writer import PlanWriter
from airflow_dwdeps.airflow_db.sql import among
from airflow_dwdeps.model.states import ACTIVE_RUN_STATES
from airflow_dwdeps.operations.plans.plan import AuditEntry, Plan
from airflow_dwdeps.operations.state.runs import Backfill

_IS_OURS = Log.event.in_(PLAN_EVENTS)
# An entry's JSON starts with the plan's id.
_PLAN_ID = func.substr(Log.extra, len('{"plan": "') + 1, 16)


class AirflowPlanStore:
    def __init__(self, session: Session) -> None:
        self._session = session

    def wait_for_other_plans(self) -> None:
        """Let plans be made and applied one after another. Call it before reading any run."""
        description = "airflow-dwdeps locks this while it applies a plan."
        lock_variable(self._session, "dwdeps_plans_lock", description)

    def shared_backfills(self) -> dict[str, Backfill]:
        unfinished = select(BackfillModel).where(BackfillModel.completed_at.is_(None))
        return {
            each.dag_id: Backfill(each.id, False, False, each.max_active_runs)
            for each in self._session.scalars(unfinished)
            if each.dag_run_conf == SHARED_BACKFILL_CONF and not each.is_paused
        }

    def refusing_backfills(self, dag_ids: Collection[str]) -> list[str]:
        query = select(DagModel.dag_id, DagModel.allowed_run_types)
        rows = self._session.execute(query.where(among(DagModel.dag_id, dag_ids)))
        return [dag_id for dag_id, types in rows if types is not None and "backfill" not in types]

    def audit_entries(
        self, plan_ids: Collection[str] = (), *, since: datetime | None = None
    ) -> list[AuditEntry]:
        query = select(Log.event, Log.owner, Log.dttm, Log.dag_id, Log.run_id, Log.extra)
        query = query.where(_IS_OURS, Log.dttm >= since if since else among(_PLAN_ID, plan_ids))
        return [_entry(row) for row in self._session.execute(query.order_by(Log.id))]

    def recent_plans(self, dag_ids: Collection[str], limit: int) -> list[str]:
        is_open = and_(
            DagRun.dag_id == Log.dag_id,
            DagRun.run_id == Log.run_id,
            DagRun.state.in_(ACTIVE_RUN_STATES),
        )
        entries = (
            select(_PLAN_ID.label("plan_id"), Log.id, DagRun.id.label("open_run"))
            .outerjoin_from(Log, DagRun, is_open)
            .where(_IS_OURS, among(Log.dag_id, dag_ids))
            .subquery()
        )
        query = select(entries.c.plan_id, func.count(entries.c.open_run))
        query = query.group_by(entries.c.plan_id).order_by(func.min(entries.c.id).desc())
        plans = enumerate(self._session.execute(query))
        return [plan_id for place, (plan_id, open_runs) in plans if place < limit or open_runs]

    def write(self, plan: Plan, plan_id: str) -> None:
        shared = {dag_id: each.id for dag_id, each in self.shared_backfills().items()}
        PlanWriter(self._session, plan, plan_id).write(shared)
        # Commit before the route answers, so that the client's next request sees the plan.
        self._session.commit()


def _entry(row: Any) -> AuditEntry:
    """Entries of earlier releases have one `node` or none, and may lack `reason` and `started`."""
    extra = json.loads(row.extra)
    reasons = (override["reason"] for override in extra["overrides"].values())
    return AuditEntry(
        plan_id=extra["plan"],
        command=row.event.removeprefix(EVENT_PREFIX),
        nodes=tuple(tuple(key) for key in extra.get("nodes", [extra.get("node")]) if key),
        by=row.owner,
        at=row.dttm,
        reason=extra.get("reason", next(reasons, "")),
        dag_id=row.dag_id,
        run_id=row.run_id,
        created_run=extra["created"],
        tasks=extra["tasks"],
        started=extra.get("started", extra["tasks"]),
    )
