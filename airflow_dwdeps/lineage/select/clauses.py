"""Recognising the clauses of a SELECT, and skipping the options of its tables."""

from __future__ import annotations

from airflow_dwdeps.lineage.select.expressions import ExpressionScanner
from airflow_dwdeps.lineage.syntax.tokens import Cursor, first_words, unexpected, words

JOIN_WORDS = words(
    "LEFT RIGHT FULL INNER OUTER CROSS NATURAL SEMI ANTI ASOF POSITIONAL DIRECTED GLOBAL ANY ALL"
    " ARRAY"
)
CLAUSES = ("WHERE", "PREWHERE", "GROUP BY", "HAVING", "QUALIFY", "ORDER BY")

_AFTER_TABLE = JOIN_WORDS | words(
    ", AS JOIN STRAIGHT_JOIN ON USING LATERAL WHERE PREWHERE GROUP HAVING QUALIFY ORDER LIMIT"
)
_TAILS = (
    *("ON CONFLICT (", "ON CONFLICT DO", "ON CONFLICT ON", "ON DUPLICATE KEY", "FOR UPDATE"),
    *("FOR SHARE", "FOR NO KEY", "FOR KEY SHARE", "FOR XML", "FOR JSON", "LOCK IN", "WITH DATA"),
    *("WITH NO", "WITH CHECK", "WITH LOCAL", "WITH CASCADED", "WITH READ", "DISTRIBUTED BY"),
    *("DISTRIBUTED RANDOMLY", "DISTRIBUTED REPLICATED", "ZORDER BY", "DISTRIBUTE BY", "SORT BY"),
    *("CLUSTER BY", "OPTION (", "FETCH FIRST", "FETCH NEXT", "FETCH 0", "START WITH"),
    *("CONNECT BY", "USING SAMPLE", "WHERE CURRENT OF", "LOCAL ZORDER BY", "GLOBAL ZORDER BY"),
)
_SELECT_OPTIONS = (
    *("DISTINCT ON (", "DISTINCT", "ALL", "AS STRUCT", "AS VALUE", "TOP 0", "DISTINCTROW"),
    *("STRAIGHT_JOIN", "HIGH_PRIORITY", "SQL_CALC_FOUND_ROWS", "SQL_NO_CACHE", "SQL_CACHE"),
    *("SQL_SMALL_RESULT", "SQL_BIG_RESULT", "SQL_BUFFER_RESULT"),
)
_TABLE_OPTIONS = (
    *("PARTITION (", "PIVOT (", "UNPIVOT (", "UNPIVOT INCLUDE NULLS (", "UNPIVOT EXCLUDE NULLS ("),
    *("MATCH_RECOGNIZE (", "MATCH_CONDITION (", "AT (", "BEFORE (", "CHANGES (", "WITH ("),
    *("REPEATABLE (", "SEED (", "WITH ORDINALITY", "WITH OFFSET", "[", "*"),
    *("TEMPORARY PARTITION (", "PARTITIONS (", "TABLET ("),
    *("TABLESAMPLE 0 %", "TABLESAMPLE 0 PERCENT", "TABLESAMPLE 0 ROWS"),
    *(
        f"{verb} {method} ("
        for verb in ("TABLESAMPLE", "SAMPLE")
        for method in ("", "BERNOULLI", "SYSTEM", "RESERVOIR", "ROW", "BLOCK", "SYSTEM_ROWS")
    ),
    *(
        f"{verb} {noun} {purpose} ("
        for verb in ("USE", "FORCE", "IGNORE")
        for noun in ("INDEX", "KEY")
        for purpose in ("", "FOR JOIN", "FOR ORDER BY", "FOR GROUP BY")
    ),
)
_TIME_TRAVEL = tuple(
    f"{lead} {unit} {span}"
    for span in ("AS OF", "BETWEEN")
    for lead in ("FOR", "")
    for unit in ("SYSTEM_TIME", "SYSTEM TIME", "SYSTEM_VERSION", "TIME", "TIMESTAMP", "VERSION")
)
_TAIL_STARTS = first_words(*_TAILS) | words("LIMIT OFFSET RETURNING WINDOW SETTINGS")
# No other word starts a clause, a join or a table's option.
STARTS = (
    first_words(*CLAUSES, *_TABLE_OPTIONS, *_TIME_TRAVEL)
    | _TAIL_STARTS
    | JOIN_WORDS
    | words("FROM INTO LATERAL JOIN STRAIGHT_JOIN FINAL")
)


def at_tail(cursor: Cursor) -> bool:
    """Tell whether the last clauses start here, such as LIMIT. Only their subqueries matter."""
    word = cursor.peek().word
    if word not in _TAIL_STARTS:
        return False
    # These may also be aliases.
    if word in ("LIMIT", "OFFSET", "RETURNING"):
        return cursor.peek(1).word not in ("", ",", "FROM", "ON", "JOIN", "WHERE")
    if word in ("WINDOW", "SETTINGS"):
        return cursor.peek(2).word == ("AS" if word == "WINDOW" else "=")
    if cursor.at("ON CONFLICT") and cursor.peek(2).is_parameter and cursor.peek(3).word == "DO":
        return True
    if word == "USING" and cursor.peek(1).is_name and cursor.peek(2).word == "(":
        # MaxCompute's user-defined join.
        return True
    return cursor.at(*_TAILS) > 0


def pass_select_options(cursor: ExpressionScanner) -> None:
    while cursor.skim(*_SELECT_OPTIONS):
        pass
    if cursor.peek().word == "TOP" and cursor.peek(2).word not in (",", "AS", "FROM"):
        cursor.skim("TOP (")


def pass_table_option(cursor: ExpressionScanner, *, has_alias: bool) -> bool:
    if cursor.accept("LATERAL VIEW"):
        _lateral_view(cursor)
    elif cursor.accept(*_TIME_TRAVEL):
        cursor.passed.append(cursor.until(_AFTER_TABLE))
    elif cursor.at("PARTITION") and _at_alias(Cursor(cursor.tokens, cursor.index + 1)):
        # Doris needs no brackets around one partition.
        cursor.index += 2
    elif cursor.skim(*_TABLE_OPTIONS):
        # `t a PIVOT (...) p` has two aliases. The outline keeps only the first.
        if has_alias and (cursor.accept("AS") or _at_alias(cursor)):
            cursor.take()
            cursor.skim("(")
    else:
        return has_alias and cursor.accept("FINAL")
    return True


def _at_alias(cursor: Cursor) -> bool:
    token = cursor.peek()
    opens_more = token.word in _AFTER_TABLE or at_tail(cursor) or cursor.at(*_TABLE_OPTIONS)
    return token.is_name and not opens_more


def _lateral_view(cursor: ExpressionScanner) -> None:
    cursor.accept("OUTER")
    cursor.name()
    if cursor.accept(":"):
        cursor.name()
    if not cursor.skim("("):
        raise unexpected(cursor.peek(), "a function's arguments")
    cursor.index += _at_alias(cursor)
    if cursor.accept("AS") or _at_alias(cursor):
        cursor.take()
        while cursor.at(",") and _is_column(cursor):
            cursor.index += 2


def _is_column(cursor: Cursor) -> bool:
    """After a LATERAL VIEW's comma, tell a column from a table, which has a dot or an alias."""
    name, after = cursor.peek(1), Cursor(cursor.tokens, cursor.index + 2)
    has_alias = after.at("AS") or (_at_alias(after) and after.peek().text.isidentifier())
    return name.is_name and "." not in name.text and not has_alias
