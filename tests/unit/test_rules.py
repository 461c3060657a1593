"""Each general rule explains its own harm, and not the same harm with one more fault planted."""

import json

import numpy as np
import pytest

from shardproof._check.restores import judge_restores
from shardproof._core import json_files
from shardproof._core.errors import UsageError
from shardproof._core.registry import all_systems
from shardproof._core.shipped import LEDGER_FOLDER
from shardproof._ledger.catalogue import Catalogue
from shardproof._ledger.ledger import LedgerEntry, load_ledger, read_entry
from shardproof._ledger.rules import RULES
from shardproof._play.history import DamagedBytes, DamagedSave, Play, Restored
from shardproof._play.location import CheckpointFacts, Location
from shardproof._rank.arrays import table_shard
from shardproof._state.snapshot import Snapshot
from shardproof.system import FileLayout
from support import TOY_ENTRY, make_case

SYSTEM = all_systems()["tfra-horovod"]
CASE = make_case(system=SYSTEM.name, keys={"user": [1], "item": [1]})
SHIPPED = {entry.id: entry for entry in load_ledger([LEDGER_FOLDER])}


def rows(keys, version):
    return {key: [version + key / 7, -version - key / 11] for key in keys}


SAVED, OLDER, LIVE = rows(range(1, 9), 100), rows(range(1, 7), 200), rows(range(1, 5), 300)
NEWER = rows([9, 11], 300)
ITEM = rows([21, 22], 400)
EVEN, ODD = ({k: v for k, v in SAVED.items() if k % 2 == rank} for rank in (0, 1))
OLDER_ODD = {k: v for k, v in OLDER.items() if k % 2}
STRAY = [0.123, 0.456]


def state(user, item=ITEM):
    """Rank 0 has the even keys, and rank 1 the odd ones."""

    def shard(name, table, rank):
        keys = [key for key in table if key % 2 == rank]
        return table_shard(name, None, keys, np.float32([table[k] for k in keys]).reshape(-1, 2))

    tables = ([shard("user", user, rank), shard("item", item, rank)] for rank in (0, 1))
    return Snapshot.gather([{"tables": each, "replicas": []} for each in tables])


def without(table, key):
    return {k: v for k, v in table.items() if k != key}


def values(table):
    return np.float32(list(table.values())).tobytes()


def keys(table):
    return np.int64(list(table)).tobytes()


def flipped(table, key):
    return table | {key: [-table[key][0], table[key][1]]}


def restore(user, item=ITEM, past=None, **fields):
    past = CheckpointFacts(path="a", save_path="write", earlier_saves=1, **past or {})
    setting = Location(step="restore", saved_ranks=2, restored_ranks=2, past=past)
    others = [state(OLDER), *([fields["before"]] if past.live else [])]
    return Restored(setting, state(SAVED), state(user, item), [], [], others, **fields)


def live(user, before=LIVE):
    return restore(user, past={"live": True}, before=state(before))


def cut(user):
    return restore(user, layout=FileLayout(keys_a_block=2))


def damaged(how, file, before, after):
    contents = DamagedBytes(before, after, frozenset())
    past = {"damage": how, "file": file}
    return lambda user, item=ITEM: restore(user, item, past, damaged=contents)


FLIP = damaged("flip", "values", values(ODD), values(flipped(ODD, 3)))
SWAP = damaged("swap", "values", values(ODD) + values(EVEN), values(EVEN) + values(ODD))
SWAPPED = dict(zip([*ODD, *EVEN], [*EVEN.values(), *ODD.values()], strict=True))
SUBSTITUTE = damaged("substitute", "values", values(ODD), values(OLDER_ODD))
OTHER_KEYS = damaged("substitute", "keys", keys(ODD), keys(OLDER_ODD))
REMOVAL = damaged("remove-shard", "keys", keys(ODD) + values(ODD), b"")

