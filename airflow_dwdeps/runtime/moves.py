"""Find, from a task, what a node or its inputs did before they were renamed or moved.

`model/moves.py` has the rule. These calls do not work in a trigger, so rows keep the answer.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timezone
from functools import cache
from typing import Any

from airflow.sdk import BaseOperator, Context

from airflow_dwdeps.model.instances import TaskKey
from airflow_dwdeps.model.moves import (
    CARRIED_OVER,
    EarlierRun,
    run_that_counts,
    runs_by_instance,
)
from airflow_dwdeps.model.needs import Need
from airflow_dwdeps.model.project import Node
from airflow_dwdeps.model.records import RECORD_KEY, Outcome, Record
from airflow_dwdeps.model.repeats import unrepeatable
from airflow_dwdeps.model.results import Row
from airflow_dwdeps.model.run_conf import RunConf
from airflow_dwdeps.model.run_ids import fire_time
from airflow_dwdeps.runtime.rendering import scheduled_time
from airflow_dwdeps.waiting import execution_api as api
from airflow_dwdeps.waiting.lookup import state_before_move


def moved_tasks(node: Node) -> dict[TaskKey, Node | Need]:
    """Return those among a node and its inputs that have earlier names."""
    needs = (need for each in node.inputs for need in each.needs)
    moved: dict[TaskKey, Node | Need] = {
        (need.dag_id, need.task_id): need for need in needs if need.earlier_keys
    }
    return moved | {node.key: node} if node.earlier_keys else moved


class Moves:
    """Those of a node and of its inputs. It asks Airflow about each only once."""

    def __init__(self, node: Node) -> None:
        self.moved = moved_tasks(node)
        self.earlier_runs = cache(self._find_earlier_runs)

    def followed(self, row: Row) -> Row:
        """Add the run that has a row's instance under an earlier name, if there is one."""
        if (key := (row.dag_id, row.task_id)) not in self.moved:
            return row
        return replace(row, before_move=run_that_counts(self.earlier_runs(key)[row.target]))

    def _find_earlier_runs(self, key: TaskKey) -> dict[datetime, list[EarlierRun]]:
        return runs_by_instance(self.moved[key].timing, _runs_of(self.moved[key].earlier_keys))


def carry_over(task: BaseOperator, node: Node, context: Context, moves: Moves) -> bool:
    """Tell whether the instance has succeeded before a move, and nobody asks for it again.

    That is so when its new workflow catches up, or runs later on the day of the move. A Clear of an
    old run may mean this node too, so then only one that cannot run twice is carried over.
    """
    ti, run = context["ti"], context["dag_run"]
    if not (node.earlier_keys and node.kind.runs_code and _is_unasked(node, ti, run)):
        return False
    run_time = node.timing.run_time(scheduled_time(node, context))
    earlier = run_that_counts(moves.earlier_runs(node.key)[run_time])
    if earlier is None or state_before_move(earlier) != "success":
        return False
    task.log.info("Nothing was run, since this instance has succeeded as %s.", earlier.name)
    now = datetime.now(timezone.utc)
    record = Record(ti.try_number, now, outcome=Outcome.CARRIED_OVER, reason=CARRIED_OVER)
    api.write_xcom(api.own_task(ti), RECORD_KEY, record.to_json())
    return True


def _is_unasked(node: Node, ti: Any, run: Any) -> bool:
    if run.run_type != "scheduled" or node.name in RunConf.of(run.run_id, run.conf).planned:
        return False
    return ti.try_number <= 1 and (not run.clear_number or bool(unrepeatable(node)))


def _runs_of(keys: Iterable[tuple[str, str]]) -> Iterator[EarlierRun]:
    for dag_id, task_id in keys:
        for run_id in api.states_by_run(dag_id, task_id):
            if (time := fire_time(run_id)) is None:
                run = api.find_run(dag_id, run_id)
                time = run.logical_date or run.run_after
            yield EarlierRun(dag_id, task_id, run_id, time)
