"""Slow work says here what it is doing. Only a command listens, in `cli/progress.py`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

_Item = TypeVar("_Item")

# The steps that have begun and not ended, the outermost first. None while nobody listens.
OPEN_STEPS: ContextVar[list[Step] | None] = ContextVar("open_steps", default=None)


class Step:
    def __init__(self, doing: str, total: int) -> None:
        self.doing, self.total, self.done = doing, total, 0

    def __str__(self) -> str:
        return f"{self.doing}, {self.done:,} of {self.total:,} done" if self.total else self.doing


@contextmanager
def step(doing: str, total: int = 0) -> Iterator[Step]:
    """Name the work of a block, as in "loading the project". It also decorates a function."""
    new, steps = Step(doing, total), OPEN_STEPS.get()
    if steps is None:
        steps = []
    steps.append(new)
    try:
        yield new
    finally:
        steps.remove(new)


def counting(doing: str, items: Iterable[_Item], total: int) -> Iterator[_Item]:
    """Make a step of a loop."""
    with step(doing, total) as current:
        for item in items:
            yield item
            current.done += 1
