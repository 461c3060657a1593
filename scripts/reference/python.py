"""Makes the Python reference from the docstrings of the public interface."""

import ast
import inspect
import re
import sys
from dataclasses import is_dataclass
from importlib import import_module
from itertools import pairwise
from typing import Any

from pydantic import BaseModel

from reference.markdown import joined, table

MODULES = ("", ".results", ".testing", ".strategies", ".steps", ".system", ".adapter")
# In these, each member with a docstring is public, unless MEMBERS lists them.
DOCUMENTED_IN_FULL = ("shardproof.results", "shardproof.system", "shardproof.adapter")
# A class's other members serve shardproof itself, and may change.
MEMBERS = {
    "Peers": "gather wait merge",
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
BUILT_BY_USERS = ("History", "Exclusion", "Loader", "Option")  # Their arguments are shown.
HEAD = """\
# Python reference

This page lists the public Python interface. Any name that is not listed may change. For examples,
read [Checks in your own tests](../guides/pytest.md), [Your own property](../guides/own-property.md)
and [Your own library](../guides/adapters.md).

The pytest plugin adds the fixture `cluster`, which is a `Cluster`, the fixture `world`, which is a
`World`, and the marker `shardproof_mpi(min_ranks=1, hang_limit=120)`."""


def page() -> str:
    blocks = [HEAD]
    for module in (import_module(f"shardproof{each}") for each in MODULES):
        blocks.append(f"## `{module.__name__}`")
        for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
            blocks += _described(name, getattr(module, name), module.__name__ in DOCUMENTED_IN_FULL)
    return joined(blocks)


def _described(name: str, value: Any, is_in_full: bool) -> list[str]:
    if name in HOMES:
        return [f"### `{name}`", _texts_after_assignments(sys.modules[HOMES[name]])[name]]
    is_built = not inspect.isclass(value) or issubclass(value, BaseModel) or name in BUILT_BY_USERS
    blocks = [f"### `{name}{_parameters(value) if is_built else ''}`", _docstring(value)]
    members = MEMBERS.get(name, "").split()
    if is_in_full and inspect.isclass(value) and not members:
        # The methods of a description, such as `Capabilities.excludes`, serve shardproof itself.
        has_public_methods = not is_dataclass(value) or value.__module__ == "shardproof.results"
        methods = (x for x, each in vars(value).items() if _is_documented_method(x, each))
        members = [*_texts_after_assignments(value), *(methods if has_public_methods else ())]
    return [*blocks, table(["Member", "Meaning"], (_row(value, each) for each in members))]


def _is_documented_method(name: str, member: Any) -> bool:
    is_method = inspect.isfunction(member) or isinstance(member, property)
    return is_method and bool(member.__doc__) and not name.startswith("_")


def _row(owner: type, name: str) -> list[str]:
    if text := _texts_after_assignments(owner).get(name):
        return [f"`{name}`", " ".join(text.split())]
    member = getattr(owner, name)
    usage = f"`{name}{_parameters(member) if callable(member) else ''}`"
    return [usage, " ".join(_docstring(member).split())]


def _parameters(function: Any) -> str:
    """Annotations are left out, since many name private types. Editors show them."""
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self" and not (each.name == "do" and each.default != "move")
    ]
    # A class that is a default would be shown with its private module.
    shown = re.sub(r"<class '[\w.]*\.(\w+)'>", r"\1", str(inspect.Signature(parameters)))
    return shown.replace("<factory>", "{}")


def _docstring(value: Any) -> str:
    if text := inspect.getdoc(value):
        return text
    raise SystemExit(f"{value!r} is public, and has no docstring")


def _texts_after_assignments(owner: Any) -> dict[str, str]:
    texts = {}
    for node in ast.walk(ast.parse(inspect.getsource(owner))):
        body = node.body if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) else []
        for statement, following in pairwise(body):
            match statement, following:
                case (
                    ast.Assign(targets=[target, *_]) | ast.AnnAssign(target=target),
                    ast.Expr(ast.Constant(str(text))),
                ):
                    texts[ast.unparse(target).removeprefix("self.")] = inspect.cleandoc(text)
    return texts
