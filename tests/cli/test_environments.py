"""`run --env` and `explain --env`, on a real DuckDB file."""

import json

import duckdb
import pytest

DAY = ("--bizdate", "20250309")
SETTINGS = """\
dialect: duckdb
conn_id: dw
start_date: 2025-01-01
external: [shop.raw]
parameters: {rate: 1}
rerun: never
environments:
  dev:
    conn_id: dev
    parameters: {rate: 10}
    write_to: {shop: shop_dev}
"""
PROJECT = {
    "dwdeps.yml": SETTINGS,
    "w/workflow.yml": "schedule: 0 1 * * *",
    "w/mid.sql": "INSERT OR REPLACE INTO shop.mid (ds, n) "
    "SELECT '${bizdate}', n * ${rate} FROM shop.raw",
    "w/mid.yml": "args: {conn_id: dw}",
    "w/top.sql": "CREATE OR REPLACE TABLE {{ 'shop' }}.top AS "
    "SELECT n, 'shop.mid' AS s FROM shop.mid",
}


def query(sql):
    with duckdb.connect("house.duckdb") as connection:
        return connection.execute(sql).fetchall()


def dev_tables():
    return query("SELECT table_name FROM duckdb_tables() WHERE schema_name = 'shop_dev'")


@pytest.fixture
def run(dwdeps, folder, here, monkeypatch):
    """Only the environment's connection exists. Production must end as it began."""
    folder.write(PROJECT)
    connection = {"conn_type": "duckdb", "host": str(here.path / "house.duckdb")}
    monkeypatch.setenv("AIRFLOW_CONN_DEV", json.dumps(connection))
    query(
        "CREATE SCHEMA shop; CREATE SCHEMA shop_dev; CREATE TABLE shop.raw AS SELECT 2 AS n;"
        "CREATE SEQUENCE shop.ids; CREATE TABLE shop.top AS SELECT 0 AS n;"
        "CREATE TABLE shop.mid (ds text PRIMARY KEY, n int, id int DEFAULT nextval('shop.ids'));"
        "INSERT INTO shop.mid VALUES ('20250309', 7, 0)"
    )
    yield lambda node, *options: dwdeps("run", "shop", node, *DAY, "--yes", *options)
    production = "SELECT mid.n, top.n, nextval('shop.ids') FROM shop.mid, shop.top"
    assert query(production) == [(7, 0, 1)]


def test_a_node_alone_reads_production(run):
    result = run("top", "--env", "dev")
    assert "Environment dev, which writes shop_dev.top" in result.out, result.err
    assert query("FROM shop_dev.top") == [(7, "shop.mid")]


def test_chosen_nodes_read_each_other_and_get_tables_like_productions(run, monkeypatch):
    monkeypatch.setenv("DWDEPS_ENV", "dev")
    assert [run("top", "--upstream").code for _ in range(2)] == [0, 0]
    assert query("FROM shop_dev.top") == [(20, "shop.mid")]


@pytest.mark.parametrize(
    ("files", "why"),
    [
        (
            {"w/top.sql": "SELECT * FROM shop.mid;\nINSERT INTO logs.t SELECT 1"},
            "top.sql:2: It changes",
        ),
        ({"w/top.yml": "args: {pre_execute: builtins.print}"}, "`pre_execute`"),
        ({"w/top.yml": "operator: my.Export"}, "my.Export writes wherever"),
        (
            {
                "w/top.yml": "inputs: [{node: w.load}]",
                "w/load.yml": "script: a.sh",
                "w/a.sh": "true",
            },
            '`trust: ["w/load.yml"]`',
        ),
        (
            {
                "dwdeps.yml": SETTINGS.replace("duckdb", "postgres") + "definitions: [f.sql]",
                "f.sql": "CREATE FUNCTION f() RETURNS int LANGUAGE sql "
                "AS $$ DELETE FROM shop.log RETURNING 1 $$",
                "w/top.sql": "INSERT INTO shop.top SELECT f() FROM shop.mid",
            },
            "It calls f, which writes",
        ),
    ],
)
def test_a_refusal_comes_before_anything_runs(run, folder, files, why):
    folder.write(files)
    result = run("top", "--env", "dev", "--upstream")
    assert (result.code, dev_tables()) == (1, [])
    assert why in result.err


@pytest.mark.parametrize(("key", "has_run"), [("dry", False), ("trust", True)])
def test_one_line_settles_a_script(run, folder, here, key, has_run):
    script = {"w/load.yml": "script: a.sh", "w/a.sh": f'echo "$rate" > {here.path}/ran'}
    folder.write(script | {"dwdeps.yml": f"{SETTINGS}    {key}: [w/load.yml]"})
    folder.write({"w/top.yml": "inputs: [{node: w.load}]"})
    assert run("top", "--env", "dev", "--upstream").code == 0
    assert [each.read_text() for each in here.path.glob("ran")] == ["10\n"] * has_run


