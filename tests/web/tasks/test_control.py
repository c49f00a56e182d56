"""Which instance gives a value or a choice, with real tasks and rows, and no scheduler."""

import json

import pytest
from airflow.models.taskinstance import TaskInstance
from airflow.utils.session import create_session
from sqlalchemy import update

from airflow_dwdeps import build_dags
from tests.live.harness import scheduled
from tests.project.folders import Folder
from tests.web.tasks.test_slices import DAILY, Warehouse, at, one_day_of

N = "values: {n: gives.n}\n"
PROJECT = {
    "dwdeps.yml": "project: c\ndialect: duckdb\nconn_id: control\nstart_date: 2025-03-10\n"
    "end_date: 2025-03-13 23:00\nexternal: [raw]\nshared_outputs: [filled]\n"
    "rebuilds: [gated/anew.sql]",
    "gives/workflow.yml": DAILY,
    "gives/n.sql": "SELECT n FROM raw WHERE ds = '${bizdate}'",
    "gives/n.yml": "result: true",
    "takes/workflow.yml": DAILY,
    "takes/fact.sql": one_day_of("fact", "SELECT '${bizdate}', ${n}"),
    "takes/fact.yml": N,
    "gives/items.sql": "SELECT i FROM raw, range(n) AS r (i) WHERE ds = '${bizdate}'",
    "gives/items.yml": "result: true",
    "takes/each.sql": "CREATE TABLE IF NOT EXISTS looped (ds VARCHAR, n INTEGER);\n"
    "DELETE FROM looped WHERE ds = '${bizdate}' AND n = ${item};\n"
    "INSERT INTO looped (ds, n) SELECT '${bizdate}', ${item}",
    "takes/each.yml": "values: {items: gives.items}\nloop:\n  for_each: ${items}",
    "gated/workflow.yml": DAILY,
    "gated/gate.yml": N + "virtual: true\nwhen: ${n} > 1",
    "gated/between.yml": "virtual: true\ninputs: [{node: gate}]",
    "gated/added.sql": "INSERT INTO added SELECT '${bizdate}', 5",
    "gated/added.yml": "inputs: [{node: between}]\ndepends_on_past: true",
    "gated/anew.sql": "DELETE FROM filled; INSERT INTO filled VALUES ('20250301', 0)",
    "gated/anew.yml": "inputs: [{node: gate}]",
    "gated/fill.sql": one_day_of("filled", "SELECT '${bizdate}', 7"),
}


@pytest.fixture(scope="module")
def dags(deployment, tmp_path_factory):
    root = tmp_path_factory.mktemp("control")
    Folder(root).write(PROJECT)
    source = f"from airflow_dwdeps import build_dags\nbuild_dags({str(root)!r})\n"
    with deployment.having("control", {"dags.py": source}):
        yield build_dags(root)


@pytest.fixture
def house(site, dags, tmp_path, monkeypatch):
    file = str(tmp_path / "house.duckdb")
    monkeypatch.setenv("AIRFLOW_CONN_CONTROL", json.dumps({"conn_type": "duckdb", "host": file}))
    return Warehouse(site, dags, file)


def run(house, day, *nodes):
    assert [house.run(node, day) for node in nodes] == [None] * len(nodes)


def run_again(house, day, *nodes):
    for node in nodes:
        house.clear(node, day)
        run(house, day, node)


def test_a_later_manual_try_gives_the_value(house):
    run(house, 10, "gives.n", "takes.fact")
    house.sql("UPDATE raw SET n = 2")
    manual = house.site.run("gives", "2025-03-10T14:37", manual="by_hand")
    assert house.run("gives.n", 10, manual) is None
    assert house.status("takes.fact") == {10: "input_changed!"}

    run_again(house, 10, "takes.fact")

    assert house.rows("fact") == [(9, 2)]
    assert house.status("takes.fact") == {10: "up_to_date"}


