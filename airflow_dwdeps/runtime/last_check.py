"""Check a node's dependencies again just before it runs.

A wait that has passed stays green when its upstream is cleared. And the scheduler orders tasks by
the DAG that it last parsed, while a worker reads the files as they are now. So every node looks at
its inputs once more, and runs only if it has seen each of them satisfied. Otherwise its own task
goes back to waiting, and comes here again when they are.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from airflow.sdk import BaseOperator, Context

from airflow_dwdeps.engines.probes import table_rows
from airflow_dwdeps.engines.values import Values
from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.model.added_days import DayUse
from airflow_dwdeps.model.instances import Choice, day_rows, needed, rows_of
from airflow_dwdeps.model.needs import Need
from airflow_dwdeps.model.project import Node
from airflow_dwdeps.model.records import (
    LACKED_DAY_KEY,
    RECORD_KEY,
    Outcome,
    Record,
)
from airflow_dwdeps.model.results import (
    Row,
    Verdict,
    time_row,
)
from airflow_dwdeps.model.run_conf import RunConf
from airflow_dwdeps.model.run_setting import RunMode
from airflow_dwdeps.model.scheduled_time import readers_see, task_time
from airflow_dwdeps.model.states import NOT_DUE, UNKNOWN
from airflow_dwdeps.runtime.checked_inputs import (
    CheckedInput,
    passes_through,
    recorded,
)
from airflow_dwdeps.runtime.choosing import announce_not_chosen, values_from, with_choice
from airflow_dwdeps.runtime.input_states import InputStates
from airflow_dwdeps.runtime.input_waivers import InputWaivers
from airflow_dwdeps.runtime.inputs_wait import last_due, with_rescheduled_runs
from airflow_dwdeps.runtime.manual_runs import announce_if_manual
from airflow_dwdeps.runtime.node_context import RESUME_METHOD, NodeContext
from airflow_dwdeps.runtime.other_runs import OtherRuns
from airflow_dwdeps.runtime.repeats import (
    is_noted,
    made_elsewhere,
    refuse_if_made_elsewhere,
    refuse_second_try,
)
from airflow_dwdeps.runtime.run_modes import mode_of
from airflow_dwdeps.runtime.turns import is_wait_for_turn, wait_for_turn
from airflow_dwdeps.runtime.whole_inputs import WholeInputs
from airflow_dwdeps.runtime.whole_tables import note_write
from airflow_dwdeps.schedule.zones import show, zone
from airflow_dwdeps.waiting import execution_api as api
from airflow_dwdeps.waiting.attempt import (
    WaitAttempt,
    listed,
    now,
    target_of,
)
from airflow_dwdeps.waiting.holds import stop_for_hold
from airflow_dwdeps.waiting.test_runs import is_temporary_run
from airflow_dwdeps.waiting.waiter import DependencyCheckFailed, Waiter


def check_inputs_again(
    task: BaseOperator,
    node_context: NodeContext,
    others: OtherRuns,
    waited: WaitAttempt | None = None,
) -> Values | None:
    """Return the node's values if it may run now, and None if it is dry or not chosen.

    Otherwise defer, skip or fail its task.

    `waited` is how the task's own waiting has ended, if it had gone back to waiting.
    """
    node, context = node_context.node, others.context
    is_dry = mode_of(node_context, context) is RunMode.DRY
    if is_temporary_run(context["dag_run"]):
        return None if is_dry and _passes_dry(task, node) else values_from(node, ())
    # An instance that has really run, in whichever run and under whichever name, is never dry.
    is_dry = is_dry and not (node.kind.runs_code and made_elsewhere(others))
    waiter = Waiter(task, context)
    if waited is None:
        refuse_second_try(node, context)
    elif waited.results.verdict is not Verdict.PASSED and not is_wait_for_turn(waited.results):
        waiter.publish(waited.results)
        waiter.end(waited.results)
    wait_for_turn(task, node, context, waited.results if waited else None, will_write=not is_dry)
    check = _LastCheck(task, node_context, others, waiter, is_dry=is_dry)
    attempt = check.attempt(waited)
    if attempt.results.verdict is Verdict.PASSED:
        if hold := check.skipped_hold():
            stop_for_hold(task, context, hold)
        if waited:
            waiter.publish(attempt.results)
        values = values_from(node, check.rows)
        record = with_choice(check.record(), others, check.rows, values)
        if record.outcome is Outcome.RAN:
            record = check.with_whole_tables(record, context)
        was_noted = record.outcome is Outcome.RAN and is_noted(others)
        api.write_xcom(api.own_task(context["ti"]), RECORD_KEY, record.to_json())
        if record.outcome is Outcome.RAN:
            refuse_if_made_elsewhere(others, was_noted=was_noted)
            announce_if_manual(node, context)
            if check.lacks_day:
                api.write_xcom(api.own_task(context["ti"]), LACKED_DAY_KEY, {"version": 1})
            note_write(others)
        if record.outcome is Outcome.NOT_CHOSEN:
            task.log.warning("Nothing was run, since it is not chosen. %s", record.reason)
            announce_not_chosen(context)
            return None
        return None if is_dry and _passes_dry(task, node) else values
    attempt = waiter.explained(attempt)
    waiter.publish(attempt.results)
    if attempt.is_over:
        waiter.end(attempt.results)
    lacking = listed([row for row in attempt.results.rows if not row.satisfied])
    if not waiter.can_defer:
        raise DependencyCheckFailed(f"Nothing was run, because {lacking}.")
    task.log.warning("Nothing was run, because %s. This task goes back to waiting.", lacking)
    return waiter.defer(attempt, RESUME_METHOD, ends_task=False)


def _passes_dry(task: BaseOperator, node: Node) -> bool:
    """A check's items are its inputs, so a dry check still waits for them."""
    if not node.kind.is_sensor:
        task.log.warning("Nothing was run, since this is %s", node.run)
    return not node.kind.is_sensor


