"""A wait that starts in the triggerer, on the task and run that Airflow's triggerer hands it."""

import asyncio
import json
from datetime import datetime, timedelta, timezone
from uuid import uuid4

import airflow
import pytest
from airflow.serialization.serialized_objects import DagSerialization
from airflow.triggers.base import TaskSuccessEvent

from airflow_dwdeps import build_dags
from airflow_dwdeps.model.instances import needed, rows_of
from airflow_dwdeps.model.results import Results, Verdict
from airflow_dwdeps.model.run_conf import RunConf
from airflow_dwdeps.waiting import batching, xcom_writer
from airflow_dwdeps.waiting.attempt import ObservedState, target_of
from airflow_dwdeps.waiting.starting_trigger import StartingTrigger
from tests.project.folders import HOURLY, ROOT, VIRTUAL, Folder, at, sql

pytestmark = pytest.mark.skipif(
    airflow.__version__.startswith(("3.2", "3.3")), reason="waits start on a worker"
)

AT = datetime(2025, 3, 10, 2, tzinfo=timezone.utc)
RUN_ID = f"scheduled__{AT.isoformat()}"
PAIR = {"a/orders.sql": sql("orders"), "b/report.sql": sql("report", "orders")}


@pytest.fixture
def wait_of(tmp_path):
    def wait_of(files):
        Folder(tmp_path).write(PAIR | files)
        return build_dags(tmp_path)["b"].get_task("report__wait")

    return wait_of


@pytest.fixture
def start(monkeypatch):
    """Run a wait's trigger while its upstreams have one state. Return its event and its lists."""

    def start(
        wait, state, *, waited=timedelta(0), conf=None, run_state="started", until_over=False
    ):
        from airflow.executors.workloads.task import TaskInstanceDTO
        from airflow.jobs.triggerer_job_runner import TriggerRunner

        def look(targets):
            run_id = None if state == "missing" else "r"
            return {t: ObservedState(state if t.task_id else run_state, run_id) for t in targets}

        lists = []
        monkeypatch.setattr(batching, "look", look)
        monkeypatch.setattr(xcom_writer, "write_xcom", lambda *call: lists.append(call[-1]))
        ids = {"dag_id": wait.dag_id, "run_id": RUN_ID}
        ti = TaskInstanceDTO(
            **ids,
            id=uuid4(),
            dag_version_id=uuid4(),
            task_id=wait.task_id,
            try_number=1,
            pool_slots=1,
            priority_weight=1,
        )
        times = ("logical_date", "data_interval_start", "data_interval_end", "run_after")
        run = ids | dict.fromkeys((*times, "start_date"), AT) | {"conf": conf}
        run |= {"run_type": "scheduled", "state": "running", "consumed_asset_events": []}
        run |= dict.fromkeys(("end_date", "partition_key"))
        stored = json.loads(json.dumps(DagSerialization.to_dict(wait.dag)))
        arguments = wait.start_trigger_args
        trigger = StartingTrigger(**arguments.trigger_kwargs)
        trigger.task_instance = TriggerRunner.create_runtime_ti(ti, stored, run)
        start.at = datetime.now(timezone.utc) - waited
        trigger.timeout_after = start.at + arguments.timeout

        async def first_event():
            running = asyncio.ensure_future(anext(trigger.run()))
            if until_over:
                return await running
            while not (running.done() or (lists and lists[-1]["verdict"] == "waiting")):
                await asyncio.sleep(0.01)
            return running.result() if running.done() else None

        return asyncio.run(first_event()), [Results.from_json(each) for each in lists]

    return start


