import os
import re
import subprocess
import sys

import duckdb
import pytest

ORDERS = "INSERT INTO orders SELECT * FROM raw.orders"
REVENUE = "INSERT INTO revenue SELECT * FROM orders"


def test_a_flat_folder_is_one_workflow(init, folder, edges):
    result = init({"a.sql": ORDERS, "b.sql": REVENUE}, "--dialect", "hive")
    assert (result.code, result.created) == (0, ["dwdeps.yml", "workflow.yml"])
    assert edges() == {("shop.a", "shop.b")}
    assert "external:\n  - raw.orders  # read by a.sql\n" in folder.read("dwdeps.yml")
    assert "Review 1 table under `external`" in result.out
    assert 'build_dags("shop")' in result.out


def test_each_folder_is_a_workflow(init, edges):
    result = init({"sales/ods/a.sql": ORDERS, "my report/b.sql": REVENUE, "docs/x.md": ""})
    assert result.created == ["dwdeps.yml", "my report/workflow.yml", "sales/workflow.yml"]
    assert (result.code, edges()) == (0, {("sales.a", "my report.b")})


def test_one_workflow_leaves_other_tools_yaml_alone(init, edges):
    files = {"ods/a.sql": ORDERS, "ads/b.sql": REVENUE, "compose.yml": "services: {}"}
    result = init(files, "--one-workflow")
    assert (result.code, edges()) == (0, {("shop.a", "shop.b")})
    assert result.settings["ignore"] == ["/compose.yml"]


def test_a_folder_with_two_files_of_one_name_is_split(init, edges):
    result = init({"sql/ods/load.sql": ORDERS, "sql/ads/load.sql": REVENUE})
    assert (result.code, edges()) == (0, {("ods.load", "ads.load")})


def test_options_reach_the_files(init, folder):
    options = "--project 007 --database dw --encoding gbk --temp-prefix t_ --conn-id no"
    sql = "INSERT INTO a SELECT * FROM t_1, 订单, log_${bizdate}".encode("gbk")
    result = init({"a.sql": sql}, *options.split(), "--timezone", "+08:00", "--schedule", "@hourly")
    assert result.code == 0
    assert result.settings["external"] == ["log_${bizdate}", "订单"]
    assert (result.settings["conn_id"], result.settings["timezone"]) == ("no", "+08:00")
    assert folder.read("workflow.yml") == 'schedule: "0 * * * *"\ndag_id: shop\n'


@pytest.mark.parametrize(
    ("sql", "dialect"),
    [
        ("SELECT * FROM `a`.`b`", "hive"),
        ("SELECT TOP 1 * FROM [a].[b]\nGO", "tsql"),
        (ORDERS, "postgres"),
    ],
)
def test_a_guessed_dialect_is_called_a_guess(init, sql, dialect):
    assert f"`dialect: {dialect}`, which is a guess" in init({"a.sql": sql}).out


def test_definitions_beside_loads_never_run(init, edges):
    result = init(
        {
            "ddl/orders [v2].sql": "CREATE TABLE orders (a int); CREATE TABLE fx (a int)",
            "ddl/keys.sql": "CREATE TABLE k (a int REFERENCES fx ON DELETE CASCADE)",
            "orders.sql": "CREATE DATABASE shop",
            "all.sql": "\\i dml/orders.sql\n",
            "dml/orders.sql": f"CREATE TABLE IF NOT EXISTS orders (a int); {ORDERS}, fx, seed",
            "dml/seed.sql": "CREATE TABLE seed AS SELECT 1",
        },
        "--dialect",
        "postgres",
    )
    assert (result.code, result.created) == (0, ["dml/workflow.yml", "dwdeps.yml"])
    assert (len(result.settings["definitions"]), result.settings["ignore"]) == (3, ["/all.sql"])
    assert result.settings["external"] == ["raw.orders", "fx"]
    assert edges() == {("dml.seed", "dml.orders")}


