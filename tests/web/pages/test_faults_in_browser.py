"""The pages when files are broken, and in the hands of someone who types, scrolls and goes back.

Each test has one page load for several cases, since a load takes seconds.
"""

import json
import re
from textwrap import dedent

import pytest
from airflow.models.xcom import XComModel
from playwright.sync_api import expect

from airflow_dwdeps.cli import main
from airflow_dwdeps.model.records import RECORD_KEY, Record
from tests.live.harness import scheduled
from tests.web import mall
from tests.web.conftest import EDIT, EDITS_PARTS, READ, READS_PARTS
from tests.web.mall import at, day
from tests.web.pages.browsing import CUT_TEXT, button, cause, link

OWNER = "a_team_with_a_very_long_name_that_no_select_may_cut"


def of_day(table, source, days="ds = '${bizdate}'"):
    return (
        f"DELETE FROM {table} WHERE ds = '${{bizdate}}';\n"
        f"INSERT INTO {table} SELECT '${{bizdate}}' AS ds, n FROM {source} WHERE {days}"
    )


PROJECT = {
    "dwdeps.yml": f"""
        project: inn
        dialect: duckdb
        conn_id: warehouse
        timezone: {mall.ZONE_NAME}
        start_date: {day(8)}
        external: ["till.*", "feed.*"]
    """,
    "bar/workflow.yml": f'schedule: "0 1 * * *"\nargs: {{owner: "ann, {OWNER}"}}',
    "bar/start.yml": "virtual: true",
    "bar/pints.sql": of_day("pints", "till.pints"),
    "bar/pints.yml": "inputs: [{node: start}]",
    "bar/tips.sql": "INSERT INTO tips SELECT * FROM till.tips",
    "books/workflow.yml": 'schedule: "0 2 * * *"\nargs: {owner: bo}',
    "books/sum3.sql": of_day("sum3", "pints", "ds BETWEEN '${yyyymmdd-2}' AND '${bizdate}'"),
    "books/slow.sql": of_day("slow", "till.slow"),
    "books/report.sql": of_day("report", "slow"),
    "books/report.yml": 'ready_by: "03:00"',
    "taps/workflow.yml": 'schedule: "0 * * * *"',
    "taps/flow.yml": "virtual: true",
    "cellar/workflow.yml": 'schedule: "0 23 * * *"',
    "cellar/sent.sql": of_day("sent", "letters"),
    "cellar/sent.yml": "inputs: [{output: letters, dag: export, task: send, schedule: 0 6 * * *}]",
    "cellar/middle.sql": "INSERT INTO middle SELECT * FROM pints WHERE (",
    "cellar/last.sql": of_day("last", "middle"),
    # Each of these may write a table that is listed as external, and so stops its readers.
    **{f"cellar/坏{n}.sql": f"INSERT INTO feed.t{n} SELECT (" for n in range(10)},
    **{
        f"cellar/r{n}_{m}.sql": of_day(f"r{n}_{m}", f"feed.t{n}")
        for n in range(10)
        for m in range(6)
    },
    "renamed/workflow.yml": 'dag_id: old_name\nschedule: "0 23 * * *"',
    "renamed/kept.yml": "virtual: true",
}


def files(**changed):
    return {"dags.py": mall.DAGS} | {f"warehouse/{p}": t for p, t in (PROJECT | changed).items()}


@pytest.fixture(scope="module")
def week(deployment):
    rights = [(READ, "DAGs"), (EDIT, "DAGs"), ("can_create", "DAG Runs")]
    deployment.add_user("on_call", rights + READS_PARTS + EDITS_PARTS)
    with deployment.having("inn", files()):
        for ago in (3, 2, 1):
            deployment.run("bar", at(ago, 1), "success")
            deployment.run("books", at(ago, 2), "success")
        deployment.run("bar", at(0, 1), "failed", start="success", pints="failed", tips="failed")
        deployment.run("books", at(0, 2), sum3__wait="deferred", slow="running")
        deployment.set_task("pints", start_date=at(8, 1), end_date=at(8, 1))
        ids = {"dag_id": "bar", "task_id": "tips", "run_id": scheduled(at(0, 1))}
        XComModel.set(RECORD_KEY, Record(1, at(0, 1)).to_json(), serialize=False, **ids)
        deployment.set_task("slow", start_date=at(0, 2))
        for hour in range(9, 12):
            deployment.run("taps", at(1, hour), "success")
        yield deployment


