"""What one statement does to the rows of the table that it writes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from airflow_dwdeps.lineage.select.queries import is_query, spell
from airflow_dwdeps.lineage.slices.expressions import (
    Column,
    Condition,
    Expression,
    column_of,
    columns_in,
)
from airflow_dwdeps.lineage.slices.selects import Named, Query, SelectParser, names_in
from airflow_dwdeps.lineage.syntax.tokens import Cursor, Tokens, find, split, words

_SOURCE_STARTS = words("SELECT WITH VALUES VALUE FROM")
_AFTER_SET = words("FROM WHERE WHEN RETURNING ORDER LIMIT")
_ACCUMULATES = words("+ - * / || CONCAT CONCAT_WS ARRAY_APPEND")
_NO_QUERY = Query([])
_NO_ROWS = ("LIMIT 0", "WITH NO DATA", "WHERE FALSE", "WHERE 1 = 0", "WHERE 0 = 1", "WHERE 1 = 2")


class Verb(Enum):
    INSERT = auto()
    # Replaces the rows that its conditions or its query's partitions choose, and else all.
    OVERWRITE = auto()
    # Removes the rows that its conditions choose, and else all.
    DELETE = auto()
    # An UPDATE, a MERGE or an upsert.
    UPDATE = auto()
    # An insert that skips the rows which are there.
    INSERT_MISSING = auto()
    # Such as `SET n = n + 1`.
    ACCUMULATE = auto()
    # Makes a partition of files that something else has loaded.
    ATTACH = auto()
    OTHER = auto()


class Change(NamedTuple):
    verb: Verb
    # The query that gives or finds its rows.
    query: Query = _NO_QUERY
    # Its partition's values, or the conditions of its WHERE.
    conditions: Sequence[Condition] = ()
    # The partition columns that the query gives, which are its last.
    dynamic: Sequence[str] = ()
    # The columns that it lists.
    columns: Sequence[str] = ()
    # Whether it may add rows.
    adds_rows: bool = True
    # For an upsert, the columns by which it finds the rows to change.
    keys: Sequence[str] = ()


def changes_in(parser: SelectParser, tokens: Tokens, target: int, named: Named) -> Iterator[Change]:
    """Read a statement, without its WITH clause, for the table at the offset `target`."""
    place = next((n for n, token in enumerate(tokens) if token.start == target), None)
    reader = _READERS.get(tokens[0].word)
    if place is None or reader is None:
        yield Change(Verb.OTHER)
    else:
        yield from reader(parser, tokens, place, named)


def _insert(parser: SelectParser, tokens: Tokens, place: int, named: Named) -> Iterator[Change]:
    before = {token.word for token in tokens[:place]}
    cursor = Cursor(tokens, place + 1)
    conditions: list[Condition] = []
    dynamic: list[str] = []
    columns: tuple[str, ...] = ()
    is_overwrite = "OVERWRITE" in before
    is_clear = not any(token.is_parameter for token in tokens[:place]) and "ALL" not in before
    while cursor and not _at_source(cursor):
        token = cursor.take()
        if token.word == "PARTITIONS":
            # StarRocks names partitions, and does not give their values.
            is_clear = False
        elif token.word == "PARTITION":
            is_clear &= bool(cursor.peek().items)
            conditions, dynamic = _partition(parser, cursor.take().items)
        elif token.word == "REPLACE" and cursor.accept("WHERE"):
            conditions, is_overwrite = (
                parser.flattener.conditions(cursor.until(_SOURCE_STARTS)),
                True,
            )
        elif token.word == "(" and cursor.peek(-2).word != "PROPERTIES":
            columns = names_in(token.items)
        is_clear &= not token.is_parameter
    rest = cursor.rest()
    query = parser.query(rest, named)
    if not is_clear:
        verb = Verb.OTHER
    elif is_overwrite:
        verb = Verb.OVERWRITE
    else:
        verb = _upsert(parser, tokens, before, column_of(tokens[place]).name) or Verb.INSERT
    keys = [names_in(group.items) for word, group in pairwise(rest) if word.word == "CONFLICT"]
    yield Change(verb, query, conditions, dynamic, columns, keys=keys[0] if keys else ())


def _at_source(cursor: Cursor) -> bool:
    token = cursor.peek()
    return is_query(token.items) or (token.word in _SOURCE_STARTS and not cursor.at("WITH LABEL"))


def _upsert(parser: SelectParser, tokens: Tokens, before: set[str], table: str) -> Verb | None:
    for index, (token, following) in enumerate(pairwise(tokens)):
        if (token.word, following.word) == ("DO", "NOTHING"):
            return Verb.INSERT_MISSING
        if token.word in ("DO", "KEY") and following.word == "UPDATE":
            cursor = Cursor(tokens, index + 2)
            cursor.accept("SET")
            alias = Cursor(tokens, find(tokens, ("AS",)) + 1).peek().word.lower()
            return _assignments(parser, cursor.until(_AFTER_SET), {table, alias})
    if "IGNORE" in before:
        return Verb.INSERT_MISSING
    return Verb.UPDATE if before & {"REPLACE", "UPSERT"} else None


def _assignments(parser: SelectParser, tokens: Tokens, own_names: set[str]) -> Verb:
    """Tell `n = n + 1` from assignments that give the same rows when they run twice."""
    for assignment in split(tokens, ","):
        column, *value = parser.flattener.flatten(assignment) or [""]
        if isinstance(column, Column) and _ACCUMULATES & {str(part).upper() for part in value}:
            for index, part in enumerate(value):
                # MySQL's VALUES(n) is the new row's value.
                is_new = index > 1 and str(value[index - 2]).upper() == "VALUES"
                is_same = isinstance(part, Column) and part.name == column.name and not is_new
                if is_same and isinstance(part, Column) and part.source in {"", *own_names}:
                    return Verb.ACCUMULATE
    return Verb.UPDATE


def _partition(parser: SelectParser, tokens: Tokens) -> tuple[list[Condition], list[str]]:
    parts = [(parser.flattener.flatten(part), part[0].start) for part in split(tokens, ",") if part]
    is_dynamic = [len(expression) == len(columns_in(expression)) for expression, _ in parts]
    return (
        [Condition(*part) for part, dynamic in zip(parts, is_dynamic, strict=True) if not dynamic],
        [
            columns_in(e)[0].name
            for (e, _), dynamic in zip(parts, is_dynamic, strict=True)
            if dynamic
        ],
    )


def _multi_insert(
    parser: SelectParser, tokens: Tokens, place: int, named: Named
) -> Iterator[Change]:
    """Hive's `FROM s INSERT ... SELECT ... INSERT ...` is one INSERT for each target."""
    starts = [index for index, token in enumerate(tokens) if token.word == "INSERT"]
    start = max((index for index in starts if index < place), default=0)
    own = tokens[start : next((index for index in starts if index > place), None)]
    cut = find(own, words("WHERE GROUP HAVING ORDER LIMIT DISTRIBUTE SORT CLUSTER LATERAL"))
    sources = tokens[: min(starts, default=0)]
    yield from _insert(parser, [*own[:cut], *sources, *own[cut:]], place - start, named)


