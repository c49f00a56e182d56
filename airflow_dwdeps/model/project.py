"""A loaded project: its workflows, their nodes, and what each node waits for.

The small values are named tuples, which are quicker than dataclasses both to define, as each task
start must, and to make by the ten thousand.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from airflow_dwdeps.lineage.model import Origin
from airflow_dwdeps.lineage.names import Namespace
from airflow_dwdeps.model.dependency import Dependency
from airflow_dwdeps.model.environment import Environment
from airflow_dwdeps.model.external import ExternalTable
from airflow_dwdeps.model.instances import Requirements, TaskKey
from airflow_dwdeps.model.needs import Need, WaitSettings
from airflow_dwdeps.model.node import NodeSpec
from airflow_dwdeps.model.run_setting import RunMode
from airflow_dwdeps.model.sync import SyncJob
from airflow_dwdeps.model.timing import Timing
from airflow_dwdeps.model.whole_tables import WholeReader
from airflow_dwdeps.schedule.cron import Schedule
from airflow_dwdeps.schedule.parameters import Parameters

WAIT_SUFFIX = "__wait"


class Code(str, Enum):
    SQL_ERROR = "sql-error"
    CONFIG_ERROR = "config-error"
    MISSING_PRODUCER = "missing-producer"
    DUPLICATE_OUTPUT = "duplicate-output"
    CYCLE = "cycle"
    NEVER_MATCHES = "never-matches"
    UNKNOWN_PARAMETER = "unknown-parameter"
    OUTPUT_IN_USE = "output-in-use"
    MAY_DESTROY_HISTORY = "may-destroy-history"
    LINEAGE_MISMATCH = "lineage-mismatch"
    ASYNCHRONOUS_STATEMENT = "asynchronous-statement"
    HIDDEN_FAILURE = "hidden-failure"
    UNUSED_DECLARATION = "unused-declaration"
    LATE_START = "late-start"
    UPSTREAM_ENDS = "upstream-ends"
    NEEDS_BACKFILL = "needs-backfill"
    SOMETIMES_EMPTY = "sometimes-empty"
    UNKNOWN_DAG = "unknown-dag"
    TEMPLATE_IN_TEXT = "template-in-text"
    NOT_A_NODE = "not-a-node"
    READS_ITSELF = "reads-itself"
    NOT_REPEATABLE = "not-repeatable"
    UNORDERED_WRITERS = "unordered-writers"
    CANNOT_BE_READY = "cannot-be-ready"
    CHANGES_DAG = "changes-dag"
    FOUND_BY_NAME = "found-by-name"
    UNREADABLE_DEFINITION = "unreadable-definition"


WARNINGS = frozenset(
    {
        Code.UNUSED_DECLARATION,
        Code.LATE_START,
        Code.UPSTREAM_ENDS,
        Code.NEEDS_BACKFILL,
        Code.SOMETIMES_EMPTY,
        Code.UNKNOWN_DAG,
        Code.NOT_A_NODE,
        Code.READS_ITSELF,
        Code.NOT_REPEATABLE,
        Code.CANNOT_BE_READY,
        Code.CHANGES_DAG,
        Code.FOUND_BY_NAME,
        Code.UNREADABLE_DEFINITION,
    }
)


class Finding(NamedTuple):
    """A problem with its cause and fix. `file` is a POSIX path from the project's root."""

    code: Code
    file: str
    line: int
    message: str

    @property
    def severity(self) -> str:
        return "warning" if self.code in WARNINGS else "error"

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.code.value}: {self.message}"


