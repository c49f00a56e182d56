"""A query as its SELECTs, each with its sources and conditions.

The file has been read once already, so nothing here reports an error. A table in a shape that is
not known here is simply not found, and its days then count as not proved.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from airflow_dwdeps.lineage.select.clauses import JOIN_WORDS
from airflow_dwdeps.lineage.select.queries import branches, is_query, spell, take_cte
from airflow_dwdeps.lineage.slices.expressions import (
    Column,
    Condition,
    Flattener,
    column_of,
    selects_a_maximum,
)
from airflow_dwdeps.lineage.syntax.tokens import Cursor, Token, Tokens, find, split, words
from airflow_dwdeps.lineage.table_uses import name_of

_CLAUSES = words(
    "FROM WHERE GROUP HAVING QUALIFY ORDER LIMIT FETCH DISTRIBUTE SORT CLUSTER WINDOW RETURNING"
    " CONFLICT DUPLICATE DISTRIBUTED SELECT"
)
_NO_ALIASES = words("ON USING LATERAL PARTITION TABLESAMPLE FOR USE FORCE")
_MAKE_VALUES = words("DATE TIMESTAMP INTERVAL DISTINCT")

Named = Mapping[str, "Query"]


class SelectItem(Struct):
    """One column of a SELECT's result. `name` is `*` for a star, and "" if it has none."""

    name: str
    tokens: Tokens


class Source(Struct, eq=False):
    """A table or a subquery in FROM. A CTE has both its `token` and its `query`."""

    alias: str
    token: Token | None
    query: Query | None
    # The words before JOIN.
    join: frozenset[str] = frozenset()
    on: Sequence[Condition] = ()

    @property
    def is_inner(self) -> bool:
        return not self.join & {"LEFT", "RIGHT", "FULL", "ANTI"}


@dataclass(eq=False)
class Select:
    flattener: Flattener
    item_tokens: Tokens = ()
    sources: list[Source] = field(default_factory=list)
    where: list[Condition] = field(default_factory=list)
    # The subqueries in its expressions, each with the word before it.
    subqueries: list[tuple[str, Query]] = field(default_factory=list)
    is_maximum: bool = False
    # Whether it has LIMIT or QUALIFY, so that a row's place in the result depends on other rows.
    picks_rows: bool = False
    # Whether it follows EXCEPT.
    is_subtracted: bool = False

    @cached_property
    def items(self) -> list[SelectItem]:
        return [_item(tokens) for tokens in split(self.item_tokens, ",") if tokens]

    @cached_property
    def names(self) -> list[str]:
        return [item.name for item in self.items]

    @cached_property
    def window_keys(self) -> list[set[str]]:
        return list(_window_keys(self.item_tokens))


class Query(NamedTuple):
    """The branches of a UNION, or one SELECT. `names` are those of `WITH t (a, b)`."""

    selects: list[Select]
    names: tuple[str, ...] = ()


class SelectParser:
    def __init__(self, dialect: str) -> None:
        self.flattener = Flattener(dialect)

    def with_clause(self, cursor: Cursor, named: Named) -> Named:
        """Pass a WITH clause, if one stands here. Return the queries that have a name after it."""
        if not cursor.accept("WITH RECURSIVE", "WITH"):
            return named
        named = dict(named)
        while cursor.peek().is_name:
            listed = cursor.peek(1).items if cursor.peek(2).word == "AS" else ()
            name, body = take_cte(cursor)
            named[name] = Query(self.query(body.items, named).selects, names_in(listed))
            if not cursor.accept(","):
                break
        return named

    def query(self, tokens: Tokens, named: Named) -> Query:
        cursor = Cursor(tokens)
        named = self.with_clause(cursor, named)
        tokens = cursor.rest()
        selects: list[Select] = []
        parts = branches(tokens)
        for part in filter(None, parts):
            first = part[0]
            if first.word == "(" or (first.word == "WITH" and len(parts) > 1):
                selects += self.query(first.items or part, named).selects
            elif first.word in ("VALUES", "VALUE"):
                selects += [Select(self.flattener, row.items) for row in part[1:100] if row.items]
            elif first.word == "TABLE":
                selects.append(self.select([*spell("FROM", first), *part[1:]], named))
            elif first.word in ("SELECT", "FROM"):
                selects.append(self.select(part, named))
        if len(parts) > 1 and selects and any(t.word in ("EXCEPT", "MINUS") for t in tokens):
            selects[-1].is_subtracted = True
        return Query(selects)

    def select(self, tokens: Tokens, named: Named) -> Select:
        clauses = _clauses(tokens)
        items = Cursor(clauses.get("SELECT") or spell("*", tokens[0]))
        items.accept("DISTINCT ON (", "DISTINCT", "ALL")
        select = Select(self.flattener, items.rest())
        select.is_maximum = selects_a_maximum(tokens) and "GROUP" not in clauses
        select.picks_rows = bool(clauses.keys() & {"LIMIT", "FETCH", "QUALIFY"})
        self._sources(select, clauses.pop("FROM", ()), named)
        if where := clauses.get("WHERE"):
            select.where = self.flattener.conditions(where)
        if having := clauses.get("HAVING"):
            # A HAVING without calls tests the groups' keys, as a WHERE would.
            conditions = self.flattener.conditions(having)
            select.where += [each for each in conditions if "(" not in each.expression]
        for clause in clauses.values():
            select.subqueries += self.subqueries(clause, named)
        return select

    def from_tables(self, tables: Tokens) -> Query:
        """Return the query that takes all rows of these tables."""
        return Query([Select(self.flattener, sources=[Source("", t, None) for t in tables])])

    def subqueries(self, tokens: Tokens, named: Named) -> Iterator[tuple[str, Query]]:
        for index, token in enumerate(tokens):
            if not token.items:
                continue
            if is_query(token.items):
                before = " ".join(each.word for each in tokens[max(index - 2, 0) : index])
                yield before, self.query(token.items, named)
            else:
                yield from self.subqueries(token.items, named)

    def _sources(self, select: Select, tokens: Tokens, named: Named) -> None:
        for join, part in _joined(tokens):
            cursor = Cursor(part)
            cursor.accept("ONLY", "LATERAL")
            first = cursor.take()
            if first.items and not is_query(first.items):
                self._sources(select, first.items, named)
                source = Source("", None, None, join)
            elif first.items:
                source = Source("", None, self.query(first.items, named), join)
            elif first.is_name:
                source = Source(column_of(first).name, first, named.get(name_of(first)), join)
            else:
                continue
            if cursor.at("PARTITION") or cursor.peek().is_parameter:
                # Either may choose days in a way that we cannot see.
                source.token = None
            cursor.accept("AS")
            if cursor.peek().is_name and cursor.peek().word not in _NO_ALIASES:
                source.alias = column_of(cursor.take()).name
            rest = cursor.rest()
            start = find(rest, ("ON", "USING"))
            if rest[start:] and rest[start].word == "ON":
                source.on = self.flattener.conditions(rest[start + 1 :])
            elif rest[start + 1 :] and select.sources:
                source.on = [
                    Condition((Column(source.alias, n), "=", Column(other.alias, n)), first.start)
                    for n in names_in(rest[start + 1].items)
                    for other in select.sources[:1]
                ]
            select.subqueries += self.subqueries(rest, named)
            select.sources.append(source)


