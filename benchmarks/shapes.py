"""The generated projects that the benchmarks measure. The same arguments give the same bytes."""

from __future__ import annotations

import random
from pathlib import Path
from typing import Any

import yaml

from tests.data.make_warehouse import NODES_PER_WORKFLOW, PROJECT_YML, make_warehouse, write

# Each is a cron without its minute. A tenth of the workflows takes each entry.
CYCLES = ("{h} * * *",) * 3 + ("* * * *", "{h} * * *", "{h} * * 1", "{h} * * *", "{h} 1 * *")
CYCLES += ("* * * *", "{h} * * *")
ZONES = ("Asia/Shanghai",) * 4 + ("UTC", "Europe/Berlin", "America/New_York")
EXTERNAL = """\
external:
  - "source.*"
  - {table: "vendor.*", ready: "SELECT 1 FROM {table} WHERE ds = '${bizdate}' LIMIT 1"}
"""
SEVERAL_STATEMENTS = """\
SET preserve_insertion_order = false;
{stage} {staged} AS
{query};
CREATE TABLE IF NOT EXISTS {table} (
    bizdate VARCHAR, customer_id INT, region VARCHAR, quantity INT, amount DOUBLE, amount_rank INT
);
DELETE FROM {table} WHERE bizdate = '${{bizdate}}';
INSERT INTO {table} SELECT * FROM {staged};
"""
SCRIPTS = {
    ".sh": 'set -eu\nbizdate=$1\necho "Loading $bizdate"\npsql warehouse <<SQL\n{}SQL\n',
    ".py": (
        "import sys\n\nimport duckdb\n\nbizdate = sys.argv[1]\n"
        'with duckdb.connect("warehouse.db") as db:\n    db.execute(f"""\n{}""")\n'
    ),
}
AUDITS = ({"rows": {"min": 1}}, {"unique": ["customer_id"]}, {"not_null": ["region", "amount"]})


def uniform(root: Path, nodes: int) -> None:
    """Write workflows of 100 nodes on one schedule, each node one statement with no settings."""
    make_warehouse(root, nodes, workflows=max(1, nodes // NODES_PER_WORKFLOW), seed=0)


def realistic(root: Path, nodes: int) -> None:
    """Write the uniform warehouse, and add what docs/performance.md lists for a realistic one."""
    uniform(root, nodes)
    rng = random.Random(0)
    write(root / "dwdeps.yml", PROJECT_YML + "catchup: true\n" + EXTERNAL)
    folders = sorted(file.parent for file in root.glob("*/workflow.yml"))
    keep_days: set[Path] = set()
    for index, folder in enumerate(folders):
        cycle, hour = CYCLES[index % len(CYCLES)], rng.randrange(1, 5)
        schedule = f"{rng.randrange(60)} {cycle.format(h=hour)}"
        workflow = {"schedule": schedule, "timezone": ZONES[index % len(ZONES)]}
        write(folder / "workflow.yml", yaml.safe_dump(workflow))
        is_daily = cycle == CYCLES[0]
        settings = {
            file: _node_settings(file, is_daily, rng) for file in sorted(folder.glob("*.sql"))
        }
        if is_daily:
            reader = rng.choice(sorted(folder.glob("dwd_*.sql")))
            result = rng.choice(sorted(rng.choice(folders[index:]).glob("ads_*.sql")))
            settings[reader].pop("schedule", None)
            settings[reader]["inputs"] = [{"output": result.stem, "mode": "previous"}]
            keep_days.add(result)
            for reader in sorted(folder.glob("dws_*.sql")):
                if rng.random() < 0.4:
                    keep_days.update(_add_window(reader, rng))
        for file, values in settings.items():
            sql = _realistic_sql(file, rng, keeps_days=file in keep_days)
            if file.stem.startswith(("ods_", "dwd_")) and rng.random() < 0.2:
                values |= _move_into_script(file, sql, rng)
            else:
                write(file, sql)
                if rng.random() < 0.2:
                    values["audits"] = rng.sample(AUDITS, rng.randint(1, len(AUDITS)))
            if values:
                write(file.with_suffix(".yml"), yaml.safe_dump(values))


def _node_settings(file: Path, is_daily: bool, rng: random.Random) -> dict[str, Any]:
    values: dict[str, Any] = {}
    if is_daily and rng.random() < 0.3:
        is_hourly = file.stem.startswith("ods_") and rng.random() < 0.3
        values["schedule"] = (
            f"{rng.randrange(60)} {'*' if is_hourly else rng.randrange(5, 8)} * * *"
        )
    if rng.random() < 0.05:
        values["depends_on_past"] = True
    if file.stem.startswith("ads_") and rng.random() < 0.2:
        values["ready_by"] = "48h"
    return values


def _realistic_sql(file: Path, rng: random.Random, *, keeps_days: bool) -> str:
    text = file.read_text()
    if file.stem.startswith("ods_"):
        schema = "vendor" if rng.random() < 0.2 else "source"
        text = text.replace("AS numbers (n)", f"AS numbers (n), {schema}.{file.stem[4:]}")
    if rng.random() < 1 / 4 or keeps_days:
        stage, staged = "CREATE OR REPLACE TEMPORARY TABLE", "staged"
        if rng.random() < 1 / 3:
            stage, staged = "CREATE OR REPLACE TABLE", f"stg_{file.stem}"
        query = text.partition("\n")[2].strip()
        text = SEVERAL_STATEMENTS.format(table=file.stem, query=query, stage=stage, staged=staged)
    return text


def _add_window(file: Path, rng: random.Random) -> list[Path]:
    """Read several days of the first input, if it is in this workflow. Return its file."""
    text = file.read_text()
    writer = file.with_stem(text.partition("FROM ")[2].split()[0])
    if not writer.exists():
        return []
    window = f"BETWEEN '${{yyyymmdd-{rng.choice((2, 6, 6, 29))}}}' AND '${{bizdate}}'"
    write(file, text.replace("= '${bizdate}'", window, 1))
    return [writer]


def _move_into_script(file: Path, sql: str, rng: random.Random) -> dict[str, Any]:
    """Replace a SQL file by a shell or Python script that sends it. Return the node's settings."""
    script = file.with_suffix(rng.choice((".sh", ".sh", ".py")))
    sql = sql.replace("'${bizdate}'", "'{bizdate}'" if script.suffix == ".py" else "'$bizdate'")
    write(script, SCRIPTS[script.suffix].format(sql))
    file.unlink()
    return {"script": script.name, "parameters": {1: "${bizdate}"}}


def chain(root: Path, workflows: int, *, mixed: bool) -> None:
    """Write one-node workflows in a chain, whose first reads the last one's previous instance.

    Their times all differ. With `mixed` they are daily, hourly, weekly and monthly in turn.
    """
    write(root / "dwdeps.yml", PROJECT_YML + "catchup: true\n")
    cycles = ("{h} * * *", "* * * *", "{h} * * 1", "{h} 1 * *") if mixed else ("{h} * * *",)
    for n in range(workflows):
        hour, minute = divmod(n * 7 % 1440, 60)
        cron = f"{minute} {cycles[n % len(cycles)].format(h=hour)}"
        write(root / f"wf{n:04}" / "workflow.yml", f'schedule: "{cron}"\n')
        query = f"SELECT * FROM t{(n - 1) % workflows}"
        write(root / f"wf{n:04}" / f"t{n}.sql", f"CREATE OR REPLACE TABLE t{n} AS {query}\n")
    write(root / "wf0000" / "t0.yml", f"inputs: [{{output: t{workflows - 1}, mode: previous}}]\n")
