"""`import adopt-races`: let nodes wait for the tables that an import with exact edges excluded."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

from airflow_dwdeps.authoring.editing import yaml_text
from airflow_dwdeps.authoring.editing.entries import names_of
from airflow_dwdeps.authoring.editing.transaction import Transaction
from airflow_dwdeps.authoring.importing.planning.races import would_loop
from airflow_dwdeps.authoring.importing.planning.wiring import RACE_MARK
from airflow_dwdeps.model.project import Node, Project
from airflow_dwdeps.progress import step
from airflow_dwdeps.project.edges import edges
from airflow_dwdeps.schedule.matching import Mode

_MARK = f"# {RACE_MARK}"


class ExcludedTable(NamedTuple):
    node: str
    # As it is written under `exclude_inputs`.
    table: str
    writers: tuple[str, ...]


class AdoptedRaces(NamedTuple):
    adopted: list[ExcludedTable]
    # Those that would make nodes wait for each other. They stay excluded.
    looping: list[ExcludedTable]
    project: Project


@step("adopting races")
def adopt_races(project: Project, nodes: Sequence[Node]) -> AdoptedRaces:
    """Remove the marked exclusions of these nodes, unless that gives any node an error."""
    nodes = [node for node in nodes if node.settings_file and _is_marked(project, node)]
    if not nodes:
        return AdoptedRaces([], [], project)
    edit = Transaction(project, nodes[0])
    adopted, looping = _split_off_loops(project, list(_races(edit, nodes)))
    for race in adopted:
        _remove_exclusion(edit, race)
    return AdoptedRaces(adopted, looping, edit.commit())


def _is_marked(project: Project, node: Node) -> bool:
    return _MARK.encode() in (project.root / str(node.settings_file)).read_bytes()


def _races(edit: Transaction, nodes: Sequence[Node]) -> Iterator[ExcludedTable]:
    writers = defaultdict(list)
    for writer in edit.project.nodes.values():
        for output in writer.outputs:
            writers[output.name].append(writer)
    for node in nodes:
        for item in yaml_text.items(edit.settings(node).text, "exclude_inputs"):
            if item.has_mark(_MARK):
                found = (each for name in names_of(node, item) for each in writers[name])
                # The tables of a manual workflow are external to all others.
                ids = {w.id for w in found if w.timing.schedule or w.workflow == node.workflow}
                yield ExcludedTable(node.id, str(item.value), tuple(sorted(ids - {node.id})))


def _remove_exclusion(edit: Transaction, race: ExcludedTable) -> None:
    settings = edit.settings(edit.project.nodes[race.node])
    settings.text = yaml_text.remove_items(
        settings.text, "exclude_inputs", lambda item: item.value == race.table, _MARK
    )


def _split_off_loops(
    project: Project, races: list[ExcludedTable]
) -> tuple[list[ExcludedTable], list[ExcludedTable]]:
    """Return the races that can all be adopted together, and the others."""
    parents = defaultdict(set)
    for edge in edges(project):
        if edge.mode is Mode.NEAREST:
            parents[edge.downstream].add(edge.upstream)
    loops = would_loop(parents, [(race.node, race.writers) for race in races])
    looping = dict.fromkeys(compress(races, loops))
    return [race for race in races if race not in looping], list(looping)
