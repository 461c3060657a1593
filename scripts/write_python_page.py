"""Writes docs/python.md from the docstrings of the public interface."""

import ast
import inspect
import re
import sys
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import BaseModel

PAGE = Path(__file__).parents[1] / "docs" / "python.md"
MODULES = ("shardproof", "shardproof.testing", "shardproof.strategies", "shardproof.steps")
# A class's other members serve shardproof itself, and may change.
MEMBERS = {
    "Case": "rank_counts keys summary",
    "Cluster": "run",
    "History": "plan steps saves ranks prunes tracks_latest train remove save change_folder "
    "change_prefix change_save_path move restart roll_back damage case",
    "Plan": "ranks model keys save most_ranks can_probe case",
    "Restored": "saved actual",
    "Result": "case saves restores",
    "Saved": "before after",
    "Snapshot": "ranks rows variable",
    "World": "rank size folder gather barrier saves restores expected",
}
HOMES = {"slow": "shardproof.testing", "Harm": "shardproof._cases.steps"}  # Of plain values.
BUILT_BY_USERS = ("History",)  # Apart from the steps.
HEAD = """\
# Python reference

This page lists the public Python interface. It is generated from the docstrings by `make docs`.
For examples, read [Writing your own property](own-property.md) and [Tests under mpirun](mpirun.md).
The modules `shardproof.system` and `shardproof.adapter` are public too, and
[Testing your own system](adapters.md) describes them. Any name that is not listed may change.

The pytest plugin adds the fixture `cluster`, which is a `Cluster`, the fixture `world`, which is a
`World`, and the marker `shardproof_mpi(min_ranks=1, hang_limit=120)`."""


def page() -> str:
    blocks = [HEAD]
    for module in map(import_module, MODULES):
        blocks.append(f"## `{module.__name__}`")
        for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
            blocks += _described(name, getattr(module, name))
    return "\n\n".join(blocks) + "\n"


def _described(name: str, value: Any) -> list[str]:
    if name in HOMES:
        return [f"### `{name}`", _text_after_assignment(sys.modules[HOMES[name]], name)]
    is_built = not inspect.isclass(value) or issubclass(value, BaseModel) or name in BUILT_BY_USERS
    blocks = [f"### `{name}{_parameters(value) if is_built else ''}`", _docstring(value)]
    rows = [_row(value, member) for member in MEMBERS.get(name, "").split()]
    return blocks + ["\n".join(["| Member | Meaning |", "|---|---|", *rows])] * bool(rows)


def _row(owner: type, name: str) -> str:
    member = getattr(owner, name, None)
    has_own_text = callable(member) or isinstance(member, property)
    text = _docstring(member) if has_own_text else _text_after_assignment(owner, name)
    return (
        f"| `{name}{_parameters(member) if callable(member) else ''}` | {' '.join(text.split())} |"
    )


def _parameters(function: Any) -> str:
    """Annotations are left out, since many name private types. Editors show them."""
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self" and not (each.name == "do" and each.default != "move")
    ]
    # A class that is a default would be shown with its private module.
    return re.sub(r"<class '[\w.]*\.(\w+)'>", r"\1", str(inspect.Signature(parameters)))


def _docstring(value: Any) -> str:
    if text := inspect.getdoc(value):
        return text
    raise SystemExit(f"{value!r} is public, and has no docstring")


def _text_after_assignment(owner: Any, name: str) -> str:
    for node in ast.walk(ast.parse(inspect.getsource(owner))):
        body = node.body if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) else []
        for statement, following in pairwise(body):
            match statement, following:
                case (
                    ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target),
                    ast.Expr(ast.Constant(str(text))),
                ) if ast.unparse(target).removeprefix("self.") == name:
                    return inspect.cleandoc(text)
    raise SystemExit(f"{name} is public, and has no docstring")


if __name__ == "__main__":
    PAGE.write_text(page())
