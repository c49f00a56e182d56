"""Run the checks that follow instances through the whole project, and apply what they find.

With mixed schedules they are the slowest part of a load. They see only schedules and edges, so
their verdict is cached under a digest of those, and most edits to SQL leave it in force. After an
edit that does not, the slow walks are repeated only for the DAGs downstream of it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from airflow_dwdeps.graphs import components
from airflow_dwdeps.model.instances import TaskKey
from airflow_dwdeps.model.project import Code, Finding, Workflow, in_order
from airflow_dwdeps.project.analysis.handwritten_dags import HandwrittenDag
from airflow_dwdeps.project.answers import Answers
from airflow_dwdeps.project.cache_store import Cache, digest
from airflow_dwdeps.project.linking.node_drafts import NodeDraft
from airflow_dwdeps.project.linking.workflow_drafts import WorkflowDraft

if TYPE_CHECKING:
    from airflow_dwdeps.project.analysis.task_graph import TaskGraph

_T = TypeVar("_T")
# By DAG id, and then by task id.
_Cycles = dict[str, dict[str | None, Finding]]


class _Verdict(NamedTuple):
    """What the checks found for one DAG. The mappings are by node name."""

    run_slots: int
    late: Sequence[str]
    # If its `max_active_runs` is too low: the cause, and the number of runs that it needs.
    deadlock: tuple[str, int] | None
    priorities: Mapping[str, int]
    # Why a promise can never be kept.
    never_ready: Mapping[str, str]


def check_instances(
    workflows: Mapping[str, Workflow],
    drafts: Mapping[WorkflowDraft, Sequence[NodeDraft]],
    handwritten: Mapping[str, HandwrittenDag],
    cache: Cache,
) -> tuple[dict[str, Workflow], list[Finding]]:
    """Return the workflows with what was found, and the cycles of hand-written sensors."""
    described = dict(_described(workflows.values()))
    key = digest("\n".join([repr(handwritten), *described.values()]).encode())
    cycles: _Cycles = {}
    if stored := cache.get(key):
        verdicts = {dag_id: _Verdict(*fields) for dag_id, fields in stored[0].items()}
        cache.keep(stored[1])
    else:
        answers = Answers(cache)
        verdicts, cycles = _run_checks(workflows, handwritten, described, answers)
        # The finding of a cycle names a file and a line, which the key does not cover.
        if not cycles:
            cache.put(key, [verdicts, answers.keys])
    checked = {
        draft.dag_id: _applied(
            workflows[draft.dag_id],
            verdicts[draft.dag_id],
            cycles.pop(draft.dag_id, {}),
            draft,
            nodes,
        )
        for draft, nodes in drafts.items()
    }
    return checked, [finding for found in cycles.values() for finding in found.values()]


def _described(workflows: Iterable[Workflow]) -> Iterator[tuple[TaskKey, str]]:
    """Yield each run and task, with all that the checks read of it as text for a cache key."""
    texts: dict[int, str] = {}

    def text(value: object) -> str:
        # Thousands of nodes share a few timings and rules.
        return texts.get(id(value)) or texts.setdefault(id(value), digest(repr(value).encode()))

    for workflow in workflows:
        limit = workflow.dag_args.get("max_active_runs")
        yield (
            (workflow.dag_id, None),
            repr((workflow.dag_id, workflow.name, workflow.timing, limit)),
        )
        for name, node in workflow.nodes.items():
            lines = [f"node {node.id} {node.key} {text(node.timing)} {node.parents}"]
            lines.append(f"{node.check} {node.promise!r}")
            for need in node.waits:
                how = f"{text(need.rule)} {text(need.timing)} {need.sequential}"
                lines.append(f"wait {need.dag_id} {need.task_id!r} {how}")
            yield (workflow.dag_id, name), "\n".join(lines)


def _run_checks(
    workflows: Mapping[str, Workflow],
    handwritten: Mapping[str, HandwrittenDag],
    described: Mapping[TaskKey, str],
    answers: Answers,
) -> tuple[dict[str, _Verdict], _Cycles]:
    # A load that finds the verdict in the cache does not pay for these imports.
    from airflow_dwdeps.project.analysis.cycles import find_cycles
    from airflow_dwdeps.project.analysis.promises import priorities, why_never_ready
    from airflow_dwdeps.project.analysis.run_limits import RunLimits
    from airflow_dwdeps.project.analysis.task_graph import TaskGraph

    graph = TaskGraph(workflows.get, handwritten)
    tasks = {dag_id: list(workflow.nodes) for dag_id, workflow in workflows.items()}
    tasks |= {dag_id: list(dag.tasks) for dag_id, dag in handwritten.items() if dag_id not in tasks}
    vertices = [(dag_id, task) for dag_id, names in tasks.items() for task in (*names, None)]
    cycles: _Cycles = {}
    for (dag_id, task_id), finding in find_cycles(graph, vertices):
        cycles.setdefault(dag_id, {})[task_id] = finding
    limits = RunLimits(graph, vertices, answers)
    promised = [node for each in workflows.values() for node in each.nodes.values() if node.promise]
    ranks = priorities(graph, promised)
    ancestry = _ancestry_digests(graph, vertices, described)
    setting = digest(repr((handwritten, limits.has_offsets_ahead)).encode())

    def walked(key: TaskKey, kind: Any, work: Callable[[], _T]) -> _T:
        # On a loop of instances, what a walk finds depends on the walks before it.
        return work() if cycles else answers.under(f"{key} {setting} {ancestry[key]}", kind, work)

    verdicts = {}
    for dag_id, workflow in workflows.items():
        limit = workflow.dag_args.get("max_active_runs")
        never_ready = {
            name: walked(
                node.key, str | None, partial(why_never_ready, graph, limits.due_times, node)
            )
            for name, node in workflow.nodes.items()
            if node.promise
        }
        verdicts[dag_id] = _Verdict(
            walked((dag_id, None), int, partial(limits.needed, workflow)),
            limits.late(workflow),
            limits.deadlock(workflow, limit) if limit else None,
            {name: ranks[dag_id, name] for name in workflow.nodes if (dag_id, name) in ranks},
            {name: message for name, message in never_ready.items() if message},
        )
    return verdicts, cycles


def _ancestry_digests(
    graph: TaskGraph, vertices: Sequence[TaskKey], described: Mapping[TaskKey, str]
) -> dict[TaskKey, str]:
    """Return for each task a digest of its own description and those of all its ancestors."""
    found: dict[TaskKey, str] = {}

    def upstreams(key: TaskKey) -> list[TaskKey]:
        return [link.upstream for link in graph.links(key)]

    for group in components(vertices, upstreams):
        texts = [described.get(key, str(key)) for key in group]
        texts += [found.get(upstream, "") for key in group for upstream in upstreams(key)]
        found |= dict.fromkeys(group, digest("\n".join(sorted(texts)).encode()))
    return found


def _applied(
    workflow: Workflow,
    verdict: _Verdict,
    looped: Mapping[str | None, Finding],
    draft: WorkflowDraft,
    node_drafts: Sequence[NodeDraft],
) -> Workflow:
    stuck = []
    if verdict.deadlock:
        (cause, runs), limit = verdict.deadlock, workflow.dag_args["max_active_runs"]
        message = f"{cause}. Raise max_active_runs from {limit} to {runs} or more, or remove it."
        stuck = [draft.settings.finding(message, "dag_args", "max_active_runs", code=Code.CYCLE)]
    nodes = dict(workflow.nodes)
    for node_draft in node_drafts:
        name, node = node_draft.name, nodes[node_draft.name]
        changes: dict[str, Any] = {}
        found = list(stuck)
        if name in looped:
            found.append(looped[name])
            # Nodes in error fail at once, so they need no order, and Airflow refuses a loop.
            changes["parents"] = tuple(each for each in node.parents if each not in looped)
        if (cause := verdict.never_ready.get(name, "")) and not (found or node.errors):
            found.append(node_draft.settings.finding(cause, "ready_by", code=Code.CANNOT_BE_READY))
        if found:
            changes["findings"] = in_order([*node.findings, *found])
        if name in verdict.priorities:
            changes["priority"] = verdict.priorities[name]
        if changes:
            nodes[name] = replace(node, **changes)
    return replace(
        workflow,
        run_slots=verdict.run_slots,
        late=tuple(verdict.late),
        nodes=nodes,
        findings=in_order([*workflow.findings, *stuck]),
    )
