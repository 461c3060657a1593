"""The library under test: tables sharded by key, trained with Adagrad, and saved with NumPy."""

from pathlib import Path
from typing import Any

import numpy as np

__version__ = "1.0"


class Shard:
    def __init__(self, tables: list[str], rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        self.steps = 0
        self.rows: dict[str, dict[int, Any]] = {name: {} for name in tables}
        self.squares: dict[str, dict[int, Any]] = {name: {} for name in tables}

    def owns(self, key: int) -> bool:
        return key % self.size == self.rank

    def step(self, batch: dict[str, list[int]]) -> None:
        self.steps += 1
        for name, keys in batch.items():
            for key in filter(self.owns, set(keys)):
                gradient = self.rows[name][key] + np.float32(1 / self.steps)
                squares = self.squares[name].get(key, np.float32(0.1)) + gradient**2
                self.squares[name][key] = squares
                self.rows[name][key] = self.rows[name][key] - gradient / np.sqrt(squares)

    def save(self, folder: Path) -> None:
        arrays: dict[str, Any] = {"steps": self.steps, "size": self.size}
        for number, part in enumerate(self._parts()):
            arrays[f"keys{number}"] = np.array(list(part), "int64")
            arrays[f"rows{number}"] = np.array(list(part.values()))
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(folder / f"{self.rank}.npz", **arrays)

    def load(self, folder: Path) -> None:
        for rank in range(int(np.load(folder / "0.npz")["size"])):
            arrays = np.load(folder / f"{rank}.npz")
            self.steps = int(arrays["steps"])
            for number, part in enumerate(self._parts()):
                saved = zip(arrays[f"keys{number}"].tolist(), arrays[f"rows{number}"], strict=True)
                part.update((key, row) for key, row in saved if self.owns(key))

    def _parts(self) -> list[dict[int, Any]]:
        return [*self.rows.values(), *self.squares.values()]
