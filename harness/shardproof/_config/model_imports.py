"""Chooses the system for a user's model by what its module imports, without importing it."""

import ast
from collections.abc import Iterable, Sequence
from pathlib import Path

from shardproof._core.capabilities import System


def system_for(spec: str, systems: Iterable[System], import_paths: Sequence[Path]) -> System | None:
    """The first of the systems that the imports point to."""
    module = Path(*spec.partition(":")[0].split("."))
    files = (x / name for x in import_paths for name in (f"{module}.py", module / "__init__.py"))
    try:
        nodes = list(ast.walk(ast.parse(next(filter(Path.is_file, files)).read_bytes())))
    except (StopIteration, SyntaxError, ValueError):
        return None  # The ranks will say what is wrong with it.
    names = [x.module or "" for x in nodes if isinstance(x, ast.ImportFrom)]
    names += [alias.name for x in nodes if isinstance(x, ast.Import) for alias in x.names]
    imported = {name.partition(".")[0] for name in names}
    fitting = [each for each in systems if imported.intersection(each.model_imports)]
    # TorchRec's models import torch too, and need more than its environment has.
    built_on = {each.module for each in fitting if each.module not in each.model_imports}
    return next((each for each in fitting if each.package not in built_on), None)
