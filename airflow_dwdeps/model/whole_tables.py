"""The rules for a table that holds only the instance which wrote it last, such as a staging table.

Its writer notes each start in an Airflow Variable. Unlike an XCom, that outlasts every Clear.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

import msgspec

from airflow_dwdeps.model.hops import Hop
from airflow_dwdeps.model.instances import Instance, TaskKey
from airflow_dwdeps.model.moves import run_time_after_move
from airflow_dwdeps.model.node import NodeSpec, WholeInput
from airflow_dwdeps.model.records import Record
from airflow_dwdeps.model.repeats import Spans, unrepeatable
from airflow_dwdeps.model.slices import WriteKind
from airflow_dwdeps.model.stored import Stored
from airflow_dwdeps.model.timing import Timing
from airflow_dwdeps.schedule.matching import Rule

VARIABLE_PREFIX = "dwdeps_last_write_"
# How long an older instance waits for the readers of a newer one to start. They may in turn be
# waiting for something that needs the older one.
WAIT_AGAINST_TIME = timedelta(minutes=10)


class LastWrite(Stored, frozen=True, omit_defaults=True):
    """The instance of a node that began to write last. Later versions must go on reading it."""

    # The time of the run that stands for the instance.
    run_time: datetime
    # The run of the try, which may be a manual one.
    run_id: str
    started_at: datetime
    # If the node cannot run an instance twice: all of its instances that may have written.
    written: Spans = ()
    # Its tables that a reader has since renamed or swapped.
    moved: tuple[str, ...] = ()


class WholeReader(NamedTuple):
    """A node that reads a dated whole table, as that table's writer knows it."""

    table: str
    dag_id: str
    task_id: str
    # The modes that choose the writer's instances. None stands for the one in the same run.
    rules: tuple[Rule | None, ...]
    timing: Timing
    # Seconds.
    timeout: float


@lru_cache(maxsize=65536)
def variable_name(key: TaskKey) -> str:
    """Ids may be too long for a name, or hold a word for which Airflow hides the value."""
    return f"{VARIABLE_PREFIX}{sha256(repr(key).encode()).hexdigest()[:16]}"


def parse_last_write(stored: str | None) -> LastWrite | None:
    """A Variable that someone has spoilt counts as none."""
    try:
        return msgspec.json.decode(stored or "", type=LastWrite)
    except msgspec.DecodeError:
        return None


def latest_write(
    timing: Timing, own: LastWrite | None, earlier: Iterable[LastWrite | None]
) -> LastWrite | None:
    """Choose among a moved node's own note, and those under its earlier names."""

    def today(at: datetime) -> datetime:
        run_time = run_time_after_move(timing, at)
        return timing.scheduled_time(run_time) if run_time else at

    moved = (
        msgspec.structs.replace(
            each,
            run_time=timing.run_time(today(each.run_time)),
            written=tuple((today(first), today(last)) for first, last in each.written),
        )
        for each in filter(None, earlier)
    )
    return max(filter(None, [own, *moved]), key=lambda each: each.started_at, default=None)


def dated_whole_tables(node: NodeSpec) -> list[str]:
    return [each.table for each in node.writes if each.is_dated_whole]


def notes_last_write(node: NodeSpec) -> bool:
    return bool(dated_whole_tables(node)) or bool(unrepeatable(node))


def leaves_nothing_lasting(node: NodeSpec) -> bool:
    """Tell whether a later success does away with all that an instance wrote, or failed to."""
    writes = [node.write_of(each.name) for each in node.outputs if each.is_table]
    writes = [each for each in writes if not each.is_log]
    return bool(writes) and all(
        each.kind is WriteKind.WHOLE or (each.kind is WriteKind.MERGE and not each.is_dated)
        for each in writes
    )


def any_later_success_serves(node: NodeSpec) -> bool:
    """Tell whether all of its instances write the same, as with the copy of a dimension."""
    is_dated = any(each.is_dated and not each.is_log for each in node.writes)
    # Each instance has a result, and a choice, of its own.
    is_own = node.control.has_result or node.control.decides
    return not (is_dated or is_own) and leaves_nothing_lasting(node)


def readers_on_their_way(
    readers: Iterable[WholeReader], writer: Timing, held: datetime, *, sequential: bool = False
) -> Iterator[tuple[WholeReader, Instance]]:
    """Yield the instances that the writer lets read its instance `held` before it goes on.

    It does not wait for one that is scheduled after its own next time.
    """
    if writer.schedule is None:
        return
    next_time = writer.schedule.after(held)
    for reader in readers:
        hops = [Hop(rule, writer, reader.timing, sequential) for rule in reader.rules]
        for at in sorted({at for hop in hops for at in hop.readers(held)}):
            chosen = (time for hop in hops for time in hop.select(at).instances)
            if at <= next_time and max(chosen) == held:
                yield reader, Instance(reader.dag_id, reader.task_id, at)


def patience(reader: WholeReader, held: datetime, own: datetime) -> timedelta:
    """Return how long the writer's instance `own` waits for a reader of `held` to end."""
    timeout = timedelta(seconds=reader.timeout)
    return timeout if own > held else min(timeout, WAIT_AGAINST_TIME)


def overwritten_inputs(
    node: NodeSpec,
    record: Record,
    run_time: datetime,
    last_write: Callable[[TaskKey], LastWrite | None],
) -> Iterator[tuple[WholeInput, datetime, LastWrite]]:
    """Yield each table that does not hold what the record's try chose, or was written since.

    With it come the run time of the instance that was chosen, and what the table holds.
    `run_time` is the reader's own. An input that an override has waived does not count.
    """
    for each in node.whole_inputs:
        if any((e.dag_id, e.task_id) == each.key for e in record.without):
            continue
        seen = (e for e in record.inputs if (e.dag_id, e.task_id) == each.key)
        chosen = max((e.run_time or run_time for e in seen), default=None)
        last = last_write(each.key) if chosen else None
        if chosen and last and (last.run_time != chosen or last.started_at > record.checked_at):
            yield each, chosen, last
