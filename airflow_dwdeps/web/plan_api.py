"""The routes that preview, apply and follow plans and overrides. docs/api.md describes them."""

import secrets
from dataclasses import replace
from typing import Annotated, Literal, TypedDict

from airflow.api_fastapi.common.db.common import SessionDep
from airflow.api_fastapi.core_api.security import GetUserDep
from fastapi import APIRouter, Depends, HTTPException, Query
from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from airflow_dwdeps.airflow_db.dags import teams_of
from airflow_dwdeps.airflow_db.plan_store import AirflowPlanStore
from airflow_dwdeps.operations.context import RequestContext, existing_task, require_readable
from airflow_dwdeps.operations.plans.cancel import plan_cancel
from airflow_dwdeps.operations.plans.override import OverrideAnswer, plan_override
from airflow_dwdeps.operations.plans.plan import Actor, Plan, PlanRequest
from airflow_dwdeps.operations.plans.planner import apply, make_plan
from airflow_dwdeps.operations.plans.preview import PlanAnswer, preview
from airflow_dwdeps.operations.plans.progress import (
    PlansAnswer,
    ProgressAnswer,
    progress,
    recent_plans,
)
from airflow_dwdeps.web.answers import AnswerRoute
from airflow_dwdeps.web.permissions import UserPermissions
from airflow_dwdeps.web.request_context import AnyContext, sent_as_json
from airflow_dwdeps.web.views.catalogue import task_named, tasks_named

Text = Annotated[str, StringConstraints(min_length=1, max_length=600, pattern=r"^[^\x00]*$")]
Reason = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=600, pattern=r"^[^\x00]*$")
]
PlanId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{16}$")]


class PlanQuery(BaseModel):
    command: Literal["backfill", "repair", "rerun"]
    dag_id: Text | None = None
    task_id: Text | None = None
    # Further nodes or workflows, by name.
    node: list[Text] = Field(default=[], max_length=500)
    exclude: list[Text] = Field(default=[], max_length=100)
    first: Text | None = None
    last: Text | None = None
    upstream: bool = False
    downstream: bool = False
    trust: list[Text] = Field(default=[], max_length=100)
    parallel: int = Field(default=1, ge=1, le=64)
    again: bool = False
    outdated: bool = False


