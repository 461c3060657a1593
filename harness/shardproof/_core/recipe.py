"""Defines what a system needs in order to have short standalone scripts."""

import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from shardproof._state.strings import unpack_strings

_T = TypeVar("_T")
_STRUCT_CODES = {"float16": "e", "float32": "f", "float64": "d", "bool": "?"}
_STRUCT_CODES |= {"int8": "b", "int32": "i", "int64": "q"}


class NoRecipe(Exception):
    """A recipe cannot write this case. Its script then embeds the adapter."""


class Compared(NamedTuple):
    """Names a table, a slot or a variable that the script compares, as the adapter names it."""

    role: str
    name: str
    slot: str | None = None


@dataclass(frozen=True)
class Brief:
    """Holds what a recipe is told about its script before it writes any of it."""

    model: Mapping[str, Any]  # As `Adapter.build` takes it.
    compared: tuple[Compared, ...]
    methods: frozenset[str]  # Those of the recipe that the script will use.
    most_processes: int
    # Whether a resumed job is compared with one that never stopped. Both must then train alike.
    compares_training: bool


class Recipe:
    """Each method returns Python source that does what the adapter's method of that name does.

    The source runs in one function, in every process of a job. It may read `ranks`, and `seed`,
    which is 0 in the first job, and use `os` and `np`. Any method may raise `NoRecipe`.
    """

    # The options that the recipe writes out. Any other must have its simplest value.
    written_options: tuple[str, ...] = ()
    # "mpirun", "torchrun", or None if each job is one process.
    launcher: str | None = None
    rank = "0"  # An expression for the rank of the process.
    # A pattern for the files that are laid out as the adapter's are, so that offsets carry over.
    same_files: str | None = None
    # Whether the bug may read stray memory, so that a crash in or after the last load shows it too.
    may_crash = False

    def __init__(self, brief: Brief) -> None:
        self.brief = brief
        self.tables: list[dict[str, Any]] = brief.model["tables"]
        self.options: dict[str, Any] = brief.model["options"]

    def choose(self, written: Mapping[Any, _T], choice: object) -> _T:
        """Returns what `written` has for a choice of the case.

        If it has nothing, the case has no recipe.
        """
        if choice not in written:
            raise NoRecipe(choice)
        return written[choice]

    def call(self, function: str, *expressions: str, **values: Any) -> str:
        """Returns the source of a call.

        Empty expressions are left out, and values become keywords.
        """
        keywords = [f"{name}={value!r}" for name, value in values.items()]
        return f"{function}({', '.join(filter(None, [*expressions, *keywords]))})"

    def table(self, name: str) -> dict[str, Any]:
        return next(table for table in self.tables if table["name"] == name)

    def variable(self, table: str) -> str:
        """Returns the name that a table has in the script."""
        return f"table_{self.tables.index(self.table(table)) + 1}" if self.tables[1:] else "table"

    def rows(self, table: str, rows: bytes) -> str:
        """Returns an expression for rows. They are given as bytes if a list cannot spell them."""
        dtype, dim = self.table(table)["dtype"], self.table(table)["dim"]
        cells: list[Any]
        if dtype == "string":
            cells = unpack_strings(rows)
        else:
            cells = [
                cell for (cell,) in struct.iter_unpack(self.choose(_STRUCT_CODES, dtype), rows)
            ]
            if not all(map(math.isfinite, cells)):
                return f"np.frombuffer(bytes.fromhex({rows.hex()!r}), {dtype!r}).reshape(-1, {dim})"
        return repr([cells[start : start + dim] for start in range(0, len(cells), dim)])

    def start_job(self) -> None:
        """This is called before the methods of each job, for a recipe that keeps track of jobs."""

    def imports(self) -> str:
        raise NoRecipe

    def build(self) -> str:
        """Writes the model, and any functions that the other methods call. All jobs share it."""
        raise NoRecipe

    def age(self, steps: int, saves: int) -> str:
        raise NoRecipe

    def build_slots(self) -> str:
        raise NoRecipe

    def insert(self, table: str, keys: list[Any], rows: bytes) -> str:
        """Writes planted rows only. Rows that are trained start as the script's model has them."""
        raise NoRecipe

    def train(self, batch: dict[str, str]) -> str:
        """`batch` has, for each table, an expression for the list of this rank's keys."""
        raise NoRecipe

    def remove(self, table: str, keys: list[Any]) -> str:
        raise NoRecipe

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        """It must give the checkpoint the name that the adapter gives it."""
        raise NoRecipe

    def latest(self, folder: str) -> str:
        """Returns an expression for the latest checkpoint's path, or a false value if none."""
        raise NoRecipe

    def restore(self, checkpoint: str, save_path: str) -> str:
        """Here and in `load` and `serve`, `checkpoint` is an expression."""
        raise NoRecipe

    def load(self, checkpoint: str, save_path: str, loader: str, tables: list[str]) -> str:
        raise NoRecipe

    def serve(self, checkpoint: str, save_path: str, loader: str) -> str:
        """This takes the place of `build` for a standalone loader."""
        raise NoRecipe

    def export(self, compared: Compared) -> str:
        """Returns an expression for pairs of a key, or a name, and an array that has `tolist`."""
        raise NoRecipe

    def export_served(self, compared: Compared, keys: list[Any]) -> str:
        """Returns the same as `export`, after `serve`."""
        raise NoRecipe

    def leave(self) -> str:
        return ""
