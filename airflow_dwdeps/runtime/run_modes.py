"""Keep an instance from running if it is dry, on hold, or outside its node's own dates."""

from __future__ import annotations

from datetime import datetime, timezone
from typing import Any

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowSkipException

from airflow_dwdeps.model.project import Node
from airflow_dwdeps.model.run_conf import RunConf
from airflow_dwdeps.model.run_setting import RunMode, tasks_that_ran
from airflow_dwdeps.runtime.node_context import NodeContext
from airflow_dwdeps.runtime.rendering import scheduled_time
from airflow_dwdeps.schedule.zones import show, zone


def mode_of(node_context: NodeContext, context: Context) -> RunMode:
    """Return what the node does in this run.

    A hold stops every instance up to its `until`, also one that is caught up on later. Once that
    day is over, a held instance runs when a person clears it or a plan asks for it. An instance
    that has really run is never dry, or a correction would leave its old rows in place. The
    last check also looks for such a try in other runs.
    """
    node = node_context.node
    if node.run.mode is RunMode.NORMAL:
        return RunMode.NORMAL
    at, zone_name = scheduled_time(node, context), node.timing.timezone
    mode = node.run.mode_at(at, zone_name)
    if mode is RunMode.DRY and has_run_before(node, context):
        return RunMode.NORMAL
    if mode is not RunMode.HOLD or node.run.stops_reruns(at, zone_name, datetime.now(timezone.utc)):
        return mode
    return RunMode.NORMAL if _is_asked_for(node_context, context) else mode


def has_run_before(node: Node, context: Context) -> bool:
    run: Any = context["dag_run"]
    return context["ti"].try_number > 1 and node.name in tasks_that_ran(run.run_id, run.conf)


def _is_asked_for(node_context: NodeContext, context: Context) -> bool:
    """Tell whether a person has cleared the task, or a plan has chosen it."""
    run: Any = context["dag_run"]
    parents = (node_context.workflow.nodes[name] for name in node_context.node.parents)
    return (
        context["ti"].try_number > 1
        or bool(run.clear_number)
        or node_context.node.name in RunConf.of(run.run_id, run.conf).planned
        # A node behind a held parent never had a first try. It starts only once someone has
        # made that parent run.
        or any(p.run.holds(scheduled_time(p, context), p.timing.timezone) for p in parents)
    )


def will_run(node_context: NodeContext, context: Context) -> bool:
    at = scheduled_time(node_context.node, context)
    return (
        not node_context.node.timing.is_outside_dates(at)
        and mode_of(node_context, context) is RunMode.NORMAL
    )


def skip_outside_dates(node: Node, context: Context) -> None:
    """Skip the task in a run that holds no instance of the node, so that the run can succeed.

    No input chooses such an instance: a reader that would need it fails at once, and says why.
    """
    at = scheduled_time(node, context)
    if node.timing.is_outside_dates(at):
        raise AirflowSkipException(
            f"{node.id} has no instance at {show(at, zone(node.timing.timezone))}, which lies "
            "outside its start_date and end_date."
        )


def stop_if_not_to_run(task: BaseOperator, node_context: NodeContext, context: Context) -> None:
    """End a node's task if it is outside its dates or on hold."""
    from airflow_dwdeps.waiting.holds import stop_for_hold

    node = node_context.node
    skip_outside_dates(node, context)
    if mode_of(node_context, context) is RunMode.HOLD:
        at = show(scheduled_time(node, context), zone(node.timing.timezone))
        stop_for_hold(task, context, f"{node.id} at {at} is {node.run}", node.run.sentence)
