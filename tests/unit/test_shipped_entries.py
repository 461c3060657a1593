"""A shipped entry excuses its own bug's damage, and no other loss in the same kind of case."""

import numpy as np
import pytest

from shardproof._cases.case import Table
from shardproof._check.difference import Difference
from shardproof._check.restores import judge_restores, restore_differences
from shardproof._check.training import differences_in_training
from shardproof._core.registry import all_systems
from shardproof._core.shipped import LEDGER_FOLDER
from shardproof._ledger.catalogue import Catalogue
from shardproof._ledger.ledger import load_ledger
from shardproof._play.history import Began, DamagedBytes, Ended, Play, Restored, Saved
from shardproof._play.location import CheckpointFacts, Location
from shardproof._rank.arrays import table_shard
from shardproof._state.snapshot import Snapshot
from shardproof._state.state import Part
from shardproof.steps import Restore, Save, Start, Train
from support import make_case

LEDGER = {x.id: x for x in load_ledger([LEDGER_FOLDER])}
ELASTICDL_SHARDS = [f"a-b/version-12/variables-{rank}-of-2.ckpt" for rank in (0, 1)]


def excuses(entry, case, difference):
    system = all_systems()[entry.case.system]
    versions = {system.package: entry.releases[0]}
    return bool(
        Catalogue([entry], system, system.capabilities, [versions], {}).known(case, difference)
    )


@pytest.mark.parametrize(
    ("harm", "kind"), [("swap", "silent-damage"), ("substitute", "missing-rows")]
)
def test_a_swap_with_an_empty_file_is_damage_and_an_equal_substitute_is_not(harm, kind):
    past = CheckpointFacts(path="a", save_path="write", earlier_saves=0, damage=harm, file="keys")
    setting = Location(step="restore", saved_ranks=1, restored_ranks=1, past=past)
    restore = Restored(setting, state([1]), state([]), [], [], [])
    restore.damaged = DamagedBytes(b"keys", b"keys", frozenset())
    ((_, differences),) = judge_restores(Play([restore]))
    assert [each.kind for each in differences] == [kind]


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
    entry = LEDGER["elasticdl-validity-counts-files"]
    setting = Location(step="restore", saved_ranks=2, restored_ranks=2, leftovers=True)
    earlier_saves = [state([0]), state([0], row_0=5)]
    restore = Restored(setting, state([0, 2, 4], [1, 3]), restored, [], [], earlier_saves)
    ((_, differences),) = judge_restores(Play([restore]))
    assert [excuses(entry, entry.case, each) for each in differences] == [is_known]


@pytest.mark.parametrize(
    ("restored", "is_known"),
    [
        (state(range(1024), [-1, -2]), True),
        (state(range(1023), [-1, -2]), False),
        (state(range(1499), [-1, -2]), False),
        (state(range(1024), [-1]), False),
        (state(range(1024), [-1, -2], row_0=7), False),
    ],
    ids=["whole blocks", "a row less", "one row lost", "a row of another shard", "a wrong value"],
)
def test_a_killed_overwrite_accounts_only_for_a_shard_that_ends_at_a_block(restored, is_known):
    entry = LEDGER["tfra-overwrite-is-not-atomic"]
    past = CheckpointFacts(
        path="a",
        save_path="write",
        earlier_saves=1,
        overwrites=True,
        interrupted=True,
        fault="kill",
    )
    setting = Location(step="restore", saved_ranks=2, restored_ranks=2, past=past)
    restore = Restored(setting, state(range(1500), [-1, -2]), restored, [], [], [])
    ((_, differences),) = judge_restores(Play([restore]))
    assert differences
    assert all(excuses(entry, entry.case, each) for each in differences) == is_known


