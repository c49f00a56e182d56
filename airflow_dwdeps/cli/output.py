"""Printing. Text from users' files and arguments never acts as markup or a terminal escape."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from airflow_dwdeps.cli.progress import make_room

if TYPE_CHECKING:
    from rich.console import Console
    from rich.text import Text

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
    if sys.stdout.isatty():
        _console().print(_styled(parts), soft_wrap=True)
    else:
        print(printable("".join(map(_plain, parts))))


def complain(message: str) -> None:
    make_room()
    print(f"dwdeps: {printable(message)}", file=sys.stderr)


def print_json(value: object) -> None:
    make_room()
    # Escapes keep the JSON valid whatever the encoding of stdout.
    print(json.dumps(value, indent=2, ensure_ascii=True))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Part]]) -> None:
    from rich.table import Table

    table = Table(box=None, header_style="dim", padding=(0, 0, 0, _GAP))
    for heading in headings:
        table.add_column(heading, overflow="fold")
    for row in rows:
        table.add_row(*(_styled([cell]) for cell in row))
    console = _console()
    with console.capture() as capture:
        console.print(table)
    make_room()
    for line in capture.get().splitlines():
        print(line.rstrip())


def fits_terminal(rows: Sequence[Sequence[Part]]) -> bool:
    """Tell whether `print_table` would show these rows without breaking a cell."""
    from rich.cells import cell_len

    widths = (max(cell_len(_plain(cell)) for cell in column) for column in zip(*rows, strict=True))
    return sum(_GAP + width for width in widths) <= _console().width


def _plain(part: Part) -> str:
    return part if isinstance(part, str) else part[0]


def _console() -> Console:
    from rich.console import Console

    return Console(highlight=False, width=None if sys.stdout.isatty() else _UNWRAPPED)


def _styled(parts: Iterable[Part]) -> Text:
    from rich.text import Text

    pairs = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((printable(text), style) for text, style in pairs))


def ask(question: str) -> bool:
    """Ask on the terminal. Anything but a yes is a no."""
    make_room()
    try:
        return input(f"{question} [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False
