"""Choose an environment, and give its settings to loaded nodes.

The cache holds production's nodes only, so no environment can leave its settings there.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import structs

from airflow_dwdeps.engines.operators import has_own_operator
from airflow_dwdeps.engines.redirecting.places import Move, Places
from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.lineage.names import PARAMETER, split_name
from airflow_dwdeps.model.environment import VARIABLE, Environment
from airflow_dwdeps.model.external import ExternalTable
from airflow_dwdeps.model.project import Code, Finding, Node, Project, Workflow
from airflow_dwdeps.model.run_setting import RunMode, RunSetting
from airflow_dwdeps.project.cache_store import Cache
from airflow_dwdeps.project.files.discovery import PROJECT_FILE, file_matcher
from airflow_dwdeps.project.files.documents import EVERYTHING, Level
from airflow_dwdeps.project.files.loading import load_document
from airflow_dwdeps.project.files.sources import Sources
from airflow_dwdeps.project.loader import load_project

# A trial must not wake those who look after production.
_NOTIFIES = re.compile(r".*_callback|email|deadline")
_OWN_FUNCTIONS = ("pre_execute", "post_execute")
# With these, a node chooses its database whatever its connection says.
_CHOOSE_DATABASE = ("database", "project", "endpoint", "hook_params")


def chosen_environment(root: Path, name: str | None) -> Environment | None:
    """Return the one that `name`, or else `DWDEPS_ENV`, names. None stands for production."""
    if name is not None and not name.strip():
        # As from an unset shell variable, which must not mean production.
        raise DwdepsError("The environment's name is empty", "Give one, or leave it out.")
    if not (name := (name or os.environ.get(VARIABLE, "")).strip()):
        return None
    document = load_document([PROJECT_FILE], Level.PROJECT, Sources(root), Cache(None))
    known = document.values.get("environments", {})
    if name in known:
        return Environment(name, **known[name])
    if not {EVERYTHING, "environments"}.isdisjoint(document.unreadable_keys):
        raise DwdepsError(f"The environment {name} cannot be read: {document.findings[0]}")
    fix = f"Choose from {', '.join(known)}." if known else "Add it under `environments`."
    raise DwdepsError(f"{PROJECT_FILE} has no environment {name!r}", fix)


def project_in(environment: Environment | None, project: Project) -> Project:
    if environment is None:
        return project
    _refuse_shared_targets(project, environment)
    workflows = {name: workflow_in(environment, w) for name, w in project.workflows.items()}
    nodes = {node.id: node for each in workflows.values() for node in each.nodes.values()}
    return project._replace(workflows=workflows, nodes=dict(sorted(nodes.items())))


def workflow_in(environment: Environment | None, workflow: Workflow) -> Workflow:
    if environment is None:
        return workflow
    dag_args = _silenced(workflow.dag_args)
    defaults = dag_args["default_args"] = _silenced(dag_args.get("default_args") or {})
    nodes = {name: _node_in(environment, n, defaults) for name, n in workflow.nodes.items()}
    return replace(workflow, nodes=nodes, dag_args=dag_args, environment=environment.name)


def refusal_of(node: Node, defaults: Mapping[str, Any]) -> DwdepsError | None:
    """Refuse a node that does more than send SQL to its environment. SQL is checked later."""
    environment, args = node.environment, {**defaults, **node.args}
    if not (environment and node.kind.runs_code):
        return None
    if environment.write_to and node.writing_calls:
        return environment.refusal(f"It calls {node.writing_calls[0]}, which writes", node.file)
    if file_matcher(environment.trust)(node.file):
        return None
    keys = (*_OWN_FUNCTIONS, *(() if environment.write_to else _CHOOSE_DATABASE))
    if not node.is_sql or has_own_operator(node):
        cause = f"{node.script or node.operator} writes wherever its own code says"
    elif key := next(filter(args.get, keys), None):
        cause = f"Its argument `{key}` may lead to production"
    else:
        return None
    return environment.refusal(cause, node.file, may_trust=True)


def for_whole_project(environment: Environment | None, root: Path) -> Environment | None:
    """In a whole Airflow all nodes are chosen, so each reads what the others have written."""
    return environment and replace(environment, known_tables=_ProjectTables(root, environment))


class _ProjectTables:
    def __init__(self, root: Path, environment: Environment) -> None:
        self._root, self._environment = root, environment

    def __contains__(self, key: object) -> bool:
        return self._pattern.fullmatch(str(key)) is not None

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        """Only a task that sends SQL asks, so only it loads more than its own workflow."""
        project, environment = load_project(self._root), self._environment
        is_dry = file_matcher(environment.dry)
        nodes = (node for node in project.nodes.values() if node.is_sql and not is_dry(node.file))
        keys = {move.key for node in nodes for move in _moves(node, environment)}
        patterns = [r"\w+".join(map(re.escape, re.split(PARAMETER, key))) for key in keys]
        patterns += [rf".*\.{re.escape(prefix.lower())}[^.]*" for prefix in project.temp_prefixes]
        return re.compile("|".join(patterns) or "(?!)")


def _node_in(environment: Environment, node: Node, defaults: Mapping[str, Any]) -> Node:
    if environment.conn_id and environment.conn_id == node.conn_id and not environment.write_to:
        cause = f"The environment {environment.name} has the connection of {node.id} in production"
        raise DwdepsError(cause, "Give it another `conn_id`, or `write_to`.")
    conn_id, args = environment.conn_id or node.conn_id, _silenced(node.args)
    if environment.conn_id:
        args |= {key: conn_id for key in ("conn_id", "maxcompute_conn_id") if key in args}
    elif not (environment.write_to or file_matcher(environment.trust)(node.file)):
        environment = replace(environment, production_parameters=node.parameters)
    values = sorted((dict(node.parameters.values) | dict(environment.parameters)).items())
    node = replace(
        node,
        environment=environment,
        conn_id=conn_id,
        args=args,
        parameters=replace(node.parameters, values=tuple(values)),
        alerts=None,
        audits=tuple(
            structs.replace(audit, conn_id=None) if audit.conn_id == node.conn_id else audit
            for audit in node.audits
        ),
        external_tables=tuple(_outside(environment, node, each) for each in node.external_tables),
    )
    if node.kind.runs_code and file_matcher(environment.dry)(node.file):
        args = args | {key: None for key in _OWN_FUNCTIONS if key in args or key in defaults}
        return replace(node, args=args, run=RunSetting(RunMode.DRY, reason=environment.why_dry))
    if refusal := refusal_of(node, defaults):
        finding = Finding(Code.CONFIG_ERROR, node.file, 1, refusal.message)
        return replace(node, findings=(*node.findings, finding))
    return node


def _outside(environment: Environment, reader: Node, table: ExternalTable) -> ExternalTable:
    """A wait looks for a table from outside where its reader is going to read it."""
    if not environment.conn_id or table.conn_id != reader.conn_id:
        return table
    places = Places(environment.write_to, reader.namespace)
    written = places.in_production(table.written, [table.name]) or table.written
    return table._replace(conn_id=environment.conn_id, written=written)


def _silenced(args: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in args.items() if not _NOTIFIES.fullmatch(key)}


def _moves(node: Node, environment: Environment) -> Iterator[Move]:
    """Yield where each table goes that the node writes in production."""
    places = Places(environment.write_to, node.namespace)
    for name in (output.name for output in node.outputs if output.is_table):
        bare = split_name(name)[-1]
        written = bare if node.namespace.complete_table(bare) == name else name
        yield from places.moves(written, [name])[:1]


def _refuse_shared_targets(project: Project, environment: Environment) -> None:
    own_places = {place.lower() for place in environment.write_to.values()}
    first: dict[str, Move] = {}
    for node in project.nodes.values() if own_places else ():
        for move in _moves(node, environment):
            other = first.setdefault(move.key, move)
            if move.place in own_places:
                cause = f"writes to {move.place}, where {node.id} writes in production"
            elif other.place != move.place:
                cause = f"makes one table of {other.production} and {move.production}"
            else:
                continue
            fix = "Under `write_to`, give each place one of its own that production does not use."
            raise DwdepsError(f"The environment {environment.name} {cause}", fix)


def load_in_env(root: Path, name: str | None) -> Project:
    """Load a project for a command, in the named environment or else that of DWDEPS_ENV."""
    project = load_project(root, jobs=0)
    return project_in(chosen_environment(project.root, name), project)