# For each rule: restores that it explains, and restores like them that it must not.
TRIALS = {
    "lost-part": ([restore({})], [restore({1: SAVED[1]}), restore({9: STRAY})]),
    "lost-shards": ([restore(EVEN)], [restore(without(EVEN, 2)), restore(EVEN | {2: STRAY})]),
    "unwritten-shards": (
        [restore(EVEN, written=[keys(EVEN) + values(EVEN)])],
        [restore(EVEN, written=[keys(ODD) + values(ODD)]), restore(without(SAVED, 1))],
    ),
    "left-as-it-was": (
        [live(LIVE)],
        [live(without(LIVE, 1)), live(LIVE | {1: STRAY}), live(LIVE | {1: OLDER[1]})],
    ),
    "newer-rows-kept": (
        [live(SAVED | NEWER, NEWER)],
        [live(SAVED | NEWER | {9: STRAY}, NEWER), live(SAVED | without(NEWER, 9), NEWER)],
    ),
    "rows-of-another-save": (
        [restore(OLDER), restore(SAVED | {1: OLDER[1]}), restore(without(SAVED, 7))],
        [restore(without(OLDER, 1)), restore(OLDER | {1: STRAY}), restore(OLDER | {1: OLDER[3]})],
    ),
    "shards-of-another-save": (
        [restore(OLDER), restore(EVEN | OLDER_ODD)],
        [restore(EVEN | without(OLDER_ODD, 1)), restore(OLDER | {1: STRAY})],
    ),
    "cut-shard": (
        [cut(EVEN | {1: SAVED[1], 3: SAVED[3]})],
        [cut(EVEN | {1: SAVED[1]}), cut(EVEN | {1: SAVED[1], 3: STRAY})],
    ),
    "no-checksum": (
        [FLIP(flipped(SAVED, 3)), SWAP(SWAPPED), SUBSTITUTE(SAVED | OLDER_ODD)],
        [
            restore(flipped(SAVED, 3)),
            FLIP(flipped(SAVED, 5)),
            FLIP(flipped(flipped(SAVED, 3), 5)),
            SWAP(SWAPPED | {1: STRAY}),
            SWAP(without(SWAPPED, 1)),
            SUBSTITUTE(SAVED | OLDER_ODD | {7: STRAY}),
        ],
    ),
    "misread-part": (
        [FLIP(dict.fromkeys(SAVED, (0, 0))), FLIP(SWAPPED), FLIP(SAVED | {1: STRAY})],
        [
            FLIP(SWAPPED, ITEM | {21: STRAY}),
            FLIP(SAVED | {1: [0, 0]}),
            FLIP(SAVED | {1: SAVED[2], 2: SAVED[1]}),
            FLIP(OLDER),
            SWAP(SWAPPED),
        ],
    ),
    "rows-of-damaged-file": (
        [REMOVAL(EVEN)],
        [REMOVAL(without(EVEN, 2)), REMOVAL(EVEN, without(ITEM, 21)), restore(EVEN)],
    ),
    "misplaced-file": (
        [SWAP(SWAPPED), OTHER_KEYS(without(SAVED, 7))],
        [SWAP(SWAPPED | {1: STRAY}), OTHER_KEYS(without(SAVED, 7), {}), FLIP(SWAPPED)],
    ),
}
# These need training, so test_shipped_entries.py tries them through the entries that name them.
OF_TRAINING = {"lost-late-slots", "trained-rows-drift"}


def entry_with(*symptoms):
    fields = {"systems": [SYSTEM.name], "releases": ["0.8.1"], "symptoms": list(symptoms)}
    return LedgerEntry.model_validate(TOY_ENTRY | fields | {"trigger": {"saved_ranks": 2}})


def is_known(restored, *entries):
    catalogue = Catalogue(entries, SYSTEM, SYSTEM.capabilities, [{"tfra": "0.8.1"}], {})
    ((_, differences),) = judge_restores(Play([restored]))
    assert differences
    return all(catalogue.known(CASE, each) for each in differences)


@pytest.mark.parametrize("rule", sorted(RULES.keys() - OF_TRAINING))
def test_a_rule_explains_its_harm_and_no_planted_fault(rule):
    entry, (explained, planted) = entry_with({"rule": rule}), TRIALS[rule]
    assert [is_known(each, entry) for each in explained] == [True for _ in explained]
    assert [is_known(each, entry) for each in planted] == [False for _ in planted]


