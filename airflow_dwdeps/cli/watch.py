"""`dwdeps watch`: send the alerts that are due, from outside Airflow's scheduler."""

from __future__ import annotations

import argparse
import os
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path

from airflow_dwdeps.cli.arguments import add_flag, add_json
from airflow_dwdeps.cli.output import complain, print_json, say
from airflow_dwdeps.cli.remote import add_server, connect, in_plain_words, remember_password
from airflow_dwdeps.client import Client
from airflow_dwdeps.errors import DwdepsError

_INTERVAL = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    mode = parser.add_mutually_exclusive_group()
    add_flag(mode, "--once", "send what is due now, and end")
    add_flag(mode, "--test", "send each notifier a test message")
    add_server(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    remember_password(args)
    client = connect(args)
    if args.once or args.test:
        return _round(client, args)
    while True:
        try:
            # A token expires, so each round logs in again.
            _round(connect(args), args)
        except DwdepsError as error:
            complain(f"{error} Trying again in a minute.")
        sys.stdout.flush()
        time.sleep(_INTERVAL)


def _round(client: Client, args: argparse.Namespace) -> int:
    # Airflow and notifiers log to standard output.
    with redirect_stdout(sys.stderr), in_plain_words(client, "sending alerts"):
        _set_up_as_a_task()
        from airflow_dwdeps.watcher.rounds import send_due_alerts, send_test_messages

        if args.test:
            deliveries = send_test_messages(client)
            is_set_up = bool(deliveries)
        else:
            deliveries, is_set_up = send_due_alerts(client)
    if not is_set_up:
        complain("No DAG has the key `alerts`, so nobody would hear of anything.")
    if args.json:
        print_json({"alerts": [each._asdict() | {"sent": not each.error} for each in deliveries]})
    for notifier, title, error in () if args.json else deliveries:
        say(("Not sent" if error else "Sent", "red" if error else "green"), f": {title}")
        if error:
            say(f"  {notifier}: {error}")
    if args.once and not (deliveries or args.json):
        say("No alert is due.")
    return int(any(each.error for each in deliveries) or (args.test and not is_set_up))


def _set_up_as_a_task() -> None:
    """Use the connections and modules of this machine's Airflow, and log as a task does."""
    # Otherwise Airflow reads connections only from the environment, and not from its database.
    os.environ.setdefault("_AIRFLOW_PROCESS_CONTEXT", "server")
    from airflow import settings
    from airflow.sdk.log import configure_logging

    # Only a task's logging masks secrets.
    configure_logging()
    folders = [settings.DAGS_FOLDER, settings.PLUGINS_FOLDER, str(Path.cwd())]
    sys.path += [folder for folder in folders if folder and folder not in sys.path]
