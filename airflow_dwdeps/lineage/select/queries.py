"""Finding the tables that a query reads.

A query is taken apart at WITH, UNION and subqueries, and sqlglot parses the outline of each SELECT
alone. So however deeply a file nests, sqlglot neither recurses deeply nor backtracks for long.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import pairwise

from msgspec import Struct, field

from airflow_dwdeps.lineage.dialects import (
    ARRAYS_IN_FROM,
    MYSQL_LIKE,
    POSTGRES_LIKE,
    RECURSIVE_WITHOUT_KEYWORD,
    SEES_LATER_CTES,
    TABLE_AFTER_IN,
    TSQL_LIKE,
)
from airflow_dwdeps.lineage.names import split_name
from airflow_dwdeps.lineage.select.clauses import JOIN_WORDS
from airflow_dwdeps.lineage.select.outline import Outline
from airflow_dwdeps.lineage.select.sqlglot_check import FromItem, parse_sources
from airflow_dwdeps.lineage.syntax.missing_semicolon import VERBS, refuse_statement
from airflow_dwdeps.lineage.syntax.tokens import (
    Cursor,
    SqlError,
    Token,
    TokenKind,
    Tokens,
    split,
    unexpected,
    words,
)
from airflow_dwdeps.lineage.table_uses import TableUses, name_of

_PIVOTS = words("PIVOT UNPIVOT PIVOT_WIDER PIVOT_LONGER")
QUERY_STARTS = words("SELECT WITH FROM VALUES TABLE") | _PIVOTS
_SET_OPERATORS = words("UNION INTERSECT EXCEPT MINUS")
_SET_OPTIONS = words("ALL DISTINCT BY NAME CORRESPONDING STRICT")
_SET_MODES = words("FULL LEFT INNER OUTER")
_FROM_FUNCTIONS = words("EXTRACT SUBSTRING SUBSTR TRIM OVERLAY POSITION NTH_VALUE MID BTRIM")
# The first argument of these is a table, or a list of tables.
_TAKE_TABLES = words("QUERY_TABLE TABLE_CHANGES STREAM")
# MaxCompute's table functions. Any other call after FROM is a view with parameters.
_ODPS_FUNCTIONS = words("TABLE UNNEST EXPLODE POSEXPLODE INLINE STACK TABLE_CHANGES")
_CONSTANTS = words("NULL TRUE FALSE CURRENT_DATE CURRENT_TIMESTAMP")
_AFTER_LIST = words("WHERE GROUP HAVING QUALIFY ORDER LIMIT DISTRIBUTE SORT CLUSTER WINDOW")
_WATCHED = VERBS | words("TABLE FROM JOIN")
# What follows FROM in `SET x FROM CURRENT` and in Snowflake's services.
_NOT_SOURCES = words("CURRENT SPECIFICATION")
TEMPORARY = words("TEMP TEMPORARY VOLATILE")


class CteScope(Struct, frozen=True):
    """The names that do not mean tables here: CTEs, and `o` in `FROM orders o, o.items`."""

    outer: CteScope | None = None
    ctes: set[str] = field(default_factory=set)
    aliases: set[str] = field(default_factory=set)
    # Whether a query here can use the columns of an outer one, as a correlated subquery can.
    correlated: bool = False

    @property
    def has_outer_columns(self) -> bool:
        scope: CteScope | None = self
        while scope and not scope.correlated:
            scope = scope.outer
        return scope is not None

    def hides(self, table: Token) -> bool:
        name = name_of(table)
        qualifier, dot, _ = table.text.lower().partition(".")
        scope: CteScope | None = self
        while scope and name not in scope.ctes and not (dot and qualifier in scope.aliases):
            scope = scope.outer
        return scope is not None


TOP = CteScope()


def is_query(tokens: Tokens) -> bool:
    """Tell a query from an expression, a list of columns or a join."""
    if not tokens:
        return False
    first = tokens[0]
    if first.word == "(":
        if len(tokens) == 1 or tokens[1].word in ("ORDER", "LIMIT"):
            return is_query(first.items)
        return tokens[1].word in _SET_OPERATORS or any(t.word == "UNION" for t in tokens[2:4])
    if first.word in ("SELECT", "FROM"):
        return True
    if first.word not in QUERY_STARTS and first.text[:1] != "@":
        return False
    following = Cursor(tokens).peek(1)
    if first.word == "WITH":
        # BigQuery's `WITH(a AS 1, a + a)` is a value.
        return following.word != "("
    if first.text.startswith("@"):
        return following.word == "UNION"
    if first.word == "VALUES":
        return following.word in ("(", "ROW")
    if first.word == "TABLE":
        return following.is_name and (len(tokens) == 2 or tokens[2].word in _SET_OPERATORS)
    return first.word in _PIVOTS and any(t.word in ("ON", "USING", "GROUP") for t in tokens)


class QueryReader:
    """Records in `uses` the tables that queries read.

    An INSERT, UPDATE, DELETE or MERGE may stand where a query does: after WITH, or in a CTE.
    `read_change` reads such a statement, and returns False for anything else.

    `into_variables` is set inside a procedure, where SELECT ... INTO makes no table.
    `has_variables` is set once a name without a table could be a variable. `calls`
    collects the functions that were called, each with its arguments.
    """

    def __init__(
        self,
        dialect: str,
        uses: TableUses,
        read_change: Callable[[QueryReader, Tokens, CteScope], bool],
    ) -> None:
        self._read_change = read_change
        self.dialect = dialect
        self.uses = uses
        self.into_variables = False
        self.has_variables = False
        self.calls: list[tuple[Token, Tokens]] = []

    def read(self, tokens: Tokens, scope: CteScope = TOP, itself: str = "") -> None:
        """Read a query. In a recursive CTE, `itself` is the name that is usable after UNION."""
        cursor = Cursor(tokens)
        if cursor.at("WITH"):
            scope = self._with(cursor, scope)
        rest = cursor.rest()
        if not rest:
            raise unexpected(cursor.peek(), "a query")
        if not self._read_change(self, rest, scope):
            for index, branch in enumerate(branches(rest)):
                self._branch(branch, CteScope(scope, {itself}) if index and itself else scope)

    def _with(self, cursor: Cursor, scope: CteScope) -> CteScope:
        cursor.take()
        recursive = cursor.peek(1).word not in ("AS", "(") and cursor.accept("RECURSIVE")
        bodies: list[tuple[str, Token]] = []
        values: list[tuple[str, Tokens]] = []
        while True:
            if self.dialect == "clickhouse" and not _at_cte(cursor):
                # ClickHouse also names values here: `WITH today() AS day`.
                value = cursor.until(("AS", "SELECT"))
                cursor.expect("AS")
                self.has_variables = True
                values.append((name_of(cursor.name()), value))
            else:
                bodies.append(take_cte(cursor))
            if not cursor.accept(",") or cursor.at("SELECT"):
                break
        sees_later = recursive or self.dialect in SEES_LATER_CTES
        inner = CteScope(scope, {name for name, _ in bodies if sees_later})
        for name, body in bodies:
            if not recursive:
                inner.ctes.discard(name)
            self.read(body.items, inner, name if self.dialect in RECURSIVE_WITHOUT_KEYWORD else "")
            inner.ctes.add(name)
        for name, value in values:
            self.search(value, inner)
            inner.ctes.add(name)
        return inner

    def _branch(self, tokens: Tokens, scope: CteScope) -> None:
        first, *stages = split(tokens, "|>")
        cursor = Cursor(first)
        token = cursor.peek()
        if token.word == "WITH":
            self.read(first, scope)
        elif token.word == "(" and token.items:
            self.read(cursor.take().items, scope)
            self._last_clauses(cursor, scope)
        elif token.word in ("VALUES", "VALUE"):
            self._values(cursor, scope)
        elif cursor.accept("TABLE") or token.text.startswith("@"):
            self.from_list(cursor.rest(), token, scope)
        elif cursor.accept("SUMMARIZE"):
            self._derived(cursor.rest(), token, scope)
        elif cursor.accept(*_PIVOTS):
            self.from_list(cursor.until(words("ON USING GROUP")), token, scope)
            self.search(cursor.rest(), scope)
        elif token.word == "FROM":
            sources = cursor.until(("SELECT",))
            self.select(
                [
                    *(cursor.until(_AFTER_LIST) or spell("SELECT *", token)),
                    *sources,
                    *cursor.rest(),
                ],
                scope,
            )
        elif token.word == "SELECT":
            self.select(first, scope)
        else:
            raise unexpected(token if first else tokens[0], "a query")
        for stage in stages:
            if any(token.word == "JOIN" for token in stage) or Cursor(stage).at(*JOIN_WORDS):
                self.from_list([*spell("'", token), *stage], token, scope)
            else:
                self.search(stage[1:], scope)

    def _values(self, cursor: Cursor, scope: CteScope) -> None:
        cursor.take()
        while True:
            cursor.accept("ROW")
            row = cursor.take()
            if row.kind is TokenKind.END or (row.kind is TokenKind.NAME and not row.is_name):
                raise unexpected(row, "a row of values")
            self.search([row], scope)
            if not cursor.accept(",") or not cursor:
                break
        self._last_clauses(cursor, scope)

    def _last_clauses(self, cursor: Cursor, scope: CteScope) -> None:
        """Read the ORDER BY or ON CONFLICT after a query that has no SELECT at this level."""
        if cursor:
            token = cursor.peek()
            self.from_list([*spell("'", token), *cursor.rest()], token, scope)

    def from_list(self, tokens: Tokens, place: Token, scope: CteScope) -> list[FromItem]:
        """Read tables and joins, with any clauses after them."""
        return self.select([*spell("SELECT * FROM", place), *tokens], scope)

    def _derived(self, tokens: Tokens, place: Token, scope: CteScope) -> list[FromItem]:
        """Read a query, or tables and joins."""
        verb = Cursor(tokens).peek().word if self.dialect == "duckdb" else ""
        if is_query(tokens) or verb == "SUMMARIZE":
            self.read(tokens, scope)
        elif verb not in ("DESCRIBE", "SHOW"):
            return self.from_list(tokens, place, scope)
        return []

    def select(self, tokens: Tokens, scope: CteScope) -> list[FromItem]:
        """Read one SELECT with its subqueries, and return its sources that are tables."""
        outline = Outline(tokens, self.dialect)
        self._tables_after_in(tokens, scope)
        if (table := outline.table_without_from()) and not (
            scope.has_outer_columns or self.into_variables or self.has_variables
        ):
            raise SqlError(f"FROM seems to be missing before {table.shown}", table.start)
        tables = []
        inner = CteScope(scope)
        for source in parse_sources(outline, self.dialect):
            if source.name and not inner.hides(source.name):
                self.uses.read(source.name)
                tables.append(source)
            if self.dialect in ARRAYS_IN_FROM:
                inner.aliases.update(_range_variable(source))
        for function, arguments in outline.functions:
            self._table_function(function, arguments, scope)
        if outline.derived and self._may_be_lateral(tokens):
            scope = CteScope(scope, correlated=True)
        for group in outline.derived:
            tables += self._derived(group.items, group, scope)
        for passed in outline.passed:
            self.search(passed, inner)
        self.uses.unseen += (token.start for token in outline.fragments)
        if outline.into:
            self._into(outline.into)
        return tables

    def _may_be_lateral(self, tokens: Tokens) -> bool:
        """Tell whether a subquery in FROM may use the columns of the tables before it."""
        needs_no_keyword = self.dialect in ("duckdb", "bigquery", "snowflake", "redshift")
        return needs_no_keyword or any(token.word in ("LATERAL", "APPLY") for token in tokens)

    def _table_function(self, function: Token, arguments: Tokens, scope: CteScope) -> None:
        parts = split(arguments, ",")
        if function.word in _TAKE_TABLES:
            self._table_argument(parts[0], scope)
        elif self.dialect == "odps" and function.word not in _ODPS_FUNCTIONS:
            self.uses.read(function)
            for part in filter(is_table_name, parts):
                self._table_argument(part, scope)

    def _into(self, tokens: Tokens) -> None:
        cursor = Cursor(tokens)
        makes_tables = self.dialect in POSTGRES_LIKE | TSQL_LIKE
        if makes_tables and not self.into_variables:
            options = cursor.skip(TEMPORARY | words("LOCAL GLOBAL UNLOGGED TABLE"))
            self.uses.create(cursor.name(), temporary=bool(options & TEMPORARY))
            if cursor.peek().is_name and not cursor.at("ON"):
                raise unexpected(cursor.peek(), "FROM")
        elif not (self.into_variables or self.dialect in MYSQL_LIKE | {"snowflake", "oracle"}):
            raise SqlError(f"The {self.dialect} dialect has no SELECT ... INTO", tokens[0].start)
        self.search(cursor.rest())

    def search(self, tokens: Tokens, scope: CteScope = TOP, call: str = "") -> None:
        """Read the subqueries among tokens that we do not parse, such as a function's arguments.

        A stray FROM or JOIN, or the start of a statement, is refused, since it may hide a table.
        `call` is the word before the brackets that hold the tokens.
        """
        self._tables_after_in(tokens, scope)
        before = ""
        for index, token in enumerate(tokens):
            word = token.word
            if word == "(" and index and tokens[index - 1].is_name:
                self.calls.append((tokens[index - 1], token.items))
            if token.items:
                if is_query(token.items) and (before, token.items[0].word) != ("TRIM", "FROM"):
                    self.read(token.items, CteScope(scope, correlated=True))
                else:
                    self.search(token.items, scope, before or word)
            elif word == "SELECT" and call:
                self.read(tokens[index:], CteScope(scope, correlated=True))
                return
            elif word in _WATCHED:
                self._watch(Cursor(tokens, index), scope, call)
            elif call == "TABLE" and len(tokens) == 1:
                self._table_argument(tokens, scope)
            before = word

    def _tables_after_in(self, tokens: Tokens, scope: CteScope) -> None:
        if self.dialect not in TABLE_AFTER_IN:
            return
        for index, (before, name) in enumerate(pairwise(tokens)):
            if before.word != "IN" or not name.is_name:
                continue
            is_call = Cursor(tokens, index).peek(2).word == "("
            is_value = name.is_parameter or name.word == "PARTITION" or is_call
            if not is_value and not scope.hides(name):
                self.uses.read(name)

    def _table_argument(self, argument: Tokens, scope: CteScope) -> None:
        cursor = Cursor(argument)
        token = cursor.take()
        if token.word == "[":
            for item in split(token.items, ","):
                self._table_argument(item, scope)
        elif cursor or not (token.word == "'" or (token.is_name and self.dialect != "snowflake")):
            # The name is computed or, on Snowflake, held by a variable.
            self.uses.unseen.append(token.start)
        elif not scope.hides(token.as_name()):
            self.uses.read(token.as_name())

    def _watch(self, cursor: Cursor, scope: CteScope, call: str) -> None:
        before, token, following = cursor.peek(-1), cursor.peek(), cursor.peek(1)
        if token.word == "TABLE":
            # A table as a function's argument: ML.PREDICT(MODEL m, TABLE trips).
            if call and following.is_name and before.word in ("", ",", ">"):
                self._table_argument([following], scope)
        elif token.word in ("FROM", "JOIN"):
            takes_from = call.removeprefix("PG_CATALOG.") in _FROM_FUNCTIONS
            harmless = takes_from or before.word in ("DISTINCT", "", ",", ".", "AS")
            if following.is_name and following.word not in _NOT_SOURCES and not harmless:
                cause = f"Cannot tell whether {following.shown} after {token.word} is a table"
                raise SqlError(cause, token.start)
        else:
            refuse_statement(cursor)


def _at_cte(cursor: Cursor) -> bool:
    """Tell whether `name AS (...)` or `name (columns) AS (...)` stands here."""
    after_name = Cursor(cursor.tokens, cursor.index + 1)
    return cursor.peek().is_name and after_name.at("AS (", "( AS (", "AS MATERIALIZED (") > 0


def take_cte(cursor: Cursor) -> tuple[str, Token]:
    """Pass one item of a WITH clause, and return its name and the brackets with its query."""
    name = name_of(cursor.name())
    # Spark's AS is optional, so brackets here hold either the columns or the query.
    if cursor.peek(1).word in ("AS", "USING") or not is_query(cursor.peek().items):
        cursor.accept("(")
    cursor.accept("USING KEY (")
    cursor.accept("AS NOT MATERIALIZED", "AS MATERIALIZED", "AS")
    if not cursor.at("(") or not cursor.peek().items:
        raise unexpected(cursor.peek(), f"AS and the query of {name} in parentheses")
    query = cursor.take()
    while cursor.accept("SEARCH", "CYCLE"):
        cursor.until(("SET",))
        cursor.until(words(", SELECT INSERT CYCLE"))
    return name, query


def is_table_name(tokens: Tokens) -> bool:
    """Tell whether these tokens are a table's name, in a place where no column can stand."""
    first = Cursor(tokens).peek()
    is_word = first.is_name and re.match(r"[\w`]", first.text) is not None
    return len(tokens) == 1 and is_word and first.word not in _CONSTANTS