def test_readers_wait_for_all_writers_of_a_table(init, edges):
    result = init({"a.sql": ORDERS, "fix.sql": "UPDATE orders SET a = 1", "b.sql": REVENUE})
    assert (result.code, result.settings["shared_outputs"]) == (0, ["shop.orders"])
    assert edges() == {("shop.a", "shop.b"), ("shop.fix", "shop.b")}
    assert "Put the writers in order" in result.out


@pytest.mark.parametrize("files", [{"load orders.sql": ORDERS}, {"a.sql": f"{ORDERS} WHERE ("}])
def test_the_table_of_a_file_in_error_is_not_made_external(init, files):
    result = init({**files, "b.sql": REVENUE})
    assert result.code == 1
    assert not {"orders", "shop.orders"} & set(result.settings.get("external") or [])
    assert f"shop/{next(iter(files))}:1: error" in result.out


@pytest.mark.parametrize(
    ("written", "read", "settings"),
    [
        ("orders", "dw.orders", ["project: dw"]),
        ("dw.orders", "orders", ["project: dw"]),
        ("orders", "lake.dw.orders", ["project: lake", "database: dw"]),
    ],
)
def test_a_table_under_two_spellings_is_pointed_out(init, folder, edges, written, read, settings):
    files = {"a.sql": f"INSERT INTO {written} SELECT * FROM fx", "b.sql": f"SELECT * FROM {read}"}
    result = init(files, "--dialect", "hive")
    assert result.code == 1
    assert f"one table, set `{'` and `'.join(settings)}` in dwdeps.yml" in result.out
    text = folder.read("dwdeps.yml")
    assert f"  # - {{table: {read}, separate: true}}  # read by b.sql; is it the table of" in text
    folder.write({"dwdeps.yml": text.replace("project: shop", "\n".join(settings))})
    assert edges() == {("shop.a", "shop.b")}
    assert init({}).code == 0


def test_uncommenting_a_namesake_settles_it(init, dwdeps, folder):
    assert init({"a.sql": "INSERT INTO dw.orders VALUES (1)", "b.sql": REVENUE}).code == 1
    folder.write({"dwdeps.yml": folder.read("dwdeps.yml").replace("# - ", "- ")})
    assert dwdeps("check", "shop").code == 0


def test_a_table_and_its_source_are_no_namesakes(init):
    staged = "INSERT INTO staged SELECT * FROM raw.orders"
    files = {"a.sql": staged, "orders.sql": "INSERT INTO orders SELECT * FROM staged"}
    result = init({**files, "b.sql": f"{REVENUE}, raw.orders"})
    assert (result.code, "namesake" in result.out) == (0, False)


def test_the_days_are_those_of_this_machines_zone(folder):
    folder.write({"a.sql": ORDERS})
    command = [sys.executable, "-m", "airflow_dwdeps", "init", str(folder.path), "--dialect=hive"]
    subprocess.run(command, env={**os.environ, "TZ": "America/Denver"}, check=True)
    assert "timezone: America/Denver\n" in folder.read("dwdeps.yml")


def test_a_folder_of_jobs_is_a_workflow_too(init, edges):
    result = init({"sync/orders.yml": "operator: my.Sync", "report/b.sql": REVENUE})
    assert (result.code, edges()) == (0, {("sync.orders", "report.b")})


def test_init_edit_and_compile_print_json(dwdeps, folder):
    folder.write({"a.sql": ORDERS.replace("INTO", "OVERWRITE"), "b.sql": "SELECT 1"})
    made = dwdeps("init", "shop", "--dialect", "hive", "--json").json
    assert (made["created"], made["findings"]) == (["dwdeps.yml", "workflow.yml"], [])
    assert made["steps"][0].startswith("Review 1 table under `external`")
    edge = {"upstream": "shop.a", "downstream": "shop.b", "mode": "nearest"}
    assert dwdeps("edit", "link", "shop", "a", "b", "--json").json == {
        "files": ["a.yml", "b.yml"],
        "changes": {"added": [edge], "removed": [], "affected": ["shop.b"], "promises": {}},
    }
    assert dwdeps("compile", "shop", "--json").json == {"findings": []}


