"""Detecting a missing semicolon, which would hide the tables of the statement after it."""

from __future__ import annotations

from airflow_dwdeps.lineage.syntax.tokens import Cursor, SqlError, first_words, words

_OPENINGS = (
    *("INSERT INTO", "INSERT OVERWRITE", "DELETE FROM", "MERGE INTO", "REPLACE INTO", "SELECT"),
    *("CREATE", "DROP TABLE", "DROP VIEW", "ALTER TABLE", "TRUNCATE TABLE", "LOAD DATA"),
    *("COPY INTO", "RENAME TABLE", "CLONE TABLE", "REFRESH MATERIALIZED", "LOAD OVERWRITE"),
    *("UNLOAD FROM", "UNLOAD (", "EXPORT TABLE", "EXPORT DATA", "IMPORT TABLE", "IMPORT FOREIGN"),
    *("REFRESH TABLE", "REFRESH DYNAMIC TABLE", "REFRESH OVERWRITE", "MSCK REPAIR", "REPAIR TABLE"),
    *("PAI - NAME", "PAI - PROJECT", "TUNNEL UPLOAD", "TUNNEL DOWNLOAD"),
)
# These verbs are also options, as in ON UPDATE CASCADE. They start a statement only if a name
# follows, and then one of the listed words.
_AFTER_NAME = {
    "UPDATE": words("SET AS"),
    "COPY": words("FROM TO ("),
    "INSERT": words("SELECT VALUES ("),
    "DELETE": words("FROM WHERE"),
    "TRUNCATE": words(", CASCADE RESTART") | {""},
    "CALL": words("("),
}
_NOT_NAMES = words("SET VALUES ROW PARTITION GRANTS ORDER")
_BEFORE_OPTIONS = words("ON DO THEN KEY FOR = OR BEFORE AFTER")

VERBS = frozenset(_AFTER_NAME) | first_words(*_OPENINGS)


def refuse_statement(cursor: Cursor) -> None:
    """Raise if a statement begins at the cursor."""
    token, following = cursor.peek(), cursor.peek(1)
    if token.word not in VERBS or following.word in ("", ","):
        return
    if cursor.at(*_OPENINGS) or _has_target(cursor):
        raise SqlError(f"A semicolon is missing before this {token.word}", token.start)


def _has_target(cursor: Cursor) -> bool:
    before, verb, name, third, fourth = (cursor.peek(ahead) for ahead in range(-1, 4))
    if before.word in _BEFORE_OPTIONS or not name.is_name or name.word in _NOT_NAMES:
        return False
    return third.word in _AFTER_NAME.get(verb.word, ()) or (
        verb.word == "UPDATE" and fourth.word in ("SET", "JOIN")
    )


def pass_rest(cursor: Cursor) -> None:
    """Step over the rest of a statement that names no more tables, unless another one starts."""
    while cursor:
        refuse_statement(cursor)
        cursor.take()
