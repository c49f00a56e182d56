"""Cutting a script into statements of tokens.

sqlglot's tokenizer cannot do this step. Real files hold text that is not SQL: parameters inside
names, free text after SET, psql commands, rows after COPY. Task starts also need statements and
comments without the cost of importing sqlglot.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache

from airflow_dwdeps.lineage.dialects import (
    BACKSLASH_ESCAPES,
    DORIS_LIKE,
    HIVE_LIKE,
    MYSQL_LIKE,
    POSTGRES_LIKE,
    SPARK_LIKE,
    TSQL_LIKE,
)
from airflow_dwdeps.lineage.names import PARAMETER
from airflow_dwdeps.lineage.syntax.tokens import CLOSING_BRACKETS, SqlError, Token, TokenKind

MAX_NESTING = 100

_BACKTICKS = HIVE_LIKE | MYSQL_LIKE | {"bigquery", "clickhouse", "sqlite", "athena", "drill"}
_DOLLAR_QUOTES = POSTGRES_LIKE | {"duckdb", "snowflake", "databricks"}
_HASH_COMMENTS = MYSQL_LIKE | {"bigquery", "clickhouse"}
_NESTED_COMMENTS = POSTGRES_LIKE | TSQL_LIKE | SPARK_LIKE | {"duckdb", "clickhouse"}
_LINE_START = r"(?<![^\n])"
_STOPS = {
    "odps": "[;；]",
    **dict.fromkeys(TSQL_LIKE, rf";|{_LINE_START}GO[ \t\r]*(?![^\n])"),
    # This line separates the cells of a Databricks notebook.
    **dict.fromkeys(SPARK_LIKE, rf";|{_LINE_START}-- COMMAND -{{10,}}"),
}
# Keywords that end a number or a parameter without a space, as in `ds = ${bizdate}and`.
_GLUED = "and|or|when|then|else|from|where|join|union"
# Accents and vowel signs belong to a word, though `\w` leaves them out.
_MARKS = r"\u0300-\u036f\u0900-\u0e7f"
_SPACE = r"[\s\ufeff\u200b\u200c]"
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_END_OF_ROWS = re.compile(r"^\\\.[ \t\r]*$", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Statement:
    """A statement's tokens, and its place in the text.

    `start` lies before its leading comments, `stop` at its semicolon, and `end` after that.
    """

    tokens: list[Token]
    start: int
    stop: int
    end: int


def _quoted(quote: str, *, backslash: bool) -> str:
    plain, escape = (rf"[^{quote}\\]*", r"\\[\s\S]|") if backslash else (f"[^{quote}]*", "")
    return f"{quote}{plain}(?:(?:{escape}{quote}{quote}){plain})*{quote}(?!{quote})"


def _string_pattern(dialect: str) -> str:
    forms = []
    if dialect == "bigquery":
        forms += [rf"[rb]{{0,2}}{q * 3}(?:[^\\]|\\[\s\S])*?{q * 3}" for q in "'\""]
        forms.append("[rb]{1,2}" + _quoted('"', backslash=True))
    if dialect == "odps":
        # These stop at the next opening, so that many unclosed ones do not take quadratic time.
        forms += [rf"r{q}\((?:(?!r{q}\()[\s\S])*?\){q}" for q in "'\""]
        forms.append(r"#CODE\b(?:(?!#CODE)[\s\S])*?#END\s+CODE")
    elif dialect in HIVE_LIKE:
        forms += ["r'[^']*'", 'r"[^"]*"']
    elif dialect == "snowflake":
        # A stage such as @landing/orders stands for a folder of files, so it counts as a string.
        forms.append(r"@[^\s;,()]+")
    forms.append("e" + _quoted("'", backslash=True))
    forms.append("(?:[nxbr]|u&|_utf8\\w*)?" + _quoted("'", backslash=dialect in BACKSLASH_ESCAPES))
    return "|".join(forms)


def _name_pattern(dialect: str, delimiter: str) -> str:
    # Some dialects use double quotes for strings. Reading those as names does no harm, since a
    # name is allowed wherever a string is.
    parts = [_quoted('"', backslash=dialect in BACKSLASH_ESCAPES - {"snowflake", "redshift"})]
    if dialect in _BACKTICKS:
        parts.append(_quoted("`", backslash=False))
    if dialect in TSQL_LIKE | {"sqlite"}:
        parts.append(r"\[[^\]\n]{1,200}\]")
    dollar = r"\$(?!\$)" if dialect in _DOLLAR_QUOTES else rf"(?!{re.escape(delimiter)})\$"
    pieces = [rf"[\w{_MARKS}]+", PARAMETER, dollar, r"(?<=_)%(?:\(\w+\))?s"]
    if dialect in POSTGRES_LIKE:
        # psql also replaces a variable inside a name.
        pieces.append(r"(?<=_):(?=[a-z])")
    elif dialect == "bigquery":
        pieces.append(r"(?<=_)\*(?![^\s,;)])")
    parts += [rf"{PARAMETER}(?=(?:{_GLUED})\s)", f"(?:{'|'.join(pieces)})+"]
    part = f"(?:{'|'.join(parts)})"
    prefix = r"""@{1,2}|(?<![:\w)\]}"'`]):"""
    if dialect == "bigquery":
        prefix += rf"|(?!(?:{_GLUED}|end|select)-)[a-z]\w*-(?:\w+-){{0,20}}(?=\w+\.)"
    elif dialect == "odps":
        # `geo :to_cell(x)` calls another project's function.
        prefix += r"(?!\w+\s*\()"
    elif dialect in ("snowflake", "oracle"):
        prefix += "|&"
    elif dialect in TSQL_LIKE | {"redshift"}:
        prefix += "|##?"
    return rf"(?:{prefix})?{part}(?:\.{{1,2}}[@:&]?{part})*(?:\.\*)?|%\(\w+\)s"


