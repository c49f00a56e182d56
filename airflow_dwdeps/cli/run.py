"""`dwdeps run`: try one node for a business date, here and without a scheduler."""

from __future__ import annotations

import argparse
import sys
import time
from datetime import datetime
from pathlib import Path
from typing import Any

from airflow_dwdeps import progress
from airflow_dwdeps.authoring.lookup import find_node
from airflow_dwdeps.cli.arguments import NODE_HELP, add_env, add_flag, add_root
from airflow_dwdeps.cli.findings import report_errors
from airflow_dwdeps.cli.output import Part, ask, complain, counted, say
from airflow_dwdeps.cli.times import add_bizdate, both_dates
from airflow_dwdeps.dev.project import check_database, translation_warning
from airflow_dwdeps.dev.standalone_order import NodeAtTime, StandaloneOrder, order_to_run
from airflow_dwdeps.dev.standalone_task import (
    Skipped,
    StandaloneTask,
    airflow_in_process,
    describe_connection,
    use_only_duckdb,
)
from airflow_dwdeps.dev.standalone_values import StandaloneValues
from airflow_dwdeps.errors import DwdepsError, first_few
from airflow_dwdeps.model.environment import Environment
from airflow_dwdeps.model.project import Node, Project
from airflow_dwdeps.model.repeats import unrepeatable
from airflow_dwdeps.model.run_setting import RunMode
from airflow_dwdeps.project.environments import load_in_env


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_root(parser)
    parser.add_argument("node", metavar="NODE", help=NODE_HELP)
    add_bizdate(parser, required=True)
    add_env(parser)
    add_flag(parser, "--upstream", "first run what it needs")
    parser.add_argument(
        "--value",
        action="append",
        default=[],
        metavar="NAME=TEXT",
        help="give a name under `values` this text, and not its node's result",
    )
    add_flag(parser, "--yes", "use real connections without asking")
    parser.add_argument(
        "--database",
        type=Path,
        metavar="FILE",
        help="run on this DuckDB file (default: on its connection, from AIRFLOW_CONN_<ID>)",
    )


def run(args: argparse.Namespace) -> int:
    if args.database:
        check_database(args.database)
    project = load_in_env(args.root, args.env)
    node = find_node(project, args.node)
    if errors := node.errors:
        complain(f"{node.id} has errors, so nothing was run:")
        return report_errors(project, errors)
    plan = order_to_run(project, node, args.bizdate.instances(node.timing), upstream=args.upstream)
    if errors := tuple({error: None for step in plan.steps for error in step.node.errors}):
        complain(f"What {node.id} needs has errors, so nothing was run:")
        return report_errors(project, errors)
    values = StandaloneValues(args.value, plan.steps)
    with airflow_in_process(project):
        tasks = _prepare(project, plan, args.database)
        real = [task.node for task in tasks.values() if task.writes_by_itself or not args.database]
        if node.environment:
            _prepare_environment(node.environment, plan, tasks)
        if not (node.environment and node.environment.write_to):
            _refuse_what_may_not_run_again(real, node)
        _say_what_is_unchecked(plan, upstream=args.upstream)
        # A script that is named beside a DuckDB file is meant to run. One upstream may not be.
        to_confirm = [each for each in real if each.id != node.id or not args.database]
        if to_confirm and not (args.yes or _is_confirmed(plan, to_confirm)):
            say("Nothing was run.")
            return 1
        return _run_steps(plan.steps, tasks, values)


@progress.step("building the tasks")
def _prepare(
    project: Project, plan: StandaloneOrder, database: Path | None
) -> dict[str, StandaloneTask]:
    """Build every task and name every connection, before anything is written."""
    nodes = {step.node.id: step.node for step in plan.steps if step.runs_code}
    tasks = {
        name: StandaloneTask(project, n, on_duckdb=bool(database)) for name, n in nodes.items()
    }
    conn_ids = {
        conn_id for task in tasks.values() for conn_id in task.conn_ids | task.audit_conn_ids
    }
    if database:
        use_only_duckdb(database, conn_ids)
        say(("Database    ", "dim"), (str(database), "bold"), " (DuckDB), for every connection")
        if warning := translation_warning(nodes.values()):
            say((warning, "yellow"))
    else:
        for conn_id, place in [(each, describe_connection(each)) for each in sorted(conn_ids)]:
            say(("Connection  ", "dim"), (conn_id, "bold"), f" ({place})")
    for name, node in nodes.items():
        if tasks[name].writes_by_itself:
            if node.is_sql and not node.operator:
                fix = "Give it a `conn_id`, or try it on DuckDB with --database FILE."
                raise DwdepsError(f"{name} has no connection, and nothing was run", fix)
            say((f"{name} writes wherever its own code says.", "yellow"))
    return tasks


