"""Records which lines of the library a rank runs, with the driver's copy of coverage.py.

Nothing is installed in the ranks' environment. An arc is a step from one line to the next.
"""

from __future__ import annotations

import importlib.util
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

VARIABLE = "SHARDPROOF_TRACE"
_SAVES = ("save", "save_while_training", "next_checkpoint", "latest")
_RESTORES = ("restore", "load", "serve")


def request(paths: list[str], every_call: bool) -> str:
    """Returns the value of `VARIABLE` for ranks that are to trace the modules at these paths."""
    spec = importlib.util.find_spec("coverage")
    assert spec is not None
    return json.dumps({"coverage": spec.origin, "paths": paths, "every_call": every_call})


class Tracer:
    """It is made after the library has been imported. Without a request it records nothing."""

    def __init__(self) -> None:
        asked = json.loads(os.environ.get(VARIABLE, "{}"))
        self.files = dict(_find(asked.get("paths", [])))
        self.problem: str | None = None
        self._every_call = asked.get("every_call")
        self._has_restored = False
        self._coverage: Any = None
        if asked and not self.files:
            self.problem = "the modules that the system names were not found"
        elif asked:
            try:
                self._coverage = _prepared_coverage(asked["coverage"], self.files)
            except Exception as error:  # Most likely, this Python is too old for it.
                version = ".".join(map(str, sys.version_info[:2]))
                self.problem = f"coverage.py does not run in the ranks' Python {version}: {error}"

    @contextmanager
    def during(self, method: str, arguments: dict[str, Any]) -> Iterator[None]:
        """Tracing slows a call by a third, so it leaves out those that cannot save or restore.

        A library may prepare for a save as the model is built, and put off part of a restore.
        """
        self._has_restored |= method in _RESTORES
        is_first_build = method == "build" and not arguments["salt"]
        may_restore = self._has_restored and method not in ("lookup", "leave")
        is_wanted = self._every_call or method in _SAVES or is_first_build or may_restore
        if self._coverage and is_wanted:
            with self._coverage.collect():
                yield
        else:
            yield

    def arcs(self) -> dict[str, list[tuple[int, int]]]:
        if not self._coverage:
            return {}
        data = self._coverage.get_data()
        return {name: data.arcs(file) or [] for name, file in self.files.items()}


@cache
def tracer() -> Tracer:
    """A forked rank inherits the server's, which saves it a quarter of a second."""
    return Tracer()


def _find(paths: list[str]) -> Iterator[tuple[str, str]]:
    """Yields each module's path from its package's name on, and its file."""
    for path in paths:
        spec = getattr(sys.modules.get(Path(path).parts[0].removesuffix(".py")), "__spec__", None)
        places = (spec.submodule_search_locations or [spec.origin]) if spec else []
        for home in (Path(place).parent for place in places if place):
            for file in sorted(home.glob(path)):
                yield str(file.relative_to(home)), os.path.realpath(file)


def _prepared_coverage(origin: str, files: dict[str, str]) -> Any:
    if "coverage" not in sys.modules:
        spec = importlib.util.spec_from_file_location("coverage", origin)
        assert spec is not None
        assert spec.loader is not None
        sys.modules["coverage"] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules["coverage"])
        except Exception:
            del sys.modules["coverage"]
            raise
    # These are patterns, in which a character cannot be quoted.
    include = [re.sub(r"[][*]", "?", file) for file in files.values()]
    coverage = sys.modules["coverage"].Coverage(
        data_file=None, config_file=False, branch=True, include=include
    )
    coverage.set_option("run:disable_warnings", ["no-ctracer", "no-data-collected", "no-sysmon"])
    with coverage.collect():  # The first start is the slow one.
        return coverage