@pytest.mark.parametrize(
    ("values", "after_fault", "is_known"),
    [
        ([2, 3, 4, 5], True, True),
        ([2, 3, 4, 5], False, False),
        ([1, 0, 2, 3, 4, 5], True, False),
        ([0, 1, 2, 3, 4], True, False),
    ],
    ids=["a shift", "no fault before", "two rows swapped", "one row lost"],
)
def test_an_unfinished_save_accounts_for_keys_and_values_out_of_step(values, after_fault, is_known):
    def holding(rows):
        shard = table_shard("a", None, range(len(rows)), np.float32(rows)[:, None] + 1)
        return Snapshot.gather([{"tables": [shard], "replicas": []}])

    entry = LEDGER["tfra-stale-shards"]
    past = CheckpointFacts(path="a", save_path="write", earlier_saves=0, after_fault=after_fault)
    setting = Location(step="restore", saved_ranks=1, restored_ranks=1, leftovers=True, past=past)
    restore = Restored(setting, holding(range(6)), holding(values), [], [], [])
    ((_, differences),) = judge_restores(Play([restore]))
    assert {excuses(entry, entry.case, each) for each in differences} == {is_known}


@pytest.mark.parametrize(
    ("restored", "after_fault", "is_known"),
    [
        (state(range(0, 12, 2), []), True, True),
        (state(range(0, 12, 2), []), False, False),
        (state(range(0, 12, 2), range(1, 11, 2)), True, False),
    ],
    ids=["an empty shard", "no fault before", "one row lost"],
)
def test_an_unfinished_save_at_another_rank_count_accounts_only_for_whole_shards(
    restored, after_fault, is_known
):
    entry = LEDGER["tfra-stale-shards"]
    past = CheckpointFacts(
        path="a", save_path="write", earlier_saves=0, overwrites=True, after_fault=after_fault
    )
    setting = Location(step="restore", saved_ranks=3, restored_ranks=2, leftovers=True, past=past)
    unfinished, saved = (state(*(range(x, 12, ranks) for x in range(ranks))) for ranks in (2, 3))
    restore = Restored(setting, saved, restored, [], [], [unfinished])
    ((_, differences),) = judge_restores(Play([restore]))
    assert [excuses(entry, entry.case, each) for each in differences] == [is_known]


@pytest.mark.parametrize(
    ("restored", "changes", "is_known"),
    [
        (state([], []), {}, True),
        (state([], [-1, -2]), {"save_path": "tfra-saver"}, True),
        (state(range(1024), [-1, -2]), {}, True),
        (state(range(1499), [-1, -2]), {}, False),
        (state(range(1500), [], row_0=7), {}, False),
        (state([], []), {"latest": True}, False),
        (state([], []), {"acknowledged": True}, False),
        (state([], []), {"interrupted": False}, False),
        (state([], []), {"save_path": "checkpoint"}, False),
    ],
    ids=[
        *("no shard", "no shard of rank 0", "whole blocks", "one row lost", "a wrong value"),
        *("the latest", "a save that returned", "an earlier save", "another save path"),
    ],
)
def test_an_unfinished_saver_accounts_only_for_what_it_had_yet_to_write(
    restored, changes, is_known
):
    entry = LEDGER["tfra-unfinished-save-loses-tables"]
    events = {"save_path": "hvd-saver", "interrupted": True, "fault": "kill"} | changes
    past = CheckpointFacts(path="a", earlier_saves=0, **events)
    setting = Location(step="restore", saved_ranks=2, restored_ranks=2, past=past)
    restore = Restored(setting, state(range(1500), [-1, -2]), restored, [], [], [])
    ((_, differences),) = judge_restores(Play([restore]))
    assert differences
    assert all(excuses(entry, entry.case, each) for each in differences) == is_known


