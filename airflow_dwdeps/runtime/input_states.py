"""The look-ups of one last check: the states of a node's inputs, and of what lies behind them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from airflow_dwdeps.model.external import Probe
from airflow_dwdeps.model.instances import TaskKey
from airflow_dwdeps.model.project import Node
from airflow_dwdeps.model.records import MANUAL_TRY_KEY
from airflow_dwdeps.model.results import Row, TargetType
from airflow_dwdeps.runtime.checked_inputs import CheckedInput, inputs_behind
from airflow_dwdeps.runtime.moves import Moves
from airflow_dwdeps.schedule.zones import zone
from airflow_dwdeps.waiting import execution_api as api
from airflow_dwdeps.waiting.attempt import (
    ObservedState,
    Target,
    in_zone,
    table_target,
    target_of,
    updated_row,
)
from airflow_dwdeps.waiting.lookup import failed_look, look
from airflow_dwdeps.waiting.manual_tries import runs_with_xcom

# How long to wait for a warehouse about a table that the node may run without.
_WAIVED_TABLE_SECONDS = 10


class InputStates:
    """Asks about each instance only once."""

    def __init__(self, node: Node, moves: Moves) -> None:
        self._on_skipped, self._zone = node.wait.on_skipped, zone(node.timing.timezone)
        self._moves = moves
        self.seen: dict[Target, ObservedState] = {}

    def look_at(self, inputs: Iterable[CheckedInput]) -> list[CheckedInput]:
        """Return the inputs with their states."""
        inputs = [each._replace(row=self._moves.followed(each.row)) for each in inputs]
        self.seen |= look({target_of(each.row) for each in inputs} - self.seen.keys())
        return [self._with_state(each) for each in inputs]

    def look_briefly_at(self, probes: set[Probe]) -> None:
        """For tables that an override covers: a warehouse that hangs is a likely reason for it."""
        from airflow_dwdeps.waiting.warehouse import look_at_tables

        seen = look_at_tables(probes, _WAIVED_TABLE_SECONDS)
        self.seen |= {table_target(probe): observed for probe, observed in seen.items()}

    def unseen_behind(self, inputs: list[CheckedInput]) -> list[CheckedInput]:
        """Return what the virtual, check and dry nodes among the inputs stand for.

        If that cannot be read for one of them, its own state becomes unknown.
        """
        behind: dict[Target, CheckedInput] = {}
        for stand_in in inputs:
            if stand_in.passes_through and stand_in.row.state == "success":
                try:
                    behind |= {target_of(each.row): each for each in inputs_behind(stand_in)}
                except Exception as error:
                    self.seen[target_of(stand_in.row)] = failed_look(error)
        return [each for target, each in behind.items() if target not in self.seen]

    def with_manual_tries(self, inputs: list[CheckedInput]) -> list[CheckedInput]:
        """Return the inputs, each with the state of a later manual try if it has had one."""
        successes: dict[tuple[TaskKey, bool], list[Row]] = defaultdict(list)
        for row in (each.row for each in inputs):
            if row.task_id and row.state == "success" and not row.is_before_move:
                # The task's own run may have no date, and then no run counts as earlier.
                is_own_run = row.type == TargetType.SAME_RUN
                successes[(row.dag_id, row.task_id), is_own_run].append(row)
        tried_again: set[Row] = set()
        for rows in successes.values():
            try:
                # Of another team's task, Airflow shows no more than the state.
                with suppress(api.ReadRefusedError):
                    run_ids = runs_with_xcom(rows, MANUAL_TRY_KEY)
                    tried_again.update(row for row in rows if row.run_id in run_ids)
            except Exception as error:
                self.seen |= dict.fromkeys(map(target_of, rows), failed_look(error))
        return self.look_at(
            each._replace(row=replace(each.row, has_manual_try=True))
            if each.row in tried_again
            else each
            for each in inputs
        )

    def _with_state(self, item: CheckedInput) -> CheckedInput:
        observed = self.seen[target_of(item.row)]
        row = updated_row(in_zone(item.row, self._zone), observed, self._on_skipped)
        return item._replace(row=row)
