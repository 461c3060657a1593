"""Makes the grid of saving against restoring ranks."""

from typing import NamedTuple

from shardproof._core.options import MAX_RANKS
from shardproof._report.report import RankPair, Report


class Cell(NamedTuple):
    state: str  # "untested", "held", "known" or "new".
    run: str
    failed: str

    @property
    def words(self) -> str:
        return ", ".join(filter(None, [self.run, self.failed]))


def grid(report: Report) -> dict[int, list[Cell]]:
    """Returns a row for each count of saving ranks, with a cell for each of the same counts."""
    cells = {(pair.saved, pair.restored): _cell(pair) for pair in report.rank_pairs}
    most = max([report.max_ranks or 0, *(count for pair in cells for count in pair)])
    counts = range(1, min(most, MAX_RANKS) + 1)
    untested = Cell("untested", "untested", "")
    return {saved: [cells.get((saved, each), untested) for each in counts] for saved in counts}


def _cell(pair: RankPair) -> Cell:
    failed = [
        f"{count} {name}" for name, count in [("new", pair.new), ("known", pair.known)] if count
    ]
    state = "new" if pair.new else "known" if pair.known else "held"
    return Cell(
        state, f"{pair.cases} run", f"failed: {', '.join(failed)}" if failed else "all held"
    )
