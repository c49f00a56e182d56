"""Waiting under a real Airflow: many waits on 10 upstream runs, and the hand-over across DAGs."""

from __future__ import annotations

import random
import time
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from statistics import median

from scripts.servers import run_postgres
from tests.live.harness import Harness, Task

AT = "2026-01-01T02:00"
INTERVAL = 10
WINDOW = 60
UPSTREAMS = [f"up_{n}" for n in range(10)]
HEAD = """\
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
from airflow.sdk import DAG
from airflow_dwdeps import Dependency, DependencyCheckSensor
"""
SENSORS = {
    "DependencyCheckSensor": "dependencies=[Dependency(upstream, 'load')]",
    "ExternalTaskSensor": "external_dag_id=upstream, external_task_id='load', deferrable=True",
}
GENERATED = "Generated wait"
KINDS = (GENERATED, *SENSORS)
# No run is scheduled, since its dates are past and it has no catchup.
PROJECT = "start_date: 2026-01-01\nend_date: 2026-01-01 12:00\ncatchup: false\n"
DAILY = 'schedule: "0 2 * * *"\n'
CHAIN_LENGTH = 16


def source(sensor: str, waits: int) -> str:
    return f"""{HEAD}
for upstream in {UPSTREAMS}:
    with DAG(upstream, is_paused_upon_creation=True):
        EmptyOperator(task_id="load")
    with DAG(f"after_{{upstream}}", max_active_tasks={waits}):
        for n in range({waits // len(UPSTREAMS)}):
            {sensor}(task_id=f"wait_{{n}}", poke_interval={INTERVAL}, {SENSORS[sensor]})
"""


def many_readers(waits: int) -> dict[str, str]:
    """Return the same DAGs as a project, whose waits set no `poke_interval`."""
    files = {"dwdeps.yml": PROJECT}
    for upstream in UPSTREAMS:
        files[f"{upstream}/workflow.yml"] = DAILY + "dag_args: {is_paused_upon_creation: true}"
        files[f"{upstream}/load.yml"] = "virtual: true"
        files[f"after_{upstream}/workflow.yml"] = f"{DAILY}dag_args: {{max_active_tasks: {waits}}}"
        for n in range(waits // len(UPSTREAMS)):
            reader = f"virtual: true\ninputs: [{{node: {upstream}.load}}]"
            files[f"after_{upstream}/reader_{n}.yml"] = reader
    return files


def chain() -> dict[str, str]:
    """Return workflows of two nodes, where each node needs the one before it."""
    files, inputs, seconds = {"dwdeps.yml": PROJECT}, "", random.Random(0)
    for n in range(CHAIN_LENGTH):
        files[f"step_{n}/workflow.yml"] = DAILY
        for node in ("first", "second"):
            # Their ends must not fall in step with the looks.
            files[f"step_{n}/{node}.yml"] = (
                "operator: airflow.providers.standard.operators.bash.BashOperator\n"
                f"args: {{bash_command: sleep {seconds.uniform(0, 12):.1f}}}\n{inputs}"
            )
            inputs = f"inputs: [{{node: step_{n}.{node}}}]"
    return files


def hand_over(folder: Path) -> Iterator[tuple[str, str]]:
    """Measure the time from a producer's end to its reader's start."""
    folder.mkdir()
    with (
        run_postgres() as postgres,
        Harness.start(folder / "home", env=postgres.as_metadata()) as airflow,
    ):
        airflow.add_project("chain", chain())
        runs = {f"step_{n}": airflow.trigger(f"step_{n}", AT) for n in range(CHAIN_LENGTH)}
        steps = [airflow.wait_for_run(dag_id, run, timeout=600) for dag_id, run in runs.items()]

    def delay(producer: Task, reader: Task) -> float:
        assert producer.end
        assert reader.start
        return (reader.start - producer.end).total_seconds()

    inside = median(delay(step["first"], step["second"]) for step in steps)
    across = [delay(before["second"], after["first"]) for before, after in pairwise(steps)]
    yield "Inside a DAG, median", f"{inside:.1f} s"
    yield "Across DAGs, median", f"{median(across):.1f} s, {median(across) / inside:.1f} times that"
    yield "Across DAGs, longest", f"{max(across):.1f} s"


def rows(folder: Path, kind: str, waits: int) -> Iterator[tuple[str, str]]:
    log = folder / "requests.log"
    env = {"PYTHONPATH": str(Path(__file__).with_name("counting")), "REQUEST_LOG": str(log)}
    folder.mkdir()
    with (
        run_postgres() as postgres,
        Harness.start(folder / "home", env=env | postgres.as_metadata()) as airflow,
    ):
        if kind == GENERATED:
            airflow.add_project("waits", many_readers(waits))
        else:
            airflow.add_dags("waits", source(kind, waits))
        runs = {dag_id: airflow.trigger(dag_id, AT) for dag_id in UPSTREAMS}
        for dag_id in UPSTREAMS:
            airflow.trigger(f"after_{dag_id}", AT)

        def count(state: str) -> int:
            path = "/api/v2/dags/~/dagRuns/~/taskInstances"
            found = airflow.client.get(path, state=state, task_display_name_pattern="wait", limit=1)
            return int(found["total_entries"])

        def blocks() -> int:
            return airflow.local.services["triggerer"].log.read_text().count("thread was blocked")

        def have_all_deferred() -> bool:
            """A wait that starts in the triggerer goes to a worker once, to ask why it waits."""
            return (
                count("deferred") == waits and sum(t.was_queued for t in airflow.tasks()) == waits
            )

        airflow.wait_until(have_all_deferred, "all to defer", timeout=3600)
        time.sleep(2 * INTERVAL)
        start, blocked = time.time(), blocks()
        time.sleep(WINDOW)
        times = [float(line.split()[0]) for line in log.read_text().splitlines()]
        yield "Workers held", str(count("running") + count("queued"))
        yield "API requests in a minute of waiting", str(sum(at >= start for at in times))
        yield "Times the triggerer's loop was blocked in it", str(blocks() - blocked)

        for dag_id in runs:
            airflow.pause(dag_id, False)
        airflow.wait_until(lambda: count("success") == waits, "all to pass", timeout=3600)
        tasks = airflow.tasks()
        ends = {f"after_{task.dag_id}": task.end for task in tasks if task.dag_id in UPSTREAMS}
        waiting = [task for task in tasks if "wait" in task.task_id]
        delays = sorted((t.end - ends[t.dag_id]).total_seconds() for t in waiting)
        cell = ", ".join(f"{delays[n]:.0f} s" for n in (0, len(delays) // 2, -1))
        yield "From the upstream's success to the wait's: first, median, last", cell
        yield "API requests in all, with task starts", str(len(log.read_text().splitlines()))
