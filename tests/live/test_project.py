"""Projects under a real scheduler and triggerer. Virtual nodes without inputs need no worker."""

from importlib.metadata import version

import pytest

from tests.live.harness import scheduled

pytestmark = pytest.mark.live

VIRTUAL = "virtual: true\n"


def settings(first, last, zone="UTC", catchup=True):
    return f"""
        project: shop
        dialect: duckdb
        conn_id: warehouse
        timezone: {zone}
        start_date: {first}
        end_date: {last} 23:59:00
        catchup: {catchup}
        wait: {{poke_interval: 5}}
    """


def cron(expression, more=""):
    return f'schedule: "{expression}"\n{more}'


@pytest.fixture
def add(airflow, request):
    added = set()

    def add(files):
        added.update(airflow.add_project(request.node.name, files))

    yield add
    airflow.retire(*added)


def rows(airflow, dag_id, run_id, node):
    stored = airflow.xcom(dag_id, run_id, f"{node}__wait", "dependency_results")
    return stored["rows"] if stored else []


def test_a_consumer_follows_a_slow_producer_and_never_a_failed_or_broken_one(airflow, add):
    """Also scenario 10: a broken file or workflow holds back its readers, and nothing else."""
    add(
        {
            "dwdeps.yml": settings("2025-03-10", "2025-03-10") + "    args: {pool: warehouse}",
            "a_make/workflow.yml": cron("0 1 * * *"),
            "a_make/nap.yml": """
                operator: airflow.providers.standard.operators.bash.BashOperator
                args: {bash_command: "sleep 15; echo ${bizdate}", pool: default_pool}
            """,
            "a_make/slow.sql": """
                --@extra_input=nap
                CREATE TABLE a_slow (day TEXT); -- a comment; with a semicolon
                INSERT INTO a_slow VALUES ('${bizdate}'), ('{{ ds }}; \\${bizdate}');
            """,
            "a_make/failing.sql": "CREATE TABLE a_failing AS SELECT error('no data')",
            "a_make/broken.sql": "CREATE TABLE a_broken AS\nSELECT * FROM (SELECT 1",
            "a_make/sibling.sql": "CREATE TABLE a_sibling AS SELECT * FROM a_broken",
            "a_bad/workflow.yml": "schedule: [",
            "a_bad/made.sql": "CREATE TABLE a_made AS SELECT 1",
            "a_read/workflow.yml": cron("0 3 * * *"),
            "a_read/of_slow.sql": "CREATE TABLE a_copy AS SELECT * FROM a_slow",
            "a_read/of_failing.sql": "CREATE TABLE a_1 AS SELECT * FROM a_failing",
            "a_read/of_bad.sql": "CREATE TABLE a_2 AS SELECT * FROM a_made",
        }
    )
    make, read = scheduled("2025-03-10T01:00"), scheduled("2025-03-10T03:00")

    consumer = airflow.wait_for_task("a_read", read, "of_slow")
    airflow.wait_for_task("a_read", read, "of_bad", "failed")
    made = airflow.wait_for_run("a_make", make, "failed")

    wait = airflow.task("a_read", read, "of_slow__wait")
    assert made["nap"].end < made["slow"].end < wait.end < consumer.start
    assert "not satisfied" in airflow.log("a_read", read, "of_slow__wait")
    assert wait.pool == "default_pool"
    assert airflow.xcom("a_make", make, "nap") == "20250309"
    assert airflow.sql("FROM a_copy ORDER BY 1") == [("2025-03-10; ${bizdate}",), ("20250309",)]

    assert [row["state"] for row in rows(airflow, "a_read", read, "of_failing")] == ["failed"]
    assert airflow.task("a_read", read, "of_failing").state is None
    assert "a_make/broken.sql:2: sql-error" in airflow.log("a_make", make, "broken")
    assert made["sibling"].state in ("failed", "upstream_failed")
    assert "a_bad/workflow.yml" in airflow.log("a_read", read, "of_bad")
    assert (
        "a_bad/workflow.yml:1: config-error"
        in airflow.client.get("/api/v2/dags/a_bad")["description"]
    )