def _own_names(tokens: Tokens, place: int) -> set[str]:
    """Return the target's name and its alias."""
    cursor = Cursor(tokens, place + 1)
    cursor.accept("AS")
    has_alias = cursor.peek().is_name and cursor.peek().word != "SET"
    return {column_of(token).name for token in (tokens[place], *[cursor.peek()] * has_alias)}


def _finding_rows(
    parser: SelectParser, verb: Verb, select: Tokens, own_names: set[str], named: Named
) -> Change:
    """Make the change of an UPDATE or DELETE from the SELECT that would find its rows."""
    query = parser.query(select, named)
    conditions = [
        Condition(tuple(_own(part, own_names) for part in expression), offset)
        for each in query.selects
        for expression, offset in [*each.where, *(c for source in each.sources for c in source.on)]
    ]
    return Change(verb, query, conditions, adds_rows=False)


def _own(part: str | Column, own_names: set[str]) -> str | Column:
    return Column("", part.name) if isinstance(part, Column) and part.source in own_names else part


def _delete(parser: SelectParser, tokens: Tokens, place: int, named: Named) -> Iterator[Change]:
    start = find(tokens, ("FROM",)) + 1
    rest = tokens[start:] if start <= len(tokens) else tokens[place:]
    joined = [spell(",", t)[0] if t.word == "USING" else t for t in rest]
    select = [*spell("SELECT * FROM", tokens[0]), *joined]
    change = _finding_rows(parser, Verb.DELETE, select, _own_names(tokens, place), named)
    yield change if change.conditions else Change(Verb.OTHER)


