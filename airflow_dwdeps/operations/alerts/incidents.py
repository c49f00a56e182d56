"""What is worth an alert in a running Airflow now, and whose `alerts` setting applies to it."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from functools import cached_property, partial

from airflow_dwdeps.model.alert_setting import AlertSetting
from airflow_dwdeps.model.instances import Instance, TaskKey
from airflow_dwdeps.operations.alerts import messages
from airflow_dwdeps.operations.alerts.ledger import Incident
from airflow_dwdeps.operations.alerts.messages import Json
from airflow_dwdeps.operations.alerts.problems import Problem, problems
from airflow_dwdeps.operations.context import RequestContext
from airflow_dwdeps.operations.diagnosis.causes import Cause
from airflow_dwdeps.operations.promises.forecast import PromiseState
from airflow_dwdeps.operations.promises.outlook import Outlook, PromisedInstance
from airflow_dwdeps.operations.state.dag_summary import Task
from airflow_dwdeps.operations.status.broken_files import broken_files
from airflow_dwdeps.operations.status.report import statuses
from airflow_dwdeps.operations.status.rule import ON_ITS_WAY

# No alert is sent for a deadline that is older than this, as when a new DAG catches up.
_NEWS_FOR = timedelta(days=1)
_OVER = "It no longer needs a person."


def settings_in_use(context: RequestContext) -> list[AlertSetting]:
    """Return each node's setting, also from a file that can no longer be imported."""
    broken = (dag_id for each in broken_files(context) for dag_id in each.dag_ids)
    dags = [*context.index.current_dags(), *map(context.index.dag, broken)]
    return _settings(task for dag in dags for task in dag.tasks.values())