def test_a_wait_takes_a_worker_only_to_say_why_its_input_does_not_come(airflow, add):
    add(
        {
            "dwdeps.yml": settings("2025-03-10", "2025-03-11", catchup=False),
            "w_make/workflow.yml": cron("0 1 * * *"),
            "w_make/w_goods.yml": VIRTUAL,
            "w_read/workflow.yml": cron("0 3 * * *"),
            "w_read/w_list.yml": VIRTUAL + "inputs: [w_goods]",
        }
    )
    airflow.wait_for_run("w_make", airflow.trigger("w_make", "2025-03-10T01:00"))
    airflow.pause("w_make")
    ready, held = (airflow.trigger("w_read", f"2025-03-{day}T03:00") for day in (10, 11))

    wait = airflow.wait_for_run("w_read", ready)["w_list__wait"]
    assert wait.was_queued == version("apache-airflow").startswith(("3.2", "3.3"))
    assert [row["state"] for row in rows(airflow, "w_read", ready, "w_list")] == ["success"]

    def notes():
        return [row["note"] for row in rows(airflow, "w_read", held, "w_list")]

    airflow.wait_until(lambda: notes() == ["the DAG is paused"], "the reason")
    airflow.pause("w_make", False)
    airflow.trigger("w_make", "2025-03-11T01:00")
    assert airflow.wait_for_run("w_read", held)["w_list__wait"].try_number == 1


def test_one_missing_hour_holds_a_daily_reader(airflow, add):
    add(
        {
            "dwdeps.yml": settings("2025-03-10", "2025-03-10", catchup=False),
            "b_hourly/workflow.yml": cron("0 * * * *"),
            "b_hourly/clicks.yml": VIRTUAL,
            "b_daily/workflow.yml": cron("0 2 * * *", "catchup: true"),
            "b_daily/total.yml": VIRTUAL + "inputs: [clicks]",
        }
    )
    run_id = scheduled("2025-03-10T02:00")
    airflow.backfill("b_hourly", "2025-03-10T00:00", "2025-03-10T09:00")
    for hour in set(range(10, 24)) - {13}:
        airflow.trigger("b_hourly", f"2025-03-10T{hour}:00")

    def open_hours():
        found = rows(airflow, "b_daily", run_id, "total")
        return [row["target"] for row in found if not row["satisfied"]]

    airflow.wait_until(lambda: open_hours() == ["2025-03-10T13:00:00+00:00"], "all but hour 13")
    assert airflow.task("b_daily", run_id, "total").state is None
    airflow.trigger("b_hourly", "2025-03-10T13:00")

    airflow.wait_for_run("b_daily", run_id)
    assert len(rows(airflow, "b_daily", run_id, "total")) == 24


def test_288_instances_take_a_handful_of_requests(airflow, add):
    add(
        {
            "dwdeps.yml": settings("2025-03-10", "2025-03-10", catchup=False),
            "b_often/workflow.yml": cron("*/5 * * * *"),
            "b_often/pings.yml": VIRTUAL,
            "b_sum/workflow.yml": cron("0 2 * * *", "catchup: true"),
            "b_sum/total.yml": VIRTUAL + "inputs: [pings]",
        }
    )
    run_id = scheduled("2025-03-10T02:00")
    airflow.wait_for_worker_to_defer("b_sum", run_id, "total__wait")

    # Only a worker's look stands in the API server's log.
    served = airflow.local.services["api-server"].log.read_text().splitlines()
    looks = [line for line in served if "task-instances/states" in line and "=pings" in line]
    assert len(rows(airflow, "b_sum", run_id, "total")) == 288
    # Seven find the instances. One more asks whether this DAG, which has no run, is partitioned.
    assert 1 <= len(looks) <= 8


def test_a_reader_follows_its_producer_to_another_time(airflow, add):
    """Scenario 1."""
    add(
        {
            "dwdeps.yml": settings("2025-03-09", "2025-03-09"),
            "c_orders/workflow.yml": cron("0 1 * * *"),
            "c_orders/orders.yml": VIRTUAL,
            "c_revenue/workflow.yml": cron("0 3 * * *"),
            "c_revenue/revenue.yml": VIRTUAL + "inputs: [orders]",
        }
    )
    before, after = scheduled("2025-03-09T03:00"), scheduled("2025-03-10T03:00")
    airflow.wait_for_run("c_revenue", before)

    add(
        {
            "dwdeps.yml": settings("2025-03-09", "2025-03-10"),
            "c_orders/workflow.yml": cron("20 1 * * *", "catchup: false"),
        }
    )
    airflow.trigger("c_orders", "2025-03-10T01:20")
    airflow.clear("c_revenue", before)

    for run_id, target in ((after, "2025-03-10T01:20"), (before, "2025-03-09T01:00")):
        airflow.wait_for_run("c_revenue", run_id)
        assert [r["target"][:16] for r in rows(airflow, "c_revenue", run_id, "revenue")] == [target]
    assert "under an earlier schedule" in airflow.log("c_revenue", before, "revenue__wait")


