"""SQL tokens, a cursor that steps through them, and the errors that reading them can raise."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from enum import Enum, auto
from functools import cache

from msgspec import Struct

from airflow_dwdeps.lineage.names import PARAMETER

_PARAMETERS = rf"{PARAMETER}+|[:$][a-zA-Z_]\w*"
CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def first_words(*phrases: str) -> frozenset[str]:
    return frozenset(phrase.split()[0] for phrase in phrases)


# Words that cannot be an unquoted name in any dialect.
RESERVED = words(
    "AND AS BETWEEN BY CASE CREATE DISTINCT ELSE FROM HAVING IN INSERT INTO IS JOIN LIKE NOT ON OR"
    " SELECT THEN UNION USING WHEN WHERE WITH"
)


class TokenKind(Enum):
    NAME = auto()  # a keyword, or a whole dotted name with its quotes and parameters
    NUMBER = auto()
    STRING = auto()
    SYMBOL = auto()
    GROUP = auto()  # brackets with all that is between them
    TEXT = auto()  # free text, such as the value in Hive's SET
    END = auto()


# Looking a member up in its Enum is slow, and these are compared millions of times in a load.
_NAME, _END = TokenKind.NAME, TokenKind.END


class Token(Struct, eq=False, gc=False):
    """A word, literal or symbol, or a pair of brackets with its `items`.

    The grammar looks at `word`. That is the text in upper case for a name, "0" for any number, "'"
    for any string, and the opening bracket for a group.
    """

    kind: TokenKind
    text: str
    word: str
    start: int
    items: Sequence[Token] = ()

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def shown(self) -> str:
        """The text for an error message, with any Jinja expression shortened to {{ ... }}."""
        return repr(re.sub(r"\{\{.*\}\}", "{{ ... }}", self.text)[:60])

    @property
    def is_name(self) -> bool:
        return self.kind is _NAME and self.word not in RESERVED

    @property
    def is_parameter(self) -> bool:
        is_plain = self.kind is not _NAME or self.text.isidentifier()
        return not is_plain and re.fullmatch(_PARAMETERS, self.text) is not None

    def as_name(self) -> Token:
        """Return the name that a string holds."""
        return Token(TokenKind.NAME, self.text.strip("'"), "", self.start)


Tokens = Sequence[Token]


class SqlError(Exception):
    """SQL whose tables cannot be determined. `offset` is the place in the text being read."""

    def __init__(self, cause: str, offset: int) -> None:
        # With both arguments, so that it can be sent from one process to another.
        super().__init__(cause, offset)
        self.cause = cause
        self.offset = offset

    def __str__(self) -> str:
        return self.cause


class UnknownSyntaxError(SqlError):
    """SQL that our grammar has no rule for. It may be a mistake, or a feature of one engine."""


def unexpected(token: Token, expected: str = "") -> SqlError:
    found = "the end of the statement" if token.kind is TokenKind.END else token.shown
    cause = f"Expected {expected} but found {found}" if expected else f"Did not expect {found}"
    return UnknownSyntaxError(cause, token.start)


def find(tokens: Tokens, wanted: Collection[str], start: int = 0) -> int:
    """Return the index of the first wanted word outside CASE ... END, or `len(tokens)`."""
    depth = 0
    for index in range(start, len(tokens)):
        word = tokens[index].word
        if not depth and word in wanted:
            return index
        if word == "CASE":
            depth += 1
        elif word == "END" and depth:
            depth -= 1
    return len(tokens)


def split(tokens: Tokens, separator: str) -> list[Tokens]:
    parts, start = [], 0
    for index, token in enumerate(tokens):
        if token.word == separator:
            parts.append(tokens[start:index])
            start = index + 1
    return [*parts, tokens[start:]]


@cache
def _by_first_word(phrases: tuple[str, ...]) -> dict[str, list[list[str]]]:
    table: dict[str, list[list[str]]] = {}
    for phrase in phrases:
        table.setdefault(phrase.split()[0], []).append(phrase.split())
    return table


class Cursor:
    """A position in a list of tokens, where brackets count as one. Past the end it gives END."""

    __slots__ = ("_size", "index", "tokens")

    def __init__(self, tokens: Tokens, index: int = 0) -> None:
        self.tokens = tokens
        self.index = index
        self._size = len(tokens)

    def __bool__(self) -> bool:
        return self.index < self._size

    def peek(self, ahead: int = 0) -> Token:
        index = self.index + ahead
        if 0 <= index < self._size:
            return self.tokens[index]
        return Token(_END, "", "", self.tokens[-1].start if self._size else 0)

    def take(self) -> Token:
        token = self.peek()
        self.index += 1
        return token

    def at(self, *phrases: str) -> int:
        """If one of the phrases starts here, return its number of words, and otherwise 0."""
        return self._length(phrases)

    def _length(self, phrases: tuple[str, ...]) -> int:
        start = self.index
        if 0 <= start < self._size:
            for wanted in _by_first_word(phrases).get(self.tokens[start].word, ()):
                size = len(wanted)
                if size == 1 or wanted == [each.word for each in self.tokens[start : start + size]]:
                    return size
        return 0

    def accept(self, *phrases: str) -> bool:
        length = self._length(phrases)
        self.index += length
        return length > 0

    def expect(self, *phrases: str) -> None:
        if not self.accept(*phrases):
            raise unexpected(self.peek(), " or ".join(phrases))

    def skip(self, skipped: Collection[str]) -> set[str]:
        """Step over any run of these words, and return the ones that were there."""
        seen = set()
        while self.peek().word in skipped:
            seen.add(self.take().word)
        return seen

    def name(self) -> Token:
        """Take a table's name. `IDENTIFIER(:db || '.orders')` gives `:db.orders`."""
        token = self.take()
        if token.word == "IDENTIFIER" and self.at("("):
            pieces = [piece for piece in self.take().items if piece.word != "|"]
            if not pieces or not all(piece.is_name or piece.word == "'" for piece in pieces):
                raise SqlError("The name in this IDENTIFIER is computed at run time", token.start)
            text = "".join(piece.as_name().text for piece in pieces)
            return Token(TokenKind.NAME, text, "", token.start)
        if token.word == "IF" and self.at("NOT", "EXISTS"):
            cause = "This should be IF NOT EXISTS after CREATE, or IF EXISTS after DROP"
            raise SqlError(cause, token.start)
        if not token.is_name:
            raise unexpected(token, "a table name")
        return token

    def names(self) -> list[Token]:
        found = [self.name()]
        while self.accept(","):
            found.append(self.name())
        return found

    def until(self, wanted: Collection[str]) -> Tokens:
        start, self.index = self.index, find(self.tokens, wanted, self.index)
        return self.tokens[start : self.index]

    def rest(self) -> Tokens:
        start, self.index = self.index, len(self.tokens)
        return self.tokens[start:]
