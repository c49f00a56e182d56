"""Reducing one SELECT to an outline that sqlglot's stock parser accepts.

Most of what sqlglot rejects in valid files has no bearing on tables: a function's arguments, a
keyword used as a column, an engine's own operators and table options. The outline keeps clauses,
joins and aliases, and puts `_` in the place of each value:

    SELECT WM_CONCAT(DISTINCT '|', a) b FROM ${db}.trip t LEFT SEMI JOIN dock ON t.id = id
    SELECT _ _2 FROM _4 _5 JOIN _7 ON _
"""

from __future__ import annotations

import re

from airflow_dwdeps.lineage.dialects import HIVE_LIKE, MYSQL_LIKE, POSTGRES_LIKE, SPARK_LIKE
from airflow_dwdeps.lineage.names import PARAMETER
from airflow_dwdeps.lineage.select import clauses, expressions
from airflow_dwdeps.lineage.syntax.missing_semicolon import refuse_statement
from airflow_dwdeps.lineage.syntax.tokens import (
    Cursor,
    SqlError,
    Token,
    TokenKind,
    Tokens,
    unexpected,
    words,
)

_BEFORE_VALUE = words("AND OR WHEN THEN ELSE")
_AFTER_INTO = words("FROM WHERE LIMIT FOR ORDER GROUP")
# Only these words may be followed by `(SELECT ...)` in the dialects of _STRICT_CALLS. In other
# dialects any function may be.
_BEFORE_QUERY = words("ALL ANY ARRAY BINARY EXISTS INTERVAL SOME TABLE UNNEST VALUES")
_STRICT_CALLS = HIVE_LIKE | MYSQL_LIKE | POSTGRES_LIKE
# sqlglot recurses for each CASE inside a CASE, so those nested deeper are left out of the outline.
_KEPT_CASES = 4
_QUOTED_OR_PARAMETER = rf'{PARAMETER}|"[^"]*"|`[^`]*`|\[[^\]]*\]'


