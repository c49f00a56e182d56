"""Follow a shell script's statements. Where a condition is not known, follow every branch."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from tree_sitter import Node

from airflow_dwdeps.project.scripts import shell_tools
from airflow_dwdeps.project.scripts.marks import UNKNOWN, is_known
from airflow_dwdeps.project.scripts.shell_tools import any_of, fits, negated
from airflow_dwdeps.project.scripts.shell_words import Words, array, items, parse, text_of
from airflow_dwdeps.project.scripts.trace import Trace, covering_sql

_MAY_SEND_SQL = re.compile(r"(?i)sql|hive|beeline|odps|impala|sqoop|\binsert\s|\bselect\s")
_READS_STATUS = re.compile(r"\$\{?\?|PIPESTATUS|^(?:exit|return)$")
_MAX_DEPTH = 12
# Whether a command succeeded, or None if that is not known.
Status = bool | None


class Jump(Exception):
    """The script has come to an exit, a return, a break or a continue, which is the argument."""


class ShellStatements:
    """`shell.py` adds the statement that is a command."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.words = Words(trace, self._substitution)
        # Whether `set -e` holds, as it does in a node's own script.
        self.stops_on_error = False
        # Whether it asks how its background jobs ended, which a bare `wait` does not.
        self.awaits_jobs = False
        # The commands that may run as it ends.
        self.traps: list[str] = []
        self._functions: dict[str, Node] = {}
        # Whether the last command was a client, whose success is only assumed.
        self._has_just_sent = False
        # Whether it also changed rows, and `set -e` has not seen its status.
        self._has_just_written = False
        # The words of the tests in the current condition.
        self._tested = ""
        # How many commands have dealt with a failure.
        self._handled = 0
        self._stdin: str | None = None
        self._stdout: list[str] = []
        # Above 0 inside a function or another text, whose lines are not the ones to report.
        self._depth = 0
        # The values that `local` has hidden, for each function that is running.
        self._hidden: list[dict[str, str]] = []
        # The words that the grammar has put behind a redirection.
        self._more_words: dict[int, list[Node]] = {}

    def run_text(self, text: str, *, is_outermost: bool = False) -> Status:
        self._trace.step(len(text) * 10)
        root = parse(text)
        return self._run(root) if is_outermost else self._nested(root)

    def _nested(self, node: Node) -> Status:
        if self._depth > _MAX_DEPTH:
            self._trace.gap("calls itself, or nests too deeply")
            return None
        self._depth += 1
        try:
            return self._run(node)
        finally:
            self._depth -= 1

    def _run(self, node: Node) -> Status:
        self._trace.step()
        if not self._depth and node.type in ("command", "ERROR"):
            self._trace.line = node.start_point[0] + 1
        is_broken = node.is_error or (
            node.type in ("command", "variable_assignment") and node.has_error
        )
        if is_broken and _MAY_SEND_SQL.search(text_of(node)):
            self._trace.gap("has shell syntax that cannot be followed", text_of(node))
        # Each kind of statement has a method that is named as the grammar names it.
        reader: Callable[[Node], Status] | None = getattr(self, f"_{node.type}", None)
        return reader(node) if reader else self._all(node.named_children)

    def _all(self, nodes: Sequence[Node]) -> Status:
        status = None
        for node in nodes:
            if node.type != "comment":
                is_unseen = self._has_just_written and not self.stops_on_error
                if is_unseen and not _READS_STATUS.search(text_of(node)):
                    self._trace.hidden_failures.append(self._trace.line)
                self._has_just_written, calls = False, len(self._trace.calls)
                status = self._run(node)
                is_left_running = node.next_sibling and node.next_sibling.type == "&"
                if is_left_running and not self.awaits_jobs and self._trace.has_written(calls):
                    self._trace.hidden_failures.append(self._trace.line)
                self.words.variables["?"] = "0" if status else UNKNOWN
        return status

    def _condition(self, nodes: Sequence[Node]) -> Status:
        """Run commands whose status is tested. Bash turns `set -e` off in them, to any depth."""
        before, self.stops_on_error = self.stops_on_error, False
        try:
            return self._all(nodes)
        finally:
            self.stops_on_error = before

    def _either(self, *branches: Callable[[], object]) -> None:
        """Follow each branch. A variable is unknown if those that come to their end differ."""
        before, ends, jump = self.words.variables, [], Jump("exit")
        for branch in branches:
            self.words.variables, self._has_just_written = dict(before), False
            try:
                with self._trace.branch():
                    branch()
                ends.append(self.words.variables)
            except Jump as raised:
                jump = jump if raised.args == ("exit",) else raised
        self.words.variables = before
        if not ends:
            raise jump
        self._trace.step(100 * len(before))
        for name in {name for end in ends for name in end}:
            before[name], *others = values = sorted({end[name] for end in ends if name in end})
            if others:
                before[name] = covering_sql(values) or self._trace.marks.blurred(*values)
                self._trace.step(len(before[name]))

    def _choose(
        self, status: Status, then: Callable[[], Status], other: Callable[[], Status]
    ) -> Status:
        tested, self._tested = self._tested, ""
        if status is not None and self._has_just_sent:
            # The way on is that on which the SQL succeeds, but the other may send some too.
            self._after_failure(other if status else then)
        if status is not None:
            self._has_just_sent = self._has_just_written = False
            return then() if status else other()
        with self._trace.choice(tested):
            self._either(then, other)
        return None

    def _after_failure(self, branch: Callable[[], Status]) -> None:
        """Follow what a client's failure leads to, and note if that is no more than a message."""
        trace, variables, handled = self._trace, dict(self.words.variables), self._handled
        line, calls, matters, status = trace.line, len(trace.calls), self._has_just_written, None
        self._has_just_written = False
        with suppress(Jump), trace.branch():
            status = branch()
        is_remembered = self.words.variables | {"?": ""} != variables | {"?": ""}
        is_handled = status is False or self._handled > handled or trace.has_written(calls)
        if matters and not (is_remembered or is_handled):
            trace.hidden_failures.append(line)
        self.words.variables = variables

    def _if_statement(self, node: Node) -> Status:
        clauses = [c for c in node.children if c.type in ("elif_clause", "else_clause")]
        return self._clauses([node, *clauses])

    def _clauses(self, clauses: Sequence[Node]) -> Status:
        if not clauses:
            return True
        parts = [c for c in clauses[0].children if c.is_named or c.type == "then"]
        parts = [c for c in parts if not c.type.endswith("_clause")]
        at = next((i for i, part in enumerate(parts) if part.type == "then"), -1)
        then, other = partial(self._all, parts[at + 1 :]), partial(self._clauses, clauses[1:])
        return self._choose(at < 0 or self._condition(parts[:at]), then, other)

    def _list(self, node: Node) -> Status:
        left, sign, *_ = node.children
        return self._then(self._condition([left]), sign.type, node.children[-1])

    def _then(
        self, status: Status, sign: str, right: Node, redirects: Sequence[Node] = ()
    ) -> Status:
        run = (
            partial(self._redirected, right, redirects) if redirects else partial(self._run, right)
        )
        if sign == "&&":
            return self._choose(status, run, lambda: False)
        # The docs offer `|| true` as the way to let a command fail.
        self._has_just_written &= text_of(right) not in ("true", ":")
        return self._choose(status, lambda: True, run)

    def _negated_command(self, node: Node) -> Status:
        return negated(self._all(node.named_children))

    def _test_command(self, node: Node) -> Status:
        def leaves(node: Node) -> Iterator[Node]:
            for child in node.children:
                yield from leaves(child) if child.type.endswith("_expression") else [child]

        self._has_just_sent &= "$?" in text_of(node)
        self._has_just_written = False
        inner = list(leaves(node))[1:-1]
        is_split = node.children[0].type == "["
        words = self.words.split(inner) if is_split else [self.words.text(n) for n in inner]
        self._tested += "".join(words)
        if len(words) == 3 and words[1] in ("=", "=="):
            self._note_choice(words[0], words[2])
        return shell_tools.test(self._trace.marks, words)

    def _compound_statement(self, node: Node) -> Status:
        return None if text_of(node).startswith("((") else self._all(node.named_children)

    def _note_choice(self, value: str, choice: str) -> None:
        for name in self._trace.marks.inputs_in(value):
            self._trace.choices[name].append(choice)

    def _case_statement(self, node: Node) -> Status:
        value = self.words.text(node.child_by_field_name("value"))
        branches: list[Callable[[], object]] = []
        for item in (child for child in node.children if child.type == "case_item"):
            patterns = item.children_by_field_name("value")
            texts = [self.words.text(pattern) for pattern in patterns]
            body = [child for child in item.named_children if child not in patterns]
            status = any_of(fits(self._trace.marks, value, text) for text in texts)
            if status and not branches:
                return self._all(body)
            if status is not False:
                branches.append(partial(self._arm, value, "".join(texts[:1]), body))
            if status:
                break
        else:
            branches.append(lambda: None)
        with self._trace.choice(value):
            self._either(*branches)
        return None

    def _arm(self, value: str, pattern: str, body: Sequence[Node]) -> None:
        self._note_choice(value, pattern)
        # In a loop over the options, a probe learns which variable each one sets.
        marks, variables = self._trace.marks, self.words.variables
        if marks.inputs_in(value) == ["getopts"]:
            variables["OPTARG"] = marks.input(f"-{pattern}")
        elif self._trace.is_probe and re.fullmatch(r"--?\w[\w-]*", pattern):
            variables["@"] = array([pattern, marks.input(pattern)])
        self._all(body)

    def _pass(self, body: Node | None) -> bool:
        """Run a loop's body, and tell whether the loop goes on."""
        try:
            self._all([body] if body else [])
        except Jump as jump:
            if jump.args[0] not in ("break", "continue"):
                raise
            return jump.args != ("break",)
        return True

    def _unknown_passes(self, body: Node | None) -> None:
        with self._trace.rehearsal():
            self._either(partial(self._pass, body), lambda: None)
        self._either(partial(self._pass, body), lambda: None)

    def _for_statement(self, node: Node) -> None:
        name, body = text_of(node.child_by_field_name("variable")), node.child_by_field_name("body")
        listed = node.children_by_field_name("value")
        for value in self.words.split(listed) if listed else items(self.words.value("@")):
            self.words.assign(name, value)
            if not (is_known(value) or self._trace.marks.is_date(value)):
                self._unknown_passes(body)
            elif not self._pass(body):
                break

    def _c_style_for_statement(self, node: Node) -> None:
        for start in node.children_by_field_name("initializer"):
            self.words.assign(text_of(start.child_by_field_name("name")), UNKNOWN)
        self._unknown_passes(node.child_by_field_name("body"))

    def _while_statement(self, node: Node) -> None:
        body = node.child_by_field_name("body")
        conditions = [child for child in node.named_children if child != body]
        for _ in range(40):
            before, status = dict(self.words.variables), self._all(conditions)
            status = negated(status) if node.children[0].type == "until" else status
            if status is False or (status and not self._pass(body)):
                return
            if status is None or before == self.words.variables:
                break
        self._unknown_passes(body)

    def _function_definition(self, node: Node) -> Status:
        if body := node.child_by_field_name("body"):
            self._functions[text_of(node.child_by_field_name("name"))] = body
        return True

    def _variable_assignment(self, node: Node) -> Status:
        name, bracket, _ = text_of(node.child_by_field_name("name")).partition("[")
        value_node = node.child_by_field_name("value")
        if value_node and value_node.type == "array":
            value = array(self.words.split([value_node]))
        else:
            value = (
                UNKNOWN
                if bracket or "$?" in text_of(value_node)[:3]
                else self.words.text(value_node)
            )
        if any(child.type == "+=" for child in node.children):
            value = self.words.variables.get(name, "") + value
        self.words.assign(name, value)
        return None if value_node and value_node.type == "command_substitution" else True

    def _declaration_command(self, node: Node) -> Status:
        if node.children[0].type == "local" and self._hidden:
            for name in (text_of(child).partition("=")[0] for child in node.named_children):
                self._hidden[-1].setdefault(name, self.words.value(name))
        return self._all(node.named_children)

    def _subshell(self, node: Node) -> Status:
        variables = dict(self.words.variables)
        with suppress(Jump):
            self._all(node.named_children)
        self.words.variables = variables
        return None

    def _piped(self, run: Callable[[], Status], stdin: str | None) -> tuple[Status, str]:
        """Return the status and the output of something that gets this input."""
        outer, self._stdin, self._stdout = (self._stdin, self._stdout), stdin, []
        try:
            return run(), "".join(self._stdout)
        finally:
            self._stdin, self._stdout = outer

    def _substitution(self, node: Node) -> str:
        if [child.type for child in node.named_children] == ["file_redirect"]:
            return self._read(self.words.text(node.named_children[0].named_children[-1]))
        return self._piped(partial(self._subshell, node), None)[1]

    def _pipeline(self, node: Node) -> Status:
        status, text = None, self._stdin
        for part in node.named_children:
            if part.type != "comment":
                status, text = self._piped(partial(self._run, part), text)
        self._stdout.append(text or "")
        return status

    def _read(self, path: str) -> str:
        self._trace.folder = self.words.value("PWD")
        return self._trace.read(path)

    def _redirected_statement(self, node: Node) -> Status:
        body = node.child_by_field_name("body")
        redirects = [child for child in node.named_children if child != body]
        return self._redirected(body, redirects)

    def _redirected(self, body: Node | None, redirects: Sequence[Node]) -> Status:
        # The grammar gives all of `a && b < file` the redirection, which only `b` has.
        if body and body.type == "list":
            left, joiner, *_ = body.children
            return self._then(self._condition([left]), joiner.type, body.children[-1], redirects)
        stdin, target, appends, rest, words = self._stdin, None, False, [], []
        for each in [
            *redirects,
            *(c for r in redirects for c in r.children_by_field_name("redirect")),
        ]:
            sign = next((child.type for child in each.children if not child.is_named), "")
            path = each.child_by_field_name("destination")
            words += each.children_by_field_name("destination")[1:]
            words += each.children_by_field_name("argument")
            if each.type == "heredoc_redirect":
                stdin = self._here_document(each)
                rest.append(each)
            elif sign == "<<<":
                stdin = self.words.text(each.children[-1])
            elif sign == "<":
                stdin = self._read(self.words.text(path))
            elif sign in (">", ">>") and not text_of(each).startswith("2"):
                target, appends = self.words.text(path), sign == ">>"
        if body:
            self._more_words[body.id] = words
        status, output = self._piped(partial(self._all, [body] if body else []), stdin)
        if target is not None:
            self._trace.written[target] = self._trace.written.get(target, "") * appends + output
            self._trace.step(len(self._trace.written[target]))
            output = ""
        # It also puts what follows `<<EOF` on its line inside the here-document.
        for each in rest:
            for pipe in (child for child in each.children if child.type == "pipeline"):
                status, output = self._piped(partial(self._run, pipe), output)
            if right := each.child_by_field_name("right"):
                status = self._then(status, text_of(each.child_by_field_name("operator")), right)
        self._stdout.append(output)
        return status

    def _here_document(self, node: Node) -> str:
        parts = {child.type: child for child in node.children}
        text = text_of(parts.get("heredoc_body"))
        if re.search(r"""['"\\]""", text_of(parts.get("heredoc_start"))):
            return text
        # The grammar misses some expansions in a here-document, so it reads the text as a string.
        quoted = re.sub(
            r'\$\([^()]*\)|`[^`]*`|\$\{[^{}]*\}|\\[^"]|(\\?")',
            lambda match: "".join(f"\\{char}" for char in match[1]) if match[1] else match[0],
            text,
        )
        root = parse(f'x="{quoted}"')
        value = root.children[0].child_by_field_name("value")
        if root.has_error or not value:
            return self._with_variables(text)
        self._depth += 1
        try:
            return self.words.text(value)
        finally:
            self._depth -= 1

    def _with_variables(self, text: str) -> str:
        return re.sub(r"\$(?:\{(\w+)\}|(\w+))", lambda m: self.words.value(m[1] or m[2]), text)
