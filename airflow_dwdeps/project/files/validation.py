"""From the bytes of a YAML file to a `Document`. Only a cache miss imports this module."""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.project.files import schema
from airflow_dwdeps.project.files.alerts_schema import Alerts
from airflow_dwdeps.project.files.audit_entries import AuditEntry, RowsKey
from airflow_dwdeps.project.files.documents import Document, Level, unreadable
from airflow_dwdeps.project.files.environments_schema import EnvironmentEntry
from airflow_dwdeps.project.files.external_entries import ExternalEntry
from airflow_dwdeps.project.files.possible_outputs import in_yaml
from airflow_dwdeps.project.files.yaml_reader import read_yaml
from airflow_dwdeps.schedule.durations import (
    DURATION_ARGUMENTS,
    SENSOR_DURATION_ARGUMENTS,
    parse_duration,
)

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

_FILES: dict[Level, type[BaseModel]] = {
    Level.PROJECT: schema.ProjectFile,
    Level.WORKFLOW: schema.WorkflowFile,
    Level.NODE: schema.NodeFile,
}
_PARTS: dict[str, type[BaseModel]] = {
    "wait": schema.Wait,
    "run": schema.RunKey,
    "accept": schema.Accept,
    "alerts": Alerts,
    "audits": AuditEntry,
    "rows": RowsKey,
    "inputs": schema.InputEntry,
    "outputs": schema.OutputEntry,
    "external": ExternalEntry,
    "check": schema.Check,
    "loop": schema.Loop,
    "dependencies": schema.CheckItem,
}
_EXPECTED = {
    "bool": "Write true or false.",
    "dict": "Write `key: value` pairs.",
    "model": "Write `key: value` pairs.",
    "list": "Write a list, as in [a, b].",
    "int": "Write a whole number.",
    "string": 'Write one value, or "" for empty text.',
}
_SET_BY_US = {
    "args": {
        "task_id": "The file's name is the task's id.",
        "dag": "The folder is the DAG.",
        "doc_json": "It holds the description that the pages show; use `doc_md`.",
        "start_date": "Set `start_date` at the top of the file.",
        "end_date": "Set `end_date` at the top of the file.",
    },
    "dag_args": {
        "dag_id": "Set `dag_id` at the top of workflow.yml.",
        **dict.fromkeys(
            ("schedule", "schedule_interval", "timetable"),
            "Set `schedule` at the top of workflow.yml.",
        ),
        **{
            key: f"Set `{key}` at the top of the file."
            for key in ("start_date", "end_date", "catchup", "timezone")
        },
    },
}
# A broken file keeps these, or its history would be out of sight, or stand under other days.
_KEPT_KEYS = {Level.PROJECT: ("timezone",), Level.WORKFLOW: ("name", "dag_id", "timezone")}
_Path = tuple[str | int, ...]


def validate(file: str, data: bytes, level: Level) -> Document:
    """Report every problem, and keep every key that has none."""
    try:
        raw, lines = read_yaml(data)
    except DwdepsError as error:
        broken = unreadable(file, error.line or 1, error.message, in_yaml(data))
        broken.values = _kept_values(data, _KEPT_KEYS.get(level, ()))
        return broken
    model = _FILES[level]
    found = list(_argument_problems(raw))
    try:
        values = _dump(model, raw)
    except ValidationError as error:
        found += [_explain(details, model) for details in error.errors()]
    if not found:
        return Document(file, values, lines)

    rejected = {str(path[0]) for path, _ in found}
    kept = {key: value for key, value in raw.items() if key not in rejected}
    # A workflow's other keys cannot be validated without its required one.
    required = {"schedule": None} if "schedule" in rejected and level is Level.WORKFLOW else {}
    values = {key: value for key, value in _dump(model, kept | required).items() if key in kept}
    # A misspelt key may have been meant as any key near it.
    near_keys = (get_close_matches(key.lower(), _keys(model)) for key in rejected)
    unreadable_keys = sorted(rejected.union(*near_keys))
    keys_without_outputs = set(_keys(model)) - {"outputs", "default_output"}
    may_hold_outputs = [raw[key] for key in sorted(rejected - keys_without_outputs)]
    possible_outputs = in_yaml(str(may_hold_outputs).encode())
    line_of = Document(file, {}, lines).line
    problems = sorted({(line_of(*path), message) for path, message in found})
    return Document(file, values, lines, problems, unreadable_keys, possible_outputs)