@pytest.fixture
def user():
    return "on_call"


def test_a_broken_file_shows_what_it_stops_as_the_command_does(page, week, tmp_path, capsys):
    page.goto("plugin/dwdeps/findings")
    expect(cause(page, "sql-error")).to_have_count(11)
    expect(cause(page, "6 further errors follow from it")).to_have_count(10)
    last = cause(page, "cellar/坏9.sql")
    last.get_by_text("6 further errors").click()
    link(last, "What it holds back").scroll_into_view_if_needed()
    scrolled = page.locator(".dw-view").evaluate("view => view.scrollTop")
    link(last, "What it holds back").click()
    listed = page.get_by_role("table", name="Nodes").get_by_role("link")
    expect(listed).to_have_text([f"cellar.r9_{m}" for m in range(6)])

    for path, text in PROJECT.items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(dedent(text), encoding="utf-8")
    capsys.readouterr()
    main(["graph", str(tmp_path), "--downstream", "cellar.坏9", "--json"])
    printed = capsys.readouterr().out
    named = {each["id"] for each in json.loads(printed[printed.index("{\n") :])["nodes"]}
    assert named - {"cellar.坏9"} == set(listed.all_inner_texts())

    page.go_back()
    expect(link(last, "cellar.r9_5")).to_be_visible()
    assert page.locator(".dw-view").evaluate("view => view.scrollTop") == scrolled > 0
    page.get_by_role("searchbox").fill("r3_1")
    expect(page.get_by_role("article")).to_contain_text(["cellar/坏3.sql"])
    expect(page.get_by_role("article")).to_have_count(1)

    link(page, "Search").click()
    tables = page.get_by_role("table", name="Tables")
    for typed, writer in ("feed.t3", "cellar.坏3"), ("inn.letters", "export.send"):
        page.get_by_role("searchbox").fill(typed)
        expect(tables.get_by_role("row")).to_contain_text(["Written by", writer])
    page.get_by_role("searchbox").fill("bar.start")
    expect(link(page, "bar.start")).to_be_visible()
    expect(tables).to_have_count(0)
    page.get_by_role("searchbox").fill("till.pints")
    link(tables, "1 node").click()
    expect(page.get_by_text(re.compile("may be incomplete.*cellar.middle"))).to_be_visible()


def test_a_shared_link_keeps_text_focus_and_composition(page):
    page.goto("plugin/dwdeps/search?q=p")
    field = page.get_by_role("searchbox")
    expect(field).to_be_focused()
    field.evaluate("field => { field.isFirst = true }")
    page.keyboard.press("End")
    # Each key comes just after the pause that sends the text to the address.
    page.keyboard.type("ints ", delay=320)
    browser = page.context.new_cdp_session(page)
    browser.send("Input.imeSetComposition", {"text": "hu", "selectionStart": 2, "selectionEnd": 2})
    expect(page).to_have_url(re.compile(r"q=pints\+hu$"))
    browser.send("Input.insertText", {"text": "坏"})
    expect(field).to_have_value("pints 坏")
    expect(field).to_be_focused()
    assert field.evaluate("field => field.isFirst")


