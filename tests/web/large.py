"""10,000 nodes of which half wait, for a test and for the benchmark."""

import shutil
from contextlib import contextmanager
from datetime import timedelta
from graphlib import TopologicalSorter
from operator import itemgetter

import msgspec
from airflow.models.dag_version import DagVersion
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.models.variable import Variable
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import Table, insert, select, update
from uuid6 import uuid7

from airflow_dwdeps.airflow_db.dags import load_index
from airflow_dwdeps.model.instances import Instance
from airflow_dwdeps.model.records import RECORD_KEY, Record, RecordedInput
from airflow_dwdeps.model.results import XCOM_KEY, Results, Row, Verdict
from airflow_dwdeps.model.whole_tables import LastWrite, notes_last_write, variable_name
from tests.data.make_warehouse import make_warehouse
from tests.live.harness import moment, scheduled

DAG_FILE = "from airflow_dwdeps import build_dags\nbuild_dags('warehouse')\n"
# How long a search of the table takes depends on the width of its rows.
_TIMES = ("scheduled_dttm", "queued_dttm", "start_date", "last_heartbeat_at", "end_date")
_DONE = {"state": "success", "try_number": 1, "max_tries": 0, "duration": 0.5, "pid": 4242}
_DONE |= {"pool": "default_pool", "queue": "default", "priority_weight": 1, "executor_config": {}}
_DONE |= {"hostname": "worker-1.example.com", "unixname": "airflow", "operator": "SqlNodeOperator"}


