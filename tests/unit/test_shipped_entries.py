"""A shipped entry excuses its own bug's damage, and no other loss in the same kind of case."""

import numpy as np
import pytest

from shardproof._checks.restores import judge_restores
from shardproof._core.registry import all_systems
from shardproof._core.shipped import LEDGER_FOLDER
from shardproof._findings.catalogue import Catalogue
from shardproof._findings.ledger import load_ledger
from shardproof._runner.trace import Restored, Trace
from shardproof._state.difference import Location
from shardproof._state.snapshot import Snapshot
from shardproof._worker.arrays import table_shard

LEDGER = {x.id: x for x in load_ledger([LEDGER_FOLDER])}


def state(*keys_of_ranks, row_0=1):
    shards = [
        table_shard("a", None, keys, np.float32([[row_0 if key == 0 else 1] for key in keys]))
        for keys in keys_of_ranks
    ]
    return Snapshot.gather([{"tables": [each], "replicas": []} for each in shards])


@pytest.mark.parametrize(
    ("restored", "is_known"),
    [
        (state([0], [1, 3]), True),
        (state([0, 2], [1, 3]), False),
        (state([0, 2, 4], [1, 3], row_0=5), True),
        (state([0, 2, 4], [1, 3], row_0=7), False),
    ],
    ids=["the earlier save's shard", "one row lost", "an earlier value", "a value never saved"],
)
def test_leftover_elasticdl_shards_account_only_for_what_they_hold(restored, is_known):
    entry, system = LEDGER["elasticdl-validity-counts-files"], all_systems()["elasticdl"]
    versions = {system.package: entry.releases[0]}
    catalogue = Catalogue([entry], system, system.capabilities, [versions], {})
    setting = Location(step="restore", saved_ranks=2, restored_ranks=2, leftovers=True)
    earlier_saves = [state([0]), state([0], row_0=5)]
    restore = Restored(setting, state([0, 2, 4], [1, 3]), restored, [], [], earlier_saves)
    ((_, differences),) = judge_restores(Trace(restores=[restore]))
    assert [bool(catalogue.known(entry.case, each)) for each in differences] == [is_known]


@pytest.mark.parametrize("entry", LEDGER.values(), ids=list(LEDGER))
def test_an_entry_says_why_it_is_a_bug_or_not(entry):
    assert entry.basis
    assert entry.source.startswith("https://")
    assert entry.upstream or entry.searched
    assert entry.intended == (entry.category == "intended")
    assert bool(entry.function and entry.workaround) == (entry.category == "bug")
