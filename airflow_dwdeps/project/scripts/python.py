"""Follow a Python script's expressions and calls."""

from __future__ import annotations

import ast
import operator
import posixpath
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from airflow_dwdeps.project.scripts.marks import UNKNOWN, Moment
from airflow_dwdeps.project.scripts.python_libraries import LibraryCall, parsed_options
from airflow_dwdeps.project.scripts.python_statements import MAY_SEND_SQL, Jump, PythonStatements
from airflow_dwdeps.project.scripts.python_values import (
    Function,
    Inputs,
    OpenFile,
    Outside,
    Scope,
    as_text,
    blurred,
    calculated,
    function_result,
    is_certain,
    method_result,
)
from airflow_dwdeps.project.scripts.trace import ROOT, Found, Trace

# What Python raises for values that do not fit, which ours may not, since some are unknown.
_MISFITS = (TypeError, ValueError, LookupError, AttributeError, OverflowError)
_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    **dict.fromkeys((ast.Eq, ast.Is), operator.eq),
    **dict.fromkeys((ast.NotEq, ast.IsNot), operator.ne),
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, group: item in group,
    ast.NotIn: lambda item, group: item not in group,
}
_MAX_DEPTH = 12


def read_python(
    trace: Trace, script: Found, arguments: Sequence[str], variables: Mapping[str, str]
) -> None:
    _Python(trace, [f"{ROOT}/{script.path}", *arguments], variables).run_main(script)