def test_it_passes_on_the_rows_that_a_worker_would_look_at(wait_of, start):
    wait = wait_of(
        {
            "c/workflow.yml": HOURLY + "timezone: Asia/Shanghai",
            "c/clicks.yml": VIRTUAL,
            "d/workflow.yml": at("0 1 * * 1"),
            "d/regions.sql": "CREATE OR REPLACE TABLE regions AS SELECT 1",
            "b/report.sql": sql("report", "orders", "regions"),
            "b/report.yml": "depends_on_past: true\ninputs: [{output: clicks, mode: previous}]",
        }
    )
    on_worker = rows_of(needed(wait.node_context.requirements.links(), AT))

    event, (stored,) = start(wait, "success")

    assert isinstance(event, TaskSuccessEvent)
    assert stored.verdict is Verdict.PASSED
    assert list(map(target_of, stored.rows)) == list(map(target_of, on_worker))
    assert {row.dag_id for row in stored.rows} == set("abcd")
    assert {row.type for row in stored.rows} == {"task", "or_later"}


@pytest.mark.parametrize("state", ["none", "running", "deferred", "failed"])
def test_it_goes_on_waiting_with_the_deadline_of_its_first_start(wait_of, start, state):
    event, (stored,) = start(wait_of({}), state, waited=timedelta(hours=1))

    assert event is None
    assert stored.deadline == start.at + timedelta(hours=6)


PLANNED = RunConf(fail_fast={"report__wait"}).added_to(RUN_ID, None)
MINUTE = timedelta(minutes=1)


@pytest.mark.parametrize(
    ("files", "state", "options"),
    [
        pytest.param({}, "running", {"waited": timedelta(hours=7)}, id="timed-out"),
        pytest.param({"b/report.yml": "wait: {on_failed: skip}"}, "failed", {}, id="policy"),
        pytest.param({}, "failed", {"conf": PLANNED}, id="a-plan-fails-fast"),
        pytest.param({}, "missing", {"waited": MINUTE}, id="no-run"),
        pytest.param({"a/workflow.yml": at("0 9 * * *")}, "none", {}, id="due-later"),
        pytest.param({"b/report.yml": "start_date: 2025-04-01"}, "success", {}, id="no-instance"),
        pytest.param({"a/orders.yml": "end_date: 2025-02-01"}, "success", {}, id="input-has-ended"),
    ],
)
def test_all_else_is_left_to_a_worker(wait_of, start, files, state, options):
    event, lists = start(wait_of(files), state, **options)

    assert event.payload == {"started_at": start.at.isoformat()}
    assert lists == []


def test_a_worker_is_asked_why_a_run_stays_queued(wait_of, start):
    event, _ = start(wait_of({}), "none", waited=MINUTE, run_state="queued", until_over=True)

    assert event.payload == {"started_at": start.at.isoformat()}


@pytest.mark.parametrize(
    "files",
    [
        {"b/report.yml": "run: hold"},
        {"b/report.yml": "inputs: [{output: x, dag: by_hand, task: load, schedule: 0 1 * * *}]"},
        {"a/orders.yml": "renamed_from: c.orders"},
        {
            "dwdeps.yml": ROOT + "external: [{table: feed, ready: 'SELECT 1'}]",
            "b/report.sql": sql("report", "orders", "feed"),
        },
        {f"b/n{n}.yml": VIRTUAL for n in range(300)},
    ],
    ids=["hold", "hand-written-input", "moved-input", "table-from-outside", "large-dag"],
)
def test_a_wait_that_needs_more_than_its_card_starts_on_a_worker(wait_of, files):
    wait = wait_of(files)

    assert (wait.start_from_trigger, wait.start_trigger_args) == (False, None)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("on_success_callback", [print]),
        ("on_execute_callback", [print]),
        ("execution_timeout", timedelta(hours=12)),
        ("start_from_trigger", 0),
    ],
)
def test_what_a_cluster_policy_sets_later_counts(wait_of, name, value):
    wait = wait_of({})
    assert wait.start_from_trigger

    setattr(wait, name, value)

    stored = DagSerialization.from_dict(DagSerialization.to_dict(wait.dag))
    assert not stored.get_task(wait.task_id).start_from_trigger
