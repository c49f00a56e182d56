"""How long DAG files take to load, against a hand-written file with the same tasks."""

from __future__ import annotations

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from airflow_dwdeps.model.project import WAIT_SUFFIX, Workflow
from airflow_dwdeps.project.loader import load_project
from benchmarks import shapes
from benchmarks.baselines import write_baselines
from benchmarks.measuring import Bench, Result, seconds

SHAPES = {"Uniform": shapes.uniform, "Realistic": shapes.realistic}
Rows = Iterator[tuple[str, str]]


def rows(folder: Path, shape: str, nodes: int, repeats: int) -> Rows:
    bench = Bench(folder, lambda root: SHAPES[shape](root, nodes))
    slow_repeats = repeats if nodes <= 1000 else 1
    cold = bench.measure("load", "ours.py", repeats=slow_repeats, before=bench.empty_caches)
    project = load_project(bench.project)
    if errors := [str(each) for each in project.findings if each.severity == "error"]:
        raise SystemExit("\n".join(errors))
    last = max(workflow.name for workflow in project.workflows.values())
    write_baselines(folder, project, last)

    floor = bench.measure("load", "floor.py", repeats=repeats)
    if floor.tasks != cold.tasks:
        raise SystemExit(f"The files do not hold the same tasks: {floor}, {cold}")
    yield "Floor: a hand-written file", seconds(floor)
    yield from _warm_rows(bench, last, floor, repeats)
    bare = seconds(bench.measure("parse", "warehouse")) if nodes <= 1000 else "not run"
    yield "Bare `sqlglot.parse`", bare
    if find_spec("dagfactory"):
        factory = bench.measure("load", "factory.py", repeats=slow_repeats)
        yield "dag-factory, which parses no SQL", seconds(factory)
        yield "Cold load, to dag-factory", seconds(cold, factory)
    else:
        yield "Cold load", seconds(cold)
    yield from _start_rows(bench, project.workflows[last], repeats)


def _warm_rows(bench: Bench, workflow: str, floor: Result, repeats: int) -> Rows:
    edited = max((bench.project / workflow).glob("ads_*.sql"))

    def check_out() -> None:
        """As a git DAG bundle does for each commit: a path not seen before, and no `.dwdeps/`."""
        _edit_query(edited)
        checkout = Path(tempfile.mkdtemp(dir=bench.folder))
        without_cache = shutil.ignore_patterns(".dwdeps")
        shutil.copytree(bench.project, checkout / "warehouse", ignore=without_cache)
        shutil.copy(bench.folder / "ours.py", checkout)
        (bench.folder / "checkout").unlink(missing_ok=True)
        (bench.folder / "checkout").symlink_to(checkout)

    unchanged = bench.measure("load", "ours.py", repeats=repeats)
    yield "Warm load with no edit, to the floor", seconds(unchanged, floor)
    warm = bench.measure("load", "ours.py", repeats=repeats, before=lambda: _edit_query(edited))
    yield "After an edit to one query, to the floor", seconds(warm, floor)
    memory = f"{warm.peak:.0f} MiB: **{warm.peak / floor.peak:.2f}**"
    yield "Its process's peak memory, to the floor's", memory
    first = bench.measure("load", "checkout/ours.py", repeats=repeats, before=check_out)
    yield "The same edit in a new checkout, to the floor", seconds(first, floor)
    rewired = bench.measure("load", "ours.py", repeats=repeats, before=_edge_adder(edited))
    yield "After an edit that adds an edge, to the floor", seconds(rewired, floor)


def _edit_query(file: Path) -> None:
    """Change the rows that it makes, and move all of its lines."""
    text = file.read_text()
    file.write_text("-- edited\n" + text.replace("ROUND(", "ROUND(1 + ", 1))


def _edge_adder(file: Path) -> Callable[[], None]:
    """Return a function that gives the file one more input from its own folder."""
    others = sorted(set(file.parent.glob("ads_*.sql")) - {file})

    def add_edge() -> None:
        with file.open("a") as stream:
            stream.write(f"\n--@extra_input={others.pop().stem}\n")

    return add_edge


def _start_rows(bench: Bench, workflow: Workflow, repeats: int) -> Rows:
    bench.measure("command", "compile", "warehouse")
    # A worker has the project at another path, with other file times, and no cache of its own.
    bench.empty_shared_cache()
    shipped = bench.folder / "shipped"
    shutil.copytree(bench.project, shipped / "warehouse", copy_function=shutil.copy)
    shutil.copy(bench.folder / "ours.py", shipped)
    one = bench.measure("load", "one.py", repeats=repeats)
    yield "A hand-written file of one DAG", seconds(one)

    # In the realistic shape, each `ods` node reads an external table.
    source, inner = (min(n for n in workflow.nodes if n.startswith(p)) for p in ("ods_", "dws_"))
    wait = max(workflow.nodes.values(), key=lambda node: len(node.waits)).name + WAIT_SUFFIX

    def start(task_id: str, repeats: int, before: Callable[[], object] = tuple) -> str:
        kind, file = "wait" if task_id == wait else "load", shipped / "ours.py"
        starting = workflow.dag_id, task_id
        result = bench.measure(kind, file, repeats=repeats, before=before, starting=starting)
        if result.tasks != one.tasks:
            raise SystemExit(f"A task start built other DAGs: {result}")
        return seconds(result, one)

    # The times of files that changed just now are not trusted yet.
    time.sleep(2)
    yield "The start of a task that reads other nodes, to that", start(inner, repeats)
    yield "Of a source: a machine's first, after `compile`", start(source, 1)
    yield "Of a source: a later one", start(source, repeats)
    yield "Of a wait", start(wait, repeats)
    # Nothing reads an `ads` table of a workflow before its own.
    unrelated = min((shipped / "warehouse").glob("*/ads_*.sql"))
    edit = partial(_edit_query, unrelated)
    yield "The first after an edit to an unrelated query: the task", start(inner, repeats, edit)
    yield "The same: the source", start(source, repeats, edit)
    yield "The same: the wait", start(wait, repeats, edit)
    yield "A later one: the source", start(source, repeats)
    yield (
        "The first after a new edge elsewhere: the source",
        start(source, 1, _edge_adder(unrelated)),
    )
