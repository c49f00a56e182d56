"""The tables that `init` lists under `external` and `shared_outputs`, once it can load."""

from __future__ import annotations

import glob
import re
from collections.abc import Mapping, Sequence

from airflow_dwdeps.authoring.adopting.adoption import Adoption, few_files
from airflow_dwdeps.authoring.editing.entries import spelling
from airflow_dwdeps.authoring.editing.yaml_text import scalar
from airflow_dwdeps.lineage.model import Effect, Lineage, Origin, TableRef
from airflow_dwdeps.lineage.names import split_name
from airflow_dwdeps.model.project import Code, Node, Project
from airflow_dwdeps.project.edges import node_graph


def add_shared_by_routines(project: Project, done: Adoption) -> None:
    """Only a load sees that several files write one table, such as a log, through procedures."""
    writers: dict[str, list[str]] = {}
    for node in project.nodes.values():
        for output in node.outputs:
            if output.origin is Origin.PARSED:
                writers.setdefault(output.name, []).append(node.file)
    for table, files in sorted(writers.items()):
        if len(files) > 1:
            done.shared.setdefault(glob.escape(table), f"written by {few_files(files)}")


def add_unproduced(
    project: Project,
    lineages: Mapping[str, Lineage],
    scripts_by_table: Mapping[str, list[str]],
    done: Adoption,
) -> None:
    """List the tables that nodes read and that no node produces."""
    readers: dict[str, list[Node]] = {}
    spellings: dict[str, set[str]] = {}
    by_table: dict[str, dict[str, list[Node]]] = {}
    graph = node_graph(project)
    all_tables = (table for each in lineages.values() for table in (*each.inputs, *each.outputs))
    shortened = {table.name for table in all_tables if "." not in table.written}
    doubted = set()
    held = {node.id: node for node in project.nodes.values() if _may_destroy_history(node)}
    for node in project.nodes.values():
        tables = {
            table.name: table
            for table in lineages.get(node.file, Lineage()).inputs
            # An annotation such as `shop.1042_out` names a node, and needs that id pinned.
            if table.origin is Origin.PARSED or not re.fullmatch(r".*\.\d+_out", table.name)
        }
        tables |= {e.name: TableRef(e.name, e.name, e.line, e.origin) for e in node.inputs if e.via}
        if node.script:
            parsed = (e for e in node.inputs if e.origin is Origin.PARSED)
            tables = {e.name: TableRef(e.name, e.name, e.line, e.origin) for e in parsed} | tables
        for each in node.inputs:
            # Once a setup file is ignored, the tables that it only creates come from outside.
            makers = [
                project.nodes.get(need.upstream)
                for need in each.needs
                if need.upstream not in held
                or _loads(lineages[held[need.upstream].file], each.name)
            ]
            if each.name in tables and not each.external and not _is_output(each.name, makers):
                doubted |= {each.name} if makers else set()
                readers.setdefault(each.name, []).append(node)
                spellings.setdefault(each.name, set()).add(spelling(node, tables[each.name]))
        for output in node.outputs:
            namesakes = by_table.setdefault(split_name(output.name)[-1], {})
            namesakes.setdefault(output.name, []).append(node)
    for name, nodes in sorted(readers.items()):
        remark = f"read by {few_files([node.file for node in nodes])}"
        if scripts := scripts_by_table.get(name):
            remark += f"; is it loaded by {few_files(scripts)}?"
            doubted.add(name)
        namesakes = by_table.get(split_name(name)[-1], {})
        ids = {node.id for node in nodes}
        for other, writers in namesakes.items():
            # If `orders` is made from `raw.orders`, these are clearly two tables.
            if other != name and ids.isdisjoint(graph.upstream(each.id for each in writers)):
                done.namesakes[name] = other
                remark += f"; is it the table of {few_files([writer.file for writer in writers])}?"
                # `crm.orders` and `erp.orders` say that they differ, but a bare `orders` does not.
                if name in shortened or other in shortened:
                    doubted.add(name)
                break
        # If all files spell it alike, keep that spelling, which survives a change of `project`.
        pattern = min(spellings[name]) if len(spellings[name]) == 1 else name
        entry = glob.escape(pattern)
        if name not in doubted:
            done.external.setdefault(entry, remark)
            # Its only writers are setup files. Once they no longer run, two jobs that wrote it
            # would pass unnoticed.
            done.shared.pop(glob.escape(name), None)
        elif name in done.namesakes:
            # Whoever uncomments this has said that they are two tables.
            done.maybe_external.setdefault(f"{{table: {scalar(entry)}, separate: true}}", remark)
        else:
            done.maybe_external.setdefault(scalar(entry), remark)


def _may_destroy_history(node: Node) -> bool:
    return any(error.code is Code.MAY_DESTROY_HISTORY for error in node.errors)


def _loads(lineage: Lineage, table: str) -> bool:
    """Tell whether a file fills the table from others, and not only with rows of its own text."""
    effects = {change.effect for change in lineage.changes if change.name == table}
    return bool(lineage.inputs and effects - {Effect.EMPTIES})


def _is_output(name: str, makers: Sequence[Node | None]) -> bool:
    """Tell whether a maker really has this output. None stands for a hand-written DAG.

    A file with an error counts as the maker of any table that it mentions, and has no such output.
    """
    return any(not maker or any(each.name == name for each in maker.outputs) for maker in makers)
