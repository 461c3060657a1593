"""The fixed cases of a user's own model, and the known bugs that its findings name."""

from functools import partial

import pytest

from shardproof._cases.strategies.fixed_cases import usual_lives
from shardproof._cases.strategies.space import Space
from shardproof._check.difference import Difference
from shardproof._core.registry import all_systems
from shardproof._core.shipped import LEDGER_FOLDER
from shardproof._ledger.catalogue import Catalogue
from shardproof._ledger.hints import Hints, advice_for
from shardproof._ledger.ledger import load_ledger
from shardproof._play.location import Location
from shardproof._state.state import Part
from simulation.trials import OFFERS, SYSTEM, judge
from support import make_case

OWN = SYSTEM.with_model(SYSTEM, "shop:build")


def likely_causes(bugs=(), after_restore=lambda *_: None, **options):
    """The simulation saves with these options, and the hints are not told of them."""
    case = make_case([2, 1], system=SYSTEM.name, options=options)
    new, known, _ = judge(case, set(bugs), after_restore)
    catalogue = Catalogue([], OWN, OWN.capabilities, [{"tfra": "0.8.1"}], {})
    facts_of = partial(catalogue.facts, make_case([2, 1], optimizer="own"))
    hints = Hints(load_ledger([LEDGER_FOLDER]), all_systems()[SYSTEM.name], "0.8.1")
    assert new or known
    return [entry.id for entry in hints.likely_causes(new + known, facts_of)]


def test_lost_slots_of_other_ranks_are_told_from_lost_tables():
    nested = likely_causes(["loses-nested-slots"], handing="compiled")
    assert nested == ["tfra-nested-optimizer-loses-slots"]
    weights = likely_causes(["loses-ranks-of-weights"], save_path="weights-callback")
    assert weights[0] == "tfra-weights-callback-loses-ranks"
    assert "tfra-nested-optimizer-loses-slots" not in weights


def lose_every_row(store, _):
    for shard in store.shards:
        for rows in shard.values():
            rows.clear()


def lose_a_weight(store, _):
    store.dense["weight"] += 1


def test_no_cause_is_named_for_damage_that_only_a_server_or_nothing_explains():
    assert likely_causes(after_restore=lose_every_row) == []
    assert likely_causes(["loses-nested-slots"], lose_a_weight, handing="compiled") == []


@pytest.mark.parametrize(("bugs", "is_met"), [(set(), False), ({"shares-table-folders"}, True)])
def test_the_fixed_cases_meet_stale_shards_in_a_routine_that_saves_over_one_name(bugs, is_met):
    offers = OFFERS.restricted_to({"save_path": ("write",)})
    resized, long = usual_lives(Space(SYSTEM.name, offers, "round-trip", 4))
    assert (resized.rank_counts, long.rank_counts) == ([2, 1, 2], [2, 2, 2])
    assert sum(step.do == "save" for step in long.steps) > 10
    new, known, _ = judge(resized, bugs, lambda *_: None)
    assert (new, bool(known)) == ([], is_met)


@pytest.mark.parametrize(
    ("role", "name", "is_of_the_scheduler"),
    [
        ("counter", "scheduler.last_epoch", True),
        ("hyperparameter", "scheduler.gamma", True),
        ("weight", "noise_scheduler.proj.weight", False),
        ("counter", "noise_scheduler.proj.weight.step", False),
    ],
)
def test_the_name_of_a_weight_does_not_make_it_the_schedulers(role, name, is_of_the_scheduler):
    setting = Location(step="restore", saved_ranks=1, restored_ranks=1)
    lost = Difference(kind="changed-bits", setting=setting, part=Part(role, name), problem="")
    assert ("scheduler" in advice_for(lost, []).workaround) == is_of_the_scheduler
