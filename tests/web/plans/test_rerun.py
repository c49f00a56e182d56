"""What a rerun runs again."""

import pytest
from airflow.models.dag_version import DagVersion
from airflow.models.dagrun import DagRun
from airflow.models.serialized_dag import SerializedDagModel
from airflow.models.taskinstance import TaskInstance
from airflow.utils.session import create_session
from sqlalchemy import update

from airflow_dwdeps.airflow_db import plan_writer
from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.model.results import Row
from airflow_dwdeps.operations.plans import choice
from tests.live.harness import moment, scheduled
from tests.web.planning import chosen, daily, post, project, rows

ODS, DWD, ADS, SIX = (f"2025-03-10T0{hour}:00" for hour in (1, 2, 3, 6))


def preview(site, name, first, **last):
    dag_id, task_id = name.split(".")
    return site.get("plan", command="rerun", dag_id=dag_id, task_id=task_id, first=first, **last)


def planned(site, name, first, **last):
    return chosen(preview(site, name, first, **last))


def cleared(site):
    return {key for key, state in site.states().items() if state is None}


@pytest.fixture
def days(site):
    for day in ("2025-03-09", "2025-03-10", "2025-03-11"):
        for dag_id, hour in (("ods", 1), ("dwd", 2), ("ads", 3), ("export", 6)):
            site.run(dag_id, f"{day}T0{hour}:00", "success")
    return site


def test_the_plan_follows_edges_waits_offsets_and_whole_runs(days):
    assert planned(days, "ods.customers", ODS) == [
        "ods.customers 10T01",
        "dwd.enriched 10T02",
        "ads.revenue 10T03",
        "ads.board 10T03",
        "export.ready 10T06",
        "export.send 10T06",
        "export.notify 10T06",
        "export.whole 11T06",
    ]


def test_the_order_leads_back_into_a_run_where_another_dag_lies_between(site):
    for at in ("2025-03-10T12:00", "2025-03-10T13:00", "2025-03-11T00:00"):
        site.run("clicks", at, "success")
    for at in ("2025-03-10T02:00", "2025-03-11T02:00"):
        site.run("summary", at, "success")
    assert planned(site, "clicks.load", "2025-03-10T13:00") == [
        "clicks.load 10T13",
        "summary.day_clicks 10T02",
        "clicks.share 10T12",
        "clicks.share 10T13",
    ]


def test_a_chain_of_days_runs_in_order_up_to_a_missing_run(site):
    for day in (6, 7, 8, 9, 11):
        site.run("ledger", f"2025-03-{day:02}T20:00", "success")
    expected = [f"ledger.balance {day:02}T04" for day in (8, 9, 10)]
    assert planned(site, "ledger.balance", "2025-03-08") == expected
    assert planned(site, "ledger.balance", "2025-03-08", last="2025-03-09") == expected


def test_airflows_depends_on_past_and_setups_are_followed(site, dwdeps):
    for day in ("09", "10", "11"):
        site.run("legacy", f"2025-03-{day}T06:00", "success")
    site.run("odd", SIX, "success")
    assert dwdeps("rerun", "legacy.load", "--at", SIX, "--yes")[0] == 0
    assert cleared(site) == {("odd", scheduled(SIX), "interval")} | {
        ("legacy", scheduled(f"2025-03-{day}T06:00"), task_id)
        for day in (10, 11)
        for task_id in ("up", "load", "down")
    }


def test_a_time_that_was_repeated_by_hand_runs_again_in_its_own_run(site, dwdeps):
    site.run("ods", ODS, "success")
    site.run("dwd", DWD, "success")
    site.run("dwd", "2025-03-10T14:37", "success", manual="by_hand")
    assert dwdeps("rerun", "ods.customers", "--at", ODS, "--yes")[0] == 0
    assert cleared(site) == set(CHAIN[:3])


def test_readers_of_a_run_from_before_a_schedule_moved_are_found(site):
    earlier = site.run("ods", "2025-03-10T00:40", "success")
    run_id = site.run("dwd", DWD, "success")
    row = Row("ods", "customers", moment(ODS), "nearest", "success", True, earlier)
    site.record("dwd", run_id, "enriched__wait", row, verdict="passed")
    assert planned(site, "ods.customers", "2025-03-10") == [
        "ods.customers 10T00",
        "dwd.enriched 10T02",
    ]


def test_an_external_task_sensor_is_followed(site):
    source = """
        from datetime import datetime, timedelta
        from airflow.providers.standard.operators.empty import EmptyOperator
        from airflow.providers.standard.sensors.external_task import ExternalTaskSensor
        from airflow.sdk import DAG

        with DAG("senses", schedule="0 6 * * *", start_date=datetime(2025, 1, 1)):
            ExternalTaskSensor(
                task_id="sensor",
                external_dag_id="ods",
                external_task_id="customers",
                execution_delta=timedelta(hours=5),
            ) >> EmptyOperator(task_id="after")
    """
    with site.having("senses", {"dags.py": source}):
        site.run("ods", ODS, "success")
        site.run("senses", SIX, "success")
        assert planned(site, "ods.customers", ODS)[1:] == [
            "senses.sensor 10T06",
            "senses.after 10T06",
        ]


