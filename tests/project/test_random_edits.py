"""After edits of any kind, each way of loading from the cache gives what a load without it does."""

import random
import shutil

import pytest

from airflow_dwdeps.project import build
from airflow_dwdeps.project.cache import tree
from airflow_dwdeps.project.loader import compile_project, load_project, load_workflow
from tests.project.folders import DAILY, HOURLY, ROOT, VIRTUAL
from tests.project.test_cache import spy, truth

TABLES = [f"t{number}" for number in range(8)]
TODAY = "ds = '${bizdate}'"
JOBS = [
    "DELETE FROM {own} WHERE {today};\nINSERT INTO {own}\nSELECT 1 AS n, ds\nFROM {read}\n"
    "WHERE {today};",
    "DELETE FROM {own} WHERE {today};\nINSERT INTO {own} SELECT 1 AS n, ds FROM {read}\n"
    "JOIN {other} USING (ds)\nWHERE {today};",
    "CREATE OR REPLACE TABLE {own} AS\nSELECT 1 AS n\nFROM {read};",
    "CREATE OR REPLACE TABLE {own} AS\nSELECT 1 AS n, current_date\nFROM {read} WHERE {today};",
    "--@extra_input={other}\nCREATE OR REPLACE TABLE {own} AS SELECT 1 AS n FROM {read};",
]
ODD_JOBS = [
    "INSERT INTO {own}\nSELECT 1 AS n FROM {read};",
    "INSERT INTO raw.events\nSELECT 1 AS n;",
    "CREATE OR REPLACE TABLE {read} AS\nSELECT 1 AS n;",
    "CREATE OR REPLACE TABLE tmp_x AS SELECT 1 AS n FROM {read};\n"
    "CREATE OR REPLACE TABLE {own} AS SELECT * FROM tmp_x;",
    "CREATE OR REPLACE TABLE {own} AS\nSELECT 1 AS n FROM tmp_x;",
    "CREATE OR REPLACE TABLE {own} AS\nSELECT 1 AS n FROM seen;",
    "DROP TABLE {own};\nALTER TABLE {read} RENAME TO {own};",
    "INSERT INTO {own} (((\n{read}",
    "",
]
SETTINGS = [
    None,
    "depends_on_past: true",
    'ready_by: "09:00"',
    'schedule: "30 5 * * *"',
    "start_date: 2025-06-01",
    "rerun: always",
    "args: {{split_statements: true}}",
    "args: {{params: {{size: 3}}}}",
    "inputs: [{{output: {read}, mode: previous}}]",
    "inputs: [{{output: {read}, days: 3}}]",
    "outputs: [{{output: {own}, write: merge}}]",
    "audits: [{{table: {own}, rows: {{min: 1}}, where: 1 = 1}}]",
    "inputs: [[[",
]
OTHER_FILES = {
    "dwdeps.yml": [
        ROOT + 'external: ["raw.*"]',
        ROOT + 'external: ["raw.*"]\ndefinitions: [ddl]',
        ROOT + 'external: ["raw.*"]\nshared_outputs: ["t*"]\nignore: [ddl]',
    ],
    "b/workflow.yml": [DAILY, HOURLY, "schedule: null", "schedule: ["],
    "ddl/seen.sql": [None, "CREATE VIEW seen AS SELECT * FROM {read}", "CREATE VIEW seen AS ((("],
    "c/run.yml": [None, "script: run.sh", "script: run.sh", VIRTUAL + "outputs: [raw.events]"],
    "c/run.sh": [None, "psql -f /opt/etl/job.txt", "psql -f job.txt", "psql -f ../a/t0.sql"],
    "c/job.txt": [None, "INSERT INTO by_script SELECT * FROM {read}"],
    "tools/job.txt": [None, "INSERT INTO raw.events SELECT 1"],
    "a/note.hql": [None, "INSERT INTO raw.events SELECT 1"],
    "a/tool.py": [None, ""],
}


def filled(template, rng, own):
    earlier = [*TABLES[: TABLES.index(own)], "raw.events"]
    names = {"read": rng.choice(earlier), "other": rng.choice(earlier)}
    return template and template.format(own=own, today=TODAY, **names)


def stem(table):
    return f"{'abc'[TABLES.index(table) % 3]}/{table}"


