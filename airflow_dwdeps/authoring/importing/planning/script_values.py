"""Letting a script take from variables the values that DataWorks writes into its text.

Here a script's text is never filled in, so that no value can become code.
"""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Callable, Iterable
from itertools import accumulate

from airflow_dwdeps.authoring.importing.node_types import code_ending
from airflow_dwdeps.authoring.importing.notes import NoteKind
from airflow_dwdeps.authoring.importing.planning.plan import PlannedNode
from airflow_dwdeps.errors import DwdepsError
from airflow_dwdeps.project.scripts.shell_words import parse_as_written

_RUNS_TEXT = re.compile(rb"\b(?:eval|ssh|(?:ba)?sh +-\w*c)\b")
# Where to start and end, in bytes, and what to put there.
Edit = tuple[int, int, bytes]


def pass_as_variables(node: PlannedNode) -> str | None:
    """Rewrite the node's code and add the parameters that it then needs, or return why not."""
    source, ending = node.source, code_ending(node.source.type)
    names = [*source.passed, *(name for name in node.late_names if name.startswith("dag."))]
    if source.control_type:
        names += [name for name in source.parameters if not name.isdigit()]
    if ending not in (".sh", ".py") or not names:
        return None
    index = r"\[(?:[0-9]+|\$\{[\w.]+\})\]"
    reference = re.compile(
        rf"\$\{{(?:{'|'.join(map(re.escape, names))})(?:{index})*(?:\.length)?\}}"
    )
    variables: dict[str, str] = {}

    def variable(written: str) -> str:
        name = "_".join(re.findall(r"\w+", written))
        if written != f"${{{name}}}":
            variables[name] = written
        return name

    code = source.code.decode("utf-8-sig", "surrogateescape")
    if not reference.search(code):
        return None
    try:
        rewritten = (_in_shell if ending == ".sh" else _in_python)(code, reference, variable)
    except DwdepsError as error:
        return f"DataWorks writes a value into its code, {error.cause}. Take it from a variable."
    if rewritten != _bytes(code):
        source.code, source.parameters = rewritten, source.parameters | variables
        message = "It now takes from variables the values that DataWorks writes into its code."
        node.note(NoteKind.REWRITTEN, message)
    return None


def _in_shell(code: str, reference: re.Pattern[str], variable: Callable[[str], str]) -> bytes:
    names = {variable(each) for each in reference.findall(code)}
    script = _bytes(reference.sub(lambda match: f"${{{variable(match[0])}}}", code))
    root, edits = parse_as_written(script), []
    for match in re.finditer(_bytes(rf"\$\{{(?:{'|'.join(names)})\}}"), script):
        around = root.descendant_for_byte_range(match.start(), match.start() + 1)
        kind = around.type if around else ""
        if kind == "raw_string" and not _RUNS_TEXT.search(script):
            edits.append((*match.span(), b"'\"%s\"'" % match[0]))
        elif kind not in ("${", "comment"):
            line = script.count(b"\n", 0, match.start()) + 1
            raise DwdepsError(f"and in line {line} a variable cannot stand for it")
    return _edited(script, edits)


def _in_python(code: str, reference: re.Pattern[str], variable: Callable[[str], str]) -> bytes:
    script = _bytes(code)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            nodes = list(ast.walk(ast.parse(script)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise DwdepsError("which is not Python 3 without it") from None
    starts = [0, *accumulate(map(len, script.splitlines(keepends=True)))]
    edits = []
    for each in nodes:
        if isinstance(each, ast.JoinedStr) and reference.search(ast.unparse(each)):
            raise DwdepsError(f"and in line {each.lineno} it stands in an f-string")
        if isinstance(each, ast.Name) and each.id == "args" and isinstance(each.ctx, ast.Store):
            raise DwdepsError("which has `args` of its own")
        text = each.value if isinstance(each, ast.Constant) else None
        if isinstance(each, ast.Constant) and isinstance(text, str) and reference.search(text):
            pieces = re.split(f"({reference.pattern})", text)
            terms = [
                f"args[{variable(piece)!r}]" if position % 2 else repr(piece)
                for position, piece in enumerate(pieces)
                if piece
            ]
            start = starts[each.lineno - 1] + each.col_offset
            end = starts[(each.end_lineno or 0) - 1] + (each.end_col_offset or 0)
            sum_of_terms = terms[0] if len(terms) == 1 else f"({' + '.join(terms)})"
            edits.append((start, end, _bytes(sum_of_terms)))
    return _edited(script, edits)


def _edited(script: bytes, edits: Iterable[Edit]) -> bytes:
    for start, end, new in sorted(edits, reverse=True):
        script = script[:start] + new + script[end:]
    return script


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