@pytest.mark.parametrize(
    ("file", "after_fault", "leftovers", "is_known"),
    [
        ("a_mht_1of3_rank0_size1-keys", True, True, True),
        ("a_mht_1of3_rank0_size1-keys", False, True, False),
        ("a_mht_1of3_rank0_size1-keys", True, False, False),
        ("a-keys", True, True, False),
    ],
    ids=["half an old shard", "no fault before", "no old shards", "no shard's name"],
)
def test_one_rank_may_miss_a_file_of_keys_only_among_damaged_leftovers(
    file, after_fault, leftovers, is_known
):
    entry = LEDGER["tfra-stale-shards"]
    past = CheckpointFacts(path="a", save_path="write", earlier_saves=0, after_fault=after_fault)
    setting = Location(
        step="restore", saved_ranks=2, restored_ranks=1, leftovers=leftovers, past=past
    )
    error = f"NotFoundError: {file} not found"
    crash = Difference(kind="crash", setting=setting, problem="", error=error)
    assert excuses(entry, entry.case, crash) == is_known


def slot_state(slot, rows):
    """`table_shard` takes only integers as keys, and these may be strings."""
    shard = table_shard("a", slot, [], np.float32(list(rows.values()))) | {"keys": list(rows)}
    return Snapshot.gather([{"tables": [shard], "replicas": []}])


@pytest.mark.parametrize(
    ("name", "slot", "rows", "is_known"),
    [
        ("tfra-restrict-policy-not-saved", "restrict-policy", {0: 1, 1: 2, 2: 3}, True),
        ("tfra-restrict-policy-not-saved", "restrict-policy", {0: 1, 1: 2}, False),
        ("tfra-restrict-policy-not-saved", "restrict-policy", {0: 1, 1: 2, 2: 7}, False),
        ("tfra-restrict-policy-not-saved", "momentum", {0: 1, 1: 2, 2: 3}, False),
        ("tfra-bare-variable-loses-slots", "momentum", {0: 1, 1: 2, 2: 3}, True),
        ("tfra-bare-variable-loses-slots", None, {0: 1, 1: 2, 2: 3}, False),
    ],
    ids=["a policy", "one newer row", "a wrong value", "another slot", "a slot", "the table"],
)
def test_a_slot_that_is_not_saved_keeps_just_the_rows_of_the_live_job(name, slot, rows, is_known):
    entry = LEDGER[name]
    past = CheckpointFacts(path="a", save_path="checkpoint", earlier_saves=0, live=True)
    setting = Location(step="restore", saved_ranks=1, restored_ranks=1, past=past)
    saved, live = slot_state(slot, {0: 1}), slot_state(slot, {0: 1, 1: 2, 2: 3})
    restore = Restored(setting, saved, slot_state(slot, rows), [], [], [live], live)
    ((_, differences),) = judge_restores(Play([restore]))
    assert [excuses(entry, entry.case, each) for each in differences] == [is_known]


@pytest.mark.parametrize(
    ("rows", "is_known"),
    [
        ({"short": 1, "z" * 23: 2}, True),
        ({"short": 1, "z" * 22: 2}, False),
        ({"short": 7}, False),
        ({}, False),
    ],
    ids=["other garbage", "a short stray key", "a wrong value", "a short key lost"],
)
def test_a_long_key_may_come_back_as_other_garbage_after_damage(rows, is_known):
    entry = LEDGER["tfra-long-string-keys"]
    tables = [Table(name="a", key_dtype="string", dim=1)]
    case = make_case(system="tfra", keys={"a": ["short", "x" * 23]}, tables=tables)
    saved = slot_state(None, {"short": 1, "x" * 23: 2})
    past = CheckpointFacts(path="a", save_path="checkpoint", earlier_saves=0)
    whole = Location(step="restore", saved_ranks=1, restored_ranks=1, past=past)
    damaged = whole.noting(damage="duplicate", file="index")
    restores = [
        Restored(whole, saved, slot_state(None, {"short": 1, "y" * 23: 2}), [], [], []),
        Restored(damaged, saved, slot_state(None, rows), [], [], [], undamaged=[0]),
    ]
    _, (_, differences) = judge_restores(Play(restores))
    assert [(x.kind, excuses(entry, case, x)) for x in differences] == [("silent-damage", is_known)]


