"""How the work of each local command grows with the project, and with mixing its schedules."""

from __future__ import annotations

import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import shapes
from benchmarks.measuring import Bench, append_comment, seconds
from tests.authoring.importing.exports import FORMATS, warehouse, write_zip
from tests.data.make_warehouse import write

CHAIN_LENGTH = 300
SIZES = (300, 3000)
GIT = ("git", "-c", "user.name=bench", "-c", "user.email=bench@example.com")


def mixed_schedules(folder: Path) -> Iterator[tuple[str, str]]:
    """Load a chain of workflows that an edge back in time closes to a loop."""
    daily, mixed = (
        Bench(folder / name, partial(shapes.chain, workflows=CHAIN_LENGTH, mixed=name == "mixed"))
        for name in ("daily", "mixed")
    )
    for label, prepare in (
        ("Cold", Bench.empty_caches),
        ("Warm, after one edit", lambda bench: append_comment(bench.project / "wf0001/t1.sql")),
    ):
        base, result = (
            bench.measure("load", "ours.py", repeats=2, before=partial(prepare, bench))
            for bench in (daily, mixed)
        )
        yield f"{label}: all daily", seconds(base)
        yield f"{label}: mixed, to all daily", seconds(result, base)


def ten_times(folder: Path, shape: str) -> Iterator[tuple[str, str]]:
    """Give each command's time and memory on a project, relative to one a tenth of its size."""

    def write_project(root: Path, size: int) -> None:
        if shape == "Chain":
            shapes.chain(root, size, mixed=True)
        else:
            shapes.realistic(root, size)
        write(root / "alone/workflow.yml", 'schedule: "0 2 * * *"\n')
        write(root / "alone/one.sql", "CREATE OR REPLACE TABLE one AS SELECT 1 AS n\n")
        for call in ("init -q", "add -A", "commit -qm first"):
            subprocess.run([*GIT, *call.split()], cwd=root, check=True)

    def calls(bench: Bench) -> dict[str, str]:
        last = min(max(bench.project.glob("wf*")).glob("*.sql")).stem
        return {
            "`check`, cold": "check warehouse",
            "`check`": "check warehouse",
            "`check --base`": "check warehouse --base HEAD",
            "`check --dags`": "check warehouse --dags .",
            "`graph`": "graph warehouse",
            "`graph --upstream --json`": f"graph warehouse --upstream {last} --json",
            "`show`": f"show warehouse {last}",
            "`explain`": f"explain warehouse {last} --bizdate 2026-05-31",
            "`run`": "run warehouse alone.one --bizdate 2026-05-31 --database try.duckdb",
            "`edit add-output`": f"edit add-output warehouse {last} extra",
            "`compile`": "compile warehouse",
        }

    return _rows(folder, write_project, calls)


def adopting(folder: Path) -> Iterator[tuple[str, str]]:
    """The same for the commands that need no project."""

    def write_sources(root: Path, size: int) -> None:
        shapes.uniform(root, size)
        for file in list(root.rglob("*.yml")):
            file.unlink()
        write_zip(root.parent / "export.zip", FORMATS["package"](warehouse(size)))

    def calls(bench: Bench) -> dict[str, str]:
        files = " ".join(str(f.relative_to(bench.folder)) for f in bench.project.glob("*/*.sql"))
        return {
            "`--help`": "--help",
            "The start of a command that asks Airflow": "status --help",
            "`schema`": "schema node",
            "`lineage` of all files": f"lineage {files} --dialect duckdb",
            "`init`": "init warehouse --timezone UTC",
            "`import`": "import dataworks export.zip imported",
        }

    return _rows(folder, write_sources, calls)


def _rows(
    folder: Path, write_files: Callable[[Path, int], None], calls: Callable[[Bench], dict[str, str]]
) -> Iterator[tuple[str, str]]:
    """Run each call once, in their order, so that only the first finds no cache."""
    benches = [Bench(folder / str(size), partial(write_files, size=size)) for size in SIZES]
    for label in calls(benches[0]):
        small, large = (each.measure("command", *calls(each)[label].split()) for each in benches)
        memory = f"{large.peak:.0f} MiB: **{large.peak / small.peak:.1f}**"
        yield label, f"{seconds(large, small)}; {memory}"
