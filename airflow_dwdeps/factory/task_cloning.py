"""Make tasks that differ only in a few plain arguments by copying the first of them.

Airflow's constructors are most of the cost of loading a large project, and a workflow's SQL
tasks nearly all have the same arguments. Copying rests on how operators keep their state, so the
first copy of each class is compared with a constructed task, and constructing wins if they differ.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

from airflow.sdk import DAG, BaseOperator
from airflow.sdk.definitions.param import ParamsDict

_INIT_KWARGS = "_BaseOperator__init_kwargs"
_copies_well: dict[type, bool] = {}


class TaskCloner:
    """Adds tasks to one DAG. Edges and other changes must wait until all are made."""

    def __init__(self, dag: DAG) -> None:
        self._dag = dag
        self._models: dict[tuple[type, str], tuple[dict[str, Any], list[str]]] = {}

    def add(
        self, operator: type[BaseOperator], own: Mapping[str, Any], shared: Mapping[str, Any]
    ) -> BaseOperator:
        """Add a task. The operator must keep each of `own`, unchanged, under its name."""
        key = operator, repr(shared)
        if key in self._models and _copies_well.get(operator):
            task = object.__new__(operator)
            # With its group set, Airflow would compare that with itself, field by field.
            vars(task).update(self._state(key, own), task_group=None)
            self._dag.task_group.add(task)
            self._dag.add_task(task)
            return task
        task = operator(dag=self._dag, **own, **shared)
        if key in self._models:
            _copies_well[operator] = self._state(key, own) == vars(task)
        else:
            mutable = [k for k, v in vars(task).items() if isinstance(v, list | set | dict)]
            self._models[key] = dict(vars(task)), mutable
        return task

    def _state(self, key: tuple[type, str], own: Mapping[str, Any]) -> dict[str, Any]:
        model, mutable = self._models[key]
        state = {**model, **own}
        for name in mutable:
            state[name] = state[name].copy()
        state["params"] = copy.deepcopy(model["params"]) if model["params"] else ParamsDict()
        state.get(_INIT_KWARGS, {}).update(own)
        return state