@pytest.mark.parametrize(("row", "is_known"), [([1, 1], True), ([7, 7], False)])
def test_a_flipped_key_may_hold_the_first_column_of_a_row_that_was_set_aside(row, is_known):
    def table(key, values):
        shard = table_shard("a", None, [key], np.float32([values]))
        return Snapshot.gather([{"tables": [shard], "replicas": []}])

    entry, saved = LEDGER["tfra-tables-have-no-checksum"], table(4, [1, 2])
    past = CheckpointFacts(path="a", save_path="write", earlier_saves=0)
    whole = Location(step="restore", saved_ranks=1, restored_ranks=1, past=past)
    flipped = whole.noting(damage="flip", file="keys")
    files = DamagedBytes(np.int64(4).tobytes(), np.int64(5).tobytes(), frozenset())
    restores = [
        Restored(whole, saved, table(4, [1, 1]), [], [], []),
        Restored(flipped, saved, table(5, row), [], [], [], undamaged=[0], damaged=files),
    ]
    _, (_, differences) = judge_restores(Play(restores))
    case = make_case(system="tfra", keys={"a": [4]})
    assert [excuses(entry, case, each) for each in differences] == [is_known]


@pytest.mark.parametrize(
    ("first_ranks", "held_twice", "is_known"), [(2, 3, True), (3, 3, False), (2, 6, False)]
)
def test_a_resharding_is_blamed_for_the_slots_of_removed_keys(first_ranks, held_twice, is_known):
    def job(table, slot):
        def shard(name, keys):
            return table_shard("a", name, keys, np.ones((len(keys), 1), "float32"))

        ranks = zip(table, slot, strict=True)
        tables = ([shard(None, own), shard("m", slots)] for own, slots in ranks)
        return Snapshot.gather([{"tables": each, "replicas": []} for each in tables])

    def setting(ranks):
        return Location(step="restore", saved_ranks=ranks, restored_ranks=3)

    first = job([[]] * first_ranks, [[], [3], []][:first_ranks])
    trained = job([[held_twice], [], []], [[held_twice], [held_twice], []])
    restores = [
        Restored(setting(first_ranks), first, job([[], [], []], [[], [3], []]), [], [], []),
        Restored(setting(3), trained, trained, [], [0], []),
    ]
    entry = LEDGER["tfra-no-saver-cannot-reshard"]
    found = [each for _, differences in judge_restores(Play(restores)) for each in differences]
    assert [excuses(entry, entry.case, each) for each in found] == [is_known]


@pytest.mark.parametrize(
    ("structure", "names", "is_known"),
    [
        ("flat", ["a", "a.b"], True),
        ("nested", ["a/m", "a"], True),
        ("flat", ["a", "a/m"], False),
        ("nested", ["a", "a.b"], False),
        ("flat", ["a.b", "a.c"], False),
        ("flat", ["a", "b.c"], False),
    ],
)
def test_orbax_is_excused_only_for_names_that_collide(structure, names, is_known):
    options = {"store": "folders", "structure": structure}
    case = make_case(system="orbax", keys={name: [1] for name in names}, options=options)
    setting = Location(step="restore", saved_ranks=1)
    crash = Difference(kind="crash", setting=setting, problem="", error="AssertionError")
    assert excuses(LEDGER["orbax-nested-names-cannot-load"], case, crash) == is_known


