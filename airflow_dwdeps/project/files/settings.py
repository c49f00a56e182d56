"""Settings as they pass from project to workflow to node."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from functools import cached_property
from itertools import takewhile
from typing import Any

from airflow_dwdeps.engines.template_problems import near_misses_in_value
from airflow_dwdeps.engines.values import late_names
from airflow_dwdeps.lineage.names import Namespace, unquote
from airflow_dwdeps.model.alert_setting import AlertSetting
from airflow_dwdeps.model.needs import Policy, WaitSettings
from airflow_dwdeps.model.project import Code, Finding
from airflow_dwdeps.model.promise import WARN_BEFORE, Promise
from airflow_dwdeps.model.run_setting import NORMAL_RUN, RunSetting
from airflow_dwdeps.project.files.documents import EVERYTHING, Document
from airflow_dwdeps.project.files.sql import ParseOptions
from airflow_dwdeps.schedule.parameters import ParameterError, Parameters
from airflow_dwdeps.schedule.zones import in_utc, resolve, zone

_NAME = re.compile(r'[\w.`"-]*').fullmatch
_MERGED = ("args", "parameters", "wait", "dag_args")


class Settings:
    """The nearest value of each key. Nodes with no YAML file share their workflow's."""

    def __init__(self, document: Document, above: Settings | None = None) -> None:
        self.document = document
        self._layers: tuple[Document, ...] = (document, *above._layers) if above else (document,)
        self.values: dict[str, Any] = _merged(above.values if above else {}, document.values)
        self._unreadable_keys = {key for layer in self._layers for key in layer.unreadable_keys}

    @property
    def is_broken(self) -> bool:
        return bool(self._unreadable_keys)

    @property
    def findings(self) -> list[Finding]:
        return [finding for layer in self._layers for finding in layer.findings]

    def is_unreadable(self, *keys: str) -> bool:
        """Tell whether one of these keys may lack its value because a file has an error."""
        return self.is_broken and not self._unreadable_keys.isdisjoint((EVERYTHING, *keys))

    def layer(self, *path: str | int) -> Document:
        """Return the file that sets the value at `path`, or else the nearest one."""
        wanted = ".".join(map(str, path))
        return next((each for each in self._layers if wanted in each.lines), self.document)

    def finding(self, message: str, *path: str | int, code: Code = Code.CONFIG_ERROR) -> Finding:
        return self.layer(*path).finding(message, *path, code=code)

    @cached_property
    def parse_options(self) -> ParseOptions:
        get = self.values.get
        macros = get("dag_args", {}).get("user_defined_macros")
        parameters = Parameters(
            get("parameter_style", "dataworks"),
            tuple(sorted(get("parameters", {}).items())),
            late=late_names(get("values", ()), get("loop")),
        )
        return ParseOptions(
            get("dialect"),
            Namespace(
                get("project"),
                get("database"),
                get("schema"),
                tuple(sorted(get("aliases", {}).items())),
                _constants(parameters, self.values),
                get("dialect"),
            ),
            tuple(get("temp_prefixes", ())),
            get("encoding", "utf-8"),
            parameters,
            get("jinja", True),
            tuple(sorted(macros)) if isinstance(macros, dict) else (),
            bool(get("definitions")),
        )

    @cached_property
    def near_misses(self) -> list[tuple[str, Finding]]:
        """The parameters whose values hold text such as `$BIZDATE`, each with its finding."""
        parameters, found = self.parse_options.parameters, []
        for name, value in parameters.values:
            for message in near_misses_in_value(value, parameters):
                text, code = f"parameters.{name}: {message}", Code.TEMPLATE_IN_TEXT
                found.append((name, self.finding(text, "parameters", name, code=code)))
        return found

    @cached_property
    def run(self) -> RunSetting:
        if "run" not in self.values:
            return NORMAL_RUN
        return RunSetting.from_json({key: each for key, each in self.values["run"].items() if each})

    @cached_property
    def alerts(self) -> AlertSetting | None:
        if not self.values.get("alerts"):
            return None
        source = self.layer("alerts")
        line = source.line("alerts", "notifier")
        return AlertSetting(**self.values["alerts"], file=source.file, line=line)

    @cached_property
    def audits(self) -> list[tuple[Document, int, dict[str, Any]]]:
        """Each entry with its file and its place there, the project's first. `[]` ends the list."""
        layers = takewhile(lambda each: each.values.get("audits") != [], self._layers)
        return [
            (layer, index, entry)
            for layer in reversed(list(layers))
            for index, entry in enumerate(layer.values.get("audits", ()))
        ]

    @property
    def repeats_appends(self) -> bool:
        """Whether `rerun: always` is written out, and not only the default."""
        return self.values.get("rerun") == "always"

    @property
    def promise(self) -> Promise | None:
        ready_by = self.values.get("ready_by")
        return Promise(ready_by, self.values.get("warn_before", WARN_BEFORE)) if ready_by else None

    @cached_property
    def wait(self) -> WaitSettings:
        values = dict(self.values.get("wait", {}))
        if self.values.get("join") and "on_skipped" not in self.document.values.get("wait", ()):
            values["on_skipped"] = "pass"
        for key in values.keys() & {"on_failed", "on_skipped"}:
            values[key] = Policy(values[key])
        values["passes_unfilled"] = values.pop("on_unfilled", None) == "pass"
        return WaitSettings(**values, adapts="poke_interval" not in values)


