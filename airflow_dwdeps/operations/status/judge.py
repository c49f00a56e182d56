"""Apply the rules to the instances of one question, reading no more than they need."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime

from airflow_dwdeps.model.instances import Instance, TaskKey
from airflow_dwdeps.model.states import MISSING
from airflow_dwdeps.operations.context import RequestContext
from airflow_dwdeps.operations.diagnosis.blockers import ObstacleFinder
from airflow_dwdeps.operations.state.dag_index import Address
from airflow_dwdeps.operations.status import rule
from airflow_dwdeps.operations.status.dismissed import Dismissed
from airflow_dwdeps.operations.status.expected import Expectations
from airflow_dwdeps.operations.status.explanation import Explanation
from airflow_dwdeps.operations.status.freshness import Freshness
from airflow_dwdeps.operations.status.inputs import InputFinder
from airflow_dwdeps.operations.status.rule import InstanceStatus, Reason, Status
from airflow_dwdeps.operations.status.search import Search
from airflow_dwdeps.operations.status.window import Window, instances_in
from airflow_dwdeps.operations.whole_tables import WholeTables

# Up to this size, reading every instance of the window takes less than a second.
READ_ALL_UP_TO = 10_000
_MAY_BE_SUPERSEDED = rule.PROBLEMS | {Status.HELD}
# For each task, the successes that needed no reading: their run ids by their scheduled times.
Untouched = Mapping[TaskKey, Mapping[datetime, str]]


class Judge:
    def __init__(
        self, context: RequestContext, window: Window, keys: Collection[TaskKey], *, read_all: bool
    ) -> None:
        self._context, self._window, self.keys = context, window, keys
        self._inside = inside = instances_in(context, window, keys)
        self.expected, self.finder = Expectations(context, keys), ObstacleFinder(context)
        self._dismissed = Dismissed(context)
        self._search = search = Search(context, keys, inside, self.expected)
        last = (window.last and inside.last) or context.now
        suspects = search.suspects(last)
        self._whole_tables = tables = WholeTables(context)
        suspects.update(tables.overwritten(keys))
        chosen = suspects | search.readers(suspects)
        if read_all or len(inside) <= READ_ALL_UP_TO:
            chosen.update(inside)
        else:
            chosen.update(search.maybe_outdated)
        self.freshness = Freshness(context, self.expected, self._dismissed, tables, chosen)
        if behind := search.descendants(self.freshness.on_changed_input) - chosen:
            self.freshness = Freshness(
                context, self.expected, self._dismissed, tables, chosen | behind
            )

    def statuses(
        self, *, with_unexpected: bool
    ) -> tuple[Untouched, dict[Instance, InstanceStatus], Explanation]:
        """Return the untouched instances, and the statuses of all others."""
        is_awaited = self.expected.is_due if with_unexpected else self.expected.includes
        history, was_read = self._context.history, self.freshness.inputs
        older = self._older() if self._window == Window() else {}
        untouched, rest = self._split_window()
        others = [
            Instance(address[0], address[1], at)
            for address, at in (rest | older).items()
            if address[1] is not None
            if (address in was_read and history.find(address)[1]) or is_awaited(address)
        ]
        judged, explanation = self.judge(others)
        for instance in (Instance(each[0], each[1], at) for each, at in older.items()):
            found = judged.get(instance)
            if found and not (found.needs_person or found.status in rule.ON_ITS_WAY):
                del judged[instance]
        return untouched, judged, explanation

    def judge(
        self, instances: Collection[Instance]
    ) -> tuple[dict[Instance, InstanceStatus], Explanation]:
        """Return the statuses of instances that `freshness` has read, or that are absent."""
        context, needed = self._context, InputFinder(self._context).needed
        successes, unfinished = {}, {}
        for instance in instances:
            address = context.index.address_of(instance)
            if address in self.freshness.successes:
                successes[instance] = self.freshness.successes[address]
            else:
                unfinished[instance] = address
        context.history.load_instances({n for each in unfinished.values() for n in needed(each)})
        explanation = Explanation(self.finder, successes, unfinished)
        judged = successes | {each: self._unfinished(each, explanation) for each in unfinished}
        self._whole_tables.load_newest(
            e.key for e in judged if judged[e].status in _MAY_BE_SUPERSEDED
        )
        for instance, found in judged.items():
            if found.status is not Status.FRESH:
                address = context.index.address_of(instance)
                is_expected = self.expected.includes(address)
                if found.status in _MAY_BE_SUPERSEDED:
                    found.is_superseded = self._whole_tables.is_superseded(address, found.because)
                causes = explanation.main_causes(instance)
                found.needs_person = rule.needs_person(found, causes, is_expected=is_expected)
        return judged, explanation

    def _split_window(self) -> tuple[Untouched, dict[Address, datetime]]:
        """Return the untouched instances, and the others with their scheduled times."""
        read = defaultdict(set)
        for dag_id, task_id, run_time in self.freshness.inputs:
            read[dag_id, task_id].add(run_time)
        others: dict[Address, datetime] = {}
        untouched, shared = {}, {}
        for key, times in self._inside.times.items():
            if key[1] is None:
                continue
            presence = self.expected.presence.get(key)
            # Most tasks of a DAG are alike in all of these, and share one answer.
            alike = id(times), presence and presence.first, frozenset(read.get(key, ()))
            if alike not in shared:
                runs = {t: t not in alike[2] and self._search.run_with((*key, t)) for t in times}
                run_ids = {times[t]: run.run_id for t, run in runs.items() if run}
                shared[alike] = run_ids, [t for t, run in runs.items() if not run]
            untouched[key], rest = shared[alike]
            for run_time in rest:
                others[key[0], key[1], run_time] = times[run_time]
        return untouched, others

    def _unfinished(self, instance: Instance, explanation: Explanation) -> InstanceStatus:
        context, address = self._context, self._context.index.address_of(instance)
        run, task = context.history.find(address)
        dag, roots = context.index.dag(instance.dag_id), explanation.causes_of(instance)
        reason = rule.reason_without_success(dag, instance, run, task, roots, context.now)
        if reason is Reason.AT_WORK and address in self.freshness.on_changed_input:
            reason = Reason.OVERTAKEN
        state, run_id = task.state if task else MISSING, run.run_id if run else None
        found = InstanceStatus(reason, state, run_id, task)
        found.dismissal = self._dismissed.standing(address, found)
        if found.status is Status.BLOCKED:
            found.because = explanation.diagnosis.stopped_by(explanation.starts[instance])
        return found

    def _older(self) -> dict[Address, datetime]:
        """Return the instances from before the window that may need a person or be on their way."""
        index, found = self._context.index, {}
        for address in self.freshness.inputs:
            success = self.freshness.successes.get(address)
            if address in self._inside or (success and success.status not in rule.PROBLEMS):
                continue
            timing = index.graph.tasks[address[0], address[1]].timing
            at = index.instance_at(address).scheduled
            if at <= self._context.now and not timing.is_outside_dates(at):
                found[address] = at
        return found
