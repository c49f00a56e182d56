"""Cross-checking our reader: the tables that sqlglot finds in a file and our reader does not."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from airflow_dwdeps.lineage.sqlglot_reader import FoundTable, Role, read_statements
from airflow_dwdeps.lineage.syntax.tokens import (
    CLOSING_BRACKETS,
    RESERVED,
    Token,
    TokenKind,
    Tokens,
    words,
)
from airflow_dwdeps.lineage.table_uses import TableUses

_STARTS_TABLE_LIST = words("APPLY DELETE FROM JOIN STRAIGHT_JOIN TRUNCATE UPDATE USING")
_ENDS_TABLE_LIST = words("GROUP HAVING LIMIT ORDER QUALIFY SELECT SET VALUES VIEW WHERE WINDOW")
_BEFORE_TABLE = _STARTS_TABLE_LIST | words(
    "CLONE COPY EXISTS IN INHERITS INSERT INTO LATERAL LIKE MERGE OF ONLY OVERWRITE PIVOT STREAM"
    " TABLE TO UNPIVOT VIEW"
)
_KEYWORDS = RESERVED | _BEFORE_TABLE | _ENDS_TABLE_LIST | words("EXPLODE IF PARTITION")


def missed_tables(text: str, dialect: str, uses: TableUses) -> list[FoundTable]:
    """Return the tables that only sqlglot finds in a text that `uses` has recorded.

    A name that our reader met and set aside on purpose, such as a temporary table, is not missed.
    """
    return [
        table
        for tables in read_statements(text, dialect)
        for table in tables or ()
        if table.role is not Role.CALL and not uses.has_met(table.name)
    ]


def needs_second_reading(statements: Iterable[Tokens], uses: TableUses) -> bool:
    """Tell whether a name that our reader did not record stands where a table could.

    sqlglot is too slow to read every file at a DAG parse. This scan uses none of our grammar, and
    errs towards yes: `EXTRACT(day FROM paid_at)` is enough.
    """
    return any(
        not uses.has_met(name)
        for tokens in statements
        for name in _in_place_of_table(tokens, frozenset(), in_list=False)
    )


def _in_place_of_table(tokens: Tokens, ctes: frozenset[str], *, in_list: bool) -> Iterator[Token]:
    """Yield such names, apart from the `ctes` defined so far. `in_list` is true after FROM."""
    expects_table = in_list
    for index, token in enumerate(tokens):
        word = token.word
        if word in CLOSING_BRACKETS:
            yield from _in_place_of_table(token.items, ctes, in_list=expects_table)
            if index > 1 and tokens[index - 1].word == "AS":
                ctes |= {tokens[index - 2].word}
        elif expects_table and token.kind is TokenKind.NAME and word not in _KEYWORDS:
            if in_list and _word_at(tokens, index + 1) == "(":
                # A table function's arguments may name tables: FROM predict(MODEL m, orders).
                yield from _names(tokens[index + 1].items)
            elif not (in_list and word in ctes):
                yield token
        if word in _STARTS_TABLE_LIST:
            in_list = True
        elif word in _ENDS_TABLE_LIST:
            in_list = False
        expects_table = word in _BEFORE_TABLE or (in_list and word == ",")


def _word_at(tokens: Tokens, index: int) -> str:
    return tokens[index].word if index < len(tokens) else ""


def _names(tokens: Tokens) -> Iterator[Token]:
    for token in tokens:
        if token.is_name:
            yield token
        yield from _names(token.items)
