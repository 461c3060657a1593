"""What a rank needs from a system.

An adapter module holds a class `Adapter` of this shape, and a function `versions()` that maps
package names to versions and starts nothing. In `SHIMS` it describes any patch that the system
needs in order to run at all. Rows travel as raw little-endian bytes, row after row, so that
nothing between the system and the comparison can round them.
"""

from __future__ import annotations

from typing import Any, Protocol, TypedDict


class TableShard(TypedDict):
    """One rank's part of a table, or of one of the table's slots."""

    table: str
    slot: str | None
    dtype: str
    keys: list[Any]
    rows: bytes


class Replica(TypedDict):
    """One rank's copy of a variable that every rank holds."""

    name: str
    role: str  # "weight", "dense-slot", "counter" or "hyperparameter"
    dtype: str
    value: bytes


class Shard(TypedDict):
    """All that one rank holds: a list of `tables`, and a list of `replicas`."""

    tables: list[TableShard]
    replicas: list[Replica]


class Index(TypedDict):
    """Pairs of a weight's name and a file's: as a checkpoint's index says, and as the files are."""

    listed: list[list[str]]
    held: list[list[str]]


class Refusal(Exception):
    """The system said no by a return value. Any other error that an adapter raises is its own."""


class Adapter(Protocol):
    """Creating one joins the job. Every method is called on all its processes at once.

    A method is needed only if the system's capabilities offer what it does.
    """

    rank: int
    size: int

    def build(self, model: dict[str, Any], salt: int, ranks: int) -> None:
        """Make the model. Weights, initial rows and counters must differ from salt to salt.

        A job of any salt may train without restoring, after it was refused a checkpoint.
        """

    def age(self, steps: int, saves: int) -> None:
        """Set the counters of a new job as if it had taken so many steps and made so many saves."""

    def build_slots(self) -> None:
        """Make the optimizer's slots without training a row, and salt the dense ones."""

    def insert(self, table: str, keys: list[Any], rows: bytes) -> None:
        """Store those of the rows that this rank owns."""

    def train(self, batch: dict[str, list[Any]]) -> None:
        """Take one step on this rank's keys. A rank with none must add nothing to any gradient."""

    def remove(self, table: str, keys: list[Any]) -> None:
        """Take those of the rows that this rank holds out of the table."""

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        """Save, and return the path that a user would pass to `restore`.

        `keep` is how many saves a save path that prunes leaves in the folder.
        """

    def save_while_training(
        self, prefix: str, save_path: str, keep: int, batch: dict[str, list[Any]]
    ) -> str:
        """Save as a step on these keys goes on. The step changes each row and weight just once."""

    def read_index(self, checkpoint: str, save_path: str) -> Index: ...

    def next_checkpoint(self, prefix: str, save_path: str, keep: int) -> str:
        """Return what `save` would, for a save that will not get so far."""

    def latest(self, folder: str) -> str | None:
        """Return what the system takes for the latest checkpoint in the folder."""

    def restore(self, checkpoint: str, save_path: str) -> None:
        """Restore, and raise `Refusal` if the library says no by a return value."""

    def load(self, checkpoint: str, save_path: str, loader: str, tables: list[str]) -> None:
        """Load into the built model with one of the loaders. Only a warm start has `tables`."""

    def serve(
        self,
        checkpoint: str,
        save_path: str,
        loader: str,
        model: dict[str, Any],
        keys: dict[str, list[Any]],
    ) -> None:
        """Use a standalone loader, in place of `build`. `export` then looks up the `keys`."""

    def export(self) -> list[Shard]:
        """List the state of each rank in this process, from the live objects, changing nothing."""

    def lookup(self, table: str, keys: list[Any]) -> bytes:
        """Read rows as the model does."""

    def leave(self) -> None:
        """End this rank's part in the job."""
