"""What a slow command shows. The tests pass the time in, or wait for what must come."""

import io
import os
import pty
import sys
import threading

from airflow_dwdeps.cli import progress as showing
from airflow_dwdeps.cli.progress import Display
from airflow_dwdeps.progress import OPEN_STEPS, Step, counting


def test_a_log_gets_sparse_lines_after_two_seconds(capsys):
    display = Display()
    display.steps += [Step("importing", 0), Step("reading SQL files", 3000)]
    for second in range(200):
        display.steps[1].done = 10 * second
        display.tick(second)
    assert capsys.readouterr() == (
        "",
        "".join(
            f"dwdeps: importing: reading SQL files, {10 * s:,} of 3,000 done ({s} s)\n"
            for s in (2, 7, 14, 28, 56, 112, 172)
        ),
    )


def test_idle_time_and_time_before_other_output_do_not_count(capsys):
    display = Display()
    display.tick(0)
    display.steps.append(Step("logging in", 0))
    display.tick(60)
    display.tick(61)
    display.reset()
    display.tick(62)
    display.tick(63)
    assert capsys.readouterr() == ("", "")


def test_a_terminal_gets_one_line_that_fits_and_is_erased(monkeypatch):
    ours, theirs = pty.openpty()
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(os, "get_terminal_size", lambda _: os.terminal_size((30, 24)))
    with os.fdopen(theirs, "w") as terminal:
        monkeypatch.setattr(sys, "stderr", terminal)
        display = Display()
        display.steps.append(Step("loading", 0))
        for second in (0, 1, 2):
            display.tick(second)
        display.steps.append(Step("reading SQL files", 9))
        display.tick(3)
        display.steps.clear()
        display.tick(4)
        print(".", end="", file=terminal, flush=True)
        shown = b""
        while not shown.endswith(b"."):
            shown += os.read(ours, 1000)
    os.close(ours)
    assert shown.split(b"\r\x1b[K") == [
        b"",
        b"dwdeps: loading (2 s)",
        b"dwdeps: loading: reading SQL ",
        b".",
    ]


def test_a_slow_command_shows_its_steps_and_keeps_its_json_clean(dwdeps, shop, monkeypatch):
    written = threading.Event()

    class Log(io.StringIO):
        def flush(self):
            if "3 of 4" in self.getvalue():
                written.set()

    def slow_at_the_last(items):
        for number, item in enumerate(items):
            assert number < 3 or written.wait(120)
            yield item

    monkeypatch.delenv("DWDEPS_NO_PROGRESS")
    for name in ("_QUIET_SECONDS", "_MOST_GAP"):
        monkeypatch.setattr(showing, name, 0)
    monkeypatch.setattr(sys, "stderr", log := Log())
    monkeypatch.setattr(
        "airflow_dwdeps.project.files.parallel.counting",
        lambda doing, items, total: counting(doing, slow_at_the_last(items), total),
    )
    assert "findings" in dwdeps("check", "shop", "--json").json
    assert "dwdeps: loading the project: reading SQL files, 3 of 4 done (" in log.getvalue()
    assert OPEN_STEPS.get() is None
