"""DAG files that can no longer be imported.

Airflow marks their DAGs as it marks deleted ones, so these have no statuses. One file usually holds
a whole project, which would otherwise stop without a word.
"""

from __future__ import annotations

from collections import defaultdict
from datetime import datetime, timedelta
from typing import NamedTuple

from airflow_dwdeps.operations.context import RequestContext
from airflow_dwdeps.operations.diagnosis.causes import Cause
from airflow_dwdeps.operations.diagnosis.scheduling_causes import unscheduled
from airflow_dwdeps.operations.status.scope import has_node_or_check

# A DAG that was last parsed this long before the rest of its file had been removed from it.
_ONE_PARSE = timedelta(minutes=10)


class BrokenFile(NamedTuple):
    # It names the first of the DAGs.
    cause: Cause
    dag_ids: list[str]
    # When the file was last imported.
    since: datetime


def broken_files(context: RequestContext, *, with_paused: bool = False) -> list[BrokenFile]:
    """Return the files that held a node or a check, with their DAGs that the viewer may read."""
    index = context.index
    by_file: defaultdict[int, dict[str, datetime]] = defaultdict(dict)
    for dag_id, flags in index.flags.items():
        # The flag stays on a DAG that has since been deleted, but the error does not.
        if not (flags.has_import_errors and flags.import_error):
            continue
        if (with_paused or not flags.is_paused) and has_node_or_check(context.visible.dag(dag_id)):
            by_file[flags.import_error][dag_id] = flags.last_parsed or context.now
    found = []
    for parsed in by_file.values():
        since = max(parsed.values())
        dag_ids = sorted(dag_id for dag_id, at in parsed.items() if since - at < _ONE_PARSE)
        if cause := unscheduled(index.dag(dag_ids[0]), index.flags[dag_ids[0]], None):
            found.append(BrokenFile(cause, dag_ids, since))
    return found