def test_a_reader_that_could_only_be_blocked_again_is_named_and_left(site):
    site.run("ods", ODS, "success")
    site.run("dwd", DWD, "failed", clean="failed", enriched="upstream_failed")
    plan = preview(site, "ods.customers", ODS)
    assert chosen(plan) == ["ods.customers 10T01"]
    assert plan["warnings"][0].startswith("Not in the plan: dwd.enriched")


def test_a_check_whose_items_come_late_is_found_by_what_it_recorded(site):
    source = """
        from airflow.sdk import DAG, task
        from airflow_dwdeps import Dependency, DependencyCheckSensor

        with DAG("late"):
            name = task(lambda: "ods", task_id="pick")()
            DependencyCheckSensor(task_id="check", dependencies=[Dependency(name, "customers")])
    """
    with site.having("late", {"dags.py": source}):
        upstream = site.run("ods", ODS, "success")
        run_id = site.run("late", ODS, "success", manual="one")
        row = Row("ods", "customers", moment(ODS), "$<yyyyMMddHHmmss>", "success", True, upstream)
        site.record("late", run_id, "check", row, verdict="passed")
        assert set(planned(site, "ods.customers", ODS)) == {
            "ods.customers 10T01",
            "late.check 10T01",
        }


def test_instances_that_wait_for_each_other_are_refused(site):
    site.run("ping", SIX, "success")
    site.run("pong", SIX, "success")
    response = site.request("plan", command="rerun", dag_id="ping", task_id="work", first=SIX)
    assert response.status_code == 400
    assert "wait for each other" in response.json()["detail"]


def test_too_many_instances_are_refused(days, monkeypatch):
    monkeypatch.setattr(choice, "MAX_INSTANCES", 5)
    response = days.request("plan", command="rerun", dag_id="ods", task_id="orders", first=ODS)
    assert response.json()["detail"].startswith("the plan has more than 5 instances")


CHAIN = [
    ("ods", scheduled(ODS), "customers"),
    *(("dwd", scheduled(DWD), task_id) for task_id in ("enriched__wait", "enriched")),
    *(("ads", scheduled(ADS), task_id) for task_id in ("revenue__wait", "revenue", "board")),
    *(("export", scheduled(SIX), task_id) for task_id in ("ready", "send", "notify")),
    ("export", scheduled("2025-03-11T06:00"), "whole"),
]


def test_a_rerun_that_breaks_half_way_clears_nothing(days, dwdeps, monkeypatch):
    clear = plan_writer.clear_tasks

    def break_at_ods(tasks, **options):
        if tasks[0].dag_id == "ods":
            raise DwdepsError("the database is gone")
        clear(tasks, **options)

    with monkeypatch.context() as patch:
        patch.setattr(plan_writer, "clear_tasks", break_at_ods)
        assert dwdeps("rerun", "ods.customers", "--at", ODS, "--yes")[0] == 1
    assert cleared(days) == set()

    status, out, _ = dwdeps("rerun", "ods.customers", "--at", ODS, "--yes")
    assert (status, cleared(days)) == (0, set(CHAIN))
    assert out.splitlines()[-2].startswith("Started 8 instances.")


def test_no_more_is_cleared_than_was_confirmed(site, dwdeps, monkeypatch):
    site.run("ods", ODS, "success")
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda prompt: site.run("dwd", DWD, "success") and "y")
    status, _, err = dwdeps("rerun", "ods.customers", "--at", ODS)
    assert (status, cleared(site)) == (1, set())
    assert "The plan has changed since its preview" in err


def test_days_without_a_run_are_named_with_the_backfill_that_makes_them(site):
    for day in ("09", "12"):
        site.run("ods", f"2025-03-{day}T01:00", "success")
    plan = preview(site, "ods.orders", "2025-03-09", last="2025-03-12")
    gap = f"{ODS}:00+00:00", "2025-03-11T01:00:00+00:00"
    assert plan["warnings"][0] == (
        f"There is no run for ods.orders at {gap[0]} and {gap[1]}. To make what is missing, run "
        f"`dwdeps backfill ods.orders --from {gap[0]} --to {gap[1]} --downstream`."
    )
    assert plan["warnings"][1].startswith("Readers that have no run are not reached: dwd.clean")


