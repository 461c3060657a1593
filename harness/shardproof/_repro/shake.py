"""Keeps the definitions and methods that a script can reach, and writes them out."""

import ast
from collections.abc import Iterable

from shardproof._repro.flatten import bound_names


def shake(statements: list[ast.stmt], used: Iterable[str]) -> str:
    """`used` holds the names and attributes that code elsewhere in the script mentions."""
    classes = {each.name: each for each in statements if isinstance(each, ast.ClassDef)}
    optional = {name: _optional_methods(each, classes) for name, each in classes.items()}
    reached: set[str] = set()
    found = set(used)
    while found != reached:
        reached = set(found)
        kept = [_trimmed(each, optional, reached) for each in statements if _needed(each, reached)]
        found.update(*map(mentions, kept))
    return "\n".join(map(_text, kept)).strip()


def mentions(tree: ast.AST) -> set[str]:
    """An attribute has a dot before it. A string may name one."""
    words = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            words.add(node.id)
        elif isinstance(node, ast.Attribute):
            words.add(f".{node.attr}")
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            words.add(f".{node.value}")
    return words


def _needed(statement: ast.stmt, reached: set[str]) -> bool:
    if isinstance(statement, ast.Import | ast.ImportFrom):
        (alias,) = statement.names
        return (alias.asname or alias.name.partition(".")[0]) in reached
    names = bound_names(statement)
    return not names or names[0] in reached


def _optional_methods(node: ast.ClassDef, classes: dict[str, ast.ClassDef]) -> set[str]:
    """A library may call any method of a class that inherits from one of its own."""
    bases = list(node.bases)
    for base in bases:
        if ast.unparse(base) not in classes:
            return set()
        bases += classes[ast.unparse(base)].bases
    methods = (each.name for each in node.body if isinstance(each, ast.FunctionDef))
    return {name for name in methods if not name.startswith("__")}


def _trimmed(statement: ast.stmt, optional: dict[str, set[str]], reached: set[str]) -> ast.stmt:
    if not isinstance(statement, ast.ClassDef):
        return statement
    unused = {name for name in optional[statement.name] if f".{name}" not in reached}
    fields = dict(ast.iter_fields(statement))
    fields["body"] = [each for each in statement.body if getattr(each, "name", None) not in unused]
    return ast.ClassDef(**fields)


def _text(statement: ast.stmt) -> str:
    for node in ast.walk(statement):
        if getattr(node, "body", None) == []:
            node.body = [ast.Pass()]  # type: ignore[attr-defined]
    text = ast.unparse(ast.fix_missing_locations(statement))
    if not isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return text
    return "\n" + text.replace(":\n\n", ":\n")