def _kept_values(data: bytes, keys: tuple[str, ...]) -> dict[str, Any]:
    """Read these keys, line by line, from a file that is no YAML as a whole."""
    values: dict[str, Any] = {}
    for line in data.removeprefix(BOM_UTF8).splitlines():
        if line.partition(b":")[0].rstrip().decode(errors="replace") in keys:
            with suppress(DwdepsError, ValidationError):
                values |= _dump(schema.WorkflowFile, read_yaml(line)[0] | {"schedule": None})
    return {key: value for key, value in values.items() if key in keys}


def _dump(model: type[BaseModel], raw: dict[str, Any]) -> dict[str, Any]:
    return model.model_validate(raw).model_dump(by_alias=True, exclude_unset=True)


def _keys(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def _explain(details: ErrorDetails, model: type[BaseModel]) -> tuple[_Path, str]:
    path = details["loc"]
    names = [part for part in path if isinstance(part, str)]
    kind, key = details["type"], ".".join(names)
    error = details.get("ctx", {}).get("error")
    if isinstance(error, DwdepsError):
        return path, f"{key}: {error.message}"
    if kind == "extra_forbidden" and names[0] == "environments":
        return path, _unknown_key(names[-1], EnvironmentEntry if names[1:] else model)
    if kind == "extra_forbidden":
        return path, _unknown_key(names[-1], _PARTS[names[-2]] if len(names) > 1 else model)
    if kind == "missing" and key == "schedule":
        fix = 'Add one such as `schedule: "0 2 * * *"`, or `schedule: null` for manual only.'
        return path, f"The key `schedule` is missing. {fix}"
    if kind == "missing":
        return path, f"The key `{names[-1]}` is missing in `{names[-2]}`. Add it."
    value = details["input"]
    shown = "empty" if value is None else f"{value!r:.60}"
    if kind == "literal_error":
        choices = re.findall(r"'(\w+)'", details["ctx"]["expected"])
        return path, f"{key} is {shown}. {_suggestion(str(value), choices)}"
    return path, f"{key} is {shown}. {_EXPECTED.get(kind.partition('_')[0], details['msg'] + '.')}"


def _unknown_key(key: str, model: type[BaseModel]) -> str:
    homes = [level.value for level, other in _FILES.items() if key in _keys(other)]
    if homes and model in _FILES.values():
        return f"The key `{key}` does not belong here. Move it to {' or '.join(homes)}."
    if key in ("retries", "retry_delay", "pool", "owner") and model in _FILES.values():
        return f"Unknown key `{key}`. Arguments of the operator go under `args`."
    return f"Unknown key `{key}`. {_suggestion(key, _keys(model))}"


def _suggestion(typed: str, choices: list[str]) -> str:
    close = get_close_matches(typed.lower(), choices, n=1)
    return f"Did you mean `{close[0]}`?" if close else f"Choose from {', '.join(sorted(choices))}."


def _argument_problems(raw: Mapping[str, Any]) -> Iterator[tuple[_Path, str]]:
    """Check the few arguments that the factory reads; Airflow checks the others."""
    # Without Airflow, only its name tells that an operator is a sensor.
    is_sensor = "sensor" in str(raw.get("operator")).lower()
    dag_args = raw.get("dag_args")
    defaults = dag_args.get("default_args") if isinstance(dag_args, dict) else None
    if defaults is not None and not isinstance(defaults, dict):
        yield ("dag_args", "default_args"), f"default_args is {defaults!r}. {_EXPECTED['dict']}"
    for path, arguments, refused in (
        (("args",), raw.get("args"), _SET_BY_US["args"]),
        (("dag_args",), dag_args, _SET_BY_US["dag_args"]),
        (("dag_args", "default_args"), defaults, _SET_BY_US["args"]),
    ):
        for key, value in arguments.items() if isinstance(arguments, dict) else ():
            name = ".".join((*path, key))
            if key in refused:
                yield (*path, key), f"{name} cannot be set here. {refused[key]}"
            elif key == "max_active_runs" and (type(value) is not int or value < 1):
                yield (*path, key), f"{name} is {value!r}. Write a whole number above 0, unquoted."
            elif (key in DURATION_ARGUMENTS and value is not None) or (
                is_sensor and key in SENSOR_DURATION_ARGUMENTS and isinstance(value, str)
            ):
                try:
                    parse_duration(value)
                except DwdepsError as error:
                    yield (*path, key), f"{name}: {error.message}"
