"""The three ways in, each in an environment outside the checkout."""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.version import Version

from tests.live.harness import Harness, scheduled

pytestmark = [pytest.mark.live, pytest.mark.long]

ROOT = Path(__file__).parents[2]
AIRFLOW = Version(version("apache-airflow"))
PINS = ROOT / "pins" / f"airflow-{AIRFLOW.major}.{AIRFLOW.minor}.txt"

PROJECT = {
    "dwdeps.yml": """
        project: shop
        dialect: duckdb
        conn_id: warehouse
        start_date: 2025-03-10
        end_date: 2025-03-10 23:00
        catchup: true
        wait: {poke_interval: 5s}
    """,
    "orders/workflow.yml": "schedule: 0 1 * * *\ndag_args: {is_paused_upon_creation: true}",
    "orders/ods_orders.sql": "CREATE TABLE ods_orders AS SELECT '${bizdate}' AS ds",
    "revenue/workflow.yml": "schedule: 0 3 * * *",
    "revenue/ads_revenue.sql": "CREATE TABLE ads_revenue AS SELECT ds FROM ods_orders",
}


@dataclass(frozen=True)
class Site:
    """A git repository of the sources, their wheel, and an environment of their dependencies."""

    folder: Path

    @property
    def python(self) -> str:
        return str(self.folder / "venv" / "bin" / "python")

    @property
    def repository(self) -> Path:
        return self.folder / "repository"

    @property
    def wheel(self) -> Path:
        (wheel,) = self.folder.glob("*.whl")
        return wheel

    def pip(self, *arguments: str) -> None:
        command = [self.python, "-m", "pip", "--quiet", *arguments]
        subprocess.run(command, cwd=self.folder, check=True)


@pytest.fixture(scope="module")
def prepared(tmp_path_factory: pytest.TempPathFactory) -> Site:
    site = Site(tmp_path_factory.mktemp("site"))
    shutil.copytree(ROOT / "airflow_dwdeps", site.repository / "airflow_dwdeps")
    for name in (".gitignore", "LICENSE", "README.md", "pyproject.toml"):
        shutil.copy(ROOT / name, site.repository)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Sources"]):
        subprocess.run([*git, *arguments], cwd=site.repository, capture_output=True, check=True)
    subprocess.run([sys.executable, "-m", "venv", site.folder / "venv"], check=True)
    site.pip("wheel", "--no-deps", str(site.repository))
    site.pip("install", f"{site.wheel}[duckdb]", "--constraint", str(PINS))
    site.pip("uninstall", "--yes", "airflow-dwdeps")
    return site


@pytest.fixture
def site(prepared: Site) -> Iterator[Site]:
    yield prepared
    prepared.pip("uninstall", "--yes", "airflow-dwdeps")


@pytest.mark.parametrize("way", ["wheel", "git", "plugins"])
def test_a_way_in(site: Site, tmp_path: Path, way: str) -> None:
    if way == "plugins":
        shutil.copytree(site.repository / "airflow_dwdeps", tmp_path / "plugins" / "airflow_dwdeps")
    else:
        site.pip(
            "install", str(site.wheel) if way == "wheel" else f"git+{site.repository.as_uri()}"
        )
        subprocess.run([Path(site.python).with_name("dwdeps"), "--version"], check=True)

    env = {"PYTHONPATH": ""}
    with Harness.start(tmp_path, env, python=site.python) as airflow:
        listing = airflow.cli("plugins", "--output", "json").stdout
        (plugin,) = json.loads(next(line for line in listing.splitlines() if line[:2] == "[{"))
        assert plugin["name"] == "dwdeps"
        assert ("$PLUGINS_FOLDER" in plugin["source"]) == (way == "plugins")
        assert airflow.client.get("/api/v2/plugins/importErrors")["import_errors"] == []

        assert airflow.add_project("shop", PROJECT) == ["orders", "revenue"]
        run = scheduled("2025-03-10T03:00")
        airflow.wait_for_task("revenue", run, "ads_revenue__wait", "deferred")
        airflow.pause("orders", False)
        airflow.wait_for_run("revenue", run)

        assert airflow.sql("SELECT ds FROM ads_revenue") == [("20250309",)]
        assert list(tmp_path.glob("logs/dag_id=revenue/*/*__wait/*.trigger.*.log"))
