"""What a reviewer must know of a change: whose code and edges differ, and whom that reaches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from airflow_dwdeps.authoring.checking.graph_diff import Changes, compare
from airflow_dwdeps.authoring.checking.moves import earlier_selves
from airflow_dwdeps.graphs import reachable
from airflow_dwdeps.model.instances import TaskKey
from airflow_dwdeps.model.names import full_name
from airflow_dwdeps.model.project import Node, Project
from airflow_dwdeps.project.analysis.handwritten_dags import HandwrittenDag


@dataclass(frozen=True, slots=True)
class Review(Changes):
    """Here `affected` and `promises` follow changed code too, and go through checks."""

    # The nodes whose code is new, or differs in more than layout and comments.
    code: tuple[str, ...]
    # Those of the affected that are tasks of hand-written DAGs.
    handwritten: tuple[str, ...]
    # By owner, those of the affected that have one.
    owners: Mapping[str, Sequence[str]]

    def to_json(self) -> dict[str, Any]:
        optional = ("handwritten", "owners", "promises")
        return {key: value for key, value in asdict(self).items() if value or key not in optional}


def review(before: Project | None, after: Project, dags: Sequence[HandwrittenDag]) -> Review:
    edges = compare(before, after)
    earlier = earlier_selves(before, after) if before else {}
    code = [node for node in after.nodes.values() if _has_other_code(node, earlier.get(node.id))]
    rewired = (after.nodes.get(edge.downstream) for edge in (*edges.added, *edges.removed))
    readers = defaultdict(list)
    for upstream, reader in _links(after, dags):
        readers[upstream].append(reader)
    starts = [node.key for node in (*code, *rewired) if node]
    # Whoever waits for a whole run waits for each of its tasks.
    reached = reachable(starts, lambda key: [*readers[key], *readers[key[0], None]])
    nodes = {node.key: node for node in after.nodes.values()}
    names = {key: full_name(key, nodes.get(key)) for key in reached}
    owner_of: dict[TaskKey, str] = {
        (dag.dag_id, task): owner for dag in dags for task, owner in dag.owners.items()
    }
    owners = defaultdict(list)
    for key in sorted(reached, key=names.__getitem__):
        if owner := _owner(nodes[key], after) if key in nodes else owner_of.get(key):
            owners[owner].append(names[key])
    return Review(
        edges.added,
        edges.removed,
        affected=tuple(sorted(names.values())),
        promises={n.id: str(n.promise) for n in nodes.values() if n.promise and n.key in reached},
        code=tuple(node.id for node in code),
        handwritten=tuple(sorted(name for key, name in names.items() if key not in nodes)),
        owners=dict(sorted(owners.items())),
    )


def _has_other_code(node: Node, earlier: Node | None) -> bool:
    return node.fingerprint != (earlier.fingerprint if earlier else "")


def _owner(node: Node, project: Project) -> str | None:
    defaults = project.workflow_of(node).dag_args.get("default_args") or {}
    owner = node.args.get("owner", defaults.get("owner"))
    return owner if isinstance(owner, str) else None


def _links(project: Project, dags: Iterable[HandwrittenDag]) -> Iterator[tuple[TaskKey, TaskKey]]:
    """Yield each upstream with its reader. Any item of a check counts, even if one is enough."""
    for node in project.nodes.values():
        needs = (need for each in node.inputs for need in each.needs)
        for each in (*needs, *(node.check or {}).get("dependencies", ())):
            yield (each.dag_id, each.task_id), node.key
    for dag in dags:
        for task_id, parents in dag.tasks.items():
            yield from (((dag.dag_id, parent), (dag.dag_id, task_id)) for parent in parents)
        for task_id, upstreams in dag.waits_for.items():
            yield from ((upstream, (dag.dag_id, task_id)) for upstream in upstreams)