def test_an_upstream_that_has_ended_fails_the_wait_at_once(airflow, add):
    """Scenario 2."""
    add(
        {
            "dwdeps.yml": settings("2025-06-30", "2025-07-01"),
            "e_fx/workflow.yml": cron("0 1 * * *", "end_date: 2025-06-30 23:00:00"),
            "e_fx/fx_rates.yml": VIRTUAL,
            "e_bill/workflow.yml": cron("0 3 * * *", "wait: {retries: 3}"),
            "e_bill/invoices.yml": VIRTUAL + "inputs: [fx_rates]",
        }
    )
    july = scheduled("2025-07-01T03:00")

    airflow.wait_for_run("e_bill", scheduled("2025-06-30T03:00"))
    tasks = airflow.wait_for_run("e_bill", july, "failed")

    assert (tasks["invoices__wait"].try_number, tasks["invoices"].state) == (1, "upstream_failed")
    assert "end_date" in airflow.log("e_bill", july, "invoices__wait")


def test_a_clock_change_gives_the_runs_that_airflow_creates(airflow, add):
    """Scenario 3."""
    add(
        {
            "dwdeps.yml": settings("2025-03-30", "2025-03-30", "Europe/Berlin"),
            "f_hourly/workflow.yml": cron("0 * * * *"),
            "f_hourly/ticks.yml": VIRTUAL,
            "f_stock/workflow.yml": cron("0 6 * * *", "start_date: 2025-03-29"),
            "f_stock/stock.yml": VIRTUAL,
            "f_daily/workflow.yml": cron("0 6 * * *"),
            "f_daily/day.yml": VIRTUAL + "inputs: [ticks, {output: stock, mode: previous}]",
        }
    )
    run_id = scheduled("2025-03-30T06:00+02:00")

    airflow.wait_for_run("f_daily", run_id)

    found = rows(airflow, "f_daily", run_id, "day")
    assert [r["target"] for r in found if r["dag_id"] == "f_stock"] == ["2025-03-29T06:00:00+01:00"]
    hourly = [row["run_id"] for row in found if row["dag_id"] == "f_hourly"]
    assert hourly == sorted(airflow.runs("f_hourly"))
    assert len(hourly) == 23


def test_a_running_balance_starts_on_day_one_and_stops_at_a_gap(airflow, add):
    """Scenario 9."""
    add(
        {
            "dwdeps.yml": settings("2025-05-01", "2025-05-04", catchup=False),
            "i_bank/workflow.yml": cron("0 2 * * *"),
            "i_bank/balance.yml": VIRTUAL + "depends_on_past: true",
        }
    )
    second, fourth = (airflow.trigger("i_bank", f"2025-05-0{day}T02:00") for day in (2, 4))
    airflow.wait_for_task("i_bank", second, "balance__wait", "deferred")

    first = airflow.trigger("i_bank", "2025-05-01T02:00")

    started = airflow.wait_for_task("i_bank", first, "balance")
    assert airflow.wait_for_task("i_bank", second, "balance").start > started.end
    assert "before its start_date" in airflow.log("i_bank", first, "balance__wait")
    airflow.wait_for_task("i_bank", fourth, "balance__wait", "deferred")
    assert [row["state"] for row in rows(airflow, "i_bank", fourth, "balance")] == ["missing"]


def test_two_workflows_that_feed_each_other_finish_the_day(airflow, add):
    """Scenario 15: Airflow's default of 16 runs at once would never let hour 16 start."""
    add(
        {
            "dwdeps.yml": settings("2025-03-10", "2025-03-10"),
            "j_hourly/workflow.yml": cron("0 * * * *"),
            "j_hourly/events.yml": VIRTUAL,
            "j_hourly/scored.yml": VIRTUAL + "inputs: [model]",
            "j_daily/workflow.yml": cron("0 2 * * *"),
            "j_daily/model.yml": VIRTUAL + "inputs: [events]",
        }
    )
    airflow.wait_until(
        lambda: list(airflow.runs("j_hourly").values()) == ["success"] * 24, "24 runs", timeout=400
    )
    model = airflow.task("j_daily", scheduled("2025-03-10T02:00"), "model")
    assert all(t.start > model.end for t in airflow.tasks("j_hourly") if t.task_id == "scored")


