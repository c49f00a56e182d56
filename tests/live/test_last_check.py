"""Every way in which a node could run without its data, with Airflow's default timeouts.

The scenarios mostly wait, so they run side by side, each on two workflows of its own: `<name>_up`
makes `stock`, which fails while a flag file exists, and `<name>_down` reads it.
"""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version

import httpx
import pytest

from airflow_dwdeps.client import api_path
from airflow_dwdeps.dev.service import LOOPBACK, free_port
from scripts.servers import run_postgres
from tests.live.harness import Harness, scheduled

pytestmark = [pytest.mark.live, pytest.mark.long]

UP, DOWN = scheduled("2025-03-10T01:00"), scheduled("2025-03-10T03:00")
BASH = "operator: airflow.providers.standard.operators.bash.BashOperator\n"
VIRTUAL = "virtual: true\n"
SETTINGS = """
    project: shop
    start_date: 2025-03-10
    end_date: 2025-03-10 23:59:00
    catchup: true
    wait: {poke_interval: 5}
"""
SCENARIOS = {}


class Pair:
    def __init__(self, airflow, name, stalled):
        self.airflow, self.stalled = airflow, stalled
        self.up, self.down = f"{name}_up", f"{name}_down"
        self.flag, self.output = (airflow.local.home / f"{name}.{end}" for end in ("fail", "ran"))

    def files(self, report="", more=None, stock="stock"):
        return {
            f"{self.up}/workflow.yml": 'schedule: "0 1 * * *"',
            f"{self.up}/{stock}.yml": f"{BASH}args: {{bash_command: 'test ! -e {self.flag}'}}",
            f"{self.down}/workflow.yml": 'schedule: "0 3 * * *"',
            f"{self.down}/report.yml": f"{BASH}args: {{bash_command: echo 1 >> {self.output}}}\n"
            + (report or "inputs: [{node: UP.stock}]").replace("UP", self.up),
        } | {f"{self.down}/{k}": v.replace("UP", self.up) for k, v in (more or {}).items()}

    @property
    def times_run(self):
        return len(self.output.read_text().split()) if self.output.exists() else 0

    def first_run(self):
        self.airflow.wait_for_run(self.down, DOWN)
        assert self.times_run == 1

    def break_upstream(self):
        self.flag.touch()
        self.airflow.clear(self.up, UP)
        self.airflow.wait_for_run(self.up, UP, "failed")

    def is_held(self, task_id="report", times_run=1):
        self.airflow.wait_for_task(self.down, DOWN, task_id, "deferred")
        assert self.times_run == times_run

    def runs_once_repaired(self, times_run=2):
        self.flag.unlink(missing_ok=True)
        self.airflow.clear(self.up, UP)
        self.airflow.wait_for_run(self.down, DOWN)
        assert self.times_run == times_run

    def why(self, task_id="report"):
        ids = {"dag_id": self.down, "run_id": DOWN, "task_id": task_id}
        return self.airflow.client.get("/dwdeps/api/why", **ids)


def scenario(name, **files):
    def register(steps):
        SCENARIOS[steps.__name__] = name, files, steps

    return register


@scenario("alone")
def a_reader_cleared_alone_waits_and_why_names_the_upstream(pair, airflow):
    pair.first_run()
    pair.break_upstream()
    airflow.clear(pair.down, DOWN, "report")
    pair.is_held()
    why = pair.why()
    assert [(c["kind"], c["dag_id"]) for c in why["causes"]] == [("failed", pair.up)]
    assert {row["satisfied"] for wait in why["waits"] for row in wait["rows"]} == {False}
    pair.runs_once_repaired()


@scenario("手动")
def a_reader_waits_until_a_failed_manual_try_has_been_repaired(pair, airflow):
    pair.first_run()
    pair.flag.touch()
    manual = airflow.trigger(pair.up, "2025-03-10T14:37")
    airflow.wait_for_run(pair.up, manual, "failed")
    airflow.clear(pair.down, DOWN, "report")
    pair.is_held()
    assert f"its later try in the run {manual}" in airflow.log(pair.down, DOWN, "report")
    pair.flag.unlink()
    airflow.clear(pair.up, manual)
    airflow.wait_for_run(pair.down, DOWN)
    assert pair.times_run == 2


@scenario("slow")
def a_look_up_that_times_out_lets_nothing_run(pair, airflow):
    pair.first_run()
    pair.break_upstream()
    pair.stalled.add(pair.up)
    airflow.clear(pair.down, DOWN, "report")
    if version("apache-airflow").startswith("3.2"):
        # There Airflow's own supervisor gives the task up.
        airflow.wait_for_task(pair.down, DOWN, "report", "failed")
        assert pair.times_run == 1
        return
    pair.is_held()
    assert "is unknown" in airflow.log(pair.down, DOWN, "report")
    pair.stalled.clear()
    pair.runs_once_repaired()


@scenario("deleted")
def a_deleted_run_is_no_cleaned_history(pair, airflow):
    pair.first_run()
    pair.break_upstream()
    airflow.pause(pair.up)
    airflow.client.request("DELETE", api_path("dags", pair.up, "dagRuns", UP))
    airflow.clear(pair.down, DOWN, "report")
    pair.is_held()
    assert "is missing" in airflow.log(pair.down, DOWN, "report")


@scenario(
    "virtual",
    report="inputs: [{node: second}]",
    more={
        "first.yml": VIRTUAL + "inputs: [{node: UP.stock}]",
        "second.yml": VIRTUAL + "inputs: [{node: first}]",
    },
)
def virtual_nodes_are_held_and_hold_what_is_behind_them(pair, airflow):
    pair.first_run()
    pair.break_upstream()
    airflow.clear(pair.down, DOWN, "report")
    pair.is_held()
    assert [cause["dag_id"] for cause in pair.why()["causes"]] == [pair.up]
    airflow.clear(pair.down, DOWN, "first", downstream=True)
    pair.is_held("first")
    pair.runs_once_repaired()


