"""Recognise an import of the DAG file that only serves callbacks.

Before 3.4, Airflow queues a callback for each wait that ends in the triggerer, even if it has
none. The DAG processor then imports the whole file, stores nothing, and looks only at the DAGs that
the callbacks name. Airflow does not tell the file, so this reads it from the processor's call.
"""

from __future__ import annotations

import sys
from types import FrameType
from typing import Any

from airflow_dwdeps.model.project import WAIT_SUFFIX

# The module and the function that import a DAG file.
_PARSING = "airflow.dag_processing.processor", "_parse_file"


def dags_for_callbacks() -> list[str] | None:
    """Return the ids of the DAGs that this import needs, or None if it may need all."""
    frame: FrameType | None = sys._getframe()
    while frame and (frame.f_globals.get("__name__"), frame.f_code.co_name) != _PARSING:
        frame = frame.f_back
    try:
        requests = frame.f_locals["msg"].callback_requests if frame else None
        return sorted({_dag_id(each) for each in requests} - {""}) if requests else None
    except (AttributeError, KeyError):
        # Another version of Airflow. Building all DAGs is slower, but always right.
        return None


def _dag_id(request: Any) -> str:
    """Return '' for the success of a wait. One with a callback of its own ends on a worker."""
    if not hasattr(request, "ti"):
        return str(request.dag_id)
    has_succeeded = getattr(request, "task_callback_type", None) == "success"
    return "" if has_succeeded and request.ti.task_id.endswith(WAIT_SUFFIX) else request.ti.dag_id
