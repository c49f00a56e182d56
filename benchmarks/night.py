"""How long a night of short jobs takes under a real Airflow, across DAGs and in one."""

from __future__ import annotations

import random
from collections.abc import Iterator
from pathlib import Path

from scripts.servers import Postgres, run_postgres
from tests.live.harness import Harness, Task

AT, BIZDATE = "2026-01-01T02:00", "20251231"
# No run is scheduled, since its dates are past and it has no catchup.
PROJECT = """\
dialect: postgres
conn_id: night
start_date: 2026-01-01
end_date: 2026-01-01 12:00
catchup: false
"""
BY_HAND = """\
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
from airflow.sdk import DAG

dags, tasks = {{}}, {{}}
for table, (dag_id, sql, inputs) in {jobs!r}.items():
    dag = dags.setdefault(dag_id, DAG(dag_id))
    with dag:
        tasks[table] = SQLExecuteQueryOperator(task_id=table, conn_id="night", sql=sql)
        if inputs and tasks[inputs[0]].dag is not dag:
            ExternalTaskSensor(
                task_id=f"{{table}}__wait",
                external_dag_id=tasks[inputs[0]].dag_id,
                external_task_ids=inputs,
                deferrable=True,
                poke_interval=10,
            ) >> tasks[table]
        else:
            [tasks[each] for each in inputs] >> tasks[table]
"""


class Night:
    """Layers of jobs. Each reads two tables of the layer before, and adds up their one row."""

    def __init__(self, name: str, *, across_dags: bool, layers: int = 8, width: int = 8) -> None:
        self.name, self._total = name, 2 ** (layers - 1)
        # By the table that a job writes: its DAG, its SQL and its inputs.
        self.jobs: dict[str, tuple[str, str, list[str]]] = {}
        chooser, before = random.Random(0), list[str]()
        for layer in range(layers):
            tables = [f"{name}_{layer}_{n}" for n in range(width)]
            for table in tables:
                inputs = chooser.sample(before, 2) if before else []
                parts = [f"(SELECT sum(n) FROM {i} WHERE ds = '${{bizdate}}')" for i in inputs]
                sql = (
                    f"DELETE FROM {table} WHERE ds = '${{bizdate}}';\n"
                    f"INSERT INTO {table} (ds, n) SELECT '${{bizdate}}', {' + '.join(parts) or 1};"
                )
                self.jobs[table] = (f"{name}_{layer}" if across_dags else name), sql, inputs
            before = tables
        self._last_tables = before
        self._dag_ids = list(dict.fromkeys(dag_id for dag_id, _, _ in self.jobs.values()))

    def add_as_project(self, airflow: Harness) -> Night:
        files = {f"{dag_id}/workflow.yml": 'schedule: "0 2 * * *"' for dag_id in self._dag_ids}
        files |= {f"{dag_id}/{table}.sql": sql for table, (dag_id, sql, _) in self.jobs.items()}
        airflow.add_project(self.name, {"dwdeps.yml": PROJECT, **files})
        return self

    def add_by_hand(self, airflow: Harness) -> Night:
        source = BY_HAND.format(jobs=self.jobs).replace("${bizdate}", BIZDATE)
        airflow.add_dags(self.name, source)
        return self

    def run(self, airflow: Harness, postgres: Postgres) -> float:
        """Return the seconds from the first job's start to the last one's end."""
        postgres.sql("; ".join(f"CREATE TABLE {table} (ds text, n int)" for table in self.jobs))
        runs = {dag_id: airflow.trigger(dag_id, AT) for dag_id in self._dag_ids}
        tasks: list[Task] = []
        for dag_id, run_id in runs.items():
            tasks += airflow.wait_for_run(dag_id, run_id, timeout=900).values()
        for table in self._last_tables:
            if (found := postgres.sql(f"SELECT * FROM {table}")) != [(BIZDATE, self._total)]:
                raise SystemExit(f"{table} has wrong rows: {found}")
        start = min(task.start for task in tasks if task.start)
        return (max(task.end for task in tasks if task.end) - start).total_seconds()


def rows(folder: Path) -> Iterator[tuple[str, str]]:
    folder.mkdir()
    with (
        run_postgres() as postgres,
        Harness.start(folder / "home", env=postgres.as_metadata()) as airflow,
    ):
        airflow.add_connection("night", postgres)
        # A triggerer takes several seconds over its first call to Airflow's API.
        warm_up = Night("warm_up", across_dags=True, layers=2, width=2)
        warm_up.add_as_project(airflow).run(airflow, postgres)
        nights = (
            Night("by_hand", across_dags=False).add_by_hand(airflow),
            Night("one", across_dags=False).add_as_project(airflow),
            Night("across", across_dags=True).add_as_project(airflow),
            Night("sensors", across_dags=True).add_by_hand(airflow),
        )
        by_hand, one, across, sensors = (night.run(airflow, postgres) for night in nights)
    yield "One hand-written DAG", f"{by_hand:.0f} s"
    yield "One workflow, to that", f"{one:.0f} s: **{one / by_hand:.2f}**"
    yield "A workflow for each layer, to one workflow", f"{across:.0f} s: **{across / one:.2f}**"
    yield "The same, to one hand-written DAG", f"**{across / by_hand:.2f}**"
    yield "A hand-written DAG for each layer, with sensors", f"{sensors:.0f} s"
    yield "A workflow for each layer, to that", f"**{across / sensors:.2f}**"
