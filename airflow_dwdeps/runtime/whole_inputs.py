"""Keep the reader of a dated whole table from taking another instance's rows than it chose."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import NoReturn

from airflow.sdk import BaseOperator, Context

from airflow_dwdeps.model.instances import TaskKey
from airflow_dwdeps.model.node import WholeInput
from airflow_dwdeps.model.project import Node
from airflow_dwdeps.model.records import (
    MARK_KEY,
    OVERWRITTEN_KEY,
    RECORD_KEY,
    Outcome,
    Record,
    parse_record,
)
from airflow_dwdeps.model.results import Row
from airflow_dwdeps.model.whole_tables import LastWrite, overwritten_inputs
from airflow_dwdeps.runtime.whole_tables import noted_write, own_run_time, unnoted_write
from airflow_dwdeps.schedule.zones import show, zone
from airflow_dwdeps.waiting import execution_api as api
from airflow_dwdeps.waiting.manual_tries import last_try
from airflow_dwdeps.waiting.outcomes import fail_without_running

# The ways in which a writer satisfies its reader without having filled its table.
_MARKED, _DRY, _NOT_CHOSEN, _SKIPPED = "only marked successful", "dry", "not chosen", "skipped"
_DRY_IN_ENVIRONMENT = "dry, and its table is read from production"


class WholeInputs:
    """Serves one last check, whose own inputs are `rows`."""

    def __init__(self, node: Node, rows: Sequence[Row]) -> None:
        self._node = node
        self._noted = cache(partial(noted_write, node))
        self._last_write = cache(self._find_last_write)
        # For each writer that has left its table as it was: its row, and why.
        self._idle: dict[TaskKey, tuple[Row, str]] = {}
        for each in node.whole_inputs:
            own = (row for row in rows if (row.dag_id, row.task_id) == each.key)
            newest = max(own, key=lambda row: row.target, default=None)
            if newest and newest.satisfied and (why := self._why_idle(each.key, newest)):
                self._idle[each.key] = newest, why

    def unfilled(self) -> dict[Row, WholeInput]:
        """Return the inputs whose tables the node may read only by a person's override."""
        idle = (each for each in self._node.whole_inputs if each.key in self._idle)
        return {self._idle[each.key][0]: each for each in idle if not self._may_read(each)}

    def refuse_unfilled(self, context: Context, unfilled: WholeInput) -> NoReturn:
        (writer, why), table = self._idle[unfilled.key], unfilled.table
        fix = {
            _MARKED: "`dwdeps repair` fills it first.",
            _DRY: "Give this node the same `run`, or take that key off, and then `dwdeps repair`.",
        }.get(why, "Let it run, or have it empty the table, and then `dwdeps repair`.")
        if why != _MARKED:
            fix += " If an earlier day's rows will do, set `wait: {on_unfilled: pass}`."
        reason = (
            f"Nothing was run, because {writer.upstream} was {why}, so {table} may hold another "
            f"day's rows. {fix} If you have filled it by hand, go on with `dwdeps override` and "
            f"`--input {table}`."
        )
        fail_without_running(context, Outcome.OVERWRITTEN, reason)

    def refuse_if_overwritten(self, context: Context, record: Record) -> None:
        """Fail the task if a table that it reads holds another instance than it chose."""
        moved = (
            f"a rename or a swap has taken the rows out of {each.table}"
            for each in self._node.whole_inputs
            if (last := self._last_write(each.key)) and each.table in last.moved
        )
        overwritten = _overwritten(
            self._node, context, record, self._last_write, self._idle.__contains__
        )
        if found := "; ".join([*overwritten] or moved):
            reason = f"Nothing was run, because {found}. `dwdeps repair` builds that again first."
            fail_without_running(context, Outcome.OVERWRITTEN, reason)

    def _why_idle(self, writer: TaskKey, row: Row) -> str:
        if row.state == "skipped":
            return _SKIPPED
        # Of another team's task, Airflow shows no more than the state.
        with suppress(api.ReadRefusedError):
            # The run of a later manual try may have been deleted.
            task = last_try(row.as_found())
            is_marked = api.read_xcom_unconfirmed(task, MARK_KEY)
            if not is_marked and (noted := self._noted(writer)) and noted.run_time == row.target:
                return ""
            record = parse_record(api.read_xcom_unconfirmed(task, RECORD_KEY))
            if is_marked:
                # One that had only failed an audit has really run.
                return "" if record and record.failed_audits else _MARKED
            if record and record.outcome is Outcome.DRY:
                environment = self._node.environment
                is_listed = environment and record.reason == environment.why_dry
                return _DRY_IN_ENVIRONMENT if is_listed else _DRY
            if record and record.outcome is Outcome.NOT_CHOSEN:
                return _NOT_CHOSEN
        return ""

    def _may_read(self, idle: WholeInput) -> bool:
        node, (writer, why) = self._node, self._idle[idle.key]
        if why == _MARKED:
            return False
        if node.wait.passes_unfilled or why == _DRY_IN_ENVIRONMENT:
            return True
        # Of two arms that fill one table, the other one may have written last.
        arms = (each.key for each in node.whole_inputs if each.table == idle.table)
        starts = {last.started_at: key for key in arms if (last := self._last_write(key))}
        is_filled = bool(starts) and starts[max(starts)] not in self._idle
        return is_filled or writer.upstream in node.control.only_after

    def _find_last_write(self, key: TaskKey) -> LastWrite | None:
        """Without a note, an idle writer's newest success proves nothing."""
        noted = self._noted(key)
        return noted if noted or key in self._idle else unnoted_write(self._node, key)


def note_if_overwritten(task: BaseOperator, node: Node, context: Context) -> None:
    """After the node has run: record it if a writer has started meanwhile, so that it is stale."""
    own = api.own_task(context["ti"])
    if not node.whole_inputs or (stored := api.read_xcom(own, RECORD_KEY)) is None:
        return
    record = Record.from_json(stored)
    overwritten = _overwritten(node, context, record, partial(noted_write, node), lambda key: True)
    if found := "; ".join(overwritten):
        task.log.warning("Its result is stale, because %s. Run `dwdeps repair`.", found)
        api.write_xcom(own, RECORD_KEY, replace(record, overwritten=found).to_json())
        api.write_xcom(own, OVERWRITTEN_KEY, {"version": 1})


def _overwritten(
    node: Node,
    context: Context,
    record: Record,
    last_write_of: Callable[[TaskKey], LastWrite | None],
    may_hold_earlier: Callable[[TaskKey], bool],
) -> Iterator[str]:
    tz, run_time = zone(node.timing.timezone), own_run_time(node, context)
    for each, chosen, last in overwritten_inputs(node, record, run_time, last_write_of):
        is_untouched = last.run_time < chosen and last.started_at <= record.checked_at
        if last.run_time == chosen:
            yield f"{each.table} was written again meanwhile"
        elif not (is_untouched and may_hold_earlier(each.key)):
            yield (
                f"{each.table} holds the rows of the run of {show(last.run_time, tz)}, "
                f"and no longer those of {show(chosen, tz)}"
            )
