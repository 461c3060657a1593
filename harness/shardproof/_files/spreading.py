"""Spreads the reading of a diff over the ranks of a launcher, through a folder that all can see.

Each rank reads the same indexes, and so makes the same list of tasks. It claims the next few by
making a folder, which only one can do. So a rank need not know its number, and a faster one does
more. It leaves no data there: only which tasks found a difference, checksums, and marks of rows.
"""

import hashlib
import json
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from shardproof._core.errors import UsageError
from shardproof._core.threads import in_threads
from shardproof._files.matchup import Matchup
from shardproof._state.buckets import runs_of
from shardproof._state.dtypes import Array
from shardproof._state.row_marks import RowMarks, needs_marks
from shardproof._state.state import RowShard

_MOST_CLAIMS = 4096


class SharedWork:
    """The tasks of the screening come first, and then the runs of rows of large tables."""

    def __init__(self, matchup: Matchup, folder: Path, seed: int) -> None:
        self._matchup, self._folder, self._seed = matchup, folder, seed
        sides = matchup.first, matchup.second
        tables = [table for side in sides for table in side.tables]
        large = {table.part for table in tables if needs_marks(table)}
        shards = (shard for table in tables if table.part in large for shard in table.shards)
        self._runs = [(shard, *run) for shard in shards for run in runs_of(shard, with_rows=True)]
        self._checksums = [checksum for side in sides for checksum in side.checksums]
        self._screened = len(matchup.screening.tasks)
        self._count = self._screened + len(self._runs)
        self._step = 1 + self._count // _MOST_CLAIMS
        outline = [self._count, [(k, v[0].shape) for k, v in matchup.pairs.items()]]
        outline += [[each.region.size for each in self._checksums], [x[1:] for x in self._runs]]
        self._plan = hashlib.sha256(ascii(outline).encode()).hexdigest()

    @property
    def claimed_share(self) -> float:
        return len(list(self._folder.glob("claim-*"))) * self._step / max(1, self._count)

    def take_part(self) -> dict[str, object]:
        """This is what a rank does. It hands the result in once it knows that no file changed."""
        screening, marks = self._matchup.screening, RowMarks(self._seed)

        def carry_out(number: int) -> tuple[int, list[str]]:
            if number < self._screened:
                return number, screening.unequal_in(number, lambda _: None)
            marks.of(*self._runs[number - self._screened]).tofile(self._folder / f"marks-{number}")
            return number, []

        done = list(in_threads(carry_out, self._claims(), self._matchup.reads_at_once))
        runs = [(at, list(x.runs.items())) for at, x in enumerate(self._checksums) if x.runs]
        return {"plan": self._plan, "host": os.uname().nodename, "done": done, "runs": runs}

    def hand_in(self, result: dict[str, object]) -> None:
        path = self._folder / f"result-{secrets.token_hex(8)}"
        path.with_suffix(".tmp").write_text(json.dumps(result))
        path.with_suffix(".tmp").rename(path.with_suffix(".json"))

    def collect(self) -> tuple[list[str], RowMarks]:
        """Takes over what the ranks have found. Returns each one's host, and the marks."""
        results = [json.loads(path.read_text()) for path in self._folder.glob("result-*.json")]
        if any(each["plan"] != self._plan for each in results):
            raise UsageError("a rank saw other files than this process does, at the same paths")
        done = {number: unequal for each in results for number, unequal in each["done"]}
        if not results or len(done) < self._count:
            raise UsageError(f"the ranks finished only {len(done):,} of {self._count:,} pieces")
        for number in range(self._screened):
            self._matchup.screening.note(number, done[number])
        for at, runs in (item for each in results for item in each["runs"]):
            self._checksums[at].runs.update({start: tuple(run) for start, run in runs})
        files = {
            (id(shard), start, stop): self._folder / f"marks-{number}"
            for number, (shard, start, stop) in enumerate(self._runs, self._screened)
        }
        return [each["host"] for each in results], _MarksOfRanks(self._seed, files)

    def _claims(self) -> Iterator[int]:
        for start in range(0, self._count, self._step):
            try:
                (self._folder / f"claim-{start}").mkdir()
            except FileExistsError:
                continue
            yield from range(start, min(start + self._step, self._count))


class _MarksOfRanks(RowMarks):
    def __init__(self, seed: int, files: dict[tuple[int, int, int], Path]) -> None:
        super().__init__(seed)
        self._files = files

    def of(self, shard: RowShard, start: int, stop: int) -> Array:
        if path := self._files.get((id(shard), start, stop)):
            return np.fromfile(path, "i8").reshape(stop - start, 2)
        return super().of(shard, start, stop)
