"""Digests of SQL, scripts and JSON that their layout and comments do not change.

Records keep fingerprints for years, so the same text must give the same digest in every release.
That is why the rules here use neither sqlglot nor our own lexer and lists of dialects, which go on
learning. Change one only to mend it: the nodes that it concerns then show as outdated.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from hashlib import sha256
from itertools import pairwise

from airflow_dwdeps.engines.jinja_tags import find_tags
from airflow_dwdeps.schedule.parameters import Parameters

_HIVE = {"odps", "hive", "spark", "spark2", "databricks"}
_MYSQL = {"mysql", "doris", "starrocks", "singlestore"}
# Here `#` starts a comment, and `dw.Orders` and `dw.orders` may be two tables.
_MYSQL_AND_PEERS = _MYSQL | {"bigquery", "clickhouse"}
_BACKSLASH_ESCAPES = _HIVE | _MYSQL_AND_PEERS | {"snowflake", "redshift"}
_NESTED_COMMENTS = {"postgres", "hologres", "duckdb", "tsql", "spark", "databricks"}

_PLAIN_STRING = r"""'[^']*(?:''[^']*)*'|"[^"]*(?:""[^"]*)*\""""
_ESCAPED_STRING = r"""'[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*\""""
_LONG_STRING = r"'''(?:\\.|.)*?(?:'''|\Z)|\"\"\"(?:\\.|.)*?(?:\"\"\"|\Z)"
_ASSIGNED = r"\$\{ *(?:workflow\.|hivevar:|hiveconf:)?([\w.]+) *\}"
_EXPRESSION = r"\$(?:\{[^}\n]{1,200}\}|\[[^]'\n]{1,200}\]|\([^)'\n]{1,200}\)|<[^>'\n]{1,200}>)"
_OTHER_LANGUAGE = r"(?i)\blanguage\W+(?!sql|plpgsql)"
_MAX_NESTING = 20


def digest_of(value: object) -> str:
    return sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def sql_digest(text: str, dialect: str | None, parameters: Parameters, *, jinja: bool) -> str:
    """Semicolons that end nothing and the case of words outside quotes do not count either."""
    text = _with_expressions(text.replace("\r\n", "\n"), parameters)
    # Each of these becomes one word, so that the rules of SQL do not reach into it.
    text = re.sub(_EXPRESSION, lambda each: _expression_as_word(parameters.style, each[0]), text)
    found = [";", *_sql_tokens(_with_tags_as_words(text) if jinja else text, dialect or "")]
    tokens = [";", *[each for before, each in pairwise(found) if each != ";" or before != ";"]]
    return digest_of(tokens[:-1] if tokens[-1] == ";" else tokens)


def script_digest(text: str, path: str) -> str:
    """Take the text for Python if `path` ends in `.py`, and otherwise for shell."""
    text = text.replace("\r\n", "\n")
    lines = _python_lines(text) if path.lower().endswith(".py") else _shell_lines(text)
    return digest_of(list(lines))


def json_digest(value: object, parameters: Parameters) -> str:
    """The order of keys does not count, and the expressions of the parameters in it do."""
    text = json.dumps(value, sort_keys=True, ensure_ascii=False, default=str)
    return digest_of(_with_expressions(text, parameters))


def _with_expressions(text: str, parameters: Parameters) -> str:
    """Put its expression in the place of each assigned name. None is evaluated."""
    values = dict(parameters.values)

    def expand(text: str, within: tuple[str, ...]) -> str:
        def expression(match: re.Match[str]) -> str:
            name = match[1]
            if name not in values or name in within or len(within) > _MAX_NESTING:
                return match[0]
            # A value that is in error may be built from ever more others.
            if parameters.value_problems(name):
                return values[name]
            return expand(values[name], (*within, name))

        return re.sub(_ASSIGNED, expression, text)

    return expand(text, ()) if values else text


@lru_cache(maxsize=1024)
def _expression_as_word(style: str, expression: str) -> str:
    return f"_{digest_of([style, expression])}"


def _with_tags_as_words(text: str) -> str:
    pieces, position = [], 0
    for start, end in find_tags(text):
        tokens = re.findall(rf"{_ESCAPED_STRING}|\w+|\S", text[start:end])
        prefix = {"{": "_", "%": "_block"}.get(text[start + 1])
        pieces += [text[position:start], f"{prefix}{digest_of(tokens)}" if prefix else ""]
        position = end
    return "".join(pieces) + text[position:]


@cache
def _sql_pattern(dialect: str) -> re.Pattern[str]:
    inner = r"(?:/\*.*?(?:\*/|\Z)|.)*?" if dialect in _NESTED_COMMENTS else ".*?"
    # A hint may change results, and MySQL runs what stands in `/*! */`.
    comments = [rf"/\*(?![+!]){inner}(?:\*/|\Z)"]
    # In MySQL, `a--1` is a subtraction.
    comments.append(r"(?:(?<![\w)])--|--(?![\d(]))[^\n]*" if dialect in _MYSQL else r"--[^\n]*")
    # What follows one colon is a bound parameter or a key of JSON, whose case matters.
    kept = [r"(?<!:):\w+(?:\.\w+)*", "`[^`]*`", rf"e(?=')(?:{_ESCAPED_STRING})"]
    if dialect == "bigquery":
        kept.append(_LONG_STRING)
    kept.append(_ESCAPED_STRING if dialect in _BACKSLASH_ESCAPES else _PLAIN_STRING)
    if dialect in _MYSQL_AND_PEERS:
        comments.append(r"#[^\n]*")
        kept.append(r"\w+(?:\.\w+)+")
    elif dialect == "snowflake":
        comments.append(r"//[^\n]*")
        kept.append(r"@[^\s;,()]+")
    elif dialect in _HIVE:
        # Raw strings, a function in another language, and the path of a file or a jar.
        kept += ["r'[^']*'", r"#CODE\b.*?(?:#END\s+CODE|\Z)", r"(?<=://)[^\s;]+"]
    # A run of words and signs that no other rule concerns is taken at once, which is faster.
    signs = r"\s,()+*<>" + "." * (dialect not in _MYSQL_AND_PEERS) + "=" * (dialect not in _HIVE)
    kinds = {
        "comment": "|".join(comments),
        "dollar": r"(?P<tag>\$(?:[^\W\d]\w*)?\$)(?P<body>.*?)(?:(?P=tag)|\Z)",
        "kept": "|".join(kept),
        "words": rf"[\w{signs}]*[{signs}]|\w+|[^\s\ufeff\u200b]",
    }
    if dialect in _HIVE | _MYSQL_AND_PEERS:
        del kinds["dollar"]
    choices = "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in kinds.items())
    return re.compile(choices, re.DOTALL | re.IGNORECASE)


def _sql_tokens(text: str, dialect: str, depth: int = 0) -> list[str]:
    found: list[str] = []
    words_in = re.compile(r"\w+|\S").findall
    previous, is_setting, is_value = ";", False, False
    for match in _sql_pattern(dialect).finditer(text):
        kind, token = match.lastgroup, match[0]
        if kind == "comment":
            # Jinja also acts on a `{% if %}` in a comment.
            found += re.findall(r"_block[0-9a-f]{16}", token)
            continue
        if not (tokens := words_in(token) if kind == "words" else [token]):
            continue
        is_body = kind == "dollar" and previous in ("do", "as", "plpgsql") and depth < _MAX_NESTING
        if is_body and not re.search(_OTHER_LANGUAGE, text):
            found += _sql_tokens(match["body"], dialect, depth + 1)
        else:
            found += map(str.lower, tokens) if kind == "words" and not is_value else tokens
        # The value in Hive's `SET hivevar:region=EU` is text without quotes.
        if previous == ";":
            is_setting = dialect in _HIVE and tokens[0].lower() == "set"
        is_value = is_setting and token != ";" and (is_value or token == "=")
        previous = tokens[-1].lower()
    return found


def _python_lines(text: str) -> Iterator[list[str | int]]:
    """Yield each logical line's depth and tokens. `ast` and `tokenize` differ between Pythons."""
    pattern = rf"#[^\n]*|\\\n|\n[ \t]*|{_LONG_STRING}|{_ESCAPED_STRING}|\w+|\S"
    tokens: list[str] = []
    indents, indent, brackets = [0], 0, 0
    for token in re.findall(pattern, f"\n{text}\n", re.DOTALL):
        if token[0] not in "#\\\n":
            tokens.append(token)
            brackets += (token in "([{") - (token in ")]}")
        elif token[0] == "\n" and brackets <= 0:
            if tokens:
                indents = [*(each for each in indents if each < indent), indent]
                yield [len(indents), *tokens]
            tokens, indent = [], len(token.expandtabs()) - 1
    if tokens:
        yield [0, *tokens]


def _shell_lines(text: str) -> Iterator[list[str]]:
    word = r"""(?:'[^']*'|"[^"\\]*(?:\\.[^"\\]*)*"|\\.|\S)+"""
    words: list[str] = []
    # In a here-document, `#>` is one of PostgreSQL's JSON operators.
    for token in re.findall(rf"#(?!>)[^\n]*|(\\\n|\n|{word})", f"{text}\n", re.DOTALL):
        if token == "\n" and words:
            yield words
            words = []
        elif token not in ("", "\n", "\\\n"):
            words.append(token)