class _Python(PythonStatements):
    def run_main(self, script: Found) -> None:
        self._module(script, "__main__")
        while waiting := [f for node, f in self._handed_over.items() if node not in self._called]:
            with suppress(Jump), self._trace.branch():
                self._call_function(waiting[0], [], {})

    def _value(self, node: ast.expr | None) -> Any:
        try:
            value = self._expression(node)
        except _MISFITS:
            return UNKNOWN
        self._trace.step(len(value) if isinstance(value, str | list) else 0)
        return value

    def _values(self, nodes: Sequence[ast.expr]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            value = self._value(node.value if isinstance(node, ast.Starred) else node)
            values += value if isinstance(node, ast.Starred) and type(value) is list else [value]
        return values

    def _expression(self, node: ast.expr | None) -> Any:
        marks = self._marks
        match node:
            case None:
                return None
            case ast.Constant(value):
                return value if isinstance(value, str | int | float | None) else UNKNOWN
            case ast.Name(name):
                owner = self._scope.owner(name)
                return owner.names[name] if owner else self._outside(name)
            case ast.JoinedStr(parts):
                return "".join(as_text(marks, part) for part in self._values(parts))
            case ast.FormattedValue(value, conversion, spec):
                text = as_text(marks, self._value(value), self._value(spec) or "")
                return f"'{text}'" if conversion == ord("r") else text
            case ast.List(parts) | ast.Tuple(parts) | ast.Set(parts):
                return self._values(parts)
            case ast.Dict(keys, values):
                return self._dictionary(list(map(self._value, keys)), values)
            case ast.BinOp(left, sign, right):
                return calculated(marks, self._value(left), sign, self._value(right))
            case ast.UnaryOp(ast.Not(), operand):
                truth = self._truth(self._value(operand))
                return UNKNOWN if truth is None else not truth
            case ast.UnaryOp(ast.USub(), operand):
                return -self._value(operand)
            case ast.BoolOp(sign, [first, *rest]):
                value, other = self._value(first), ast.BoolOp(sign, rest) if rest[1:] else rest[0]
                if (truth := self._truth(value)) is None:
                    return self._either(lambda: value, partial(self._value, other))
                return value if truth == isinstance(sign, ast.Or) else self._value(other)
            case ast.Compare(left, [sign], [right]):
                return self._compared(self._value(left), sign, self._value(right))
            case ast.IfExp(test, then, other):
                return self._choose(test, partial(self._value, then), partial(self._value, other))
            case ast.Attribute(owner, name):
                return self._attribute(self._value(owner), name)
            case ast.Subscript(owner, index):
                return self._item(self._value(owner), self._value(index))
            case ast.Slice(lower, upper, step):
                return slice(*map(self._value, (lower, upper, step)))
            case ast.Lambda():
                return Function(node, self._scope)
            case ast.ListComp(item, [loop]) | ast.GeneratorExp(item, [loop]):
                return self._comprehension(item, loop)
            case ast.Call():
                return self._call(node)
        self._values([each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)])
        return UNKNOWN

    def _dictionary(self, keys: Sequence[Any], nodes: Sequence[ast.expr]) -> dict[Any, Any]:
        """A key of None stands for `**`."""
        found: dict[Any, Any] = {}
        for key, value in zip(keys, map(self._value, nodes), strict=True):
            found |= {key: value} if key is not None else value if isinstance(value, dict) else {}
        return found

    def _comprehension(self, item: ast.expr, loop: ast.comprehension) -> list[Any]:
        found: list[Any] = []

        def add() -> None:
            if False not in map(self._truth, self._values(loop.ifs)):
                found.append(self._value(item))

        self._loop(loop.target, self._value(loop.iter), add)
        return found

    def _compared(self, left: Any, sign: ast.cmpop, right: Any) -> Any:
        for name in self._marks.inputs_in(left) if isinstance(left, str) else ():
            self._trace.choices[name].append(as_text(self._marks, right))
        is_open = isinstance(right, Inputs) and left not in right
        if (is_certain(left) and is_certain(right) and not is_open) or (
            right in (None, "") and self._truth(left)
        ):
            return _COMPARISONS[type(sign)](left, right)
        return blurred(self._marks, left, right)

    def _attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Outside):
            path = f"{owner.name}.{name}"[-200:]
            return self._known.get(path, Outside(path, owner.given))
        if isinstance(owner, Scope) and (holder := owner.owner(name)):
            value = holder.names[name]
            if isinstance(value, Function) and holder.kind == "class":
                marked = "".join(map(ast.unparse, getattr(value.node, "decorator_list", ())))
                is_bound = owner.kind == "instance" or "classmethod" in marked
                instance = owner.names.get("__self__", owner)
                instance = instance if is_bound and "staticmethod" not in marked else None
                value = Function(value.node, value.scope, instance)
                return self._call_function(value, [], {}) if "property" in marked else value
            return value
        if isinstance(owner, Scope):
            # It may be a method of a library's base class, which calls any of the script's.
            classes = owner.above if owner.kind == "instance" else ()
            methods = [n for c in classes for n, f in c.names.items() if isinstance(f, Function)]
            self._hand_over([self._attribute(owner, method) for method in methods])
        if isinstance(owner, str) and name == "parent":
            return posixpath.dirname(owner)
        return blurred(self._marks, owner) if isinstance(owner, Moment) else Outside(f"?.{name}")

    def _item(self, owner: Any, index: Any) -> Any:
        if isinstance(owner, Inputs):
            return owner.get(index, self._marks.input(index))
        if owner is self._known["sys.argv"] and isinstance(index, int) and index >= len(owner):
            raise Jump(ast.Raise)
        if isinstance(owner, str) and not (is_certain(owner) or self._marks.is_date(owner)):
            return blurred(self._marks, owner)
        return owner if isinstance(owner, Outside) else owner[index]

    def _call(self, node: ast.Call) -> Any:
        owner = function = None
        if isinstance(node.func, ast.Attribute):
            owner = self._value(node.func.value)
            is_plain = isinstance(owner, list | dict | Moment | OpenFile) or (
                isinstance(owner, str) and owner != UNKNOWN
            )
            function = None if is_plain else self._attribute(owner, node.func.attr)
        else:
            function = self._value(node.func)
        given = self._values(node.args)
        named = self._dictionary([k.arg for k in node.keywords], [k.value for k in node.keywords])
        if node in self._own_nodes:
            self._trace.line = node.lineno
        if isinstance(function, Function):
            return self._call_function(function, given, named)
        if isinstance(function, Scope) and function.kind == "class":
            instance = Scope({}, [function], "instance")
            if function.owner("__init__"):
                self._call_function(self._attribute(instance, "__init__"), given, named)
            return instance
        self._hand_over([*given, *named.values()])
        if function is None and isinstance(node.func, ast.Attribute):
            return method_result(self._trace, owner, node.func.attr, given, named)
        function = function if isinstance(function, Outside) else Outside()
        return self._call_outside(function, given, named)

    def _call_outside(self, function: Outside, given: list[Any], named: dict[str, Any]) -> Any:
        name, method = function.name, function.name.rpartition(".")[2]
        if name in ("exit", "quit", "sys.exit", "os._exit"):
            raise Jump(ast.Raise)
        if name in ("locals", "globals", "vars") and not given:
            return {
                k: v for scope in (*self._scope.above, self._scope) for k, v in scope.names.items()
            }
        if name == "super" and (method_scope := self._scope.owner("__bases__")):
            instance = self._scope.names.get("self")
            return Scope({"__self__": instance}, method_scope.names["__bases__"], "instance")
        if name == "getattr" and is_certain(given[1]):
            return self._attribute(given[0], given[1])
        if name in ("getattr", "eval", "exec") or not name:
            self._hand_over(self._defined)
        if name == "os.getenv":
            return method_result(self._trace, self._inputs, "get", given, named)
        if method == "add_argument":
            self._options.append((given, named))
        elif method in ("parse_args", "parse_known_args"):
            options = parsed_options(self._trace, self._options, self._known["sys.argv"][1:])
            return options if method == "parse_args" else [options, []]
        if (result := function_result(self._trace, name, given, named)) is not NotImplemented:
            return result
        LibraryCall(self._trace, function, given, named).follow(
            {module.partition(".")[0] for module in self._modules}
        )
        if name == "subprocess.run" and named.get("check"):
            name = "subprocess.check_call"
        return Outside(f"{name}()", {**function.given, method: given})

    def _call_function(self, function: Function, given: list[Any], named: dict[str, Any]) -> Any:
        node, signature = function.node, function.node.args
        self._called.add(node)
        if len(self._returns) > _MAX_DEPTH:
            if MAY_SEND_SQL.search(ast.unparse(node)):
                self._trace.gap("calls itself, or nests too deeply")
            return UNKNOWN
        names = [each.arg for each in (*signature.posonlyargs, *signature.args)]
        given = [function.instance, *given] if function.instance else given
        defaults = [
            *zip(reversed(names), reversed(signature.defaults), strict=False),
            *zip((each.arg for each in signature.kwonlyargs), signature.kw_defaults, strict=True),
        ]
        scope = Scope(dict.fromkeys(names, UNKNOWN), [function.scope], "function")
        outer, self._scope = self._scope, function.scope
        scope.names |= {name: self._value(default) for name, default in defaults}
        self._scope = outer
        scope.names |= dict(zip(names, given, strict=False)) | named
        for name, value in scope.names.items():
            self._trace.assigned[name] += [value] if isinstance(value, str) else []
        if signature.vararg:
            scope.names[signature.vararg.arg] = given[len(names) :]
        if signature.kwarg:
            scope.names[signature.kwarg.arg] = {k: v for k, v in named.items() if k not in names}
        returns: list[Any] = []
        self._returns.append(returns)
        try:
            self._inside(
                scope, node.body if isinstance(node.body, list) else [ast.Return(node.body)]
            )
            returns.append(None)
        except Jump as jump:
            if not returns:
                raise jump from None
        finally:
            self._returns.pop()
        return self._merged(returns)
