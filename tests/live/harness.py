"""What tests do to a running Airflow, mostly through its REST API."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, TypeVar

import pendulum

from airflow_dwdeps.client import ApiError, api_path
from airflow_dwdeps.dev.local import DUCKDB_POOL, LocalAirflow
from airflow_dwdeps.dev.service import LOOPBACK
from airflow_dwdeps.model.project import WAIT_SUFFIX
from airflow_dwdeps.model.results import XCOM_KEY
from scripts.servers import Postgres

T = TypeVar("T")

FINISHED = ("success", "failed", "skipped", "upstream_failed", "removed")
TIMEOUT = 180


def moment(value: str | datetime) -> datetime:
    """Read a time; one without an offset is in UTC."""
    parsed = pendulum.parse(value) if isinstance(value, str) else value
    return datetime.fromtimestamp(parsed.timestamp(), timezone.utc)


def scheduled(at: str | datetime) -> str:
    """Return the id of the scheduled run that fires at `at`."""
    return f"scheduled__{moment(at).isoformat()}"


@dataclass(frozen=True)
class Task:
    """A task instance as it was when it was read."""

    dag_id: str
    run_id: str
    task_id: str
    state: str | None
    start: datetime | None
    end: datetime | None
    try_number: int
    pool: str
    # Whether it was ever sent to a worker in this try.
    was_queued: bool

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Task:
        start, end = (entry[key] and moment(entry[key]) for key in ("start_date", "end_date"))
        ids = entry["dag_id"], entry["dag_run_id"], entry["task_id"]
        place = entry["pool"], entry["queued_when"] is not None
        return cls(*ids, entry["state"], start, end, entry["try_number"], *place)


class Harness:
    """Tests share one, so each gives its files and DAGs names of its own."""

    def __init__(self, local: LocalAirflow) -> None:
        self.local = local
        self.client = local.client

    @classmethod
    @contextmanager
    def start(
        cls, home: Path, env: Mapping[str, str] | None = None, **options: Any
    ) -> Iterator[Harness]:
        """Run an Airflow that parses a file when it is new or changed, and not otherwise."""
        settings = {
            "AIRFLOW__DAG_PROCESSOR__BUNDLE_REFRESH_CHECK_INTERVAL": "1",
            "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
            "AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL": "2",
            **(env or {}),
        }
        options = {"duckdb_conn_ids": ["warehouse"], "pools": {"warehouse": 1}, **options}
        with LocalAirflow(home, env=settings, **options) as local:
            yield cls(local)

    # Files

    def write(self, files: Mapping[str, str], folder: str = "") -> Path:
        """Write files, dedented, below the DAGs folder. Airflow never sees half of one."""
        root = self.local.dags_folder / folder
        for name, text in files.items():
            draft = self.local.home / "draft"
            draft.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            draft.replace(root / name)
        return root

    def add_dags(self, name: str, source: str) -> list[str]:
        """Write or replace `<name>.py`, wait until it is parsed, and return its DAGs' ids."""
        since = datetime.now(timezone.utc)
        self.write({f"{name}.py": source})
        return self.wait_for_parse(f"{name}.py", since)

    def add_project(self, name: str, files: Mapping[str, str]) -> list[str]:
        """Write or change files of the project in `<name>/`, and load it as `add_dags` does."""
        self.write(files, name)
        return self.add_dags(name, f"from airflow_dwdeps import build_dags\nbuild_dags({name!r})\n")

    def wait_for_parse(self, file: str, since: datetime) -> list[str]:
        def parsed() -> list[str]:
            for error in self.client.items(api_path("importErrors"), "import_errors"):
                if error["filename"] == file and moment(error["timestamp"]) > since:
                    raise AssertionError(f"{file} failed to import:\n{error['stack_trace']}")
            return sorted(
                dag["dag_id"]
                for dag in self.client.items(api_path("dags"), "dags")
                if dag["relative_fileloc"] == file and moment(dag["last_parsed_time"]) > since
            )

        return self.wait_until(parsed, f"{file} to be parsed")

    # Actions

    def trigger(self, dag_id: str, at: str | datetime | None = None, **body: Any) -> str:
        """Start a manual run with the logical date `at`, or with none, and return its id."""
        body["logical_date"] = at and moment(at).isoformat()
        return self.client.request("POST", api_path("dags", dag_id, "dagRuns"), body)["dag_run_id"]

    def clear(self, dag_id: str, run_id: str, *task_ids: str, downstream: bool = False) -> None:
        """Clear tasks of a run; with none named, all."""
        body = {
            "dag_run_id": run_id,
            "task_ids": list(task_ids) or None,
            "include_downstream": downstream,
            "only_failed": False,
            "dry_run": False,
        }
        self.client.request("POST", api_path("dags", dag_id, "clearTaskInstances"), body)

    def mark(self, dag_id: str, run_id: str, task_id: str, state: str) -> None:
        path = api_path("dags", dag_id, "dagRuns", run_id, "taskInstances", task_id)
        self.client.request("PATCH", path, {"new_state": state})

    def mark_run(self, dag_id: str, run_id: str, state: str) -> None:
        self.client.request("PATCH", api_path("dags", dag_id, "dagRuns", run_id), {"state": state})

    def backfill(self, dag_id: str, first: str | datetime, last: str | datetime) -> None:
        dates = {"from_date": moment(first).isoformat(), "to_date": moment(last).isoformat()}
        self.client.request("POST", api_path("backfills"), {"dag_id": dag_id, **dates})

    def pause(self, dag_id: str, paused: bool = True) -> None:
        self.client.request("PATCH", api_path("dags", dag_id), {"is_paused": paused})

    def retire(self, *dag_ids: str) -> None:
        """Pause DAGs and fail their open runs, so that they cost later tests nothing."""
        for dag_id in dag_ids:
            self.pause(dag_id)
            for run_id, state in self.runs(dag_id).items():
                if state not in FINISHED:
                    self.mark_run(dag_id, run_id, "failed")

    def add_connection(self, conn_id: str, postgres: Postgres) -> None:
        body = {
            "connection_id": conn_id,
            "conn_type": "postgres",
            "host": LOOPBACK,
            "port": postgres.port,
            "schema": "postgres",
            "login": "postgres",
            "password": postgres.password,
        }
        self.client.request("POST", api_path("connections"), body)

    def cli(self, *arguments: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Run `airflow ...`; `stdout` holds both of its streams."""
        done = subprocess.run(
            self.local.command(*arguments),
            env=self.local.env,
            cwd=self.local.home,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIMEOUT,
        )
        assert not (check and done.returncode), done.stdout
        return done

    def dwdeps(self, *arguments: str, status: int = 0) -> str:
        """Run `dwdeps ...` against this Airflow, assert its exit code, and return its output."""
        login = {"DWDEPS_USERNAME": self.local.username, "DWDEPS_PASSWORD": self.local.password}
        # The command is of the same release as the Airflow's plugin.
        code = {"PYTHONPATH": self.local.env.get("PYTHONPATH", "")}
        done = subprocess.run(
            [sys.executable, "-m", "airflow_dwdeps", *arguments, "--url", self.local.url],
            env={**os.environ, "DWDEPS_TOKEN": "", **login, **code},
            cwd=self.local.home,
            capture_output=True,
            text=True,
            timeout=2 * TIMEOUT,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    def dwdeps_json(self, *arguments: str, status: int = 0) -> Any:
        return json.loads(self.dwdeps(*arguments, "--json", status=status))

    # Observations

    def runs(self, dag_id: str) -> dict[str, str]:
        """Return the state of each run, by its id."""
        runs = self.client.items(api_path("dags", dag_id, "dagRuns"), "dag_runs")
        return {run["dag_run_id"]: run["state"] for run in runs}

    def tasks(self, dag_id: str = "~", run_id: str = "~") -> list[Task]:
        path = api_path("dags", dag_id, "dagRuns", run_id, "taskInstances")
        entries = self.client.items(path, "task_instances", order_by="id")
        return [Task.from_json(entry) for entry in entries]

    def task(self, dag_id: str, run_id: str, task_id: str) -> Task | None:
        entry = self._find(dag_id, run_id, task_id)
        return entry and Task.from_json(entry)

    def tries(self, dag_id: str, run_id: str, task_id: str) -> list[Task]:
        entries = self._find(dag_id, run_id, task_id, "tries")["task_instances"]
        return sorted(map(Task.from_json, entries), key=lambda task: task.try_number)

    def xcom(self, dag_id: str, run_id: str, task_id: str, key: str = "return_value") -> Any:
        """Return the value, or None while there is none."""
        entry = self._find(dag_id, run_id, task_id, "xcomEntries", key)
        return entry and entry["value"]

    def log(self, dag_id: str, run_id: str, task_id: str) -> str:
        """Return the log of all tries, the trigger's lines too, as plain lines in time order."""
        folder = self.local.home / "logs" / f"dag_id={dag_id}" / f"run_id={run_id}"
        records = [
            json.loads(line)
            for file in (folder / f"task_id={task_id}").glob("*.log")
            # What follows the last line end is still being written.
            for line in file.read_text(encoding="utf-8").split("\n")[:-1]
        ]
        lines = []
        for record in sorted(records, key=lambda record: record["timestamp"]):
            lines.append(str(record["event"]))
            lines += [f"{e['exc_type']}: {e['exc_value']}" for e in record.get("error_detail", ())]
        return "\n".join(lines)

    def sql(self, query: str) -> list[tuple[Any, ...]]:
        """Query the DuckDB file. Its lock fails a task that starts meanwhile, so none may."""
        import duckdb

        assert not self.client.get(api_path("pools", DUCKDB_POOL))["occupied_slots"]
        with duckdb.connect(self.local.database) as connection:
            return connection.execute(query).fetchall()

    def _find(self, dag_id: str, run_id: str, *rest: str) -> Any:
        try:
            path = api_path("dags", dag_id, "dagRuns", run_id, "taskInstances", *rest)
            return self.client.get(path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    # Waiting

    def wait_until(self, probe: Callable[[], T], what: str, timeout: float = TIMEOUT) -> T:
        """Return the first true value of `probe`, or fail with what Airflow is doing."""
        deadline = time.monotonic() + timeout
        while not (value := probe()):
            self.local.check()
            if time.monotonic() > deadline:
                raise AssertionError(f"waited {timeout} s for {what}\n{self._open_tasks()}")
            time.sleep(1)
        return value

    def wait_for_task(
        self, dag_id: str, run_id: str, task_id: str, *states: str, timeout: float = TIMEOUT
    ) -> Task:
        """Wait for one of `states` (default: success); fail at once if it ends in another."""
        wanted = states or ("success",)
        name = f"{dag_id}.{task_id} of {run_id}"

        def arrived() -> Task | None:
            task = self.task(dag_id, run_id, task_id)
            if task and task.state in FINISHED and task.state not in wanted:
                log = self.log(dag_id, run_id, task_id)
                raise AssertionError(f"{name} is {task.state}, not {wanted}\n{log}")
            # A wait that starts in the triggerer is deferred before its first look.
            is_waiting = task and task.state == "deferred" and task_id.endswith(WAIT_SUFFIX)
            if is_waiting and not self.xcom(dag_id, run_id, task_id, XCOM_KEY):
                return None
            return task if task and task.state in wanted else None

        return self.wait_until(arrived, f"{name} to be {' or '.join(wanted)}", timeout)

    def wait_for_worker_to_defer(self, dag_id: str, run_id: str, task_id: str) -> None:
        """A wait that starts in the triggerer is deferred before any worker has had it."""

        def has_deferred() -> bool:
            task = self.task(dag_id, run_id, task_id)
            return bool(task and task.was_queued and task.state == "deferred")

        self.wait_until(has_deferred, f"a worker to defer {dag_id}.{task_id} of {run_id}")

    def wait_for_run(
        self, dag_id: str, run_id: str, state: str = "success", timeout: float = TIMEOUT
    ) -> dict[str, Task]:
        """Wait until the run ends, assert its state, and return its tasks by id."""
        name = f"{dag_id} {run_id}"
        self.wait_until(
            lambda: self.runs(dag_id).get(run_id) in FINISHED, f"{name} to end", timeout
        )
        tasks = {task.task_id: task for task in self.tasks(dag_id, run_id)}
        failed = [
            self.log(dag_id, run_id, t.task_id) for t in tasks.values() if t.state == "failed"
        ]
        assert self.runs(dag_id)[run_id] == state, "\n".join([f"{name} is not {state}", *failed])
        return tasks

    def _open_tasks(self) -> str:
        lines = [f"Logs are in {self.local.home}. Tasks that have not succeeded:"]
        for task in [task for task in self.tasks() if task.state != "success"][-40:]:
            last = self.log(task.dag_id, task.run_id, task.task_id).rpartition("\n")[2]
            lines.append(f"  {task.dag_id}.{task.task_id} {task.run_id}: {task.state} {last[:200]}")
        return "\n".join(lines)
