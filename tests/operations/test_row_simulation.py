"""Whenever `status` calls a table fresh, it holds the rows of clean runs, one day after another."""

from functools import partial

import pytest

from airflow_dwdeps.model.records import MARK_KEY, RECORD_KEY, MarkKind, mark_json
from airflow_dwdeps.model.whole_tables import parse_last_write
from airflow_dwdeps.operations.status import judge
from airflow_dwdeps.operations.status.rule import Status
from tests.operations.row_simulation import (
    DAYS,
    END,
    OWN_DAY,
    READS,
    THREE_DAYS,
    WRITES,
    RowSimulation,
    Table,
    source,
    sum_of,
    swapping,
)

QUICK_SEEDS = 6
SEEDS = [pytest.param(n, marks=[pytest.mark.long] * (n >= QUICK_SEEDS)) for n in range(100)]


@pytest.fixture
def simulation(seed, tmp_path, monkeypatch):
    if seed % 2:
        # Read only what the search finds, as in a large warehouse.
        monkeypatch.setattr(judge, "READ_ALL_UP_TO", 0)
    return RowSimulation(tmp_path, monkeypatch, seed)


def act_and_check(simulation):
    airflow, random = simulation.airflow, simulation.random
    airflow.failure_rate = random.choice([0, 0.03])
    for _ in range(random.randint(1, 5)):
        for _ in range(random.choice([3, 30, 300])):
            if not airflow.step():
                break
        simulation.act_at_random()
    airflow.clock, airflow.failure_rate = max(airflow.clock, END), 0
    airflow.settle(with_timeouts=True)
    simulation.check_rows()


def repair(simulation):
    """Repair until there is nothing to run. Only what the last plan names may stay a problem."""
    for _ in range(4):
        plan = simulation.plan("repair")
        assert not plan.refusals, simulation
        if not plan.changes:
            break
        simulation.story.append(f"repair {[(e.task_id, e.scheduled.day) for e in plan.order]}")
        simulation.airflow.settle(with_timeouts=True)
        simulation.check_rows()
    else:
        raise AssertionError(f"Repairs never end:\n{simulation}")
    said = [each for each in plan.warnings if "run again" in each or "an old day" in each]
    excused = set()
    for table in simulation.tables:
        is_named = any(f"{table.workflow}.{table.name}" in each for each in said)
        if is_named or excused & set(table.inputs):
            excused.add(table.name)
    for name, judged in simulation.statuses().items():
        problems = [each.reason for each in judged if each.needs_person]
        assert name in excused or not problems, f"{name} {problems} {plan.warnings}\n{simulation}"


def catch_up_without_timeout_or_person(simulation):
    simulation.catch_up()

    assert simulation.airflow.open_runs == [], str(simulation)
    simulation.check_rows()
    # A `mode` of one's own replaces the waits that would keep a reader from turning stale.
    if not any("mode: nearest" in table.settings for table in simulation.tables):
        found = {each.status for own in simulation.statuses().values() for each in own}
        assert found <= {Status.FRESH, Status.FORCED}, simulation


def act_at_random_and_repair(simulation):
    simulation.airflow.clock = simulation.random.choice(DAYS[1:])
    for _ in range(3):
        act_and_check(simulation)
    repair(simulation)


@pytest.mark.parametrize("seed", SEEDS)
def test_catching_up_needs_no_timeout_and_no_person(simulation):
    catch_up_without_timeout_or_person(simulation)


@pytest.mark.parametrize("seed", SEEDS)
def test_what_is_called_fresh_is_right_and_repair_mends_or_names_the_rest(simulation):
    act_at_random_and_repair(simulation)


def table(write, name="t", reading="source", condition=OWN_DAY, workflow="at2"):
    return Table(workflow, name, write, WRITES[write](name, sum_of(reading, condition)), (reading,))


def run_again(simulation, name="t", days=DAYS[1:-1], is_corrected=True, press=None):
    """After days without trouble, correct one and press a button of Airflow's on that day."""
    for day in DAYS:
        simulation.airflow.clock = day.replace(hour=23)
        simulation.airflow.settle()
    day = simulation.random.choice(days)
    if is_corrected:
        simulation.correct(day, 999)
        simulation.clear("source", day)
        simulation.airflow.settle()
    if press:
        before = simulation.rows(name)
        press(simulation, name, day)
        simulation.airflow.settle()
        assert is_corrected or simulation.rows(name) == before
    simulation.check_rows()
    repair(simulation)


def overtake(simulation):
    """A reader is cleared just when the staging table's next day has found nobody reading."""
    airflow = simulation.airflow
    airflow.clock, airflow.pause_rate = DAYS[-1], 1
    airflow.settle()

    def stall_after_last_check(name, day):
        (at,) = simulation.times(name, day)
        while not (
            (task := simulation.task(name, at))
            and task.state == "running"
            and RECORD_KEY in task.xcoms
        ):
            assert airflow.step()
        airflow.stalled.add(task)
        return task

    airflow.clock = END
    writer = stall_after_last_check("t", DAYS[-1])
    simulation.clear("r", DAYS[-2])
    stall_after_last_check("r", DAYS[-2])
    airflow.stalled.remove(writer)
    airflow.settle()
    airflow.stalled.clear()
    airflow.settle()
    simulation.check_rows()
    repair(simulation)


