"""A round trip holds at the size of a real table, where buffers wrap and counts grow past limits.

The ranks make and digest the rows. Only buckets whose digests differ are compared row by row.
"""

from collections.abc import Callable

import pytest
from hypothesis import strategies as st

from shardproof._cases.case import Case, Model, Table
from shardproof._cases.steps import Fill, Restore, Save, Start
from shardproof._checks.restores import restore_differences
from shardproof._runner.cluster import Cluster
from shardproof._state.difference import Difference
from shardproof._strategies.plans import Space


def cases(space: Space) -> st.SearchStrategy[Case]:
    """It takes minutes, so there is just the one, with the system's simplest options."""
    slots = space.capabilities.optimizers
    optimizer = "adam" if "adam" in slots else max(slots, key=slots.__getitem__)
    table = Table(name="user", dim=16, dtype=space.capabilities.row_dtypes["int64"][0])
    saving, restoring = (Start(ranks=min(count, space.max_ranks)) for count in (2, 3))
    return st.just(
        Case(
            system=space.system,
            suite=space.suite,
            model=Model(tables=[table], optimizer=optimizer),
            steps=[saving, Fill(rows=space.rows), Save(), restoring, Restore()],
        )
    )


def check(case: Case, cluster: Cluster) -> list[Difference]:
    return [
        each.model_copy(update={"problem": f"{each.problem}, of those fetched"})
        if each.part and each.part.is_sharded
        else each
        for each in restore_differences(cluster.play(case))
    ]


@pytest.mark.shardproof_suite("scale", cases, check)
def test_scale(shardproof_search: Callable[[], None]) -> None:
    shardproof_search()
