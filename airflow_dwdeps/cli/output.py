"""Printing. Text from users' files and arguments never acts as markup or a terminal escape."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING

from airflow_dwdeps.cli.progress import make_room

if TYPE_CHECKING:
    from rich.console import Console

# Text, or text with a rich style.
Part = str | tuple[str, str]

# Control characters but for tab and newline, and those that reorder what follows them.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

# Where there is no terminal, nothing is wrapped, so that each row can be found with grep.
_UNWRAPPED = 100_000
_GAP = 2


def printable(text: str) -> str:
    """Replace control characters, which a terminal would act on, with visible escapes."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def say(*parts: Part) -> None:
    """Print one line, in colour on a terminal."""
    make_room()
    print("".join(map(_painted, parts)) if sys.stdout.isatty() else _plain(*parts))


def complain(message: str) -> None:
    make_room()
    print(f"dwdeps: {printable(message)}", file=sys.stderr)


def print_json(value: object) -> None:
    make_room()
    # Escapes keep the JSON valid whatever the encoding of stdout.
    print(json.dumps(value, indent=2, ensure_ascii=True))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Part]]) -> None:
    from rich.cells import cell_len

    lines = [[(heading, "dim") for heading in headings], *rows]
    if not (fits_terminal(lines) and all(_plain(*line).isprintable() for line in lines)):
        _print_folded(headings, lines[1:])
        return
    # Laying out a plan of 10,000 instances would take rich five seconds.
    widths = _widths(lines)
    for line in lines:
        parts: list[Part] = []
        blanks = _GAP
        for cell, width in zip(line, widths, strict=True):
            if text := _plain(cell):
                parts += " " * blanks, cell
                blanks = 0
            blanks += width - cell_len(text) + _GAP
        say(*parts)


def fits_terminal(rows: Sequence[Sequence[Part]]) -> bool:
    """Tell whether `print_table` would show these rows without breaking a cell."""
    return sum(_GAP + width for width in _widths(rows)) <= _console().width


def _widths(rows: Sequence[Sequence[Part]]) -> list[int]:
    from rich.cells import cell_len

    return [max(cell_len(_plain(cell)) for cell in column) for column in zip(*rows, strict=True)]


def _print_folded(headings: Sequence[str], rows: Iterable[Sequence[Part]]) -> None:
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, header_style="dim", padding=(0, 0, 0, _GAP))
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(Text.assemble((_plain(cell), _style(cell))) for cell in row))
    console = _console()
    with console.capture() as capture:
        console.print(table)
    make_room()
    for line in capture.get().splitlines():
        print(line.rstrip())


def _plain(*parts: Part) -> str:
    return printable("".join(part if isinstance(part, str) else part[0] for part in parts))


def _style(part: Part) -> str:
    return "" if isinstance(part, str) else part[1]


def _painted(part: Part) -> str:
    text = _plain(part)
    return text and text.join(_escapes(_style(part)))


@cache
def _escapes(style: str) -> list[str]:
    """Return what this terminal needs before and after a text in that style."""
    console = _console()
    with console.capture() as capture:
        console.print("|", style=style, end="")
    return capture.get().split("|")


def _console() -> Console:
    from rich.console import Console

    return Console(highlight=False, width=None if sys.stdout.isatty() else _UNWRAPPED)


def ask(question: str) -> bool:
    """Ask on the terminal. Anything but a yes is a no."""
    make_room()
    try:
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False