def _range_variable(source: FromItem) -> set[str]:
    """Return the name that later items of FROM use for this table's arrays, as in `orders.items`.

    If the table is called like its dataset, there is none: after `sales.sales`, the name
    `sales.refunds` is taken for another table.
    """
    known = source.alias or source.name
    datasets = split_name(name_of(source.name))[:-1] if source.name else []
    return {split_name(name_of(known))[-1]}.difference(datasets) if known else set()


def spell(text: str, place: Token) -> list[Token]:
    """Make tokens for words that are not in the file, such as the SELECT * of `FROM t`."""
    kinds = {"*": TokenKind.SYMBOL, ",": TokenKind.SYMBOL, "'": TokenKind.STRING}
    return [
        Token(kinds.get(word, TokenKind.NAME), word, word, place.start) for word in text.split()
    ]


def branches(tokens: Tokens) -> list[Tokens]:
    """Split a query at UNION, INTERSECT, EXCEPT and MINUS."""
    found = []
    start = 0
    for index, token in enumerate(tokens):
        if token.word not in _SET_OPERATORS or not index or tokens[index - 1].word == "AS":
            continue
        cursor = Cursor(tokens, index + 1)
        if cursor.skip(_SET_OPTIONS) & {"BY"} and not is_query(cursor.peek().items):
            # The columns to match: CORRESPONDING BY (a), or BY NAME ON (a).
            cursor.accept("ON (", "(")
        following = cursor.peek()
        starts = following.word in QUERY_STARTS or is_query(following.items)
        if token.word == "UNION" or (starts and (token.word, following.word) != ("MINUS", "FROM")):
            if not cursor or following.word in _SET_OPERATORS:
                raise unexpected(following, "a query")
            end = index - 1 if tokens[index - 1].word == "|>" else index
            while end > start + 2 and tokens[end - 1].word in _SET_MODES:
                end -= 1
            found.append(tokens[start:end])
            start = cursor.index
            if following.word == "WITH":
                # Its CTEs hold for all later branches.
                break
    return [*found, tokens[start:]]