@pytest.mark.parametrize(
    ("name", "own_files"),
    [
        ("tfra-redis-saves-share-dump", ["dumps/a{0}.rdb", "dumps/a{0}.rdb.2026-01-31-12:00:00"]),
        ("tfra-hyphen-stops-pruning", ["a-b/a_mht_1of1-keys", "a-b/a_mht_1of1-values"]),
        ("elasticdl-prunes-only-its-own", ELASTICDL_SHARDS),
        ("elasticdl-validity-counts-files", ELASTICDL_SHARDS),
    ],
)
def test_a_known_leak_excuses_no_other_file(name, own_files):
    events = {"earlier_job": True, "rewound": True}
    past = CheckpointFacts(path="a-b/ckpt", save_path="manager", earlier_saves=2, **events)
    setting = Location(step="prune", saved_ranks=1, leftovers=True, past=past)

    def is_known(*files):
        leak = Difference(kind="leaked-files", setting=setting, problem="", log="\n".join(files))
        return excuses(LEDGER[name], LEDGER[name].case, leak)

    assert is_known(own_files[0])
    assert is_known(*own_files)
    assert not is_known("a-b/ckpt-1.index")
    assert not is_known(*own_files, "a-b/ckpt-1.index")


@pytest.mark.parametrize("system", ["tfra", "tfra-horovod"])
@pytest.mark.parametrize("saver", ["file-system", "none"])
def test_a_bug_of_the_file_system_saver_excuses_no_table_without_one(system, saver):
    options = {"store": "redis", "saver": saver}
    case = make_case(system=system, keys={"ids[0]": [1]}, options=options)
    setting, part = Location(step="restore", saved_ranks=2), Part("table", "ids[0]")
    lost = Difference(kind="missing-rows", setting=setting, problem="", part=part, count=1, total=1)
    assert excuses(LEDGER["tfra-brackets-in-name"], case, lost) == (saver == "file-system")


@pytest.mark.parametrize(
    ("compression", "holds", "is_known"),
    [("none", "flipped-bit", True), ("none", "zeros", False), ("zstd", "zeros", True)],
)
def test_a_flip_changes_one_bit_of_an_uncompressed_orbax_chunk(compression, holds, is_known):
    case = make_case(system="orbax", options={"compression": compression})
    past = CheckpointFacts(
        path="a", save_path="manager", earlier_saves=0, damage="flip", file="data"
    )
    setting = Location(step="restore", saved_ranks=1, past=past)
    harm = {"part": Part("table", "user"), "count": 1, "parts_hit": 1, "holds": [holds]}
    damage = Difference(kind="silent-damage", setting=setting, problem="", **harm)
    assert excuses(LEDGER["orbax-chunks-have-no-checksum"], case, damage) == is_known


@pytest.mark.parametrize(
    ("last_line", "is_known"),
    [
        ("munmap_chunk(): invalid pointer", True),
        ("double free or corruption (!prev)", True),
        ("F tensor_shape.cc:45] Check failed: NDIMS == dims() (2 vs. 1)", False),
    ],
)
def test_an_overrun_buffer_excuses_only_an_abort_of_the_allocator(last_line, is_known):
    entry = LEDGER["tfra-redis-ranks-overrun-export"]
    setting = Location(step="restore", saved_ranks=3, restored_ranks=3)
    log = f"{last_line}\nFatal Python error: Aborted"
    crash = Difference(kind="crash", setting=setting, problem="", error="Aborted", log=log)
    assert excuses(entry, entry.case, crash) == is_known


@pytest.mark.parametrize(
    ("function", "is_known"),
    [("tfra_redis_table_export", True), ("tfra_redis_table_import", False)],
)
def test_an_overrun_buffer_excuses_a_fatal_signal_only_in_the_export(function, is_known):
    entry = LEDGER["tfra-redis-ranks-overrun-export"]
    setting = Location(step="restore", saved_ranks=3, restored_ranks=3)
    log = f'Current thread 0x1 (most recent call first):\n  File "<string>", line 1 in {function}\n'
    crash = Difference(kind="crash", setting=setting, problem="", error="Bus error", log=log)
    assert excuses(entry, entry.case, crash) == is_known


