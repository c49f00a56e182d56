"""Loading hand-written DAGs for `check --dags`."""

from __future__ import annotations

import ast
import os
import re
import sys
import tokenize
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.model.alert_setting import AlertSetting
from airflow_dwdeps.model.companions import companions_in_tags
from airflow_dwdeps.model.dependency import Dependency
from airflow_dwdeps.model.project import Code, Finding, Project
from airflow_dwdeps.progress import step
from airflow_dwdeps.project.analysis.handwritten_dags import HandwrittenDag, HandwrittenSensor
from airflow_dwdeps.project.loader import load_project

_FRAME = re.compile(r'File "(.+)", line ([0-9]+)')


@dataclass(frozen=True, slots=True)
class Handwritten:
    """What importing a DAGs folder found. File names are relative to the project's root."""

    dags: tuple[HandwrittenDag, ...]
    import_errors: tuple[Finding, ...]
    # By the id of a generated DAG: its errors, also those that only Airflow can see, such as an
    # operator that is not installed.
    refusals: Mapping[str, tuple[Finding, ...]]

    def findings(self, project: Project) -> list[Finding]:
        """Return the errors that only Airflow's import shows, and not a load of the project."""
        refused = (f for w in project.workflows.values() for f in self.refusals.get(w.dag_id, ()))
        return [*self.import_errors, *(set(refused) - set(project.findings))]


def read_dags(folder: Path, root: Path) -> Handwritten:
    """Import the folder as Airflow would, in a process of its own with a throw-away home."""
    # This also fills the cache, on all cores. A DAG file would parse on one, and might time out.
    alerts = _alert_settings(root)
    with (
        step("importing the DAG files"),
        TemporaryDirectory(prefix="dwdeps-") as home,
        ProcessPoolExecutor(1, mp_context=get_context("spawn")) as process,
    ):
        try:
            places = folder.resolve(), root.resolve(), Path(home)
            return process.submit(_read, *places, alerts).result()
        except BrokenProcessPool:
            raise DwdepsError(
                f"A file in {folder} ended the process that was importing it",
                "Run the DAG files with Python to find it.",
            ) from None


def _read(folder: Path, root: Path, home: Path, alerts: list[AlertSetting]) -> Handwritten:
    _isolate(folder, home)
    try:
        from airflow.dag_processing.dagbag import BundleDagBag

        bag = BundleDagBag(dag_folder=folder, bundle_path=folder)
    except Exception as error:
        raise DwdepsError(
            f"Airflow cannot load {folder}: {type(error).__name__}: {error}",
            "--dags needs Airflow in this environment, and valid AIRFLOW__ variables.",
        ) from None

    def from_root(file: str) -> str:
        return Path(os.path.relpath(folder / file, root)).as_posix()

    refusals = {dag.dag_id: _errors(dag) for dag in bag.dags.values() if _is_generated(dag, root)}
    dags = [dag for dag_id, dag in sorted(bag.dags.items()) if dag_id not in refusals]
    errors = [
        Finding(Code.CONFIG_ERROR, from_root(file), *_import_error(folder / file, text))
        for file, text in sorted(bag.import_errors.items())
    ]
    errors += _notifier_errors(alerts)
    described = tuple(_describe(dag, from_root(dag.fileloc)) for dag in dags)
    return Handwritten(described, tuple(errors), refusals)


def _alert_settings(root: Path) -> list[AlertSetting]:
    # A folder that is not a project is reported by the check's own load.
    with suppress(DwdepsError):
        settings = (n.alerts for n in load_project(root, jobs=0).nodes.values() if n.alerts)
        return list({(each.file, each.line): each for each in settings}.values())
    return []


def _notifier_errors(alerts: list[AlertSetting]) -> list[Finding]:
    """Make each notifier that `alerts` names, with the DAGs folder on the import path."""
    from airflow_dwdeps.watcher.notifiers import prepare

    errors = []
    for setting in alerts:
        try:
            prepare(setting.notifier, setting.args)
        except DwdepsError as error:
            errors.append(Finding(Code.CONFIG_ERROR, setting.file, setting.line, error.message))
    return errors


def _isolate(folder: Path, home: Path) -> None:
    """Keep Airflow away from the user's home and database, and silence what DAG files print."""
    # The other AIRFLOW__ variables stay: the default zone, catchup and executors shape DAGs.
    for name in [name for name in os.environ if name.startswith("AIRFLOW__DATABASE__")]:
        del os.environ[name]
    os.environ.update(
        AIRFLOW_HOME=str(home),
        XDG_CACHE_HOME=str(home / "cache"),
        AIRFLOW_CONFIG=str(home / "airflow.cfg"),
        AIRFLOW__CORE__DAGS_FOLDER=str(folder),
        AIRFLOW__CORE__LOAD_EXAMPLES="false",
        AIRFLOW__CORE__DAGBAG_IMPORT_ERROR_TRACEBACKS="true",
        AIRFLOW__CORE__DAGBAG_IMPORT_ERROR_TRACEBACK_DEPTH="100",
        AIRFLOW__LOGGING__BASE_LOG_FOLDER=str(home / "logs"),
    )
    sys.dont_write_bytecode = True
    nowhere = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(nowhere, descriptor)


def _is_generated(dag: Any, root: Path) -> bool:
    """Tell whether this project built the DAG. Another project's DAGs count as hand-written."""
    built_from: Path | None = getattr(dag, "dwdeps_root", None)
    return built_from is not None and built_from.resolve() == root


def _errors(dag: Any) -> tuple[Finding, ...]:
    from airflow_dwdeps.runtime.broken_node import BrokenNode

    return tuple(f for task in dag.tasks if isinstance(task, BrokenNode) for f in task.findings)


