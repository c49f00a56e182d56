"""Printing findings, changed edges and what is left to do, for people and for GitHub."""

from __future__ import annotations

import json
import os
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from airflow_dwdeps.cli.output import complain, counted, printable, say
from airflow_dwdeps.model.finding_groups import by_message, causes_first
from airflow_dwdeps.model.project import Finding, Project

if TYPE_CHECKING:
    from airflow_dwdeps.authoring.checking.graph_diff import Changes

_SHOWN_BESIDE_OUTPUT = 5
_SHOWN_PLACES = 3
# From this many files on, a parameter without a value is one finding.
_MANY_FILES = 3
_UNASSIGNED = re.compile(r"the parameter (\S+) has no value")


def shown_path(path: Path, start: str = ".") -> str:
    """Return the path relative to `start` if it lies inside it, and otherwise the full path."""
    full, base = Path(os.path.normpath(path.absolute())), Path(start).absolute()
    return (full.relative_to(base) if full.is_relative_to(base) else full).as_posix()


def one_per_parameter(findings: Sequence[Finding]) -> list[Finding]:
    """Keep only the first finding of a parameter that lacks a value in many files, with a count."""
    uses = defaultdict(list)
    for finding in findings:
        if finding.code == "unknown-parameter" and (found := _UNASSIGNED.search(finding.message)):
            uses[found[1]].append(finding)
    dropped, counts = set(), []
    for first, *others in uses.values():
        files = {each.file for each in (first, *others)}
        if len(files) >= _MANY_FILES:
            dropped.update([first, *others])
            count = f"It is used on {len(others) + 1} lines in {len(files)} files."
            counts.append(first._replace(message=f"{first.message} {count}"))
    return [*counts, *(finding for finding in findings if finding not in dropped)]


def print_findings(project: Project, findings: Sequence[Finding], limit: int | None = None) -> None:
    """Print each cause once, with its other places.

    Of more than `limit` causes, each code shows its share: those with the most places.
    """
    causes = by_message(findings)
    if limit is None or len(causes) <= limit:
        for cause in causes:
            _print_cause(project, cause, None if limit is None else _SHOWN_PLACES)
        return
    counts = Counter(cause[0].code for cause in causes)
    share = max(1, limit // len(counts))
    for code in counts:
        own = sorted((each for each in causes if each[0].code is code), key=len, reverse=True)
        for cause in own[:share]:
            _print_cause(project, cause, _SHOWN_PLACES)
        if rest := [finding for cause in own[share:] for finding in cause]:
            files = counted(len({finding.file for finding in rest}), "file")
            more = f"And {len(rest)} more {code.value} in {files}."
            say((more, "bold"), " `dwdeps check --all` lists them.\n")


def _print_cause(project: Project, findings: Sequence[Finding], most_places: int | None) -> None:
    def place(finding: Finding) -> str:
        return f"{_one_line(shown_path(project.root / finding.file))}:{finding.line}"

    first, *repeats = findings
    places = [
        f"line {each.line}" if each.file == first.file else place(each)
        for each in repeats[:most_places]
    ]
    more = f" and {len(repeats) - len(places)} more" if len(repeats) > len(places) else ""
    say(
        (f"{place(first)}: ", "bold"),
        (f"{first.severity} {first.code.value}", "red" if first.severity == "error" else "yellow"),
        (f"  (also {', '.join(places)}{more})" if repeats else "", "dim"),
    )
    say(f"  {_one_line(first.message)}\n")


def findings_json(findings: Sequence[Finding]) -> list[dict[str, object]]:
    return [{"code": each.code, "severity": each.severity, **each._asdict()} for each in findings]


def print_summary(project: Project, findings: Sequence[Finding]) -> None:
    errors = sum(finding.severity == "error" for finding in findings)
    warnings = len(findings) - errors
    workflows = {workflow.name for workflow in project.workflows.values()}
    size = f"{counted(len(project.nodes), 'node')} in {counted(len(workflows), 'workflow')}"
    verdict = (counted(errors, "error"), "bold red") if errors else ("no errors", "bold green")
    say(f"{size}: ", verdict, (f", {counted(warnings, 'warning')}" if warnings else "", "yellow"))


def edge_lines(changes: Changes) -> list[tuple[str, str]]:
    """Return a line and its style for each edge added or removed."""
    lines = []
    for sign, colour, edges in (("+", "green", changes.added), ("-", "red", changes.removed)):
        for edge in edges:
            mode = "" if edge.mode == "nearest" else f"  [{edge.mode.value}]"
            lines.append((f"  {sign} {edge.upstream} -> {edge.downstream}{mode}", colour))
    return lines


def report_errors(project: Project, findings: Sequence[Finding]) -> int:
    """Name the errors on stderr, for a command that prints something else. Return its exit code."""
    errors = [finding for finding in causes_first(findings) if finding.severity == "error"]
    sys.stdout.flush()
    for finding in errors[:_SHOWN_BESIDE_OUTPUT]:
        place = f"{shown_path(project.root / finding.file)}:{finding.line}"
        complain(_one_line(f"{place}: {finding.code.value}: {finding.message}"))
    if rest := errors[_SHOWN_BESIDE_OUTPUT:]:
        complain(f"{counted(len(rest), 'more error')}; `dwdeps check` lists them all.")
    return int(bool(errors))


def annotate_finding(project: Project, finding: Finding) -> None:
    file = shown_path(project.root / finding.file, os.environ.get("GITHUB_WORKSPACE", "."))
    place = {"file": file, "line": str(finding.line), "title": finding.code.value}
    annotate(finding.severity, finding.message, **place)


def annotate(level: str, message: str, **properties: str) -> None:
    """Print a GitHub annotation, escaped so that its text cannot inject another command."""

    def escaped(text: str, special: str) -> str:
        return printable(text).translate({ord(char): f"%{ord(char):02X}" for char in special})

    listed = ",".join(key + "=" + escaped(value, "%\n:,") for key, value in properties.items())
    say(f"::{level} {listed}::" + escaped(message, "%\n"))


def _one_line(text: str) -> str:
    """Keep text on one line, so that it cannot pose as a finding or as a command to a CI runner."""
    return " ".join(line.strip() for line in text.splitlines())


def print_steps(steps: Sequence[str]) -> None:
    if steps:
        say(("\nLeft to do", "bold"))
    for number, step in enumerate(steps, 1):
        say(f"  {number}. {step}")


def dag_file_step(root: Path) -> str:
    return (
        "Put a DAG file beside the project, in Airflow's DAG folder:\n"
        "       from airflow_dwdeps import build_dags\n"
        f"       build_dags({json.dumps(root.name, ensure_ascii=False)})"
    )
