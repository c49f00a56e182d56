"""Follow a shell script's commands: its functions, the built-in ones, and other programs."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial

from tree_sitter import Node

from airflow_dwdeps.project.scripts import shell_tools
from airflow_dwdeps.project.scripts.marks import MARK, UNKNOWN, is_known
from airflow_dwdeps.project.scripts.programs import LAUNCHERS, SHELLS, is_program, run_program
from airflow_dwdeps.project.scripts.shell_statements import Jump, ShellStatements, Status
from airflow_dwdeps.project.scripts.shell_words import array, items
from airflow_dwdeps.project.scripts.trace import ROOT, Found, Trace

_JUMPS = ("exit", "return", "break", "continue")
# By their names, these end the script in error, or prepare another try.
_HANDLES_FAILURE = re.compile(r"(?i)return|sleep|.*(?:exit|die|fail|fatal|abort|kill|retry).*")


def read_shell(
    trace: Trace, script: Found, arguments: Sequence[str], variables: Mapping[str, str]
) -> None:
    shell = _Shell(trace)
    own = {"0": f"{ROOT}/{script.path}", "@": array(arguments), "?": UNKNOWN}
    shell.words.variables |= {"PWD": ".", **variables, **own, "BASH_SOURCE": own["0"]}
    is_outermost = len(trace.scripts) == 1 and bool(script.path)
    shell.stops_on_error = is_outermost or bool(re.match(r"#!.* -\w*e", script.text))
    shell.awaits_jobs = bool(re.search(r"""\bwait +["$%-]""", script.text))
    with suppress(Jump):
        shell.run_text(script.text, is_outermost=is_outermost)
    for code in tuple(shell.traps):
        with suppress(Jump), trace.branch():
            shell.run_text(code)


