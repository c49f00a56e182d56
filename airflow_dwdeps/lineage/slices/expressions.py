"""Expressions as flat lists in which the columns stand out, so that they can be renamed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from airflow_dwdeps.lineage.dates import NEWEST, UNKNOWN
from airflow_dwdeps.lineage.dialects import HIVE_LIKE, MYSQL_LIKE
from airflow_dwdeps.lineage.jinja.tags import reveal
from airflow_dwdeps.lineage.names import split_name, unquote
from airflow_dwdeps.lineage.select.queries import is_query
from airflow_dwdeps.lineage.syntax.tokens import (
    CLOSING_BRACKETS,
    Token,
    TokenKind,
    Tokens,
    find,
    words,
)

_NO_COLUMNS = words(
    "NULL TRUE FALSE END INTERVAL RLIKE REGEXP ILIKE DIV ESCAPE OVER CURRENT_DATE SYSDATE"
    " CURRENT_TIMESTAMP LOCALTIMESTAMP EXISTS ALL ANY"
)
_TYPES = words("DATE DATETIME TIMESTAMP TIMESTAMPTZ")
_UNITS = words(
    "YEAR YEARS MONTH MONTHS WEEK WEEKS DAY DAYS HOUR HOURS MINUTE MINUTES SECOND SECONDS"
)
_DOUBLE_QUOTES_ARE_STRINGS = HIVE_LIKE | MYSQL_LIKE | {"bigquery"}
_COMPARES = ("=", "==", "<", ">", "<=", ">=", "<>", "!=", "<=>")
_LOGIC = words("OR AND NOT IS IN BETWEEN LIKE RLIKE")
_OR = words("OR")
_AND = words("AND BETWEEN")


class Column(NamedTuple):
    # The last part of its qualifier, or "". Both are in lower case.
    source: str
    name: str


Expression = tuple[str | Column, ...]


class Condition(NamedTuple):
    expression: Expression
    offset: int


class Flattener:
    """Makes expressions of one script's tokens. `variables` are those that it has set so far."""

    def __init__(self, dialect: str) -> None:
        self.variables: dict[str, Expression] = {}
        self._has_double_quoted_strings = dialect in _DOUBLE_QUOTES_ARE_STRINGS

    def conditions(self, tokens: Tokens) -> list[Condition]:
        return [Condition(self.flatten(part), part[0].start) for part in conjuncts(tokens)]

    def flatten(self, tokens: Tokens) -> Expression:
        parts: list[str | Column] = []
        for index, token in enumerate(tokens):
            is_word = token.kind is TokenKind.NAME
            if token.word in CLOSING_BRACKETS:
                parts += self._group(token)
            elif is_word and token.text[0] == "@":
                parts += self.variables.get(token.word, (UNKNOWN,))
            elif is_word and self._is_column(tokens, index):
                parts.append(column_of(token))
            elif (
                token.word in ("=", ">", "|")
                and parts
                and parts[-1] in ("<", ">", "=", "!", "<=", "|")
            ):
                parts[-1] = f"{parts[-1]}{token.word}"
            else:
                parts.append("," if token.word == "," else reveal(token.text))
        return tuple(parts)

    def _group(self, group: Token) -> Expression:
        items = group.items
        if not is_query(items):
            return ("(", *self.flatten(items), ")")
        if items[0].word == "SELECT" and all(token.word != "FROM" for token in items):
            return ("(", *self.flatten(items[1:]), ")")
        is_newest = selects_a_maximum(items) and not any(parameters_in(items))
        return ("(", NEWEST if is_newest else UNKNOWN, ")")

    def _is_column(self, tokens: Tokens, index: int) -> bool:
        token = tokens[index]
        before = tokens[index - 1].word if index else ""
        after = tokens[index + 1].word if index + 1 < len(tokens) else ""
        if after == "(" or before in ("AS", "::") or token.word in _NO_COLUMNS or not token.is_name:
            return False
        if token.word in _TYPES and after[:1] in ("'", '"', "$", "{"):
            return False
        if token.word in _UNITS and (before in ("0", "'", "(") or after == "FROM"):
            return False
        is_string = token.text[0] == '"' and self._has_double_quoted_strings
        return not (is_string or token.text[0] in "${:#%&")