def _comment_pattern(dialect: str) -> str:
    # In MySQL, `a--1` is a subtraction.
    marks = [r"(?<![\w)])--|--(?![\d(])" if dialect in MYSQL_LIKE else "--"]
    if dialect in _HASH_COMMENTS:
        marks.append(r"#(?!\{)")
    elif dialect == "hive":
        # Beeline leaves these lines out.
        marks.append(rf"{_LINE_START}#(?!\{{)")
    elif dialect == "snowflake":
        marks.append("//")
    return rf"(?:{'|'.join(marks)})[^\n]*"


@lru_cache
def _token_pattern(dialect: str, delimiter: str) -> re.Pattern[str]:
    odps = dialect == "odps"
    never = "(?!)"
    first = {
        "stop": _STOPS.get(dialect, f"{re.escape(delimiter)}|;"),
        # A short cut for most words, which the rules below would also find.
        "word": r"""[a-z_]\w*(?:\.\w+)*(?=[\s,()])""",
    }
    long = {
        "comment": _comment_pattern(dialect),
        # MySQL runs what stands in /*!50001 ... */.
        "ignored": r"/\*!\d*|\*/(?!\*)" if dialect in MYSQL_LIKE else never,
        "block": r"/\*",
        "dollar": r"\$(?:[^\W\d]\w*)?\$(?![{\[])|\$\$" if dialect in _DOLLAR_QUOTES else never,
        "string": _string_pattern(dialect),
        "number": r"(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?(?:bd|[df])?"
        rf"(?:(?![\w$.{{])|(?=(?:{_GLUED}|as|end|group|order|left|limit)\b))",
        "name": _name_pattern(dialect, delimiter),
    }
    short = {
        "open": r"[(\[{（]" if odps else r"[(\[{]",
        "close": r"[)\]}）]" if odps else r"[)\]}]",
        "symbol": r"::|:=|\|>|[-+*/<>=~!@#%^&|?:,.]" + "|，" * odps,
        "command": r"\\" if dialect in POSTGRES_LIKE else never,
        "other": r"[\s\S]|\Z",
    }
    # The commonest signs start no long token, so those slow rules are not tried on them.
    choices = f"{_any_of(first)}|(?![(),=+>])(?:{_any_of(long)})|{_any_of(short)}"
    return re.compile(f"{_SPACE}*(?:{choices})", re.IGNORECASE)


def _any_of(kinds: dict[str, str]) -> str:
    return "|".join(f"(?P<{kind}>{pattern})" for kind, pattern in kinds.items())


