"""Skipping values and operators, in the spellings of all dialects.

Each `pass_...` function moves the cursor past one thing, and keeps any brackets for a later search.
"""

from __future__ import annotations

import re

from airflow_dwdeps.lineage.syntax.tokens import (
    Cursor,
    Token,
    TokenKind,
    Tokens,
    first_words,
    unexpected,
    words,
)

_PREFIXES = words("NOT - + ~ ! @ % & : #")
_WORD_PREFIXES = words("BINARY PRIOR CONNECT_BY_ROOT")
# What may stand before a value. MaxCompute can make a Java object with `new`.
VALUE_OPENERS = _PREFIXES | _WORD_PREFIXES | words("CASE NEW")
_COMPARISONS = (
    *("BETWEEN SYMMETRIC", "NOT BETWEEN SYMMETRIC", "BETWEEN", "NOT BETWEEN"),
    *("IS DISTINCT FROM", "IS NOT DISTINCT FROM", "IS NOT", "IS"),
    *("AT TIME ZONE", "SIMILAR TO", "NOT SIMILAR TO", "SOUNDS LIKE", "OPERATOR (", "GLOBAL IN"),
)
_INFIX = words(
    "LIKE ILIKE RLIKE REGEXP IREGEXP GLOB DIV MOD XOR OVERLAPS ESCAPE COLLATE IN"
    " MATCH_ALL MATCH_ANY MATCH_PHRASE MATCH_PHRASE_PREFIX MATCH_REGEXP"
)
_SUFFIXES = (
    *("IGNORE NULLS", "RESPECT NULLS", "NULLS FIRST", "NULLS LAST", "AT LOCAL", "ISNULL", "["),
    *("NOTNULL", "NOT NULL", "WITH ROLLUP", "WITH CUBE", "WITH TOTALS", "ASC", "DESC"),
    *("OVER (", "FILTER (", "WITHIN GROUP (", "KEEP (", "AGAINST (", "GROUPING SETS ("),
    *("EXCEPT (", "EXCLUDE (", "REPLACE (", "RENAME (", "MEMBER OF (", "ROLLUP (", "CUBE ("),
    *("UESCAPE '", "USING <", "USING >", "USING OPERATOR (", ". *"),
    *("WITH UNIQUE KEYS", "WITHOUT UNIQUE KEYS", "YEAR TO MONTH", "DAY TO SECOND"),
)
_SUFFIX_STARTS = first_words(*_SUFFIXES) | words(":: :")
_TYPE_WORDS = ("PRECISION", "VARYING", "WITH TIME ZONE", "WITHOUT TIME ZONE", "(", "[")
_LITERAL_TYPES = words(
    "DATE TIME DATETIME TIMESTAMP TIMESTAMPTZ TIMESTAMP_NTZ TIMESTAMP_LTZ JSON NUMERIC BIGNUMERIC"
    " DECIMAL"
)
# A string, or a parameter that will become one.
_LITERAL_STARTS = ("'", '"', "$", "{", ":")
_UNIT = re.compile(
    r"(?:YEAR|QUARTER|MONTH|WEEK|DAY|HOUR|MINUTE|(?:MILLI|MICRO|NANO)?SECOND)S?(?:_[A-Z]+)?"
)
_LONGEST_INTERVAL = 16
# Values that are written like a column, such as CURRENT_DATE and `ids.NEXTVAL`.
_BUILT_IN_VALUE = re.compile(
    r"NULL|TRUE|FALSE|UNKNOWN|DEFAULT|ARRAY|(?:CURRENT|UTC|SYS|LOCALTIME)\w*|(?:\w+_)?USER"
    r"|.*\.(?:NEXTVAL|CURRVAL)"
)


class ExpressionScanner(Cursor):
    """A cursor that keeps what it passed over, so that it can be searched for subqueries."""

    __slots__ = ("passed",)

    def __init__(self, tokens: Tokens) -> None:
        super().__init__(tokens)
        self.passed: list[Tokens] = []

    def skim(self, *phrases: str) -> bool:
        """Like `accept`. If the phrase ends in brackets, keep them to search for subqueries."""
        if not (length := self._length(phrases)):
            return False
        self.index += length
        if self.peek(-1).items:
            self.passed.append([self.peek(-1)])
        return True


def is_column(value: Token) -> bool:
    """Tell whether a value of one token is a column's name. A quoted one might be a string."""
    is_plain_name = value.is_name and value.text.replace(".", "_").isidentifier()
    return is_plain_name and not _BUILT_IN_VALUE.fullmatch(value.word)


def pass_prefix(cursor: ExpressionScanner) -> bool:
    word = cursor.peek().word
    is_word = word in _WORD_PREFIXES or (word == "NEW" and cursor.peek(2).word == "(")
    found = word in _PREFIXES or (is_word and cursor.peek(1).is_name)
    cursor.index += found
    return found


