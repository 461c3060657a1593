"""Every rank and fork server starts here: `main.py rank|remote|server ADAPTER FOLDER`."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from pathlib import Path


def load_package() -> None:
    """Makes shardproof importable without exposing the driver's other packages."""
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location("shardproof", here.parent / "__init__.py")
    assert spec is not None
    assert spec.loader is not None
    sys.modules["shardproof"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["shardproof"])


if __name__ == "__main__":
    load_package()
    role, adapter, folder = sys.argv[1:]
    if role == "remote":
        importlib.import_module("shardproof._rank.contact").adopt_variables(folder)
        role = "rank"
    importlib.import_module(f"shardproof._rank.{role}").serve(adapter, folder)