@cache
def _free_text_pattern(dialect: str) -> re.Pattern[str]:
    """Match the rest of a statement that ignores SQL's quoting rules, such as Hive's SET."""
    stop = ";；" if dialect == "odps" else ";"
    text = rf"""(?:'[^'\n]*'|"[^"\n]*"|(?<=\s)--[^\n]*|\\;|[^{stop}])*"""
    forms = (
        [r"(?<=\bDELIMITER)[ \t]+\S+", r"(?<=\bWARNINGS)"] if dialect in MYSQL_LIKE else ["(?!)"]
    )
    if dialect in HIVE_LIKE:
        verbs = "ADD DFS LIST ALIAS PAI TUNNEL" if dialect == "odps" else "ADD DFS LIST"
        forms = [rf"(?<=\bSET)\s+[^\s={stop}]+\s*={text}", f"(?<=!){text}"]
        forms += [rf"(?<=\b{verb}){text}" for verb in verbs.split()]
    elif dialect == "snowflake":
        forms = [rf"(?:(?<=\bPUT)|(?<=\bGET))\s{text}", r"(?<=!)[^\n;]*"]
    elif dialect in {"duckdb", "sqlite"}:
        forms = [r"(?<=\.)[^\n]*"]
    return re.compile("|".join(forms), re.IGNORECASE)


class Lexer:
    """Iterates over the statements of `text`, and keeps the comments that it passed.

    `base` is added to offsets, for SQL that stands in a string of a larger text. Unless
    `strict`, a character that we know no use for is left for the engine to judge.
    """

    def __init__(self, text: str, dialect: str, base: int = 0, *, strict: bool = True) -> None:
        self.comments: list[tuple[int, str]] = []
        self.block_comments: list[tuple[int, str]] = []
        self._text = text
        self._dialect = dialect
        self._base = base
        self._position = 0
        self._stop: int | None = None
        self._strict = strict
        self.delimiter = ";"
        self._may_hold_rows = True

    def __iter__(self) -> Iterator[Statement]:
        while self._position < len(self._text):
            start, self._stop = self._position + self._base, None
            tokens = self._statement()
            if not tokens:
                continue
            if tokens[0].word == "DELIMITER" and tokens[-1].kind is TokenKind.TEXT:
                self.delimiter = tokens[-1].text.strip()
                continue
            end = self._position + self._base
            yield Statement(tokens, start, end if self._stop is None else self._stop, end)
            if tokens[0].word == "COPY" and any(token.word == "STDIN" for token in tokens):
                self._skip_rows()

    def _statement(self) -> list[Token]:
        text, base = self._text, self._base
        match_token = _token_pattern(self._dialect, self.delimiter).match
        statement: list[Token] = []
        tokens = statement
        opened: list[tuple[Token, list[Token]]] = []
        name, symbol = TokenKind.NAME, TokenKind.SYMBOL
        while match := match_token(text, self._position):
            kind = match.lastgroup or ""
            value = match[kind]
            self._position = end = match.end()
            start = end - len(value) + base
            if kind in {"word", "name"}:
                tokens.append(Token(name, value, value.upper(), start))
                if len(tokens) > 2 and tokens[-2].word == ".":
                    _join_names(tokens)
            elif kind == "symbol":
                tokens.append(Token(symbol, value, "," if value == "，" else value, start))
            elif kind == "open":
                if len(opened) == MAX_NESTING:
                    raise SqlError(f"Brackets nest deeper than the limit of {MAX_NESTING}", start)
                inner: list[Token] = []
                group = Token(TokenKind.GROUP, value, value.replace("（", "("), start, inner)
                tokens.append(group)
                opened.append((group, tokens))
                tokens = inner
            elif kind == "close":
                if not opened or not self._closes(value, opened[-1][0]):
                    raise SqlError(f"This {value!r} closes nothing", start)
                tokens = opened.pop()[1]
            elif kind == "number":
                tokens.append(Token(TokenKind.NUMBER, value, "0", start))
            elif kind in ("string", "dollar"):
                value = self._dollar_string(value, start) if kind == "dollar" else value
                tokens.append(Token(TokenKind.STRING, value, "'", start))
            elif kind == "stop" or not value:
                self._stop = start
                break
            elif kind == "command":
                command = self._psql_command(start)
                if not statement:
                    return command
                # \g, \gset and the like send the query, as a semicolon does.
                if command[1:] and command[1].word.startswith(("G", "CROSSTAB")):
                    break
                if command[1:] and command[1].word not in ("ECHO", "IF", "ELSE", "ENDIF", "SET"):
                    raise SqlError("A semicolon is missing before this psql command", start)
            else:
                self._pass_over(kind, value, start)
                continue
            if not opened and len(statement) == 1 and self._free_text(statement):
                break
        if opened:
            raise SqlError(f"This {opened[-1][0].text!r} is never closed", opened[-1][0].start)
        return statement

    def _closes(self, bracket: str, group: Token) -> bool:
        # Doris and StarRocks write a partition's range as `[("a"), ("b"))`.
        is_range = group.word == "[" and bracket == ")" and self._dialect in DORIS_LIKE
        return is_range or CLOSING_BRACKETS[group.word] == bracket.replace("）", ")")

    def _free_text(self, statement: list[Token]) -> bool:
        """Add any free text after the first word. Return whether that ends the statement."""
        match = _free_text_pattern(self._dialect).match(self._text, self._position)
        if not match:
            return False
        start = match.start() + self._base
        statement.append(Token(TokenKind.TEXT, match[0], "'", start))
        self.comments += [(start + m.start(), m[0]) for m in re.finditer(r"(?<=\s)--.*", match[0])]
        self._position = match.end()
        return self._dialect not in HIVE_LIKE

    def _pass_over(self, kind: str, value: str, start: int) -> None:
        if kind == "comment":
            self.comments.append((start, value))
        elif kind == "block":
            self._block_comment(start)
            self.block_comments.append((start, self._text[start - self._base : self._position]))
        elif kind == "other" and (self._strict or value in "'\"`"):
            raise SqlError(_stray(value, self._dialect), start)

    def _block_comment(self, start: int) -> None:
        if self._dialect in _NESTED_COMMENTS:
            depth = 1
            for edge in _COMMENT_EDGE.finditer(self._text, self._position):
                depth += 1 if edge[0] == "/*" else -1
                if not depth:
                    self._position = edge.end()
                    return
        elif (end := self._text.find("*/", self._position)) >= 0:
            self._position = end + 2
            return
        raise SqlError("This comment is never closed", start)

    def _dollar_string(self, tag: str, start: int) -> str:
        end = self._text.find(tag, self._position)
        if end < 0:
            raise SqlError(f"This {tag} string is never closed", start)
        self._position = end + len(tag)
        return self._text[start - self._base : self._position]

    def _psql_command(self, start: int) -> list[Token]:
        end = self._text.find("\n", self._position)
        line = self._text[self._position : end if end >= 0 else None]
        self._position += len(line)
        backslash = Token(TokenKind.SYMBOL, "\\", "\\", start)
        if re.match(r"copy\b", line, re.IGNORECASE):
            return next(iter(Lexer(line, self._dialect, start + 1))).tokens
        verb = re.findall(r"^\w+|^\S", line)
        return [backslash, *(Token(TokenKind.NAME, word, word.upper(), start) for word in verb)]

    def _skip_rows(self) -> None:
        """Skip the rows after COPY ... FROM STDIN, unless they are piped in from elsewhere."""
        if self._may_hold_rows and (end := _END_OF_ROWS.search(self._text, self._position)):
            self._position = end.end()
        else:
            self._may_hold_rows = False


