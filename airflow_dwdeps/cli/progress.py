"""Shows on stderr what a command is doing, once it has been busy and silent for two seconds."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from airflow_dwdeps.progress import OPEN_STEPS, Step

_QUIET_SECONDS = 2
_TICK_SECONDS = 0.2
# In a log, the time between two lines doubles from the first of these to the second.
_LEAST_GAP, _MOST_GAP = 5, 60
_ERASE_LINE = "\r\x1b[K"

_display: ContextVar[Display | None] = ContextVar("display", default=None)
_writing = threading.Lock()
# A process that is forked to parse must not inherit a half-written stderr, or its lock.
os.register_at_fork(
    before=_writing.acquire, after_in_parent=_writing.release, after_in_child=_writing.release
)


class Display:
    """One line that is rewritten on a terminal, and sparse plain lines anywhere else."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._stream = sys.stderr
        self._is_terminal = self._stream.isatty() and os.environ.get("TERM") != "dumb"
        self._is_drawn = False
        self._busy_since: float | None = None
        self._due: float = _QUIET_SECONDS

    def tick(self, now: float) -> None:
        if not (doing := ": ".join(map(str, list(self.steps)))):
            self.reset()
            return
        with _writing:
            if self._busy_since is None:
                self._busy_since = now
            if (busy := now - self._busy_since) < self._due:
                return
            line = f"dwdeps: {doing} ({busy:.0f} s)"
            if self._is_terminal:
                # A line that wraps could not be erased.
                columns = os.get_terminal_size(self._stream.fileno()).columns or 80
                self._write(_ERASE_LINE + line[: columns - 1])
                self._is_drawn = True
            else:
                self._write(f"{line}\n")
                self._due = busy + min(max(busy, _LEAST_GAP), _MOST_GAP)

    def reset(self) -> None:
        """Erase the line, and count the two seconds anew."""
        with _writing:
            if self._is_drawn:
                self._write(_ERASE_LINE)
            self._is_drawn, self._busy_since, self._due = False, None, _QUIET_SECONDS

    def _write(self, text: str) -> None:
        self._stream.write(text)
        self._stream.flush()


@contextmanager
def showing_progress() -> Iterator[None]:
    if os.environ.get("DWDEPS_NO_PROGRESS"):
        yield
        return
    display, ended = Display(), threading.Event()

    def keep_showing() -> None:
        # A stderr that was closed is no reason for a traceback.
        with suppress(OSError):
            while not ended.wait(_TICK_SECONDS):
                display.tick(time.monotonic())

    thread = threading.Thread(target=keep_showing, daemon=True)
    shown, listening = _display.set(display), OPEN_STEPS.set(display.steps)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        display.reset()
        _display.reset(shown)
        OPEN_STEPS.reset(listening)


def make_room() -> None:
    """Call this before printing or asking anything."""
    if display := _display.get():
        display.reset()
