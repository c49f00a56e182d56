"""The search for cycles tries few instances. It must find what trying all of them finds."""

import random
from collections import defaultdict
from datetime import datetime, timedelta, timezone

import pytest

from airflow_dwdeps.graphs import cyclic_components
from airflow_dwdeps.model.instances import Instance, InstanceGraph
from airflow_dwdeps.project.analysis.due_time import DueTimes, latest_needed
from airflow_dwdeps.project.analysis.task_graph import TaskGraph
from tests.project.folders import VIRTUAL, at, in_error, messages

CRONS = ["{m} {h} * * *"] * 4 + ["{m} */6 * * *", "{m} */8 * * *", "{m} {h} * * 1", "{m} {h} 1 * *"]
BACK = ["previous"] * 4 + ["latest", "nearest"]
FORWARD = ["nearest"] * 4 + ["latest", "since_last", "previous"]
# In 2026, 1 June is a Monday, so weekly and monthly nodes meet. 1 July is not.
FIRST = datetime(2026, 5, 24, tzinfo=timezone.utc)
LAST = FIRST + timedelta(days=45)


def random_loop(seed, zones):
    rng = random.Random(seed)
    names = "abcde"[: rng.randint(2, 5)]
    files = {}
    for index, name in enumerate(names):
        cron = rng.choice(CRONS).format(m=rng.choice([0, 30]), h=rng.randrange(24))
        inputs = {names[index - 1]: rng.choice(FORWARD if index else BACK)}
        if rng.random() < 0.3:
            other = rng.choice(names)
            inputs[other] = rng.choice(FORWARD) if other < name else "previous"
        entries = ", ".join(f"{{output: {each}, mode: {mode}}}" for each, mode in inputs.items())
        files[f"{name}/workflow.yml"] = f"{at(cron)}timezone: {rng.choice(zones)}"
        files[f"{name}/{name}.yml"] = f"{VIRTUAL}inputs: [{entries}]"
    return files


def waits_of_every_instance(project):
    tasks = {
        (node.dag_id, node.name): project.workflow_of(node).requirements(node)
        for node in project.nodes.values()
    }
    graph, waits = InstanceGraph(tasks), defaultdict(list)
    for key, task in tasks.items():
        for time in task.timing.between(FIRST, LAST):
            waits[Instance(*key, time)] = graph.needs(Instance(*key, time))
    return waits


def all_needed(waits, start):
    found, todo = {start}, [start]
    while todo:
        new = set(waits[todo.pop()]) - found
        found |= new
        todo += new
    return found


@pytest.mark.parametrize("zones", [["UTC"], ["UTC", "Asia/Shanghai", "Etc/GMT+5"]], ids=len)
@pytest.mark.parametrize("seed", range(40))
def test_cycles_and_due_times_agree_with_trying_every_instance(folder, seed, zones):
    project = folder.load(random_loop(seed, zones))
    waits = waits_of_every_instance(project)
    early = [each for each in waits if each.scheduled < FIRST + timedelta(days=2)]
    due = {each: max(other.scheduled for other in all_needed(waits, each)) for each in early}
    has_loop = any(cyclic_components(list(waits), waits.__getitem__))
    is_endless = max(due.values(), default=FIRST) > LAST
    has_cycle = any(finding.code == "cycle" for finding in project.findings)
    assert has_cycle is (has_loop or is_endless)
    if not has_cycle:
        graph = TaskGraph(project.workflows.get)
        shared = DueTimes(graph.links, has_offsets_ahead=False)
        assert {each: shared.latest_needed(each).scheduled for each in early} == due
        assert {each: latest_needed(graph, each).scheduled for each in early} == due


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("previous", "These wait for each other"), ("nearest", "Each run waits for a later one")],
)
def test_yesterday_in_one_zone_can_be_today_in_another(folder, mode, expected):
    """`b` runs at 20:00 UTC. In Shanghai that is the next day, whose `a` it needs."""
    project = folder.load(
        {
            "a/workflow.yml": at("30 0 * * *"),
            "a/a.yml": f"{VIRTUAL}inputs: [{{output: b, mode: {mode}}}]",
            "b/workflow.yml": at("0 4 * * *") + "timezone: Asia/Shanghai",
            "b/b.yml": f"{VIRTUAL}inputs: [a]",
        }
    )
    assert in_error(project) == {"a.a", "b.b"}
    assert any(message.startswith(expected) for message in messages(project))
