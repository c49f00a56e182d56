"""Remember the answers of slow, pure functions, in the cache too: many nodes ask the same."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import msgspec

from airflow_dwdeps.project.cache_store import Cache, digest

_T = TypeVar("_T")


class Answers:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._known: dict[tuple[object, ...], Any] = {}
        # Those of the cache's entries that it has used.
        self.keys: list[str] = []

    def of(self, kind: Any, work: Callable[..., _T], *question: object) -> _T:
        """Return `work(*question)`, whose type is `kind`."""
        try:
            answer = self._known[work, question]
        except KeyError:
            text = repr((work.__name__, question))
            answer = self._known[work, question] = self.under(text, kind, lambda: work(*question))
        return cast(_T, answer)

    def under(self, text: str, kind: Any, work: Callable[[], _T]) -> _T:
        """Return `work()`. `text` must describe all that it depends on."""
        self.keys.append(key := digest(text.encode(errors="backslashreplace")))
        if stored := self._cache.get(key):
            return cast(_T, msgspec.convert(stored[0], kind))
        self._cache.put(key, [answer := work()], is_quick=True)
        return answer