@contextmanager
def large_project(site, patch, nodes=10_000, settings=""):
    patch.setenv("AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT", "600")
    shutil.rmtree(site.folder / "large", ignore_errors=True)
    make_warehouse(site.folder / "large" / "warehouse", nodes=nodes, workflows=nodes // 100, seed=0)
    with (site.folder / "large" / "warehouse" / "dwdeps.yml").open("a", encoding="utf-8") as file:
        file.write(settings)
    with site.having("large", {"dags.py": DAG_FILE}):
        yield


def start_runs(site):
    """Give each workflow a run, and return the parameters of a request for each route."""
    with create_session() as session:
        dags = [dag for dag in load_index(session).dags.values() if dag.dag_id[:2] == "wf"]
    # The first one's sources have failed, and the others' have succeeded.
    for dag in dags:
        state = "failed" if dag is dags[0] else "success"
        roots = [task for task in dag.tasks.values() if not task.parents]
        states = {task.task_id: "deferred" if task.is_wait else state for task in roots}
        site.run(dag.dag_id, dag.schedules[0].at_or_before(moment("2026-03-10T23:59")), **states)
    source, last = (
        {"dag_id": dag.dag_id, "task_id": choose(t for t in dag.tasks if "__" not in t)}
        for dag, choose in ((dags[0], max), (dags[-1], min))
    )
    return {
        "status": {"first": "2026-03-10", "last": "2026-03-10", "all": True, "limit": 50},
        "why": last,
        "graph": {**source, "depth": 10},
        "search": {"q": "orders"},
        "node": source,
    }


def fill_history(first, last):
    """Store successful runs of each workflow, with the times and records of a real deployment."""
    with create_session() as session:
        index = load_index(session)
        dags = [dag for dag in index.dags.values() if dag.dag_id[:2] == "wf"]
        keys = [(dag.dag_id, t.task_id) for dag in dags for t in dag.tasks.values() if t.node]
        (times,) = {dag.timing.between(first, last) for dag in dags}
        inputs = {key: index.graph.needs(Instance(*key, times[-1])) for key in keys}
        same_day = {k: [e.key for e in inputs[k] if e.scheduled == times[-1]] for k in keys}
        order = list(TopologicalSorter(same_day).static_order())
        for at in times:
            _add_day(session, index, order, at)
        _note_writes(session, index, order, times[-1])


def _note_writes(session, index, order, at):
    """Keep the notes of later days, if those have been filled first."""
    known = set(session.scalars(select(Variable.key)))
    note = msgspec.json.encode(LastWrite(at, scheduled(at), at)).decode()
    names = (variable_name(key) for key in order if notes_last_write(index.graph.tasks[key].node))
    session.add_all(Variable(key=name, val=note) for name in names if name not in known)


def _add_day(session, index, order, at):
    run_id, run_pks, tasks, xcoms = scheduled(at), {}, [], []
    versions = select(DagVersion.dag_id, DagVersion.id).order_by(DagVersion.version_number)
    version_ids = dict(session.execute(versions).all())
    for dag_id in sorted({dag_id for dag_id, _ in order}):
        run = {"dag_id": dag_id, "run_id": run_id, "logical_date": at, "run_after": at}
        run |= {"created_at": at, "start_date": at, "created_dag_version_id": version_ids[dag_id]}
        statement = insert(DagRun.__table__).values(run_type="scheduled", state="success", **run)
        run_pks[dag_id] = session.execute(statement).inserted_primary_key[0]
    for position, (dag_id, task_id) in enumerate(order):
        dag, ids = index.dag(dag_id), {"dag_id": dag_id, "run_id": run_id}
        start = at + timedelta(milliseconds=position)
        row = ids | _DONE | dict.fromkeys(_TIMES, start) | {"dag_version_id": version_ids[dag_id]}
        tasks.append({"task_id": task_id, **row})
        needs = index.graph.needs(Instance(dag_id, task_id, at))
        seen = tuple(
            RecordedInput(*e.key, None if e[::2] == (dag_id, at) else e.scheduled, "success")
            for e in needs
        )
        record = Record(1, start, seen, fingerprint=dag.task(task_id).node.fingerprint)
        xcoms.append({"key": RECORD_KEY, "value": record.to_json(), "task_id": task_id, **ids})
        if wait_id := dag.wait_ids.get(task_id):
            tasks.append({"task_id": wait_id, **row})
            rows = (Row(*e, "same_day", "success", True, run_id) for e in needs if e[0] != dag_id)
            results = Results(at, None, tuple(rows), Verdict.PASSED)
            xcoms.append({"key": XCOM_KEY, "value": results.to_json(), "task_id": wait_id, **ids})
    # Airflow creates the tasks of one run together.
    tasks = [task | {"id": uuid7()} for task in sorted(tasks, key=itemgetter("dag_id"))]
    session.execute(insert(TaskInstance.__table__), tasks)
    _store_xcoms(session, xcoms, run_pks, tasks)


def _store_xcoms(session, rows, run_pks, tasks):
    table = getattr(XComModel, "__table__", None)
    if isinstance(table, Table):
        session.execute(insert(table), [r | {"dag_run_id": run_pks[r["dag_id"]]} for r in rows])
        return
    # From Airflow 3.4 on the model is only a view.
    from airflow.models.xcom import XComModelV2

    ids = {(task["dag_id"], task["task_id"]): task["id"] for task in tasks}
    session.execute(
        insert(XComModelV2.__table__),
        [
            {
                "task_instance_id": ids[r["dag_id"], r["task_id"]],
                "key": r["key"],
                "value": r["value"],
            }
            for r in rows
        ],
    )


def rerun_a_source(day):
    """Let the source with the most readers end again, after all that have read that day of it."""
    with create_session() as session:
        graph = load_index(session).graph
        sources = (k for k in graph.tasks if k[0][:2] == "wf" and k[1] and not graph.links(k))
        dag_id, task_id = max(sources, key=lambda key: len(graph.reader_links(key)))
        run_id = scheduled(graph.timing((dag_id, task_id)).schedule.after(day))
        chosen = update(TaskInstance).filter_by(dag_id=dag_id, task_id=task_id, run_id=run_id)
        session.execute(chosen.values(try_number=2, end_date=day + timedelta(days=2)))
