"""Keep a node that appends from running an instance after a try that may have written."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException

from airflow_dwdeps.engines.calls import Call
from airflow_dwdeps.engines.values import Rows, empties_in_first_pass
from airflow_dwdeps.model.project import Node
from airflow_dwdeps.model.records import RECORD_KEY, Outcome, parse_record
from airflow_dwdeps.model.repeats import (
    earlier_tries,
    is_cumulative,
    is_within,
    unrepeatable,
    why_not_twice,
)
from airflow_dwdeps.model.run_conf import RunConf
from airflow_dwdeps.project.cache_store import digest
from airflow_dwdeps.runtime.other_runs import OtherRuns
from airflow_dwdeps.runtime.rendering import scheduled_time
from airflow_dwdeps.runtime.sending import NothingSentError, StatementError
from airflow_dwdeps.runtime.whole_tables import last_write, note_nothing_written, noted_write
from airflow_dwdeps.schedule.zones import show, zone
from airflow_dwdeps.waiting import execution_api as api
from airflow_dwdeps.waiting.outcomes import fail_without_running

# A try has this XCom while neither it nor an earlier one has written. Before Airflow 3.4, the next
# try is told its key. From then on, a retry goes through the same hook as a Clear.
_UNWRITTEN_KEY = "dwdeps_unwritten"
# With these errors of Python's database API, the engine itself has refused a statement.
_REFUSALS = {"ProgrammingError", "DataError", "IntegrityError", "NotSupportedError"}
_COMMENT = re.compile(r"--[^\n]*|/\*.*?\*/", re.DOTALL)
_CREATES = re.compile(r"\s*CREATE\s+(?!OR\s)", re.IGNORECASE)
_RUNS_OTHER_CODE = re.compile(r"\b(CALL|DO|EXEC|EXECUTE)\b", re.IGNORECASE)
_ENDS_TRANSACTION = re.compile(r"(COMMIT|END)\b", re.IGNORECASE)


def refuse_second_try(node: Node, context: Context) -> None:
    """At the start of a try, fail it unless it is proved that no earlier one has written."""
    if not unrepeatable(node):
        return
    ti, run = context["ti"], context["dag_run"]
    earlier = earlier_tries(run.run_id, run.conf).get(node.name)
    is_first = ti.try_number <= 1 or (earlier and earlier.first_to_write == ti.try_number)
    if not (is_first or _UNWRITTEN_KEY in api.xcom_keys_of_last_try(ti)):
        _refuse(node, context, "an earlier try may have written", wrote=True)
    api.write_xcom(api.own_task(ti), _UNWRITTEN_KEY, {"version": 1})


def refuse_if_made_elsewhere(others: OtherRuns, *, was_noted: bool) -> None:
    """Fail the task if another run has made this instance or, where order counts, a later one.

    Call this once its record is stored, so that of two that start together one sees the other.
    `was_noted` is `is_noted` from before that: an instance that runs beside it notes it as soon as
    it finds that record.
    """
    node, context = others.node, others.context
    if not unrepeatable(node):
        return
    ti, run = context["ti"], context["dag_run"]
    if (
        node.timing.schedule
        and RunConf.of(run.run_id, run.conf).again.get(node.name) != ti.try_number
    ):
        at = scheduled_time(node, context)
        last = last_write(node, node.key) if is_cumulative(node) else None
        if last and last.run_time > node.timing.run_time(at):
            later = show(last.run_time, zone(node.timing.timezone))
            _refuse(node, context, f"its later instance of {later} has run", wrote=False)
        if cause := made_elsewhere(others, was_noted=was_noted):
            _refuse(node, context, cause, wrote=False)
    api.delete_xcom(api.own_task(ti), _UNWRITTEN_KEY)


def made_elsewhere(others: OtherRuns, *, was_noted: bool | None = None) -> str:
    """Return a clause that names another run which may have written this instance, if one has."""
    if clause := next((each.wrote for each in others.of_same_instance() if each.wrote), ""):
        return clause
    was_noted = is_noted(others) if was_noted is None else was_noted
    return "an earlier run has made this instance" if was_noted else ""


def is_noted(others: OtherRuns) -> bool:
    """Tell whether the node's note lists this instance, as it does after its run was deleted."""
    node = others.node
    noted = noted_write(node, node.key) if unrepeatable(node) else None
    return noted is not None and is_within(noted.written, scheduled_time(node, others.context))