def test_an_arm_that_wrote_in_a_manual_run_has_left_rows(house):
    gated = "gated.gate", "gated.between", "gated.added"
    run(house, 10, "gives.n", *gated)
    house.sql("UPDATE raw SET n = 2")
    run_again(house, 10, "gives.n", *gated[:2])
    manual = house.site.run("gated", "2025-03-10T14:37", manual="by_hand")
    assert [house.run(node, 10, manual) for node in gated] == [None] * 3

    house.sql("UPDATE raw SET n = 1")
    run_again(house, 10, "gives.n", *gated)

    assert house.rows("added") == [(9, 5)]
    assert house.status("gated.added") == {10: "left_rows!"}


def test_a_rerun_whose_list_lacks_an_earlier_item_has_left_rows(house):
    nodes = "gives.items", "takes.each"
    run(house, 10, *nodes)
    house.sql("UPDATE raw SET n = 3")
    run_again(house, 10, *nodes)
    assert house.status("takes.each") == {10: "up_to_date"}

    house.sql("UPDATE raw SET n = 2")
    run_again(house, 10, *nodes)

    assert sorted(house.rows("looped")) == [(9, 0), (9, 1), (9, 2)]
    assert house.status("takes.each") == {10: "left_rows!"}
    assert "An item of takes.each" in house.advice("takes.each")


@pytest.mark.parametrize("manual_first", [False, True])
def test_a_list_is_compared_between_a_manual_run_and_the_scheduled_one(house, manual_first):
    runs = [
        house.site.run("takes", at(10)),
        house.site.run("takes", "2025-03-10T14:37", manual="by_hand"),
    ]
    first, second = reversed(runs) if manual_first else runs
    house.sql("UPDATE raw SET n = 2")
    run(house, 10, "gives.items")
    assert house.run("takes.each", 10, first) is None
    house.sql("UPDATE raw SET n = 1")
    run_again(house, 10, "gives.items")
    assert house.run("takes.each", 10, second) is None

    assert sorted(house.rows("looped")) == [(9, 0), (9, 1)]
    assert house.status("takes.each") == {10: "left_rows!"}


def test_a_marked_instance_gives_no_value_and_neither_does_another_day(house):
    run(house, 10, "gives.n")
    house.site.set_states("gives", house.site.run("gives", at(11)), n="success")

    assert "gives.n has left no result" in house.run("takes.fact", 11)
    assert house.rows("fact") == []


def test_a_day_that_was_not_chosen_stops_no_later_one_and_can_be_chosen_later(house):
    nodes = "gives.n", "gated.gate", "gated.between", "gated.added"
    house.sql("UPDATE raw SET n = 2 WHERE ds = '20250310'")
    run(house, 10, *nodes)
    run(house, 11, *nodes)
    assert house.rows("added") == [(10, 5)]
    assert house.status("gated.added") == {10: "not_chosen", 11: "up_to_date"}

    house.sql("UPDATE raw SET n = 2")
    # Out of order: it is the virtual node between them that tells the last one.
    run_again(house, 10, "gives.n", "gated.gate", "gated.added", "gated.between")
    assert house.status("gated.added")[10] == "input_changed!"
    run_again(house, 10, "gated.added")

    assert house.rows("added") == [(9, 5), (10, 5)]


def test_a_rebuild_that_is_not_chosen_does_not_leave_out_the_tables_other_writers(house):
    house.sql("CREATE TABLE IF NOT EXISTS filled AS FROM raw LIMIT 0")
    run(house, 10, "gives.n", "gated.gate", "gated.anew", "gated.fill")

    assert house.status("gated.anew") == {10: "not_chosen"}
    assert house.rows("filled") == [(9, 7)]


def test_a_node_that_is_skipped_after_it_wrote_needs_a_person(house):
    run(house, 10, "gives.n", "takes.fact")
    house.clear("takes.fact", 10)
    with create_session() as session:
        ids = {"dag_id": "takes", "run_id": scheduled(at(10))}
        session.execute(update(TaskInstance).filter_by(**ids).values(state="skipped"))

    assert house.status("takes.fact") == {10: "left_rows!"}
    assert "its rows remain" in house.advice("takes.fact")
