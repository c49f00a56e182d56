"""When a generated wait with no `poke_interval` of its own looks next."""

import asyncio
from dataclasses import replace
from datetime import datetime, timedelta, timezone

import pytest

from airflow_dwdeps.model.needs import Policy
from airflow_dwdeps.model.results import Results, Row
from airflow_dwdeps.waiting.attempt import ObservedState, WaitAttempt
from airflow_dwdeps.waiting.pace import Pace, announce_pass
from tests.project.folders import Folder, sql

START = datetime(2025, 3, 10, 2, tzinfo=timezone.utc)
LATER = START + timedelta(minutes=5)


def attempt(*states, **settings):
    rows = tuple(
        Row("up", f"t{n}", START, "nearest", s, s == "success", None if s == "missing" else "r")
        for n, s in enumerate(states)
    )
    return WaitAttempt(Results(START, None, rows), 10, **{"adapts": True} | settings)


def seconds_to_next_look(waiting, now=LATER, run_state="started", took=0):
    pace = Pace(waiting, START)
    runs = dict.fromkeys(pace.runs_to_look_up, ObservedState(run_state, "r"))
    pace.record_look(waiting, runs, timedelta(seconds=took), now)
    return (pace.next_look(now) - now).total_seconds()


@pytest.mark.parametrize(
    ("waiting", "options", "seconds"),
    [
        pytest.param(attempt("success", "running"), {}, 0.5, id="the-last-one-runs"),
        pytest.param(attempt("queued"), {}, 1, id="the-last-one-is-queued"),
        pytest.param(attempt("running"), {"took": 2.5}, 3, id="looks-are-slow"),
        pytest.param(attempt("running", "failed"), {}, 10, id="another-has-failed"),
        pytest.param(attempt("none"), {"now": START}, 1, id="has-just-started-to-wait"),
        pytest.param(attempt("none"), {}, 10, id="behind-a-wait-that-may-be-overridden"),
        pytest.param(attempt("upstream_failed"), {}, 10, id="behind-a-wait-that-timed-out"),
        pytest.param(attempt("none"), {"run_state": "queued"}, 30, id="the-run-has-not-started"),
        pytest.param(attempt("running", "missing"), {}, 30, id="there-is-no-run"),
        pytest.param(attempt("missing"), {"now": START}, 10, id="the-run-may-be-created-now"),
        pytest.param(attempt("missing", on_failed=Policy.FAIL), {}, 10, id="one-row-can-end-it"),
        pytest.param(attempt("running", adapts=False), {}, 10, id="own-interval-while-running"),
        pytest.param(attempt("missing", adapts=False), {}, 10, id="own-interval-without-a-run"),
    ],
)
def test_the_next_look(waiting, options, seconds):
    assert seconds_to_next_look(waiting, **options) == seconds


def test_a_whole_run_that_is_queued_is_not_under_way():
    waiting = attempt("queued")
    whole_run = replace(waiting.results.rows[0], task_id=None)

    assert seconds_to_next_look(waiting.with_rows((whole_run,))) == 30


def test_slowing_down_never_passes_the_deadline():
    waiting = attempt("missing")
    results = replace(waiting.results, deadline=LATER + timedelta(seconds=12))

    assert seconds_to_next_look(replace(waiting, results=results)) == 12


def test_a_run_that_has_started_is_not_asked_about_again():
    pace = Pace(waiting := attempt("none"), START)
    (run,) = pace.runs_to_look_up

    pace.record_look(waiting, {run: ObservedState("started", "r")}, timedelta(0), LATER)

    assert pace.runs_to_look_up == set()


def test_a_wait_that_passes_wakes_the_readers_of_its_dag():
    def now():
        return datetime.now(timezone.utc)

    async def sleep_until_woken():
        pace = Pace(replace(attempt("none"), interval=10**9), START)
        sleeping = asyncio.create_task(pace.sleep(now))
        await asyncio.sleep(0)
        announce_pass("up", now())
        await asyncio.wait_for(sleeping, 60)
        return sleeping.done()

    assert asyncio.run(sleep_until_woken())


def test_only_a_wait_without_an_interval_of_its_own_adapts(tmp_path):
    own = {"b/own.sql": sql("own", "x"), "b/own.yml": "wait: {poke_interval: 10s}\n"}
    project = Folder(tmp_path).load({"a/x.sql": sql("x"), "b/y.sql": sql("y", "x"), **own})

    assert [project.nodes[name].wait.adapts for name in ("b.y", "b.own")] == [True, False]
    assert WaitAttempt.from_json(attempt("none").to_json()).adapts
