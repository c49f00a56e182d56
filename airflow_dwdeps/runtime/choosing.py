"""Whether an instance is chosen, and its values, from the inputs that its last check saw.

An instance that is not chosen succeeds without running, so that no wait and no trigger rule needs
to know of it. It leaves an XCom, by which the last checks of its readers tell.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from airflow.sdk import Context

from airflow_dwdeps.engines.rendering import condition_holds
from airflow_dwdeps.engines.values import Rows, Values
from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.model.control import InputChoice, unchosen_upstreams
from airflow_dwdeps.model.project import Node
from airflow_dwdeps.model.records import (
    NOT_CHOSEN_KEY,
    RESULT_KEY,
    Outcome,
    Record,
)
from airflow_dwdeps.model.results import Row
from airflow_dwdeps.runtime.other_runs import OtherRuns
from airflow_dwdeps.runtime.rendering import scheduled_time
from airflow_dwdeps.runtime.repeats import made_elsewhere
from airflow_dwdeps.runtime.run_modes import has_run_before
from airflow_dwdeps.schedule.matching import Mode
from airflow_dwdeps.waiting import execution_api as api
from airflow_dwdeps.waiting.manual_tries import last_try, runs_with_xcom


def values_from(node: Node, inputs: Sequence[Row]) -> Values:
    """Each value is the result of the very instance that is among the `inputs`."""

    def result_of(name: str) -> Rows:
        source = next(each for each in node.control.values if each.name == name)
        rows = [r for r in inputs if (r.dag_id, r.task_id) == (source.dag_id, source.task_id)]
        # The node may also read its tables, and so wait for it in a second mode.
        rows = [row for row in rows if row.rule == source.rule] or rows
        rows = list({row.run_id: row for row in map(Row.as_found, rows)}.values())
        if len(rows) > 1:
            raise DwdepsError(
                f"${{{name}}} could come from any of {len(rows)} instances of {source.upstream}",
                f"Choose one, as with `inputs: [{{node: {source.upstream}, mode: latest}}]`.",
            )
        has_succeeded = rows and rows[0].state == "success"
        stored = api.read_xcom(last_try(rows[0]), RESULT_KEY) if has_succeeded else None
        if stored is None:
            raise DwdepsError(
                f"${{{name}}} has no value, because {source.upstream} has left no result",
                "It has none if it did not really run, or ran before it had `result: true`.",
            )
        return list(stored["rows"])

    return Values(node.parameters.late, result_of)


def with_choice(record: Record, others: OtherRuns, inputs: Sequence[Row], values: Values) -> Record:
    """Return the record as it is, or that of an instance which is not chosen.

    That one lists only the inputs that decided, since no other can make it stale.
    """
    node, context = others.node, others.context
    if deciding := unchosen_upstreams(node.control, _choices(node, inputs)):
        reason = f"It follows {', '.join(deciding)}."
    elif _is_ruled_out(node, context, values, is_dry=record.outcome is Outcome.DRY):
        deciding = [f"{each.dag_id}.{each.task_id}" for each in node.control.values]
        reason = f"{node.control.when} does not hold."
    else:
        return record
    has_tables = any(each.is_table for each in node.outputs)
    has_left_rows = has_tables and (has_run_before(node, context) or made_elsewhere(others))
    return replace(
        record,
        inputs=tuple(each for each in record.inputs if f"{each.dag_id}.{each.task_id}" in deciding),
        days=(),
        outcome=Outcome.NOT_CHOSEN,
        reason=reason,
        wrote=True if has_left_rows else None,
    )


def announce_not_chosen(context: Context) -> None:
    run: Any = context["dag_run"]
    at = run.logical_date or run.run_after
    stored = {"version": 1, "run_id": run.run_id, "run_time": at.isoformat()}
    api.write_xcom(api.own_task(context["ti"]), NOT_CHOSEN_KEY, stored)


def _is_ruled_out(node: Node, context: Context, values: Values, *, is_dry: bool) -> bool:
    if not node.control.when:
        return False
    try:
        return not condition_holds(node.control.when, node, scheduled_time(node, context), values)
    except DwdepsError:
        # In a dry workflow, no node leaves a result.
        if is_dry:
            return False
        raise


def _choices(node: Node, inputs: Sequence[Row]) -> list[InputChoice]:
    """An earlier cycle does not count, or a node that needs its past would never run again."""
    by_upstream = defaultdict(list)
    for row in inputs:
        is_earlier = row.rule == Mode.PREVIOUS.value or (row.dag_id, row.task_id) == node.key
        if row.task_id and not is_earlier and row.upstream not in node.control.only_after:
            found = row.as_found()
            by_upstream[row.upstream, found.upstream].append(found)
    choices = []
    for (upstream, _), rows in by_upstream.items():
        unchosen: set[str] = set()
        # Of another team's task, Airflow shows no more than the state.
        with suppress(api.ReadRefusedError):
            unchosen = runs_with_xcom([r for r in rows if r.state == "success"], NOT_CHOSEN_KEY)
        for row in rows:
            # Only a try that really runs is announced as a manual one.
            is_unchosen = row.run_id in unchosen and not row.has_manual_try
            # To a join, the arm that a branch operator has skipped is not chosen either.
            is_skipped = row.state == "skipped" and bool(node.control.join)
            choices.append(InputChoice(upstream, not (is_unchosen or is_skipped)))
    return choices