def test_an_empty_temp_prefix_is_a_wrong_call(dwdeps, folder):
    result = dwdeps("init", "shop", "--temp-prefix", "")
    assert (result.code, "would hide every table" in result.err) == (2, True)


def test_what_a_file_in_error_may_write_is_ready_to_become_external(init, folder):
    result = init({"scratch.sql": "UPDATE orders SET (", "b.sql": REVENUE}, "--dialect", "hive")
    assert result.settings["external"] is None
    text = folder.read("dwdeps.yml").replace("  # - orders", "  - orders")
    assert init({"dwdeps.yml": text, "scratch.sql": None}).code == 0


def test_parameters_to_assign_are_listed(init, folder):
    result = init({"a.sql": f"{ORDERS} WHERE d = '${{day}}' AND e = '${{env}}${{bizdate}}'"})
    assert "Assign day, env under `parameters`" in result.out
    assert "# parameters:\n#   day:\n#   env:\n" in folder.read("dwdeps.yml")


def test_existing_nodes_and_workflows_are_respected(init, edges):
    files = {
        "s/workflow.yml": "schedule: 0 1 * * *",
        "s/orders.yml": "virtual: true",
        "r/b.sql": REVENUE,
    }
    result = init(files)
    assert result.created == ["dwdeps.yml", "r/workflow.yml"]
    assert (result.code, edges()) == (0, {("s.orders", "r.b")})


def test_a_project_only_gets_its_missing_workflows(init, shop):
    ignoring = shop.read("dwdeps.yml") + "ignore: [old]"
    result = init({"dwdeps.yml": ignoring, "new/a.sql": ORDERS, "old/a.sql": ORDERS})
    assert (result.code, result.created) == (0, ["new/workflow.yml"])


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("shop/sales", "is a project already"),
        (".", "is a project already"),
        ("hive", "no .sql files"),
    ],
)
def test_what_cannot_be_adopted_is_left_alone(dwdeps, shop, here, path, cause):
    here.write({"hive/a.txt": ORDERS})
    before = here.snapshot()
    result = dwdeps("init", path)
    assert (result.code, here.snapshot()) == (1, before)
    assert cause in result.err


ODPS = "--odps sql\nINSERT OVERWRITE TABLE "


def test_maxcompute_files_give_the_dialect_the_project_and_its_alias(init, edges):
    result = init(
        {
            "a.sql": ODPS + "whde.orders SELECT * FROM raw.orders",
            "b.sql": ODPS + "daily SELECT * FROM orders",
            "c.sql": ODPS + "whde_dev.report SELECT * FROM whde.daily",
            "d.sql": "SELECT * FROM report",
        }
    )
    settings = {key: result.settings[key] for key in ("dialect", "project", "aliases", "external")}
    assert settings == {
        "dialect": "odps",
        "project": "whde",
        "aliases": {"whde_dev": "whde"},
        "external": ["raw.orders"],
    }
    assert edges() == {("shop.a", "shop.b"), ("shop.b", "shop.c"), ("shop.c", "shop.d")}


def test_a_source_project_is_not_taken_for_the_own(init):
    result = init({"a.sql": ODPS + "orders SELECT * FROM raw.orders", "b.sql": REVENUE})
    assert result.settings["project"] == "shop"


def test_a_project_that_the_sql_names_is_kept_and_gets_an_alias(init):
    files = {"a.sql": "INSERT INTO dw.a SELECT 1", "b.sql": "SELECT * FROM old.a"}
    result = init(files, "--dialect", "hive", "--project", "dw")
    assert "one table, set `aliases: {old: dw}` in dwdeps.yml" in result.out


