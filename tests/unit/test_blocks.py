import numpy as np

from shardproof.adapter import whole_rows, widened

ROWS = np.arange(8, dtype="u1").reshape(2, 4)


def listed(*blocks_by_rank):
    """What each rank lists. The first pass only collects what they would send each other."""
    sent = {}

    class Peers:
        def __init__(self, rank):
            self.rank = rank

        def gather(self, value):
            sent[self.rank] = value
            return list(sent.values())

    for _ in range(2):
        ranks = enumerate(blocks_by_rank)
        shards = [whole_rows(Peers(rank), "a", None, "uint8", own) for rank, own in ranks]
    return [(shard["keys"], list(shard["rows"])) for shard in shards]


def test_columns_are_joined_on_the_rank_that_holds_the_first():
    assert listed([(0, 2, ROWS[:, 2:])], [(0, 0, ROWS[:, :2])]) == [([], []), ([0, 1], [*range(8)])]


def test_a_copy_is_listed_only_where_it_differs():
    other = ROWS.copy()
    other[1, 3] = 9
    assert listed([(0, 0, ROWS)], [(0, 0, other)]) == [([0, 1], [*range(8)]), ([1], [4, 5, 6, 9])]


def test_widening_keeps_values_and_signs_but_not_nan_payloads():
    halves = np.array([0x8000, 0x0001, 0x7C01, 0xFE55], "u2").view("f2")
    assert widened(halves).tobytes() == np.array([-0.0, 2.0**-24, np.nan, np.nan]).tobytes()