def _import_error(file: Path, traceback: str) -> tuple[int, str]:
    lines = [int(line) for name, line in _FRAME.findall(traceback) if Path(name) == file]
    last = re.split(r'(?m)^  File ".*\n(?: .*\n)*', traceback)[-1].strip()
    cause = re.sub(r"\A(\w+\.)+(?=\w+:)", "", last).rstrip(".")
    return lines[-1] if lines else 1, f"Airflow cannot import this file, or use its DAGs: {cause}."


def _describe(dag: Any, file: str) -> HandwrittenDag:
    from airflow_dwdeps.model.scheduled_time import is_partitioned, schedule_of

    tasks = sorted(dag.tasks, key=lambda task: task.task_id)
    sensors = [
        HandwrittenSensor(task.task_id, _line_of(dag, task.task_id), *check)
        for task in tasks
        for check in _checks(task)
    ]
    before = {task.task_id: tuple(sorted(task.upstream_task_ids)) for task in tasks}
    loops = [group for group in dag.task_group_dict.values() if hasattr(group, "gate_task_id")]
    return HandwrittenDag(
        dag.dag_id,
        file,
        schedule_of(dag),
        dag.catchup,
        before,
        tuple(sensors),
        is_partitioned(dag),
        frozenset(task.task_id for loop in loops for task in loop.iter_tasks()),
        tuple(companions_in_tags(dag.dag_id, dag.tags)),
        {task.task_id: _waited_for(task) for task in tasks},
        {task.task_id: task.owner for task in tasks if task.owner != "airflow"},
    )


def _waited_for(task: Any) -> list[tuple[str, str | None]]:
    """Return what a sensor names, or the upstreams of another project's node."""
    from airflow_dwdeps.model.card_reader import read_card

    wait = read_card(getattr(task, "doc_json", None)).wait
    named: list[Any] = [item for fixed, _, _ in _checks(task) for item in fixed]
    named += [*wait.needs, *wait.items] if wait else []
    found = [(each.dag_id, each.task_id) for each in named]
    if isinstance(dag_id := getattr(task, "external_dag_id", None), str):
        task_ids = _known(getattr(task, "external_task_ids", None)) or [None]
        found += [(dag_id, task_id) for task_id in task_ids]
    return found


def _checks(task: Any) -> list[tuple[tuple[Dependency, ...], str, bool]]:
    """Return the items, `require` and `ignore_companions` of a task's checks.

    Items that are known only at run time are left out.
    """
    from airflow_dwdeps.waiting.sensor import DependencyCheckSensor

    if isinstance(task, DependencyCheckSensor):
        calls = [vars(task)]
    elif task.is_mapped and issubclass(task.operator_class, DependencyCheckSensor):
        expansion = task.expand_input.value
        if isinstance(expansion, dict):
            expansion = [{"dependencies": each} for each in _known(expansion.get("dependencies"))]
        calls = [task.partial_kwargs | each for each in _known(expansion) if isinstance(each, dict)]
        calls = calls or [task.partial_kwargs]
    else:
        return []
    checks = []
    for call in calls:
        items = _known(call.get("dependencies"))
        fixed = tuple(item for item in items if isinstance(item, Dependency) and item.is_fixed)
        is_any = call.get("require") == "any"
        # An unknown item may be the one that lets an `any` check pass.
        if fixed and not (is_any and len(fixed) < len(items)):
            # An unknown item may also name a companion.
            ignore_companions = bool(call.get("ignore_companions")) or len(fixed) < len(items)
            checks.append((fixed, "any" if is_any else "all", ignore_companions))
    return checks


def _known(value: object) -> list[Any]:
    """Return a list's items, or none if the list is only known at run time."""
    return list(value) if isinstance(value, list | tuple) else []


def _line_of(dag: Any, task_id: str) -> int:
    """Find the line that creates a sensor. Among several, take the first after its DAG's id."""
    names, calls = _landmarks(dag.fileloc)
    start = names.get(dag.dag_id, 1)
    exact = [line for line, given in calls if given and f".{task_id}".endswith(f".{given}")]
    lines = exact or [line for line, given in calls if given is None]
    return min(lines, key=lambda line: (line < start, line), default=start)


@cache
def _landmarks(file: str) -> tuple[dict[str, int], list[tuple[int, str | None]]]:
    """Return the line of each name that may be a DAG's id, and the calls that may create tasks.

    Each call has its line and its task_id, or None if that is not a literal.
    """
    try:
        with tokenize.open(file) as stream:
            nodes = list(ast.walk(ast.parse(stream.read())))
    except (OSError, SyntaxError, ValueError):
        # Such as a file inside a zip archive.
        return {}, []
    names = {node.name: node.lineno for node in nodes if isinstance(node, ast.FunctionDef)}
    calls: list[tuple[int, str | None]] = []
    for call in (node for node in nodes if isinstance(node, ast.Call)):
        called = ast.unparse(call.func)
        given = {keyword.arg: keyword.value for keyword in call.keywords}
        if called.rpartition(".")[2].lower() == "dag":
            first = given.get("dag_id") or next(iter(call.args), None)
            if isinstance(first, ast.Constant):
                names[str(first.value)] = call.lineno
        elif called.rpartition(".")[2] != "Dependency" and "task_id" in given:
            if isinstance(given["task_id"], ast.Constant):
                calls.append((call.lineno, str(given["task_id"].value)))
            elif "dependencies" in given or "DependencyCheckSensor" in called:
                calls.append((call.lineno, None))
    return names, calls