def statements_in_string(string: Token, dialect: str) -> Iterator[list[Token]]:
    """Cut the SQL that stands inside a string literal into statements."""
    opening = re.match(r"""\$\w*\$|\w*(?:'''(?!')|\"\"\"|['"])""", string.text)
    prefix = opening[0] if opening else ""
    quote = prefix if prefix.startswith("$") else prefix.lstrip("eErRnNbB")
    text = string.text[len(prefix) : -len(quote)]
    if len(quote) == 1:
        text = re.sub(rf"[\\{quote}]{quote}", quote, text).replace("\\n", " ")
    return (statement.tokens for statement in Lexer(text, dialect, string.start + len(prefix)))


def _join_names(tokens: list[Token]) -> None:
    """Make one name of the last three tokens, if they are spelt like `db . orders`."""
    first, _, last = tokens[-3:]
    if first.is_name and last.is_name:
        del tokens[-2:]
        first.text += f".{last.text}"
        first.word += f".{last.word}"


def _stray(character: str, dialect: str) -> str:
    if character == "`" and dialect not in _BACKTICKS:
        return f"The {dialect} dialect has no backticks"
    if character in "'\"`":
        return f"The quote {character} that opens here is never closed"
    name = unicodedata.name(character, f"U+{ord(character):04X}").lower()
    return f"The character {character!r} ({name}) stands outside strings and comments"