def pass_value(cursor: ExpressionScanner) -> None:
    """Pass a column, a literal, a call or brackets."""
    token = cursor.take()
    if token.is_name and not (token.word in ("GROUP", "ORDER") and cursor.at("BY")):
        _rest_of_name(cursor, token)
    elif token.kind is TokenKind.GROUP:
        cursor.passed.append([token])
    elif token.kind is TokenKind.STRING:
        cursor.skip(("'",))
    elif token.word in ("INSERT", "LIKE", "WITH") and cursor.at("("):
        cursor.skim("(")
    elif token.word not in ("0", "*", "?", "LIKE"):
        raise unexpected(token, "a value")
    if token.word in ("0", "'") and _UNIT.fullmatch(cursor.peek().word):
        # Hive needs no INTERVAL in `ds - 30 days`.
        cursor.take()
        cursor.index += 2 * cursor.at("TO")


def _rest_of_name(cursor: ExpressionScanner, name: Token) -> None:
    _type_arguments(cursor, name)
    following = cursor.peek()
    if following.word == "::":
        # A column may be called like a type, as in `timestamp::date`.
        return
    if name.word == "INTERVAL" and following.word not in (",", "AS", "FROM", "=", "<", ">"):
        _interval(cursor)
    elif following.word == "(" or (name.word, following.word) == ("MAP", "{"):
        cursor.passed.append([name, cursor.take()])
    elif name.word in _LITERAL_TYPES:
        cursor.accept("WITH TIME ZONE", "WITHOUT TIME ZONE")
        _literal(cursor)
    elif following.word in ("'", "PRECISION", "SETS"):
        # A string here is a typed literal or an alias. Either way there is one value.
        cursor.skim("'", "PRECISION '", "SETS (")


def _interval(cursor: ExpressionScanner) -> None:
    for ahead in range(1, _LONGEST_INTERVAL):
        if _UNIT.fullmatch(cursor.peek(ahead).word):
            cursor.passed.append([cursor.take() for _ in range(ahead + 1)])
            cursor.index += 2 * cursor.at("TO")
            while cursor.at("0", "'") and _UNIT.fullmatch(cursor.peek(1).word):
                cursor.index += 2
            return
        last = cursor.peek(ahead - 1)
        if last.word in ("'", ",") or (last.kind is TokenKind.NAME and not last.is_name):
            break
    _literal(cursor)


def _literal(cursor: ExpressionScanner) -> None:
    """Pass the text after a type, which may be psql's `:'name'`."""
    if not cursor.accept(": '"):
        cursor.index += cursor.peek().text.startswith(_LITERAL_STARTS)


def _type_arguments(cursor: ExpressionScanner, name: Token) -> None:
    """Pass the angle brackets of `ARRAY<STRUCT<a INT>>`."""
    if name.word not in ("ARRAY", "STRUCT", "MAP") or not cursor.accept("<"):
        return
    depth = 1
    while depth:
        token = cursor.take()
        if token.kind is TokenKind.END or token.word in ("FROM", "SELECT"):
            raise unexpected(token, "the > that closes a type")
        depth += {"<": 1, ">": -1}.get(token.word, 0)


def pass_suffix(cursor: ExpressionScanner) -> bool:
    """Pass what may follow a value, such as `::date`, `OVER (...)` or `DESC`."""
    if (token := cursor.peek()).word not in _SUFFIX_STARTS:
        return False
    following = cursor.peek(1)
    if cursor.accept("::"):
        if cursor.name().word == "INTERVAL":
            while cursor.at("TO") or _UNIT.fullmatch(cursor.peek().word):
                cursor.take()
        _type_arguments(cursor, cursor.peek(-1))
        while cursor.skim(*_TYPE_WORDS):
            pass
    elif token.word == ":" and following.kind is TokenKind.NAME and following.start == token.end:
        # A step of a JSON path may be any word, as in `payload:from`.
        cursor.index += 2
        _rest_of_name(cursor, following)
    elif token.word in ("OVER", "EXCLUDE", "RENAME") and following.is_name:
        cursor.index += 2
    else:
        return cursor.skim(*_SUFFIXES)
    return True


def pass_operator(cursor: ExpressionScanner) -> bool:
    """Pass an operator between two values, such as `>=`, `NOT LIKE` or `AT TIME ZONE`."""
    last = cursor.peek()
    if last.kind is not TokenKind.SYMBOL:
        negated = last.word == "NOT"
        if cursor.peek(negated).word not in _INFIX:
            return cursor.accept(*_COMPARISONS)
        # Before a comma, a word such as `mod` is an alias.
        if cursor.peek(negated + 1).word in (",", "FROM", "WHERE", "ON", "JOIN", ""):
            return False
        cursor.index += negated + 1
        return True
    cursor.take()
    while (following := cursor.peek()).kind is TokenKind.SYMBOL and following.word != ",":
        # In `a=?` the question mark is the value, and Hive allows `a > = 1`.
        if following.word == "?" and last.word != "@":
            break
        if following.start != last.end and last.word not in ("<", ">", "!"):
            break
        last = cursor.take()
    return True
