"""Appends, dated whole tables and turns, with real rows in DuckDB and no scheduler.

Airflow's own task runner runs each task in this process. There is no triggerer, so a task that
would wait for its turn fails with the same words.
"""

import json

import duckdb
import pytest
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance, clear_task_instances
from airflow.models.variable import Variable
from airflow.models.xcom import XComModel
from airflow.sdk.definitions.dag import _run_task
from airflow.utils.session import create_session
from sqlalchemy import select, update

from airflow_dwdeps import build_dags
from airflow_dwdeps.airflow_db.compat import try_after_clear
from airflow_dwdeps.model.records import RECORD_KEY, Record
from airflow_dwdeps.runtime import sql_operators
from airflow_dwdeps.waiting import execution_api
from tests.live.harness import moment, scheduled
from tests.web.planning import chosen, conf

DAY_OF = "SELECT ds, n FROM {} WHERE ds = '${{bizdate}}'".format
DAILY = "schedule: 0 1 * * *"


def one_day_of(table, query):
    return f"DELETE FROM {table} WHERE ds = '${{bizdate}}';\nINSERT INTO {table} {query}"


PROJECT = {
    "dwdeps.yml": "project: s\ndialect: duckdb\nconn_id: slices\nstart_date: 2025-03-10\n"
    "end_date: 2025-03-13 23:00\nexternal: [raw, extra]",
    "stage/workflow.yml": DAILY,
    "stage/stg.sql": f"CREATE OR REPLACE TABLE stg AS {DAY_OF('raw')}",
    "stage/stg.yml": "args: {max_active_tis_per_dag: 1}",
    "mart/workflow.yml": DAILY,
    "mart/fact.sql": one_day_of("fact", "SELECT ds, n FROM stg"),
    "copy/workflow.yml": DAILY,
    "copy/dim.sql": "CREATE OR REPLACE TABLE dim AS SELECT 7 AS n",
    "joins/workflow.yml": DAILY,
    "joins/joined.sql": one_day_of("joined", "SELECT '${bizdate}', n FROM dim"),
    "add/workflow.yml": DAILY,
    "add/source.sql": one_day_of("source", DAY_OF("raw")),
    "add/added.sql": f"INSERT INTO added {DAY_OF('source')}",
    "halves/workflow.yml": DAILY,
    "halves/half.sql": f"INSERT INTO half {DAY_OF('raw')};\nINSERT INTO half {DAY_OF('extra')}",
    "halves/half.yml": "args: {retries: 1}",
    "late/workflow.yml": DAILY,
    "late/late.sql": f"INSERT INTO late {DAY_OF('extra')}",
    "late/late.yml": "args: {retries: 1}",
    "always/workflow.yml": DAILY,
    "always/twice.sql": f"INSERT INTO twice {DAY_OF('raw')}",
    "always/twice.yml": "rerun: always",
    "swap/workflow.yml": DAILY,
    "swap/fill.sql": "CREATE OR REPLACE TABLE shops_new AS SELECT max(n) AS n FROM raw",
    "swap/shops.sql": "DROP TABLE IF EXISTS shops;\nALTER TABLE shops_new RENAME TO shops",
    "sums/workflow.yml": DAILY,
    "sums/total.sql": "UPDATE total SET n = n * 10 + $[dd] - 9",
}


def at(day):
    return f"2025-03-{day}T01:00"