def after_failed_render(node: Node, context: Context) -> None:
    """A template fails before all else, but the next try must still learn what was written."""
    # `airflow tasks render` has no API to ask.
    with suppress(Exception):
        if unrepeatable(node) and not api.read_xcom(api.own_task(context["ti"]), RECORD_KEY):
            refuse_second_try(node, context)


def after_failure(task: BaseOperator, node: Node, context: Context, error: Exception) -> None:
    """Record that the try wrote nothing or, if it may have, fail it without a retry."""
    ti: Any = context["ti"]
    own = api.own_task(ti)
    if not unrepeatable(node) or (record := parse_record(api.read_xcom(own, RECORD_KEY))) is None:
        return
    if wrote_nothing(node, error):
        api.write_xcom(own, RECORD_KEY, replace(record, wrote=False).to_json())
        note_nothing_written(node, context)
        api.write_xcom(own, _UNWRITTEN_KEY, {"version": 1})
        return
    task.log.warning("This try may have written, so it is not repeated. %s", why_not_twice(node))
    if ti.try_number <= ti.max_tries:
        raise AirflowFailException(str(error)) from error


def wrote_nothing(node: Node, error: Exception) -> bool:
    """Tell whether an error proves that the tables to which the node adds are as they were."""
    if isinstance(error, NothingSentError):
        return True
    if not isinstance(error, StatementError):
        return False
    calls = error.calls.calls
    sent = calls[: calls.index(error.call) + 1]
    # A file that commits midway is sent as one call, which has no number.
    is_transaction = node.dialect == "postgres" and error.call.number and not error.calls.autocommit
    if is_transaction and not any(_ENDS_TRANSACTION.match(_code(call)) for call in sent):
        return True
    is_refused = not _REFUSALS.isdisjoint(each.__name__ for each in type(error.__cause__).__mro__)
    is_one_statement = error.call.number is not None or ";" not in _code(error.call).strip("; \n")
    if is_refused and is_one_statement and not _RUNS_OTHER_CODE.search(_code(error.call)):
        sent = sent[:-1]
    return not _may_add_rows(node, sent)


def _may_add_rows(node: Node, calls: Sequence[Call]) -> bool:
    """Any call may that names one of those tables, unless it only creates a table."""
    writes = unrepeatable(node)
    names = [each.table.rpartition(".")[2].lower() for each in writes]
    if any(each.is_declared for each in writes) or not all(map(str.isidentifier, names)):
        return bool(calls)
    return any(
        _RUNS_OTHER_CODE.search(code)
        or (any(name in code.lower() for name in names) and not _only_creates(call, code))
        for call, code in ((call, _code(call)) for call in calls)
    )


def _only_creates(call: Call, code: str) -> bool:
    return call.number is not None and bool(_CREATES.match(code))


def _code(call: Call) -> str:
    """Only comments in front are dropped, since `--` further on may stand inside a string."""
    code = call.sql.lstrip()
    while comment := _COMMENT.match(code):
        code = code[comment.end() :].lstrip()
    return code


def _refuse(node: Node, context: Context, cause: str, *, wrote: bool) -> NoReturn:
    reason = f"Nothing was run, because {cause}. {why_not_twice(node)}"
    fail_without_running(context, Outcome.NOT_REPEATED, reason, wrote=wrote)


def note_items(others: OtherRuns, items: Rows) -> None:
    """Record a `for_each`'s items. No pass replaces the rows of an item that has left the list."""
    node, run = others.node, others.context["dag_run"]
    own = api.own_task(others.context["ti"])
    if not (node.control.for_each and any(output.is_table for output in node.outputs)):
        return
    if record := parse_record(api.read_xcom(own, RECORD_KEY)):
        digests = tuple(digest(repr(list(row)).encode())[:12] for row in items)
        has_lost = False
        if not (items and empties_in_first_pass(node.sql or "")):
            earlier = earlier_tries(run.run_id, run.conf).get(node.name)
            known = {item for each in others.of_same_instance() for item in each.items}
            has_lost = bool(known.union(earlier.items if earlier else ()) - set(digests))
        record = replace(record, items=digests, has_lost_items=has_lost)
        api.write_xcom(own, RECORD_KEY, record.to_json())
