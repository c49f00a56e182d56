"""What the pages' requests cost, in Airflow's API server within this process."""

from __future__ import annotations

import gc
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from functools import partial
from pathlib import Path
from typing import Any

import pytest

PARTS = ("DAGs", "DAG Runs", "Task Instances", "Plugins", "Website")


@contextmanager
def api_server(folder: Path) -> Iterator[tuple[Any, pytest.MonkeyPatch]]:
    # Airflow reads its settings when it is imported, so the throw-away ones come first.
    import tests.conftest  # noqa: F401

    os.environ["AIRFLOW__LOGGING__LOGGING_LEVEL"] = "ERROR"
    from tests.web.deployment import deploy

    folder.mkdir()
    with pytest.MonkeyPatch.context() as patch, deploy(folder, patch) as site:
        site.add_user("operator", [("can_read", part) for part in PARTS])
        site.token("operator")
        yield site, patch


def routes(folder: Path, nodes: int) -> dict[str, dict[str, str]]:
    """Compare each route with itself on a tenth of the nodes, and of a backfill's days."""
    with api_server(folder) as (site, patch):
        from airflow_dwdeps.web.board import BOARDS
        from benchmarks.routes import SHAPES, ask_each_route, store_bad_night
        from tests.web.large import DAG_FILE
        from tests.web.planning import post

        actions = ("can_read", "can_edit", "can_create")
        site.add_user("planner", [(action, part) for action in actions for part in PARTS])
        site.token("planner")
        patch.setenv("AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT", "600")

        def costs(shape: str, size: int, days: int) -> dict[str, float]:
            seconds = {}

            def timed(send: Any, label: str, route: str, **params: object) -> Any:
                # A full collection of Airflow's own objects would fall on any one request.
                gc.freeze()
                start = time.process_time()
                response = send(route, "planner", **params)
                seconds[label] = time.process_time() - start
                assert response.status_code == 200, response.text
                return response.json()

            name = f"{shape}-{size}".replace(" ", "-")
            SHAPES[shape](folder / name / "warehouse", size)
            with site.having(name, {"dags.py": DAG_FILE}):
                store_bad_night(days=9)
                BOARDS.clear()
                ask_each_route(
                    partial(timed, site.request), partial(timed, partial(post, site)), days
                )
            gc.unfreeze()
            return seconds

        def column(shape: str) -> dict[str, str]:
            small, large = costs(shape, nodes // 10, 9), costs(shape, nodes, 90)
            return {each: f"{t:.2f} s: **{t / small[each]:.1f}**" for each, t in large.items()}

        # The first requests of a process import code and compile their queries.
        costs("Chain", 10, 1)
        return {f"{shape}, {nodes:,}": column(shape) for shape in SHAPES}


def open_pages(folder: Path, nodes: int, repeats: int) -> dict[str, str]:
    """Compare one refresh of one open page with one of ten, which belong to ten users."""
    with api_server(folder) as (site, patch):
        from airflow_dwdeps.web.board import BOARDS
        from tests.web.large import fill_history, large_project, rerun_a_source

        users = [f"user_{number}" for number in range(10)]
        for user in users:
            site.add_user(user, [("can_read", part) for part in PARTS])
            site.token(user)

        def refresh(pages: list[tuple[str, dict[str, object]]]) -> float:
            """Return the least CPU time. The pages ask together, as the server tells them to."""
            times = []
            for _ in range(repeats):
                BOARDS.clear()
                start = time.process_time()
                with ThreadPoolExecutor(len(pages)) as pool:
                    asked = zip(pages, users, strict=False)
                    for answer in [pool.submit(site.get, r, user, **p) for (r, p), user in asked]:
                        answer.result()
                times.append(time.process_time() - start)
            return min(times)

        with large_project(site, patch, nodes):
            today = datetime.now(timezone.utc)
            fill_history(today - timedelta(days=8), today)
            # Of an older day, later ones have replaced the tables, so it would need no person.
            rerun_a_source(today - timedelta(days=1))
            (problem,) = site.get("pages/now")["problems"]["groups"]
            source = {key: problem["cause"][key] for key in ("dag_id", "task_id")}
            now, calendar = ("pages/now", {}), ("pages/calendar", {})
            mixed = [now] * 5 + [calendar] * 3 + [("pages/lineage", source)] * 2
            one = refresh([now])
            found = {"One page of Now": f"{one:.2f} s, {problem['total_instances']:,} stale"}
            found["`graph` of that source"] = (
                f"{refresh([('graph', source | {'depth': 10})]):.2f} s"
            )
            for label, pages in (
                ("Ten pages of Now", [now] * 10),
                ("Five of Now, three of Calendar, two of that source's Lineage", mixed),
            ):
                seconds = refresh(pages)
                found[label] = f"{seconds:.2f} s: **{seconds / one:.2f}** times one"
            return found
