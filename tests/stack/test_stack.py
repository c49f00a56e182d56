"""The production layout: PostgreSQL, Redis and two Celery workers."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest

from scripts.servers import Postgres
from scripts.stack import ROOT, WORKERS, run_stack
from tests.live.harness import Harness, scheduled

pytestmark = [pytest.mark.live, pytest.mark.long]

# Airflow's own limits for noticing a dead process are five to ten minutes.
IMPATIENT = {
    "AIRFLOW__CORE__DEFAULT_TASK_RETRY_DELAY": "5",
    "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "60",
    "AIRFLOW__SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": "20",
    "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "60",
    "AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT": "90",
    "AIRFLOW__SCHEDULER__TASK_QUEUED_TIMEOUT_CHECK_INTERVAL": "10",
}
RECOVERY = 400
# One is killed on each day.
VICTIMS = ["scheduler", "workers", "triggerer", "api-server"]
# The business dates of the runs of 1 to 4 March. A sum's digits count how often each is in it.
AMOUNTS = {"20250228": 1, "20250301": 10, "20250302": 100, "20250303": 1000}
DAYS = list(AMOUNTS)
FIRST, LAST = DAYS[0], DAYS[-1]
SPAN = "--from", "2025-03-01", "--to", "2025-03-04"

# A statement that calls `passed_gate` runs until the test opens that day's gate.
TABLES = f"""
    CREATE TABLE gates (ds TEXT);
    CREATE FUNCTION passed_gate(day TEXT) RETURNS BOOLEAN LANGUAGE plpgsql AS $$ BEGIN
        WHILE NOT EXISTS (SELECT FROM gates WHERE ds = day) LOOP PERFORM pg_sleep(0.5); END LOOP;
        RETURN true;
    END $$;
    CREATE TABLE source (ds, amount) AS VALUES {", ".join(map(str, AMOUNTS.items()))};
    CREATE TABLE stg_orders (LIKE source);
    CREATE TABLE dwd_orders (LIKE source);
    CREATE TABLE ods_events (LIKE source);
    CREATE TABLE ods_payments (LIKE source);
    CREATE TABLE ods_clicks (ds TEXT, hour TEXT);
    CREATE TABLE dws_sales (ds TEXT, orders INT, events INT, payments INT, clicks INT);
    CREATE TABLE ads_total (LIKE source);
    CREATE TABLE ods_visits (LIKE source);
    CREATE TABLE ads_visits (LIKE source);
    CREATE TABLE ods_stock (LIKE source);
    CREATE TABLE ads_stock (LIKE source);
    CREATE TABLE ods_refunds (LIKE source);
    CREATE TABLE ads_refunds (LIKE source);
