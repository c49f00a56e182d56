"""Note which instances of a node have written. `whole_inputs.py` has the readers' side."""

from __future__ import annotations

import json
from datetime import datetime
from typing import TYPE_CHECKING

from msgspec import structs

from airflow_dwdeps.model.instances import TaskKey
from airflow_dwdeps.model.names import full_name
from airflow_dwdeps.model.repeats import is_within, unrepeatable, with_time, without_time
from airflow_dwdeps.model.run_ids import fire_time
from airflow_dwdeps.model.turns import always_runs_alone
from airflow_dwdeps.model.whole_tables import (
    LastWrite,
    latest_write,
    notes_last_write,
    parse_last_write,
    variable_name,
)
from airflow_dwdeps.runtime.moves import moved_tasks
from airflow_dwdeps.runtime.other_runs import OtherRuns
from airflow_dwdeps.runtime.rendering import scheduled_time
from airflow_dwdeps.waiting import execution_api as api
from airflow_dwdeps.waiting.attempt import now

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_dwdeps.model.project import Node


def noted_write(asker: Node, key: TaskKey) -> LastWrite | None:
    """Return the note of a node or of one of its inputs, under any of its names."""
    moved = moved_tasks(asker).get(key)
    names = map(variable_name, (key, *(moved.earlier_keys if moved else ())))
    own, *earlier = (parse_last_write(api.read_variable(name)) for name in names)
    return latest_write(moved.timing, own, earlier) if moved else own


def last_write(asker: Node, key: TaskKey) -> LastWrite | None:
    return noted_write(asker, key) or unnoted_write(asker, key)


def unnoted_write(asker: Node, key: TaskKey) -> LastWrite | None:
    """Without a note, as just after an upgrade, take the node's newest success."""
    if moved := moved_tasks(asker).get(key):
        # Under today's name, a success that has left no note was only carried over.
        return latest_write(moved.timing, None, map(_newest_success, moved.earlier_keys))
    return _newest_success(key)


def _newest_success(key: TaskKey) -> LastWrite | None:
    newest = api.newest_success(key[0], key[1] or "")
    # A manual run's date need not be a scheduled time.
    if newest is None or fire_time(newest.run_id) is None:
        return None
    return LastWrite(newest.run_time, newest.run_id, newest.start or newest.run_time)


def note_write(others: OtherRuns) -> None:
    """Call this in the node's turn, once its record is stored, and before it writes anything."""
    node, context = others.node, others.context
    if notes_last_write(node):
        write = LastWrite(own_run_time(node, context), context["dag_run"].run_id, now())
        _store_with_instances(others, write, wrote=True)
    moved = {each.moved for each in node.writes}
    for each in node.whole_inputs:
        if each.table in moved and (last := last_write(node, each.key)):
            tables = tuple(sorted({*last.moved, *moved} - {""}))
            _store(each.key, structs.replace(last, moved=tables))


def note_nothing_written(node: Node, context: Context) -> None:
    """Call this once its record says so."""
    if unrepeatable(node) and (noted := noted_write(node, node.key)):
        _store_with_instances(OtherRuns(node, context), noted, wrote=False)


def _store_with_instances(others: OtherRuns, write: LastWrite, *, wrote: bool) -> None:
    """Store a node's note. If it cannot run twice, that lists the instances which have written.

    Appends may run side by side, and Airflow has no lock for a Variable, so one can undo another's
    note. But each stores its record first. So whoever stores last finds all the others afterwards.
    """
    node, schedule = others.node, others.node.timing.schedule
    if not (unrepeatable(node) and schedule):
        return _store(node.key, write)
    if is_shared := not always_runs_alone(node):
        others.watch()
    own, rivals = {scheduled_time(node, others.context): wrote}, dict[datetime, bool]()
    while True:
        noted = noted_write(node, node.key)
        spans = noted.written if noted else ()
        for at, has_written in (rivals | own).items():
            spans = (with_time if has_written else without_time)(spans, at, schedule)
        _store(node.key, structs.replace(write, written=spans))
        rivals = others.written_meanwhile() if is_shared else {}
        if all(is_within(spans, at) == has_written for at, has_written in rivals.items()):
            return None


def _store(key: TaskKey, write: LastWrite) -> None:
    description = f"What {full_name(key)} has written. airflow-dwdeps keeps it."
    api.write_variable(variable_name(key), json.dumps(write.to_json()), description)


def own_run_time(node: Node, context: Context) -> datetime:
    return node.timing.run_time(scheduled_time(node, context))
