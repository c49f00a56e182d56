"""Months of history in Airflow's database on PostgreSQL, and the CPU time of reading it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import psutil
import pytest

from benchmarks.pages import api_server
from scripts.servers import Postgres, run_postgres

# The first digits of Airflow's ids are a time, so that the rows of a day lie together in an index.
_EARLIER_ID = "overlay({0}::text placing lpad(to_hex(4096 - {days}), 4, '0') from 1)::uuid"


@contextmanager
def api_server_on_postgres(folder: Path) -> Iterator[tuple[Any, pytest.MonkeyPatch, Postgres]]:
    with run_postgres() as server, pytest.MonkeyPatch.context() as outer:
        outer.setenv("DWDEPS_TEST_METADATA_URL", server.url("postgresql+psycopg2"))
        with api_server(folder) as (site, patch):
            yield site, patch, server


def copy_back(server: Postgres, run_time: datetime, days: range) -> None:
    """Copy the runs of that time, with their tasks and XComs, back by each number of days."""
    has_xcom_ids = server.sql("SELECT to_regclass('xcom_v2')") != [(None,)]
    of_run = f"run_id = 'scheduled__{run_time.isoformat()}'"
    tables = {"dag_run": of_run, "task_instance": of_run}
    if has_xcom_ids:
        tables["xcom_v2"] = f"task_instance_id IN (SELECT id FROM task_instance WHERE {of_run})"
    else:
        tables["xcom"] = of_run
    for table, condition in tables.items():
        server.sql(f"CREATE TABLE one_day AS SELECT * FROM {table} WHERE {condition}")
        columns = server.sql(
            "SELECT column_name, data_type FROM information_schema.columns "
            f"WHERE table_name = '{table}' ORDER BY ordinal_position"
        )
        for count in reversed(days):
            values = ", ".join(_earlier(*column, run_time, count) for column in columns)
            # A replica checks no foreign keys.
            server.sql(
                "SET session_replication_role = replica; "
                f"INSERT INTO {table} SELECT {values} FROM one_day"
            )
        server.sql("DROP TABLE one_day")
    # As autovacuum does on a server in use.
    server.sql("VACUUM ANALYZE")


def _earlier(column: str, kind: str, run_time: datetime, days: int) -> str:
    """Return the SQL for a column's value in the copy of a row."""
    then = run_time - timedelta(days=days)
    if column in ("id", "dag_run_id", "task_instance_id"):
        is_uuid = kind == "uuid"
        return _EARLIER_ID.format(column, days=days) if is_uuid else f"{column} + {days * 100_000}"
    if kind.startswith("timestamp"):
        return f"\"{column}\" - interval '{days * 24} hours'"
    if column in ("run_id", "value"):
        text = f"replace({column}::text, '{run_time.date()}', '{then.date()}')"
        return f"replace({text}, '{run_time.timestamp():.0f}', '{then.timestamp():.0f}')::{kind}"
    return f'"{column}"'


def cpu_clock(server: Postgres) -> Callable[[], float]:
    """Return a clock of the CPU seconds of this process and of all the server's."""
    ((pid,),) = server.sql("SELECT pid FROM pg_stat_activity WHERE backend_type = 'checkpointer'")
    postmaster = psutil.Process(psutil.Process(pid).ppid())

    def seconds() -> float:
        total = time.process_time()
        for process in (postmaster, *postmaster.children()):
            with suppress(psutil.NoSuchProcess):
                # With the time of its children that have ended.
                total += sum(process.cpu_times()[:4])
        return total

    return seconds