def names_in(tokens: Tokens) -> tuple[str, ...]:
    """Return the names in a list of columns, which may have types."""
    return tuple(column_of(part[0]).name for part in split(tokens, ",") if part and part[0].is_name)


def _item(tokens: Tokens) -> SelectItem:
    first, last = tokens[0], tokens[-1]
    if first.text.endswith("*"):
        return SelectItem("*", tokens)
    if len(tokens) == 1 or (len(tokens) == 3 and tokens[1].word == "::"):
        return SelectItem(column_of(first).name if first.is_name else "", tokens)
    before = tokens[-2]
    if before.word == "AS":
        return SelectItem(column_of(last).name, tokens[:-2])
    ends_a_value = before.word in ("(", "'", "0") or before.is_name
    if ends_a_value and last.is_name and last.word != "END" and before.word not in _MAKE_VALUES:
        return SelectItem(column_of(last).name, tokens[:-1])
    return SelectItem("", tokens)


def _window_keys(tokens: Tokens) -> Iterator[set[str]]:
    """Yield the columns after PARTITION BY of each window."""
    for index, token in enumerate(tokens):
        if index and tokens[index - 1].word == "OVER":
            words = [each.word.rpartition(".")[2].lower() for each in token.items]
            yield set(words[: words.index("order")] if "order" in words else words)
        elif token.items:
            yield from _window_keys(token.items)


def _clauses(tokens: Tokens) -> dict[str, Tokens]:
    """Split a SELECT by the first word of each clause."""
    clauses: dict[str, Tokens] = {}
    name, start = tokens[0].word, 1
    for index, token in enumerate(tokens):
        word = token.word
        if word not in _CLAUSES or not index:
            continue
        before = tokens[index - 1].word
        after = tokens[index + 1].word if index + 1 < len(tokens) else ""
        is_upsert = word in ("CONFLICT", "DUPLICATE")
        if before in ("DISTINCT", "WITHIN", "AS", ",") and (before, word) != (",", "FROM"):
            continue
        if word in ("GROUP", "ORDER", "DISTRIBUTE", "SORT", "CLUSTER") and after != "BY":
            continue
        if is_upsert and before != "ON":
            continue
        clauses.setdefault(name, tokens[start : index - is_upsert])
        name, start = word, index + 1
        if is_upsert:
            break
    clauses.setdefault(name, tokens[start:])
    return clauses


def _joined(tokens: Tokens) -> Iterator[tuple[frozenset[str], Tokens]]:
    """Yield each item of FROM, with the words before its JOIN."""
    start, join = 0, frozenset[str]()
    for index, token in enumerate(tokens):
        if token.word in (",", "JOIN", "STRAIGHT_JOIN"):
            end = index
            while end > start and tokens[end - 1].word in JOIN_WORDS:
                end -= 1
            yield join, tokens[start:end]
            start, join = index + 1, frozenset(each.word for each in tokens[end:index])
    yield join, tokens[start:]
