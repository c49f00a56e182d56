"""An error holds back every node that might need the broken file's tables, and no other."""

import pytest

from airflow_dwdeps.lineage.files import MAX_BYTES
from tests.project.folders import (
    DAILY,
    ROOT,
    VIRTUAL,
    graph,
    held_back,
    in_error,
    messages,
    places,
    sql,
)

WRITES = sql("ods.t", "good")
# Each breaks the node a.w, which would write ods.t, in another way.
BREAKAGES = {
    "syntax": {"a/w.sql": "INSERT INTO ods.t SELECT ((( FROM good"},
    "open quote": {"a/w.sql": "SELECT 'x FROM good;\nINSERT INTO ods.t SELECT 1"},
    "stray quote": {"a/w.sql": 'INSERT INTO" "ods"."t" SELECT 1'},
    "delete": {"a/w.sql": "DELETE FROM ods.t WHERE ((("},
    "encoding": {"a/w.sql": f"-- 订单\n{WRITES}".encode("gbk")},
    "utf-16": {"a/w.sql": WRITES.encode("utf-16")},
    "too large": {"a/w.sql": WRITES + " " * MAX_BYTES},
    "parameter": {"a/w.sql": WRITES + " WHERE d = '${nobody}'"},
    "jinja": {"a/w.sql": WRITES + " WHERE d = '{{1,2},{3}}'"},
    "node yaml": {"a/w.sql": WRITES, "a/w.yml": "inputs: ["},
    "node key": {"a/w.sql": WRITES, "a/w.yml": "inptus: []"},
    "node project": {"a/w.sql": sql("t"), "a/w.yml": "projcet: ods"},
    "declared, bad yaml": {"a/w.yml": "outputs: [ods.t\nvirtual: true"},
    "declared, bad key": {"a/w.yml": "output: [ods.t]\nvirtual: true"},
    "declared, bad item": {"a/w.yml": "outputs: [ods.t, {a: b}]\nvirtual: true"},
    "declared, leftover": {"a/w.yml": "outputs: [ods.t]"},
    "two yaml files": {"a/w.yaml": VIRTUAL, "a/w.yml": VIRTUAL + "outputs: [ods.t]"},
    "workflow yaml": {"a/w.sql": sql("t"), "a/workflow.yml": "project: ods\nschedule: ["},
    "workflow emptied": {"a/w.sql": WRITES, "a/workflow.yml": ""},
    "workflow cron": {"a/w.sql": WRITES, "a/workflow.yml": "schedule: often"},
    "workflow dates": {"a/w.sql": WRITES, "a/workflow.yml": DAILY + "end_date: 2020-01-01"},
    "schedule left blank": {"a/w.sql": WRITES, "a/workflow.yml": "schedule:  # 0 2 * * *"},
    "manual and broken": {"a/w.sql": WRITES, "a/workflow.yml": "schedule: null\nshedule: '@daily'"},
    "job outside": {"a/w.yml": "outputs: [ods.t]\noperator: a.B", "a/workflow.yml": None},
    "workflow gone": {"a/w.sql": WRITES, "a/workflow.yml": None},
    "inner project": {"a/w.sql": sql("t"), "a/dwdeps.yml": "project: ods"},
}
SITUATIONS = {
    "plain": {},
    "external": {"dwdeps.yml": ROOT + 'external: ["ods.*"]'},
    "shared": {"dwdeps.yml": ROOT + 'shared_outputs: ["ods.*"]', "b/other.sql": sql("ods.t")},
    "name of a node": {"b/other.yml": VIRTUAL + "default_output: ods.t"},
}


@pytest.mark.parametrize("situation", SITUATIONS)
@pytest.mark.parametrize("breakage", BREAKAGES)
def test_only_the_reader_is_held_back(folder, breakage, situation):
    project = folder.load(
        {
            "b/good.sql": sql("good"),
            "b/unaffected.sql": sql("unaffected", "good"),
            "c/reader.sql": sql("reader", "ods.t"),
            **SITUATIONS[situation],
            **BREAKAGES[breakage],
        }
    )
    assert held_back(project) | {"a.w"} == {"a.w", "c.reader"}
    assert any(f.file.startswith("a/") and f.severity == "error" for f in project.findings)


def test_one_broken_file_is_one_finding_and_its_readers_keep_their_edges(folder):
    project = folder.load({"a/w.sql": "\nINSERT INTO t SELECT (((", "a/r.sql": sql("r", "t")})
    assert (places(project), graph(project)) == (["a/w.sql:2 sql-error"], {"a.w > a.r"})


def test_the_reader_of_an_external_table_is_told_which_file_to_fix(folder):
    project = folder.load(
        {**SITUATIONS["external"], **BREAKAGES["syntax"], "c/r.sql": sql("r", "ods.t")}
    )
    assert project.nodes["c.r"].errors[0].message == (
        "ods.t may be written by a/w.sql, whose outputs are unknown, so this node does not run. "
        "Fix the error in a/w.sql:1."
    )


@pytest.mark.parametrize(
    "broken",
    [
        {"a/w.sql": "INSERT INTO t SELECT sync.x ((( FROM sync JOIN shop.sync"},
        {"a/w.yml": "inputs:\n  - sync\nvirtual: [true"},
    ],
)
def test_a_broken_reader_of_a_sync_job_blocks_no_other(folder, broken):
    project = folder.load({"b/sync.yml": VIRTUAL, "b/r.sql": sql("r", "sync"), **broken})
    assert held_back(project) == {"a.w"}