class Outline:
    """The `words` of a SELECT's outline, in which `_7` stands for `tokens[7]`.

    `tables` holds the indexes of the table names. What the outline leaves out is kept for the
    caller to search: `derived` holds the brackets in the FROM clause, such as subqueries, and
    `passed` everything else. `functions` are the table functions, each with its arguments.
    `fragments` are parameters that stand for a part of a clause, as in `FROM orders ${joins}`.
    """

    def __init__(self, tokens: Tokens, dialect: str) -> None:
        self._cursor = expressions.ExpressionScanner(tokens)
        self.words: list[str] = []
        self.tokens: list[Token] = []
        self.tables: set[int] = set()
        self.derived: list[Token] = []
        self.passed = self._cursor.passed
        self.functions: list[tuple[Token, Tokens]] = []
        self.fragments: list[Token] = []
        self.into: Tokens = ()
        self._dialect = dialect
        self._in_from = False
        self._after_table = False
        self._lacks_condition = False
        self._joins_without_condition = 0
        # The values that consist of one token, and the aliases.
        self._lone_values: list[Token] = []
        self._aliases: list[Token] = []
        self._last_alias_without_as: Token | None = None
        self._open_cases: list[Token] = []
        self._select()
        while self._cursor.index < len(tokens):
            self._continue(tokens[self._cursor.index])
        if self._open_cases:
            raise SqlError("This CASE has no END", self._open_cases[0].start)

    def table_without_from(self) -> Token | None:
        """Return `orders` for `SELECT id orders`, which uses a column but has no FROM.

        The caller knows whether the column could come from an outer query or be a variable.
        """
        if "FROM" in self.words or self.fragments:
            return None
        aliases = {alias.word for alias in self._aliases}
        values = (value for value in self._lone_values if value.word not in aliases)
        return self._last_alias_without_as if any(map(expressions.is_column, values)) else None

    def _keep(self, token: Token, word: str = "") -> None:
        self.words.append(word or token.word)
        self.tokens.append(token)

    def _stand_in(self, token: Token) -> None:
        self._keep(token, f"_{len(self.tokens)}")

    def _select(self) -> None:
        cursor = self._cursor
        self._keep(cursor.take())
        clauses.pass_select_options(cursor)
        if cursor.at("TRANSFORM ( USING", "TRANSFORM ( ROW", "TRANSFORM ( RECORDWRITER"):
            self._keep(cursor.peek(), "_")
            self.passed.append(cursor.until(("FROM", "WHERE")))
            if cursor.peek(-2).word in ("(", "'") and cursor.peek(-1).is_name:
                raise unexpected(cursor.peek(-1), "FROM")
        else:
            self._value()

    def _continue(self, token: Token) -> None:
        """Read what follows a complete value or table."""
        cursor = self._cursor
        if token.word == ",":
            self._item(cursor.take(), ",")
        elif token.word == "AS":
            self._keep(cursor.take())
            self._alias()
        elif token.word in _BEFORE_VALUE:
            self._keep(cursor.take(), "+" if len(self._open_cases) > _KEPT_CASES else "")
            self._value()
        elif (token.word in clauses.STARTS and self._clause(token)) or (
            not self._after_table and expressions.pass_suffix(cursor)
        ):
            return
        elif expressions.pass_operator(cursor):
            self._keep(token, "+")
            self._value()
        elif token.word == "END" and self._open_cases:
            self._keep_of_case(cursor.take())
            self._open_cases.pop()
        elif token.is_parameter:
            self.fragments.append(cursor.take())
            # The parameter may hold a JOIN.
            self._joins_without_condition += 1
            if self._after_table and cursor.accept("AND", "OR"):
                # In `FROM t ${filter} AND ...`, the parameter must hold the WHERE.
                self._open_clause(token, "WHERE")
        else:
            refuse_statement(cursor)
            if self._follows_operator():
                self._keep(token, "+")
                self._value()
            elif token.is_name or token.kind is TokenKind.STRING:
                self._alias()
            else:
                raise unexpected(token)

    def _follows_operator(self) -> bool:
        """Say whether the parameter just passed stands for an operator, or for DISTINCT."""
        last = self._cursor.peek(-1)
        if self._cursor.index == 2:
            return last.is_parameter
        return self.fragments[-1:] == [last] and not self._after_table

    def _clause(self, token: Token) -> bool:
        cursor = self._cursor
        if not (token.word.isalpha() or self._in_from):
            return False
        if token.word == "FROM":
            self._in_from = True
            self._item(cursor.take(), "FROM")
        elif clauses.at_tail(cursor):
            self.passed.append(cursor.rest())
        elif cursor.accept(*clauses.CLAUSES):
            self._open_clause(token, "WHERE" if token.word == "PREWHERE" else token.word)
        elif token.word == "INTO":
            cursor.take()
            self.into = cursor.until(_AFTER_INTO)
        elif cursor.at("LATERAL VIEW"):
            # In Hive's `FROM t INSERT ... SELECT ...`, LATERAL VIEW follows the values.
            clauses.pass_table_option(cursor, has_alias=True)
        else:
            return self._in_from and self._in_from_clause()
        return True

    def _open_clause(self, token: Token, word: str) -> None:
        self._in_from = self._lacks_condition = False
        self._keep(token, word)
        if word in ("GROUP", "ORDER"):
            self._keep(token, "BY")
            self._cursor.accept("DISTINCT")
        self._value()

    def _in_from_clause(self) -> bool:
        cursor = self._cursor
        token, start = cursor.peek(), cursor.index
        # The kind of a join makes no difference to lineage.
        kind = cursor.skip(clauses.JOIN_WORDS)
        if "ARRAY" in kind and cursor.accept("JOIN"):
            self.passed.append(cursor.until(words("WHERE GROUP ORDER JOIN")))
        elif cursor.accept("JOIN", "STRAIGHT_JOIN") or (kind and cursor.accept("APPLY")):
            self._item(token, "JOIN")
        elif kind:
            cursor.index = start
            return False
        elif cursor.accept("ON"):
            self._keep(token, self._join_condition(token))
            self._value()
        elif cursor.skim("USING ("):
            self._keep(token, f"{self._join_condition(token)} _")
            cursor.index += 2 * cursor.at("AS")
        elif not self._after_table and token.kind is not TokenKind.NAME:
            return False
        else:
            has_alias = len(self.tokens) - 1 not in self.tables
            return clauses.pass_table_option(cursor, has_alias=has_alias)
        return True

    def _join_condition(self, token: Token) -> str:
        """Return the outline's word for an ON or USING.

        In `a JOIN b JOIN c ON x ON y`, the outline gives both conditions to the last join.
        """
        if not self._joins_without_condition:
            raise SqlError(f"A JOIN is missing before this {token.word}", token.start)
        self._joins_without_condition -= 1
        lacked, self._lacks_condition = self._lacks_condition, False
        return "ON" if lacked else "AND"

    def _item(self, token: Token, word: str) -> None:
        """Read the next value or table of a list."""
        if self._lacks_condition:
            # Over a run of joins without ON, sqlglot backtracks in exponential time.
            self._keep(token, "ON _")
        self._lacks_condition = word == "JOIN"
        # Hive also allows `FROM a, b ON ...`.
        if self._in_from and word != "FROM":
            self._joins_without_condition += 1
        self._keep(token, word)
        if self._in_from:
            self._table()
        else:
            self._value()

    def _table(self) -> None:
        cursor = self._cursor
        self._after_table = True
        if self.words[-1] == "JOIN":
            # A hint of StarRocks, Doris or Impala: `JOIN [BROADCAST] t`.
            cursor.accept("[")
        if self._dialect == "duckdb" and cursor.peek(1).word == ":":
            # DuckDB allows the alias first: `FROM o: orders`.
            cursor.index += 2
        if cursor.peek(1).kind in (TokenKind.NAME, TokenKind.GROUP) and not cursor.at(
            "LATERAL VIEW"
        ):
            cursor.skip(("LATERAL",) if self._dialect in HIVE_LIKE else ("LATERAL", "ONLY"))
        if self._dialect in SPARK_LIKE and cursor.peek(1).is_name and _is_streamed(cursor):
            cursor.take()
        token = cursor.peek()
        self._refuse_adjacent_query(token)
        if token.word == "(":
            self.derived.append(cursor.take())
        elif cursor.accept("VALUES"):
            self.passed.append([cursor.take()])
            while cursor.skim(", (", ", 0", ", '"):
                pass
        elif token.is_name and _is_call(token, cursor.peek(1), self._dialect):
            self.functions.append((token, cursor.peek(1).items))
            self.passed.append([cursor.take(), cursor.take()])
        elif cursor.accept("'"):
            if self._dialect == "duckdb" and token.as_name().text.isidentifier():
                self.tables.add(len(self.tokens))
                self._stand_in(token.as_name())
                return
            cursor.skim("(")
        elif not (cursor.skim("ROWS FROM (") or (self._dialect == "duckdb" and self._ends())):
            self.tables.add(len(self.tokens))
            self._stand_in(cursor.name())
            cursor.skim("(")
            return
        self._keep(token, "_")

    def _alias(self) -> None:
        cursor = self._cursor
        before, token = cursor.peek(-1), cursor.peek()
        self._refuse_adjacent_query(token)
        cursor.index += 1
        if token.is_name:
            if before.word != "AS":
                self._refuse_table_as_alias(before, token)
                self._last_alias_without_as = token
        elif token.word not in ("(", "'"):
            is_keyword = token.kind in (TokenKind.NAME, TokenKind.NUMBER) and cursor.at(",", "FROM")
            if not is_keyword:
                raise unexpected(token, "an alias")
        if token.items:
            self.passed.append([token])
        self._aliases.append(token)
        self._stand_in(token)
        if self._in_from:
            cursor.skim("(")

    def _refuse_table_as_alias(self, before: Token, token: Token) -> None:
        """Without its FROM or JOIN, a table would pass for the alias of what stands before it."""
        if _is_qualified(token) or (before.word.endswith("*") and not self._after_table):
            raise SqlError(f"FROM, JOIN or a comma is missing before {token.shown}", token.start)

    def _value(self) -> None:
        cursor = self._cursor
        self._after_table = False
        while (token := cursor.peek()).word in expressions.VALUE_OPENERS:
            if token.word == "CASE":
                self._open_cases.append(token)
                self._keep_of_case(cursor.take())
                if cursor.at("WHEN"):
                    self._keep_of_case(cursor.take())
            elif not expressions.pass_prefix(cursor):
                break
        if not self._ends():
            self._refuse_adjacent_query(token)
            start = cursor.index
            expressions.pass_value(cursor)
            if cursor.index == start + 1:
                self._lone_values.append(token)
        # `a + b + c` has the same structure as `a`, so this value replaces the one before it.
        # That keeps outlines short, and lets many queries share one parse.
        if length := self._replaceable():
            del self.words[-length:], self.tokens[-length:]
        self._keep(token, "_")

    def _refuse_adjacent_query(self, name: Token) -> None:
        """Refuse `FROM orders (SELECT ...)`, where `orders` would pass for a function."""
        group = self._cursor.peek(1)
        if not group.items or group.items[0].word != "SELECT" or group.start == name.end:
            return
        may_be_call = name.word in _BEFORE_QUERY or self._dialect not in _STRICT_CALLS
        if name.is_name and not (may_be_call or name.is_parameter):
            cause = "A semicolon, a comma or a keyword is missing before this query"
            raise SqlError(cause, group.start)

    def _keep_of_case(self, token: Token) -> None:
        if len(self._open_cases) <= _KEPT_CASES:
            self._keep(token)

    def _replaceable(self) -> int:
        """Return how many words at the outline's end are a value and its operator or comma."""
        kept = self.words
        if kept[-1] in ("+", "AND", "OR") and kept[-2] == "_":
            return 0 if kept[-3] in ("FROM", "JOIN") else 2
        if kept[-1] != "," or self._open_cases:
            return 0
        length = 4 if kept[-3] == "AS" else 2
        is_item = kept[-length - 1 : -length + 1] in (["SELECT", "_"], ["BY", "_"], [",", "_"])
        return length if is_item else 0

    def _ends(self) -> bool:
        """Tell whether a list ends here, after a trailing comma or in `SELECT FROM t`."""
        if self.words[-1] not in ("SELECT", ","):
            return False
        cursor = self._cursor
        word = cursor.peek().word
        if self.words[-1] == "SELECT":
            return self._dialect in POSTGRES_LIKE and word in ("FROM", "INTO", "")
        if word not in clauses.STARTS:
            return not (word or cursor) and self._dialect in ("duckdb", "bigquery", "snowflake")
        may_be_clause = self._dialect == "duckdb"
        return word == "FROM" or (may_be_clause and cursor.at("LIMIT 0", *clauses.CLAUSES) > 0)


def _is_qualified(name: Token) -> bool:
    """Tell whether a name has a dot outside its quotes and parameters."""
    return "." in name.text and "." in re.sub(_QUOTED_OR_PARAMETER, "", name.text)


def _is_streamed(cursor: Cursor) -> bool:
    """Tell `STREAM ods.orders` from a table called stream with its alias."""
    return cursor.at("STREAM") > 0 and ("." in cursor.peek(1).text or cursor.peek(2).word == "(")


def _is_call(name: Token, following: Token, dialect: str) -> bool:
    """Tell arguments from SQL Server's `t (NOLOCK)` and from Hive's `t ('key' = 'value')`."""
    first = [token.word for token in following.items[:3]]
    hint = first == ["NOLOCK"] or (dialect == "hive" and first == ["'", "=", "'"])
    return following.word == "(" and name.word != "IDENTIFIER" and not hint
