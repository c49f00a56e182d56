"""What a wait works out and logs as its try begins, on a worker and in the triggerer alike."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from airflow_dwdeps.model.instances import Choice, rows_of
from airflow_dwdeps.model.results import Row, time_row
from airflow_dwdeps.model.scheduled_time import describe_time
from airflow_dwdeps.model.timing import Timing


def log_scheduled_time(log: Any, run: Any, at: datetime, timing: Timing) -> None:
    line, warning = describe_time(run, at, timing)
    log.info("%s", line)
    if warning:
        log.warning("%s", warning)


def input_rows(timing: Timing, choices: Sequence[Choice], at: datetime, log: Any) -> list[Row]:
    """Return the rows for a node's own time and for the chosen instances, and log the choice."""
    rows = rows_of(choices)
    for link, selection in choices:
        log.info("%s: %s", link.name, selection.reason)
        if selection.dropped:
            log.info(
                "%s: dropped %d instance(s) from before its start_date, the last at %s.",
                link.name,
                len(selection.dropped),
                max(selection.dropped).isoformat(),
            )
    return [time_row(at), *rows] if timing.has_own_time else rows