def _constants(parameters: Parameters, values: dict[str, Any]) -> tuple[tuple[str, str], ...]:
    """Return the `parameters` and Airflow `params` that could be a fixed part of a table's name."""
    texts = dict(parameters.constants())
    for key in ("dag_args", "args"):
        if isinstance(params := values.get(key, {}).get("params"), dict):
            texts |= {f"{{{{params.{name}}}}}": str(value) for name, value in params.items()}
    pairs = {(written.lower(), unquote(text)) for written, text in texts.items() if _NAME(text)}
    # Names are compared in lower case, which cannot tell ${db} from ${DB}.
    counts = Counter(written for written, _ in pairs)
    return tuple(sorted(pair for pair in pairs if counts[pair[0]] == 1))


def _merged(
    above: dict[str, Any], own: dict[str, Any], keys: tuple[str, ...] = _MERGED
) -> dict[str, Any]:
    values = above | own
    for key in keys:
        if above.get(key) and own.get(key) is not None:
            inner = ("default_args",) if key == "dag_args" else ()
            values[key] = _merged(above[key], own[key], inner)
    return values


def moment(text: str | None, timezone: str) -> datetime | None:
    """Return a validated date in UTC. One without an offset is on the clock of that zone."""
    if text is None:
        return None
    typed = datetime.fromisoformat(text)
    return in_utc(typed) if typed.tzinfo else resolve(typed, zone(timezone))


def parameter_findings(all_settings: Iterable[Settings]) -> list[Finding]:
    """Report each value under `parameters` that is invalid for every node that inherits it.

    This stops no node. One that really uses the value gets an error of its own.
    """
    # By file and name. None once the value is valid for some node.
    verdicts: dict[tuple[str, str], Finding | None] = {}
    for settings in all_settings:
        if settings.is_unreadable("parameters", "parameter_style"):
            continue
        for name in settings.values.get("parameters", ()):
            layer = settings.layer("parameters", name)
            key = (layer.file, name)
            if not (errors := settings.parse_options.parameters.value_problems(name)):
                verdicts[key] = None
            elif key not in verdicts:
                verdicts[key] = parameter_finding(settings, errors[0], "parameters", name)
    return [finding for finding in verdicts.values() if finding]


def parameter_finding(settings: Settings, error: ParameterError, *path: str | int) -> Finding:
    code = Code.UNKNOWN_PARAMETER if error.unassigned else Code.CONFIG_ERROR
    return settings.finding(f"{'.'.join(map(str, path[:2]))}: {error.message}", *path, code=code)
