"""The cache and the snapshots may cost time, but never change a result."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.lineage import analysis
from airflow_dwdeps.project import build
from airflow_dwdeps.project import cache_store as store
from airflow_dwdeps.project.cache import codec, tree
from airflow_dwdeps.project.loader import compile_project, load_project, load_workflow
from tests.data.make_warehouse import make_warehouse
from tests.project.folders import DAILY, HOURLY, ROOT, VIRTUAL, Folder, graph, sql

FILES = {
    "dwdeps.yml": ROOT + 'external: ["raw.*"]\nshared_outputs: [both]\nignore: [old]',
    "a/sub/x.sql": sql("x"),
    "a/both.sql": sql("both"),
    "b/y.sql": sql("y", "x"),
    "b/y.yml": "inputs: [{output: x, mode: range, range: [-1h, 0]}]\nargs: {a: [1, {b: 2}]}",
    "c/z.sql": sql("z", "raw.events", "both"),
    "c/gate.yml": "check: {dependencies: [{dag_id: a}]}",
    "d/alone.sql": sql("alone"),
}


def spy(monkeypatch, module, name):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(args[0]) or real(*args))
    return calls


@pytest.fixture
def parsed(monkeypatch):
    return spy(monkeypatch, analysis, "analyze")


@pytest.fixture
def whole_loads(monkeypatch):
    return spy(monkeypatch, build, "build")


def truth(root):
    return load_project(root, use_cache=False)


def as_airflow(folder, files):
    folder.write(files)
    return load_project(folder.root, share_cache=True)


def in_new_process(code, *args):
    command = [sys.executable, "-c", f"from airflow_dwdeps.project.loader import *\n{code}"]
    return subprocess.Popen([*command, *map(str, args)], stdout=subprocess.PIPE, text=True)


def test_only_new_content_or_settings_are_parsed(folder, parsed):
    folder.load(FILES)
    parsed.clear()
    times = (folder.root / "b/y.sql").stat()
    folder.write({"b/y.sql": sql("y", "z"), "d/renamed.sql": sql("alone"), "d/alone.sql": None})
    os.utime(folder.root / "b/y.sql", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert "c.z > b.y" in graph(load_project(folder.root))
    assert parsed == [sql("y", "z")]
    folder.load({"d/workflow.yml": DAILY + "project: crm"})
    assert parsed[1:] == [sql("alone")]


def test_a_shipped_cache_imports_no_parser_on_a_fresh_machine(folder, tmp_path):
    folder.write(FILES)
    compile_project(folder.root)
    assert not (folder.root / ".dwdeps/.gitignore").exists()
    moved = shutil.copytree(folder.root, tmp_path / "moved", copy_function=shutil.copy)
    code = """
