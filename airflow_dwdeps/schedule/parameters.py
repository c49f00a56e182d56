"""Scheduling parameters: finding `${name}` and date expressions in text, and filling them in."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from difflib import get_close_matches
from enum import Enum
from functools import lru_cache
from hashlib import sha256

from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.schedule import date_expressions
from airflow_dwdeps.schedule.cron import Schedule
from airflow_dwdeps.schedule.date_expressions import Base, Expression
from airflow_dwdeps.schedule.zones import TimeStep, Unit, in_zone, zone

STYLES = ("dataworks", "wedata")

_READERS = {"dataworks": date_expressions.dataworks, "wedata": date_expressions.wedata}
_FIELD_HINTS = {
    "dataworks": date_expressions.DATAWORKS_HINT,
    "wedata": date_expressions.WEDATA_HINT,
}
_BRACKET_STYLES = {"[": "dataworks", "(": "wedata", "<": "wedata"}
_CLOSING = {"{": "}", "[": "]", "(": ")", "<": ">"}

_SYSTEM = {
    "bizdate": Expression(Base.BUSINESS_DATE, (), "{t:%Y%m%d}"),
    "cyctime": Expression(Base.SCHEDULED_TIME, (), "{t:%Y%m%d%H%M%S}"),
    "gmtdate": Expression(Base.SCHEDULED_TIME, (), "{t:%Y%m%d}"),
    "bizmonth": Expression(Base.SCHEDULED_TIME, (TimeStep(-1, Unit.MONTHS),), "{t:%Y%m}"),
}
_PREDEFINED = {
    prefix + name: _SYSTEM[name]
    for name in ("bizdate", "cyctime")
    for prefix in ("", "bdp.system.")
}


class _Id(Enum):
    """The ids that a parameter's value may name, as on DataWorks."""

    WORKFLOW = "$jobid"
    NODE = "$nodeid"
    INSTANCE = "$taskid"


_IDS = {each.value: each for each in _Id}
# The names that stand for something after a bare `$` in a parameter's value.
BUILT_IN_NAMES = (*_SYSTEM, *(written[1:] for written in _IDS))
_PREFIXES = ("workflow.", "hivevar:", "hiveconf:")

# `$[`, `$(` and `$<` are common in JSON paths, regular expressions and shell, so they count as
# expressions only if something like a date field follows.
_BRACKETS = (
    r"\{[^}\n]{0,200}\}?"
    r"|\[(?= *[A-Za-z])[^]$\n]{0,200}\]?"
    r"|\((?= *[A-Za-z])[^)$\n]{0,200}\)?"
    r"|<(?= *[A-Za-z])[^>$\n]{0,200}>?"
)
_IN_TEXT = re.compile(rf"\$(?:{_BRACKETS})")
_IN_VALUE = re.compile(rf"\$(?:{_BRACKETS}|(?:{'|'.join(BUILT_IN_NAMES)})(?![A-Za-z0-9]))")
_DOLLAR_QUOTE = re.compile(r"\$\w*\Z")
_LOOKS_LIKE_DATE = re.compile(
    r"(?i:yy[ym]|hhm|(?:yy|hh)(?![a-z])|add_month|(?:mm|dd|mi|ss)+\s*(?:[+-]\s*[0-9]|$))"
    r"|timestamp(?:_ms)?\s*[+-]\s*[0-9]"
)
_HOLDS_DATE = re.compile(r"yyyy|hh24", re.IGNORECASE)
_NAME = re.compile(r"[^\W\d][\w.]*(?::\w[\w.]*)?")
# With an index that is a parameter itself, as in `${rows[${pass}]}`, only the start is seen.
_LATE = re.compile(r"([\w.]+?)(?:\[[0-9]+\])*(?:\.length|\[\$\{[\w.]+)?")

_MAX_DEPTH = 20
_MAX_PARTS = 1000
_ESCAPE_HINT = "Write \\${ for a literal ${."

_Parts = tuple[str | Expression | _Id, ...]


