"""Put an environment's names into rendered SQL. Only names change."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from airflow_dwdeps.engines.redirecting.mentions import Mention, Mentions
from airflow_dwdeps.engines.redirecting.places import Move, Places, parts_of
from airflow_dwdeps.engines.redirecting.statements import all_tokens
from airflow_dwdeps.engines.rendering import line_finder
from airflow_dwdeps.lineage.names import unquote
from airflow_dwdeps.lineage.syntax.tokens import SqlError, Token
from airflow_dwdeps.model.environment import Environment
from airflow_dwdeps.model.project import Node

# An edit's start and end, and its new text.
_Edit = tuple[int, int, str]
_MAX_READINGS = 10


class Redirected(NamedTuple):
    sql: str
    # The tables that it changes, and expects to be there.
    expected: tuple[Move, ...] = ()


def redirected(sql: str, node: Node) -> Redirected:
    """Return rendered SQL for the node's environment. Raise if a write would not go there."""
    environment = node.environment
    if not (environment and environment.write_to):
        return Redirected(sql)
    rewriter = _Rewriter(sql, node, environment)
    try:
        return rewriter.result()
    except SqlError as error:
        line = line_finder(node.sql or "", sql)(rewriter.text.count("\n", 0, error.offset) + 1)
        raise environment.refusal(error.cause, node.file, line) from None


class _Rewriter:
    def __init__(self, sql: str, node: Node, environment: Environment) -> None:
        self.text, self._environment, self._dialect = sql, environment, node.dialect or ""
        self._namespace = replace(node.namespace, constants=())
        self._places = Places(environment.write_to, self._namespace)
        # By key, in the order of first use. None for a table that the text makes itself.
        self._changed: dict[str, Move | None] = {}

    def result(self) -> Redirected:
        """Edit until a fresh reading finds nothing left, so the last reading checks the result."""
        for _ in range(_MAX_READINGS):
            if not (edits := sorted(set(self._edits()), reverse=True)):
                return Redirected(self.text, tuple(filter(None, self._changed.values())))
            for start, end, name in edits:
                self.text = self.text[:start] + name + self.text[end:]
        raise SqlError("A name cannot be replaced", edits[-1][0])

    def _edits(self) -> Iterator[_Edit]:
        mentions = Mentions(self.text, self._dialect, self._namespace)
        self._note_changes(mentions.all)
        moved: dict[str, str] = {}
        unfinished = None
        for mention in sorted(mentions.all, key=lambda each: each.token.start):
            token, moves = mention.token, self._moves(mention)
            move = next((each for each in moves if self._environment.has_table(each.key)), None)
            if mention.statement is unfinished or (move and move.is_done):
                continue
            if move:
                yield self._edit(token, move.target)
                moved[unquote(token.text)] = move.target
                # On some engines, `b` in `ALTER TABLE a RENAME TO b` goes wherever `a` is.
                unfinished = mention.statement if mention.statement[0].word == "ALTER" else None
            elif self._environment.conn_id and self._end_of(token):
                longer = self._places.in_production(token.text, mention.meanings)
                yield from [self._edit(token, longer)] if longer else []
        yield from self._qualifiers_of_columns(mentions, moved)
        for place in mentions.created_places:
            moves = self._places.moves(f"{place.text}.table", ())
            if not moves:
                raise SqlError(f"`write_to` does not list {place.text}", place.start)
            if not moves[0].is_done:
                yield self._edit(place, moves[0].target.removesuffix(".table"))

    def _moves(self, mention: Mention) -> list[Move]:
        return self._places.moves(mention.token.text, mention.meanings)

    def _note_changes(self, mentions: list[Mention]) -> None:
        for mention in (each for each in mentions if each.is_changed):
            token = mention.token
            if not (moves := self._moves(mention)):
                cause = f"It changes {mention.meanings[-1]}, whose place `write_to` does not list"
                raise SqlError(cause, token.start)
            if (move := moves[0]).key in self._changed:
                continue
            uses = [m for m in mentions if any(each.key == move.key for each in self._moves(m))]
            first = [each for each in uses if each.statement is uses[0].statement]
            head = {each.word for each in first[0].statement[:4]}
            may_be_absent = "DROP" in head and not head.isdisjoint(("IF", "VIEW", "INDEX"))
            is_needed = not (may_be_absent or all(each.is_created for each in first))
            self._changed[move.key] = move if is_needed else None
            self._environment.seen_tables.add(move.key)

    def _qualifiers_of_columns(self, mentions: Mentions, moved: dict[str, str]) -> Iterator[_Edit]:
        """Follow a table's new name in `shop.orders.id`."""
        tables = {each.token.start for each in mentions.all}
        for token in (t for each in mentions.statements for t in all_tokens(each.tokens)):
            table = ".".join(parts_of(token.text)[:-1]) if token.is_name else ""
            if "." in table and token.start not in tables and unquote(table) in moved:
                yield self._edit(
                    Token(token.kind, table, token.word, token.start), moved[unquote(table)]
                )

    def _edit(self, token: Token, name: str) -> _Edit:
        if (end := self._end_of(token)) is None:
            raise SqlError(f"The name {token.text} is not written out as a name", token.start)
        return token.start, end, name

    def _end_of(self, token: Token) -> int | None:
        """Return None for a name that the reader has put together, or has taken from a string."""
        pattern = r"\s*\.\s*".join(map(re.escape, token.text.split(".")))
        match = re.compile(rf"{pattern}(?!\B\w)").match(self.text, token.start)
        return match.end() if match else None
