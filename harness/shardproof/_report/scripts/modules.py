"""Finds the source files that an adapter needs from shardproof."""

import ast
from collections.abc import Iterator
from pathlib import Path

_PACKAGE = Path(__file__).parents[2]


def modules_of(adapter_name: str, adapter: Path) -> dict[str, str]:
    """Returns their sources by their paths. A user's other modules are not followed."""
    is_ours = adapter_name.startswith("shardproof.")
    path = f"{adapter_name.replace('.', '/')}.py" if is_ours else "adapter_under_test.py"
    sources: dict[str, str] = {}
    waiting = [(path, adapter)]
    while waiting:
        name, file = waiting.pop()
        if name not in sources:
            sources[name] = file.read_bytes().decode("utf-8-sig")
            waiting += [(str(x.relative_to(_PACKAGE.parent)), x) for x in _imported(sources[name])]
    # An empty package keeps an installed shardproof from taking the place of these files.
    return {**sources, "shardproof/__init__.py": ""}


def _imported(source: str) -> Iterator[Path]:
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)]
        else:
            continue
        if "shardproof" in names and isinstance(node, ast.Import):
            raise ValueError("the adapter imports shardproof itself, not shardproof.adapter")
        for root, *below in (name.split(".") for name in names):
            file = _PACKAGE.joinpath(*below).with_suffix(".py")
            if root == "shardproof" and below and file.is_file():
                yield file
