"""Having sqlglot parse a SELECT's outline, and checking that it finds the same tables as we."""

from __future__ import annotations

from bisect import bisect_left
from functools import lru_cache
from itertools import accumulate

import sqlglot
from msgspec import Struct
from sqlglot import exp
from sqlglot.errors import ParseError

from airflow_dwdeps.lineage.dialects import sqlglot_name
from airflow_dwdeps.lineage.select.outline import Outline
from airflow_dwdeps.lineage.syntax.tokens import SqlError, Token, unexpected


class FromItem(Struct, frozen=True):
    """An item of a FROM clause. A subquery, a function or a file has no `name`."""

    name: Token | None
    alias: Token | None


def parse_sources(outline: Outline, dialect: str) -> list[FromItem]:
    """Return what a SELECT reads from, in order."""
    try:
        found = _tables(" ".join(outline.words), sqlglot_name(dialect))
    except ParseError as error:
        ends = list(accumulate(len(word) + 1 for word in outline.words))
        column = error.errors[0]["col"] if error.errors else 0
        raise unexpected(outline.tokens[bisect_left(ends, column or 0)]) from None
    # Our outline and sqlglot's tree must agree on which names are tables.
    if lost := outline.tables ^ {name for name, _ in found if name >= 0}:
        token = outline.tokens[min(lost)]
        raise SqlError(f"Cannot tell whether {token.shown} is a table", token.start)
    tokens: list[Token | None] = [*outline.tokens, None]
    return [FromItem(tokens[name], tokens[alias]) for name, alias in found]


# Outlines hold no names, so many SELECTs have the same one, and it is parsed only once.
@lru_cache(maxsize=4096)
def _tables(sql: str, dialect: str) -> tuple[tuple[int, int], ...]:
    """Return the token indexes of each table's name and alias, with -1 for none."""
    tree = sqlglot.parse_one(sql, read=dialect)
    found = [(_index(table.name), _index(table.alias)) for table in tree.find_all(exp.Table)]
    return tuple(sorted(found, key=max))


def _index(stand_in: str) -> int:
    return int(stand_in[1:]) if stand_in[1:].isdigit() else -1
