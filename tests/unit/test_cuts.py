"""Where the first save of an unwatched job ends, among the files that it made."""

import pytest

from shardproof._resume.by_files.cuts import MadeFile, first_cut


@pytest.mark.parametrize(
    ("names", "at"),
    [
        ("W W W", 1),
        ("base W json W json", 3),
        ("json W json W", 2),
        ("status status W status status W", 3),
        ("W json W json W final", 2),
        ("W-2 W-4 W-6 W-8", 1),
        ("s2/W0 s2/W1 s4/W0 s4/W1", 2),
        ("W-e0-s4-0.52 W-e1-s8-0.31", 1),
        ("W-1 pointer W-2 pointer", 2),
        ("W0 W1 W1 W0", 2),
        ("W-4 temp-4 pointer pointer W-8 temp-8 pointer pointer", 4),
        # These are the parts of one save, or cannot be told from that.
        ("W_0 W_1 W_2", None),
        ("W-1-of-3 W-2-of-3 W-3-of-3", None),
        ("W_1000 W_2000", None),
        # One rank is a whole save ahead of the other.
        ("W0 W0 W1 W1", None),
    ],
)
def test_the_first_cut(names, at):
    cut = first_cut([MadeFile(name, 100 if "W" in name else 1) for name in names.split()], steps=8)
    assert (cut and cut.at) == at
