"""Follow a Python script's statements. Where a condition is not known, follow every branch."""

from __future__ import annotations

import ast
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from airflow_dwdeps.project.scripts.marks import UNKNOWN, Moment
from airflow_dwdeps.project.scripts.python_libraries import STATUSES
from airflow_dwdeps.project.scripts.python_syntax import hides_failures, parse
from airflow_dwdeps.project.scripts.python_values import (
    Function,
    Inputs,
    OpenFile,
    Outside,
    Scope,
    as_text,
    blurred,
    is_certain,
)
from airflow_dwdeps.project.scripts.trace import ROOT, Found, Trace, covering_sql

MAY_SEND_SQL = re.compile(r"(?i)sql|execute|\binsert\s|\bselect\s|saveAsTable|write_table")
_UNSET = object()


class Jump(Exception):
    """The script has come to a return, a raise, a break or a continue, which is the argument."""


class PythonStatements(ABC):
    """`python.py` adds the expressions."""

    def __init__(self, trace: Trace, argv: list[str], variables: Mapping[str, str]) -> None:
        self._trace, self._marks = trace, trace.marks
        self._inputs = Inputs(variables)
        self._known: dict[str, Any] = {
            "sys.argv": argv,
            "os.environ": self._inputs,
            "args": self._inputs,
        }
        self._scope = Scope({})
        self._modules: dict[str, Scope | None] = {}
        # Each assignment so far with the value before it, so that a branch can be undone.
        self._journal: list[tuple[dict[Any, Any], Any, Any]] = []
        # For each running function, the values that it may return.
        self._returns: list[list[Any]] = [[]]
        # The functions that a library may call, by their nodes, and those that have run.
        self._handed_over: dict[ast.AST, Function] = {}
        self._called: set[ast.AST] = set()
        # The script's own functions, of which a call by an unknown name may mean any.
        self._defined: list[Function] = []
        self._options: list[tuple[Sequence[Any], Mapping[str, Any]]] = []
        self._own_nodes: set[ast.AST] = set()

    def _module(self, file: Found, name: str) -> Scope:
        scope = self._modules[name] = Scope({"__name__": name, "__file__": f"{ROOT}/{file.path}"})
        self._trace.step(len(file.text) * 10)
        try:
            tree, python_2_line = parse(file.text)
        except (SyntaxError, ValueError, MemoryError) as error:
            if name == "__main__" and len(self._trace.scripts) == 1:
                self._trace.line = getattr(error, "lineno", None) or 1
            if MAY_SEND_SQL.search(file.text):
                self._trace.gap("is not valid Python, or uses a file that is not", file.text)
            return scope
        if name == "__main__" and len(self._trace.scripts) == 1:
            self._own_nodes = set(ast.walk(tree))
            self._trace.python_2_line = python_2_line
        with suppress(Jump):
            self._inside(scope, tree.body)
        return scope

    def _inside(self, scope: Scope, body: Sequence[ast.stmt]) -> None:
        outer, self._scope = self._scope, scope
        try:
            self._block(body)
        finally:
            self._scope = outer

    def _block(self, body: Sequence[ast.stmt]) -> None:
        for statement in body:
            self._trace.step()
            self._statement(statement)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign(targets, value):
                result = self._value(value)
                for target in targets:
                    self._assign(target, result)
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self._value(value))
            case ast.AugAssign(target, sign, value):
                self._assign(target, self._value(ast.BinOp(target, sign, value)))
            case ast.If(test, body, other):
                self._choose(test, partial(self._block, body), partial(self._block, other))
            case ast.For(target, source, body, other):
                self._loop(target, self._value(source), partial(self._block, body))
                self._either(partial(self._block, other), lambda: None)
            case ast.While(test, body):
                if self._truth(self._value(test)) is not False:
                    self._unknown_passes(partial(self._block, body))
            case ast.With(contexts, body):
                for each in contexts:
                    self._assign(each.optional_vars, self._value(each.context_expr))
                self._block(body)
            case ast.Try():
                self._try(node)
            case ast.Match(subject, cases):
                self._value(subject)
                self._either(*(partial(self._block, case.body) for case in cases), lambda: None)
            case ast.FunctionDef():
                # A method does not see the names of its class.
                seen = self._scope.above[0] if self._scope.kind == "class body" else self._scope
                self._set(self._scope.names, node.name, function := Function(node, seen))
                if node in self._own_nodes:
                    self._defined.append(function)
                if node.decorator_list and self._scope.kind == "module":
                    self._hand_over([function])
            case ast.ClassDef():
                bases = [base for base in map(self._value, node.bases) if isinstance(base, Scope)]
                scope = Scope({}, [Scope({"__bases__": bases[:1]}, [self._scope])], "class body")
                self._inside(scope, node.body)
                self._set(self._scope.names, node.name, Scope(scope.names, bases[:1], "class"))
            case ast.Import() | ast.ImportFrom():
                self._import(node)
            case ast.Global(names):
                self._scope.names |= {("global", name): True for name in names}
            case ast.Return() | ast.Raise() | ast.Break() | ast.Continue():
                if isinstance(node, ast.Return):
                    self._returns[-1].append(self._value(node.value))
                raise Jump(type(node))
            case ast.AsyncFunctionDef() if MAY_SEND_SQL.search(text := ast.unparse(node)):
                self._trace.gap("defines an async function that may send SQL", text)
            case ast.Expr(value) | ast.Assert(value):
                calls, result = len(self._trace.calls), self._value(value)
                is_status = isinstance(result, Outside) and result.name in STATUSES
                if is_status and isinstance(node, ast.Expr) and self._trace.has_written(calls):
                    self._trace.hidden_failures.append(self._trace.line)

    def _set(self, names: dict[Any, Any], key: Any, value: Any) -> None:
        self._journal.append((names, key, names.get(key, _UNSET)))
        names[key] = value

    def _assign(self, target: ast.expr | None, value: Any) -> None:
        match target:
            case ast.Name(name):
                scope = self._scope
                while ("global", name) in self._scope.names and scope.above:
                    scope = scope.above[0]
                self._set(scope.names, name, value)
                if isinstance(value, str):
                    self._trace.assigned[name].append(value)
            case ast.Tuple(targets) | ast.List(targets):
                fits = isinstance(value, list) and len(value) >= len(targets)
                for index, each in enumerate(targets):
                    self._assign(each, value[index] if fits else Outside())
            case ast.Attribute(owner, name) if isinstance(scope := self._value(owner), Scope):
                self._set(scope.names, name, value)
            case ast.Subscript(owner, index) if isinstance(names := self._value(owner), dict):
                self._set(names, as_text(self._marks, self._value(index)), value)

    def _either(self, *branches: Callable[[], Any]) -> Any:
        """Follow each branch. A name in which those that come to their end differ is unknown."""
        results, ends, jump = [], [], Jump(ast.Raise)
        places: dict[tuple[int, Any], dict[Any, Any]] = {}
        for branch in branches:
            start, has_ended = len(self._journal), False
            try:
                with self._trace.branch():
                    results.append(branch())
                has_ended = True
            except Jump as raised:
                jump = jump if raised.args == (ast.Raise,) else raised
            changes = self._journal[start:]
            self._trace.step(len(changes) * 100)
            if has_ended:
                ends.append({(id(names), key): names[key] for names, key, _ in changes})
                places |= {(id(names), key): names for names, key, _ in changes}
            for names, key, before in reversed(changes):
                names[key] = before
                if before is _UNSET:
                    del names[key]
            del self._journal[start:]
        if not ends:
            raise jump
        for place, names in places.items():
            values = [end.get(place, names.get(place[1], _UNSET)) for end in ends]
            self._set(names, place[1], self._merged([v for v in values if v is not _UNSET]))
        return self._merged(results)

    def _merged(self, values: Sequence[Any]) -> Any:
        if all(value is values[0] or _is_same_text(value, values[0]) for value in values):
            return values[0]
        # An object that is None on one path is of no use there.
        objects = [value for value in values if value is not None]
        if all(isinstance(value, Outside) for value in objects) or (
            len(objects) == 1 and isinstance(objects[0], Scope)
        ):
            return objects[0]
        texts = [as_text(self._marks, value) for value in values]
        self._trace.note_alternatives(texts)
        return covering_sql(texts) or blurred(self._marks, *values)

    def _truth(self, value: Any) -> bool | None:
        if isinstance(value, Moment | Scope | Function):
            return True
        if isinstance(value, list) and not self._trace.is_probe:
            return bool(value)
        if isinstance(value, str) and (self._marks.is_date(value) or re.search(r"\w", value)):
            return True
        return bool(value) if is_certain(value) else None

    def _choose(self, test: ast.expr, then: Callable[[], Any], other: Callable[[], Any]) -> Any:
        if (truth := self._truth(value := self._value(test))) is not None:
            return then() if truth else other()
        with self._trace.choice(as_text(self._marks, value)):
            return self._either(then, other)

    def _pass(self, body: Callable[[], Any]) -> bool:
        """Run a loop's body, and tell whether the loop goes on."""
        try:
            body()
        except Jump as jump:
            if jump.args[0] not in (ast.Break, ast.Continue):
                raise
            return jump.args != (ast.Break,)
        return True

    def _unknown_passes(self, body: Callable[[], Any]) -> None:
        with self._trace.rehearsal():
            self._either(partial(self._pass, body), lambda: None)
        self._either(partial(self._pass, body), lambda: None)

    def _loop(self, target: ast.expr, source: Any, body: Callable[[], Any]) -> None:
        if isinstance(source, OpenFile):
            source = self._trace.read(source).splitlines(keepends=True)
        if not isinstance(source, list | dict):
            self._assign(target, UNKNOWN)
            self._unknown_passes(body)
            return
        for item in list(source):
            self._assign(target, item)
            if not self._pass(body):
                break

    def _try(self, node: ast.Try) -> None:
        handlers = [partial(self._block, handler.body) for handler in node.handlers]
        try:
            calls = len(self._trace.calls)
            self._block(node.body)
            if self._trace.has_written(calls) and any(map(hides_failures, node.handlers)):
                self._trace.hidden_failures.append(self._trace.line)
            self._block(node.orelse)
        except Jump as jump:
            if jump.args != (ast.Raise,) or not handlers:
                raise
            self._either(*handlers)
        else:
            # What a handler assigns counts only for a probe, which looks for such fallbacks.
            for handler in handlers:
                ends = handler if self._trace.is_probe else partial(self._then_raise, handler)
                self._either(lambda: None, ends)
        finally:
            self._block(node.finalbody)

    def _then_raise(self, body: Callable[[], Any]) -> None:
        returns = len(self._returns[-1])
        with suppress(Jump):
            body()
        del self._returns[-1][returns:]
        raise Jump(ast.Raise)

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                module = self._find_module(alias.name)
                first, *rest = [alias.asname] if alias.asname else alias.name.split(".")
                value: Any = module or Outside(alias.name if alias.asname else first)
                for part in reversed(rest if module else ()):
                    value = Scope({part: value})
                self._set(self._scope.names, first, value)
                continue
            module = self._find_module(node.module) if node.module else None
            if alias.name == "*":
                self._scope.names |= (module.names if module else {}) | self._scope.names
                continue
            name = ".".join(filter(None, [node.module, alias.name]))
            if module and alias.name in module.names:
                value = module.names[alias.name]
            else:
                value = self._find_module(name) or self._outside(name)
            self._set(self._scope.names, alias.asname or alias.name, value)

    def _find_module(self, name: str) -> Scope | None:
        if name not in self._modules:
            self._modules[name] = None
            found = self._trace.open_module(name)
            if found and found.path not in self._trace.scripts:
                self._module(found, name)
        return self._modules[name]

    def _outside(self, name: str) -> Any:
        return self._known.get(name) if name in self._known else Outside(name)

    def _hand_over(self, values: Sequence[Any]) -> None:
        self._handed_over |= {each.node: each for each in values if isinstance(each, Function)}

    @abstractmethod
    def _value(self, node: ast.expr | None) -> Any:
        """Return what an expression gives, as far as that is known."""


def _is_same_text(one: Any, other: Any) -> bool:
    return isinstance(one, str | int | Moment) and one == other