class _Shell(ShellStatements):
    def _command(self, node: Node) -> Status:
        name, line = node.child_by_field_name("name"), self._trace.line
        nodes = [*filter(None, [name]), *node.children_by_field_name("argument")]
        words = self.words.split([*nodes, *self._more_words.pop(node.id, ())])
        self._all([child for child in node.children if child.type == "variable_assignment"])
        stdin, self._trace.line = self._stdin, line
        for child in node.children:
            if child.type == "herestring_redirect":
                stdin = self.words.text(child.children[-1])
        status, output = self._piped(partial(self._execute, words), stdin) if words else (True, "")
        self._stdout.append(output)
        return status

    def _execute(self, words: Sequence[str]) -> Status:
        name, arguments = posixpath.basename(words[0]), words[1:]
        variables = self.words.variables
        self._has_just_sent = self._has_just_written = False
        self._tested = ""
        self._handled += bool(_HANDLES_FAILURE.fullmatch(name)) and arguments != ["0"]
        if words[0] in self._functions:
            return self._call(self._functions[words[0]], arguments)
        # A name such as `load_$table` may be that of several functions.
        pattern = ".*".join(map(re.escape, MARK.split(words[0], maxsplit=3)))
        fitting = [body for each, body in self._functions.items() if re.fullmatch(pattern, each)]
        if fitting and pattern != ".*":
            self._either(*(partial(self._call, body, arguments) for body in fitting))
            return None
        if name in _JUMPS:
            raise Jump(name)
        if name in ("true", ":", "false"):
            return name != "false"
        if name in ("source", ".") and arguments:
            return self._source(arguments[0])
        if name == "eval" or (name in SHELLS and "-c" in arguments[:1]):
            return self._eval(" ".join(arguments) if name == "eval" else "".join(arguments[1:2]))
        if name == "trap":
            self.traps += arguments[:1]
            return None
        if name in LAUNCHERS:
            return self._launch(arguments)
        if name == "test":
            return shell_tools.test(self._trace.marks, arguments)
        if name == "getopts" and arguments[1:]:
            return self._getopts(arguments[0], arguments[1])
        if name == "set" and (
            flag := re.search(r"([-+])(?:\w*e|\w*o errexit)", " ".join(arguments))
        ):
            self.stops_on_error = flag[1] == "-"
        elif name == "shift":
            count = int(arguments[0]) if arguments and re.fullmatch("[0-9]", arguments[0]) else 1
            variables["@"] = array(items(variables.get("@", ""))[count:])
        elif name == "cd" and arguments:
            variables["PWD"] = posixpath.join(variables["PWD"], arguments[-1])
        elif name == "read" and "-d" in arguments and self._stdin is not None:
            # The usual way to put a here-document into a variable.
            self.words.assign(arguments[-1], self._stdin)
        elif name in ("read", "let", "mapfile", "readarray"):
            variables |= {re.split(r"\W", word)[0]: UNKNOWN for word in arguments}
            return None
        elif (output := self._output(name, arguments)) is not None:
            self._stdout.append(output)
        else:
            self._stdout.append(self._trace.marks.blurred(*arguments, self._stdin or ""))
            return self._run_program(words)
        return True

    def _run_program(self, words: Sequence[str]) -> Status:
        trace, variables = self._trace, self.words.variables
        calls = len(trace.calls)
        trace.folder = variables["PWD"]
        run_program(trace, words, self._stdin, variables)
        self._has_just_sent = len(trace.calls) > calls
        self._has_just_written = trace.has_written(calls)
        return self._has_just_sent or None

    def _output(self, name: str, words: Sequence[str]) -> str | None:
        plain, stdin = [word for word in words if not word.startswith("-")], self._stdin or ""
        if name == "pwd":
            return self.words.variables["PWD"]
        if name == "cat":
            return "".join(map(self._read, plain)) if plain else stdin
        if name == "envsubst":
            return self._with_variables(stdin)
        if name == "sed" and plain:
            count = max(1, words.count("-e"))
            text = "".join(map(self._read, plain[count:])) if plain[count:] else stdin
            result = shell_tools.substituted(";".join(plain[:count]), text)
            self._trace.binds_variables = True
            if "-i" in words:
                self._trace.written[plain[-1]] = result or UNKNOWN
            return result
        if name == "date":
            for each in filter(str.isdigit, self._trace.marks.inputs_in("".join(words))):
                self._trace.assigned["date"].append(self._trace.marks.input(each))
        return shell_tools.output_of(self._trace.marks, name, words, stdin)

    def _call(self, body: Node, arguments: Sequence[str]) -> Status:
        self._hidden.append({"@": self.words.value("@")})
        self.words.variables["@"] = array(arguments)
        try:
            return self._nested(body)
        except Jump as jump:
            if jump.args != ("return",):
                raise
            return None
        finally:
            self.words.variables |= self._hidden.pop()

    def _source(self, path: str) -> Status:
        self._trace.folder = self.words.value("PWD")
        if found := self._trace.open(path):
            outer = self.words.value("BASH_SOURCE")
            self.words.variables["BASH_SOURCE"] = f"{ROOT}/{found.path}"
            with suppress(Jump):
                self.run_text(found.text)
            self.words.variables["BASH_SOURCE"] = outer
        return True

    def _eval(self, code: str) -> Status:
        if code and not re.search(r"\w", code) and not is_known(code):
            self._trace.gap("runs a command that is only known when it runs")
        return self.run_text(code)

    def _launch(self, words: Sequence[str]) -> Status:
        """Follow the command behind `sudo -u hive`, `ssh host` or the like."""
        for index, word in enumerate(words):
            is_user = index and words[index - 1] in ("-u", "-", "-l")
            if (is_program(word) or word in self._functions) and not is_user and " " not in word:
                return self._execute(words[index:])
        code = words[-1] if words and " " in words[-1] else self._stdin
        return self.run_text(code) if code else None

    def _getopts(self, letters: str, name: str) -> Status:
        variables = self.words.variables
        option, *rest = items(variables["@"]) or [""]
        if not is_known(option[:1]) and not self._trace.marks.is_date(option):
            variables |= {name: self._trace.marks.input("getopts"), "OPTARG": UNKNOWN}
            return None
        if not re.fullmatch(r"-\w", option):
            return False
        value = rest.pop(0) if f"{option[1]}:" in letters and rest else ""
        # It uses the arguments up, so the usual `shift $((OPTIND - 1))` must move none.
        variables |= {name: option[1], "OPTARG": value, "OPTIND": "1", "@": array(rest)}
        return True
