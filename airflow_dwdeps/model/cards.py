"""Cards: what a task tells the API server about itself, as JSON in its `doc_json`.

The API server has no DAG files, and `doc_json` survives serialization. Cards are stored with
each DAG version, so `card_reader` must go on reading every version ever written. They are
made for each node on each parse, and equal input gives equal text.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import MISSING, fields
from typing import Any

import msgspec

from airflow_dwdeps.model.alert_setting import AlertSetting
from airflow_dwdeps.model.dependency import Dependency
from airflow_dwdeps.model.needs import Need
from airflow_dwdeps.model.node import NodeSpec
from airflow_dwdeps.model.project import Finding, Input, Node, Workflow
from airflow_dwdeps.model.stored import Stored

VERSION = 1
# Tells a card from a user's own `doc_json` without parsing it.
PREFIX = '{"dwdeps_card":'
# A folder of thousands of stray files must not swell a DAG.
_MAX_FINDINGS = 1000

# The fields of a node that have a default, with it.
_SETTINGS = {each.name: each.default for each in fields(NodeSpec) if each.default is not MISSING}


def _plain(value: Stored) -> Any:
    """`to_json` takes ten times as long, so it serves only where it leaves something out."""
    return value.to_json() if isinstance(value, AlertSetting) else msgspec.to_builtins(value)


_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False, default=_plain).encode


def node_card(node: Node, workflow: Workflow) -> str:
    """Describe a node. A workflow's own findings go into the card of its first node."""
    is_first = node.name == next(iter(workflow.nodes), None)
    findings = dict.fromkeys(node.findings + (workflow.findings if is_first else ()))
    check = node.check and _check(
        node.check.get("dependencies", ()),
        node.check.get("require", "all"),
        node.check.get("on_skipped", "wait"),
    )
    owner = node.args.get("owner")
    return _card(
        _settings(node),
        node={
            "name": node.id,
            "id": node.output_id,
            "project": node.project,
            "owner": owner if isinstance(owner, str) else None,
            "file": node.file,
            "kind": node.kind.value,
            "inputs": [_input(item) for item in node.inputs],
            "outputs": [[o.name, o.is_table, o.origin.value, o.file, o.line] for o in node.outputs],
        },
        check=check,
        timing=node.timing != workflow.timing and node.timing.to_json(),
        findings=_findings(findings),
    )


def wait_card(node: Node) -> str:
    """Describe the wait task in front of a node."""
    return _card(
        wait={
            "task_id": node.name,
            **node.timing.to_json(),
            "on_skipped": node.wait.on_skipped.value,
            "needs": [_need(need) for need in node.waits],
            **({"tables": node.external_tables} if node.external_tables else {}),
        }
    )


def check_card(dependencies: Sequence[Dependency], require: str, on_skipped: str = "wait") -> str:
    """Describe a `DependencyCheckSensor` of a hand-written DAG."""
    return _card(check=_check(dependencies, require, on_skipped))


def workflow_card(workflow: Workflow) -> str:
    """Describe the one failing task of a workflow that has findings but no nodes."""
    return _card(findings=_findings(workflow.findings))


def with_project_findings(card: str, findings: Sequence[Finding]) -> str:
    """Add to a card the findings that belong to no workflow, and so have no task of their own."""
    return _encode(json.loads(card) | {"project_findings": _findings(findings[:_MAX_FINDINGS])})


def _settings(node: NodeSpec) -> dict[str, Any]:
    values = ((name, getattr(node, name), default) for name, default in _SETTINGS.items())
    return {name: value for name, value, default in values if value != default}


def _card(settings: Mapping[str, Any] | None = None, **parts: object) -> str:
    present = {key: part for key, part in parts.items() if part}
    return _encode({"dwdeps_card": VERSION, **present, **(settings or {})})


def _check(dependencies: Sequence[Dependency], require: str, on_skipped: str) -> dict[str, Any]:
    items = [[item.dag_id, item.task_id, item.offset] for item in dependencies if item.is_fixed]
    late = len(items) < len(dependencies)
    return {"items": items, "late": late, "require": require, "on_skipped": on_skipped}


def _findings(findings: Iterable[Finding]) -> list[list[Any]]:
    return [[f.code.value, f.severity, f.file, f.line, f.message] for f in findings]


def _input(item: Input) -> list[Any]:
    producers = [[need.upstream, need.dag_id, need.task_id, str(need.rule)] for need in item.needs]
    place = item.origin.value, item.file, item.line
    return [item.name, *place, item.external, producers, *filter(None, [item.suspects])]


def _need(need: Need) -> list[Any]:
    schedule, _, run_schedule = need.timing
    return [
        need.upstream,
        need.dag_id,
        need.task_id,
        need.rule.to_json(),
        schedule and schedule.to_json(),
        need.sequential,
        *([run_schedule.to_json()] if run_schedule else []),
    ]
