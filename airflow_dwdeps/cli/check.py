"""`dwdeps check`: report a project's errors and warnings before it is deployed."""

from __future__ import annotations

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from airflow_dwdeps.cli.arguments import add_flag, add_json, add_root, folder
from airflow_dwdeps.cli.findings import (
    annotate,
    annotate_finding,
    edge_lines,
    findings_json,
    one_per_parameter,
    print_findings,
    print_summary,
)
from airflow_dwdeps.cli.output import complain, counted, print_json, say
from airflow_dwdeps.errors import DwdepsError, first_few
from airflow_dwdeps.model.project import Code, Finding, Project, in_order
from airflow_dwdeps.progress import step
from airflow_dwdeps.project.files.discovery import PROJECT_FILE, FileRules, discover
from airflow_dwdeps.project.loader import load_project

if TYPE_CHECKING:
    from airflow_dwdeps.authoring.checking.review import Review

_SHOWN_CAUSES = 15


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_root(parser, optional=True)
    parser.add_argument(
        "--dags", metavar="FOLDER", type=folder, help="import and check hand-written DAGs too"
    )
    parser.add_argument(
        "--base", metavar="GIT_REF", help="review changed code and edges, and what they reach"
    )
    add_flag(parser, "--all", "list every finding at every place")
    form = parser.add_mutually_exclusive_group()
    form.add_argument(
        "--format", choices=("text", "github"), help="github annotates a pull request"
    )
    add_json(form)


def run(args: argparse.Namespace) -> int:
    project, findings, changes = _check(args.root, args.dags, args.base)
    if not args.all:
        findings = tuple(one_per_parameter(findings))
    errors = sum(finding.severity == "error" for finding in findings)
    if args.json:
        report: dict[str, Any] = {"findings": findings_json(findings)}
        if changes:
            report["changes"] = changes.to_json()
        print_json(report)
        return int(bool(errors))
    if args.format == "github":
        if changes and (changes.affected or changes.removed):
            lines = "\n".join(line for line, _ in _describe(changes, args.base))
            annotate("notice", lines, title="Dependency changes")
        for finding in findings:
            annotate_finding(project, finding)
    else:
        if changes:
            for line in _describe(changes, args.base):
                say(line)
            say()
        print_findings(project, findings, None if args.all else _SHOWN_CAUSES)
    print_summary(project, findings)
    return int(bool(errors))


def _check(
    root: Path, dags: Path | None, base: str | None
) -> tuple[Project, tuple[Finding, ...], Review | None]:

    # What --dags and --base need is imported only for them, so that a plain check starts quickly.
    handwritten, changes = None, None
    if dags:
        from airflow_dwdeps.authoring.checking.load_dags import read_dags

        handwritten = read_dags(dags, root)
    known_dags = handwritten.dags if handwritten else None
    try:
        if dags and not _holds_project(root):
            with TemporaryDirectory(prefix="dwdeps-") as empty:
                Path(empty, PROJECT_FILE).touch()
                project = load_project(empty, use_cache=False, handwritten=known_dags)
            project = project._replace(root=root.resolve())
        else:
            project = load_project(root, jobs=0, handwritten=known_dags)
    except DwdepsError as error:
        # Report it as a finding, so that it also reaches a script that reads the JSON.
        missing = Finding(Code.CONFIG_ERROR, PROJECT_FILE, 1, error.message)
        return Project(root, (), {}, {}, (missing,)), (missing,), None
    found = list(handwritten.findings(project)) if handwritten else []
    if handwritten and project.nodes and not handwritten.refusals:
        complain(f"No file in {dags} builds this project, so operators and `args` are not checked.")
    if base is not None:
        from airflow_dwdeps.authoring.checking.git_snapshot import export
        from airflow_dwdeps.authoring.checking.graph_diff import outputs_in_use, scratch_root
        from airflow_dwdeps.authoring.checking.moves import moved_nodes
        from airflow_dwdeps.authoring.checking.review import review

        with step("reading the base commit"), scratch_root(project.root) as scratch:
            export(root, base, scratch)
            existed = (scratch / PROJECT_FILE).exists()
            before = load_project(scratch, jobs=0, handwritten=known_dags) if existed else None
        changes = review(before, project, known_dags or ())
        if before:
            found += [*outputs_in_use(before, project), *moved_nodes(before, project)]
    return project, in_order([*project.findings, *found]), changes


def _holds_project(root: Path) -> bool:
    """A project that lies deeper, or has lost its dwdeps.yml, must not pass for none."""
    if (root / PROJECT_FILE).exists():
        return True
    layout = discover(root, FileRules())
    return bool(layout.workflows) or any(PROJECT_FILE in each.files for each in layout.listings)


def _describe(changes: Review, base: str) -> list[tuple[str, str]]:
    if not (changes.affected or changes.removed):
        return [(f"No edges have changed since {base}. Nor has any code.", "")]
    lines = []
    if changes.code:
        lines.append((f"Code changed since {base}:", "bold"))
        lines += [(f"  {node}", "") for node in changes.code]
    if changes.added or changes.removed:
        lines += [(f"Edges changed since {base}:", "bold"), *edge_lines(changes)]
    lines.append((f"{counted(len(changes.affected), 'node')} affected:", "bold"))
    for name in changes.affected:
        lines.append((f"  {name}{'  (hand-written)' if name in changes.handwritten else ''}", ""))
    if changes.owners:
        lines.append(("Owners:", "bold"))
        lines += [(f"  {who}: {first_few(names)}", "") for who, names in changes.owners.items()]
    if changes.promises:
        lines.append((f"{counted(len(changes.promises), 'promise')} touched:", "bold"))
        lines += [(f"  {node}, by {when}", "yellow") for node, when in changes.promises.items()]
    return lines
