"""How a search spends its time."""

from collections import Counter
from itertools import count, islice, repeat

from shardproof._cases.steps import Remove, Save
from shardproof._cases.strategies.drawing import draw_case
from shardproof._cases.strategies.novelty import Novelty, cost
from shardproof._cases.strategies.space import Space
from shardproof._config.suites import shipped_suite
from shardproof._core.registry import all_systems
from shardproof._search.mix import Source, Stream, in_turns
from support import make_case


def test_streams_share_every_stretch_by_cost_and_get_what_they_are_owed():
    cheap, dear = make_case(ranks=[1, 1]), make_case(ranks=[4, 4])

    def streams():
        return [Stream(repeat(cheap), share=1, owed=2), Stream(repeat(dear), share=1, owed=1)]

    costs = Counter(map(cost, islice(in_turns(streams(), lambda: True, cost), 9)))
    assert costs == {6: 6, 12: 3}
    assert sorted(map(cost, in_turns(streams(), lambda: False, cost))) == [6, 6, 12]


def test_chosen_cases_cover_more_pairs_than_plain_draws():
    capabilities = all_systems()["tfra-horovod"].capabilities
    space = Space("tfra-horovod", capabilities, "round-trip", 4)
    suite = shipped_suite("round-trip")

    def pairs(drawn):
        novelty = Novelty(capabilities)
        spent = 0
        while spent < 500:
            spent += cost(novelty.choose([next(drawn)]))
        return len(novelty.covered)

    chosen = pairs(Source(space, suite, 1, Novelty(capabilities)).at_random(None).cases)
    assert chosen > 1.1 * pairs(draw_case(suite.cases, space, str(seed)) for seed in count())


def test_each_save_path_gets_a_history_that_saves_again_in_one_place():
    capabilities = all_systems()["tfra-horovod"].capabilities
    suite = shipped_suite("history")
    source = Source(
        Space("tfra-horovod", capabilities, "history", 4), suite, 1, Novelty(capabilities)
    )
    places = []
    for case in source.opening_histories().cases:
        ranks, steps = next(iter(case.jobs()))
        saves = [x for x in steps if isinstance(x, Save) and not x.to.startswith("export")]
        exports = sum(isinstance(x, Save) for x in steps) - len(saves)
        (place,) = {(save.to, save.save_path, save.keep) for save in saves}
        places.append((*place, len(saves), exports))
        assert (ranks, type(steps[-2])) == (3, Remove)
    to = "checkpoints/ckpt"
    assert places == [
        (to, "checkpoint", None, 3, 1),
        (to, "write", None, 3, 0),
        (to, "manager", 2, 11, 0),
    ]


def test_an_opening_case_has_every_kind_of_lookalike_name():
    capabilities = all_systems()["tfra-horovod"].capabilities
    suite = shipped_suite("round-trip")
    source = Source(
        Space("tfra-horovod", capabilities, "round-trip", 2), suite, 1, Novelty(capabilities)
    )
    names = [{table.name for table in case.model.tables} for case in source.opening().cases]
    lookalikes = {"user", "user_1", "user2", "user-v2", "user/m", "old_user", "USER"}
    assert any(each > lookalikes for each in names)
