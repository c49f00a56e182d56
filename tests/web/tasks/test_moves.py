"""A renamed node's history, in Airflow's own database and with real rows."""

from tests.live.harness import scheduled
from tests.web.planning import chosen, states
from tests.web.tasks import test_outdated
from tests.web.tasks.test_outdated import PROJECT
from tests.web.tasks.test_slices import at

house = test_outdated.house


def rename(house, old, new):
    files = {f"redo/{old}.sql": None, f"redo/{new}.sql": PROJECT[f"redo/{old}.sql"]}
    house.deploy(house.folder, files | {f"redo/{new}.yml": f"renamed_from: redo.{old}"})


def test_a_failure_stays_and_leads_to_its_log(house, site, plan):
    site.set_states("redo", scheduled(at(11)), fact="failed")
    rename(house, "fact", "facts")

    assert house.status("redo.facts") == {10: "up_to_date", 11: "try_failed!", 12: "up_to_date"}
    (cause,) = site.get("why", dag_id="redo", task_id="facts", at=at(11))["causes"]
    assert cause["summary"] == "redo.facts failed"
    assert cause["path"].endswith("/tasks/fact")

    house.follow(plan("repair", "redo.facts", "--yes"))
    assert set(house.status("redo.facts").values()) == {"up_to_date"}


def test_a_plan_for_its_reader_carries_it_over(house, site, plan):
    rename(house, "source", "origin")
    answer = plan("rerun", "redo.stg", "--at", at(12), "--yes")

    assert chosen(answer) == ["redo.stg 12T01", "redo.fact 12T01"]
    found = states(site, "redo", scheduled(at(12)))
    assert (found["source"], found["origin"]) == ("removed", "success")
    house.follow(answer)
    for node in ("redo.origin", "redo.fact"):
        assert house.status(node) == dict.fromkeys((10, 11, 12), "up_to_date")


def test_a_day_that_runs_under_the_new_name_makes_the_old_readers_stale(house, plan):
    rename(house, "source", "origin")
    house.follow(plan("backfill", "redo.origin", "--at", at(12), "--yes"))

    assert house.status("redo.fact") == {10: "up_to_date", 11: "up_to_date", 12: "input_changed!"}


def test_days_that_older_code_made_under_the_old_name_are_redone(house, plan):
    rename(house, "source", "origin")
    assert plan("repair", "redo.origin", "--outdated", "--dry-run")["instances"] == []
    house.edit("redo/origin.sql", "n * 1", "n * 5")
    house.follow(plan("repair", "redo.origin", "--outdated", "--yes"))

    assert house.rows("fact") == [(9, 5), (10, 5), (11, 5)]
    assert house.outdated() == []


def test_an_arm_that_wrote_under_its_old_name_has_left_rows(house, plan):
    rename(house, "fact", "facts")
    house.edit("redo/facts.yml", "renamed_from", "when: ${bizdate} < 0\nrenamed_from")
    house.follow(plan("rerun", "redo.facts", "--at", at(12), "--yes"))

    assert (11, 1) in house.rows("fact")
    assert house.status("redo.facts")[12] == "left_rows!"


def test_a_day_that_ran_under_the_old_name_is_not_made_dry(house, plan):
    rename(house, "source", "origin")
    house.edit("redo/origin.yml", "renamed_from", "run: dry\nrenamed_from")
    house.sql("UPDATE raw SET n = 2")
    house.follow(plan("rerun", "redo.origin", "--at", at(12), "--yes"))

    assert house.rows("fact") == [(9, 1), (10, 1), (11, 2)]
    assert house.status("redo.origin")[12] == "up_to_date"


def test_status_names_a_key_that_finds_nothing(house):
    rename(house, "source", "origin")
    assert "renamed_from" not in house.advice("redo.origin")
    house.edit("redo/origin.yml", "source", "Source")
    assert "The `renamed_from` of redo.origin finds no earlier" in house.advice("redo.origin")