def test_hql_files_are_nodes_and_scripts_are_reported(init, dwdeps, folder, edges):
    script = "company-loader --into raw.orders"
    files = {"dw/a.hql": ORDERS, "dw/b.sql": REVENUE, "dw/c.py": "", "sync/load.sh": script}
    result = init({**files, "tools/lint.sh": "ruff check"})
    assert (result.code, result.settings["extensions"]) == (1, [".sql", ".hql"])
    assert edges() == {("dw.a", "dw.b")}
    findings = dwdeps("check", "shop", "--json").json["findings"]
    assert [(each["code"], each["file"]) for each in findings] == [
        ("missing-producer", "dw/a.hql"),
        ("not-repeatable", "dw/a.hql"),
        ("not-repeatable", "dw/b.sql"),
        ("not-a-node", "dw/c.py"),
        ("not-a-node", "sync/load.sh"),
    ]
    assert "# - raw.orders  # read by a.hql; is it loaded by load.sh?" in folder.read("dwdeps.yml")


def recreate(table):
    return f"DROP TABLE IF EXISTS {table}; CREATE TABLE {table} (ds text);"


@pytest.mark.parametrize(
    "sql",
    [
        "ALTER TABLE orders DROP PARTITION (ds < '${bizdate}')",
        "DROP TABLE IF EXISTS log_${bizdate}",
    ],
)
def test_daily_cleaning_runs(init, sql):
    result = init({"etl/clean.sql": sql, "etl/load.sql": ORDERS}, "--dialect", "hive")
    assert (result.code, result.settings.get("ignore")) == (0, None)


def settle(folder, result, key):
    """Add the line that the message shows for this answer."""
    line = re.search(f"add `({key}: .*?)`", result.out)[1]
    folder.write({"dwdeps.yml": f"{folder.read('dwdeps.yml')}{line}\n"})


def query(sql):
    with duckdb.connect("try.duckdb") as connection:
        return connection.execute(sql).fetchall()


def test_views_and_routines_never_run_and_their_readers_get_fresh_rows(init, folder, dwdeps):
    definitions = (
        "CREATE VIEW large AS SELECT * FROM orders WHERE n > 1;"
        "CREATE MACRO bonus() AS (SELECT max(n) FROM bonuses);"
        "CREATE VIEW paid AS SELECT n + bonus() + fee AS n FROM large, fees"
    )
    files = {
        "ddl/views.sql": definitions,
        "load/a.sql": "CREATE OR REPLACE TABLE orders AS SELECT * FROM range(4) AS r(n)",
        "load/b.sql": "CREATE OR REPLACE TABLE bonuses AS SELECT 10 AS n",
        "report/total.sql": "CREATE OR REPLACE TABLE total AS SELECT sum(n) FROM paid",
    }
    result = init(files, "--dialect", "duckdb")
    assert (result.code, result.settings["definitions"]) == (0, ["ddl/views.sql"])
    assert result.settings["external"] == ["shop.fees"]
    shown = dwdeps("show", str(folder.path), "total").out
    assert "shop.orders is read through shop.paid, then shop.large" in shown
    query("CREATE TABLE orders (n BIGINT); CREATE TABLE bonuses (n INT)")
    query(f"CREATE TABLE fees AS SELECT 100 AS fee; {definitions}")
    options = ["--upstream", "--bizdate", "2026-03-01", "--database", "try.duckdb"]
    assert dwdeps("run", str(folder.path), "total", *options).code == 0
    assert query("FROM total") == [(225,)]