def test_a_broken_workflow_blocks_no_reader_of_its_sources(folder):
    project = folder.load(
        {
            "dwdeps.yml": ROOT + 'external: ["raw.*"]',
            "a/workflow.yml": "schedule: [",
            "a/orders.sql": sql("ods.orders", "raw.orders"),
            "b/r.sql": sql("r", "raw.orders"),
        }
    )
    assert held_back(project) == {"a.orders"}


def test_a_lost_project_makes_no_duplicate_of_a_sound_node(folder):
    files = {"a/t.sql": sql("t"), "b/t.sql": sql("t"), "b/r.sql": sql("r", "t")}
    assert held_back(folder.load(files | {"a/workflow.yml": "project: crm\n]"})) == {"a.t"}


def test_one_malformed_workflow_of_sixty(folder):
    files = {f"w{i:02}/workflow.yml": DAILY for i in range(60)}
    files |= {f"w{i:02}/t{i}.sql": sql(f"t{i}") for i in range(60)}
    project = folder.load(
        files | {"w07/workflow.yml": "schedule: [0 2", "w30/r.sql": sql("r", "t7", "t8")}
    )
    assert len(project.workflows) == 60
    assert held_back(project) == {"w07.t7", "w30.r"}
    assert places(project) == ["w07/workflow.yml:1 config-error", "w30/r.sql:2 missing-producer"]
    assert messages(project)[1] == (
        "w07.t7: its workflow is broken, so this node, which needs shop.t7, does not run. "
        "Fix the error in w07/workflow.yml:1."
    )


@pytest.mark.parametrize(
    "text", ["project: [", ROOT + "version: 2", ROOT + "extrenal: [raw.*]", ROOT + "timezone: Mars"]
)
def test_a_broken_project_file_is_one_finding_that_stops_every_node(folder, text):
    files = {"a/x.sql": sql("x"), "b/y.sql": sql("y", "x")}
    project = folder.load(files | {"dwdeps.yml": text})
    assert in_error(project) == {"a.x", "b.y"}
    assert [finding.file for finding in project.findings] == ["dwdeps.yml"]


def test_all_problems_come_in_one_pass(folder):
    project = folder.load(
        {
            "a/workflow.yml": DAILY + "catchpu: true\nwait: {timeout: soon}",
            "a/x.sql": sql("x", "nowhere") + "\nWHERE d = '${day}' AND e = '$[yyyymmdd-x]'",
            "a/y.sql": "SELECT (((",
        }
    )
    assert places(project) == [
        "a/workflow.yml:2 config-error",
        "a/workflow.yml:3 config-error",
        "a/x.sql:2 missing-producer",
        "a/x.sql:3 sql-error",
        "a/x.sql:3 unknown-parameter",
        "a/y.sql:1 sql-error",
    ]


@pytest.mark.parametrize(
    ("file", "text", "line"),
    [
        ("a/r.yml", "args:\n  trigger_rule: all_done", 2),
        ("a/workflow.yml", DAILY + "args: {trigger_rule: none_failed}", 2),
        ("dwdeps.yml", ROOT + "dag_args:\n  default_args:\n    trigger_rule: always", 8),
    ],
)
def test_a_trigger_rule_is_refused_on_nodes_with_inputs(folder, file, text, line):
    project = folder.load({"a/x.sql": sql("x"), "a/r.sql": sql("r", "x"), file: text})
    assert (places(project), in_error(project)) == ([f"{file}:{line} config-error"], {"a.r"})
    assert folder.load({"a/r.yml": "args: {trigger_rule: all_success}"}).findings == ()


@pytest.mark.parametrize(
    ("text", "is_node"),
    [
        ("\ufeffoperator: a.B", True),
        ("# Loads t.\r\nvirtual : true", True),
        ('{"outputs": ["u"], "virtual": true}', True),
        ("jobs:\n  check:\n    operator: x", False),
        ("{jobs: {check: 1}}", False),
    ],
)
def test_only_a_node_outside_every_workflow_is_an_error_not_other_yaml(folder, text, is_node):
    files = {"dwdeps.yml": ROOT + "external: [t]", "jobs/t.yml": text, "a/r.sql": sql("r", "t")}
    expected = ["a/r.sql:2 missing-producer", "jobs/t.yml:1 config-error"]
    assert places(folder.load(files)) == (expected if is_node else [])


def test_settings_named_after_the_whole_file_are_told_their_name(folder):
    project = folder.load({"a/x.sql": sql("x"), "a/x.sql.yml": "depends_on_past: true"})
    assert messages(project) == ["The settings of x.sql belong in x.yml. Rename this file."]


def test_a_dead_link_is_a_node_in_error(folder):
    folder.write({"a/r.sql": sql("r", "gone")})
    (folder.root / "a/gone.sql").symlink_to("nowhere")
    project = folder.load({})
    assert (places(project), graph(project)) == (["a/gone.sql:1 sql-error"], {"a.gone > a.r"})


@pytest.mark.parametrize("file", ["dwdeps.yml", "w/workflow.yml"])
def test_a_broken_file_keeps_its_time_zone(folder, file):
    files = {"dwdeps.yml": "", "w/workflow.yml": "schedule: 0 1 * * *", "w/a.sql": "SELECT 1"}
    files[file] = b'\xef\xbb\xbftimezone : Asia/Shanghai\r\nstart_date: "2025-03-10\r\n'
    node = folder.load(files).nodes["w.a"]
    assert node.errors
    assert node.timing.timezone == "Asia/Shanghai"
