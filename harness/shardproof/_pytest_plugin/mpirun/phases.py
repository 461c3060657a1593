"""Stores a test's examples and expected state, for a later job of another size to restore."""

import io
import pickle
import re
import shutil
from pathlib import Path
from typing import Any, Literal

import numpy as np

from shardproof._core import json_files
from shardproof._core.errors import UsageError
from shardproof._core.migrations import migrate_snapshot
from shardproof._state.digest import digest_of_rows
from shardproof._state.dtypes import numpy_dtype
from shardproof._state.snapshot import Snapshot
from shardproof._state.state import Copy, KeyedRows, Part, contents_of


class Manifest(json_files.Record):
    format: Literal[1] = 1
    test: str
    ranks: int
    examples: list[int] | None = None  # Their numbers. It is None until the test has passed.


class StoredTest:
    """Stands for the folder of one test."""

    def __init__(self, phase_folder: Path, test: str) -> None:
        name = re.sub(r"\W+", "-", test.partition("::")[2], flags=re.ASCII)[:60].strip("-")
        self._folder = phase_folder.absolute() / f"{name}-{json_files.digest(test)}"
        self._manifest = self._folder / "shardproof-phase.json"
        self._test = test
        self._stored: list[int] = []

    def begin(self, ranks: int) -> None:
        if self._manifest.exists():
            shutil.rmtree(self._folder)
        elif self._folder.exists():
            raise UsageError(f"{self._folder} is in the way, and shardproof did not make it")
        self._folder.mkdir(parents=True)
        json_files.write(self._manifest, Manifest(test=self._test, ranks=ranks))

    def folder_of(self, number: int) -> Path:
        return self._folder / str(number)

    def store(self, number: int, drawn: dict[str, Any], expected: Any) -> None:
        content = io.BytesIO()
        _Pickler(content, protocol=5).dump((drawn, expected))
        self._file_of(number).write_bytes(content.getvalue())
        self._stored.append(number)

    def finish(self, ranks: int) -> int:
        """Returns the number of stored examples."""
        manifest = Manifest(test=self._test, ranks=ranks, examples=self._stored)
        json_files.write(self._manifest, manifest)
        return len(self._stored)

    def numbers(self) -> list[int]:
        is_there = self._manifest.exists()
        manifest = json_files.read(self._manifest, Manifest, "manifest") if is_there else None
        if manifest is None or manifest.examples is None:
            raise UsageError(
                f"{self._folder.parent} has no examples of this test; "
                "it must first pass with --shardproof-phase=save"
            )
        return manifest.examples

    def load(self, number: int) -> tuple[dict[str, Any], Any]:
        """Returns the drawn arguments, and what was expected."""
        try:
            drawn, expected = _Unpickler(io.BytesIO(self._file_of(number).read_bytes())).load()
        except Exception as error:  # A damaged pickle can raise anything.
            raise UsageError(f"cannot read {self._file_of(number)}: {error}") from None
        return drawn, expected

    def _file_of(self, number: int) -> Path:
        return self._folder / f"{number}.pickle"


class _Pickler(pickle.Pickler):
    """Writes only what `_Unpickler` can read without importing anything."""

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, Snapshot):
            parts = [
                (tuple(part), x.dtype, {key: list(map(tuple, y)) for key, y in x.copies.items()})
                for part, x in value.parts.items()
            ]
            return "snapshot", value.ranks, parts, list(value.roles)
        if isinstance(value, np.ndarray | np.generic):
            is_plain = value.dtype.kind in "OSU"
            cells = value.ravel().tolist() if is_plain else value.tobytes()
            dtype = value.dtype.str if is_plain or not value.dtype.isnative else value.dtype.name
            return "array", dtype, value.shape, cells, isinstance(value, np.generic)
        return None

    def reducer_override(self, value: Any) -> Any:
        raise UsageError(
            f"the save phase cannot store a {type(value).__name__}; examples and world.expected "
            "may hold snapshots, NumPy arrays, numbers, strings, bytes, lists, tuples, sets and "
            "dictionaries"
        )


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        raise ValueError(f"it names {module}.{name}, and shardproof runs no code from a file")

    def persistent_load(self, stored: Any) -> Any:
        match stored:
            case "snapshot", *fields:
                ranks, parts, roles = migrate_snapshot(fields, _digest_of)
                contents = {
                    Part(*part): contents_of(
                        Part(*part), dtype, {k: [Copy(*x) for x in v] for k, v in rows.items()}
                    )
                    for part, dtype, rows in parts
                }
                return Snapshot(contents, ranks, roles=roles)
            case "array", dtype, shape, cells, is_scalar:
                is_raw = isinstance(cells, bytes)
                flat = (
                    np.frombuffer(cells, numpy_dtype(dtype)) if is_raw else np.array(cells, dtype)
                )
                array = flat.reshape(shape).copy()
                return array[()] if is_scalar else array
        raise ValueError("it holds an unknown kind of value")


def _digest_of(dtype: str, rows: dict[Any, list[Any]]) -> int:
    return digest_of_rows(KeyedRows.of_copies(dtype, rows))
