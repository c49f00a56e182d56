"""What `status`, Now and a watcher's round cost, against just fetching a week's rows."""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

from benchmarks.history import api_server_on_postgres, copy_back, cpu_clock
from benchmarks.pages import PARTS

ALERTS = "alerts:\n  notifier: airflow.providers.smtp.notifications.smtp.SmtpNotifier\n"
FLOOR = "Floor: fetch a week's rows"
WEEK, HISTORY = 7, 90
_WATCHER = [*(("can_read", part) for part in PARTS), ("can_edit", "Variables")]
_FAIL_SOURCES = (
    "UPDATE task_instance SET state = 'failed', try_number = 2 "
    "WHERE run_id = 'scheduled__{at}' AND task_id LIKE 'ods%'"
)


def columns(folder: Path, nodes: int, repeats: int) -> dict[str, dict[str, str]]:
    with api_server_on_postgres(folder) as (site, patch, server):
        from airflow.models.dagrun import DagRun
        from airflow.utils.session import create_session
        from sqlalchemy import select

        from airflow_dwdeps.airflow_db.reading import Reader
        from airflow_dwdeps.web.board import BOARDS
        from tests.web.large import fill_history, large_project, rerun_a_source

        clock, now = cpu_clock(server), datetime.now(timezone.utc)
        # The workflows run at 02:00.
        newest = (now - timedelta(hours=2)).replace(hour=2, minute=0, second=0, microsecond=0)
        site.add_user("watcher", _WATCHER)
        login = {"Authorization": f"Bearer {site.token('watcher')}"}

        def fetch() -> None:
            with create_session() as session:
                reader, first = Reader(session), now - timedelta(days=WEEK)
                runs = reader.runs(set(session.scalars(select(DagRun.dag_id))))
                list(reader.tasks({run.pk: None for run in runs if run.run_after > first}))

        def status() -> Any:
            return site.get("status", limit=200)

        def now_page() -> None:
            BOARDS.clear()
            site.get("pages/now")

        def watch() -> None:
            site.http.post("/dwdeps/api/alerts/take", json={}, headers=login).raise_for_status()

        def found() -> str:
            return ", ".join(f"{count:,} {name}" for name, count in status()["counts"].items())

        actions = {FLOOR: fetch, "`status`": status, "Now": now_page, "A watcher's round": watch}
        with large_project(site, patch, nodes, ALERTS):
            first = _least({"": lambda: site.get("findings")}, 1, clock)[""]
            fill_history(newest, newest)
            copy_back(server, newest, range(1, WEEK))
            rerun_a_source(newest - timedelta(days=4))
            short = {"Instances in the week": found()}
            week = _least(actions, repeats, clock)
            short |= {FLOOR: f"{week[FLOOR]:.2f} s"}

            del actions[FLOOR]
            copy_back(server, newest, range(WEEK, HISTORY))
            long = {"Instances in the week": found(), FLOOR: ""}
            for label, seconds in _least(actions, repeats, clock).items():
                short[label] = _ratio(week[label], week[FLOOR], "the floor")
                long[label] = _ratio(seconds, week[label], f"{WEEK} days")

            server.sql(_FAIL_SOURCES.format(at=(newest - timedelta(days=1)).isoformat()))
            many = _least({"": status}, 1, clock)[""]
            for label, text in {
                "`status` after one day's sources have all failed": f"{many:.2f} s: {found()}",
                "The first request, which reads all DAGs": f"{first:.2f} s",
            }.items():
                short[label], long[label] = "", text
            # Deleting them row by row would take minutes.
            server.sql("TRUNCATE dag_run CASCADE")
        return {f"{nodes:,} nodes, {WEEK} days": short, f"{HISTORY} days": long}


def _ratio(seconds: float, other: float, name: str) -> str:
    return f"{seconds:.2f} s: **{seconds / other:.2f}** times {name}"


def _least(
    actions: dict[str, Callable[[], object]], repeats: int, clock: Callable[[], float]
) -> dict[str, float]:
    """Return each action's least time. They take turns, so that all see the same machine."""
    times: dict[str, list[float]] = {label: [] for label in actions}
    for label, action in [*actions.items()] * repeats:
        start = clock()
        action()
        times[label].append(clock() - start)
    return {label: min(each) for label, each in times.items()}