def reworded(text, rng):
    """Most of these edits are minor, and some only look so."""
    lines = text.split("\n")
    comments = ["", "", "-- note", "/* a\nb */", "-- 首日装载", "--@exclude_input=t0"]
    lines.insert(rng.randint(0, len(lines)), rng.choice(comments))
    changes = [("AS n", "+ 1 AS n")] * 3 + [("\nFROM", " FROM"), (" FROM", "\nFROM")]
    changes += [("AS n", "+ {{ params.size }} AS n"), ("= '$", "<= '$")]
    return "\n".join(lines).replace(*rng.choice(changes), 1)


def random_edit(root, rng):
    table, kind = rng.choice(TABLES), rng.random()
    file = f"{stem(table)}.sql"
    if kind < 0.5 and (root / file).exists():
        return {file: reworded((root / file).read_text(encoding="utf-8"), rng)}
    if kind < 0.7:
        return {file: filled(rng.choice([*JOBS, *JOBS, *ODD_JOBS, None]), rng, table)}
    if kind < 0.8:
        return {f"{stem(table)}.yml": filled(rng.choice(SETTINGS), rng, table)}
    file = rng.choice(list(OTHER_FILES))
    return {file: filled(rng.choice(OTHER_FILES[file]), rng, table)}


def first_files(rng):
    files = {f"{stem(table)}.sql": filled(rng.choice(JOBS), rng, table) for table in TABLES}
    return files | {"dwdeps.yml": OTHER_FILES["dwdeps.yml"][0]}


def write(folder, files):
    exists = {file: (folder.root / file).exists() for file in files}
    folder.write({file: text for file, text in files.items() if text is not None or exists[file]})


def needs(node):
    return [(each.name, each.external, [n.upstream for n in each.needs]) for each in node.inputs]


@pytest.mark.parametrize("seed", range(6))
def test_the_cache_changes_no_result(folder, seed, monkeypatch, tmp_path):
    rng = random.Random(seed)
    folder.write(first_files(rng) | {"c/run.sh": "psql -f job.txt", "c/run.yml": "script: run.sh"})
    (compile_project if seed % 2 else load_project)(folder.root)
    whole_loads, spared = spy(monkeypatch, build, "build"), 0
    for step in range(25):
        if rng.random() < 0.2:
            checkout = tmp_path / f"{step}" / folder.root.name
            without_cache = shutil.ignore_patterns(".dwdeps")
            folder.root = shutil.copytree(folder.root, checkout, ignore=without_cache)
        for _ in range(rng.choice([1, 1, 2])):
            write(folder, random_edit(folder.root, rng))
        expected = truth(folder.root)
        whole_loads.clear()
        # A task may start before any DAG file is loaded. It can then miss another node's error.
        started = rng.choice(list(expected.nodes.values()))
        if rng.random() < 0.5 and not started.errors:
            node = load_workflow(folder.root, started.dag_id, started.name).nodes[started.name]
            assert (node.sql, node.fingerprint) == (started.sql, started.fingerprint)
            if not any(each.code == "duplicate-output" for each in expected.findings):
                assert needs(node) == needs(started)
        assert load_project(folder.root, share_cache=rng.random() < 0.8) == expected
        spared += not whole_loads
        for workflow in expected.workflows.values():
            assert load_workflow(folder.root, workflow.dag_id) == workflow
    assert spared


def test_a_minor_edit_moves_lines_and_links_nothing(folder, monkeypatch):
    monkeypatch.setattr(tree, "_SETTLING_NS", 0)
    text = JOBS[0].format(own="t1", read="t0", today=TODAY)
    files = first_files(random.Random(0)) | {"b/t1.sql": text}
    folder.write(files)
    before = load_project(folder.root, share_cache=True).nodes["b.t1"]
    folder.write({"b/t1.sql": "-- Counts twice.\n\n" + text.replace("1 AS n", "2 AS n")})
    expected = truth(folder.root)
    whole_loads = spy(monkeypatch, build, "build")
    assert load_workflow(folder.root, "a", "t0") == expected.workflows["a"]
    assert load_workflow(folder.root, "b", "t1") == expected.workflows["b"]
    assert load_project(folder.root, share_cache=True) == expected
    assert whole_loads == []
    after = expected.nodes["b.t1"]
    assert after.fingerprint != before.fingerprint
    assert (before.inputs[0].line, after.inputs[0].line) == (4, 6)


def test_a_new_file_that_a_script_has_looked_for_counts_as_an_edit(folder):
    script = {"c/run.yml": "script: run.sh", "c/run.sh": "psql -f /opt/etl/job.txt"}
    before = folder.load(script | {"tools/readme.txt": ""})
    folder.write({"tools/job.txt": "INSERT INTO by_script SELECT 1"})
    assert load_project(folder.root) == truth(folder.root) != before
