"""Following a query's conditions down to its tables, and a column's value up to its result."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from airflow_dwdeps.lineage.dates import MAY_CHOOSE_DAYS, UNKNOWN, takes_the_newest
from airflow_dwdeps.lineage.slices.expressions import (
    Column,
    Condition,
    Expression,
    column_of,
    columns_in,
    comparison,
    fixed_columns,
    substitute,
    text_of,
)
from airflow_dwdeps.lineage.slices.selects import Query, Select, Source
from airflow_dwdeps.lineage.syntax.tokens import Token

# CTEs that each use the one before twice would take exponential time.
_MAX_VISITS = 20_000
# In a fact about one column, this stands for that column.
_IT = Column("", "")
_NO_VALUE: Expression = (UNKNOWN,)


class TooComplexError(Exception):
    pass


class Scan(NamedTuple):
    """One use of a table. Only the rows for which all `conditions` hold can change the result."""

    token: Token
    # In terms of the table's own columns.
    conditions: list[Condition]
    # The column of which only the largest value is taken, if any.
    maximum_of: str
    # Whether its rows only keep other rows out, as in NOT EXISTS.
    is_guard: bool


class Scanner:
    def __init__(self) -> None:
        self._visits = 0

    def scans(
        self,
        query: Query,
        pushed: Sequence[Condition] = (),
        outer: Sequence[Select] = (),
        is_guard: bool = False,
    ) -> Iterator[Scan]:
        """Yield each use of a table. `pushed` are conditions on the columns of the result."""
        for select in query.selects:
            self._visit()
            guards = is_guard or select.is_subtracted
            where = [*select.where, *(_pushed_into(query, select, each) for each in pushed)]
            for source in select.sources:
                conditions = list(self._conditions_on(source, select, where, outer))
                only_guards = guards or _is_anti_join(source, select)
                if source.query:
                    yield from self.scans(source.query, conditions, outer, only_guards)
                elif source.token:
                    taken = columns_in(_output(query, select, "", 0)) if select.is_maximum else ()
                    yield Scan(
                        source.token, conditions, taken[0].name if taken else "", only_guards
                    )
            for before, subquery in select.subqueries:
                is_mark = before.endswith(">") and all(s.is_maximum for s in subquery.selects)
                keeps_out = guards or is_mark or before in ("NOT EXISTS", "NOT IN")
                yield from self.scans(subquery, (), (select, *outer), keeps_out)

    def value(self, query: Query, name: str, position: int | None = None) -> Expression | None:
        """Return the one value that a column of the result has in every row, if that is proved."""
        return fixed_columns(self._output_facts(query, name, position)).get(_IT)

    def _conditions_on(
        self, source: Source, select: Select, where: list[Condition], outer: Sequence[Select]
    ) -> Iterator[Condition]:
        for expression, offset in _restricting(source, select, where):
            if _is_plain_filter(expression):
                continue
            columns = set(columns_in(expression))
            own = {c for c in columns if _may_belong(c, source, select, len(columns) > 1)}
            if columns and not own:
                continue
            if own == columns:
                yield Condition(substitute(expression, _unqualified), offset)
                continue
            facts = {c: self._facts_in_scope(c, (select, *outer), where) for c in columns - own}
            if (
                len(expression) == 3
                and expression[1] == "="
                and (known := next(iter(facts.values())))
            ):
                # With `a.ds = b.ds`, all that is known of one holds for the other.
                it = _unqualified(own.pop())
                yield from (Condition(_replaced(f.expression, (_IT,), it), f.offset) for f in known)
            else:
                values = {c: fixed_columns(facts[c]).get(_IT, _NO_VALUE) for c in facts}
                values |= {column: _unqualified(column) for column in own}
                yield Condition(substitute(expression, values.__getitem__), offset)

    def _facts_in_scope(
        self, column: Column, selects: Sequence[Select], where: list[Condition]
    ) -> list[Condition]:
        """Return what is known of a column of the first SELECT, or of one around it."""
        for select in selects:
            if any(_may_belong(column, source, select, True) for source in select.sources):
                return self._facts((column,), select, where if select is selects[0] else None)
        return []

    def _facts(
        self, expression: Expression, select: Select, where: list[Condition] | None = None
    ) -> list[Condition]:
        """Return the conditions on `_IT` that an expression's value meets in each row."""
        self._visit()
        columns = columns_in(expression)
        if not columns:
            return [Condition((_IT, "=", *expression), 0)]
        first, names = columns[0], {column.name for column in columns}
        owners = [s for s in select.sources if _may_belong(first, s, select, True)]
        facts = []
        for source in owners[:1]:
            spell = partial(_qualified, source, select)
            wanted = substitute(expression, spell)
            for condition in _restricting(source, select, where or select.where):
                if {c.name for c in columns_in(condition.expression)} != names:
                    continue
                fact = _replaced(substitute(condition.expression, spell), wanted, (_IT,))
                if set(columns_in(fact)) == {_IT} and (len(wanted) == 1 or comparison(fact)):
                    facts.append(Condition(fact, condition.offset))
        if len(expression) == 1:
            queries = [source.query for source in owners if source.query]
            return facts + [f for query in queries for f in self._output_facts(query, first.name)]
        values = {c: fixed_columns(self._facts((c,), select, where)).get(_IT) for c in columns}
        if all(values.values()):
            facts += self._facts(substitute(expression, lambda c: values[c] or ()), select)
        return facts

    def _output_facts(
        self, query: Query, name: str, position: int | None = None
    ) -> list[Condition]:
        found = []
        for select in query.selects:
            expression = _output(query, select, name, position)
            found.append(self._facts(expression, select) if expression else [])
        if not found or not all(found):
            return []
        shared = set.intersection(*({fact.expression for fact in facts} for facts in found))
        return [fact for fact in found[0] if fact.expression in shared]

    def _visit(self) -> None:
        self._visits += 1
        if self._visits > _MAX_VISITS:
            raise TooComplexError