class Warehouse:
    def __init__(self, site, dags, file):
        self.site, self.dags, self.file = site, dags, file
        days = ", ".join(f"('202503{day:02}', 1)" for day in range(9, 13))
        self.sql(f"CREATE TABLE raw AS SELECT * FROM (VALUES {days}) AS days (ds, n)")
        for table in ("fact", "joined", "source", "added", "half", "late", "twice"):
            self.sql(f"CREATE TABLE {table} (ds text, n int)")
        self.sql("CREATE TABLE total AS SELECT 0 AS n")

    def sql(self, query):
        with duckdb.connect(self.file) as connection:
            return connection.execute(query).fetchall()

    def rows(self, table):
        """Return the day of the month of each row's business date, with its value."""
        return self.sql(f"SELECT right(ds, 2)::int, n FROM {table} ORDER BY ds")

    def run(self, node, day, run_id=None):
        """Start the next try. Return why it failed, or None."""
        dag_id, task_id = node.split(".")
        run_id = run_id or self._run_id(dag_id, day) or self.site.run(dag_id, at(day))
        with create_session() as session:
            ti = self._task(session, node, run_id)
            ti.try_number = try_after_clear(ti)
            session.execute(
                update(DagRun).filter_by(dag_id=dag_id, run_id=run_id).values(state="running")
            )
        result = _run_task(ti=ti, task=self.dags[dag_id].get_task(task_id))
        return None if result.state == "success" else str(result.error)

    def run_days(self, *days):
        for day in days:
            assert self.run("stage.stg", day) is self.run("mart.fact", day) is None
            self.site.set_states("mart", self._run_id("mart", day), fact__wait="success")
        with create_session() as session:
            session.execute(update(DagRun).values(state="success"))

    def follow(self, answer):
        """Run a plan in the order of its preview."""
        for each in answer["instances"]:
            assert self.run(each["node"], None, each["run_id"]) is None

    def clear(self, node, day):
        with create_session() as session:
            clear_task_instances([self._task(session, node, scheduled(at(day)))], session)

    def mark(self, node, day):
        """Press Mark success."""
        dag_id, task_id = node.split(".")
        path = f"/api/v2/dags/{dag_id}/dagRuns/{scheduled(at(day))}/taskInstances/{task_id}"
        headers = {"Authorization": f"Bearer {self.site.token('operator')}"}
        self.site.http.patch(
            path, json={"new_state": "success"}, headers=headers
        ).raise_for_status()

    def status(self, node):
        """Return the reason for each day that has a run, and `!` where it needs a person."""
        found = self._report(node)["instances"]
        own = (each for each in found if each["node"] == node and each["run_id"])
        return {int(e["scheduled"][8:10]): e["reason"] + "!" * e["needs_person"] for e in own}

    def advice(self, node):
        return json.dumps(self._report(node))

    def _report(self, node):
        dag_id, task_id = node.split(".")
        span = {"first": at(10), "last": at(13), "all": "true"}
        return self.site.get("status", dag_id=dag_id, task_id=task_id, **span)

    def _run_id(self, dag_id, day):
        runs = {key[1] for key in self.site.states() if key[0] == dag_id}
        return next((each for each in runs if at(day) in each), None)

    def _task(self, session, node, run_id):
        dag_id, task_id = node.split(".")
        ids = {"dag_id": dag_id, "task_id": task_id, "run_id": run_id}
        return session.scalars(select(TaskInstance).filter_by(**ids)).one()


@pytest.fixture(scope="module")
def dags(deployment, tmp_path_factory):
    root = tmp_path_factory.mktemp("slices")
    for path, text in PROJECT.items():
        (root / path).parent.mkdir(exist_ok=True)
        (root / path).write_text(text, encoding="utf-8")
    source = f"from airflow_dwdeps import build_dags\nbuild_dags({str(root)!r})\n"
    with deployment.having("slices", {"dags.py": source}):
        yield build_dags(root)


@pytest.fixture
def house(site, dags, tmp_path, monkeypatch):
    file = str(tmp_path / "house.duckdb")
    monkeypatch.setenv("AIRFLOW_CONN_SLICES", json.dumps({"conn_type": "duckdb", "host": file}))
    return Warehouse(site, dags, file)