def test_edited_sql_does_not_run_behind_a_wait_that_passed_before_the_edit(airflow, add):
    add(
        {
            "dwdeps.yml": settings("2025-03-10", "2025-03-10"),
            "l_make/workflow.yml": cron("0 1 * * *"),
            "l_make/old.yml": VIRTUAL,
            "l_read/workflow.yml": cron("0 3 * * *"),
            "l_read/report.sql": "--@extra_input=old\nSELECT 1",
        }
    )
    run_id = scheduled("2025-03-10T03:00")
    airflow.wait_for_run("l_read", run_id)
    folder = "test_edited_sql_does_not_run_behind_a_wait_that_passed_before_the_edit"

    def clear_after(files, *task_ids):
        airflow.write(files, folder)
        airflow.clear("l_read", run_id, *task_ids)

    clear_after(
        {"l_read/first.yml": VIRTUAL, "l_read/report.sql": "--@extra_input=old,first\nSELECT 3"},
        "report",
    )
    airflow.wait_for_task("l_read", run_id, "report", "deferred")
    log = airflow.log("l_read", run_id, "report")
    assert "l_read.first at 2025-03-10T03:00:00+00:00 is missing" in log
    assert "SELECT 3" not in log


def test_a_node_cleared_alone_waits_while_its_input_is_made_again(airflow, add):
    add(
        {
            "dwdeps.yml": settings("2025-03-10", "2025-03-10"),
            "制造/workflow.yml": cron("0 1 * * *"),
            "制造/库存.yml": VIRTUAL,
            "报表/workflow.yml": cron("0 3 * * *"),
            "报表/日报.sql": "--@extra_input=库存\nSELECT 1",
        }
    )
    make, read = scheduled("2025-03-10T01:00"), scheduled("2025-03-10T03:00")
    airflow.wait_for_run("报表", read)
    airflow.pause("制造")
    airflow.clear("制造", make)

    airflow.clear("报表", read, "日报")
    airflow.wait_for_task("报表", read, "日报", "deferred")
    log = airflow.log("报表", read, "日报")
    assert "Nothing was run, because 制造.库存 at 2025-03-10T01:00:00+00:00 is none" in log

    airflow.pause("制造", False)
    airflow.wait_for_run("报表", read)
    assert airflow.task("报表", read, "日报").end > airflow.task("制造", make, "库存").end


def test_each_statement_reaches_postgresql_unchanged_and_in_one_session(airflow, postgres, add):
    airflow.add_connection("n_pg", postgres)
    script = """
        -- 100% of it; as written
        CREATE TEMP TABLE n_scratch AS SELECT '${bizdate}; 5%s'::text AS note;
        CREATE TABLE n_notes (note text);
        DO $$ BEGIN
          INSERT INTO n_notes SELECT note FROM n_scratch; /* kept; */
        END $$;
        -- 50% of it; as written
        INSERT INTO n_notes /* kept; */
          SELECT current_query() WHERE '%s' LIKE '%'; -- see notes.sql"""
    add(
        {
            "dwdeps.yml": settings("2025-03-10", "2025-03-10"),
            "n_load/workflow.yml": cron(
                "0 1 * * *", "dialect: postgres\nconn_id: n_pg\nassets: true"
            ),
            "n_load/notes.sql": script,
        }
    )
    airflow.wait_for_run("n_load", scheduled("2025-03-10T01:00"))

    last_statement = (
        "-- 50% of it; as written\nINSERT INTO n_notes /* kept; */\n"
        "  SELECT current_query() WHERE '%s' LIKE '%'\n-- see notes.sql"
    )
    notes = [note.rstrip("\n") for (note,) in postgres.sql("SELECT note FROM n_notes")]
    assert notes == ["20250309; 5%s", last_statement]
    events = airflow.client.get("/api/v2/assets/events", source_dag_id="n_load")["asset_events"]
    assert [event["name"] for event in events] == ["shop.n_notes"]