class _LastCheck:
    def __init__(
        self,
        task: BaseOperator,
        node_context: NodeContext,
        others: OtherRuns,
        waiter: Waiter,
        *,
        is_dry: bool,
    ) -> None:
        context, self._is_dry = others.context, is_dry
        self._log, self._waiter, self._dag = task.log, waiter, task.dag
        self._node_context, self._node = node_context, node_context.node
        self._run, self._ti = context["dag_run"], context["ti"]
        self._at = task_time(self._run, self._node.timing) or self._run.run_after
        self._states = InputStates(self._node, others.moves)
        self._waivers = InputWaivers(task, node_context, context)
        # The node's own inputs, without those behind them, and the inputs that it goes on without.
        self._own: list[CheckedInput] = []
        self._waived: list[CheckedInput] = []
        self._days: list[tuple[DayUse, CheckedInput]] = []

    def attempt(self, waited: WaitAttempt | None) -> WaitAttempt:
        """Look at the inputs, and return an attempt over those that the node cannot do without."""
        node, zone_name = self._node, self._node.timing.timezone
        requirements = self._node_context.requirements._replace(items=())
        choices = needed(requirements.links(self._node_context.workflow.timing_of), self._at)
        required = []
        inputs, self._days = self._all_inputs(choices)
        self._own = [each for each in inputs if each.origin is None]
        for each in (*inputs, *(day for use, day in self._days if use is DayUse.WAITS)):
            if not each.row.satisfied and self._waivers.covers(each):
                self._waived.append(each)
            else:
                required.append(each)
        rows = [each.row for each in (*required, *self._own_time())]
        # Finding the due time reads other workflows, so it is done only if the node must wait.
        is_ready = all(row.satisfied for row in rows)
        due = None if is_ready else last_due(self._node_context, choices, self._at)
        attempt = self._waiter.start(self._at, zone_name, rows, node.wait, due=due)
        if waited and any(r.state == UNKNOWN or (r.probe and not r.satisfied) for r in rows):
            # Looks that keep failing on the worker alone must not extend the timeout without end.
            # Waiting for a turn has no deadline to keep.
            kept = None if is_wait_for_turn(waited.results) else waited.results.deadline
            deadline = kept or attempt.results.deadline
            attempt = replace(attempt, results=replace(attempt.results, deadline=deadline))
        attempt = attempt.after(self._states.seen, now())
        if refused := [row for row in rows if row.is_refused]:
            return attempt.failed(
                f"Nothing was run, because {listed(refused)}. Name an input that this task may "
                "read, or go on without it once with `dwdeps override`."
            )
        return attempt

    @property
    def rows(self) -> list[Row]:
        """The node's own inputs, as last seen."""
        return [each.row for each in self._own]

    @property
    def lacks_day(self) -> bool:
        return any(day.row.state != "success" for _, day in self._days)

    def skipped_hold(self) -> str:
        """Describe a held input that `on_skipped: pass` has let by, if there is one.

        When its parent is skipped, Airflow skips a held task too, before it can fail.
        """
        needs = {(need.dag_id, need.task_id): need for need in self._node.waits}
        for each in self._own:
            row = each.row
            if row.state == "skipped" and (need := needs.get((row.dag_id, row.task_id))):
                at, zone_name = row.scheduled or row.target, need.timing.timezone
                if need.run.stops_reruns(at, zone_name, now()) and not self._waivers.covers(each):
                    return f"{need.upstream} at {show(at, zone(zone_name))} is {need.run}"
        return ""

    def record(self) -> Record:
        """Describe the look that let the node run."""
        without = [each for each in self._waived if not self._waivers.is_cleaned(each)]
        for each in without:
            self._log.warning("Going on by a person's override, although %s.", listed([each.row]))
        days = [day for use, day in self._days if use is not DayUse.OVERWRITES]
        if lacking := [day.row for day in days if day.row.state != "success" and day.row.run_id]:
            self._log.warning("Going on without days that it reads: %s.", listed(lacking))
        is_dry = self._is_dry
        reason = self._waivers.reason if without else ""
        return Record(
            self._ti.try_number,
            now(),
            tuple(recorded(each) for each in self._own if each.row.satisfied),
            tuple(map(recorded, without)),
            outcome=Outcome.DRY if is_dry else Outcome.RAN,
            reason=reason or (self._node.run.reason if is_dry else ""),
            days=tuple(recorded(day) for day in days if day.row.state == "success"),
            fingerprint="" if is_dry else self._node.fingerprint,
        )

    def with_whole_tables(self, record: Record, context: Context) -> Record:
        """Fail the task unless each holds the chosen instance, or a person's override covers it."""
        tables = WholeInputs(self._node, self.rows)
        unfilled = tables.unfilled()
        for each in (each for each in self._own if each.row in unfilled):
            if not self._waivers.covers(each):
                tables.refuse_unfilled(context, unfilled[each.row])
            inputs = tuple(other for other in record.inputs if other != recorded(each))
            without = *record.without, recorded(each)
            record = replace(record, inputs=inputs, without=without, reason=self._waivers.reason)
        tables.refuse_if_overwritten(context, record)
        return record

    def _all_inputs(
        self, choices: list[Choice]
    ) -> tuple[list[CheckedInput], list[tuple[DayUse, CheckedInput]]]:
        """Return the node's inputs with what lies behind them to any depth, and its added days.

        All have their states. Inputs and days are asked about together, which takes half the calls.
        """
        try:
            own = [each for choice in choices for each in self._inputs_of(choice)]
            own += [CheckedInput(row, False) for row in table_rows(self._node, self._at)]
        except DwdepsError as error:
            self._waiter.refuse(self._at, self._node.timing.timezone, error)
        days = list(self._added_days())
        own = self._look_at([*own, *(day for _, day in days)])[: len(own)]
        if not all(each.row.satisfied for each in own):
            rows = with_rescheduled_runs(self._node, tuple(each.row for each in own), self._log)
            own = self._look_at([e._replace(row=row) for e, row in zip(own, rows, strict=True)])
        inputs, nearest = list(own), own
        while nearest := self._look_at(self._states.unseen_behind(nearest)):
            inputs += nearest
        found = self._states.with_manual_tries([*inputs, *self._look_at([day for _, day in days])])
        uses = (use for use, _ in days)
        return found[: len(inputs)], list(zip(uses, found[len(inputs) :], strict=True))

    def _added_days(self) -> Iterator[tuple[DayUse, CheckedInput]]:
        """A dry instance reads none."""
        if self._is_dry:
            return
        node, run = self._node, self._run
        # A plan has seen to it that its runs get their slots.
        is_planned = node.name in RunConf.of(run.run_id, run.conf).planned
        slots = 0 if is_planned else self._dag.max_active_runs
        for link in self._node_context.requirements.day_links(
            self._node_context.workflow.timing_of
        ):
            for row in day_rows(link, self._at):
                own_slots = slots if row.dag_id == node.dag_id else 0
                yield link.use, CheckedInput(replace(row, run_slots=own_slots), False)

    def _look_at(self, inputs: list[CheckedInput]) -> list[CheckedInput]:
        unseen = [each for each in inputs if target_of(each.row) not in self._states.seen]
        if waived := {e.row.probe for e in unseen if e.row.probe and self._waivers.covers(e)}:
            self._states.look_briefly_at(waived)
        return self._states.look_at(inputs)

    def _own_time(self) -> list[CheckedInput]:
        """Return an input that stands for the node's own time, if that has not come.

        An override lets it start early only in a manual run that readers cannot see.
        """
        timing = self._node.timing
        if not timing.has_own_time or self._at <= now() or self._waivers.is_test:
            return []
        own_time = CheckedInput(replace(time_row(self._at), state=NOT_DUE), False)
        if not readers_see(self._run, self._at, timing) and self._waivers.covers(own_time):
            return []
        return self._states.look_at([own_time])

    def _inputs_of(self, choice: Choice) -> Iterator[CheckedInput]:
        link, selection = choice
        upstream = ".".join(filter(None, link.upstream))
        if selection.problem and self._waivers.covers_any_of(upstream):
            # An override also covers an input that can never come, such as one from before its
            # start_date. It still gets rows, so that the record can name it.
            lacking = selection.instances or selection.dropped
            choice = Choice(link, selection._replace(instances=lacking, problem=None))
        for row in rows_of([choice]):
            if isinstance(link.source, Need):
                yield CheckedInput(row, passes_through(link.source, row))
            else:
                parent = self._node_context.workflow.nodes[row.task_id or ""]
                yield CheckedInput(
                    replace(row, run_id=self._run.run_id), passes_through(parent, row)
                )