def _prepare_environment(
    environment: Environment, plan: StandaloneOrder, tasks: dict[str, StandaloneTask]
) -> None:
    """Redirect the SQL of every step once, so that a refusal comes before anything has run."""
    for step in plan.steps:
        if step.runs_code:
            tasks[step.node.id].try_redirecting(step.at)
    tables = first_few(sorted(environment.seen_tables)) or "no table"
    if not environment.write_to:
        tables = "its tables under their own names, since it has no `write_to`"
    say(("Environment ", "dim"), (environment.name, "bold"), f", which writes {tables}")


def _refuse_what_may_not_run_again(nodes: list[Node], named: Node) -> None:
    """Only Airflow knows whether an instance has run, or has failed. So any of them might have."""
    refused = [f"{n.id} has `rerun: {n.rerun}`" for n in nodes if n.rerun != "always"]
    upstream = (each for each in nodes if each.id != named.id)
    refused += [
        f"{each.id} cannot run an instance twice" for each in filter(unrepeatable, upstream)
    ]
    if refused:
        raise DwdepsError(
            f"{', '.join(refused)}, and this command cannot tell what has run. Nothing was run",
            "Use `dwdeps backfill` or `dwdeps repair`, which can, or try SQL with --database.",
        )


def _is_confirmed(plan: StandaloneOrder, nodes: list[Node]) -> bool:
    ids = [node.id for node in nodes]
    count = sum(step.runs_code and step.node.id in ids for step in plan.steps)
    what = f"{counted(count, 'instance')} of {', '.join(ids)}"
    if not sys.stdin.isatty():
        fix = f"Add --yes to run {what} for real. SQL can be tried on DuckDB with --database FILE."
        raise DwdepsError("nothing was run, because there is no terminal to ask on", fix)
    return ask(f"Run {what} for real?")


def _say_what_is_unchecked(plan: StandaloneOrder, *, upstream: bool) -> None:
    say(("No dependency is checked, and Airflow will not know of this run.", "yellow"))
    tables = sorted({table.name for step in plan.steps for table in step.node.external_tables})
    if upstream and (lacking := [*plan.left_out, *tables]):
        say((f"Made outside the project, and not run: {', '.join(lacking)}.", "yellow"))


def _run_steps(
    steps: list[NodeAtTime], tasks: dict[str, StandaloneTask], values: StandaloneValues
) -> int:
    """Stop at the first failure. What is held or skipped stops only the steps that need it."""
    xcoms: dict[tuple[str, datetime], dict[tuple[str, str], Any]] = {}
    stopped: dict[NodeAtTime, str] = {}
    ran = 0
    for step in progress.counting("running instances", steps, len(steps)):
        node, started = step.node, time.monotonic()
        _show((f"\n{node.id}", "bold"), f" at {both_dates(step.local_time)}")
        if cause := next((stopped[each] for each in step.after if each in stopped), None):
            stopped[step] = cause
            _show((f"  Not run, because {cause}.", "yellow"))
        elif step.mode is not RunMode.NORMAL:
            if step.mode is RunMode.HOLD:
                stopped[step] = f"{node.id} is on hold"
            _show((f"  Not run: it is {node.run}", "yellow"))
        elif why := values.why_not_chosen(step):
            _show((f"  Not chosen, because {why}.", "dim"))
        elif not step.runs_code:
            _show((f"  A {node.kind.value} node has nothing to run.", "dim"))
        else:
            in_run = xcoms.setdefault((node.dag_id, node.timing.run_time(step.at)), {})
            try:
                values.results[step] = tasks[node.id].run(
                    step.at, in_run, lambda line: _show(f"  {line}"), values.of(step)
                )
            except Skipped as skip:
                stopped[step] = f"{node.id} was skipped"
                _show((f"  Skipped. {skip}", "yellow"))
                continue
            ran += 1
            _show((f"  Succeeded in {time.monotonic() - started:.1f} s", "green"))
    rest = f", and {len(stopped):,} could not run" if stopped else ""
    say(f"\nRan {counted(ran, 'instance')}{rest}.")
    return int(bool(stopped))


def _show(*parts: Part) -> None:
    say(*parts)
    sys.stdout.flush()