"""
OWN_DAY = "WHERE ds = '${bizdate}'"
GATE = f"SELECT passed_gate(ds) FROM source {OWN_DAY}"
SOURCE = f"SELECT '${{bizdate}}', amount FROM source {OWN_DAY}"


def daily(table: str, query: str) -> str:
    return f"DELETE FROM {table} {OWN_DAY};\nINSERT INTO {table} {query};\n"


PROJECT = {
    "dwdeps.yml": """
        project: shop
        dialect: postgres
        conn_id: warehouse
        external: [source]
        start_date: 2025-03-01
        end_date: 2025-03-04 23:00
        catchup: true
        wait: {poke_interval: 5s}
    """,
    # A staging table of one day, and two appends, of which one has committed at the kill.
    "orders/workflow.yml": "schedule: 0 1 * * *",
    "orders/stg_orders.sql": f"DELETE FROM stg_orders;\nINSERT INTO stg_orders {SOURCE};\n{GATE}",
    "orders/ods_events.sql": f"INSERT INTO ods_events {SOURCE};\nCOMMIT;\n{GATE}",
    "orders/ods_events.yml": "depends_on_past: true",
    "orders/ods_payments.sql": f"INSERT INTO ods_payments {SOURCE};\n{GATE}",
    "orders/ods_payments.yml": "depends_on_past: true",
    "clicks/workflow.yml": "schedule: 0 0,1 * * *",
    "clicks/ods_clicks.sql": f"""
        DELETE FROM ods_clicks {OWN_DAY} AND hour = '$[hh24]';
        INSERT INTO ods_clicks SELECT '${{bizdate}}', '$[hh24]'
    """,
    "sales/workflow.yml": "schedule: 0 2 * * *",
    "sales/dwd_orders.sql": daily("dwd_orders", "SELECT '${bizdate}', amount FROM stg_orders"),
    "sales/dws_sales.sql": daily(
        "dws_sales",
        f"""SELECT '${{bizdate}}',
            (SELECT SUM(amount) FROM dwd_orders {OWN_DAY}),
            (SELECT SUM(amount) FROM ods_events {OWN_DAY}),
            (SELECT SUM(amount) FROM ods_payments {OWN_DAY}),
            (SELECT COUNT(*) FROM ods_clicks {OWN_DAY})""",
    ),
    "sales/ads_total.sql": daily(
        "ads_total", "SELECT '${bizdate}', SUM(orders) FROM dws_sales WHERE ds <= '${bizdate}'"
    ),
    "sales/ads_total.yml": "depends_on_past: true",
    # A window whose first day comes last, so that its readers wait through every kill.
    "visits/workflow.yml": "schedule: 0 1 * * *",
    "visits/ods_visits.sql": daily("ods_visits", SOURCE)
    + f"SELECT passed_gate('{LAST}') FROM source {OWN_DAY} AND ds = '{FIRST}'",
    "visits/ads_visits.sql": daily(
        "ads_visits",
        "SELECT '${bizdate}', SUM(amount) FROM ods_visits "
        "WHERE ds BETWEEN '${yyyymmdd-6}' AND '${bizdate}'",
    ),
    # Bad rows, whose audit is running at the kill.
    "stock/workflow.yml": "schedule: 0 1 * * *\ndag_args: {max_active_runs: 1}",
    "stock/ods_stock.sql": daily("ods_stock", SOURCE),
    "stock/ods_stock.yml": f"""
        audits:
          - query: SELECT COUNT(*) FROM ods_stock {OWN_DAY} AND ({GATE})
            max: 0
    """,
    "shelves/workflow.yml": "schedule: 0 2 * * *",
    "shelves/ads_stock.sql": daily("ads_stock", f"SELECT * FROM ods_stock {OWN_DAY}"),
    # Only a backfill runs these two workflows. The same gates spread it over all the kills.
    "refunds/workflow.yml": "schedule: 0 1 * * *\ncatchup: false",
    "refunds/ods_refunds.sql": daily("ods_refunds", SOURCE) + GATE,
    "refunds/ods_refunds.yml": "depends_on_past: true",
    "refunds/bystander.sql": "SELECT 1",
    "returns/workflow.yml": "schedule: 0 2 * * *\ncatchup: false",
    "returns/ads_refunds.sql": daily(
        "ads_refunds", "SELECT '${bizdate}', SUM(amount) FROM ods_refunds WHERE ds <= '${bizdate}'"
    ),
}
AT_THE_GATE = sum("passed_gate" in text for text in PROJECT.values())


def right_rows(day: int) -> dict[str, list[tuple[object, ...]]]:
    """Return what each table must hold of the first `day` days, once those have run."""
    amounts = list(AMOUNTS.items())[:day]
    totals = list(zip(DAYS, [1, 11, 111, 1111], strict=True))[:day]
    has_first_visits = day == len(DAYS)
    return {
        "stg_orders": amounts[-1:],
        "dwd_orders": amounts,
        "ods_events": amounts,
        "ods_payments": amounts,
        "ods_clicks": [(ds, hour) for ds, _ in amounts for hour in ("00", "01")],
        "dws_sales": [(ds, amount, amount, amount, 2) for ds, amount in amounts],
        "ads_total": totals,
        "ods_visits": amounts if has_first_visits else amounts[1:],
        "ads_visits": totals if has_first_visits else [],
        "ods_stock": amounts,
        "ads_stock": [],
        "ods_refunds": amounts,
        "ads_refunds": totals,
    }


NOTIFIER = """
    from pathlib import Path

    def notify(alert, file):
        with Path(file).open("a") as stream:
            print(alert["task_id"], file=stream)
