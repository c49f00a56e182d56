"""Another production layout: MySQL as Airflow's database, and the project in a git DAG bundle."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from datetime import datetime, timezone
from pathlib import Path

import pytest

from scripts.mysql import run_mysql
from tests.live.harness import Harness, scheduled

pytestmark = [pytest.mark.live, pytest.mark.long]

DAY = "2025-03-10"
PAUSED = "dag_args: {is_paused_upon_creation: true, max_active_runs: 300}"
FILES = {
    "shop.py": "from airflow_dwdeps import build_dags\nbuild_dags('shop')\n",
    "shop/dwdeps.yml": "dialect: duckdb\nconn_id: warehouse\ncatchup: true\n"
    f"start_date: {DAY}\nend_date: {DAY} 23:59\n",
    "shop/ticks/workflow.yml": f'schedule: "*/5 * * * *"\n{PAUSED}',
    "shop/ticks/每五分钟的订单.yml": "virtual: true",
    "shop/daily/workflow.yml": 'schedule: "0 2 * * *"',
    "shop/daily/total.yml": "inputs: [每五分钟的订单]",
    "shop/daily/total.sql": "CREATE OR REPLACE TABLE total AS SELECT 'first' AS version",
    "shop/daily/other.sql": "CREATE OR REPLACE TABLE other AS SELECT 1",
}


def commit(repository: Path, files: dict[str, str]) -> str:
    for name, text in files.items():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).write_text(text, encoding="utf-8")
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Edit"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


@pytest.fixture(scope="module")
def mysql():
    with run_mysql() as server:
        yield server


def test_a_daily_reader_of_a_five_minute_table_in_a_git_bundle(mysql, tmp_path):
    repository = tmp_path / "repository"
    first = commit(repository, FILES)
    bundle = {
        "name": "shop",
        "classpath": "airflow.providers.git.bundles.git.GitDagBundle",
        "kwargs": {"tracking_ref": "main", "repo_url": str(repository), "refresh_interval": 2},
    }
    env = {
        "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": mysql.new_database("airflow"),
        "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps([bundle]),
        "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH": str(tmp_path / "bundles"),
        "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "10",
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }
    run = scheduled(f"{DAY}T02:00")
    with Harness.start(tmp_path / "home", env) as airflow:
        airflow.wait_for_parse("shop.py", datetime.min.replace(tzinfo=timezone.utc))
        # Its trigger holds 288 rows, and MySQL's column for a trigger's arguments 65,535 bytes.
        airflow.wait_for_worker_to_defer("daily", run, "total__wait")
        assert "每五分钟的订单" in airflow.dwdeps("why", "daily.total", "--at", f"{DAY}T02:00")

        edited = FILES["shop/daily/total.sql"].replace("first", "second")
        second = commit(repository, {"shop/daily/total.sql": edited})
        airflow.wait_until(
            lambda: airflow.client.get("/api/v2/dags/daily")["bundle_version"] == second,
            "the second commit",
        )
        airflow.pause("ticks", False)
        airflow.wait_for_run("daily", run, timeout=400)
        assert airflow.sql("FROM total") == [("first",)], "the run is pinned to its commit"

        airflow.dwdeps("rerun", "daily.total", "--at", f"{DAY}T02:00", "--yes")
        airflow.wait_until(lambda: airflow.task("daily", run, "total").try_number == 2, "a rerun")
        airflow.wait_for_run("daily", run)
        assert airflow.sql("FROM total") == [("second",)]
        airflow.dwdeps("status", "--from", DAY, "--to", f"{DAY}T23:59")

    checkouts = {path.name for path in (tmp_path / "bundles/shop/versions").iterdir()}
    assert checkouts == {first, second}
    snapshots = list((tmp_path / "cache/dwdeps/shop").glob("*.snapshot"))
    assert len(snapshots) == 2, "both commits share one snapshot of each workflow"


def test_the_queries_of_the_api_work_on_mysql(mysql):
    names = ("catalogue", "plans", "plan_list", "plan_permissions", "rerun", "status", "why")
    folder = Path(__file__).parents[1] / "web"
    files = [next(folder.rglob(f"test_{name}.py")) for name in names]
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "--tb=short",
            "--maxfail=9",
            "-k",
            "not interrupted",
            *files,
        ],
        env={**os.environ, "DWDEPS_TEST_METADATA_URL": mysql.new_database("pages")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
