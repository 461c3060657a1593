"""A class's name is enough to find it."""

import ast
from collections import Counter
from pathlib import Path

import shardproof


def test_no_two_classes_have_one_name():
    modules = (ast.parse(x.read_bytes()) for x in Path(shardproof.__file__).parent.rglob("*.py"))
    names = Counter(
        x.name for module in modules for x in module.body if isinstance(x, ast.ClassDef)
    )
    # The interface for systems prescribes this name.
    assert [name for name, count in names.items() if count > 1] == ["Adapter"]
