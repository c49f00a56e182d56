"""Note which instances of a node have written. `whole_inputs.py` has the readers' side."""

from __future__ import annotations

import json
from datetime import datetime
from typing import TYPE_CHECKING

from msgspec import structs

from airflow_dwdeps.model.instances import TaskKey
from airflow_dwdeps.model.names import full_name
from airflow_dwdeps.model.records import (
    RECORD_KEY,
)
from airflow_dwdeps.model.repeats import Spans, unrepeatable, with_time, without_time
from airflow_dwdeps.model.run_ids import fire_time
from airflow_dwdeps.model.whole_tables import (
    LastWrite,
    latest_write,
    notes_last_write,
    parse_last_write,
    variable_name,
)
from airflow_dwdeps.runtime.moves import Moves
from airflow_dwdeps.runtime.rendering import scheduled_time
from airflow_dwdeps.waiting import execution_api as api
from airflow_dwdeps.waiting.waiter import now

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_dwdeps.model.project import Node


def noted_write(asker: Node, key: TaskKey) -> LastWrite | None:
    """Return the note of a node or of one of its inputs, under any of its names."""
    moved = Moves(asker).moved.get(key)
    names = map(variable_name, (key, *(moved.earlier_keys if moved else ())))
    own, *earlier = (parse_last_write(api.read_variable(name)) for name in names)
    return latest_write(moved.timing, own, earlier) if moved else own


def last_write(asker: Node, key: TaskKey) -> LastWrite | None:
    """Without a note, as just after an upgrade, take the node's newest success."""
    if noted := noted_write(asker, key):
        return noted
    if moved := Moves(asker).moved.get(key):
        # Under today's name, a success that has left no note was only carried over.
        return latest_write(moved.timing, None, map(_newest_success, moved.earlier_keys))
    return _newest_success(key)


def _newest_success(key: TaskKey) -> LastWrite | None:
    newest = api.newest_success(key[0], key[1] or "")
    # A manual run's date need not be a scheduled time.
    if newest is None or fire_time(newest.run_id) is None:
        return None
    return LastWrite(newest.run_time, newest.run_id, newest.start or newest.run_time)


def note_write(node: Node, context: Context) -> None:
    """Call this in the node's turn, before it writes anything."""
    if notes_last_write(node):
        run_time, run_id = own_run_time(node, context), context["dag_run"].run_id
        _store(node.key, LastWrite(run_time, run_id, now(), _written(node, context)))
    moved = {each.moved for each in node.writes}
    for each in node.whole_inputs:
        if each.table in moved and (last := last_write(node, each.key)):
            tables = tuple(sorted({*last.moved, *moved} - {""}))
            _store(each.key, structs.replace(last, moved=tables))


def note_if_written(node: Node, context: Context, *, wrote: bool) -> None:
    """Call this after the work. Of two instances that start together, one note may be lost."""
    if not (unrepeatable(node) and node.timing.schedule):
        return
    was_checked = api.read_xcom(api.own_task(context["ti"]), RECORD_KEY) is not None
    if was_checked and (noted := noted_write(node, node.key)):
        change = with_time if wrote else without_time
        spans = change(noted.written, scheduled_time(node, context), node.timing.schedule)
        if spans != noted.written:
            _store(node.key, structs.replace(noted, written=spans))


def _written(node: Node, context: Context) -> Spans:
    if not (unrepeatable(node) and node.timing.schedule):
        return ()
    at, noted = scheduled_time(node, context), noted_write(node, node.key)
    return with_time(noted.written if noted else (), at, node.timing.schedule)


def _store(key: TaskKey, write: LastWrite) -> None:
    description = f"What {full_name(key)} has written. airflow-dwdeps keeps it."
    api.write_variable(variable_name(key), json.dumps(write.to_json()), description)


def own_run_time(node: Node, context: Context) -> datetime:
    return node.timing.run_time(scheduled_time(node, context))
