"""The rows stay right, or `status` says so, while nodes are edited and moved."""

from datetime import timedelta

import pytest

from airflow_dwdeps.operations.status import judge
from airflow_dwdeps.operations.status.rule import Status
from airflow_dwdeps.operations.status.window import Window
from tests.operations.row_simulation import (
    DAYS,
    END,
    THREE_DAYS,
    TWICE_DAILY,
    WRITES,
    RowSimulation,
    Table,
    replacing_day,
    source,
    sum_of,
)
from tests.operations.test_row_simulation import SEEDS, act_and_check, repair
from tests.project.folders import Folder


class ChangingSimulation(RowSimulation):
    def __init__(self, root, monkeypatch, seed, tables=None):
        super().__init__(root, monkeypatch, seed, tables)
        self.folder, self.moved = Folder(root), set()

    def change_at_random(self):
        table = self.random.choice([each for each in self.tables if "swap" not in each.write])
        is_movable = table.write not in TWICE_DAILY and table.name not in self.moved
        if is_movable and self.random.random() < 0.8:
            self.move(table)
        else:
            self.edit(table)

    def edit(self, table):
        self.story.append(f"edit {table.name}")
        self._deploy(table, table._replace(sql=table.sql.replace("sum(n)", "sum(n + 1)", 1)))

    def move(self, table, workflow=None):
        """Move it to another workflow, which may be new, or to a companion DAG."""
        self.moved.add(table.name)
        settings = f"{table.settings}\nrenamed_from: {table.workflow}.{table.name}"
        workflow = workflow or self.random.choice(["at1", "at2", "at3", "at5"])
        settings += "\nschedule: 30 0 * * *" * (workflow == table.workflow)
        self.story.append(f"{self.airflow.clock:%dT%H} move {table.name} to {workflow}")
        self._deploy(table, table._replace(workflow=workflow, settings=settings))

    def _deploy(self, old, new):
        self.tables[self.tables.index(old)] = new
        files = {f"{old.workflow}/{each}": None for each in (f"{old.name}.sql", f"{old.name}.yml")}
        if all(each.workflow != old.workflow for each in self.tables):
            files[f"{old.workflow}/workflow.yml"] = None
        if not (self.folder.root / new.workflow / "workflow.yml").exists():
            files[f"{new.workflow}/workflow.yml"] = f"schedule: 0 {new.workflow[2:]} * * *"
        files[f"{new.workflow}/{new.name}.sql"] = new.sql
        files[f"{new.workflow}/{new.name}.yml"] = new.settings or None
        project = self.folder.load(files)
        assert [str(each) for each in project.findings if each.severity == "error"] == []
        self.nodes = {node.name: node for node in project.nodes.values()}
        self.airflow.deploy(self.folder.root)

    def clear(self, name, day):
        """Airflow's Clear needs a task, which a day from before the move may lack."""
        if name in self.moved and not all(self.task(name, at) for at in self.times(name, day)):
            if self.times(name, day)[0] <= self.airflow.clock:
                self.plan("backfill", name, day)
        else:
            super().clear(name, day)

    def called_right(self):
        judged, right = self.statuses(), []
        for table in self.tables:
            is_outdated = any(each.is_outdated for each in judged[table.name])
            if not is_outdated and set(table.inputs) <= set(right):
                right.append(table.name)
        return [name for name in super().called_right() if name in right]

    def plan(self, command, name=None, first=None, last=None, **options):
        return super().plan(command, name, first, last, outdated=command == "repair", **options)


@pytest.fixture
def simulation(seed, tmp_path, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(judge, "READ_ALL_UP_TO", 0)
    return ChangingSimulation(tmp_path, monkeypatch, seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_move_changes_no_status_and_no_row(simulation):
    def seen():
        judged = simulation.statuses()
        return {
            name: ([(e.status, e.needs_person) for e in judged[name]], simulation.rows(name))
            for name in judged
        }

    random, airflow = simulation.random, simulation.airflow
    movable = [each for each in simulation.tables if each.write not in TWICE_DAILY]
    table = random.choice([each for each in movable if "swap" not in each.write])
    failing_day = random.choice([DAYS[-1], END + timedelta(days=1)])
    airflow.failing = {(table.name, at) for at in simulation.times(table.name, failing_day)}
    airflow.clock = END
    airflow.settle(with_timeouts=True)
    before = seen()

    simulation.move(table)
    airflow.failing = {(table.name, at) for at in simulation.times(table.name, failing_day)}
    airflow.settle(with_timeouts=True)

    assert seen() == before, str(simulation)


@pytest.mark.parametrize("seed", SEEDS)
def test_what_is_called_fresh_and_current_is_right_after_edits_and_moves(simulation):
    airflow, random = simulation.airflow, simulation.random
    airflow.clock = random.choice(DAYS[2:])
    for _ in range(3):
        airflow.settle(with_timeouts=True)
        simulation.change_at_random()
        act_and_check(simulation)
    repair(simulation)


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The 3-day sum of an append, which has moved after its second day has failed."""
    added = Table("at2", "added", "append", WRITES["append"]("added", "1"))
    total = Table("at3", "total", "slice", replacing_day("total", sum_of("added", THREE_DAYS)))
    site = ChangingSimulation(tmp_path, monkeypatch, 0, [source("at1"), added, total])
    site.airflow.failing = {("added", *site.times("added", DAYS[1]))}
    site.airflow.clock = END
    site.airflow.settle(with_timeouts=True)
    site.move(added, "at1")
    return site


def test_a_moved_append_is_not_repeated_by_a_plan_or_a_clear(site):
    before = site.rows("added")
    assert site.plan("backfill", "added", DAYS[0]).refusals
    site.clear("source", DAYS[0])
    site.airflow.settle()
    assert site.task("added", *site.times("added", DAYS[0])).state == "success"

    site.clear("added", DAYS[0])
    site.airflow.settle()
    assert "has made this instance" in site.task("added", *site.times("added", DAYS[0])).error
    assert site.rows("added") == before


def test_a_day_that_failed_before_a_move_holds_its_readers_until_it_is_dismissed(site):
    site.clear("total", DAYS[2])
    site.airflow.settle()
    reader = site.task("total", *site.times("total", DAYS[2]))
    assert reader.state == "deferred"

    site.airflow.dismiss(Window(DAYS[1], DAYS[2]), ("at1", "added"))
    site.airflow.settle()
    assert reader.state == "success"
    assert site.statuses()["total"][2].status is Status.FORCED


def test_a_carried_over_day_turns_stale_after_its_old_run_was_deleted(tmp_path, monkeypatch):
    total = Table("at3", "total", "slice", replacing_day("total", sum_of("source", THREE_DAYS)))
    total = total._replace(settings="inputs: [{output: source, mode: nearest}]")
    site = ChangingSimulation(tmp_path, monkeypatch, 0, [source("at1"), total])
    site.airflow.clock = END
    site.airflow.settle(with_timeouts=True)
    (old,) = site.times("total", DAYS[1])
    site.move(total, "at5")
    site.airflow.settle(with_timeouts=True)
    del site.airflow.runs["at3", f"scheduled__{old.isoformat()}"]

    site.clear("source", DAYS[1])
    site.airflow.settle()

    assert site.statuses()["total"][1].status is Status.STALE