@pytest.mark.long
def test_the_calendar_keeps_the_chosen_cell_and_time_and_marks_what_is_read(page):
    page.goto(f"plugin/dwdeps/calendar?days=31&last={day(0)}&owner=gone")
    page.get_by_label("Owner").select_option("ann")
    expect(page.get_by_role("rowheader")).to_have_count(3)
    page.go_back()
    expect(page.get_by_label("Owner")).to_have_value("gone")
    page.get_by_label("Owner").select_option(OWNER)
    assert page.get_by_label("Owner").evaluate("select => select.clientWidth") > 5 * len(OWNER)
    page.get_by_label("Owner").select_option("")
    expect(page.get_by_title(f"Scheduled on {day(30)}")).to_contain_text(f"{at(30, 0):%b}")
    expect(page.get_by_text(re.compile(r"As of [\d:]{8} (UTC|[+-]\d\d:00)"))).to_be_visible()

    today = button(page, f"books.sum3, {day(0)}")
    today.click()
    details = page.get_by_label("Details")
    expect(details).to_contain_text("It reads 3 days of inn.pints.")
    expect(today).to_be_in_viewport(ratio=0.9)
    read = page.locator(".dw-cell[data-link=reads]")
    expect(read).to_have_count(3)
    button(page, f"bar.pints, {day(2)}").click()
    for ago in (2, 1, 0):
        expect(button(page, f"books.sum3, {day(ago)}")).to_have_attribute("data-link", "read_by")
    link(page, "bar.pints").click()
    expect(page.get_by_label("Business date")).to_have_value(day(3))
    expect(page.locator(".react-flow__edge", has_text="3 days")).to_have_count(1)

    page.go_back()
    page.get_by_label("Workflow").select_option("taps")
    button(page, f"taps.flow, {day(1)}").click()
    button(details, "11:00 fresh").click()
    link(details, "Its lineage").click()
    expect(page.get_by_label("Business date", exact=True)).to_have_value(day(2))
    button(details, "10:00 fresh").click()
    link(details, "Inputs & outputs").click()
    expect(page.get_by_role("table", name="Outputs")).to_be_visible()
    page.go_back()
    expect(details.get_by_role("button", pressed=True)).to_have_text("10:00")


@pytest.mark.long
def test_an_address_of_a_node_that_is_gone_leads_back_to_the_calendar(page):
    page.goto("plugin/dwdeps/calendar?dag_id=bar&task_id=gone")
    link(page, "Take all filters away.").click()
    expect(page.get_by_role("table", name="Calendar")).to_be_visible()


def test_cards_and_dialogs_name_their_own_buttons_and_boxes(page, week):
    page.goto("plugin/dwdeps")
    dialog = page.get_by_role("dialog")
    expect(cause(page, "bar.pints failed")).to_contain_text("Failed at")
    expect(page.get_by_role("table", name="Promises")).to_contain_text(
        re.compile(f"books.slow is running since {day(0)} 02:00 .* Its owner is bo")
    )
    assert not re.search("dwdeps |--", page.locator(".dw-view").inner_text())

    button(cause(page, "bar.tips failed"), "Repair…").click()
    expect(dialog.get_by_role("alert")).to_contain_text(
        "use “Run it although it may have written” and “Reason”"
    )
    page.get_by_label("Run it although it may have written").check()
    expect(button(page, "Run 1 instance")).to_be_disabled()
    title, close = (dialog.locator(each).bounding_box() for each in ("h2", "[aria-label^=Close]"))
    assert close["y"] < title["y"] + title["height"]
    button(page, "Close the dialog").click()

    link(page, "Calendar").click()
    button(page, f"bar.pints, {day(0)}").click()
    button(page, "Backfill…").click()
    page.get_by_label("First business date").fill(day(0))
    expect(dialog.get_by_role("alert")).to_contain_text(f"{day(0)} lies after {day(1)}.")
    page.keyboard.press("Escape")
    link(page, "Inputs & outputs").click()
    expect(page.get_by_role("table", name="Outputs")).to_contain_text("It replaces its own slice")


