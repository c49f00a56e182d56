"""What is known only when a node runs: the results of other nodes, and a loop's variables.

They are data, so they go into SQL after its parameters and its Jinja, and only as text.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.lineage.dialects import BACKSLASH_ESCAPES, MYSQL_LIKE

# None is NULL.
Rows = Sequence[Sequence[str | None]]
MAX_RESULT_BYTES = 2 * 1024 * 1024

_INDEX = r"\[([0-9]+|\$\{[\w.]+\})\]"
_REFERENCE = re.compile(
    r"(?P<escape>\\)?\$\{\s*(?P<name>[\w.]+?)"
    rf"(?P<indexes>(?:{_INDEX})*)(?P<length>\.length)?\s*\}}"
)
# DataWorks' names for a loop's variables. It also puts `dag.` before the name of a value.
_SAME_AS = {"dag.foreach.current": "item", "dag.loopTimes": "pass"}
_PASS_NUMBERS = ("pass", "dag.loopTimes", "dag.offset")
_WORD = r"(?:-?[0-9]+(?:\.[0-9]+)?|\w+(?:\.\w+)*)"
_WORDS = re.compile(rf"{_WORD}(?:, *{_WORD})*")
_ENDS_NO_QUOTE = re.compile(r"""[^'"`\]\\$;\n\r]*""")


def late_names(values: Iterable[str], loop: Mapping[str, Any] | None) -> tuple[str, ...]:
    """Return the names that the keys `values` and `loop` give a node."""
    names = [spelling for name in values for spelling in (name, f"dag.{name}")]
    if loop:
        names += _PASS_NUMBERS
    if loop and loop.get("for_each"):
        names += "item", "dag.foreach.current", "dag.loopDataArray"
    elif loop:
        names.append("result")
    return tuple(sorted(names))


def names_in(text: str) -> set[str]:
    return {match["name"] for match in _REFERENCE.finditer(text) if not match["escape"]}


def empties_in_first_pass(sql: str) -> bool:
    """Tell whether a loop's SQL has a DELETE that is for its first pass, and for no one item.

    >>> empties_in_first_pass("DELETE FROM t WHERE ${pass} = 1; INSERT INTO t SELECT ${item}")
    True
    >>> empties_in_first_pass("DELETE FROM t WHERE id = ${item}; INSERT INTO t SELECT ${pass} = 1")
    False
    """
    first = r"\$\{\s*(?:(?:pass|dag\.loopTimes)\s*\}'?\s*=\s*'?1|dag\.offset\s*\}'?\s*=\s*'?0)\b"
    return any(
        re.search(first, each) and names_in(each).isdisjoint(("item", "dag.foreach.current"))
        for each in re.findall(r"(?i)\b(?:DELETE\s+FROM|TRUNCATE)\b[^;]*", sql)
    )


def result_of_rows(rows: Iterable[Iterable[object]]) -> Rows:
    """Return the cells as text. It stops reading as soon as there are too many."""
    result, size = [], 0
    for row in rows:
        result.append([None if cell is None else str(cell) for cell in row])
        size += len(json.dumps(result[-1], ensure_ascii=False).encode())
        if size > MAX_RESULT_BYTES:
            raise DwdepsError("Its result is larger than 2 MB", "Pass on a table instead.")
    return result


def result_of_line(line: str) -> Rows:
    r"""Return one row for each item of a printed line.

    >>> result_of_line(r"north,south\,east")
    [['north'], ['south,east']]
    """
    return result_of_rows([item.replace("\\,", ",")] for item in re.split(r"(?<!\\),", line))


class Values:
    """`result_of` is asked for a name under `values` when that is first used."""

    def __init__(self, names: Sequence[str], result_of: Callable[[str], Rows]) -> None:
        self._names, self._result_of = names, result_of
        self._known: dict[str, Rows] = {}

    def set(self, name: str, rows: Rows) -> None:
        self._known[name] = rows

    def start_pass(self, number: int, items: Rows) -> None:
        """`number` counts from 1. `items` are those of a `for_each`."""
        self._known |= {"pass": [[str(number)]], "dag.offset": [[str(number - 1)]]}
        if items:
            cells = [[cell] for cell in items[number - 1]]
            self._known |= {"item": cells, "dag.loopDataArray": items}

    def rows(self, text: str) -> Rows:
        """Return all rows of a value if the text is just its name, and else the text as one."""
        match = _REFERENCE.fullmatch(text.strip())
        if match and match["name"] in self._names and not (match["escape"] or match["length"]):
            return self._select(match)
        return [[self.fill(text)]]

    def fill(self, text: str, place: Callable[[re.Match[str]], str] | None = None) -> str:
        """Replace each reference, by default with its plain text."""

        def replace(match: re.Match[str]) -> str:
            if match["name"] not in self._names:
                return match[0]
            return match[0][1:] if match["escape"] else (place or self._text)(match)

        return _REFERENCE.sub(replace, text) if self._names else text

    def fill_sql(self, sql: str, dialect: str) -> str:
        """No value can end the string that it stands in, or add to a statement."""
        from airflow_dwdeps.engines.spans import find_spans

        spans = find_spans(sql, dialect)

        def place(match: re.Match[str]) -> str:
            if match.start() in spans.comments:
                return match[0]
            text, start = self._text(match), spans.strings.start_of(match.start())
            if match.start() in spans.quoted and _ENDS_NO_QUOTE.fullmatch(text):
                return text
            if start is None and _WORDS.fullmatch(text):
                # `5-${n}` must not begin a comment.
                return f" {text}" if text.startswith("-") else text
            if start is not None and (quoted := _in_string(text, sql, start, dialect)) is not None:
                return quoted
            raise DwdepsError(
                f"{match[0]} is {text[:80]!r}, which would not stay text where it stands",
                f"Write it in a plain string, as '{match[0]}'. Elsewhere it can be only numbers "
                "or names, with commas between them.",
                line=sql.count("\n", 0, match.start()) + 1,
            )

        return self.fill(sql, place)

    def for_script(self, parameters: Mapping[str, str]) -> dict[str, str]:
        """Return a script's parameters, with each value and loop variable under its own name."""
        own = {name: f"${{{name}}}" for name in self._names if name.isidentifier()}
        own.pop("result", None)
        return {name: self._for_script(text) for name, text in {**own, **parameters}.items()}

    def _for_script(self, text: str) -> str:
        return self.fill(text) if self.rows(text) else ""

    def _text(self, match: re.Match[str]) -> str:
        rows = self._select(match)
        if match["length"]:
            return str(len(rows))
        cells = [cell for row in rows for cell in row]
        if not cells or None in cells:
            fix = f"Let its query give some text, or test ${{{match['name']}.length}} in `when`."
            raise DwdepsError(f"{match[0]} has {'a NULL' if cells else 'no rows'}", fix)
        return ",".join(map(str, cells))

    def _select(self, match: re.Match[str]) -> Rows:
        """An index chooses one row, whose cells then count as the rows."""
        rows = self._rows_of(_SAME_AS.get(match["name"], match["name"]))
        for written in re.findall(_INDEX, match["indexes"]):
            index = self.fill(written)
            if not index.isdecimal() or int(index) >= len(rows):
                cause = f"{match[0]} asks for [{index}] of {len(rows)}"
                raise DwdepsError(cause, "Rows and cells count from 0.")
            rows = [[cell] for cell in rows[int(index)]]
        return rows

    def _rows_of(self, name: str) -> Rows:
        if name not in self._known:
            name = name.removeprefix("dag.")
        if name not in self._known:
            self._known[name] = self._result_of(name)
        return self._known[name]


def _in_string(text: str, sql: str, start: int, dialect: str) -> str | None:
    """Return the text as it must stand in the string that opens at `start`, if it can."""
    quote, has_backslash = sql[start], dialect in BACKSLASH_ESCAPES
    is_string = quote == "'" or (quote == '"' and dialect in MYSQL_LIKE | {"odps", "hive", "spark"})
    # Hive fills in `${...}` itself, and a `$` could end the body of a DO block around the string.
    is_unsafe = "${" in text or "\0" in text or ("$" in text and re.search(r"\$\w*\$", sql))
    # A prefix such as r'' or E'' changes the rules for escaping.
    if not is_string or is_unsafe or sql[start - 1 : start].isalnum():
        return None
    if not has_backslash:
        return text.replace(quote, quote * 2)
    # MySQL's NO_BACKSLASH_ESCAPES would let \' end the string.
    escaped = quote * 2 if dialect in MYSQL_LIKE else f"\\{quote}"
    return text.translate(str.maketrans({"\\": "\\\\", quote: escaped, "\n": "\\n", "\r": "\\r"}))


def string_literal(text: str) -> str:
    """Return a string of standard SQL."""
    return "'" + text.replace("'", "''") + "'"