def column_named(name: str) -> Column:
    return Column("", name)


def column_of(token: Token) -> Column:
    return _column(token.text)


@lru_cache(maxsize=4096)
def _column(written: str) -> Column:
    *qualifiers, name = split_name(unquote(written))
    return Column(qualifiers[-1] if qualifiers else "", name)


def conjuncts(tokens: Tokens) -> Iterator[Tokens]:
    """Split a condition into the parts that must all hold."""
    while len(tokens) == 1 and tokens[0].items and not is_query(tokens[0].items):
        tokens = tokens[0].items
    start = 0
    end = find(tokens, _AND) if find(tokens, _OR) == len(tokens) else len(tokens)
    while end < len(tokens):
        if tokens[end].word == "BETWEEN":
            end = find(tokens, _AND, end + 1)
        else:
            yield from conjuncts(tokens[start:end])
            start = end + 1
        end = find(tokens, _AND, end + 1)
    if start:
        yield from conjuncts(tokens[start:])
    elif tokens:
        yield tokens


def selects_a_maximum(select: Tokens) -> bool:
    """Tell `SELECT max(ds) FROM t`, also with a COALESCE around it, from other queries."""
    items = select[1 : find(select, ("FROM",))]
    if len(items) > 1 and items[0].word in ("COALESCE", "NVL", "IFNULL"):
        items = items[1].items[:2]
    return (
        bool(items) and items[0].word == "MAX" and not any(t.word in (",", "OVER") for t in items)
    )


def parameters_in(tokens: Tokens) -> Iterator[str]:
    """Yield the text of each token that may hold a parameter."""
    for token in tokens:
        if token.items:
            yield from parameters_in(token.items)
        elif "$" in token.text or "{" in token.text:
            yield reveal(token.text)


def columns_in(expression: Expression) -> list[Column]:
    return [part for part in expression if isinstance(part, Column)]


# A condition is looked at for each table that it may concern, at each level of its query.
@lru_cache(maxsize=1024)
def text_of(expression: Expression) -> str:
    pieces, last = [], "("
    for part in expression:
        text = part if isinstance(part, str) else part.name
        is_call = text == "(" and last[-1:].isalnum() and last.upper() not in _LOGIC
        is_glued = is_call or last in ("(", "::") or text in (")", ",", "::")
        pieces.append(text if is_glued else f" {text}")
        last = text
    return "".join(pieces)


def substitute(expression: Expression, value_of: Callable[[Column], Expression]) -> Expression:
    parts: list[str | Column] = []
    for part in expression:
        value = value_of(part) if isinstance(part, Column) else (part,)
        parts += value if len(value) == 1 else ("(", *value, ")")
    return tuple(parts)


def comparison(expression: Expression) -> tuple[Expression, str, Expression] | None:
    """Split `a >= b` into its sides, with one that has columns first. Anything else gives None."""
    found, depth = [], 0
    for index, part in enumerate(expression):
        if isinstance(part, str):
            depth += (part == "(") - (part == ")")
            if not depth and (part in _COMPARES or part.upper() in _LOGIC):
                found.append((index, part))
    if len(found) != 1 or found[0][1] not in _COMPARES:
        return None
    index, sign = found[0]
    left, right = expression[:index], expression[index + 1 :]
    sign = {"==": "=", "<=>": "=", "!=": "<>"}.get(sign, sign)
    if columns_in(left):
        return left, sign, right
    return right, sign if sign == "<>" else sign.translate(str.maketrans("<>", "><")), left


def fixed_columns(conditions: Sequence[Condition]) -> Mapping[Column, Expression]:
    """Return the columns that the conditions set equal to a value, such as `ds = '${bizdate}'`."""
    return {
        sides[0][0]: sides[2]
        for condition in conditions
        if (sides := comparison(condition.expression))
        and sides[1] == "="
        and len(sides[0]) == 1
        and isinstance(sides[0][0], Column)
        and not columns_in(sides[2])
        and UNKNOWN not in sides[2]
    }