class ParameterError(DwdepsError):
    """A malformed expression or, with `unassigned`, a name that has no value."""

    def __init__(
        self, cause: str, fix: str = "", *, line: int | None = None, unassigned: bool = False
    ) -> None:
        super().__init__(cause, fix, line=line)
        self.unassigned = unassigned

    def at(self, line: int | None) -> ParameterError:
        return ParameterError(self.cause, self.fix, line=line, unassigned=self.unassigned)


@dataclass(frozen=True, slots=True)
class Parameters:
    """A node's `parameter_style` and `parameters`."""

    style: str = "dataworks"
    values: tuple[tuple[str, str], ...] = ()
    # The workflow's DAG id and the node's id, where a value asks for an id.
    owner: tuple[str, str] = ("", "")
    # The names that get their values only when the node runs. They stay as they are written.
    late: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.style not in STYLES:
            raise DwdepsError(
                f"the parameter style is {self.style!r}", f"Choose {' or '.join(STYLES)}."
            )

    def of_node(self, dag_id: str, node_id: str) -> Parameters:
        """Return them with the ids for `$jobid`, `$nodeid` and `$taskid`, if a value has one."""
        if any(written in value for _, value in self.values for written in _IDS):
            return replace(self, owner=(dag_id, node_id))
        return self

    def assigned(
        self, name: str, at: datetime, timezone_name: str, schedule: Schedule | None = None
    ) -> str:
        """Return the value of one name under `parameters`, which may be a number such as `1`."""
        return self.render(f"${{{name}}}", at, timezone_name, schedule)

    def render(
        self, text: str, at: datetime, timezone_name: str, schedule: Schedule | None = None
    ) -> str:
        """Fill in the text for the run scheduled `at`, or raise its first ParameterError."""
        pieces: list[str] = []
        position = 0
        for start, end, value in self._values(text, at, timezone_name, schedule):
            pieces += text[position:start], value
            position = end
        return "".join(pieces) + text[position:]

    def used(
        self, text: str, at: datetime, timezone_name: str, schedule: Schedule | None = None
    ) -> dict[str, str]:
        """Return the value of each parameter and expression in the text, by how it is written."""
        values = self._values(text, at, timezone_name, schedule)
        return {text[start:end]: value for start, end, value in values if text[start] == "$"}

    def problems(self, text: str) -> list[ParameterError]:
        """Return every error that `render` could raise, each with its line."""
        found, line, position = [], 1, 0
        for start, _, meaning in _scan(self, text, ()):
            if isinstance(meaning, ParameterError):
                line += text.count("\n", position, start)
                position = start
                found.append(meaning.at(line))
        return found

    def value_problems(self, name: str) -> list[ParameterError]:
        """Return the errors in the value of one assigned name, without line numbers."""
        meanings = _scan(self, dict(self.values)[name], (name,))
        return [each.at(None) for _, _, each in meanings if isinstance(each, ParameterError)]

    def parts(self, name: str) -> _Parts | None:
        """Return the texts and expressions that make up an assigned value, or None if it is bad."""
        meaning = _meaning(self, f"${{{name}}}", ())
        return meaning if isinstance(meaning, tuple) else None

    def constants(self) -> Iterator[tuple[str, str]]:
        """Yield each way to write a parameter whose value is plain text, with that text."""
        for name, _ in self.values:
            for written in (f"${{{prefix}{name}}}" for prefix in ("", *_PREFIXES)):
                parts = _meaning(self, written, ())
                if isinstance(parts, tuple) and all(isinstance(part, str) for part in parts):
                    yield written, "".join(map(str, parts))

    def _values(
        self, text: str, at: datetime, timezone_name: str, schedule: Schedule | None
    ) -> Iterator[tuple[int, int, str]]:
        local = in_zone(at, zone(timezone_name))
        for start, end, meaning in _scan(self, text, ()):
            if isinstance(meaning, ParameterError):
                raise meaning.at(text.count("\n", 0, start) + 1)
            yield start, end, "".join(self._text(part, local, schedule) for part in meaning)

    def _text(self, part: str | Expression | _Id, at: datetime, schedule: Schedule | None) -> str:
        if isinstance(part, str):
            return part
        if isinstance(part, Expression):
            return _date_text(part, at, schedule, (at.tzinfo, at.fold))
        dag_id, node_id = self.owner
        if part is _Id.NODE:
            return node_id
        return numeric_id(dag_id if part is _Id.WORKFLOW else f"{node_id} {at.timestamp():.0f}")


