"""A request to each route after a bad night, on projects of three shapes.

Import it only inside `pages.api_server`, since it imports Airflow.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from airflow.utils.session import create_session
from sqlalchemy import update

from airflow_dwdeps.airflow_db.dags import load_index
from airflow_dwdeps.model.audits import AuditResult
from airflow_dwdeps.model.records import RECORD_KEY, Record
from airflow_dwdeps.operations.state.dag_index import Index
from airflow_dwdeps.web.plan_api import new_plan_id
from tests.data.make_warehouse import PROJECT_YML, WORKFLOW_YML, make_warehouse, write
from tests.live.harness import scheduled
from tests.web.large import fill_history

# Sends a request, given a label for its cost, the route and the parameters. Returns the answer.
Ask = Callable[..., Any]
DAY = timedelta(days=1)
ONE_DAY_SQL = """\
DELETE FROM {table} WHERE bizdate = '${{bizdate}}';
INSERT INTO {table} {query};
"""


def layers(root: Path, nodes: int) -> None:
    """Write workflows of 100 nodes in four layers. Two in three keep days, and a few promise."""
    make_warehouse(root, nodes, workflows=max(1, nodes // 100), seed=7)
    for number, file in enumerate(sorted(root.glob("*/*.sql"))):
        if number % 3:
            query = file.read_text().partition("\n")[2].strip()
            write(file, ONE_DAY_SQL.format(table=file.stem, query=query))
        if file.stem.startswith("ads_") and number % 5 == 0:
            write(file.with_suffix(".yml"), "ready_by: 6h\n")


def _reading(root: Path, nodes: int, input_of: Callable[[int], int]) -> None:
    write(root / "dwdeps.yml", PROJECT_YML)
    for n in range(nodes):
        rows = f"t{input_of(n)} WHERE bizdate = '${{bizdate}}'" if n else "range(9)"
        # The source has a workflow of its own, so the same share of nodes waits at every size.
        folder = root / f"wf{(n + 99) // 100:03}"
        write(folder / "workflow.yml", WORKFLOW_YML)
        write(folder / f"t{n}.sql", ONE_DAY_SQL.format(table=f"t{n}", query=f"FROM {rows}"))
    write(folder / f"t{n}.yml", "ready_by: 6h\n")


SHAPES: dict[str, Callable[[Path, int], None]] = {
    "Layers": layers,
    "Chain": lambda root, nodes: _reading(root, nodes, lambda n: n - 1),
    "One table": lambda root, nodes: _reading(root, nodes, lambda n: 0),
}


def _ends(index: Index) -> tuple[list[Any], Any]:
    """Return every tenth source, the most read first, and the node furthest behind that one."""
    graph = index.graph
    sources = [key for key in graph.tasks if key[1] and not graph.links(key)]
    sources.sort(key=lambda key: -len(graph.downstream([key])))
    return sources[::10], [key for key in graph.downstream(sources[:1]) if key[1]][-1]


def store_bad_night(days: int) -> None:
    """Store some days of successes. In the last, those sources fail an audit and block the rest."""
    now = datetime.now(timezone.utc)
    fill_history(now - days * DAY, now)
    with create_session() as session:
        index = load_index(session)
        failed, _ = _ends(index)
        at = index.graph.tasks[failed[0]].timing.schedule.at_or_before(now)
        session.execute(update(TaskInstance).values(duration=0.5))

        def change(dag_id: str, task_id: str, **values: Any) -> None:
            ids = {"dag_id": dag_id, "run_id": scheduled(at), "task_id": task_id}
            session.execute(update(TaskInstance).filter_by(**ids).values(**values))

        behind = {key for key in index.graph.downstream(failed) if key[1]}
        for dag_id, task_id in behind.difference(failed):
            change(dag_id, task_id, state=None, try_number=0, start_date=None, end_date=None)
            if any(e.upstream in behind and e.source for e in index.graph.links((dag_id, task_id))):
                change(dag_id, index.dag(dag_id).wait_ids[task_id], state="deferred", end_date=None)
        for dag_id in {dag_id for dag_id, _ in behind}:
            run = update(DagRun).filter_by(dag_id=dag_id, run_id=scheduled(at))
            session.execute(run.values(state="running"))
        for dag_id, task_id in failed:
            change(dag_id, task_id, state="failed")
            audit = AuditResult("not_empty", task_id, "fail", 0, "> 0", "SELECT 1", "No rows.")
            ids = {"dag_id": dag_id, "run_id": scheduled(at), "task_id": task_id}
            record = Record(1, at, audits=(audit,)).to_json()
            XComModel.set(RECORD_KEY, record, serialize=False, session=session, **ids)


def ask_each_route(get: Ask, post: Ask, backfilled_days: int) -> None:
    """Look at the night, then act on it. No scheduler runs, so each plan stays at work."""
    with create_session() as session:
        index = load_index(session)
    (source_key, *_), last_key = _ends(index)
    source, last = ({"dag_id": key[0], "task_id": key[1]} for key in (source_key, last_key))
    at = index.graph.tasks[source_key].timing.schedule.at_or_before(datetime.now(timezone.utc))
    night, before = str(at.date()), str(at.date() - DAY)
    first_day = at.date() - 200 * DAY
    days = {"first": str(first_day), "last": str(first_day + (backfilled_days - 1) * DAY)}
    rerun = {"command": "rerun", **source, "first": before}
    whole_workflow = {"command": "backfill", "dag_id": source["dag_id"], **days}
    backfill = whole_workflow | source

    get("`graph`", "graph", **source, depth=10)
    get("`node`", "node", **source)
    get("`search`", "search", q="t")
    get("`find`", "find", name=last["task_id"])
    get("`findings`", "findings")
    get("`why`", "why", **last)
    get("`promises`", "promises")
    get("Now", "pages/now")
    get("Calendar", "pages/calendar")
    get("A cell of it", "pages/cell", **source, day=night)
    get("Lineage", "pages/lineage", **source)
    get("`dismiss`, previewed", "dismiss", first=night)
    get("A repair of all, previewed", "plan", command="repair")
    get("A workflow's backfill, previewed", "plan", **whole_workflow, upstream=True)
    rerun_id = get("The source's rerun, previewed", "plan", **rerun)["id"]
    post("The same, applied", "plan", **rerun, id=rerun_id)
    post("The source's backfill, applied", "plan", **backfill, id=new_plan_id())
    post("`override`, applied", "override", **last, at=night, reason="It can do without.")
    post("`accept`, applied", "accept", **source, first=night, reason="The rows are right.")
    get("`progress` of the rerun", "progress", id=rerun_id)
    get("`plans`", "plans")
    get("Plans and dismissals", "pages/activity")
    post("`plans/cancel` of the rerun", "plans/cancel", id=rerun_id)
    post("`dismiss`, applied", "dismiss", first=before, reason="It is not needed.")