@pytest.mark.long
def test_the_next_shift_sees_who_repaired_cancelled_and_dismissed_and_why(page, week):
    page.goto(f"dags/bar/runs/{scheduled(at(0, 1))}/tasks/pints/plugin/dwdeps-why")
    dialog = page.get_by_role("dialog")
    week.set_states("books", scheduled(at(0, 2)), sum3__wait="failed", sum3="upstream_failed")
    button(page, "Repair…").click()
    plan = page.get_by_role("table", name="Plan")
    expect(plan.get_by_role("row")).to_contain_text(["Node", "bar.pints", "books.sum3"])
    page.set_viewport_size({"width": 390, "height": 780})
    assert dialog.evaluate(CUT_TEXT) == []
    page.set_viewport_size({"width": 1280, "height": 720})
    page.get_by_label("Reason").fill("The till is back")
    button(page, "Run 2 instances").click()
    expect(dialog).to_contain_text("Started by on_call: The till is back")

    page.goto("plugin/dwdeps")
    failure = cause(page, "bar.tips failed")
    button(failure, "Dismiss…").click()
    page.get_by_label("Reason").fill("No tips today")
    button(page, "Dismiss 1 instance").click()
    expect(dialog).to_contain_text("Dismissed 1 instance.")
    button(page, "Close the dialog").click()

    link(page, "Plans").click()
    under_way = page.get_by_role("table", name="Under way")
    expect(under_way).to_contain_text(re.compile("repair of bar.pints.*on_call.*The till is back"))
    expect(page.get_by_role("table", name="Dismissed")).to_contain_text(
        re.compile("1 failed instance of bar.tips.*on_call.*No tips today")
    )
    button(under_way, "Cancel the plan…").click()
    page.get_by_label("Reason").fill("Wrong day")
    button(dialog, "Cancel the plan").click()
    expect(dialog).to_contain_text("It was cancelled by on_call.")
    button(page, "Close the dialog").click()
    expect(page.get_by_role("table", name="Ended")).to_contain_text("Wrong day")
    page.get_by_label("Since").fill(f"{day(-2)}T00:00")
    expect(page.get_by_role("table")).to_have_count(0)

    for user, plans in ("viewer", 1), ("dwd_only", 0):
        answer = week.get("pages/activity", user)
        own = [each for each in answer["plans"] if each["reason"] == "The till is back"]
        assert [each["may_cancel"] for each in own] == [False] * plans
        assert len(answer["dismissals"]) == plans


@pytest.mark.long
def test_a_long_list_is_drawn_in_parts_and_a_slow_answer_says_so(page, week):
    answer, held = week.get("findings"), []
    answer["findings"] = [answer["findings"][0] | {"cause": n} for n in range(300)]
    page.route("**/api/findings", lambda route: route.fulfill(json=answer))
    page.goto("plugin/dwdeps/findings")
    expect(page.get_by_role("article")).to_have_count(50)
    button(page, "Show 200 of 250 more").click()
    expect(page.get_by_role("article")).to_have_count(250)

    link(page, "Search").click()
    expect(page.get_by_role("table", name="Nodes")).to_be_visible()
    page.route("**/api/search?q=pints", lambda route: held.append(route))
    page.get_by_role("searchbox").fill("pints")
    expect(page.get_by_text("Airflow is working on it")).to_be_visible()
    expect(page.get_by_role("table", name="Nodes")).to_be_visible()
    held[0].continue_()
    expect(page.get_by_label("Loading")).to_have_count(0)


@pytest.mark.long
def test_an_overridden_wait_lists_what_it_went_without(page, week):
    run_id = week.run("books", at(5, 2), sum3__wait="deferred")
    page.goto(f"dags/books/runs/{run_id}/tasks/sum3/plugin/dwdeps-why")
    button(page, "Override…").click()
    page.get_by_label("Reason").fill("Closed")
    button(page, "Go on without").click()
    button(page, "Close the dialog").click()
    expect(page.get_by_text("0 of 1 satisfied")).to_be_visible()


@pytest.mark.long
def test_a_workflow_with_a_yaml_error_keeps_its_dag_and_so_its_history(page, week):
    broken = {"renamed/workflow.yml": 'dag_id: old_name\nschedule: "0 23 * * *'}
    assert "renamed" not in week.load("inn", files(**broken))
    week.run("old_name", at(1, 23), "success")
    page.goto("plugin/dwdeps/calendar?q=kept&problems=true")
    expect(page.get_by_role("rowheader")).to_have_text([re.compile("^renamed.kept .*1 error")])
    expect(page.get_by_role("button", name=re.compile("^renamed.kept, .*fresh"))).to_be_visible()