def _restricting(source: Source, select: Select, where: list[Condition]) -> Iterator[Condition]:
    """Yield the conditions that keep a source's rows out. A LEFT JOIN keeps its left side."""
    yield from where
    is_earlier = True
    for other in select.sources:
        if other is source:
            is_earlier = False
            if not other.join & {"RIGHT", "FULL"}:
                yield from other.on
        elif not is_earlier and (other.is_inner or "RIGHT" in other.join):
            yield from other.on


@lru_cache(maxsize=1024)
def _is_plain_filter(expression: Expression) -> bool:
    """Tell a condition such as `status = 1` or `name IS NULL`, which cannot choose days."""
    if len(columns_in(expression)) != 1 or UNKNOWN in expression or "(" in expression[2:]:
        return False
    text = text_of(expression)
    return not (MAY_CHOOSE_DAYS.search(text) or takes_the_newest(text))


def _may_belong(column: Column, source: Source, select: Select, among_others: bool) -> bool:
    """Tell whether a column may be one of this source.

    We do not know a table's columns. But a bare name that two sources have is an error, so if this
    table has such a column, the name means it.
    """
    if column.source:
        return column.source == source.alias
    if len(select.sources) == 1:
        return True
    if source.query:
        return bool({column.name, "*"} & set(_names(source.query)))
    return not among_others or not any(
        column.name in _names(other.query) for other in select.sources if other.query
    )


def _names(query: Query) -> Sequence[str]:
    return query.names or (query.selects[0].names if query.selects else ())


def _output(query: Query, select: Select, name: str, position: int | None = None) -> Expression:
    """Return the expression that gives a column of the result in one branch, or () if unknown.

    A negative `position` counts from the end. Under a star, the name decides.
    """
    items, names = select.items, _names(query)
    if position is None and name in names:
        position = names.index(name)
        if "*" in names[:position]:
            position -= len(names)
    if position is not None and -len(items) <= position < len(items):
        passed = items[: position + 1] if position >= 0 else items[position:]
        if all(item.name != "*" for item in passed):
            return select.flattener.flatten(items[position].tokens)
    stars = [column_of(item.tokens[0]).source for item in items if item.name == "*"]
    if stars and name:
        return (Column(stars[0] if len(stars) == 1 else "", name),)
    return ()


def _pushed_into(query: Query, select: Select, condition: Condition) -> Condition:
    """Restate a condition on a subquery's result as one on the sources of its SELECT."""
    inner = substitute(condition.expression, lambda c: _output(query, select, c.name) or _NO_VALUE)
    columns = columns_in(inner)
    names = {column.name for column in columns}
    if select.picks_rows or any(not names <= keys for keys in select.window_keys):
        # The rows that it keeps out still take part in a ranking or a running sum.
        inner = (UNKNOWN, "(", *inner, ")")
    return Condition(inner, condition.offset)


def _is_anti_join(source: Source, select: Select) -> bool:
    if "LEFT" not in source.join or "ANTI" in source.join:
        return "ANTI" in source.join
    return any(
        isinstance(first := expression[0], Column)
        and first.source == source.alias
        and [str(part).upper() for part in expression[1:]] == ["IS", "NULL"]
        for expression, _ in select.where
    )


def _unqualified(column: Column) -> Expression:
    return (Column("", column.name),)


def _qualified(source: Source, select: Select, column: Column) -> Expression:
    is_own = _may_belong(column, source, select, False)
    return (Column(source.alias, column.name) if is_own else column,)


def _replaced(expression: Expression, old: Expression, new: Expression) -> Expression:
    parts: list[str | Column] = []
    index = 0
    while index < len(expression):
        is_match = expression[index : index + len(old)] == old
        parts += new if is_match else expression[index : index + 1]
        index += len(old) if is_match else 1
    return tuple(parts)