class CancelBody(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: PlanId
    reason: Reason = ""


class PlanBody(PlanQuery):
    model_config = ConfigDict(extra="forbid")

    id: PlanId
    reason: Reason = ""
    # The preview's digest. With it, a plan whose instances or warnings have changed is refused.
    digest: Text | None = None


class OverrideTarget(BaseModel):
    dag_id: Text
    task_id: Text
    at: Text | None = None
    run_id: Text | None = None


class OverrideQuery(OverrideTarget):
    input: list[Text] = Field([], max_length=100)


class OverrideBody(OverrideTarget):
    # Refuse unknown keys: a misspelt `inputs` would otherwise override all inputs.
    model_config = ConfigDict(extra="forbid")

    inputs: list[Text] = Field([], max_length=100)
    reason: Reason


class AppliedJson(TypedDict):
    id: str
    # False if the request found its work done already.
    applied: bool


class CancelAnswer(ProgressAnswer):
    applied: bool


def _actor(context: AnyContext, user: GetUserDep, session: SessionDep) -> Actor:
    return UserPermissions(user, teams_of(session, context.index.dags))


def _store(session: SessionDep) -> AirflowPlanStore:
    return AirflowPlanStore(session)


ActorDep = Annotated[Actor, Depends(_actor, scope="function")]
StoreDep = Annotated[AirflowPlanStore, Depends(_store, scope="function")]
router = APIRouter(prefix="/api", route_class=AnswerRoute)


@router.get("/plan")
def get_plan(
    context: AnyContext, store: StoreDep, actor: ActorDep, query: Annotated[PlanQuery, Query()]
) -> PlanAnswer:
    plan = make_plan(context, store, actor, _request(context, query))
    return preview(context, plan, new_plan_id())


@router.post("/plan", dependencies=[Depends(sent_as_json)])
def post_plan(
    context: AnyContext, store: StoreDep, actor: ActorDep, body: PlanBody
) -> PlanAnswer | AppliedJson:
    if body.again and not body.reason:
        raise HTTPException(
            400, "`again` needs a reason. Say what was done about the earlier rows."
        )
    request = replace(_request(context, body), reason=body.reason)
    store.wait_for_other_plans()
    if store.audit_entries([body.id]):
        return {"id": body.id, "applied": False}
    plan = make_plan(context, store, actor, request)
    answer = preview(context, plan, body.id)
    if body.digest not in (None, answer["digest"]):
        raise HTTPException(409, "The plan has changed since its preview. Preview it again.")
    answer["applied"] = apply(store, plan, body.id)
    return answer


@router.get("/progress")
def get_progress(
    context: AnyContext, store: StoreDep, plan_id: Annotated[PlanId, Query(alias="id")]
) -> ProgressAnswer:
    return progress(context, store, plan_id)


@router.get("/plans")
def get_plans(
    context: AnyContext, store: StoreDep, limit: Annotated[int, Query(ge=1, le=200)] = 20
) -> PlansAnswer:
    return recent_plans(context, store, limit)


@router.post("/plans/cancel", dependencies=[Depends(sent_as_json)])
def post_cancel(
    context: AnyContext, store: StoreDep, actor: ActorDep, body: CancelBody
) -> CancelAnswer:
    store.wait_for_other_plans()
    applied = apply(store, plan_cancel(context, store, actor, body.id, body.reason), body.id)
    # A copy of the context reads the runs anew.
    return {**progress(replace(context), store, body.id), "applied": applied}


@router.get("/override")
def get_override(
    context: AnyContext, store: StoreDep, actor: ActorDep, query: Annotated[OverrideQuery, Query()]
) -> OverrideAnswer:
    _, answer = _override(context, store, actor, query, query.input, "")
    return answer


@router.post("/override", dependencies=[Depends(sent_as_json)])
def post_override(
    context: AnyContext, store: StoreDep, actor: ActorDep, body: OverrideBody
) -> OverrideAnswer:
    if not body.reason:
        raise HTTPException(400, "Give a reason. It is kept for whoever reads this result later.")
    store.wait_for_other_plans()
    plan, answer = _override(context, store, actor, body, body.inputs, body.reason)
    answer["id"] = plan_id = new_plan_id()
    answer["applied"] = apply(store, plan, plan_id)
    return answer


def _request(context: RequestContext, query: PlanQuery) -> PlanRequest:
    if query.command != "repair" and not ((query.dag_id or query.node) and query.first):
        raise HTTPException(400, f"A {query.command} needs first, and dag_id or node.")
    nodes = set(tasks_named(context, query.node))
    if query.dag_id and query.task_id:
        nodes.add((query.dag_id, existing_task(context, query.dag_id, query.task_id).task_id))
    elif query.dag_id:
        require_readable(context, query.dag_id)
        if query.dag_id not in context.visible:
            raise HTTPException(404, f"Airflow has no DAG {query.dag_id}.")
        nodes.add((query.dag_id, None))
    elif query.task_id:
        raise HTTPException(400, "Give dag_id with task_id.")
    outside = {
        table.name
        for dag in (context.index.current_dags() if query.trust else ())
        for each in dag.tasks.values()
        for table in (each.wait.tables if each.wait else ())
    }
    typed = {name.strip() for name in query.trust}
    tables = {name for name in typed if name.lower() in outside}
    dags = {name for name in typed - tables if context.index.graph.reader_links((name, None))}
    trusted = [task_named(context, name) for name in sorted(typed - tables - dags)]
    keys = [(each.dag_id, each.task_id) for each in trusted]
    return PlanRequest(
        query.command,
        tuple(sorted(nodes, key=str)),
        query.first,
        query.last,
        query.upstream,
        query.downstream,
        (*keys, *(key for key in context.index.graph.tasks if key[0] in dags)),
        tuple(sorted(name.lower() for name in tables)),
        query.parallel,
        again=query.again,
        excluded=tuple(tasks_named(context, query.exclude)),
        outdated=query.outdated and query.command == "repair",
    )


def _override(
    context: RequestContext,
    store: AirflowPlanStore,
    actor: Actor,
    target: OverrideTarget,
    inputs: list[str],
    reason: str,
) -> tuple[Plan, OverrideAnswer]:
    if bool(target.at) == bool(target.run_id):
        raise HTTPException(400, "Give either at or run_id.")
    task = existing_task(context, target.dag_id, target.task_id)
    at, run_id = target.at, target.run_id
    return plan_override(
        context, store, actor, task, at=at, run_id=run_id, inputs=inputs, reason=reason
    )


def new_plan_id() -> str:
    return secrets.token_hex(8)
