"""`dwdeps init`: adopt a folder of SQL."""

from __future__ import annotations

import argparse
import shlex

from pendulum.tz.local_timezone import get_local_timezone

from airflow_dwdeps.authoring.adopting.adoption import Adoption, Choices
from airflow_dwdeps.authoring.adopting.init import adopt
from airflow_dwdeps.authoring.adopting.sql_files import SqlFileReader
from airflow_dwdeps.cli.arguments import (
    add_flag,
    add_json,
    add_naming,
    add_root,
    checked,
    dialect,
    timezone,
)
from airflow_dwdeps.cli.findings import (
    dag_file_step,
    findings_json,
    one_per_parameter,
    print_findings,
    print_steps,
    print_summary,
    shown_path,
)
from airflow_dwdeps.cli.output import counted, print_json, say
from airflow_dwdeps.lineage.names import Namespace
from airflow_dwdeps.model.project import Code, Project
from airflow_dwdeps.project.files.discovery import PROJECT_FILE
from airflow_dwdeps.schedule.cron import parse_cron

_SHOWN_FILES = 20
_SHOWN_FINDINGS = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_root(parser)
    parser.add_argument(
        "--dialect", type=dialect, help="odps, hologres or any sqlglot dialect (default: a guess)"
    )
    add_naming(parser)
    parser.add_argument(
        "--conn-id", metavar="ID", default="warehouse", help="in Airflow (default: %(default)s)"
    )
    parser.add_argument(
        "--schedule",
        metavar="CRON",
        type=checked(parse_cron),
        default="0 2 * * *",
        help="of each new workflow (default: %(default)s)",
    )
    parser.add_argument(
        "--timezone", metavar="ZONE", type=timezone, help="default: that of this machine"
    )
    add_flag(parser, "--one-workflow", "make one DAG, not one for each folder")
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    namespace = Namespace(args.project, args.database, args.schema)
    reader = SqlFileReader(args.dialect or "", namespace, tuple(args.temp_prefix), args.encoding)
    # In UTC, 02:00 comes before the business date has ended anywhere in the Americas.
    zone = args.timezone or get_local_timezone().name
    choices = Choices(reader, args.conn_id, args.schedule, zone, args.one_workflow)
    done, project = adopt(args.root, choices)
    done.created.sort(key=lambda file: (file.count("/"), file))
    steps = _steps(done, project, args)
    if args.json:
        findings = findings_json(project.findings)
        print_json({"created": done.created, "findings": findings, "steps": steps})
    else:
        _print(done, project, steps)
    return int(any(finding.severity == "error" for finding in project.findings))


def _print(done: Adoption, project: Project, steps: list[str]) -> None:
    for file in done.created[:_SHOWN_FILES]:
        say(("Created ", "green"), shown_path(project.root / file))
    if more := len(done.created[_SHOWN_FILES:]):
        say(("Created ", "green"), f"{counted(more, 'more file')}; --json lists them")
    if not done.created:
        say("Nothing to create; no file was changed.")
    say()
    findings = one_per_parameter(project.findings)
    print_findings(project, findings, _SHOWN_FINDINGS)
    print_summary(project, findings)
    print_steps(steps)


def _namesakes_step(done: Adoption) -> str:
    name, own = next(iter(done.namesakes.items()), ("", ""))
    fix = f"set {done.naming_fix} in dwdeps.yml" if done.naming_fix else "spell both alike"
    return (
        f"Review {counted(len(done.namesakes), 'table')} with a namesake in the project, "
        f"such as {name} and {own}. If they are one table, {fix}. If not, see that its entry under "
        "`external` is not commented out."
    )


def _steps(done: Adoption, project: Project, args: argparse.Namespace) -> list[str]:
    is_new = PROJECT_FILE in done.created
    idle = [
        node.file
        for node in project.nodes.values()
        if is_new and node.sql and not node.errors and not any(o.is_table for o in node.outputs)
    ]
    scripts = [finding.file for finding in project.findings if finding.code is Code.NOT_A_NODE]
    held = [f.file for f in project.findings if f.code is Code.MAY_DESTROY_HISTORY]
    steps = (
        (
            held,
            f"Decide on {counted(len(held), 'file')} that may destroy history, such as "
            f"{''.join(held[:1])}. Until you list it in {PROJECT_FILE}, under `definitions` or "
            "`rebuilds`, such a file does not run, and neither do its readers.",
        ),
        (done.guessed_dialect, f"Confirm `dialect: {done.guessed_dialect}`, which is a guess."),
        (done.guessed_project, f"Confirm `project: {done.guessed_project}`, which the SQL names."),
        (
            done.aliases,
            f"Confirm `aliases` in {PROJECT_FILE}, which says that "
            + " and ".join(f"{alias} is {name}" for alias, name in done.aliases.items())
            + ".",
        ),
        (
            scripts,
            f"Review {counted(len(scripts), 'script')} that nothing runs, such as "
            f"{''.join(scripts[:1])}. Readers of the tables that it names stay in error until it "
            "is a node, or you uncomment them under `external`.",
        ),
        (
            done.guessed_dates,
            f"Confirm the form of the date in {counted(len(done.guessed_dates), 'file')}, such as "
            f"{''.join(done.guessed_dates[:1])}. The script does not show which it expects.",
        ),
        (done.namesakes, _namesakes_step(done)),
        (
            done.unassigned,
            f"Assign {', '.join(done.unassigned)} under `parameters` in {PROJECT_FILE}.",
        ),
        (
            any(finding.severity == "error" for finding in project.findings),
            f"Fix the errors; `dwdeps check {shlex.quote(shown_path(project.root))}` lists them.",
        ),
        (
            done.external,
            f"Review {counted(len(done.external), 'table')} under `external` in {PROJECT_FILE}. "
            "Nothing waits for those, so add a node for each that a job loads.",
        ),
        (
            done.shared,
            f"Review {counted(len(done.shared), 'table')} under `shared_outputs`, which several "
            "files write. Put the writers in order with `dwdeps edit link`.",
        ),
        (
            done.definitions,
            f"Review {counted(len(done.definitions), 'file')} under `definitions`. Those never "
            "run, so set up the database with them yourself.",
        ),
        (
            done.ignored,
            f"Review {counted(len(done.ignored), 'file')} under `ignore`. Those never run.",
        ),
        (
            idle,
            f"Review {counted(len(idle), 'file')} that will run and write no table, such as "
            f"{''.join(idle[:1])}. List under `ignore` what should not run.",
        ),
        (
            is_new and not args.timezone,
            f"Confirm `timezone` in {PROJECT_FILE}, which is this machine's. It must be the zone "
            "in which the days of your data end.",
        ),
        (
            any(file.endswith("workflow.yml") for file in done.created),
            f'Set the schedule in each new workflow.yml; it is "{args.schedule}" now.',
        ),
        (is_new, f"Create the Airflow connection `{args.conn_id}`, or change `conn_id`."),
        (is_new, dag_file_step(project.root)),
    )
    return [step for applies, step in steps if applies]