def test_the_preview_lists_every_instance_and_clears_none(site, dwdeps):
    site.run("ods", ODS, "success")
    site.run("dwd", DWD, clean="success", enriched__wait="success", enriched="running")
    site.set_dag("dwd", is_paused=True)
    before = site.states()

    status, out, _ = dwdeps("rerun", "customers", "--bizdate", "20250309", "--dry-run")

    assert (status, site.states()) == (0, before)
    assert [" ".join(line.split()) for line in out.splitlines()] == [
        "The rerun runs 2 instances of 2 nodes, in this order:",
        "NODE SCHEDULED BUSINESS DATE STATUS WHY",
        f"ods.customers {ODS}:00+00:00 2025-03-09 fresh was asked for",
        f"dwd.enriched {DWD}:00+00:00 2025-03-09 running needs ods.customers at {ODS}:00+00:00",
        "Readers that have no run are not reached: ads.revenue at 2025-03-10T03:00:00+00:00, "
        "export.whole at 2025-03-11T06:00:00+00:00. `dwdeps repair` or `dwdeps backfill` makes "
        "them.",
        "dwd is paused: nothing of it or after it runs until that ends.",
        "Tasks that are running will be stopped, and start again.",
        "Nothing was changed.",
    ]


@pytest.mark.parametrize(("answer", "count"), [("y", 1), ("", 0), ("no", 0)])
def test_a_terminal_is_asked(site, dwdeps, monkeypatch, answer, count):
    site.run("ods", ODS, "success")
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda prompt: answer)
    assert dwdeps("rerun", "ods.customers", "--at", ODS)[0] == 0
    assert len(cleared(site)) == count


def test_the_three_plans_have_the_same_json(site, plan):
    site.run("ods", ODS, "failed", orders="success", customers="failed")
    commands = ("rerun", "repair", "backfill")
    answers = [plan(command, "ods.customers", "--at", ODS, "--dry-run") for command in commands]
    assert [each.keys() for each in answers] == [answers[0].keys()] * 3
    assert [each["instances"] for each in answers] == [answers[0]["instances"]] * 3
    assert answers[0]["instances"][0].items() >= {("bizdate", "2025-03-09"), ("status", "failed")}


@pytest.mark.parametrize(
    ("user", "arguments", "words"),
    [
        ("operator", ["--at", DWD], "Add --yes to go ahead"),
        ("operator", ["--from", DWD, "--to", ODS, "--yes"], "Give the earlier time first"),
        ("operator", ["--at", ADS, "--yes"], f"The nearest is at {DWD}"),
        ("viewer", ["--at", DWD, "--yes"], "you may not clear tasks of ads, dwd"),
        ("dwd_only", ["--at", DWD, "--yes"], "DAGs that you may not read are in the plan too"),
    ],
)
def test_a_refused_rerun_clears_nothing(site, dwdeps, monkeypatch, user, arguments, words):
    site.run("dwd", DWD, "success")
    site.run("ads", ADS, "success")
    monkeypatch.setenv("DWDEPS_TOKEN", site.token(user))
    status, _, err = dwdeps("rerun", "dwd.clean", *arguments)
    assert (status, cleared(site)) == (1, set())
    assert words in err


@pytest.mark.parametrize("state", ["success", "running"])
def test_a_rerun_takes_the_latest_version_and_does_not_read_it_per_task(site, monkeypatch, state):
    def files(retries):
        reads = ["range(1)", *(f"t{n}" for n in range(5))]
        sql = {f"pin__t{n}_dot_sql": f"CREATE TABLE t{n} AS FROM {t}" for n, t in enumerate(reads)}
        return project(pin__workflow_dot_yml=daily(1, f"args: {{retries: {retries}}}"), **sql)

    with site.having("versions", files(0)), monkeypatch.context() as patch:
        site.run("pin", ODS, state, **{f"t{n}": "success" for n in range(6)})
        with create_session() as session:
            session.execute(update(DagRun).values(bundle_version="old"))
        patch.setattr(site, "reset", lambda: None)
        site.load("versions", files(3))
        site.set_dag("pin", bundle_version="new")
        _, latest = max(rows(DagVersion.version_number, DagVersion.id, dag_id="pin"))
        plan_id = preview(site, "pin.t1", ODS)["id"]
        reads, read = [], SerializedDagModel.dag.fget
        patch.setattr(SerializedDagModel, "dag", property(lambda it: reads.append(1) or read(it)))

        asked = {"command": "rerun", "dag_id": "pin", "task_id": "t1", "first": ODS}
        assert post(site, "plan", "operator", id=plan_id, **asked).json()["applied"]

        assert rows(DagRun.created_dag_version_id, DagRun.bundle_version) == [(latest, "new")]
        ti = TaskInstance
        assert rows(ti.dag_version_id, ti.max_tries, dag_id="pin", state=None) == [(latest, 4)] * 5
        assert rows(ti.dag_version_id, task_id="t0") != [(latest,)]
        assert len(reads) < 5
