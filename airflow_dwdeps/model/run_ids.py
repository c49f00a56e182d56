"""Which run of a DAG stands for a scheduled time."""

from __future__ import annotations

import re
from collections.abc import Collection
from datetime import datetime, timezone
from functools import lru_cache

_TIMED_KINDS = ("scheduled", "backfill")
# Such a run has no logical date, and an id that ends in its partition's key and random letters.
PARTITIONED = "its schedule is a CronPartitionTimetable, whose runs cannot be found by their time"
PARTITIONED_FIX = "Give that DAG a plain cron schedule, or wait for its table under `external`."


def timed_run_ids(at: datetime) -> list[str]:
    """Return the ids that a scheduled and a backfilled run have when they fire `at`."""
    return [f"{kind}__{at.astimezone(timezone.utc).isoformat()}" for kind in _TIMED_KINDS]


@lru_cache(maxsize=16384)
def fire_time(run_id: str) -> datetime | None:
    """Return the time in the id of a scheduled or backfilled run, and None for other runs."""
    kind, _, text = run_id.partition("__")
    if kind not in _TIMED_KINDS:
        return None
    try:
        at = datetime.fromisoformat(text)
    except ValueError:
        return None
    return at.astimezone(timezone.utc) if at.tzinfo else None


def is_partition_run(run_id: str) -> bool:
    """Tell whether a `CronPartitionTimetable` made the id.

    >>> is_partition_run("scheduled__2025-03-10T01:00:00+00:00__2025-03-10T01:00:00__x7Ab3kQz")
    True
    """
    return (
        re.fullmatch(r"(scheduled|backfill)__[\d-]+T[\d:+]+__.+__[A-Za-z0-9]{8}", run_id)
        is not None
    )


def pick_run(at: datetime, dated: str | None, existing: Collection[str]) -> str | None:
    """Choose the run for `at`, given the run with that logical date and other known run ids.

    Under a data-interval timetable the run with that logical date fires a period later, as
    its id shows. A manual run with the date wins over a scheduled one, being the repair.
    """
    if dated is not None and fire_time(dated) in (None, at.astimezone(timezone.utc)):
        return dated
    return next((run_id for run_id in timed_run_ids(at) if run_id in existing), None)
