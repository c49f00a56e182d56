"""`dwdeps repair`, `backfill` and `rerun`: three ways to choose what a plan runs.

The API server makes the plan and applies all of it in one request. So a command that is killed has
either changed nothing, or left a plan that Airflow finishes by itself.
"""

from __future__ import annotations

import argparse
import sys
import time
from typing import Any

from airflow_dwdeps.cli.arguments import add_flag, add_json, add_repeated, checked
from airflow_dwdeps.cli.output import counted, print_json, say
from airflow_dwdeps.cli.planning import (
    add_confirmation,
    add_reason,
    counts_text,
    is_confirmed,
    print_instances,
)
from airflow_dwdeps.cli.remote import NODE_HELP, Json, add_server, connect, fetch, send
from airflow_dwdeps.cli.times import add_span, span_of, window_of
from airflow_dwdeps.client import ApiError, Client
from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.progress import step

_POLL_SECONDS = 3
# How many polls in a row may go unanswered, as they do while the API server restarts.
_MISSED_LOOKS = 40
_MAX_PARALLEL = 64
_ENDED_WELL = ("fresh", "forced", "dry", "not_chosen", "skipped")
_REQUEST_KEYS = (
    *("command", "node", "exclude", "first", "last"),
    *("upstream", "downstream", "outdated", "trust", "parallel", "again"),
)
_NODES_HELP = f"{NODE_HELP}; or a whole workflow or DAG"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    command = parser.get_default("command")
    if command == "repair":
        parser.add_argument("node", metavar="NODE", nargs="*", help=f"only these: {_NODES_HELP}")
        add_span(parser)
        add_flag(parser, "--downstream", "with NODE: also its readers")
        add_flag(parser, "--outdated", "also redo what older code made, with its readers")
    else:
        parser.add_argument("node", metavar="NODE", nargs="+", help=_NODES_HELP)
        add_span(parser, required=True)
    if command == "backfill":
        add_flag(parser, "--upstream", "also build what it needs and is not fresh")
        add_flag(parser, "--downstream", "also build its readers")
    if command != "rerun":
        add_repeated(parser, "--trust", "NAME", "go on without this input where it has no instance")
    what = "do not run this node or workflow, which then stays stale"
    add_repeated(parser, "--exclude", "NODE", what)
    parser.add_argument(
        "--parallel",
        metavar="N",
        type=_parallel,
        default=1,
        help="how many instances of one node may run at once (default: 1, the oldest first)",
    )
    add_flag(
        parser,
        "--again",
        "also run appends that may have written, once you have deleted their rows",
    )
    add_reason(parser)
    add_confirmation(parser)
    add_flag(parser, "--wait", "show progress to the end, and exit by the result")
    add_server(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    """Preview a plan, ask, apply it, and report. Return the exit code."""
    if args.again and not (args.reason.strip() or args.dry_run):
        raise DwdepsError("--again needs a reason", "Add --reason, and say what was deleted.")
    client = connect(args)
    first, last = window_of(args) if args.command == "repair" else span_of(args)
    asked = vars(args) | {"first": first, "last": last}
    request = {key: asked[key] for key in _REQUEST_KEYS if asked.get(key)}
    plan = fetch(client, "plan", **request)
    if not args.json:
        _show(plan)
    is_needless = not plan["instances"] and not plan["refusals"]
    if is_needless:
        args.dry_run, args.yes = True, False
    if not is_confirmed(args, plan, "Run them?"):
        if args.json:
            print_json(plan)
        elif not is_needless:
            say("Nothing was changed.")
        return 0
    # A user who confirmed has agreed only to what was shown. The digest enforces that.
    digest = None if args.yes else plan["digest"]
    agreed = {"id": plan["id"], "digest": digest, "reason": args.reason}
    plan |= send(client, "plan", request | agreed)
    if not args.json:
        count = counted(len(plan["instances"]), "instance")
        say((f"Started {count}. They go on in Airflow, whether or not this command does.", "green"))
        say(f"To stop them, run `dwdeps plans --cancel {plan['id']}`.")
    return _finish(client, args, plan)


def _finish(client: Client, args: argparse.Namespace, plan: Json) -> int:
    """With --wait, follow an applied plan until it has ended or needs a person."""
    result = _follow(client, plan["id"], args.json) if args.wait and plan["applied"] else None
    if args.json:
        print_json(plan | ({"result": result} if result else {}))
    elif result and result["ok"]:
        has_gaps = "skipped" in result["counts"] or "dry" in result["counts"]
        say((f"Done: {counts_text(result)}.", "yellow" if has_gaps else "green"))
    elif result:
        print_instances([each for each in result["instances"] if each["status"] not in _ENDED_WELL])
        counts = counts_text(result)
        say((f"Not all of it succeeded: {counts}. `dwdeps why NODE` has the cause.", "red"))
        if not result["done"]:
            say("The plan has not ended. It still waits, because:")
            for cause in result["waits_for"]:
                say(f"  {cause}")
    return 0 if result is None or result["ok"] else 1


def _show(plan: Json) -> None:
    title, instances = f"The {plan['command']}", plan["instances"]
    if not instances:
        say((title, "bold"), " has nothing to run.")
        return
    nodes = {each["node"] for each in instances}
    say(
        (title, "bold"),
        f" runs {counted(len(instances), 'instance')} of {counted(len(nodes), 'node')}, "
        "in this order:",
    )
    print_instances(instances)
    if created := {(each["dag_id"], each["run_id"]) for each in instances if each["creates_run"]}:
        say(f"It creates {counted(len(created), 'run')}.")
    if plan["left_out"]:
        say(
            f"It leaves out {counted(plan['left_out'], 'other instance')} in its runs. Airflow "
            "shows those as failed, and a later plan can fill them in."
        )


@step("following the plan")
def _follow(client: Client, plan_id: str, is_quiet: bool) -> Any:
    shown, missed = None, 0
    while True:
        try:
            result, missed = fetch(client, "progress", id=plan_id), 0
        except ApiError:
            if (missed := missed + 1) > _MISSED_LOOKS:
                raise
        else:
            if result["done"] or result["stuck"]:
                return result
            if not is_quiet and result["counts"] != shown:
                say((time.strftime("%H:%M:%S "), "dim"), counts_text(result))
                sys.stdout.flush()
            shown = result["counts"]
        time.sleep(_POLL_SECONDS)


@checked
def _parallel(text: str) -> int:
    if not (text.strip().isdecimal() and 1 <= int(text) <= _MAX_PARALLEL):
        raise DwdepsError(f"{text!r} is not a number from 1 to {_MAX_PARALLEL}")
    return int(text)