import json, sys
heavy = {"sqlglot", "yaml", "pydantic", "airflow", "airflow_dwdeps.project.build"}
def loaded(): return sorted(heavy & set(sys.modules))
names = [load_workflow(sys.argv[1], dag_id) and dag_id for dag_id in ("b", "c", "other")]
first = loaded()
load_project(sys.argv[1])
print(json.dumps([names, first, loaded()]))
"""
    output, _ = in_new_process(code, moved).communicate()
    assert json.loads(output) == [["b", "c", None], [], []]


@pytest.mark.parametrize("seed", range(8))
def test_damage_costs_only_time(folder, seed, whole_loads, tmp_path):
    expected = as_airflow(folder, FILES)
    rng = random.Random(seed)
    files = [*folder.root.glob(".dwdeps/*"), *tmp_path.glob("home-cache/**/*")]
    for path in sorted(filter(Path.is_file, files)):
        data = bytearray(path.read_bytes())
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        kinds = [data, data, data[: len(data) // 2], rng.randbytes(99), b"", path.read_bytes()]
        path.write_bytes(rng.choice(kinds))
    for _ in range(2):
        whole_loads.clear()
        assert {name: load_workflow(folder.root, name) for name in "abcd"} == expected.workflows
    assert whole_loads == []
    assert load_project(folder.root) == expected


def test_one_whole_load_repairs_the_index_and_the_snapshots_behind_it(
    folder, whole_loads, tmp_path
):
    expected = folder.load(FILES)
    for path in [*tmp_path.rglob("index"), *tmp_path.rglob("*.snapshot")]:
        path.write_bytes(b"damaged")
    whole_loads.clear()
    assert {name: load_workflow(folder.root, name) for name in "abcd"} == expected.workflows
    assert len(whole_loads) == 1


@pytest.mark.parametrize("layout", ["versions/{}/dags/warehouse", "versions/{}"])
def test_a_new_checkout_redoes_only_the_edit_and_the_old_one_stays_warm(
    tmp_path, layout, parsed, whole_loads, monkeypatch
):
    old, new = (Folder(tmp_path / layout.format(digit * 40)) for digit in "12")
    before = as_airflow(old, FILES)
    new.write(FILES | {"d/alone.sql": sql("edited")})
    parsed.clear()
    encoded = spy(monkeypatch, codec, "encode")
    after = load_workflow(new.root, "d")
    assert (parsed, encoded) == ([sql("edited")], [after])
    assert after.nodes["alone"].sql == sql("edited")
    whole_loads.clear()
    for name in "abcd":
        assert load_workflow(old.root, name) == before.workflows[name]
    # Another machine that mounts the new checkout finds all that it needs in there.
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other-machine"))
    assert load_workflow(new.root, "b") == before.workflows["b"]
    assert whole_loads == []
    load_project(new.root)
    assert len(parsed) == 1


@pytest.mark.parametrize("edit", [{}, {"d/alone.sql": "-- Note\n" + sql("alone")}])
def test_a_new_checkout_takes_over_the_last_ones_results(
    tmp_path, edit, parsed, whole_loads, monkeypatch
):
    as_airflow(Folder(tmp_path / "1/warehouse"), FILES)
    new = Folder(tmp_path / "2/warehouse")
    new.write(FILES | edit)
    expected = truth(new.root)
    whole_loads.clear()
    parsed.clear()
    assert load_workflow(new.root, "d", "alone") == expected.workflows["d"]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other-machine"))
    assert load_project(new.root) == expected
    assert whole_loads == []
    new.load({"b/y.yml": None})
    assert parsed == list(edit.values())


def test_a_new_checkout_sees_an_error_that_another_workflow_causes(tmp_path):
    as_airflow(Folder(tmp_path / "1/warehouse"), FILES)
    new = Folder(tmp_path / "2/warehouse")
    new.write(FILES | {"d/alone.sql": sql("x")})
    assert load_workflow(new.root, "a").nodes["x"].errors


def test_two_projects_of_one_name_stay_warm_in_one_folder(
    tmp_path, parsed, whole_loads, monkeypatch
):
    monkeypatch.setenv("DWDEPS_CACHE_DIR", str(tmp_path / "chosen"))
    monkeypatch.setattr(store, "_SLACK", 0)
    quiet, busy = Folder(tmp_path / "1/warehouse"), Folder(tmp_path / "2/warehouse")
    expected = quiet.load(FILES)
    for edit in range(30):
        last = busy.load({"a/other.sql": sql(f"t{edit}")})
    assert len((tmp_path / "chosen/warehouse/files.log").read_bytes().splitlines()) < 30
    parsed.clear()
    whole_loads.clear()
    assert {name: load_workflow(quiet.root, name) for name in "abcd"} == expected.workflows
    assert load_workflow(busy.root, "a") == last.workflows["a"]
    assert whole_loads == []
    load_project(quiet.root)
    assert parsed == []


def test_the_shared_folder_forgets_old_checkouts(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_CHECKOUTS", 2)
    for commit in range(5):
        as_airflow(Folder(tmp_path / f"{commit}/warehouse"), {"a/n.sql": sql(f"t{commit}")})
    shared = tmp_path / "home-cache/dwdeps/warehouse"
    assert len(list(shared.glob("checkouts/*"))) == len(list(shared.glob("*.snapshot"))) == 2


def test_where_the_project_cannot_hold_a_cache_the_users_folder_does(folder, parsed, tmp_path):
    folder.load(FILES | {".dwdeps": "a file, so that no folder can be made, not even by root"})
    assert len(parsed) == 5
    assert (tmp_path / "home-cache/dwdeps/warehouse/files.log").exists()
    with pytest.raises(DwdepsError, match="cannot be written"):
        compile_project(folder.root)


def test_with_no_place_for_a_cache_it_still_loads(folder, tmp_path):
    (tmp_path / "home-cache").write_text("")
    project = folder.load(FILES | {".dwdeps": ""})
    assert load_workflow(folder.root, "b") == project.workflows["b"]


def test_a_chosen_folder_adds_to_the_shipped_cache(folder, parsed, tmp_path, monkeypatch):
    folder.write(FILES)
    compile_project(folder.root)
    shipped = {path: path.read_bytes() for path in (folder.root / ".dwdeps").iterdir()}
    monkeypatch.setenv("DWDEPS_CACHE_DIR", str(tmp_path / "chosen"))
    parsed.clear()
    folder.load({"d/alone.sql": sql("other")})
    assert parsed == [sql("other")]
    assert {path: path.read_bytes() for path in (folder.root / ".dwdeps").iterdir()} == shipped


@pytest.mark.parametrize("error", [TimeoutError, KeyboardInterrupt, RuntimeError])
def test_an_interrupted_load_goes_on_where_it_stopped(folder, parsed, monkeypatch, error):
    folder.write(FILES)
    real = analysis.analyze

    def interrupt(*args):
        if len(parsed) == 3:
            raise error
        return real(*args)

    monkeypatch.setattr(analysis, "analyze", interrupt)
    with pytest.raises(error):
        load_project(folder.root)
    monkeypatch.setattr(analysis, "analyze", real)
    assert load_project(folder.root).findings == ()
    assert len(parsed) == 5


def test_several_writers_of_which_one_is_killed(tmp_path, parsed):
    expected = make_warehouse(tmp_path / "w", nodes=120, workflows=2, seed=1)
    code = "import sys; load_project(sys.argv[1], jobs=int(sys.argv[2]))"
    victim = in_new_process(code, tmp_path / "w", 2)
    log = tmp_path / "w/.dwdeps/files.log"
    while victim.poll() is None and (not log.exists() or log.read_bytes().count(b"\n") < 10):
        time.sleep(0.01)
    victim.send_signal(signal.SIGKILL)
    # Its workers hold the pipe open, so this returns only once they have ended too.
    victim.communicate(timeout=60)
    for writer in [in_new_process(code, tmp_path / "w", 1) for _ in range(2)]:
        writer.communicate()
    assert graph(load_project(tmp_path / "w")) == {f"{a} > {b}" for a, b in expected}
    assert parsed == []


@pytest.mark.parametrize("text", ["SELECT {}", sql("t{}")], ids=["minor", "major"])
def test_the_cache_does_not_grow_without_end(folder, text):
    folder.write(FILES)
    for edit in range(130):
        folder.write({"d/alone.sql": text.format(edit)})
        load_project(folder.root)
    assert len((folder.root / ".dwdeps/files.log").read_bytes().splitlines()) < 60
    assert len(list((folder.root / ".dwdeps").glob("*.overview"))) == 1
    assert len(list((folder.root / ".dwdeps").glob("*.snapshot"))) == 4


# Each edit, and the workflows whose snapshots it must put out of use.
EDITS = {
    "own sql": ({"b/y.sql": sql("y", "alone")}, "b"),
    "own new node": ({"b/new/n.sql": sql("n")}, "b"),
    "own node gone": ({"b/y.yml": None}, "b"),
    "own schedule": ({"b/workflow.yml": HOURLY}, "b"),
    "project": ({"dwdeps.yml": FILES["dwdeps.yml"] + "\nargs: {retries: 9}"}, "abcd"),
    "producer's sql": ({"a/sub/x.sql": sql("other"), "d/alone.sql": sql("x")}, "b"),
    "producer's new settings": ({"a/sub/X.yaml": "depends_on_past: true"}, "b"),
    "producer's schedule": ({"a/workflow.yml": HOURLY}, "bc"),
    "producer's new workflow": ({"a/sub/workflow.yml": DAILY}, "ab"),
    "producer gone": ({"a/sub/x.sql": None}, "b"),
    "external gets a writer": ({"d/alone.sql": sql("raw.events")}, "c"),
    "shared gets a writer": ({"e/more.yml": VIRTUAL + "outputs: [both]"}, "c"),
    "broken file names it": ({"d/alone.sql": "INSERT INTO raw.events ((("}, "c"),
    "a file that never runs writes it": ({"d/n.hql": sql("raw.events")}, "c"),
    "a new file writes it": ({"d/new/n.sql": sql("RAW.Events")}, "c"),
    "jinja spells it": ({"d/alone.sql": "INSERT INTO raw.eve{# #}nts SELECT 1"}, "c"),
    "UTF-16 spells it": ({"d/alone.sql": sql("raw.events").encode("utf-16")}, "c"),
    "settings rename a table": ({"d/alone.yml": "outputs: [raw.events]"}, "c"),
    "new workflow": ({"e/n.yml": VIRTUAL}, "e"),
    "new dag id": ({"d/workflow.yml": DAILY + "dag_id: e"}, "de"),
}


@pytest.mark.parametrize(
    ("edit", "dag_id"), [(edit, dag_id) for edit, (_, ids) in EDITS.items() for dag_id in ids]
)
def test_a_task_never_starts_on_a_snapshot_from_before_an_edit(folder, edit, dag_id, monkeypatch):
    monkeypatch.setattr(tree, "_SETTLING_NS", 0)
    folder.write(FILES)
    compile_project(folder.root)
    before = load_workflow(folder.root, dag_id)
    time.sleep(0.01)
    folder.write(EDITS[edit][0])
    expected = {w.dag_id: w for w in truth(folder.root).workflows.values()}.get(dag_id)
    assert expected != before
    assert load_workflow(folder.root, dag_id) == expected
    assert load_workflow(folder.root, dag_id) == expected


@pytest.mark.parametrize("edit", [edit for edit, (_, ids) in EDITS.items() if "c" in ids])
@pytest.mark.parametrize("task_id", ["z", "z__wait", "gate"])
def test_a_starting_task_sees_each_edit_that_changes_its_own_node(folder, edit, task_id):
    folder.load(FILES)
    folder.write(EDITS[edit][0])
    name = task_id.removesuffix("__wait")
    started = load_workflow(folder.root, "c", task_id).nodes[name]
    assert started == truth(folder.root).workflows["c"].nodes[name]


def test_only_a_task_that_reads_an_external_table_looks_at_all_files(folder, monkeypatch):
    folder.load(FILES)
    looks = spy(monkeypatch, tree, "edited_folders")
    load_workflow(folder.root, "c", "gate")
    assert len(looks) == 0
    load_workflow(folder.root, "c", "z")
    assert len(looks) == 1


def test_an_edit_elsewhere_leaves_a_snapshot_in_use_and_a_whole_load_renews_all(
    folder, whole_loads
):
    folder.load(FILES)
    whole_loads.clear()
    folder.write({"d/alone.sql": sql("x"), "d/old/ignored.sql": ""})
    assert load_workflow(folder.root, "b").nodes["y"].sql == FILES["b/y.sql"]
    assert whole_loads == []
    project = load_project(folder.root)
    assert project.nodes["a.x"].errors
    assert {name: load_workflow(folder.root, name) for name in "abcd"} == project.workflows
    assert len(whole_loads) == 1


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param("SELECT 1", "SET hivevar:a=eve; INSERT INTO raw.${a}nts SELECT 1", id="own"),
        pytest.param(sql("shop.by_hand"), "SELECT 1", id="manual-writer-gone"),
    ],
)
def test_an_edit_counts_even_if_it_does_not_spell_the_table(folder, before, after):
    schedule = "schedule: null" if "by_hand" in before else DAILY
    reader = sql("z", "by_hand" if "by_hand" in before else "raw.events")
    files = {"d/workflow.yml": f"{schedule}\ndialect: hive", "d/w.sql": before, "c/z.sql": reader}
    old = folder.load({"dwdeps.yml": FILES["dwdeps.yml"], **files}).workflows["c"]
    folder.write({"d/w.sql": after})
    assert load_workflow(folder.root, "c") == truth(folder.root).workflows["c"] != old


@pytest.mark.parametrize("seed", range(6))
def test_a_cached_verdict_on_schedules_never_outlives_an_edit_to_them(folder, seed):
    rng = random.Random(seed)
    for _ in range(15):
        name, other = rng.sample("abc", 2)
        crons = ["0 * * * *", "0 2 * * *", "30 5 * * *"]
        keys = [
            f"inputs: [{{output: {other}, mode: {rng.choice(['nearest', 'previous', 'latest'])}}}]",
            f'schedule: "{rng.choice(crons)}"',
            f'ready_by: "0{rng.choice("37")}:00"',
            "depends_on_past: true",
        ]
        limit = f"dag_args: {{max_active_runs: {rng.choice([1, 30])}}}"
        edit = rng.choice(
            [
                {f"{name}/{name}.yml": "\n".join(rng.sample(keys, 3))},
                {f"{name}/workflow.yml": f'schedule: "{rng.choice(crons)}"\n{limit}'},
            ]
        )
        folder.write({f"{each}/{each}.sql": sql(each) for each in "abc"} | edit)
        assert load_project(folder.root) == truth(folder.root)


# The files before, and an edit elsewhere that gives c.z another producer.
FAR_EDITS = {
    "shared in a shorter spelling": (
        {
            "dwdeps.yml": ROOT + "shared_outputs: [sales]",
            "a/x.sql": sql("shop.sales"),
            "c/z.sql": sql("z", "shop.sales"),
        },
        {"b/y.sql": sql("sales")},
    ),
    "shared under an alias": (
        {
            "dwdeps.yml": ROOT + "aliases: {shop_dev: shop}\nshared_outputs: [shop_dev.*]",
            "a/x.sql": sql("shop.sales"),
            "c/z.sql": sql("z", "shop.sales"),
        },
        {"b/y.sql": sql("shop_dev.sales")},
    ),
    "an ignored SQL file leaves its settings behind": (
        {
            "dwdeps.yml": ROOT + 'external: ["raw.*"]\nignore: [y.sql]',
            "b/y.sql": "",
            "b/y.yml": VIRTUAL + "outputs: [raw.events]",
            "c/z.sql": sql("z", "raw.events"),
        },
        {"b/y.sql": None},
    ),
    "a SQL file takes up ignored settings": (
        {
            "dwdeps.yml": ROOT + 'external: ["raw.*"]\nignore: [y.yml]',
            "b/y.yml": "outputs: [raw.events]",
            "c/z.sql": sql("z", "raw.events"),
        },
        {"b/y.sql": "SELECT 1"},
    ),
}


@pytest.mark.parametrize("case", FAR_EDITS)
def test_a_starting_task_sees_a_producer_that_an_unrelated_file_gives_it(folder, case):
    files, edit = FAR_EDITS[case]
    before = folder.load({"b/other.sql": sql("other")} | files)
    folder.write(edit)
    after = truth(folder.root)
    assert not before.nodes["c.z"].errors
    assert "b.y > c.z" in graph(after) - graph(before)
    assert load_workflow(folder.root, "c", "z").nodes["z"] == after.nodes["c.z"]


@pytest.mark.parametrize(
    ("files", "id_"),
    [
        ({"c/load.sql": sql("load"), "c/z.yml": VIRTUAL + "inputs: [{node: load}]"}, "load"),
        ({"dwdeps.yml": ROOT + "external: ['*']", "c/z.sql": sql("z", "stock_out")}, "stock"),
    ],
)
def test_a_starting_task_sees_that_a_new_id_makes_its_input_ambiguous(folder, files, id_):
    assert folder.load({"b/other.sql": sql("other")} | files).findings == ()
    folder.write({"b/y.yml": f"{VIRTUAL}id: {id_}"})
    (error,) = load_workflow(folder.root, "c", "z").nodes["z"].errors
    assert "b.y" in error.message


@pytest.mark.parametrize("newer", ["shipped", "shared"])
def test_of_two_indexes_the_one_that_fits_todays_files_counts(
    folder, newer, whole_loads, tmp_path, monkeypatch
):
    if newer == "shipped":
        monkeypatch.setenv("DWDEPS_CACHE_DIR", str(tmp_path / "chosen"))
    folder.write(FILES)
    compile_project(folder.root)
    index = folder.root / ".dwdeps/index"
    shipped = {path: path.read_bytes() for path in index.parent.iterdir()}
    load_project(folder.root, share_cache=True)
    folder.write({"d/alone.sql": sql("x")})
    if newer == "shipped":
        compile_project(folder.root)
    else:
        load_project(folder.root, share_cache=True)
        # As in a read-only folder, which keeps what was shipped.
        for path, data in shipped.items():
            path.write_bytes(data)
    whole_loads.clear()
    assert load_workflow(folder.root, "a", "x").nodes["x"].errors
    assert whole_loads == []


def test_a_snapshot_with_an_error_sees_the_fix_elsewhere(folder):
    assert folder.load({"a/r.sql": sql("r", "t"), "b/w.sql": sql("u")}).findings
    folder.write({"b/w.sql": sql("t")})
    assert load_workflow(folder.root, "a").nodes["r"].errors == ()


@pytest.mark.parametrize("seed", range(4))
def test_after_any_edits_a_whole_load_leaves_the_right_snapshots(folder, seed):
    folder.load(FILES)
    for files, _ in random.Random(seed).sample(list(EDITS.values()), 8):
        folder.write(files)
        project = load_project(folder.root)
        assert project == truth(folder.root)
        for workflow in project.workflows.values():
            assert load_workflow(folder.root, workflow.dag_id) == workflow


def test_the_cache_key_covers_all_code_that_a_cold_load_imports(folder):
    folder.write(FILES)
    code = """
import json, sys
from airflow_dwdeps.project.cache_store import cached_code
load_project(sys.argv[1])
covered = {str(file) for file in cached_code()}
ours = {name: each for name, each in sys.modules.items() if name.startswith("airflow_dwdeps.")}
print(json.dumps([name for name, each in ours.items() if each.__file__ not in covered]))
"""
    output, _ = in_new_process(code, folder.root).communicate()
    # Lineage has a key of its own, over its whole package.
    assert {name.split(".")[1] for name in json.loads(output)} == {"lineage"}


def test_the_cache_of_an_airflow_with_other_cron_times_is_not_used(monkeypatch):
    stored = store.seal(["any"])
    follows_the_clock = store.airflow_follows_the_clock()

    monkeypatch.setattr(store, "airflow_follows_the_clock", lambda: not follows_the_clock)
    monkeypatch.setattr(store, "code_version", store.code_version.__wrapped__)

    assert store.unseal(stored) is None
