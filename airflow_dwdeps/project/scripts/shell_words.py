"""The shell's variables, and the expansion of a word into the texts that a command gets."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from airflow_dwdeps.project.scripts.marks import UNKNOWN, is_known
from airflow_dwdeps.project.scripts.shell_tools import NUMBER, edited, test
from airflow_dwdeps.project.scripts.trace import Trace

_BASH = Language(tree_sitter_bash.language())
# Joins the items of an array, and the arguments, which are kept as the variable `@`.
ITEM = "\x1f"
_EXPANSIONS = ("simple_expansion", "expansion", "command_substitution", "arithmetic_expansion")
_ESCAPE_IN_QUOTES = re.compile(r'\\(?:\n|([$`"\\]))')
# After `{` or `{1..`, the grammar's C code looks any character up in a table of 256, and may crash
# the process. So the parser gets `_FILLER` first there, which the texts that we take leave out.
_BEFORE_WIDE_CHARACTER = re.compile(rb"\{[0-9]*(?:\.\.[0-9]*)?(?=[\x80-\xff])")
_FILLER = b"\x1a"
_ESCAPE = re.compile(r"\\(?:\n|(.))")


def parse(text: str) -> Node:
    """Parse a script, after respelling what the grammar gets wrong. Lines stay."""
    # It does not know `[ "$a" \\< "$b" ]`.
    source = re.sub(r"(\[ \S+) \\[<>] ", r"\1 -lt ", f"{text}\n").encode(errors="replace")
    source = _BEFORE_WIDE_CHARACTER.sub(rb"\g<0>" + _FILLER, source)
    root = Parser(_BASH).parse(source).root_node

    def braced(variable: re.Match[bytes]) -> bytes:
        # It ends `$folder/$name.sql` at the second `$`, and takes all of `$1_a` for a name.
        sign = root.descendant_for_byte_range(variable.start(), variable.start() + 1)
        is_expansion = sign and sign.type == "$" and sign.parent and sign.parent.type != "string"
        return b"${%s}" % variable[1] if is_expansion else variable[0]

    mended = re.sub(rb"\$([A-Za-z_]\w*|[0-9])", braced, source)
    return root if mended == source else Parser(_BASH).parse(mended).root_node


def parse_as_written(script: bytes) -> Node:
    """Parse for a caller that needs only exact positions. Wide characters become underscores."""
    return Parser(_BASH).parse(re.sub(rb"[\x80-\xff]", b"_", script)).root_node


def text_of(node: Node | None) -> str:
    return _decoded((node and node.text) or b"")


def _decoded(source: bytes) -> str:
    return source.replace(_FILLER, b"").decode(errors="replace")


def items(value: str) -> list[str]:
    return value.split(ITEM)[1:] if value.startswith(ITEM) else [value] * bool(value)


def array(values: Sequence[str]) -> str:
    return "".join(ITEM + value for value in values)


class Words:
    def __init__(self, trace: Trace, output_of: Callable[[Node], str]) -> None:
        self._trace = trace
        self._output_of = output_of
        self.variables: dict[str, str] = {}

    def assign(self, name: str, value: str) -> None:
        self._trace.step(len(value))
        self.variables[name] = value
        self._trace.assigned[name].append(value)

    def value(self, name: str) -> str:
        marks, arguments = self._trace.marks, items(self.variables.get("@", ""))
        if name == "#":
            return UNKNOWN if self._has_unknown_count(arguments) else str(len(arguments))
        if name.isdecimal() and name != "0" and len(name) < 4:
            self._trace.lacks_argument |= int(name) > len(arguments)
            missing = UNKNOWN if UNKNOWN in arguments else ""
            return arguments[int(name) - 1] if 0 < int(name) <= len(arguments) else missing
        name = "@" if name == "*" else name
        return self.variables[name] if name in self.variables else marks.input(name)

    def _has_unknown_count(self, arguments: Sequence[str]) -> bool:
        is_probed = self._trace.is_probe and len(self._trace.scripts) == 1
        return UNKNOWN in arguments or (is_probed and not is_known("".join(arguments)))

    def text(self, node: Node | None) -> str:
        """Expand a word as in an assignment, where it is not split."""
        pieces = (" ".join(items(text)) for text, _ in self._pieces(node)) if node else ()
        return "".join(pieces)

    def split(self, nodes: Sequence[Node]) -> list[str]:
        words: list[str] = []
        for node in nodes:
            is_open = False
            for text, is_split in self._pieces(node):
                parts = re.split(rf"[\s{ITEM}]+" if is_split else ITEM, text.removeprefix(ITEM))
                for index, part in enumerate(parts):
                    is_open &= not index
                    if is_open:
                        words[-1] += part
                    elif part or not is_split:
                        words.append(part)
                        is_open = True
        return words

    def _pieces(self, node: Node) -> Iterator[tuple[str, bool]]:
        """Yield the parts of a word, each with whether blanks split it."""
        self._trace.step()
        kind, source = node.type, text_of(node)
        if kind in ("concatenation", "command_name", "translated_string"):
            for child in node.named_children if kind[0] == "t" else node.children:
                yield from self._pieces(child)
        elif kind == "string":
            text = self.between(node, node.start_byte + 1, node.end_byte - 1)
            yield text, not text and source in ('"$@"', '"${@}"')
        elif kind == "raw_string":
            yield source[1:-1], False
        elif kind in _EXPANSIONS:
            yield self._expansion(node), True
        elif kind == "array":
            yield array(self.split([c for c in node.named_children if c.type != "comment"])), False
        elif span := re.fullmatch(r"\{([0-9]{1,2})\.\.([0-9]{1,2})\}", source):
            yield " ".join(map(str, range(int(span[1]), int(span[2]) + 1))), True
        else:
            yield UNKNOWN if node.named_children else _ESCAPE.sub(r"\1", source), False

    def between(self, node: Node, start: int, end: int) -> str:
        """Expand a stretch of a node as inside double quotes."""
        source, base = node.text or b"", node.start_byte
        pieces: list[str] = []

        def literal(until: int) -> str:
            text = _decoded(source[start - base : until - base])
            return _ESCAPE_IN_QUOTES.sub(r"\1", text)

        for child in node.children:
            if child.type in _EXPANSIONS:
                # The grammar counts the blanks before an expansion as a part of it.
                blanks = len(child.text or b"") - len((child.text or b"").lstrip())
                pieces += literal(child.start_byte + blanks), self._expansion(child)
                start = child.end_byte
        text = "".join([*pieces, literal(end)])
        self._trace.step(len(text))
        return text if text.startswith(ITEM) else text.replace(ITEM, " ")

    def _expansion(self, node: Node) -> str:
        source = text_of(node).strip()
        if node.type == "command_substitution":
            return self._output_of(node).rstrip("\n")
        if node.type == "arithmetic_expansion":
            return self._sum(source.strip("$()[]"))
        if node.type == "simple_expansion":
            return self.value(source[1:])
        parts = node.children[1:-1]
        if indirect := re.fullmatch(r"\$\{!(\w+)\}", source):
            target = self.value(indirect[1])
            return self.value(target) if is_known(target) else UNKNOWN
        if not parts or not parts[0].is_named:
            return UNKNOWN
        name, _, index = text_of(parts[0]).rstrip("]").partition("[")
        value = self.value(name)
        if index and index not in "@*":
            number = self._sum(index)
            is_listed = number.isdecimal() and int(number) < len(items(value))
            value = items(value)[int(number)] if is_listed else UNKNOWN
        return self._with_operator(name, value, parts[1:]) if parts[1:] else value

    def _with_operator(self, name: str, value: str, parts: Sequence[Node]) -> str:
        marks, sign, operands = self._trace.marks, text_of(parts[0]), ["", ""]
        index = 0
        for part in parts[1:]:
            if not part.is_named and text_of(part) == sign[:1] and not index:
                index = 1
            else:
                operands[index] += self.text(part)
        if sign.endswith("?"):
            return value
        if sign.endswith(("-", "=")):
            self._trace.note_alternatives([value, operands[0]])
            # A variable that no parameter sets is taken to be unset on the workers too.
            is_unset = name.isidentifier() and name not in self.variables
            if is_unset or test(marks, [value]) is False:
                value = operands[0]
            if sign.endswith("="):
                self.assign(name, value)
            return value
        result = edited(value, sign, *operands)
        is_cut_blindly = sign == ":" and not (is_known(value) or marks.is_date(value))
        return marks.blurred(value) if result is None or is_cut_blindly else result

    def _sum(self, source: str) -> str:
        text = re.sub(r"\$?\{?([A-Za-z_]\w*)\}?", lambda name: self.value(name[1]), source)
        terms = re.split(r"\+|(?=-)", text.replace(" ", ""))
        if all(NUMBER.fullmatch(term) for term in terms if term):
            return str(sum(int(term) for term in terms if term))
        return self._trace.marks.blurred(text)