@lru_cache(maxsize=4096)
def _date_text(
    expression: Expression, at: datetime, schedule: Schedule | None, _zone_and_fold: object
) -> str:
    """The last argument is part of the cache's key, since two equal times may differ in it."""
    return expression.value(at, schedule)


def numeric_id(name: str) -> str:
    """Return twelve digits, like the ids of DataWorks, that depend only on `name`."""
    number = int.from_bytes(sha256(name.encode()).digest()[:8], "big")
    return str(10**11 + number % (9 * 10**11))


def _scan(
    parameters: Parameters, text: str, within: tuple[str, ...]
) -> Iterator[tuple[int, int, _Parts | ParameterError]]:
    """Yield each span to replace. `within` are the names whose values led to this text."""
    pattern, position = _IN_VALUE if within else _IN_TEXT, 0
    while match := pattern.search(text, position):
        (start, end), written = match.span(), match[0]
        meaning = _meaning(parameters, written, within)
        position = start + 1
        if meaning is None:
            continue
        if text.endswith("\\", 0, start):
            yield start - 1, position, ("$",)
        elif isinstance(meaning, tuple) or not _is_accidental(text, start):
            yield start, end, meaning
            position = end


def unfilled_brackets(parameters: Parameters, text: str) -> Iterator[tuple[int, str]]:
    """Yield each `$[...]`, `$(...)` or `$<...>` that holds a date format and yet stays as text."""
    for match in _IN_TEXT.finditer(text):
        stays = _meaning(parameters, match[0], ()) is None
        if stays and _HOLDS_DATE.search(match[0]) and not text.endswith("\\", 0, match.start()):
            yield match.start(), match[0]


def _is_accidental(text: str, start: int) -> bool:
    """Tell whether a `${` is not meant as a parameter, as in `${{ jinja }}` or `$${1,2}$$`."""
    if text.startswith(("${{", "${%"), start):
        return True
    return bool(
        text.startswith("${", start)
        and not _NAME.match(text, start + 2)
        and _DOLLAR_QUOTE.search(text, max(start - 64, 0), start)
    )


@lru_cache(maxsize=8192)
def _meaning(
    parameters: Parameters, written: str, within: tuple[str, ...]
) -> _Parts | ParameterError | None:
    """Return what a `$` form stands for, or None if it is only text."""
    if written[1:] in _SYSTEM:
        return (_SYSTEM[written[1:]],)
    if written in _IDS:
        return (_IDS[written],)
    bracket = written[1]
    closed = written.endswith(_CLOSING[bracket])
    body = written[2 : -1 if closed else None].strip()
    if not closed:
        if bracket != "{" and not (
            _BRACKET_STYLES[bracket] == parameters.style and _LOOKS_LIKE_DATE.match(body)
        ):
            return None
        return ParameterError(
            f"{written[:40].rstrip()} has no closing {_CLOSING[bracket]}",
            f"Close it on the same line. {_ESCAPE_HINT if bracket == '{' else ''}".rstrip(),
        )
    if bracket == "{" and (late := _LATE.fullmatch(body)) and late[1] in parameters.late:
        return None
    if bracket == "{":
        return _braced(parameters, written, body, within)
    return _bracketed(parameters.style, written, body)


