"""Measure pieces of work, each in a new process.

Each line of the input is a job as JSON, and gets a line of JSON in return. With the argument
`airflow`, Airflow is imported first, and each job is forked from that, as Airflow's own loads are.
"""

from __future__ import annotations

import gc
import json
import os
import re
import resource
import sys
import time
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

WAIT_TIME = datetime(2026, 6, 10, tzinfo=timezone.utc)


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def peak_mib() -> float:
    """On Linux, `getrusage` would count the memory of the process that started this one."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 2**10


def start_airflow() -> None:
    """Do what any DAG file costs, on both sides of a comparison: load providers and plugins."""
    import airflow.providers.standard.sensors.external_task  # noqa: F401

    tasks_of(str(Path(__file__).with_name("dag_files") / "warm_up.py"))


def tasks_of(file: str) -> list[Any]:
    from airflow.dag_processing.dagbag import DagBag

    bag = DagBag(file)
    if bag.import_errors:
        raise SystemExit(str(bag.import_errors))
    return [task for dag in bag.dags.values() for task in dag.tasks]


def load(file: str) -> int:
    """Import a DAG file, and return the number of its tasks."""
    return len(tasks_of(file))


def wait(file: str) -> int:
    """Also do what the wait with the most inputs does first: choose them, and find when due."""
    tasks = tasks_of(file)

    from airflow_dwdeps.model.instances import needed
    from airflow_dwdeps.runtime.inputs_wait import InputsWait, last_due

    places = [task.node_context for task in tasks if isinstance(task, InputsWait)]
    place = max(places, key=lambda each: len(each.node.waits))
    assert place.node.timing.schedule
    at = place.node.timing.schedule.after(WAIT_TIME)
    last_due(place, needed(place.requirements._replace(parents=()).links(), at), at)
    return len(tasks)


def parse(project: str) -> int:
    import sqlglot

    for file in sorted(Path(project).glob("*/*.sql")):
        sqlglot.parse(file.read_text(encoding="utf-8"), read="duckdb")
    return 0


def command(*arguments: str) -> int:
    from airflow_dwdeps.cli import main

    try:
        status = main(list(arguments))
    except SystemExit as end:
        status = bool(end.code)
    if status:
        raise SystemExit(f"dwdeps {' '.join(arguments)} failed")
    return 0


def run_job(job: dict[str, Any], peak_before_fork: float) -> dict[str, Any]:
    os.chdir(job["cwd"])
    os.environ.update(job["env"])
    kind, *arguments = job["arguments"]
    work: Any = {"load": load, "wait": wait, "parse": parse, "command": command}[kind]
    # Or a full collection that Airflow's import has made due would fall to one side by chance.
    gc.collect()
    cpu, peak = cpu_seconds(), peak_mib()
    tasks = work(*arguments)
    return {
        "cpu": cpu_seconds() - cpu,
        "peak": peak_before_fork + peak_mib() - peak,
        "tasks": tasks,
    }


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    if sys.argv[1:] == ["airflow"]:
        start_airflow()
    for line in sys.stdin:
        peak = peak_mib()
        if not (child := os.fork()):
            print(json.dumps(run_job(json.loads(line), peak)), file=answers, flush=True)
            os._exit(0)
        if os.waitpid(child, 0)[1]:
            raise SystemExit(f"This job failed: {line}")


if __name__ == "__main__":
    main()