@scenario("lost")
def a_lost_results_list_is_no_override(pair, airflow):
    pair.first_run()
    pair.break_upstream()
    task = "dags", pair.down, "dagRuns", DOWN, "taskInstances", "report__wait"
    airflow.client.request("DELETE", api_path(*task, "xcomEntries", "dependency_results"))
    airflow.clear(pair.down, DOWN, "report")
    pair.is_held()
    assert not any(wait["overridden"] for wait in pair.why()["waits"])


@scenario("override")
def an_override_of_a_cleared_wait_holds(pair, airflow):
    pair.first_run()
    pair.break_upstream()
    airflow.pause(pair.down)
    airflow.clear(pair.down, DOWN, "report__wait", downstream=True)
    airflow.mark(pair.down, DOWN, "report__wait", "success")
    airflow.pause(pair.down, False)
    airflow.wait_for_run(pair.down, DOWN)
    assert pair.times_run == 2
    assert [wait["overridden"] for wait in pair.why()["waits"]] == [True]


@scenario(
    "汇总",
    stock="库存",
    report="inputs: [{node: 日报}]",
    more={
        "日报.yml": VIRTUAL + "inputs: [{node: UP.库存}]",
        "整批.yml": "check: {dependencies: [{dag_id: UP, offset: '$<yyyyMMdd010000>'}], "
        "poke_interval: 5}",
    },
)
def chinese_names_pass_in_the_triggerer_and_are_checked_again(pair, airflow):
    pair.first_run()
    pair.break_upstream()
    airflow.clear(pair.down, DOWN)
    pair.is_held("日报__wait")
    pair.is_held("整批")
    pair.runs_once_repaired()
    assert [(w["verdict"], w["overridden"]) for w in pair.why("日报")["waits"]] == [
        ("passed", False)
    ]
    assert "Could not store" not in airflow.log(pair.down, DOWN, "日报__wait")
    pair.break_upstream()
    airflow.clear(pair.down, DOWN, "日报")
    pair.is_held("日报", times_run=2)


@scenario("given_up", report="inputs: [{node: UP.stock}]\nwait: {on_skipped: pass}")
def a_task_that_was_given_up_does_not_pass(pair, airflow):
    pair.first_run()
    airflow.pause(pair.up)
    airflow.clear(pair.up, UP)
    airflow.clear(pair.down, DOWN)
    pair.is_held("report__wait")
    airflow.mark_run(pair.up, UP, "failed")

    def row():
        return airflow.xcom(pair.down, DOWN, "report__wait", "dependency_results")["rows"][0]

    airflow.wait_until(lambda: row()["state"] == "skipped", "the wait to see the skip")
    assert not row()["satisfied"]
    assert "was given up" in pair.why()["causes"][0]["summary"]
    airflow.pause(pair.up, False)
    pair.runs_once_repaired()


@scenario(
    "renamed",
    report="inputs: [{node: middle}]",
    more={"middle.yml": VIRTUAL + "inputs: [{node: UP.stock}]"},
)
def a_wait_for_a_renamed_producer_is_named_at_once(pair, airflow):
    pair.first_run()
    pair.break_upstream()
    airflow.clear(pair.down, DOWN)
    pair.is_held("middle__wait")
    root = airflow.local.dags_folder / "pairs"
    (root / pair.up / "stock.yml").rename(root / pair.up / "renamed.yml")
    entry = f"inputs: [{{node: {pair.up}.renamed}}]"
    airflow.add_project("pairs", {f"{pair.down}/middle.yml": VIRTUAL + entry})
    (cause,) = pair.why("middle")["causes"]
    assert cause["kind"] == "needs_clearing"
    assert f"still waits for {pair.up}.stock" in cause["summary"]


def stalling_proxy(port, target, stalled):
    """Pass the workers' requests on, but never answer in time about the stalled DAGs' states."""

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            if "/states" in self.path and any(f"dag_id={each}" in self.path for each in stalled):
                time.sleep(6)
                return
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            headers = {**self.headers, "Accept-Encoding": "identity"}
            answer = client.request(
                self.command, target() + self.path, content=body, headers=headers
            )
            self.send_response(answer.status_code)
            for name, value in answer.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.content)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_HEAD = forward

        def log_message(self, *args):
            pass

    client = httpx.Client(trust_env=False, timeout=60)
    return ThreadingHTTPServer((LOOPBACK, port), Handler)


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    stalled, port = set(), free_port()
    env = {
        "AIRFLOW__WORKERS__EXECUTION_API_TIMEOUT": "5",
        "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"http://{LOOPBACK}:{port}/execution/",
    }
    with (
        run_postgres() as postgres,
        Harness.start(tmp_path_factory.mktemp("airflow"), env | postgres.as_metadata()) as airflow,
        stalling_proxy(port, lambda: airflow.local.url, stalled) as proxy,
    ):
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        pairs = {key: Pair(airflow, name, stalled) for key, (name, _, _) in SCENARIOS.items()}
        files = {"dwdeps.yml": SETTINGS}
        for key, (_, options, _) in SCENARIOS.items():
            files |= pairs[key].files(**options)
        airflow.add_project("pairs", files)
        with ThreadPoolExecutor(len(pairs)) as pool:
            yield {key: pool.submit(SCENARIOS[key][2], pairs[key], airflow) for key in pairs}
        proxy.shutdown()


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(outcomes, name):
    outcomes[name].result()
