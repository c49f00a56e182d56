"""What a node's task does beyond its operator: fill in parameters, and check its inputs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any

from airflow.sdk import BaseOperator, Context

from airflow_dwdeps.engines.values import Values
from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.model.project import WAIT_SUFFIX
from airflow_dwdeps.model.records import RESULT_KEY
from airflow_dwdeps.model.scheduled_time import describe_time
from airflow_dwdeps.runtime.environments import refuse_other_environment, with_redirecting
from airflow_dwdeps.runtime.node_context import RESUME_METHOD, NodeContext
from airflow_dwdeps.runtime.rendering import keep_commands_as_text, render_task, scheduled_time
from airflow_dwdeps.runtime.run_modes import stop_if_not_to_run, will_run
from airflow_dwdeps.runtime.sql_operators import with_sending
from airflow_dwdeps.waiting.attempt import WaitAttempt

if TYPE_CHECKING:
    from airflow_dwdeps.runtime.other_runs import OtherRuns
    from airflow_dwdeps.runtime.passes import Passes


@cache
def as_node(operator: type[BaseOperator]) -> Any:
    """Return a subclass that Airflow shows under the operator's own name."""

    class NodeTask(with_redirecting(with_sending(operator))):  # type: ignore[misc]
        dwdeps: NodeContext
        _is_rendering_put_off = False
        _is_audited = False

        @property
        def inherits_from_empty_operator(self) -> bool:
            # Airflow never executes an empty task, so it would skip the last check.
            is_empty = bool(super().inherits_from_empty_operator)
            return is_empty and not self.dwdeps.node.needs_last_check

        def resolve_template_files(self) -> None:
            keep_commands_as_text(self)
            super().resolve_template_files()

        def render_template_fields(self, context: Context, jinja_env: Any = None) -> None:
            # A template that fails must not fail a node that is not to run anyway.
            self._is_rendering_put_off = not will_run(self.dwdeps, context)
            try:
                if not self._is_rendering_put_off:
                    self.render_to_run(context, jinja_env)
            except Exception:
                from airflow_dwdeps.runtime.repeats import after_failed_render

                after_failed_render(self.dwdeps.node, context)
                raise

        def render_to_run(self, context: Context, jinja_env: Any = None) -> None:
            render_task(self, operator, context, super().render_template_fields, jinja_env)

        def execute(self, context: Context, *args: Any, **kwargs: Any) -> Any:
            from airflow_dwdeps.runtime.moves import carry_over
            from airflow_dwdeps.runtime.other_runs import OtherRuns
            from airflow_dwdeps.runtime.repeats import note_items

            others = OtherRuns(self.dwdeps.node, context)
            if carry_over(self, self.dwdeps.node, context, others.moves):
                return None
            # An operator that defers may resume here, with its event.
            if "event" in kwargs:
                with _at_work(self, context):
                    return super().execute(context, *args, **kwargs)
            values = _before_running(self, others, kwargs.pop("waited", None))
            if values is None:
                return None
            if self._is_rendering_put_off:
                # Its hold has ended since, at midnight, or it is not dry after all.
                self.render_to_run(context)
            with _at_work(self, context):
                execute = partial(super().execute, context, *args, **kwargs)
                returned = self.passes.run(execute, context, values, partial(note_items, others))
                _store_result(self, context)
                return returned

        @cached_property
        def passes(self) -> Passes:
            from airflow_dwdeps.runtime.passes import Passes

            return Passes(self)

        def on_kill(self) -> None:
            self.passes.is_stopped = True
            super().on_kill()

        def skip_all_except(self, ti: Any, branch_task_ids: Any) -> Any:
            # A branch operator would skip the wait in front of the very node that it chose.
            is_one = isinstance(branch_task_ids, str)
            chosen = [branch_task_ids] if is_one else list(branch_task_ids or ())
            waits = {f"{name}{WAIT_SUFFIX}" for name in chosen} & self.downstream_task_ids
            return super().skip_all_except(ti, [*chosen, *sorted(waits)])

        def resume_execution(self, next_method: str, next_kwargs: Any, context: Context) -> Any:
            # A sensor's `soft_fail` would turn a hold or a missing input into a skip.
            if next_method == RESUME_METHOD:
                return BaseOperator.resume_execution(self, next_method, next_kwargs, context)
            with _at_work(self, context):
                return operator.resume_execution(self, next_method, next_kwargs, context)

        def resume_after_waiting(self, context: Context, event: dict[str, Any]) -> Any:
            return self.execute(context, waited=event)

    NodeTask.__name__ = NodeTask.__qualname__ = operator.__name__
    NodeTask.__module__ = operator.__module__
    return NodeTask


@contextmanager
def _at_work(task: Any, context: Context) -> Iterator[None]:
    """Record what only the end of the operator's work can tell."""
    from airflow_dwdeps.runtime.manual_runs import announce_success_if_manual
    from airflow_dwdeps.runtime.repeats import after_failure
    from airflow_dwdeps.runtime.whole_inputs import note_if_overwritten

    try:
        yield
    except DwdepsError as error:
        after_failure(task, task.dwdeps.node, context, error)
        raise
    note_if_overwritten(task, task.dwdeps.node, context)
    # An operator that resumes in `execute` comes by here twice.
    if (task.dwdeps.node.audits or task.dwdeps.node.sync) and not task._is_audited:
        from airflow_dwdeps.runtime.audits import audit_rows

        task._is_audited = True
        audit_rows(task, context)
    announce_success_if_manual(task.dwdeps.node, context)


def _store_result(task: Any, context: Context) -> None:
    from airflow_dwdeps.waiting import execution_api as api

    if task.dwdeps.node.control.has_result:
        stored = {"version": 1, "rows": task.passes.result}
        api.write_xcom(api.own_task(context["ti"]), RESULT_KEY, stored)


def _before_running(task: Any, others: OtherRuns, waited: dict[str, Any] | None) -> Values | None:
    from airflow_dwdeps.runtime.last_check import check_inputs_again

    node, context = task.dwdeps.node, others.context
    stop_if_not_to_run(task, task.dwdeps, context)
    if not node.kind.is_sensor:
        refuse_other_environment(task.dwdeps.workflow, context)
        at = scheduled_time(node, context)
        line, warning = describe_time(context["dag_run"], at, node.timing)
        task.log.info("%s", line)
        if warning and node.timing.schedule:
            task.log.warning("%s", warning)
    return check_inputs_again(
        task, task.dwdeps, others, WaitAttempt.from_json(waited) if waited else None
    )
