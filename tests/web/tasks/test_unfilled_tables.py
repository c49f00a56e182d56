"""A staging table whose writer passed without running still holds an earlier day."""

import json

import pytest

from tests.project.folders import Folder
from tests.web.planning import chosen
from tests.web.tasks.test_outdated import Changing
from tests.web.tasks.test_slices import DAILY, DAY_OF, at, one_day_of

FILL = f"CREATE OR REPLACE TABLE stg AS {DAY_OF('raw')}"
SETTINGS = (
    "project: s\ndialect: duckdb\nconn_id: idle\nstart_date: 2025-03-10\n"
    "end_date: 2025-03-12 23:00\nexternal: [raw]\n"
)
PROJECT = {
    "dwdeps.yml": SETTINGS,
    "redo/workflow.yml": DAILY,
    "redo/stg.sql": FILL,
    "redo/fact.sql": one_day_of("fact", "SELECT ds, n FROM stg"),
}
DRY = "run: {mode: dry, from: 2025-03-11}"
IDLE = {
    "dry": {"redo/stg.yml": DRY},
    "not chosen": {"redo/stg.yml": "when: ${bizdate} < 20250310", "redo/fact.yml": "join: always"},
    "skipped": {"redo/fact.yml": "wait: {on_skipped: pass}"},
}


@pytest.fixture
def house(site, tmp_path, monkeypatch):
    file, folder = str(tmp_path / "house.duckdb"), Folder(tmp_path / "project")
    monkeypatch.setenv("AIRFLOW_CONN_IDLE", json.dumps({"conn_type": "duckdb", "host": file}))
    folder.root.mkdir()
    with site.running("redo", folder.root, PROJECT) as dags:
        house = Changing(site, dags, file)
        house.change = lambda files: house.deploy(folder, files)
        yield house


def pass_second_day(house, why):
    assert house.run("redo.stg", 10) is house.run("redo.fact", 10) is None
    house.end_runs()
    if why == "skipped":
        house.site.run("redo", at(11), stg="skipped")
    else:
        assert house.run("redo.stg", 11) is None


@pytest.mark.parametrize("why", IDLE)
def test_its_reader_does_not_take_the_day_before_unless_a_person_says_so(house, plan, why):
    house.change(IDLE[why])
    pass_second_day(house, why)

    error = house.run("redo.fact", 11)
    assert house.rows("fact") == [(9, 1)]
    assert f"redo.stg was {why}, so s.stg may hold another day's rows" in error
    assert house.status("redo.fact")[11] == "ended_unstarted!"

    house.sql("UPDATE stg SET ds = '20250310', n = 5")
    plan("override", "redo.fact", "--at", at(11), "--input", "s.stg", "--reason", "x", "--yes")
    assert house.run("redo.fact", 11) is None
    assert house.rows("fact") == [(9, 1), (10, 5)]
    assert house.status("redo.fact")[11] == "without_input"


def test_a_repair_fills_it_once_the_writer_is_dry_no_more(house, plan):
    house.change(IDLE["dry"])
    pass_second_day(house, "dry")
    assert house.run("redo.fact", 11)
    house.change({"redo/stg.yml": None})

    answer = plan("repair", "redo.fact", "--at", at(11), "--yes")
    assert chosen(answer) == ["redo.stg 11T01", "redo.fact 11T01"]
    house.follow(answer)
    assert house.rows("fact") == [(9, 1), (10, 1)]


@pytest.mark.parametrize(
    ("line", "rows", "status"),
    [(DRY, [(9, 1)], "dry_run"), ("wait: {on_unfilled: pass}", [(9, 1), (10, 1)], "up_to_date")],
)
def test_one_line_for_the_folder_settles_it(house, line, rows, status):
    sql = one_day_of("fact", "SELECT '${bizdate}', n FROM stg")
    house.change(IDLE["dry"] | {"redo/workflow.yml": f"{DAILY}\n{line}", "redo/fact.sql": sql})
    pass_second_day(house, "dry")

    assert house.run("redo.fact", 11) is None
    assert (house.rows("fact"), house.status("redo.fact")[11]) == (rows, status)


def test_of_two_arms_that_fill_it_one_is_enough(house):
    house.change(
        {
            "dwdeps.yml": SETTINGS + "shared_outputs: [stg]\nrebuilds: [redo]",
            "redo/stg.yml": "when: ${bizdate} < 20250310",
            "redo/other.sql": FILL,
            "redo/other.yml": "when: ${bizdate} >= 20250310\ninputs: [{node: stg}]\njoin: always",
            "redo/fact.yml": "join: any",
        }
    )
    for day in (10, 11):
        assert [house.run(f"redo.{node}", day) for node in ("stg", "other", "fact")] == [None] * 3
        house.end_runs()
    assert house.rows("fact") == [(9, 1), (10, 1)]


def test_an_environment_reads_a_dry_writers_table_from_production(house, monkeypatch):
    monkeypatch.setenv("DWDEPS_ENV", "dev")
    environment = "environments: {dev: {write_to: {main: trial}, dry: [redo/stg.sql]}}"
    house.change({"dwdeps.yml": SETTINGS + environment})
    house.sql("CREATE SCHEMA trial; CREATE TABLE stg AS SELECT '20250309' AS ds, 4 AS n")

    assert house.run("redo.stg", 10) is house.run("redo.stg", 11) is None
    assert house.run("redo.fact", 10) is None
    assert house.rows("trial.fact") == [(9, 4)]
