"""The `dwdeps` command.

Each command's module has `add_arguments(parser)`, and `run(args)`, which returns the exit code.
Only the module of the command that is called is imported.
"""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Container, Sequence
from importlib import import_module

from airflow_dwdeps import __version__
from airflow_dwdeps.cli.arguments import add_command
from airflow_dwdeps.cli.output import complain
from airflow_dwdeps.cli.progress import showing_progress
from airflow_dwdeps.errors import DwdepsError

_COMMANDS = {
    "init": "make a project of a folder of SQL",
    "import": "make a project of a DataWorks export",
    "check": "find dependency mistakes before deployment",
    "graph": "print the nodes and their edges",
    "show": "list a node's inputs and outputs",
    "explain": "show a node's parameters, SQL and upstream instances for one scheduled time",
    "lineage": "list the tables that SQL files read and write",
    "edit": "link nodes, and change their inputs and outputs",
    "compile": "build the cache that lets fresh workers start without parsing SQL",
    "schema": "print the JSON Schema of a YAML file",
    "run": "run a node for a business date, here and without a scheduler",
    "dev": "run a project in a throw-away local Airflow, on DuckDB",
    "status": "say what in a running Airflow is failed, blocked, stale or missing",
    "why": "say why a task of a running Airflow has not run",
    "repair": "run what is failed, blocked, stale or missing, whatever its age",
    "backfill": "build a node for a range of days, across DAGs, and run nothing else",
    "rerun": "run a node's instances again, and all that are downstream of them, across DAGs",
    "plans": "list plans with their progress, or stop one",
    "watch": "send the alerts that are due, every minute",
    "override": "let one instance go on without an input, or without all",
    "accept": "accept rows that failed an audit, so that their readers run",
    "dismiss": "accept what is failed, blocked, stale or missing, until it changes again",
}
# Any other command's module has the command's name.
_MODULES = {
    "import": "importing",
    "repair": "plan_commands",
    "backfill": "plan_commands",
    "rerun": "plan_commands",
    "accept": "dismiss",
}

# What a shell reports for a program that SIGINT or SIGPIPE ended.
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def build_parser(words: Container[str] = _COMMANDS) -> argparse.ArgumentParser:
    """List every command, and add the arguments of those that are among `words`."""
    parser = argparse.ArgumentParser(
        prog="dwdeps",
        description="Wire folders of SQL into Airflow DAGs from their lineage.",
        epilog="Exit code: 0 for success, 1 for errors in the input, 2 for a usage error.",
    )
    parser.add_argument("--version", action="version", version=f"dwdeps {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in _COMMANDS.items():
        command = add_command(subparsers, name, summary)
        if name in words:
            module = import_module(f"airflow_dwdeps.cli.{_MODULES.get(name, name)}")
            command.set_defaults(command=name, run=module.run)
            module.add_arguments(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A Chinese table name must not end the command on a terminal that cannot show it.
        sys.stdout.reconfigure(errors="backslashreplace")
    args = build_parser(sys.argv[1:] if argv is None else argv).parse_args(argv)
    try:
        with showing_progress():
            status: int = args.run(args)
        sys.stdout.flush()
    except DwdepsError as error:
        complain(str(error))
        return 1
    except BrokenPipeError:
        # Python flushes stdout again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    return status