"""


def alarms(at: datetime, sent: Path) -> dict[str, str]:
    """Return a project with one recent run, which has a node to mark as failed for each kill."""
    alerts = f"{{notifier: alarm_log.notify, args: {{file: {sent}}}, after: 1s}}"
    return {
        "dwdeps.yml": f"project: alarms\nalerts: {alerts}",
        "alarms/workflow.yml": f"schedule: {at.minute} {at.hour} * * *\ncatchup: true\n"
        f"start_date: {at:%F %H:%M}",
        **{f"alarms/{victim}.yml": "virtual: true" for victim in VICTIMS},
    }


EXPORT = """
    import pendulum
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.sdk import DAG

    from airflow_dwdeps import Dependency, DependencyCheckSensor

    first, last = pendulum.datetime(2025, 3, 1), pendulum.datetime(2025, 3, 5)
    with DAG("export", schedule="0 3 * * *", start_date=first, end_date=last, catchup=True):
        items = [Dependency("sales", "ads_total", "$<yyyyMMddHHmmss-1h>")]
        check = DependencyCheckSensor(task_id="check", dependencies=items, poke_interval=5)
        check >> BashOperator(task_id="send", bash_command="true")
"""

Instance = tuple[str, str, str]


def run(day: int, hour: int) -> str:
    return scheduled(datetime(2025, 3, day, hour, tzinfo=timezone.utc))


def pairs(day: int) -> Iterator[tuple[Instance, Instance]]:
    """Yield each producer with its consumer."""
    stg = "orders", run(day, 1), "stg_orders"
    dwd, dws, ads = (("sales", run(day, 2), t) for t in ("dwd_orders", "dws_sales", "ads_total"))
    yield from [(stg, dwd), (dwd, dws), (dws, ads), (ads, ("export", run(day, 3), "send"))]
    yield from [(("clicks", run(day, hour), "ods_clicks"), dws) for hour in (0, 1)]
    if day > 1:
        yield ("sales", run(day - 1, 2), "ads_total"), ads


@pytest.fixture(scope="module")
def stack(tmp_path_factory: pytest.TempPathFactory) -> Iterator[tuple[Harness, Postgres]]:
    with run_stack(tmp_path_factory.mktemp("stack"), IMPATIENT) as (airflow, warehouse):
        yield Harness(airflow), warehouse


def wait_until_mid_run(airflow: Harness, warehouse: Postgres, day: int) -> None:
    """Wait until the day's producers stand at the gate, and their readers wait."""
    sleeping = "SELECT COUNT(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    airflow.wait_until(lambda: warehouse.sql(sleeping) == [(AT_THE_GATE,)], "the gate", RECOVERY)
    airflow.wait_for_task("sales", run(day, 2), "dwd_orders__wait", "deferred")
    airflow.wait_for_task("shelves", run(day, 2), "ads_stock__wait", "deferred")
    airflow.wait_for_task("visits", run(4, 1), "ads_visits", "deferred")
    airflow.wait_for_task("export", run(day, 3), "check", "deferred")


def settle_append(airflow: Harness, warehouse: Postgres, day: int, node: str) -> None:
    """Do what the docs ask of a person, if the kill has failed an append."""
    instance, ds = ("orders", run(day, 1), node), DAYS[day - 1]
    if airflow.wait_for_task(*instance, "success", "failed", timeout=RECOVERY).state == "success":
        return
    if warehouse.sql(f"SELECT ds FROM {node} WHERE ds = '{ds}'"):
        airflow.mark(*instance, "success")
    else:
        airflow.dwdeps("repair", node, "--bizdate", ds, "--again", "--reason", "no rows", "--yes")


def wait_for_day(airflow: Harness, day: int) -> None:
    def is_backfilled() -> bool:
        return list(airflow.runs("returns").values()).count("success") >= day

    airflow.wait_for_run("export", run(day, 3), timeout=RECOVERY)
    airflow.wait_for_run("stock", run(day, 1), "failed", RECOVERY)
    airflow.wait_until(is_backfilled, "the backfill", RECOVERY)
    if day == len(DAYS):
        for each in range(1, day + 1):
            airflow.wait_for_run("visits", run(each, 1), timeout=RECOVERY)
    elif day > 1:
        airflow.wait_for_task("visits", run(day, 1), "ods_visits", timeout=RECOVERY)


def statuses(airflow: Harness, node: str, exit_code: int = 0) -> list[tuple[str, str]]:
    answer = airflow.dwdeps_json("status", node, *SPAN, "--all", status=exit_code)
    return [(i["status"], i["reason"]) for i in answer["instances"] if i["task_id"] == node]