def with_slot(slot, changed=(), blank=()):
    """Keys 0 to 2 of a table and of its slot. `changed` has pairs of a slot or None, and a key."""

    def shard(name):
        values = [
            [0 if name and key in blank else 1 + ((name, key) in changed)] for key in range(3)
        ]
        return table_shard("a", name, [0, 1, 2], np.float32(values))

    return Snapshot.gather([{"tables": [shard(None), shard(slot)], "replicas": []}])


def is_divergence_known(name, saved, resumed, slots="before", options=None, **table):
    """The restore is exact. Key 0 is trained before it, key 1 after it, and key 2 never."""
    entry = LEDGER[name]
    first = entry.case.model.tables[0].model_copy(update={"name": "a", **table})
    chosen = {"tables": [first], "options": entry.case.model.options | (options or {})}
    steps = [Start(ranks=2), Train(keys={"a": [0]}), Save()]
    steps += [Start(ranks=2), Restore(slots=slots), Train(keys={"a": [1]})]
    case = entry.case.model_copy(
        update={"model": entry.case.model.model_copy(update=chosen), "steps": steps}
    )
    setting = Location(step="restore", saved_ranks=2, restored_ranks=2, slots=slots)
    restores = [Restored(setting, saved, saved, [], [], [])]
    play = Play([Began(case), Saved(setting, saved, saved), *restores, Ended(resumed)])
    found = differences_in_training(play, restore_differences(play), lambda _: Play([Ended(saved)]))
    assert found
    return all(excuses(entry, case, each) for each in found)


@pytest.mark.parametrize(("key", "is_known"), [(0, True), (1, True), (2, False)])
def test_a_rounded_product_moves_only_rows_that_were_trained(key, is_known):
    states = with_slot("exp_avg"), with_slot("exp_avg", {(None, key)})
    name = "torch-nadam-product-is-rounded"
    assert is_divergence_known(name, *states, dtype="bfloat16") == is_known


@pytest.mark.parametrize(("key", "is_known"), [(1, True), (0, False)])
def test_a_lost_slot_moves_only_the_row_of_its_own_key(key, is_known):
    states = with_slot("m"), with_slot("m", {("m", 1), (None, key)})
    assert is_divergence_known("tf-ps-late-new-slots-lost", *states, slots="after") == is_known


@pytest.mark.parametrize(("key", "is_known"), [(1, True), (0, False)])
def test_lost_pending_ids_move_only_rows_that_were_not_admitted(key, is_known):
    states = (with_slot("momentum1", changed, blank={1}) for changed in ((), {(None, key)}))
    name, options = "torchrec-zch-loses-pending-ids", {"zch_size": "roomy"}
    assert is_divergence_known(name, *states, options=options) == is_known


@pytest.mark.parametrize(("key", "is_known"), [(1, True), (0, False)])
def test_late_slots_that_are_lost_move_only_rows_that_the_next_step_trains(key, is_known):
    states = with_slot("m"), with_slot("m", {("m", key), (None, key)})
    name = "tfra-bare-variable-loses-slots"
    assert is_divergence_known(name, *states, slots="after") == is_known


@pytest.mark.parametrize(
    ("rows", "ranks", "is_known"), [(1, 2, True), (4, 3, True), (5, 3, False), (2, 2, False)]
)
def test_a_sharded_tensor_is_excused_only_if_a_rank_has_no_row(rows, ranks, is_known):
    entry = LEDGER["torch-empty-sharded-tensor-cannot-load"]
    tables = [Table(name="a", dim=1, rows=rows)]
    model = {"tables": tables, "options": {"tensors": "sharded"}}
    case = make_case([1, ranks], {"a": [0]}, system="torch", **model)
    error = "RuntimeError: Missing key in checkpoint state_dict: optimizer.param_groups."
    setting = Location(step="restore", saved_ranks=1, restored_ranks=ranks)
    crash = Difference(kind="crash", setting=setting, problem=error, error=error)
    assert excuses(entry, case, crash) == is_known