def _update(parser: SelectParser, tokens: Tokens, place: int, named: Named) -> Iterator[Change]:
    cursor = Cursor(tokens, 1)
    targets = cursor.until(("SET",))
    cursor.take()
    assignments = cursor.until(_AFTER_SET)
    comma = spell(",", tokens[0]) if cursor.accept("FROM") else []
    head = [*spell("SELECT", tokens[0]), *assignments, *spell("FROM", tokens[0])]
    own_names = _own_names(tokens, place)
    verb = _assignments(parser, assignments, own_names)
    yield _finding_rows(parser, verb, [*head, *targets, *comma, *cursor.rest()], own_names, named)


def _merge(parser: SelectParser, tokens: Tokens, place: int, named: Named) -> Iterator[Change]:
    cursor = Cursor(tokens, place)
    target = cursor.until(("USING",))
    cursor.take()
    source = cursor.until(("WHEN",))
    # Every row of the source counts, and only those of the target that ON chooses.
    select = [*spell("SELECT * FROM", tokens[0]), *target, *spell("RIGHT JOIN", tokens[0]), *source]
    verbs = set()
    while cursor:
        word = cursor.take().word
        if word == "SET":
            verbs.add(_assignments(parser, cursor.until(_AFTER_SET), _own_names(tokens, place)))
        elif word in ("UPDATE", "DELETE"):
            verbs.add(Verb.UPDATE)
    verb = next((v for v in (Verb.ACCUMULATE, Verb.UPDATE) if v in verbs), Verb.INSERT_MISSING)
    yield Change(verb, parser.query(select, named))


def _create(parser: SelectParser, tokens: Tokens, place: int, named: Named) -> Iterator[Change]:
    cursor = Cursor(tokens, place + 1)
    while cursor and not (
        cursor.at("SELECT") or (cursor.at("WITH") and cursor.peek(2).word == "AS")
    ):
        if is_query(cursor.peek().items):
            break
        cursor.take()
    query = parser.query(cursor.rest(), named)
    if tokens[place - 1].word != "EXISTS":
        yield Change(Verb.OVERWRITE, query)
    elif query.selects and not _takes_only_columns(tokens, query):
        yield Change(Verb.INSERT_MISSING, query)


def _takes_only_columns(tokens: Tokens, query: Query) -> bool:
    ending = " ".join(token.text.upper() for token in tokens[-4:])
    return len(query.selects) == 1 and ending.endswith(_NO_ROWS)


def _partitions(parser: SelectParser, tokens: Tokens, place: int, named: Named) -> Iterator[Change]:
    """Read the partitions that an ALTER TABLE or a TRUNCATE adds or empties."""
    verb = Verb.DELETE if tokens[0].word == "TRUNCATE" else None
    for token, following in pairwise(tokens[place:]):
        verb = {"DROP": Verb.DELETE, "TRUNCATE": Verb.DELETE, "ADD": Verb.ATTACH}.get(
            token.word, verb
        )
        if token.word == "PARTITION" and verb:
            conditions, names = _partition(parser, following.items or [following])
            yield Change(Verb.OTHER if names else verb, conditions=conditions, adds_rows=False)


def _copy(parser: SelectParser, tokens: Tokens, place: int, named: Named) -> Iterator[Change]:
    # COPY INTO remembers which files it has loaded.
    yield Change(Verb.OTHER if tokens[1].word == "INTO" else Verb.INSERT)


def _refresh(parser: SelectParser, tokens: Tokens, place: int, named: Named) -> Iterator[Change]:
    yield Change(Verb.OTHER if tokens[place + 1 :] and tokens[-1].items else Verb.OVERWRITE)


def assigned(
    parser: SelectParser, tokens: Tokens, named: Named
) -> Mapping[str, Query | Expression]:
    """Return what `SET @day = ...` or MaxCompute's `@rows := SELECT ...` puts in its variable."""
    cursor = Cursor(tokens)
    cursor.accept("SET")
    variable = cursor.take()
    if not (variable.text.startswith("@") and cursor.accept(":=", "=")):
        return {}
    cursor.accept("CACHE ON")
    value = cursor.rest()
    if is_query(value) and tokens[0] is variable:
        return {variable.word: parser.query(value, named)}
    return {variable.word: parser.flattener.flatten(value)}


_READERS = {
    "INSERT": _insert,
    "REPLACE": _insert,
    "UPSERT": _insert,
    "LOAD": _insert,
    "FROM": _multi_insert,
    "DELETE": _delete,
    "UPDATE": _update,
    "MERGE": _merge,
    "CREATE": _create,
    "ALTER": _partitions,
    "TRUNCATE": _partitions,
    "COPY": _copy,
    "REFRESH": _refresh,
    "MSCK": _partitions,
    "REPAIR": _partitions,
}
