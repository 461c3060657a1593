"""One trial: a drawn case and drawn known bugs, judged without and then with one extra fault.

The strategies, the player, the checks and the ledger are the shipped ones.
"""

import copy
import random
import tempfile
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from shardproof._assertions.examination import Examination
from shardproof._cases.strategies.drawing import draw_case
from shardproof._cases.strategies.space import Space
from shardproof._config.suites import shipped_suite
from shardproof._core.registry import all_systems
from shardproof._core.shipped import LEDGER_FOLDER
from shardproof._ledger.catalogue import Catalogue
from shardproof._ledger.ledger import load_ledger
from shardproof._play import interrupt
from shardproof._play.cluster import CaseCluster
from simulation.checkpoints import BUGS
from simulation.launcher import GeneratorStepper, Launcher

SYSTEM = all_systems()["tfra-horovod"]
SIMULATED = {"files": ("disk",), "store": ("memory",)}
OFFERS = SYSTEM.capabilities.in_releases(["0.8.1"]).restricted_to(SIMULATED)
SUITES = ("round-trip", "resume", "chain", "history", "damage", "interruption")
FAULTS = ("lost row", "extra row", "flipped bit", "zero row", "swapped rows", "lost shard", "dense")


class Trial(NamedTuple):
    false_alarms: list[str]
    fault: str
    struck: bool  # The fault changed what a restore gave.
    seen: bool
    on_known_damage: bool  # It struck a table or slot that a known bug had harmed in that restore.
    mimics_a_known_bug: bool = False  # It lost a shard, where a harmed or unfinished save may.


def strike(store, fault, chance):
    """Returns the part that it chose."""
    if fault == "dense":
        store.dense[chance.choice(list(store.dense)) if store.is_for_training else "weight"] += 1
        return None
    parts = store.parts if store.has_slots else [x for x in store.parts if not x[1]]
    rank, part = chance.randrange(store.ranks), chance.choice(parts)
    rows = store.shards[rank][part]
    keys = chance.sample(list(rows), min(2, len(rows)))
    if fault == "extra row":
        rows[store.ranks * chance.getrandbits(24) + rank] = chance.randbytes(store.width(part[0]))
    elif fault == "lost shard":
        rows.clear()
    elif keys and fault == "lost row":
        del rows[keys[0]]
    elif keys and fault == "flipped bit":
        rows[keys[0]] = bytes([rows[keys[0]][0] ^ 1]) + rows[keys[0]][1:]
    elif keys and fault == "zero row":
        rows[keys[0]] = bytes(len(rows[keys[0]]))
    elif keys:
        rows[keys[0]], rows[keys[-1]] = rows[keys[-1]], rows[keys[0]]
    return part


def try_case(suite, seed):
    chance = random.Random(f"{suite} {seed}")
    case = draw_case(
        shipped_suite(suite).cases, Space(SYSTEM.name, OFFERS, suite, 4), f"{suite} {seed}"
    )
    bugs = {bug for bug in BUGS if chance.random() < 0.6}
    salts = []
    new, known, cluster = judge(case, bugs, lambda _, salt: salts.append(salt))
    fault, restores = chance.choice(FAULTS), cluster.history.plays[0].restores
    if not restores:
        return Trial([each.title for each in new], fault, False, False, False)
    # The fault strikes one restore alone, so no other can give it away.
    number, calls, hit = chance.randrange(len(restores)), [], {}

    def after_restore(store, salt):
        calls.append(salt)
        if (len(calls) - 1) % len(restores) == number:  # A check may play the case again.
            before = copy.deepcopy((store.shards, store.dense))
            hit["part"] = strike(store, fault, random.Random(seed))
            hit["struck"] = before != (store.shards, store.dense)

    seen, *_ = judge(case, bugs, after_restore)
    # After damage, what was wrong with whole files is reported there, and only there.
    moments = {restores[x].actual.moments[0] for x in [number, *restores[number].undamaged]}
    harmed = {x.part[1:] for x in known if x.part and x.evidence.moment in moments}
    past = restores[number].setting.past
    # Another prefix's tables, a damaged file and an unfinished save can each empty a shard.
    can_empty = past and (past.overtaken or past.damage or past.interrupted)
    mimics = fault == "lost shard" and bool(can_empty)
    alarms = [each.title for each in new]
    return Trial(alarms, fault, hit["struck"], bool(seen), hit["part"] in harmed, mimics)


def judge(case, bugs, after_restore):
    is_known = partial(catalogue_of(sorted({x for bug in bugs for x in BUGS[bug]})).known, case)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(interrupt, "SaveStepper", GeneratorStepper),
    ):
        cluster = CaseCluster(
            [Launcher(Path(folder), bugs, after_restore)], OFFERS, Path(folder), plain=True
        )
        found = Examination(cluster, is_known).perform(shipped_suite(case.suite).body, case)
    return [x for x in found if not is_known(x)], [x for x in found if is_known(x)], cluster


def catalogue_of(names):
    ledger = [_shipped_ledger()[name] for name in names]
    return Catalogue(ledger, SYSTEM, OFFERS, [{"tfra": "0.8.1"}], {})


@cache
def _shipped_ledger():
    return {entry.id: entry for entry in load_ledger([LEDGER_FOLDER])}
