"""Defines what a system needs in order to have short standalone scripts."""

import ast
import math
import struct
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from shardproof._state.strings import unpack_strings

_T = TypeVar("_T")
_FEW_KEYS = 8
_STRUCT_CODES = {"float16": "e", "float32": "f", "float64": "d", "bool": "?"}
_STRUCT_CODES |= {"int8": "b", "int32": "i", "int64": "q"}


class NoRecipe(Exception):
    """A recipe cannot write this case, so its finding has no script. A message says why."""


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
    keys: Mapping[str, list[Any]] = field(default_factory=dict)  # All that each table is given.
    save_paths: frozenset[str] = frozenset()  # Of all the case's saves.
    plants_rows: bool = False  # Whether `insert` will be called.
    # Whether a mixture of two saves is to be shown. Every file must then differ between them.
    tells_saves_apart: bool = False


class Recipe:
    """Each method returns Python source that does what the adapter's method of that name does.

    The source runs in one function, in every process of a job. It may read `ranks`, and `seed`,
    which is 0 in the first job, and use `os`, `json`, `time`, `Path` and `np`. Any method may raise
    `NoRecipe`. Put names, keys and paths into the source with `repr`, so that they stay text.
    `self.tables` and `self.options` are those of the case, and `self.brief` is its `Brief`.
    """

    written_options: tuple[str, ...] = ()
    """The options that the recipe writes out. Any other must have its simplest value."""
    launcher: str | None = None
    """It is `mpirun`, `torchrun`, or None if each job is one process."""
    rank = "0"
    """An expression for the rank of the process."""
    same_files: str | None = None
    """A pattern for the files that are laid out as the adapter's are, so that damage at an offset
    carries over."""
    may_crash = False
    """Whether the bug may read stray memory, so that a crash in or after the last load shows it
    too."""

    def __init__(self, brief: Brief) -> None:
        self.brief = brief
        self.tables: list[dict[str, Any]] = brief.model["tables"]
        self.options: dict[str, Any] = brief.model["options"]

    def choose(self, written: Mapping[Any, _T], choice: object) -> _T:
        """Returns what `written` has for a choice of the case.

        If it has nothing, the case has no recipe.
        """
        if choice not in written:
            raise NoRecipe(f"the system's recipe does not write {choice!r}")
        return written[choice]

    def call(self, function: str, *expressions: str, **values: Any) -> str:
        """Returns the source of a call.

        Empty expressions are left out, and values become keywords.
        """
        keywords = [f"{name}={value!r}" for name, value in values.items()]
        return f"{function}({', '.join(filter(None, [*expressions, *keywords]))})"

    def table(self, name: str) -> dict[str, Any]:
        """Returns the table of that name, as the case describes it."""
        return next(table for table in self.tables if table["name"] == name)

    def variable(self, table: str) -> str:
        """Returns the name that a table has in the script."""
        return f"table_{self.tables.index(self.table(table)) + 1}" if self.tables[1:] else "table"

    def listed(self, keys: list[Any]) -> str:
        """Returns an expression for a list of keys, which is short if they are evenly spaced."""
        if len(keys) > _FEW_KEYS and isinstance(keys[0], int) and keys[0] != keys[1]:
            spaced = range(keys[0], keys[0] + len(keys) * (keys[1] - keys[0]), keys[1] - keys[0])
            if keys == list(spaced):
                return f"list({spaced})"
        return repr(keys)

    def of_all_ranks(self, keys: str) -> str:
        """Turns a table's expression in a batch into one for the keys of all ranks."""
        by_rank = f"[{self.rank}]"
        is_by_rank = self.brief.most_processes > 1 and keys.endswith(f"]{by_rank}")
        if not is_by_rank:
            return keys
        with suppress(ValueError):  # A range is no literal.
            return self.listed([*chain(*ast.literal_eval(keys.removesuffix(by_rank)))])
        return f"sum({keys.removesuffix(by_rank)}, [])"

    def bytes_of(self, array: str) -> str:
        """Returns an expression, without quotes, for the bytes of a row that `export` gives."""
        return f"{array}.__array__().tobytes()"

    def array(self, table: str, rows: bytes) -> str:
        """Returns an expression for rows as an array of the table's dtype."""
        dtype = self.table(table)["dtype"]
        return f"np.array({self.rows(table, rows)}, {'object' if dtype == 'string' else dtype!r})"

    def rows(self, table: str, rows: bytes) -> str:
        """Returns an expression for rows. They are given as bytes if a list cannot spell them."""
        dtype, dim = self.table(table)["dtype"], self.table(table)["dim"]
        cells: list[Any]
        if dtype == "string":
            cells = unpack_strings(rows)
        else:
            code = _STRUCT_CODES.get(dtype)
            cells = [cell for (cell,) in struct.iter_unpack(code, rows)] if code else []
            if not (code and all(map(math.isfinite, cells))):
                return f"np.frombuffer(bytes.fromhex({rows.hex()!r}), {dtype!r}).reshape(-1, {dim})"
        return repr([cells[start : start + dim] for start in range(0, len(cells), dim)])

    def start_job(self) -> None:
        """This is called before the methods of each job, for a recipe that keeps track of jobs."""

    def imports(self) -> str:
        """Writes the imports with which every job starts."""
        raise NoRecipe

    def build(self) -> str:
        """Writes the model, and any functions that the other methods call. All jobs share it."""
        raise NoRecipe

    def age(self, steps: int, saves: int) -> str:
        """Sets the counters of the first job."""
        raise NoRecipe

    def build_slots(self) -> str:
        """Makes the optimizer's slots."""
        raise NoRecipe

    def insert(self, table: str, keys: list[Any], rows: bytes) -> str:
        """Writes planted rows only. Rows that are trained start as the script's model has them."""
        raise NoRecipe

    def train(self, batch: dict[str, str]) -> str:
        """`batch` has, for each table, an expression for the list of this rank's keys."""
        raise NoRecipe

    def remove(self, table: str, keys: list[Any]) -> str:
        """Takes rows out of a table."""
        raise NoRecipe

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        """It must give the checkpoint the name that the adapter gives it."""
        raise NoRecipe

    def save_while_training(self, prefix: str, save_path: str, keep: int, training: str) -> str:
        """`training` has the lines of the step that overlaps the save."""
        raise NoRecipe

    def barrier(self) -> str:
        """Writes a line that waits for all ranks. The script of an interrupted save needs it."""
        raise NoRecipe

    def latest(self, folder: str) -> str:
        """Returns an expression for the latest checkpoint's path, or a false value if none."""
        raise NoRecipe

    def restore(self, checkpoint: str, save_path: str) -> str:
        """Here and in `load` and `serve`, `checkpoint` is an expression."""
        raise NoRecipe

    def load(self, checkpoint: str, save_path: str, loader: str, tables: list[str]) -> str:
        """Loads into the built model with one of the loaders."""
        raise NoRecipe

    def serve(self, checkpoint: str, save_path: str, loader: str) -> str:
        """This takes the place of `build` for a standalone loader."""
        raise NoRecipe

    def export(self, compared: Compared) -> str:
        """Returns an expression for pairs of a key, or a name, and an array that has `tolist`."""
        raise NoRecipe

    def lookup(self, table: str, keys: list[Any]) -> str:
        """Returns an expression for the rows that the model reads under these keys."""
        raise NoRecipe

    def owners(self, compared: Compared) -> str:
        """Returns an expression for pairs of a key that is held here, and its rank as an array."""
        raise NoRecipe

    def export_served(self, compared: Compared, keys: list[Any]) -> str:
        """Returns the same as `export`, after `serve`."""
        raise NoRecipe

    def leave(self) -> str:
        """Writes the lines with which every job ends."""
        return ""