class Input(NamedTuple):
    """A name that a node asks for, with one need for each node that makes it.

    It has no needs where it is `external`, or where nothing makes it, which is an error.
    """

    name: str
    origin: Origin
    file: str
    line: int
    needs: tuple[Need, ...]
    external: bool = False
    # The views and routines through which the node reads it, from the node's side.
    via: tuple[str, ...] = ()
    # What may write it too, but is broken and so stops this node: ids of nodes, or other files.
    suspects: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Node(NodeSpec):
    """One task. With an error among its findings, it must fail at once and run nothing."""

    workflow: str
    name: str
    # The DAG that holds it: its workflow's own, or a companion if its schedule needs other runs.
    dag_id: str
    timing: Timing
    # See `NodeKind.passes_through`.
    passes_through: bool
    # Its YAML file, if it has one.
    settings_file: str | None
    sql: str | None
    # Whether its SQL goes through Jinja.
    jinja: bool
    # Its shell, PyODPS or sync job's file, from the project's root. Its kind is then `OPERATOR`.
    script: str | None
    sync: SyncJob | None = None
    encoding: str
    namespace: Namespace
    auto_parse: bool
    dialect: str | None
    conn_id: str | None
    operator: str | None
    args: Mapping[str, Any]
    parameters: Parameters
    wait: WaitSettings
    # For a check: the sensor's keyword arguments, with `dependencies` as `Dependency` values.
    check: Mapping[str, Any] | None
    depends_on_past: bool
    inputs: tuple[Input, ...]
    # The names of the nodes of the same run that precede it: its Airflow edges. Sorted.
    parents: tuple[str, ...]
    # What its wait task waits for, its own previous instance included. Sorted, without repeats.
    waits: tuple[Need, ...]
    findings: tuple[Finding, ...]
    # The tables from outside that its wait task also waits for. Sorted, without repeats.
    external_tables: tuple[ExternalTable, ...] = ()
    # Its weight in Airflow's queue, if it is promised or a promised node depends on it.
    priority: int | None = None
    # The nodes that read its dated whole tables.
    whole_readers: tuple[WholeReader, ...] = ()
    # The routines under `definitions` that it calls, and that may write.
    writing_calls: tuple[str, ...] = ()
    # Set only after loading, by `project/environments.py`.
    environment: Environment | None = None

    @property
    def key(self) -> TaskKey:
        return self.dag_id, self.name

    @property
    def has_wait(self) -> bool:
        """Tell whether a wait task stands in front of it."""
        return bool(self.waits or self.external_tables) or self.timing.has_own_time

    @property
    def has_inputs(self) -> bool:
        return bool(self.parents) or self.has_wait

    @property
    def needs_last_check(self) -> bool:
        """Tell whether its task must start on a worker, even if its operator has no work there."""
        has_own_rules = self.timing.run_schedule or self.run.mode is not RunMode.NORMAL
        return self.has_inputs or bool(
            has_own_rules or self.control.when or self.writes or self.audits
        )

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == "error")


@dataclass(frozen=True, slots=True)
class Workflow:
    """One DAG: a workflow's own, or a companion for those of its nodes that need other runs.

    An error among its own findings stands among those of each of its nodes too.
    """

    # A companion has the name of its workflow.
    name: str
    dag_id: str
    description: str
    file: str
    # None where it runs only by hand, or where its schedule cannot be read.
    schedule: Schedule | None
    timezone: str
    start_date: datetime | None
    end_date: datetime | None
    catchup: bool | None
    dag_args: Mapping[str, Any]
    # How many of its runs may be unfinished at once while they wait for instances not yet due.
    run_slots: int
    # The nodes whose instances can be due later than they are scheduled. Sorted.
    late: tuple[str, ...]
    # Whether each table that it writes is also an Airflow Asset.
    assets: bool
    # By name, sorted.
    nodes: Mapping[str, Node]
    # Those of workflow.yml and dwdeps.yml.
    findings: tuple[Finding, ...]
    # For a workflow's own DAG: the ids of its companions.
    companion_ids: tuple[str, ...] = ()
    # Whether the project has `environments`, and the name of the one that its nodes are in.
    has_environments: bool = False
    environment: str | None = None

    @property
    def timing(self) -> Timing:
        return Timing(self.schedule, self.timezone)

    def timing_of(self, key: TaskKey) -> Timing | None:
        """Return the timing of one of its tasks or of its whole run, and None for another DAG's."""
        if key[0] != self.dag_id:
            return None
        node = self.nodes.get(key[1] or "")
        return node.timing if node else self.timing

    def requirements(self, node: Node) -> Requirements:
        check = node.check or {}
        items, require = check.get("dependencies", ()), check.get("require", "all")
        return Requirements(
            self.dag_id, node.timing, node.parents, node.waits, items, require, node.name, node
        )


class Project(NamedTuple):
    root: Path
    temp_prefixes: tuple[str, ...]
    # Every DAG: a workflow's own under its name, and after it its companions under their ids.
    workflows: Mapping[str, Workflow]
    # By `workflow.node`, sorted.
    nodes: Mapping[str, Node]
    # All of them, sorted by place, without repeats.
    findings: tuple[Finding, ...]

    @classmethod
    def of(
        cls,
        root: Path,
        temp_prefixes: tuple[str, ...],
        workflows: Iterable[Workflow],
        findings: Iterable[Finding],
    ) -> Project:
        """A companion has the name of its workflow, and must come after it."""
        by_name: dict[str, Workflow] = {}
        nodes: dict[str, Node] = {}
        for workflow in workflows:
            by_name[workflow.dag_id if workflow.name in by_name else workflow.name] = workflow
            nodes |= {node.id: node for node in workflow.nodes.values()}
        return cls(root, temp_prefixes, by_name, dict(sorted(nodes.items())), in_order(findings))

    def workflow_of(self, node: Node) -> Workflow:
        """Return the DAG that holds the node."""
        own = self.workflows[node.workflow]
        return own if own.dag_id == node.dag_id else self.workflows[node.dag_id]


def in_order(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Sort by place, without repeats."""
    return tuple(sorted(set(findings), key=lambda f: (f.file, f.line, f.code.value, f.message)))


def check_arguments(check: Mapping[str, Any]) -> dict[str, Any]:
    """Turn a validated `check` mapping into the value of `Node.check`."""
    return {**check, "dependencies": tuple(Dependency(**item) for item in check["dependencies"])}