def test_the_example_runs_on_postgresql(stack: tuple[Harness, Postgres], tmp_path: Path) -> None:
    airflow, warehouse = stack
    # Moved in whole, so that Airflow never parses half of it.
    shutil.copytree(ROOT / "dags_examples", tmp_path / "dags")
    (tmp_path / "dags").replace(airflow.local.dags_folder)
    for file in ("warehouse_dags.py", "flights_archive.py"):
        airflow.wait_for_parse(file, datetime.min.replace(tzinfo=timezone.utc))
    for day in (8, 9, 10):
        airflow.wait_for_run("report", scheduled(f"2013-02-{day:02}T07:00"), timeout=RECOVERY)
        airflow.wait_for_run("flights_archive", scheduled(f"2013-02-{day + 1:02}T06:00"))

    assert {task.try_number for task in airflow.tasks()} == {1}
    report = [("20130207", 932, 4), ("20130208", 930, 472), ("20130209", 684, 393)]
    query = "SELECT ds, flights, cancelled FROM ads_daily_report ORDER BY ds"
    assert warehouse.sql(query) == report
    sums = warehouse.sql("SELECT cancelled FROM dws_cancelled_3d ORDER BY ds")
    assert sums == [(4,), (476,), (869,)]

    # A rerun replaces its day.
    for dag_id, at in (("flights", "05:00"), ("weather", "05:00"), ("report", "07:00")):
        airflow.clear(dag_id, scheduled(f"2013-02-09T{at}"))
    airflow.wait_for_run("report", scheduled("2013-02-09T07:00"))
    assert warehouse.sql(query) == report
    assert warehouse.sql("SELECT COUNT(*) FROM dwd_weather") == [(216,)]


def test_no_kill_loses_or_doubles_a_row_starts_a_reader_early_or_loses_an_alert(
    stack: tuple[Harness, Postgres], tmp_path: Path
) -> None:
    airflow, warehouse = stack
    warehouse.sql(TABLES)
    airflow.add_project("shop", PROJECT)
    airflow.add_dags("export", EXPORT)
    sent = tmp_path / "sent"
    sent.touch()
    recently = datetime.now(timezone.utc).replace(second=0, microsecond=0) - timedelta(hours=1)
    airflow.write({"alarm_log.py": NOTIFIER})
    airflow.add_project("alarms", alarms(recently, sent))
    airflow.wait_for_run("alarms", scheduled(recently))
    airflow.dwdeps("backfill", "returns.ads_refunds", *SPAN, "--upstream", "--yes")

    # The waits of all later days are deferred too, and live through each kill.
    for day, victim in enumerate(VICTIMS, start=1):
        wait_until_mid_run(airflow, warehouse, day)
        airflow.mark("alarms", scheduled(recently), victim, "failed")
        names = WORKERS if victim == "workers" else [victim]
        airflow.local.kill(*names)
        # Time for each wait to look, both before and after its producer may end.
        time.sleep(6)
        warehouse.sql(f"INSERT INTO gates VALUES ('{DAYS[day - 1]}')")
        time.sleep(6)
        airflow.local.start(*names)
        for node in ("ods_events", "ods_payments"):
            settle_append(airflow, warehouse, day, node)
        wait_for_day(airflow, day)

        right, so_far = right_rows(day), f"WHERE ds <= '{DAYS[day - 1]}' ORDER BY 1, 2"
        found = {table: warehouse.sql(f"SELECT * FROM {table} {so_far}") for table in right}
        assert found == right, f"after the kill of the {victim}"
        for producer_id, consumer_id in pairs(day):
            ended = airflow.tries(*producer_id)[-1].end
            started = min(t.start for t in airflow.tries(*consumer_id) if t.start)
            assert ended <= started, f"{consumer_id} started before {producer_id} ended"

    killed = airflow.tries("orders", run(VICTIMS.index("workers") + 1, 1), "stg_orders")
    assert [task.state for task in killed] == ["failed", "success"]
    for node in ("ads_total", "ads_visits", "ads_refunds"):
        assert statuses(airflow, node) == [("fresh", "up_to_date")] * 4
    assert statuses(airflow, "ods_stock", exit_code=1) == [("failed", "audit_failed")] * 4
    assert "success" not in {t.state for t in airflow.tasks("refunds") if t.task_id == "bystander"}
    airflow.wait_until(lambda: set(VICTIMS) <= set(sent.read_text().split()), "every alert")
    # An alert may repeat only if its watcher dies while it sends.
    assert all(sent.read_text().split().count(victim) <= 2 for victim in VICTIMS)
