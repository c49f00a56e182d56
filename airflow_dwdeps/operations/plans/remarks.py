"""Put into words what the choice of a plan could not do."""

from __future__ import annotations

import shlex
from collections import defaultdict
from functools import partial

from airflow_dwdeps.model.instances import Instance
from airflow_dwdeps.model.repeats import why_not_twice
from airflow_dwdeps.model.run_ids import PARTITIONED
from airflow_dwdeps.operations.context import RequestContext
from airflow_dwdeps.operations.diagnosis.success_causes import why_no_old_day
from airflow_dwdeps.operations.plans import wording
from airflow_dwdeps.operations.plans.choice import Chooser, Chosen, in_time_order
from airflow_dwdeps.operations.plans.lookup import InstanceLookup, Obstacle
from airflow_dwdeps.operations.plans.plan import Plan
from airflow_dwdeps.operations.status.rule import ON_ITS_WAY, Status


class Remarks:
    """What keeps a named instance from ever running refuses the plan. The rest are warnings."""

    def __init__(
        self, context: RequestContext, plan: Plan, chooser: Chooser, lookup: InstanceLookup
    ) -> None:
        self._context, self._plan, self._request = context, plan, plan.request
        self._chooser, self._lookup = chooser, lookup
        self._graph = context.index.graph
        self._describe = partial(wording.described, context)

    def add(self, choice: Chosen) -> None:
        command = self._request.command
        wanted = {why for each, why in choice.dropped.items() if each in choice.named}
        if command != "rerun":
            wanted.update(need for needs in choice.lacking.values() for need in needs)
        impossible = {each for each in wanted if not self._chooser.can_exist(each)}
        self._explain_impossible(impossible)
        self._explain_hopeless(choice)
        self._explain_lacking(choice, impossible)
        self._explain_obstacles(choice)
        self._explain_rebuilds(choice)
        self._explain_dropped(choice, impossible)
        if command == "repair":
            self._warn_of_forced(choice)
        elif command == "backfill" and not self._request.downstream:
            self._warn_of_readers(choice)
        else:
            self._warn_of_unreached(choice)

    def _explain_obstacles(self, choice: Chosen) -> None:
        groups = defaultdict(list)
        for instance, obstacle in choice.obstacles.items():
            groups[obstacle].append(instance)
        self._explain_excluded(groups[Obstacle.EXCLUDED])
        if forbidden := groups[Obstacle.RERUN_KEY]:
            nodes = (self._lookup.task(each).node for each in forbidden)
            keys = " or ".join(sorted({f"`rerun: {node.rerun}`" for node in nodes if node}))
            cause = f"{self._describe(forbidden)} may not run again, because of {keys}"
            fix = "If it is safe this once, clear it in Airflow."
            if any(each in choice.named for each in forbidden):
                self._plan.refuse(cause, fix)
            else:
                self._plan.warn(f"The plan stops short: {cause}. {fix}")
        for key, times in wording.times_by_task(groups[Obstacle.NOT_REPEATABLE]).items():
            self._explain_repeat([Instance(*key, at) for at in times], choice)
        for key, times in wording.times_by_task(groups[Obstacle.OLD_DAY]).items():
            node = self._context.visible.dag(key[0]).task(key[1] or "").node
            self._plan.warn(
                f"Not in the plan: {self._describe(Instance(*key, at) for at in times)}. "
                f"{why_no_old_day(node)} To run it on today's rows, name that node."
            )
        if broken := groups[Obstacle.ERROR]:
            self._plan.warn(
                f"Not in the plan: {self._describe(broken)}. Its files have an error, so it would "
                "fail again. `dwdeps check` shows it. Correct that, and let Airflow parse the fix."
            )
        if paused := groups[Obstacle.PAUSED]:
            self._plan.warn(
                f"Not in the plan: {self._describe(paused)}. Its DAG is paused. Unpause it first."
            )

    def _explain_excluded(self, instances: list[Instance]) -> None:
        coming = {each for each in instances if self._lookup.status(each) in ON_ITS_WAY}
        if others := set(instances) - coming:
            self._plan.warn(
                f"Excluded: {self._describe(others)}. These, and what reads them, need a person "
                "until a later plan runs them or `dwdeps dismiss` accepts them as they are."
            )
        if coming:
            self._plan.warn(
                f"Excluded, but on its way already: {self._describe(coming)}. Airflow runs it "
                "once its inputs are there. To stop that, mark it failed first."
            )

    def _explain_repeat(self, instances: list[Instance], choice: Chosen) -> None:
        node, first = self._lookup.task(instances[0]).node, instances[0]
        cause = f"{self._describe(instances)} may not run again"
        why = why_not_twice(node) if node and first.dag_id in self._context.visible else ""
        fix = f"{why} If you have undone what it wrote, add --again and --reason.".strip()
        if any(each in choice.named for each in instances):
            self._plan.refuse(cause, fix)
        else:
            self._plan.warn(f"The plan stops short: {cause}. {fix}")

    def _explain_rebuilds(self, choice: Chosen) -> None:
        if choice.without_table:
            self._plan.refuse(
                f"{self._describe(choice.without_table)} would not find the rows of "
                f"{self._describe(choice.without_table.values())}, whose table holds one instance "
                "at a time",
                "Let the plan build that again.",
            )
        if choice.rebuilt:
            self._plan.warn(
                f"Also in the plan: {self._describe(choice.rebuilt)}. Its table holds one "
                "instance at a time, so it is built again for a reader, or to hold the newest."
            )
        if self._request.again and (
            again := list(filter(self._lookup.would_repeat, choice.instances))
        ):
            self._plan.warn(
                f"--again runs {self._describe(again)} once more. Rows that an earlier try has "
                "left will be there twice."
            )

    def _explain_dropped(self, choice: Chosen, impossible: set[Instance]) -> None:
        dropped = {each: why for each, why in choice.dropped.items() if why not in impossible}
        if dropped:
            fix = " Add --upstream to make it." if self._lacks_upstream else ""
            self._plan.warn(
                f"Not in the plan: {self._describe(dropped)}. They would need "
                f"{self._describe(dropped.values())}, which the plan does not make.{fix}"
            )
        concerned = {*choice.instances, *choice.dropped.values()}
        if held := list(filter(self._lookup.stays_held, concerned)):
            self._plan.warn(f"Still on hold: {self._describe(held)}. Remove `run: hold` to run it.")

    def _warn_of_unreached(self, choice: Chosen) -> None:
        if choice.unreached:
            self._plan.warn(
                f"Readers that have no run are not reached: {self._describe(choice.unreached)}. "
                "`dwdeps repair` or `dwdeps backfill` makes them."
            )
        dag_ids = {each.dag_id for each in choice.instances}
        for dag in self._context.visible:
            if dag.problem:
                self._plan.warn(f"The API server cannot read {dag.dag_id}, so it is not followed.")
            for task in dag.tasks.values():
                if task.sensor and task.sensor.problem and task.sensor.dag_id in dag_ids:
                    self._plan.warn(
                        f"The sensor {task.name} is not followed, because {task.sensor.problem}. "
                        "Clear it in Airflow, with the tasks after it."
                    )

    def _warn_of_forced(self, choice: Chosen) -> None:
        forced = [
            each
            for each, found in self._lookup.found.items()
            if found.status is Status.FORCED and each not in choice.instances
            if not choice.instances.isdisjoint(self._graph.needs(each))
        ]
        if forced:
            self._plan.warn(
                f"Left alone, as a person forced them: {self._describe(forced)}. They turn stale "
                "when their inputs have run, and a second repair then runs them."
            )

    @property
    def _lacks_upstream(self) -> bool:
        return self._request.command == "backfill" and not self._request.upstream

    def _explain_impossible(self, impossible: set[Instance]) -> None:
        for key, times in wording.times_by_task(impossible).items():
            name, timing = wording.name(self._context, key), self._graph.timing(key)
            schedule, why = timing and timing.schedule, "its schedule does not have that time"
            if timing is None:
                why = "Airflow has no such task"
            elif self._context.visible.dag(key[0]).is_partitioned:
                why = PARTITIONED
            elif self._lookup.is_cleaned(Instance(*key, times[0])):
                why = "`airflow db clean` has deleted its history"
            elif schedule and schedule.first_run and times[0] < schedule.first_run:
                why = "that is before its start_date"
            elif schedule and schedule.end and times[0] > schedule.end:
                why = "that is after its end_date"
            self._plan.refuse(
                f"the plan needs {self._describe(Instance(*key, at) for at in times)}, but {why}",
                f"If the data is there already, add --trust {shlex.quote(name)} to go on without.",
            )

    def _explain_hopeless(self, choice: Chosen) -> None:
        """Name a mode that chooses no instance at all, so that the wait would fail at once."""
        for instance in sorted({*choice.instances, *choice.hopeless}, key=in_time_order):
            if (problem := self._chooser.problem(instance)) is None:
                continue
            text = f"{self._describe([instance])} can never run"
            text += f". {problem}" if instance.dag_id in self._context.visible else ""
            if instance in choice.instances and instance in choice.named:
                self._plan.refuse(text)
            elif instance in choice.instances:
                self._plan.warn(text)
            else:
                self._plan.warn(f"Not in the plan: {text}")
            return

    def _explain_lacking(self, choice: Chosen, impossible: set[Instance]) -> None:
        fix = "Add --upstream to make it" if self._lacks_upstream else "Make it first"
        if self._request.command != "rerun":
            fix += ", or add --trust with its name to go on without it"
        hides, run_time = self._context.visible.hides, self._lookup.run_time
        links = (link for each in choice.instances for link in self._graph.links(each.key))
        if any(map(hides, {link.upstream[0] for link in links})):
            self._plan.warn("The plan also waits for inputs in DAGs that you may not read.")
        same_run: set[Instance] = set()
        other: set[Instance] = set()
        for instance, needs in choice.lacking.items():
            for need in (
                each for each in needs if each not in impossible and not hides(each.dag_id)
            ):
                is_parent = need.dag_id == instance.dag_id and run_time(need) == run_time(instance)
                (same_run if is_parent and self._request.command != "rerun" else other).add(need)
        if same_run:
            self._plan.refuse(
                f"the plan needs {self._describe(same_run)}, which has not run", f"{fix}."
            )
        if other:
            self._plan.warn(
                f"The plan will wait for {self._describe(other)}, which is not there. {fix}."
            )
        if choice.giving_way:
            self._plan.warn(
                f"So that later days can run, {self._describe(choice.giving_way)} will not wait "
                "for an input that has failed, but fail too."
            )

    def _warn_of_readers(self, choice: Chosen) -> None:
        readers = {
            wording.name(self._context, reader)
            for each in choice.named
            if each in choice.instances
            and self._lookup.status(each) in (Status.FRESH, Status.FORCED)
            for reader, _ in self._graph.reader_links(each.key)
            if reader[1]
        }
        if readers:
            names = wording.listed(readers)
            self._plan.warn(
                f"What has read the old data turns stale ({names}). --downstream runs it too."
            )