def test_each_rule_serves_a_shipped_entry():
    named = [each.get("rule", []) for entry in SHIPPED.values() for each in entry.symptoms]
    assert {x for each in named for x in ([each] if isinstance(each, str) else each)} == set(RULES)


@pytest.mark.parametrize(("key", "is_explained"), [(3, True), (5, False)])
def test_damage_to_an_older_save_is_known_only_with_the_bug_that_reads_it(key, is_explained):
    contents = DamagedBytes(values(OLDER_ODD), values(flipped(OLDER_ODD, 3)), frozenset())
    old = DamagedSave(state(OLDER), "flip", "values", None, contents, [values(OLDER_ODD)])
    restored = restore(SAVED | flipped(OLDER_ODD, key), old_damage=old)
    unchecked, stale = (entry_with({"rule": x}) for x in ("no-checksum", "shards-of-another-save"))
    assert is_known(restored, unchecked, stale) == is_explained
    assert not is_known(restored, unchecked)
    assert not is_known(restored, stale)


@pytest.mark.parametrize(("damage", "is_explained"), [(OTHER_KEYS, True), (SUBSTITUTE, False)])
def test_in_tfra_only_a_wrong_file_of_keys_can_lose_a_row(damage, is_explained):
    entry = SHIPPED["tfra-tables-have-no-checksum"]
    assert is_known(damage(without(SAVED, 7)), entry) == is_explained


@pytest.mark.parametrize(
    ("conditions", "is_explained"),
    [
        ({"part": ["table", "weight"]}, True),
        ({"part": ["slot", "weight"]}, False),
        ({"holds": {"matches": "^flipped"}, "rows_hit": {"max": 5}}, True),
        ({"any": [{"lowest_rank": 0}, {"name": "user"}]}, True),
        ({"any": [{"lowest_rank": 0}, {"name": "user", "rows": "all"}]}, False),
    ],
)
def test_a_symptoms_own_conditions_only_narrow_its_rule(conditions, is_explained):
    entry = entry_with({"rule": " No-Checksum", **conditions})
    assert is_known(FLIP(flipped(SAVED, 3)), entry) == is_explained
    assert not is_known(FLIP(flipped(flipped(SAVED, 3), 5)), entry)


@pytest.mark.parametrize(
    ("symptom", "cause"),
    [
        ({"rule": "lost-rows"}, "unknown rule 'lost-rows'; choose from lost-part"),
        ({"rule": []}, "the name of a rule"),
        ({"rule": None}, "the name of a rule"),
        ({"rule": "lost-part", "kind": "crash"}, "contradicts its rule"),
        ({"rule": "misread-part", "parts_hit": {"min": 2}}, "contradicts its rule"),
        ({"kind": "crash", "any": []}, "a list of sets of conditions"),
        ({"kind": "crash", "any": [{}]}, "none of them may be empty"),
        ({"kind": "crash", "any": [{"rule": "lost-part"}]}, "cannot be inside"),
        ({"kind": "crash", "any": [{"kind": "hang"}]}, "both inside"),
        ({"kind": "crash", "any": [{"stale": "yes"}]}, "stale is true or false"),
        ({"kind": "crash", "any": [{"optimizer": "adan"}]}, "unknown optimizer"),
        ({"any": [{"kind": "crash"}, {"step": "save"}]}, 'must name its "kind"'),
    ],
)
def test_a_malformed_rule_or_alternative_is_refused(tmp_path, symptom, cause):
    fields = TOY_ENTRY | {"systems": ["tfra"], "symptoms": [symptom]}
    (tmp_path / "entry.json").write_text(json.dumps(fields))
    with pytest.raises(UsageError, match=cause):
        load_ledger([tmp_path])


def test_a_copy_of_a_shipped_entry_is_written_as_it_was_read(tmp_path):
    for name, entry in SHIPPED.items():
        json_files.write(copy := tmp_path / f"{name}.json", entry)
        own, original = (json.loads(x.read_text()) for x in (copy, LEDGER_FOLDER / copy.name))
        assert own["symptoms"] == original["symptoms"]
        assert read_entry(copy).forms == entry.forms
