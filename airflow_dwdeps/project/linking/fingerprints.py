"""A node's fingerprint: one digest of all that decides which rows it makes from its inputs."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from airflow_dwdeps.model.control import CONTROL_KEYS
from airflow_dwdeps.project.code_digests import digest_of, json_digest, script_digest
from airflow_dwdeps.project.linking.node_drafts import NodeDraft
from airflow_dwdeps.schedule.parameters import Parameters

# The arguments that say when, where and for whom a task runs, and not what it does.
_NOT_CODE = re.compile(
    r"owner|email.*|retr(?:ies|y_.*)|max_retry_delay|.*timeout|pool.*|queue|priority_weight"
    r"|weight_rule|max_active_tis_.*|task_concurrency|executor.*|resources|run_as_user|sla"
    r"|.*_callback|doc(?:_.*)?|task_display_name|map_index_template|inlets|outlets"
    r"|(?:start|end)_date|depends_on_past|ignore_first_depends_on_past|wait_for_.*|trigger_rule"
    r"|.*conn_id|do_xcom_push|show_return_value_in_logs|poke_interval|deferrable|params"
)


def fingerprint_of(draft: NodeDraft) -> str:
    """Add its settings to the draft's `code`, and return the digest of that.

    Return an empty text for a node that makes no data and decides nothing.
    """
    control = {key: draft.own[key] for key in CONTROL_KEYS if draft.own.get(key)}
    if not (draft.kind.runs_code or control):
        return ""
    values, parameters = draft.settings.values, draft.settings.parse_options.parameters
    dag_args = values.get("dag_args", {})
    args = {**(dag_args.get("default_args") or {}), **values.get("args", {})}
    settings = {key: value for key, value in args.items() if not _NOT_CODE.fullmatch(key)}
    parts = set(draft.code)
    if operator := (values if draft.files.sql else draft.own).get("operator"):
        parts.add(operator)
    if settings:
        parts.add(json_digest(settings, parameters))
    if control:
        parts.add(json_digest(control, parameters))
    known = [dag_args.get("user_defined_macros"), dag_args.get("params"), args.get("params")]
    if used := _used_by_jinja(known, f"{draft.sql} {settings}" if any(known) else ""):
        parts.add(json_digest(used, parameters))
    draft.code = sorted(parts)
    return digest_of(draft.code)


def script_code(text: str, path: str, parameters: Parameters) -> list[str]:
    """Return the digests of a script, and of the parameters that it names or takes by position."""
    words = set(re.findall(r"\w+", text))
    used = {
        name: f"${{{name}}}" for name, _ in parameters.values if name in words or name.isdigit()
    }
    return [script_digest(text, path), json_digest(used, parameters)]


def _used_by_jinja(mappings: list[Any], text: str) -> dict[str, Any]:
    """Return the entries whose names stand in a tag of the text."""
    names = set(re.findall(r"\w+", " ".join(re.findall(r"(?s)\{[{%].{0,2000}?[%}]\}", text))))
    entries = (entry for each in mappings if isinstance(each, Mapping) for entry in each.items())
    return {name: value for name, value in entries if name in names}