@pytest.mark.parametrize(
    ("name", "old", "new", "why"),
    [
        ("prod", "", "", "has no environment 'prod'. Choose from dev."),
        ("", "", "", "name is empty"),
        ("dev", "write_to", "writeto", "Did you mean `write_to`?"),
        ("dev", "shop: shop_dev", "shop: SHOP", "both sides"),
        ("dev", "shop: shop_dev", "other: shop", "where w.mid writes in production"),
        ("same", "environments:", "environments:\n  same: {conn_id: dw}", "has the connection of"),
    ],
)
def test_a_mistake_in_the_environment_never_means_production(run, folder, name, old, new, why):
    folder.write({"dwdeps.yml": SETTINGS.replace(old, new)})
    result = run("mid", "--env", name)
    assert (result.code, why in result.err) == (1, True), result.err


ONLY_PARAMETERS = """\
dialect: duckdb
conn_id: dev
start_date: 2025-01-01
external: [shop.raw]
parameters: {db: shop, suffix: "", n: 1}
environments:
  dev:
    parameters: {db: shop_dev, suffix: _dev, n: 10}
"""
FILL = "CREATE OR REPLACE TABLE {} AS SELECT ${{n}} AS n".format


@pytest.mark.parametrize(
    ("sql", "why"),
    [
        (FILL("shop.top"), "top.sql:1: With neither `write_to` nor `conn_id`, it changes"),
        (FILL("{{ 'shop' }}.top"), "production's shop.top"),
        (FILL("${db}.top") + ";\nUPDATE shop.mid SET n = 0", "top.sql:2: With neither"),
        (FILL("${db}.top") + ";\nDROP TABLE IF EXISTS shop.t_${bizdate}", "production's shop.t_"),
        (FILL("${db}.top") + ";\nCALL tidy()", '`trust: ["w/top.sql"]`'),
    ],
)
def test_parameters_alone_must_lead_every_write_elsewhere(run, folder, sql, why):
    folder.write({"dwdeps.yml": ONLY_PARAMETERS, "w/top.sql": sql})
    folder.write({"w/mid.sql": None, "w/mid.yml": None, "w/top.yml": "outputs: []"})
    result = run("top", "--env", "dev")
    assert (result.code, dev_tables(), why in result.err) == (1, [], True), result.err


@pytest.mark.parametrize(
    ("sql", "more", "table"),
    [
        (FILL("${db}.top"), "", "shop_dev.top"),
        (FILL("shop.top${suffix}"), "", "shop.top_dev"),
        ("USE ${db};\n" + FILL("top"), "", "shop_dev.top"),
        (FILL("shop.harmless"), "    trust: [w]", "shop.harmless"),
    ],
)
def test_parameters_that_do_so_are_enough(run, folder, sql, more, table):
    folder.write({"dwdeps.yml": ONLY_PARAMETERS + more, "w/top.sql": sql})
    result = run("top", "--env", "dev")
    assert result.code == 0, result.err
    assert query(f"FROM {table}") == [(10,)]


def test_parameters_alone_let_no_script_run(run, folder):
    folder.write({"dwdeps.yml": ONLY_PARAMETERS, "w/load.yml": "script: a.sh", "w/a.sh": "true"})
    assert "a.sh writes wherever its own code says" in run("load", "--env", "dev").err


def test_a_wait_looks_for_productions_table_on_the_environments_connection(dwdeps, folder):
    settings = SETTINGS.replace("duckdb", "odps\nproject: shop")
    settings = settings.replace("[shop.raw]", "[{table: raw, partition: 'ds=${bizdate}'}]")
    sql = "INSERT OVERWRITE TABLE mid PARTITION (ds='${bizdate}') SELECT * FROM raw"
    folder.write(
        {"dwdeps.yml": settings, "w/workflow.yml": "schedule: 0 1 * * *", "w/mid.sql": sql}
    )
    (table,) = dwdeps("explain", "shop", "mid", *DAY, "--env", "dev", "--json").json["tables"]
    assert (table["conn_id"], table["table"]) == ("dev", "shop.raw")


def test_explain_shows_the_sql_and_leaves_nothing_in_the_cache(run, dwdeps):
    def sql(*options):
        answer = dwdeps("explain", "shop", "mid", *DAY, "--json", *options).json
        assert [each["sql"] for each in answer["statements"]] == [answer["sql"]]
        return answer["sql"]

    text = "INSERT OR REPLACE INTO {}.mid (ds, n) SELECT '20250309', n * {} FROM shop.raw"
    assert sql("--env", "dev") == text.format("shop_dev", 10)
    assert sql() == text.format("shop", 1)
