"""Log in to a running Airflow and call the plugin's API, for the commands that need one."""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from getpass import getpass
from typing import Any
from urllib.parse import urlsplit

from airflow_dwdeps.cli.arguments import checked
from airflow_dwdeps.cli.output import complain
from airflow_dwdeps.client import ApiError, Client
from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.progress import step

Json = dict[str, Any]

NODE_HELP = "workflow.node or dag_id.task_id; where it is clear, its name, file or an output"
_CREDENTIALS = "Set DWDEPS_TOKEN, or give --username with the password in DWDEPS_PASSWORD."


def add_server(parser: argparse.ArgumentParser) -> None:
    # No option takes a secret: other users of the machine can read a command's arguments.
    parser.add_argument(
        "--url",
        type=_address,
        default=os.environ.get("DWDEPS_URL") or "http://localhost:8080",
        help="Airflow's base URL (default: $DWDEPS_URL, or http://localhost:8080)",
    )
    parser.add_argument(
        "--username",
        metavar="NAME",
        help="log in with $DWDEPS_PASSWORD or a prompt (default: $DWDEPS_TOKEN, $DWDEPS_USERNAME)",
    )


def state_words(state: str) -> str:
    return "not started" if state == "none" else state


def connect(args: argparse.Namespace) -> Client:
    token = os.environ.get("DWDEPS_TOKEN", "").strip()
    if token and not args.username:
        # Check it here, because the HTTP library's error message would print the token.
        if not re.fullmatch(r"[!-~]+", token):
            raise DwdepsError("DWDEPS_TOKEN holds characters that no token has", "Copy it again.")
        return Client(args.url, token)
    username = args.username or os.environ.get("DWDEPS_USERNAME")
    password = os.environ.get("DWDEPS_PASSWORD")
    if not username or (password is None and not sys.stdin.isatty()):
        raise DwdepsError(f"there are no credentials for {args.url}", _CREDENTIALS)
    if password is None:
        password = getpass(f"Password of {username}: ")
    client = Client(args.url)
    try:
        with step("logging in"):
            client.log_in(username, password)
    except ApiError as error:
        if error.status is None:
            raise
        # Leave out the server's message, which may repeat the password.
        raise DwdepsError(
            f"{args.url} did not log in {username} (status {error.status})",
            "Check the URL, name and password. With single sign-on, set DWDEPS_TOKEN.",
        ) from None
    return client


def remember_password(args: argparse.Namespace) -> None:
    """Ask for the password now, if it must be asked for, so that `connect` can be called again."""
    username = args.username or (
        not os.environ.get("DWDEPS_TOKEN") and os.environ.get("DWDEPS_USERNAME")
    )
    if username and "DWDEPS_PASSWORD" not in os.environ and sys.stdin.isatty():
        os.environ["DWDEPS_PASSWORD"] = getpass(f"Password of {username}: ")


def find_task(client: Client, name: str) -> dict[str, str]:
    """Return the ids by which the other routes know a node."""
    task = fetch(client, "find", name=name)
    return {"dag_id": task["dag_id"], "task_id": task["task_id"]}


def fetch(client: Client, route: str, **params: Any) -> Any:
    with in_plain_words(client):
        given = {name: value for name, value in params.items() if value is not None}
        return client.get(f"/dwdeps/api/{route}", **given)


def send(client: Client, route: str, body: Json) -> Any:
    """Apply what was previewed."""
    try:
        with in_plain_words(client, "waiting for Airflow to apply it"):
            return client.request("POST", f"/dwdeps/api/{route}", body)
    except (ApiError, KeyboardInterrupt):
        complain("Airflow has taken either all of it or none. Run the same command again.")
        raise


@contextmanager
def in_plain_words(client: Client, doing: str = "waiting for Airflow's answer") -> Iterator[None]:
    try:
        with step(doing):
            yield
    except ApiError as error:
        if error.status == 401 or "JWT" in error.detail:
            raise DwdepsError(f"Airflow refuses the token: {error.detail}", _CREDENTIALS) from None
        # Airflow answers an unknown path with status 200 and its own HTML page.
        if error.status == 200 or error.detail in ("Not Found", "API route not found"):
            raise DwdepsError(
                f"{client.url} has no dwdeps plugin",
                "Check the URL, and install airflow-dwdeps on the API server.",
            ) from None
        if error.detail:
            raise DwdepsError(error.detail) from None
        raise


@checked
def _address(text: str) -> str:
    if "@" in text:
        raise DwdepsError("the URL holds a user name or password", _CREDENTIALS)
    try:
        parts = urlsplit(text.strip())
    except ValueError:
        parts = None
    if not (parts and parts.scheme in ("http", "https") and parts.hostname):
        raise DwdepsError(
            f"{text} is not an http or https URL", "Write https://airflow.example.com."
        )
    return text.strip()