def test_a_view_that_must_be_made_daily_stays_a_node(init):
    files = {
        "day.sql": "CREATE OR REPLACE VIEW day AS SELECT * FROM raw.a WHERE ds = '${bizdate}'",
        "n.sql": "DROP MATERIALIZED VIEW IF EXISTS n; CREATE MATERIALIZED VIEW n AS TABLE raw.a",
        "p.sql": "CREATE PROCEDURE p() LANGUAGE sql AS $$ UPDATE log SET a = 1 $$",
        "one.sql": "CALL p()",
        "two.sql": "CALL p()",
    }
    result = init(files, "--dialect", "postgres")
    assert (result.code, result.settings["definitions"]) == (0, ["/p.sql"])
    assert result.settings["shared_outputs"] == ["shop.log"]


HISTORY = {
    "etl/load.sql": "INSERT INTO orders SELECT '${bizdate}' FROM country",
    "etl/report.sql": "CREATE OR REPLACE TABLE report AS SELECT count(*) FROM orders",
}
RUN_REPORT = ("run", "shop", "report", "--upstream", "--database", "try.duckdb", "--bizdate")


def test_history_survives_a_setup_file_before_and_after_the_answer(init, dwdeps, folder):
    setup = recreate("orders") + recreate("country") + "INSERT INTO country VALUES ('de')"
    query(f"{setup}; INSERT INTO orders SELECT 'old' FROM range(20)")
    result = init({"ddl/create_tables.sql": setup, **HISTORY}, "--dialect", "duckdb")
    assert "1. Decide on 1 file that may destroy history" in result.out
    assert (result.code, dwdeps(*RUN_REPORT, "20250309").code) == (1, 1)
    assert query("SELECT ds, count(*) FROM orders GROUP BY ds") == [("old", 20)]

    settle(folder, result, "definitions")
    assert (dwdeps("check", "shop").code, dwdeps(*RUN_REPORT, "20250309").code) == (0, 0)
    assert query("FROM report") == [(21,)]


def test_a_table_that_only_setup_files_make_is_external_and_not_shared(init, dwdeps, folder):
    setups = {f"ddl/create_{name}.sql": recreate("country") for name in "ab"}
    result = init(setups | HISTORY, "--dialect", "duckdb")
    assert (result.settings["external"], result.settings.get("shared_outputs")) == (
        ["country"],
        None,
    )
    settle(folder, result, "definitions")
    assert dwdeps("check", "shop").code == 0


def test_a_confirmed_reset_runs_before_its_table_is_filled(init, dwdeps, folder):
    query("CREATE TABLE country AS SELECT 'de'")
    result = init({"etl/reset.sql": recreate("orders"), **HISTORY}, "--dialect", "duckdb")
    assert (result.code, result.created) == (1, ["dwdeps.yml", "etl/workflow.yml"])
    settle(folder, result, "rebuilds")
    for day in ("20250309", "20250310"):
        assert dwdeps(*RUN_REPORT, day).code == 0
        assert query("FROM orders") == [(day,)]


def test_a_link_to_an_unknown_id_is_not_made_external(init, dwdeps):
    result = init({"a.sql": "--@extra_input=ide.505487297_out\nSELECT 1"})
    (finding,) = dwdeps("check", "shop", "--json").json["findings"]
    assert "external" not in result.settings
    assert "`id: 505487297`" in finding["message"]
    assert "external" not in finding["message"]


def test_a_former_name_of_the_project_becomes_an_alias(init, edges):
    files = {name + ".sql": f"{ODPS}whde.{name} SELECT * FROM raw.{name}" for name in "ab"}
    result = init({**files, "c.sql": ODPS + "c SELECT * FROM old.a, old.b"})
    assert result.settings["aliases"] == {"old": "whde"}
    assert edges() == {("shop.a", "shop.c"), ("shop.b", "shop.c")}


def test_folders_of_one_name_become_workflows_of_distinct_names(init, edges):
    files = {f"{top}/{name}/job.sql": "SELECT 1" for top in ("etl", "check") for name in "rd"}
    result = init(files | {"etl/r/job.sql": ORDERS, "check/r/job.sql": REVENUE})
    assert (result.code, edges()) == (0, {("etl_r.job", "check_r.job")})
