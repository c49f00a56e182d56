"""The database's searches take short cuts. Each must find what reading every row finds."""

from collections import defaultdict
from random import Random

import pytest
from airflow.models import taskinstance, xcom
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.utils.session import create_session
from sqlalchemy import delete, insert, select, update

from airflow_dwdeps.airflow_db import reading
from airflow_dwdeps.airflow_db.compat import clear_tasks, store_xcoms
from airflow_dwdeps.airflow_db.reading import Reader
from airflow_dwdeps.model.records import RECORD_KEY, Outcome, Record, RecordedInput
from airflow_dwdeps.operations.state.database import Presence
from tests.live.harness import moment

KEYS = [("ods", "orders"), ("ods", "customers"), ("rates", "sync_rates"), ("rates", "check")]
DAGS = ["ods", "rates"]
FINGERPRINTS = {key: f"code of {key[1]}" for key in KEYS}
AT = moment("2025-03-01")
RECORDS = [
    {"fingerprint": "code of orders"},
    {"fingerprint": "code of check"},
    {"fingerprint": ""},
    {"fingerprint": "code of orders", "outcome": Outcome.DRY},
    {"without": (RecordedInput("", "raw.orders", None, "missing"),)},
    {"fingerprint": "code of customers", "without": (RecordedInput("ods", None, AT, "failed"),)},
]


@pytest.fixture(params=range(6))
def history(request, site, monkeypatch):
    """Return a reader, its runs and all their tasks, after random changes to five good days."""
    random = Random(request.param)
    monkeypatch.setattr(reading, "_MAX_TASK_IDS", random.choice([0, 100]))
    for dag_id in DAGS:
        site.run(dag_id, "2025-03-01T09:00", "success", manual="by_hand")
        for day in range(2, 6):
            site.run(dag_id, f"2025-03-0{day}T0{1 if dag_id == 'ods' else 4}:00", "success")
    with create_session() as session:
        for task in session.scalars(select(TaskInstance).order_by(*_ORDER)).all():
            record = Record(1, AT, **random.choice(RECORDS)).to_json()
            store_xcoms(session, task.dag_run, RECORD_KEY, {task: record})
            if random.random() < 0.25:
                random.choice(CHANGES)(session, task)
        session.flush()
        reader = Reader(session)
        runs = {run.pk: run for run in reader.runs(DAGS)}
        yield reader, runs, list(reader.tasks(dict.fromkeys(runs)))


_ORDER = TaskInstance.dag_id, TaskInstance.task_id, TaskInstance.run_id


def set_values(**values):
    return lambda session, task: session.execute(
        update(TaskInstance).filter_by(id=task.id).values(**values)
    )


def remove(session, task):
    session.execute(delete(TaskInstance).filter_by(id=task.id))


def expand(session, task):
    """Give it a second map index, so that its rows are no measure of its runs."""
    ids = {"dag_id": task.dag_id, "run_id": task.run_id, "task_id": task.task_id}
    done = {"state": "success", "try_number": 1, "pool": task.pool}
    session.execute(insert(TaskInstance).values(map_index=0, **ids, **done))


CHANGES = [remove, remove, expand, set_values(state=None), set_values(state="skipped")]
CHANGES += [set_values(try_number=0), set_values(try_number=2)]


def test_presence_counts_the_runs_that_have_each_task(history):
    reader, runs, tasks = history
    having = defaultdict(set)
    for pk, task_id, _ in tasks:
        having[runs[pk].dag_id, task_id].add(runs[pk])

    assert reader.presence(KEYS) == {
        key: Presence(
            len(own),
            min(run.run_after for run in own),
            min((run.run_after for run in own if run.run_type == "scheduled"), default=None),
        )
        for key, own in having.items()
    }


def test_each_task_is_found_that_did_not_succeed_at_its_first_try(history):
    reader, _, tasks = history

    assert set(map(tuple, reader.eventful_tasks(KEYS))) == {
        (pk, task_id)
        for pk, task_id, task in tasks
        if (task.state, task.try_number) != ("success", 1)
    }


def test_each_record_is_found_that_is_unusual_or_of_other_code(history):
    reader, runs, tasks = history
    expected = set()
    for pk, task_id, task in tasks:
        if record := task.record:
            is_unusual = bool(record.without) or record.outcome is not Outcome.RAN
            if is_unusual or record.fingerprint != FINGERPRINTS[runs[pk].dag_id, task_id]:
                expected.add((pk, task_id, record.fingerprint, is_unusual))

    assert set(reader.notable_records(FINGERPRINTS, runs)) == expected


def only_task(session):
    return session.scalars(select(TaskInstance).filter_by(task_id="orders")).one()


def test_a_map_index_does_not_make_up_for_a_run_that_lacks_the_task(site):
    site.run("ods", "2025-03-01T01:00", "success")
    with create_session() as session:
        remove(session, only_task(session))
    site.run("ods", "2025-03-02T01:00", "success")
    with create_session() as session:
        expand(session, only_task(session))
        second = moment("2025-03-02T01:00")
        assert Reader(session).presence(KEYS)["ods", "orders"] == Presence(1, second, second)


def test_an_earlier_try_is_found_and_counts_as_no_further_run(site):
    site.run("ods", "2025-03-01T01:00", "success")
    with create_session() as session:
        clear_tasks([only_task(session)], session=session)
        session.flush()
        session.execute(update(DagRun).values(clear_number=0))
        reader, pk = Reader(session), session.scalar(select(DagRun.id))
        assert set(map(tuple, reader.eventful_tasks(KEYS))) == {(pk, "orders")}
        assert reader.presence(KEYS)["ods", "orders"].runs == 1


@pytest.mark.skipif(not hasattr(xcom, "XComModelV1"), reason="Airflow 3.4 has moved the XComs")
def test_a_record_from_before_airflow_3_4_counts_until_it_is_replaced(site):
    run_id = site.run("ods", "2025-03-01T01:00", "success")
    with create_session() as session:
        task, reader = only_task(session), Reader(session)
        (run,) = reader.runs(["ods"])
        ids = {"dag_id": "ods", "run_id": run_id, "task_id": "orders", "map_index": -1}
        owner = insert(taskinstance.LegacyTaskDataOwner).values(task_instance_id=task.id, **ids)
        session.execute(owner)
        old = {"key": RECORD_KEY, "value": Record(1, AT, fingerprint="old").to_json()}
        session.execute(insert(xcom.XComModelV1).values(dag_run_id=run.pk, **ids, **old))
        found = reader.notable_records(FINGERPRINTS, [run.pk])
        assert list(found) == [(run.pk, "orders", "old", False)]

        record = Record(1, AT, fingerprint="code of orders").to_json()
        store_xcoms(session, task.dag_run, RECORD_KEY, {task: record})
        assert list(reader.notable_records(FINGERPRINTS, [run.pk])) == []
