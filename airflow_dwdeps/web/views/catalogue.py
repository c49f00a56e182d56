"""The answers that describe the project from its cards: `find`, `node`, `findings`, `search`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Literal, TypedDict

from airflow_dwdeps.model.card_reader import FindingCard, FindingJson, InputCard
from airflow_dwdeps.model.finding_groups import causes_first, with_causes
from airflow_dwdeps.model.instances import TaskKey
from airflow_dwdeps.model.names import Candidates, did_you_mean, find_task
from airflow_dwdeps.model.node import Output
from airflow_dwdeps.model.slices import read_text, write_text
from airflow_dwdeps.model.table_users import TableUsers
from airflow_dwdeps.operations.context import NotFound, RequestContext
from airflow_dwdeps.operations.state.dag_summary import Task
from airflow_dwdeps.web.board import LeftOutJson, dags_left_out
from airflow_dwdeps.web.lineage_graph import SIDES, lineage_of
from airflow_dwdeps.web.views.graph import (
    DescribedJson,
    TaskJson,
    VertexJson,
    describe,
    rules_by_neighbour,
    task_json,
    vertex,
)

MAX_HITS = 50
MAX_FINDINGS = 1000
MAX_DOWNSTREAM = 500


class NeighbourJson(DescribedJson):
    rules: list[str]


class DeclarationJson(TypedDict):
    """An input or an output, and where it comes from."""

    name: str
    origin: str
    file: str
    line: int


class InputJson(DeclarationJson):
    external: bool
    # False for an input that names a node.
    is_table: bool
    # Which days it reads, in words.
    reads: list[str]
    producers: list[NeighbourJson]


class OutputJson(DeclarationJson):
    is_table: bool
    # How it is written, in words.
    written: str | None
    readers: list[TaskJson]


class NodeAnswer(DescribedJson):
    description: str | None
    timezone: str
    inputs: list[InputJson]
    outputs: list[OutputJson]
    upstream: list[NeighbourJson]
    downstream: list[NeighbourJson]
    total_downstream: int
    findings: list[FindingJson]


def task_named(context: RequestContext, typed: str) -> Task:
    """Return the task that `NODE` means, among those that the viewer may read."""
    if key := find_task(typed, _candidates(context)):
        return context.index.dag(key[0]).task(key[1] or "")
    raise _unknown(context, typed)


def tasks_named(context: RequestContext, names: Collection[str]) -> Iterator[TaskKey]:
    """Yield what each `NODE` means or, failing that, the DAGs of a workflow, or one DAG.

    `sales.*` means the workflow even where a node is called `sales`.
    """
    candidates = _candidates(context) if names else {}
    for typed in names:
        if key := find_task(typed, candidates):
            yield key[0], context.index.dag(key[0]).task(key[1] or "").stands_for
            continue
        name = typed.strip().removesuffix(".*").lower()
        dag_ids = {
            task.dag_id
            for task in _readable_tasks(context)
            if name in (task.dag_id.lower(), task.name.removesuffix(f".{task.task_id}").lower())
        }
        if not dag_ids:
            raise _unknown(context, typed)
        yield from ((dag_id, None) for dag_id in sorted(dag_ids))


def _candidates(context: RequestContext, *, with_waits: bool = True) -> Candidates:
    tasks = (task for task in _readable_tasks(context) if with_waits or not task.is_wait)
    return {(task.dag_id, task.task_id): task.node for task in tasks}


def _unknown(context: RequestContext, typed: str) -> NotFound:
    fix = did_you_mean(typed, _candidates(context, with_waits=False))
    return NotFound(
        f"no DAG that you may read has a node {typed.strip()}",
        fix or "Write workflow.node, or dag_id.task_id.",
    )


def node(context: RequestContext, key: TaskKey) -> NodeAnswer:
    dag = context.visible.dag(key[0])
    task = dag.task(key[1] or "")
    card = task.node
    before, after = (rules_by_neighbour(context, key, side) for side in SIDES)
    listed = list(after)[:MAX_DOWNSTREAM]
    inputs, outputs = (card.inputs, card.outputs) if card else ((), ())
    lineage = lineage_of(context.index)
    producers = [producer.key for item in inputs for producer in lineage.producers_of(item)]
    reads = card.reads if card else ()
    written = {write.table: write_text(write) for write in (card.writes if card else ())}
    described = describe(context, dict.fromkeys([key, *before, *listed, *producers]))
    readers = defaultdict(list)
    for other in (context.visible.dag(d).task(t) for d, t in listed if t):
        for item in other.node.inputs if other.node else ():
            if key in lineage.upstreams_of(item):
                readers[item.name].append(task_json(other))
    return {
        **described[key],
        "description": card.description if card else None,
        "timezone": dag.timezone,
        "inputs": [
            {
                **_declaration(item),
                "external": item.external,
                "is_table": item.name in lineage.users.tables,
                "reads": sorted(
                    {read_text(r, dag.timing_of(key[1])) for r in reads if r.table == item.name}
                ),
                "producers": [
                    {**described[p.key], "rules": [p.rule]} for p in lineage.producers_of(item)
                ],
            }
            for item in inputs
        ],
        "outputs": [
            {
                **_declaration(each),
                "is_table": each.is_table,
                "written": written.get(each.name),
                "readers": readers[each.name],
            }
            for each in outputs
        ],
        "upstream": [{**described[other], "rules": rules} for other, rules in before.items()],
        "downstream": [{**described[other], "rules": after[other]} for other in listed],
        "total_downstream": len(after),
        "findings": [finding.to_json() for finding in task.findings],
    }


def _declaration(item: InputCard | Output) -> DeclarationJson:
    return {"name": item.name, "origin": item.origin, "file": item.file, "line": item.line}


class StrayFileJson(TypedDict):
    """Stands in place of a task, for a file outside every workflow."""

    name: str
    kind: Literal["file"]
    file: str
    dag_id: None
    task_id: None
    owner: None
    path: None


class PlacedFindingJson(FindingJson):
    node: TaskJson | StrayFileJson
    nodes: int
    # The position of the finding that this one repeats or follows from, or else its own.
    cause: int


class FindingsAnswer(LeftOutJson):
    errors: int
    warnings: int
    findings: list[PlacedFindingJson]


def findings(context: RequestContext) -> FindingsAnswer:
    # A workflow's error is in the card of each of its nodes, so group the tasks by finding.
    found: dict[FindingCard, list[Task]] = {}
    for task in _readable_tasks(context):
        for finding in task.findings:
            found.setdefault(finding, []).append(task)
        for finding in task.project_findings:
            found.setdefault(finding, [])
    ordered = causes_first(sorted(found, key=lambda f: (f.file, f.line, f.message)))[:MAX_FINDINGS]
    errors = sum(finding.severity == "error" for finding in found)
    return {
        "errors": errors,
        "warnings": len(found) - errors,
        "findings": [_finding(each, found[each], at) for each, at in with_causes(ordered)],
        **dags_left_out(context),
    }


class TableHitJson(TypedDict):
    name: str
    writers: list[VertexJson]
    readers: list[VertexJson]
    total_readers: int


class CheckItemJson(TypedDict):
    dag_id: str
    task_id: str | None
    offset: str


class CheckHitJson(TaskJson):
    items: list[CheckItemJson]


class SearchAnswer(LeftOutJson):
    # The nodes whose files cannot be read, so that their tables may be missing.
    unread_nodes: list[str]
    total_tables: int
    total_nodes: int
    total_checks: int
    tables: list[TableHitJson]
    nodes: list[TaskJson]
    checks: list[CheckHitJson]


def search_words(text: str) -> list[str]:
    """Split what was typed, without the quotes and punctuation around a name pasted from SQL."""
    return re.sub(r"[;,()；，]", " ", re.sub(r"[`\"'\[\]]", "", text)).lower().split()


def search(context: RequestContext, text: str) -> SearchAnswer:
    """Find tables, nodes and checks whose text holds each word, whatever the letter case."""
    words = search_words(text)

    def matches(*texts: str) -> bool:
        joined = " ".join(texts).lower()
        return all(word in joined for word in words)

    lineage = lineage_of(context.index)
    visible = {key: card for key, card in lineage.nodes.items() if key[0] in context.visible}
    sees_all = len(visible) == len(lineage.nodes)
    users = lineage.users if sees_all else TableUsers(visible, lineage.upstreams_of)
    tables = [name for name in users.tables if matches(name)]
    nodes, checks = [], []
    for task in _readable_tasks(context):
        card = task.node
        own = task.name, f"{task.dag_id}.{task.task_id}", task.owner or ""
        if task.wait and not task.is_wait:
            items = [f"{i.dag_id}.{i.task_id or ''} {i.offset}" for i in task.wait.items]
            if matches(*own, *items):
                checks.append(task)
        elif not task.is_wait and matches(*own, *([card.file, card.output_id] if card else [])):
            nodes.append(task)

    def closeness(name: str) -> tuple[bool, int, str]:
        # Exact matches of the last part come first: `orders` finds shop.orders, then orders_by_day.
        return not f".{name.lower()}".endswith(f".{' '.join(words)}"), len(name), name

    def hit(name: str) -> TableHitJson:
        writers, readers = users.of([name])
        return {
            "name": name,
            "writers": [vertex(context, key) for key in writers[:MAX_HITS]],
            "readers": [vertex(context, key) for key in readers[:MAX_HITS]],
            "total_readers": len(readers),
        }

    def best(tasks: list[Task]) -> list[Task]:
        return sorted(tasks, key=lambda task: closeness(task.name))[:MAX_HITS]

    return {
        **dags_left_out(context),
        "unread_nodes": [visible[key].id for key in lineage.unread if key in visible],
        "total_tables": len(tables),
        "total_nodes": len(nodes),
        "total_checks": len(checks),
        "tables": [hit(name) for name in sorted(tables, key=closeness)[:MAX_HITS]],
        "nodes": [task_json(task) for task in best(nodes)],
        "checks": [{**task_json(task), "items": _items(task)} for task in best(checks)],
    }


def _readable_tasks(context: RequestContext) -> Iterator[Task]:
    return (task for dag in context.visible for task in dag.tasks.values())


def _finding(finding: FindingCard, tasks: list[Task], cause: int) -> PlacedFindingJson:
    name = finding.file
    file = StrayFileJson(
        name=name, kind="file", file=name, dag_id=None, task_id=None, owner=None, path=None
    )
    node = task_json(tasks[0]) if tasks else file
    return {**finding.to_json(), "node": node, "nodes": len(tasks), "cause": cause}


def _items(task: Task) -> list[CheckItemJson]:
    items = task.wait.items if task.wait else ()
    return [{"dag_id": i.dag_id, "task_id": i.task_id, "offset": i.offset} for i in items]