class Incidents:
    def __init__(self, context: RequestContext) -> None:
        self._context = context
        self._report = statuses(context)
        self._outlook = Outlook(context)
        self._broken = broken_files(context)

    def __iter__(self) -> Iterator[Incident]:
        yield from self._causes()
        for promised in self._outlook.instances:
            if setting := self._setting_of(*promised.instance.key):
                yield self._promise(promised, setting)

    def ending_of(self, alert: Json) -> str | None:
        """Say how an alert ended whose incident is gone, in the way that `Ledger.update` asks."""
        if any(alert["dag_id"] in each.dag_ids for each in self._broken):
            # Nothing is known of its DAG until the file can be imported again.
            return None
        if alert["kind"] != "cause":
            # It has only left the window, or its promise was removed. That is not a recovery.
            return ""
        if not (alert["task_id"] and alert["last_scheduled"]):
            return _OVER
        dag, at = self._context.index.dag(alert["dag_id"]), alert["last_scheduled"]
        task_id = dag.task(alert["task_id"]).stands_for
        found = self._report.get(Instance(dag.dag_id, task_id, datetime.fromisoformat(at)))
        if found is None:
            return _OVER
        if found.dismissal:
            return f"{found.dismissal.by} has dismissed it: {found.dismissal.reason}"
        # If it is on its way, someone has cleared it, and it may fail again.
        is_open = found.status in ON_ITS_WAY
        return None if is_open else f"{dag.name_of(task_id)} is {found.status.value}."

    def setting_for(self, alert: Json) -> AlertSetting | None:
        """Return today's setting for a message that was made earlier."""
        place = alert["dag_id"], alert["task_id"]
        has_nodes = any(t.node for t in self._context.index.dag(place[0] or "").tasks.values())
        return self._nearest_setting(place if has_nodes else (None, None), ())

    def _causes(self) -> Iterator[Incident]:
        at_stake: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for promised in self._outlook.instances:
            for cause in self._outlook.causes(promised):
                name = self._name(promised.instance.key)
                at_stake[_key(cause)][f"{name} by {promised.promise}"] = None
        for cause, problem in problems(self._context, self._report).items():
            place = cause.at_fault or (cause.dag_id, cause.task_id)
            if setting := self._nearest_setting(place, problem.affected):
                due = (problem.since or self._context.now) + timedelta(seconds=setting.after)
                describe = partial(self._describe, cause, problem, list(at_stake[_key(cause)]))
                yield Incident(_key(cause), setting, due, describe, is_old=problem.is_old)

    def _describe(self, cause: Cause, problem: Problem, promises: list[str]) -> Json:
        holds_up = sorted(set(map(self._name, problem.affected - {(cause.dag_id, cause.task_id)})))
        return messages.about_cause(self._report.cause_json(cause), holds_up, promises)

    def _promise(self, promised: PromisedInstance, setting: AlertSetting) -> Incident:
        instance, ending = promised.instance, None
        if promised.ready_at:
            timely = "in time" if promised.state is PromiseState.MET else "late"
            ending = f"{self._outlook.explanation(promised).rstrip('.')}, {timely}."
        return Incident(
            json.dumps(["promise", *instance.key, instance.scheduled.isoformat()]),
            setting,
            self._promise_due(promised, setting),
            lambda: messages.about_promise(self._outlook.to_json(promised)),
            ending,
        )

    def _promise_due(self, promised: PromisedInstance, setting: AlertSetting) -> datetime | None:
        now = self._context.now
        if not self._is_news(promised) or self._is_planned(promised.instance):
            return None
        if promised.instance.scheduled <= now:
            return now
        if promised.instance.key in self._in_trouble:
            # The message about its earlier instance says it all.
            return None
        if stuck := self._outlook.stuck_at(promised):
            # A DAG that is paused for a moment in the afternoon puts nothing at risk.
            return now if stuck.scheduled <= now else now + timedelta(seconds=setting.after)
        # Until something on its path is due, it is no worse off than on any other day.
        has_begun = any(each.scheduled <= now for each in self._outlook.path(promised))
        return now if has_begun else None

    def _is_news(self, promised: PromisedInstance) -> bool:
        is_bad = promised.state in (PromiseState.AT_RISK, PromiseState.LATE)
        is_recent = promised.deadline > self._context.now - _NEWS_FOR
        return is_bad and is_recent and not promised.is_backfill

    def _is_planned(self, instance: Instance) -> bool:
        """Tell whether a plan runs it. A backfill also uses runs that exist."""
        run, _ = self._context.history.find(self._context.index.address_of(instance))
        return run is not None and instance.task_id in run.conf.planned

    @cached_property
    def _in_trouble(self) -> set[TaskKey]:
        """The promised nodes of which an instance is due, is not ready, and is worth an alert."""
        return {
            each.instance.key
            for each in self._outlook.instances
            if each.instance.scheduled <= self._context.now
            if not each.ready_at and self._is_news(each)
        }

    def _nearest_setting(
        self, place: tuple[str | None, str | None], affected: Iterable[TaskKey]
    ) -> AlertSetting | None:
        """Take the setting of the cause's node, or else of its DAG, or else of what it holds up."""
        index, (dag_id, task_id) = self._context.index, place
        dag = index.dag(dag_id or "")
        if task_id and dag.task(dag.task(task_id).stands_for).node:
            return self._setting_of(dag.dag_id, task_id)
        if any(task.node for task in dag.tasks.values()):
            return _most_common(_settings(dag.tasks.values()))
        held_up = (index.dag(key[0]).task(key[1] or "") for key in sorted(affected, key=str))
        found = _most_common(_settings(held_up))
        return found or (None if dag_id else _most_common(settings_in_use(self._context)))

    def _setting_of(self, dag_id: str, task_id: str | None) -> AlertSetting | None:
        dag = self._context.index.dag(dag_id)
        node = dag.task(dag.task(task_id or "").stands_for).node
        return node.alerts if node else None

    def _name(self, key: TaskKey) -> str:
        return self._context.index.dag(key[0]).name_of(key[1])


def _key(cause: Cause) -> str:
    """The words of a task's cause may change while it stays the same problem."""
    place = [cause.dag_id, cause.task_id, cause.run_id]
    return json.dumps([cause.kind.value, *place, None if cause.task_id else cause.summary])


def _settings(tasks: Iterable[Task]) -> list[AlertSetting]:
    return [task.node.alerts for task in tasks if task.node and task.node.alerts]


def _most_common(settings: list[AlertSetting]) -> AlertSetting | None:
    counts = Counter(map(repr, settings))
    return max(settings, key=lambda each: counts[repr(each)], default=None)