def mark_writer(simulation):
    """A person marks one day of the staging table successful before it has run."""
    airflow, day = simulation.airflow, simulation.random.choice(DAYS[1:])
    (at,) = simulation.times("t", day)
    airflow.clock = day
    airflow.settle()
    airflow.clock = at
    while not (task := simulation.task("t", at)):
        airflow.step()
    task.state, task.end_date = "success", airflow.now()
    task.xcom_push(MARK_KEY, mark_json(MarkKind.SUCCESS, task.end_date))
    simulation.catch_up()
    days = [row[0] for row in simulation.rows("r")]
    assert len(days) == len(set(days)) == len(DAYS) - 1, simulation
    repair(simulation)
    assert "r" in simulation.check_rows(), simulation


def slow_day(simulation):
    airflow, at = simulation.airflow, DAYS[1].replace(hour=1)
    airflow.clock = at
    while not simulation.task("source", at):
        airflow.step()
    airflow.stalled = {simulation.task("source", at)}
    airflow.clock = DAYS[2].replace(hour=3)
    airflow.settle()
    airflow.stalled = set()
    airflow.settle()
    catch_up_without_timeout_or_person(simulation)


def fill_in_late(simulation):
    simulation.airflow.clock = DAYS[1].replace(hour=23)
    simulation.airflow.settle()
    simulation.airflow.pass_over_next_run("at1")
    simulation.catch_up()
    simulation.airflow.settle(with_timeouts=True)
    simulation.plan("backfill", "source", DAYS[2])
    simulation.airflow.settle()
    simulation.check_rows()
    repair(simulation)


CATCH_UP = catch_up_without_timeout_or_person


def side_by_side(simulation):
    """Catch up with tasks that take turns at every call. The note must still list each day."""
    simulation.airflow.pause_rate = 1
    simulation.catch_up()
    (note,) = map(parse_last_write, simulation.airflow.variables.values())
    assert [(first.date(), last.date()) for first, last in note.written] == [
        (DAYS[0].date(), DAYS[-1].date())
    ]


CLEAR = partial(run_again, press=RowSimulation.clear)
DELETE = partial(run_again, press=RowSimulation.delete_run)
CLEAR_READER = partial(CLEAR, name="r", is_corrected=False)
CLEAR_SWAP = partial(CLEAR, days=DAYS[-1:], is_corrected=False)
STAGED = [table("whole"), table("slice", "r", "t", "true", "at3")]
SWAPPED = [table("whole", "t_new"), swapping("at2", "t")]
NEWEST = [table("slice", condition=READS["newest day"][0])]
WINDOW = [table("slice", condition=THREE_DAYS)]
# A function that keeps a rule, with the tables and the story that need it.
RULES = {
    "runtime.repeats._refuse": ([table("append")], CLEAR),
    "runtime.whole_tables.with_time": ([table("append")], DELETE),
    "runtime.other_runs.parse_record": ([table("append")], side_by_side),
    "operations.plans.lookup.InstanceLookup.would_repeat": ([table("append")], run_again),
    "operations.status.freshness.skips_existing_rows": ([table("skips existing")], run_again),
    "runtime.whole_inputs.WholeInputs.refuse_if_overwritten": (STAGED, CLEAR_READER),
    "runtime.whole_inputs.note_if_overwritten": (STAGED, overtake),
    "runtime.turns.readers_on_their_way": (STAGED, CATCH_UP),
    "operations.whole_tables.WholeTables.is_overwritten": ([table("whole")], CLEAR),
    "operations.plans.whole_tables.to_rebuild": (STAGED, CLEAR_READER),
    "project.slices.writes._moved_input": (SWAPPED, CLEAR_SWAP),
    "runtime.turns.going_first": ([table("scratch")], CATCH_UP),
    "runtime.last_check.day_rows": (WINDOW, slow_day),
    "operations.status.days.DayFinder.days": (WINDOW, fill_in_late),
    "operations.status.days.DayFinder._back_to_success": ([table("merge")], CLEAR),
    "operations.status.days.DayFinder.is_too_late": (NEWEST, CLEAR),
}


@pytest.mark.parametrize("seed", range(6))
def test_a_writer_waits_for_its_readers_whatever_happens_as_it_looks(seed, tmp_path, monkeypatch):
    simulation = RowSimulation(tmp_path, monkeypatch, seed, [source("at1"), *STAGED], slots=16)
    simulation.airflow.pause_rate = [0.1, 0.5, 1][seed % 3]
    catch_up_without_timeout_or_person(simulation)


@pytest.mark.parametrize("seed", range(3))
def test_a_marked_writer_doubles_no_day(seed, tmp_path, monkeypatch):
    mark_writer(RowSimulation(tmp_path, monkeypatch, seed, [source("at1"), *STAGED], slots=16))


@pytest.mark.parametrize("seed", range(4))
def test_appends_side_by_side_keep_each_others_notes(seed, tmp_path, monkeypatch):
    tables = [source("at1"), table("append")]
    side_by_side(RowSimulation(tmp_path, monkeypatch, seed, tables, slots=16))


@pytest.mark.long
@pytest.mark.parametrize("function", RULES)
def test_each_rule_is_needed(function, tmp_path, monkeypatch):
    tables, story = RULES[function]

    def passes(seed, *, has_rule):
        with monkeypatch.context() as patches:
            if not has_rule:
                patches.setattr(f"airflow_dwdeps.{function}", lambda *arguments, **options: "")
            (root := tmp_path / f"{seed}-{has_rule}").mkdir()
            simulation = RowSimulation(root, patches, seed, [source("at1"), *tables], slots=16)
            for number, day in enumerate(DAYS):
                simulation.correct(day, 10**number)
            try:
                story(simulation)
            except AssertionError:
                if has_rule:
                    raise
                return False
        return True

    seed = next((seed for seed in range(10) if not passes(seed, has_rule=False)), None)
    assert seed is not None, "The stories pass without it."
    assert passes(seed, has_rule=True)