class TestAppends:
    def test_no_clear_doubles_the_rows_until_a_person_says_again(self, house, plan):
        assert house.run("add.source", 10) is house.run("add.added", 10) is None
        for _ in range(2):
            house.clear("add.added", 10)
            assert "DELETE FROM added WHERE" in house.run("add.added", 10)
        assert house.rows("added") == [(9, 1)]
        assert house.status("add.added") == {10: "not_repeated!"}
        assert "--again" in house.advice("add.added")

        repair = "repair", "add.added", "--at", at(10), "--yes"
        assert "may not run again" in plan(*repair, status=1)["refusals"][0]
        assert "needs a reason" in plan(*repair, "--again", status=1)
        house.sql("DELETE FROM added")
        house.follow(plan(*repair, "--again", "--reason", "emptied"))
        assert house.status("add.added") == {10: "up_to_date"}
        house.clear("add.added", 10)
        assert house.run("add.added", 10)
        assert house.rows("added") == [(9, 1)]

    def test_a_rerun_of_its_source_leaves_it_stale_and_says_why(self, house, plan):
        assert house.run("add.source", 10) is house.run("add.added", 10) is None
        answer = plan("rerun", "add.source", "--at", at(10), "--yes")
        assert chosen(answer) == ["add.source 10T01"]
        assert "a second try would double its rows" in answer["warnings"][0]
        house.follow(answer)
        assert house.status("add.added") == {10: "input_changed!"}

    def test_a_try_that_failed_half_way_is_neither_retried_nor_repaired(self, house, plan):
        assert "extra" in house.run("halves.half", 10)
        assert set(house.site.states().values()) == {"failed"}
        house.sql("CREATE TABLE extra AS FROM raw")
        assert chosen(plan("repair", "--at", at(10), "--dry-run")).count("halves.half 10T01") == 0
        assert "It may have written" in house.advice("halves.half")
        assert house.rows("half") == [(9, 1)]

    def test_a_try_that_wrote_nothing_is_retried_and_repaired(self, house, plan):
        assert "extra" in house.run("late.late", 10)
        house.clear("late.late", 10)
        assert "extra" in house.run("late.late", 10)
        house.site.set_states("late", scheduled(at(10)), late="failed")
        house.sql("CREATE TABLE extra AS FROM raw")
        house.follow(plan("rerun", "late.late", "--at", at(10), "--yes"))
        assert house.rows("late") == [(9, 1)]

    def test_a_retry_after_a_lost_worker_does_not_run(self, house):
        assert house.run("add.source", 10) is house.run("add.added", 10) is None
        house.site.set_task("added", state=None, try_number=2)
        assert "an earlier try may have written" in house.run("add.added", 10)
        assert house.rows("added") == [(9, 1)]

    @pytest.mark.parametrize("manual_first", [False, True])
    def test_a_manual_run_and_the_scheduled_one_do_not_both_add(self, house, manual_first):
        runs = [
            house.site.run("add", at(10)),
            house.site.run("add", "2025-03-10T14:37", manual="m"),
        ]
        errors = []
        for run_id in reversed(runs) if manual_first else runs:
            assert house.run("add.source", 10, run_id) is None
            errors.append(house.run("add.added", 10, run_id))
        assert errors[0] is None
        assert "has made this instance" in errors[1]
        assert house.rows("added") == [(9, 1)]

    def test_a_deleted_run_is_not_made_again(self, house, plan):
        assert house.run("add.source", 10) is house.run("add.added", 10) is None
        with create_session() as session:
            session.delete(session.scalars(select(DagRun).filter_by(dag_id="add")).one())
        backfill = "backfill", "add.added", "--at", at(10), "--upstream", "--yes"
        assert "may not run again" in plan(*backfill, status=1)["refusals"][0]

        assert house.run("add.source", 10) is None
        assert "an earlier run has made this instance" in house.run("add.added", 10)
        assert house.run("add.source", 11) is house.run("add.added", 11) is None
        assert house.rows("added") == [(9, 1), (10, 1)]

        house.sql("DELETE FROM added WHERE ds = '20250309'")
        house.follow(plan(*backfill, "--again", "--reason", "emptied"))
        assert house.rows("added") == [(9, 1), (10, 1)]

    def test_a_day_that_starts_meanwhile_is_not_made_again_either(self, house, monkeypatch):
        def store_after_a_rival(name, *more):
            """The other day starts, writes and ends after this one has read the note."""
            monkeypatch.setattr(execution_api, "write_variable", store)
            house.site.set_states("add", rival, added="success")
            XComModel.set(
                RECORD_KEY, record, dag_id="add", task_id="added", run_id=rival, serialize=False
            )
            house.sql("INSERT INTO added VALUES ('20250311', 1)")
            store(name, *more)

        assert house.run("add.source", 10) is house.run("add.source", 12) is None
        rival, record = scheduled(at(12)), Record(1, moment(at(12))).to_json()
        store = execution_api.write_variable
        monkeypatch.setattr(execution_api, "write_variable", store_after_a_rival)
        assert house.run("add.added", 10) is None
        with create_session() as session:
            session.delete(session.scalars(select(DagRun).filter_by(run_id=rival)).one())

        assert house.run("add.source", 12) is None
        error = house.run("add.added", 12)
        assert house.rows("added") == [(9, 1), (11, 1)]
        assert "an earlier run has made this instance" in error

    def test_rerun_always_lifts_it_for_good(self, house, plan):
        assert house.run("always.twice", 10) is None
        house.follow(plan("rerun", "always.twice", "--at", at(10), "--yes"))
        assert house.rows("twice") == [(9, 1), (9, 1)]

    def test_a_cumulative_node_does_not_run_an_older_day_after_a_later_one(self, house, plan):
        assert house.run("sums.total", 12) is None
        assert plan("backfill", "sums.total", "--at", at(10), "--yes", status=1)["refusals"]
        assert "its later instance" in house.run("sums.total", 10)
        assert house.sql("FROM total") == [(3,)]