def _braced(
    parameters: Parameters, written: str, body: str, within: tuple[str, ...]
) -> _Parts | ParameterError:
    values, style = dict(parameters.values), parameters.style
    name = body if body in values else _unprefixed(body)
    # In its own value a name keeps its built-in meaning, so `bizdate: ${bizdate}` is not a loop.
    if name in values and within[-1:] != (name,):
        return _assigned(parameters, name, values[name], within)
    if name in _PREDEFINED:
        return (_PREDEFINED[name],)
    if expression := _expression(style, written, body):
        return expression
    if name in values:
        return _loop((name, name))
    other = next(each for each in STYLES if each != style)
    if isinstance(_expression(other, written, body), tuple) and _LOOKS_LIKE_DATE.match(body):
        fix = f"For {other}'s expressions, set `parameter_style: {other}`. {_FIELD_HINTS[style]}"
    elif _NAME.fullmatch(body):
        fix = _assign_hint(name, values)
    else:
        fix = f"Offsets follow a date format, not a name. {_FIELD_HINTS[style]} {_ESCAPE_HINT}"
    if _NAME.fullmatch(body):
        return ParameterError(f"the parameter {written} has no value", fix, unassigned=True)
    return ParameterError(f"{written} is neither a name nor a {style} expression", fix)


def _unprefixed(name: str) -> str:
    return next((name.removeprefix(p) for p in _PREFIXES if name.startswith(p)), name)


def _assign_hint(name: str, values: dict[str, str]) -> str:
    known = {each.lower(): each for each in (*_PREDEFINED, *values)}
    close = get_close_matches(name.lower(), known, n=1, cutoff=0.8)
    guess = f"Did you mean ${{{known[close[0]]}}}? Otherwise assign" if close else "Assign"
    example = f" as `{name}: ${name}`" if name in BUILT_IN_NAMES else ""
    return f"{guess} {name} under `parameters`{example}. {_ESCAPE_HINT}"


def _assigned(
    parameters: Parameters, name: str, value: str, within: tuple[str, ...]
) -> _Parts | ParameterError:
    if name in within:
        return _loop((*within[within.index(name) :], name))
    too_much = ParameterError(
        f"the parameter {name} is built from too many others",
        f"Values may nest {_MAX_DEPTH} deep and have {_MAX_PARTS} parts.",
    )
    if len(within) >= _MAX_DEPTH:
        return too_much
    parts: list[str | Expression | _Id] = []
    position = 0
    for start, end, meaning in _scan(parameters, value, (*within, name)):
        if isinstance(meaning, ParameterError):
            cause = f"in the value of {name}, {meaning.cause}"
            # The innermost value is the one to repair.
            cause = meaning.cause if meaning.cause.startswith("in the value of") else cause
            return ParameterError(cause, meaning.fix, unassigned=meaning.unassigned)
        parts += value[position:start], *meaning
        position = end
        if len(parts) > _MAX_PARTS:
            return too_much
    return (*parts, value[position:])


def _loop(names: tuple[str, ...]) -> ParameterError:
    return ParameterError(
        f"parameters refer to themselves: {' -> '.join(names)}",
        "Give one of them an expression or plain text.",
    )


def _bracketed(style: str, written: str, body: str) -> _Parts | ParameterError | None:
    owner = _BRACKET_STYLES[written[1]]
    meaning = _expression(owner, written, body)
    if owner != style:
        # Refuse the other style's date. Left as text, it would match no partition, with no error.
        if isinstance(meaning, tuple) and re.search("yy|HH|hh24", body):
            return ParameterError(
                f"{written} is a {owner} expression, and the style here is {style}",
                f"Set `parameter_style: {owner}`, or write \\{written[:2]} to keep it as text.",
            )
        return None
    if isinstance(meaning, tuple):
        return meaning
    if body in _SYSTEM:
        return ParameterError(f"{written} holds a name, not a format", f"Write ${{{body}}}.")
    if not _LOOKS_LIKE_DATE.match(body):
        return None
    return meaning or ParameterError(f"{written} is not a {style} expression", _FIELD_HINTS[style])


def _expression(style: str, written: str, body: str) -> _Parts | ParameterError | None:
    try:
        expression = _READERS[style](written[1], body)
    except DwdepsError as error:
        return ParameterError(f"{written} {error.cause}", error.fix)
    return (expression,) if expression else None
