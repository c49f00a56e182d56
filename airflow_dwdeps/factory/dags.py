"""One DAG for each workflow."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import pendulum
from airflow.sdk import DAG, BaseOperator, CronTriggerTimetable, get_parsing_context
from airflow.sdk.configuration import conf

from airflow_dwdeps.factory.callback_parse import dags_for_callbacks
from airflow_dwdeps.factory.serialization_check import try_dag
from airflow_dwdeps.factory.tasks import add_tasks
from airflow_dwdeps.factory.watcher_dag import WATCHER_PREFIX, watcher_dag, watcher_ids
from airflow_dwdeps.model.cards import with_project_findings
from airflow_dwdeps.model.companions import companion_tags
from airflow_dwdeps.model.environment import TAG_PREFIX, Environment
from airflow_dwdeps.model.project import Code, Finding, Project, Workflow
from airflow_dwdeps.project.environments import (
    chosen_environment,
    for_whole_project,
    project_in,
    workflow_in,
)
from airflow_dwdeps.project.loader import load_project, load_workflow, rare_collections
from airflow_dwdeps.runtime.arguments import for_airflow
from airflow_dwdeps.runtime.run_callbacks import for_real_failures
from airflow_dwdeps.schedule.cron import zone


def build_dags(path: str | PathLike[str], *, env: str | None = None) -> dict[str, DAG]:
    """Register the DAGs of the project at `path`, and return them by dag_id.

    A relative path counts from the calling file. When Airflow imports that file to start one
    task, only that task's DAG is built, and any other once the file asks for it by its id. The
    same holds for an import that only serves callbacks.

    `env`, or else `DWDEPS_ENV`, names one of the project's `environments` for all of its nodes.
    """
    caller = sys._getframe(1).f_globals.get("__file__")
    root = (Path(caller).parent if caller else Path.cwd()).absolute() / path
    environment = for_whole_project(chosen_environment(root, env), root)
    starting, task_id = get_parsing_context()
    wanted = [starting] if starting else dags_for_callbacks()
    project = None
    if wanted is not None:
        watchers = [dag_id for dag_id in wanted if dag_id.startswith(WATCHER_PREFIX)]
        others = (dag_id for dag_id in wanted if dag_id not in watchers)
        loaded = (load_workflow(root, each, task_id) for each in others)
        workflows = [workflow_in(environment, each) for each in loaded if each]
    else:
        project = project_in(environment, load_project(root, share_cache=True))
        workflows, watchers = list(project.workflows.values()), watcher_ids(project)
    dags = _Dags(root, environment)
    with rare_collections():
        dags.update((workflow.dag_id, build_dag(root, workflow)) for workflow in workflows)
    for dag in [*dags.values(), *map(watcher_dag, watchers)]:
        dag.fileloc = caller or dag.fileloc
        # Leaving this block is what registers a DAG with the file that Airflow is importing.
        with dag:
            pass
    if project and project.findings:
        _carry_project_findings(project, dags)
    return dags


def _carry_project_findings(project: Project, dags: Mapping[str, DAG]) -> None:
    """Put the findings about files outside every workflow on one card, for the pages to show."""
    placed = {finding for each in project.workflows.values() for finding in each.findings}
    placed |= {finding for each in project.nodes.values() for finding in each.findings}
    loose = [finding for finding in project.findings if finding not in placed]
    carrier = next((task for dag in dags.values() for task in dag.tasks), None)
    if loose and isinstance(carrier, BaseOperator) and carrier.doc_json:
        carrier.doc_json = with_project_findings(carrier.doc_json, loose)


class _Dags(dict[str, DAG]):
    """Builds a DAG on demand, so `dags["sales"]` also works while another DAG's task starts."""

    def __init__(self, root: Path, environment: Environment | None) -> None:
        self._root, self._environment = root, environment

    def __missing__(self, dag_id: str) -> DAG:
        if not (workflow := load_workflow(self._root, dag_id)):
            raise KeyError(dag_id)
        workflow = workflow_in(self._environment, workflow)
        return self.setdefault(dag_id, build_dag(self._root, workflow))


def build_dag(root: Path, workflow: Workflow) -> DAG:
    """Build the DAG without raising: an import error would stop every DAG of the file."""
    try:
        dag = _empty_dag(workflow)
    except Exception as error:
        message = f"Airflow refuses its dag_args: {error}. Correct or remove that argument."
        finding = Finding(Code.CONFIG_ERROR, workflow.file, 1, message)
        workflow = _with_errors(workflow, dict.fromkeys(workflow.nodes, finding))
        workflow = replace(workflow, dag_args={}, findings=(*workflow.findings, finding))
        dag = _empty_dag(workflow)
    if refused := add_tasks(dag, root, workflow):
        # An operator that raised has left itself half registered, so start again.
        workflow = _with_errors(workflow, refused)
        dag = _empty_dag(workflow)
        add_tasks(dag, root, workflow)
    # `check --dags` tells this project's DAGs from all others by this. Anyone can set a tag.
    vars(dag)["dwdeps_root"] = root
    return dag


def _with_errors(workflow: Workflow, errors: Mapping[str, Finding]) -> Workflow:
    nodes = {
        name: replace(node, findings=(*node.findings, errors[name])) if name in errors else node
        for name, node in workflow.nodes.items()
    }
    return replace(workflow, nodes=nodes)


def _empty_dag(workflow: Workflow) -> DAG:
    errors = [str(finding) for finding in workflow.findings if finding.severity == "error"]
    args: dict[str, Any] = for_airflow(workflow.dag_args)
    if "default_args" in args:
        args["default_args"] = for_airflow(args["default_args"])
    if callbacks := args.get("on_failure_callback"):
        args["on_failure_callback"] = list(map(for_real_failures, callbacks))
    tags = args.get("tags") or []
    args["tags"] = [*([tags] if isinstance(tags, str) else tags), "dwdeps"]
    args["tags"] += companion_tags(workflow.dag_id, workflow.companion_ids)
    if workflow.environment:
        args["tags"].append(TAG_PREFIX + workflow.environment)
    if errors or any(node.errors for node in workflow.nodes.values()):
        args["tags"].append("dwdeps-error")
    if workflow.description:
        args["description"] = workflow.description
    if errors:
        args["dag_display_name"] = f"{workflow.dag_id} (error in its settings)"
        args["description"] = "\n".join(errors)
    if workflow.run_slots > conf.getint("core", "max_active_runs_per_dag"):
        args.setdefault("max_active_runs", workflow.run_slots)
    if workflow.catchup is not None and workflow.schedule:
        args["catchup"] = workflow.catchup
    local = _pendulum_zone(workflow.timezone)

    def localized(moment: datetime | None) -> datetime | None:
        return moment and pendulum.instance(moment).in_timezone(local)

    # A plain cron string would follow `create_cron_data_intervals`, and shift logical dates.
    schedule = workflow.schedule
    timetable = CronTriggerTimetable(schedule.cron, timezone=local) if schedule else None
    dag = DAG(
        workflow.dag_id,
        schedule=timetable,
        start_date=localized(workflow.start_date),
        end_date=localized(workflow.end_date),
        **args,
    )
    dag.validate()
    if workflow.dag_args:
        try_dag(dag)
    return dag


def _pendulum_zone(name: str) -> pendulum.Timezone | pendulum.FixedTimezone:
    found = zone(name)
    if isinstance(found, ZoneInfo):
        return pendulum.timezone(found.key)
    offset = found.utcoffset(None)
    return pendulum.timezone(int(offset.total_seconds()) if offset else "UTC")