class TestWholeTables:
    def test_a_reader_does_not_take_another_day_and_repair_builds_its_own(self, house, plan):
        house.run_days(10, 11, 12, 13)
        house.clear("mart.fact", 11)
        assert "s.stg holds the rows of the run of 2025-03-13" in house.run("mart.fact", 11)
        assert house.status("mart.fact")[11] == "ended_unstarted!"
        answer = plan("repair", "mart.fact", "--at", at(11), "--yes")
        assert chosen(answer) == ["stage.stg 11T01", "mart.fact 11T01", "stage.stg 13T01"]
        house.follow(answer)
        assert house.rows("fact") == [(9, 1), (10, 1), (11, 1), (12, 1)]
        assert house.rows("stg") == [(12, 1)]
        assert set(house.status("mart.fact").values()) == {"up_to_date"}

    def test_a_plan_that_may_not_build_the_readers_day_again_is_refused(self, house, plan):
        house.run_days(10, 11)
        for command in ("rerun", "backfill"):
            request = command, "mart.fact", "--exclude", "stage.stg", "--at"
            (refusal,) = plan(*request, at(10), "--yes", status=1)["refusals"]
            assert "would not find the rows of stage.stg at 2025-03-10" in refusal
            assert chosen(plan(*request, at(11), "--dry-run")) == ["mart.fact 11T01"]
        assert house.status("mart.fact") == {10: "up_to_date", 11: "up_to_date"}

    @pytest.mark.parametrize("has_failed", [False, True])
    def test_a_marked_writer_does_not_hand_on_the_day_before(self, house, plan, has_failed):
        house.run_days(10)
        house.site.run("stage", at(11))
        if has_failed:
            house.sql("ALTER TABLE raw RENAME TO away")
            assert house.run("stage.stg", 11)
            house.sql("ALTER TABLE away RENAME TO raw")
        house.mark("stage.stg", 11)
        assert "stage.stg was only marked successful" in house.run("mart.fact", 11)
        assert house.rows("fact") == [(9, 1)]
        assert "--input s.stg" in house.advice("mart.fact")

        answer = plan("repair", "mart.fact", "--at", at(11), "--yes")
        assert chosen(answer) == ["stage.stg 11T01", "mart.fact 11T01"]
        house.follow(answer)
        assert house.rows("fact") == [(9, 1), (10, 1)]
        assert house.status("mart.fact")[11] == house.status("stage.stg")[11] == "up_to_date"

    def test_an_override_takes_a_table_that_was_filled_by_hand(self, house, plan):
        house.run_days(10)
        house.site.run("stage", at(11))
        house.sql("UPDATE stg SET ds = '20250310', n = 5")
        house.mark("stage.stg", 11)
        assert house.run("mart.fact", 11)
        plan("override", "mart.fact", "--at", at(11), "--input", "s.stg", "--reason", "x", "--yes")
        assert house.run("mart.fact", 11) is None
        assert house.rows("fact") == [(9, 1), (10, 5)]
        assert house.status("mart.fact")[11] == "without_input"

        house.follow(plan("repair", "mart.fact", "--at", at(11), "--yes"))
        assert house.rows("fact") == [(9, 1), (10, 1)]
        assert house.status("mart.fact")[11] == "up_to_date"

    def test_a_rename_does_not_run_twice_on_one_filling(self, house, plan):
        assert house.run("swap.fill", 10) is house.run("swap.shops", 10) is None
        house.clear("swap.shops", 10)
        assert "has taken the rows out of s.shops_new" in house.run("swap.shops", 10)
        assert house.sql("FROM shops") == [(1,)]

        house.sql("UPDATE raw SET n = 2")
        answer = plan("rerun", "swap.shops", "--at", at(10), "--yes")
        assert chosen(answer) == ["swap.fill 10T01", "swap.shops 10T01"]
        house.follow(answer)
        assert house.sql("FROM shops") == [(2,)]
        assert house.status("swap.shops") == house.status("swap.fill") == {10: "up_to_date"}

    def test_a_rerun_goes_day_by_day_and_ends_on_the_newest(self, house, plan):
        house.run_days(10, 11, 12, 13)
        house.sql("UPDATE raw SET n = 2 WHERE ds < '20250311'")
        answer = plan(
            "rerun", "stage.stg", "--from", at(10), "--to", at(11), "--parallel", "4", "--yes"
        )
        assert chosen(answer) == [
            *("stage.stg 10T01", "mart.fact 10T01", "stage.stg 11T01", "mart.fact 11T01"),
            "stage.stg 13T01",
        ]
        assert [each[:2] for each in conf("stage", scheduled(at(11))).readers_first["stg"]] == [
            ("mart", "fact")
        ]
        assert house.run("stage.stg", 10) is None
        assert "not its turn: mart.fact at 2025-03-10" in house.run("stage.stg", 11)
        house.follow(plan("rerun", "stage.stg", "--from", at(10), "--to", at(11), "--yes"))
        assert house.rows("fact") == [(9, 2), (10, 2), (11, 1), (12, 1)]
        assert set(house.status("mart.fact").values()) == {"up_to_date"}

    @pytest.mark.parametrize(("state", "after"), [(None, None), ("running", "restarting")])
    def test_a_day_that_has_not_ended_goes_after_a_backfill(self, house, plan, state, after):
        today = house.site.run("stage", at(13), stg=state)
        answer = plan("backfill", "mart.fact", "--at", at(10), "--upstream", "--yes")
        assert chosen(answer) == ["stage.stg 10T01", "mart.fact 10T01", "stage.stg 13T01"]
        assert house.site.states()["stage", today, "stg"] == after
        assert conf("stage", today).readers_first["stg"]

    def test_the_newest_day_needs_a_person_once_an_older_one_has_replaced_it(self, house, plan):
        house.run_days(10, 11, 12, 13)
        house.clear("stage.stg", 10)
        house.clear("mart.fact", 10)
        house.run_days(10)
        assert house.status("stage.stg")[13] == "overwritten!"
        assert set(house.status("mart.fact").values()) == {"up_to_date"}
        answer = plan("repair", "stage.stg", "--downstream", "--yes")
        assert chosen(answer) == ["stage.stg 13T01"]
        house.follow(answer)
        assert house.rows("stg") == [(12, 1)]
        assert set(house.status("mart.fact").values()) == {"up_to_date"}

    def test_a_reader_ends_stale_if_the_writer_starts_meanwhile(self, house, monkeypatch):
        def overwrite_first(*args, **kwargs):
            (name,) = house_variables()
            Variable.set(name, Variable.get(name).replace("03-10T01", "03-11T01"))
            return calls(*args, **kwargs)

        assert house.run("stage.stg", 10) is None
        calls = sql_operators._calls
        monkeypatch.setattr(sql_operators, "_calls", overwrite_first)
        assert house.run("mart.fact", 10) is None
        assert house.status("mart.fact") == {10: "overwritten!"}

    @pytest.mark.parametrize(
        ("reader", "run", "waits"),
        [
            pytest.param(None, "running", True, id="on-its-way"),
            pytest.param(None, "queued", True, id="about-to-get-a-slot"),
            pytest.param("running", "running", True, id="at-work"),
            pytest.param("failed", "running", False, id="failed"),
            pytest.param(None, "failed", False, id="its-run-has-ended"),
        ],
    )
    def test_the_next_day_waits_for_a_reader_on_its_way(self, house, reader, run, waits):
        assert house.run("stage.stg", 10) is None
        house.site.run("stage", at(11))
        house.site.run("mart", at(10), run, fact=reader)
        assert bool(house.run("stage.stg", 11)) is waits
        assert house.rows("stg") == [(9 if waits else 10, 1)]

    def test_it_does_not_wait_for_a_reader_whose_slot_a_later_run_holds(self, house):
        assert house.run("stage.stg", 10) is None
        house.site.run("mart", at(10), "queued")
        house.site.run("mart", at(11), "running")
        assert house.run("stage.stg", 11) is None

    def test_an_older_failure_that_nothing_needs_is_no_problem(self, house, plan):
        house.site.run("stage", at(10), "failed", stg="failed")
        house.run_days(11, 12, 13)
        assert house.status("stage.stg")[10] == "try_failed"
        assert chosen(plan("repair", "stage.stg", "--dry-run")) == []

    def test_a_later_success_of_an_undated_table_serves(self, house, plan):
        house.site.run("copy", at(10), "failed", dim="failed")
        assert "copy.dim at 2025-03-10T01:00:00+00:00 is failed" in house.run("joins.joined", 10)
        assert house.run("copy.dim", 13) is None
        days = "--from", at(10), "--to", at(11)
        answer = plan("backfill", "joins.joined", *days, "--upstream", "--yes")
        assert chosen(answer) == ["joins.joined 10T01", "joins.joined 11T01"]
        assert house.status("joins.joined") == {10: "not_started", 11: "not_started"}
        house.follow(answer)
        assert house.rows("joined") == [(9, 7), (10, 7)]
        assert house.status("joins.joined") == {10: "up_to_date", 11: "up_to_date"}


@pytest.mark.parametrize(
    ("day", "state", "run", "waits"),
    [
        pytest.param(10, None, "running", True, id="earlier-on-its-way"),
        pytest.param(10, None, "queued", False, id="earlier-without-a-slot"),
        pytest.param(10, "failed", "running", False, id="earlier-failed"),
        pytest.param(12, "running", "running", True, id="later-at-work"),
        pytest.param(12, "deferred", "running", False, id="later-only-waits"),
    ],
)
def test_instances_that_could_collide_take_turns(house, day, state, run, waits):
    house.site.run("stage", at(day), run, stg=state)
    error = house.run("stage.stg", 11)
    assert (f"not its turn: stage.stg at {at(day)}" in error) if waits else error is None


def house_variables():
    with create_session() as session:
        names = session.scalars(select(Variable.key))
        return [name for name in names if name.startswith("dwdeps_last_write")]
