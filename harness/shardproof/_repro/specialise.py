"""Takes the branches out of an adapter's code that a case's options rule out."""

import ast
import operator
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from shardproof._repro.flatten import bound_names

_COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}


@dataclass(frozen=True)
class Choices:
    options: Mapping[str, Any]  # Every option of any system. None if it does not apply.
    chosen: Collection[object]  # The case's optimizer, option values and save paths.
    offered: Collection[object]  # Those of every system.


def specialise(statements: list[ast.stmt], choices: Choices) -> list[ast.stmt]:
    tables = {}
    for statement in statements:
        if bound_names(statement) and isinstance(statement, ast.Assign):
            table = statement.value
            if isinstance(table, ast.Dict) and _is_keyed_by(table, choices.offered):
                entries = _entries(table)
                kept = [key for key in entries if key in choices.chosen]
                table.keys = [ast.Constant(key) for key in kept]
                table.values = [entries[key] for key in kept]
                tables[bound_names(statement)[0]] = kept
    module = _Folder(choices.options, tables).visit(ast.Module(statements, []))
    return list(module.body)


def _is_keyed_by(table: ast.Dict, words: Collection[object]) -> bool:
    keys = table.keys
    return bool(keys) and all(isinstance(key, ast.Constant) and key.value in words for key in keys)


def _entries(table: ast.Dict) -> dict[Any, ast.expr]:
    pairs = zip(table.keys, table.values, strict=True)
    return {key.value: value for key, value in pairs if isinstance(key, ast.Constant)}


class _Folder(ast.NodeTransformer):
    def __init__(self, options: Mapping[str, Any], tables: Mapping[str, list[Any]]) -> None:
        self._options = options
        self._tables = tables
        self._set_once: set[str] = set()
        self._constants: dict[str, ast.Constant] = {}

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        outer = self._set_once, self._constants
        stores = Counter(
            each.arg if isinstance(each, ast.arg) else each.id
            for each in ast.walk(node)
            if isinstance(each, ast.arg)
            or (isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load))
        )
        self._set_once = {
            name for each in node.body for name in bound_names(each) if stores[name] == 1
        }
        self._constants = {k: v for k, v in self._constants.items() if k not in stores}
        self.generic_visit(node)
        returns = [at for at, each in enumerate(node.body) if isinstance(each, ast.Return)]
        node.body = node.body[: returns[0] + 1] if returns else node.body
        self._set_once, self._constants = outer
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST | None:
        self.generic_visit(node)
        names = bound_names(node) if len(node.targets) == 1 else []
        if names and names[0] in self._set_once and isinstance(node.value, ast.Constant):
            self._constants[names[0]] = node.value
            return None
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return self._constants.get(node.id, node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        name = self._option_name(node.value, node.slice)
        if name and isinstance(node.ctx, ast.Load) and self._options[name] is not None:
            return ast.Constant(self._options[name])
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        method = node.func
        is_get = isinstance(method, ast.Attribute) and method.attr == "get" and node.args
        if is_get and (name := self._option_name(method.value, node.args[0])):  # type: ignore[attr-defined]
            absent = self._options[name] is None
            return node.args[1] if absent and node.args[1:] else ast.Constant(self._options[name])
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        test, right = _COMPARISONS.get(type(node.ops[0])), node.comparators[0]
        if test and len(node.ops) == 1 and isinstance(node.left, ast.Constant):
            if isinstance(right, ast.Name) and right.id in self._tables:
                return ast.Constant(test(node.left.value, self._tables[right.id]))
            if all(isinstance(x, ast.Constant | ast.Tuple | ast.Load) for x in ast.walk(right)):
                return ast.Constant(test(node.left.value, ast.literal_eval(right)))
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        self.generic_visit(node)
        while node.values[1:] and isinstance(first := node.values[0], ast.Constant):
            if bool(first.value) == isinstance(node.op, ast.Or):
                return first
            del node.values[0]
        return node if node.values[1:] else node.values[0]

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.test, ast.Constant):
            return node.body if node.test.value else node.orelse
        return node

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        if isinstance(node.test, ast.Constant) and isinstance(node.test.value, bool):
            return node.body if node.test.value else node.orelse
        return node

    def _option_name(self, holder: ast.expr, key: ast.expr) -> str | None:
        if not isinstance(key, ast.Constant) or key.value not in self._options:
            return None
        return str(key.value) if ast.unparse(holder).endswith(("options", "['options']")) else None
