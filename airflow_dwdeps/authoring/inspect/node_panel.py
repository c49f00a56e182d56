"""The rows of a node's table of inputs, and of its table of outputs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from airflow_dwdeps.authoring.editing import yaml_text
from airflow_dwdeps.authoring.editing.entries import FROZEN, names_of
from airflow_dwdeps.authoring.editing.files import Draft
from airflow_dwdeps.authoring.lookup import readers_of
from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.lineage.model import Origin
from airflow_dwdeps.model.needs import Need
from airflow_dwdeps.model.node import Output
from airflow_dwdeps.model.project import Code, Input, Node, Project
from airflow_dwdeps.model.run_setting import RunMode
from airflow_dwdeps.project.analysis.promises import promises_resting_on


def remarks(project: Project, node: Node) -> Iterator[str]:
    """Yield what sets a node apart from its workflow: its DAG, its dates, a hold or a dry run."""
    own, runs = node.timing.schedule, node.timing.run_schedule
    if node.dag_id != project.workflows[node.workflow].dag_id:
        yield f"Its schedule puts it in the companion DAG {node.dag_id}."
    if own and runs and own.first_run and node.timing.run_time(own.first_run) != runs.first_run:
        yield f"Its first instance is at {own.show(own.first_run)}."
    if own and runs and own.end and own.end != runs.end:
        yield f"Its last instance is at {own.show(own.at_or_before(own.end))}."
    if node.run.mode is not RunMode.NORMAL:
        yield node.run.sentence
    if node.promise:
        yield f"It is promised by {node.promise}."


def input_rows(project: Project, node: Node) -> list[dict[str, Any]]:
    """Return a row for each input and producer, and for each input that has no producer."""
    frozen = _frozen(project, node, "inputs")
    return [
        _input_row(project, each, need) | {"added": _added(each, frozen)} | _wait(node, each)
        for each in node.inputs
        for need in each.needs or [None]
    ]


def output_rows(project: Project, node: Node) -> list[dict[str, Any]]:
    frozen, resting_on = _frozen(project, node, "outputs"), promises_resting_on(project)
    has_promises = any(each.promise for each in project.nodes.values())
    rows = []
    for output in node.outputs:
        readers = readers_of(project, node, output.name)
        promises = set(resting_on(readers))
        if node.promise:
            promises.add(node.id)
        rows.append(
            {
                "output": output.name,
                "table": output.name if output.is_table else None,
                "write": node.write_of(output.name).kind.value if output.is_table else None,
                "readers": readers,
                **({"promises": sorted(promises)} if has_promises else {}),
                "added": _added(output, frozen),
            }
        )
    return rows


def _input_row(project: Project, entry: Input, need: Need | None) -> dict[str, Any]:
    maker = project.nodes.get(need.upstream) if need else None
    if maker:
        is_table = any(output.is_table for output in maker.outputs if output.name == entry.name)
    else:
        is_table = not need or entry.name != need.upstream
    return {
        "output": entry.name,
        "table": entry.name if is_table or entry.origin is Origin.PARSED else None,
        "external": entry.external,
        "node": need and need.upstream,
        "id": maker and maker.output_id,
        "project": (maker and maker.project) or None,
        "owner": maker and _owner(project, maker),
        "schedule": need and need.timing.schedule and need.timing.schedule.cron,
        "timezone": need and need.timing.schedule and need.timing.schedule.timezone,
        "mode": need and str(need.rule),
        **({"via": list(entry.via)} if entry.via else {}),
    }


def _wait(node: Node, entry: Input) -> dict[str, Any]:
    """Return how the node waits for a table from outside, if it does."""
    for table in node.external_tables:
        if entry.external and table.name == entry.name:
            wait = {table.rule: table.partition or table.ready, "conn_id": table.conn_id}
            return {"mode": table.rule, "wait": wait}
    return {}


def _owner(project: Project, node: Node) -> str | None:
    defaults = project.workflows[node.workflow].dag_args.get("default_args") or {}
    owner = node.args.get("owner") or defaults.get("owner")
    return None if owner is None else str(owner)


def _added(entry: Input | Output, frozen: set[str]) -> str:
    is_frozen = entry.origin is Origin.DECLARED and entry.name in frozen
    return "frozen" if is_frozen else entry.origin.value


def _frozen(project: Project, node: Node, key: str) -> set[str]:
    if node.settings_file and all(error.code is not Code.CONFIG_ERROR for error in node.errors):
        # If the file cannot be edited in place, `pin` cannot have written to it.
        with suppress(DwdepsError):
            items = yaml_text.items(Draft.open(project.root / node.settings_file).text, key)
            return {name for i in items if i.has_mark(FROZEN) for name in names_of(node, i)}
    return set()
