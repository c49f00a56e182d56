"""A throw-away Airflow whose components are child processes."""

from __future__ import annotations

import base64
import json
import os
import secrets
import shutil
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NoReturn

from airflow_dwdeps.client import ApiError, Client, api_path
from airflow_dwdeps.dev.service import LOOPBACK, Service, free_port, interruptible
from airflow_dwdeps.progress import step

DUCKDB_POOL = "duckdb"
START_TIMEOUT = 300

_EXECUTION_URL = "AIRFLOW__CORE__EXECUTION_API_SERVER_URL"


class LocalAirflow:
    """An Airflow on loopback that runs inside a `with` block, and keeps all its files in `home`.

    `env` overrides our settings; `AIRFLOW*` variables of the calling shell are ignored. Each of
    `duckdb_conn_ids` is a connection to the file `database`, whose tasks run one at a time.
    Components and tasks run in `cwd`, with the interpreter `python`.
    """

    username = "admin"

    def __init__(
        self,
        home: Path,
        *,
        env: Mapping[str, str] | None = None,
        duckdb_conn_ids: Collection[str] = (),
        database: Path | None = None,
        pools: Mapping[str, int] | None = None,
        port: int | None = None,
        cwd: Path | None = None,
        python: str = sys.executable,
    ) -> None:
        self.home = home.resolve()
        self.dags_folder = self.home / "dags"
        self.database = (database or self.home / "warehouse.duckdb").resolve()
        self.password = secrets.token_hex(8)
        self.services: dict[str, Service] = {}
        self._port = free_port(port or 0)
        self.url = f"http://{LOOPBACK}:{self._port}"
        self.client = Client(self.url)
        self._pools = {**(pools or {}), DUCKDB_POOL: 1}
        self.components: dict[str, Sequence[str]] = {
            "api-server": ("api-server",),
            "dag-processor": ("dag-processor",),
            # Their log servers would listen on all interfaces. All logs are in one folder anyway.
            "scheduler": ("scheduler", "--skip-serve-logs"),
            "triggerer": ("triggerer", "--skip-serve-logs"),
        }
        self._cwd = cwd or self.home
        self._python = python
        self._cleanup = ExitStack()
        self.env = {**self._environment(duckdb_conn_ids), **(env or {})}
        if self.env["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"].startswith("sqlite"):
            self._split_api_server()

    @step("starting Airflow")
    def __enter__(self) -> LocalAirflow:
        with ExitStack() as cleanup:
            cleanup.enter_context(interruptible())
            cleanup.callback(lambda: self.kill(*self.services))
            self._write_home()
            self.prepare()
            self.start(*self.components)
            self.client.log_in(self.username, self.password)
            for name, slots in self._pools.items():
                self.client.request("POST", api_path("pools"), {"name": name, "slots": slots})
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._cleanup.close()

    def command(self, *arguments: str) -> list[str]:
        """Return an `airflow` command line, to be run with `env`."""
        return [self._python, "-m", "airflow", *arguments]

    def prepare(self) -> None:
        """Make the metadata database, before the components that need it start."""
        # Start the API servers meanwhile: they are slowest, and need no database until a request.
        for name, arguments in self.components.items():
            if arguments[0] == "api-server":
                self._launch(name, arguments)
        self.run("db", "migrate")

    def run(self, *arguments: str) -> None:
        """Run an `airflow` command to its end."""
        name = "-".join(arguments[:2])
        with step(f"running `airflow {' '.join(arguments[:2])}`"):
            self._launch(name, arguments).join()
        self.kill(name)

    def start(self, *names: str) -> None:
        """Start components, and wait until Airflow reports them healthy."""
        for name in names:
            if name not in self.services:
                self._launch(name, self.components[name])
        deadline = time.monotonic() + START_TIMEOUT
        with step("waiting for its components"):
            while late := self._unhealthy(names):
                self.check()
                if time.monotonic() > deadline:
                    cause = f"is not ready after {START_TIMEOUT} seconds"
                    raise self.services[late[0]].error(cause)
                time.sleep(0.3)

    def kill(self, *names: str) -> None:
        """End components at once, as a crash would."""
        for name in names:
            self.services.pop(name).kill()

    def check(self) -> None:
        """Raise if a component has ended by itself."""
        for service in self.services.values():
            service.check()

    def run_forever(self) -> NoReturn:
        """Block until an interrupt, or until a component ends."""
        while True:
            self.check()
            time.sleep(1)

    def _split_api_server(self) -> None:
        """Run the tasks' execution API in another process than the UI.

        On SQLite, one process for both deadlocks. A click in the UI blocks the event loop until
        it may write, while a task's request holds the write lock and needs that loop to commit.
        """
        port = str(free_port())
        self.components["api-server"] = ("api-server", "--apps", "core")
        self.components["execution-api"] = ("api-server", "--apps", "execution", "--port", port)
        self.env[_EXECUTION_URL] = f"http://{LOOPBACK}:{port}/execution/"

    def _launch(self, name: str, arguments: Sequence[str]) -> Service:
        self.services[name] = Service(
            f"Airflow's {name}",
            self.command(*arguments),
            log=self.home / f"{name}.log",
            env=self.env,
            cwd=self._cwd,
        )
        return self.services[name]

    def _unhealthy(self, names: Sequence[str]) -> list[str]:
        if "execution-api" in names:
            try:
                Client(self.env[_EXECUTION_URL]).get("/health")
            except ApiError:
                return ["execution-api"]
        try:
            health = self.client.get(api_path("monitor", "health"))
        except ApiError:
            return ["api-server"] if "api-server" in self.services else []
        reported = {key.replace("_", "-"): entry["status"] for key, entry in health.items()}
        return [name for name in names if reported.get(name, "healthy") != "healthy"]

    def _write_home(self) -> None:
        for folder in (self.dags_folder, self.home / "config"):
            folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(
            Path(__file__).with_name("local_settings.py"),
            self.home / "config" / "airflow_local_settings.py",
        )
        # If this file is missing, each component writes it while the others are reading it.
        (self.home / "airflow.cfg").touch()
        passwords = self.home / "passwords.json"
        passwords.touch(mode=0o600)
        passwords.write_text(json.dumps({self.username: self.password}), encoding="utf-8")

    def _environment(self, duckdb_conn_ids: Collection[str]) -> dict[str, str]:
        # The UI fetches a running task's log from a log server, and we start none. Give it an
        # unused port, since on the usual ones it could reach another Airflow's log server.
        no_log_server = free_port()
        settings = {
            "api.base_url": self.url,
            "api.host": LOOPBACK,
            "api.port": self._port,
            "api.secret_key": secrets.token_hex(32),
            "api_auth.jwt_secret": secrets.token_hex(32),
            "core.dags_are_paused_at_creation": False,
            "core.execution_api_server_url": f"{self.url}/execution/",
            "core.fernet_key": base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(),
            "core.hostname_callable": "airflow_local_settings.hostname",
            "core.load_examples": False,
            "core.min_serialized_dag_update_interval": 0,
            "core.parallelism": 4,
            "core.simple_auth_manager_passwords_file": self.home / "passwords.json",
            "dag_processor.min_file_process_interval": 10,
            "dag_processor.refresh_interval": 10,
            "database.check_migrations": False,
            # SQLite gives up on another writer after 5 seconds, which ends the scheduler.
            "database.sql_alchemy_conn": f"sqlite:///{self.home}/airflow.db?timeout=60",
            "logging.colored_console_log": False,
            "logging.trigger_log_server_port": no_log_server,
            "logging.worker_log_server_port": no_log_server,
            "scheduler.scheduler_idle_sleep_time": 0.5,
            # On a busy laptop, a request to start a task can time out. Its retry then fails,
            # because the task has already started.
            "workers.execution_api_timeout": 60,
        }
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("AIRFLOW")}
        connection = json.dumps({"conn_type": "duckdb", "host": str(self.database)})
        no_proxy = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
        return {
            **inherited,
            **{f"AIRFLOW__{k.replace('.', '__').upper()}": str(v) for k, v in settings.items()},
            **{f"AIRFLOW_CONN_{conn_id.upper()}": connection for conn_id in duckdb_conn_ids},
            # For the DAG that sends a project's alerts.
            "AIRFLOW_CONN_DWDEPS_API": json.dumps(
                {
                    "conn_type": "generic",
                    "host": self.url,
                    "login": self.username,
                    "password": self.password,
                }
            ),
            "AIRFLOW_HOME": str(self.home),
            "DWDEPS_DUCKDB_CONN_IDS": json.dumps(sorted(duckdb_conn_ids)),
            "DWDEPS_DUCKDB_POOL": DUCKDB_POOL,
            # Tasks that call `python` or `airflow` must get those of this environment.
            "PATH": os.pathsep.join([str(Path(self._python).parent), *os.get_exec_path()]),
            "no_proxy": f"{LOOPBACK},{no_proxy}".rstrip(","),
        }
