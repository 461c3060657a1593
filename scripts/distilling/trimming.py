"""Cuts down the slow cases of a cover, to what no other case of it has."""

import random
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from distilling.cover import cheap_cover
from distilling.seconds import estimator
from distilling.situations import ENOUGH_KEYS, SeenCase, needed, promised
from shardproof._cases.case import Case
from shardproof._cases.steps import Plant, Restore, Start, Train
from shardproof._cases.support import unsupported
from shardproof._core.capabilities import Capabilities
from shardproof._search.agenda import forecast_for
from shardproof._search.shrinking import edits
from shardproof._search.testbed import Testbed

_SLOW = 0.8  # Of the median.
_CHEAPER = 0.96  # A smaller gain is not worth the variety that a cut takes away.


def trimmed(testbed: Testbed, seen: list[SeenCase]) -> Iterator[Case]:
    """What a case shows cannot all be foreseen, so each round leaves some cuts out, by chance."""
    cover, offers, chance = cheap_cover(seen), testbed.capabilities, random.Random(len(seen))
    counts = Counter(name for each in cover for name in needed(each))
    meets_known, usual = forecast_for(testbed).meets_known, median(x.seconds for x in cover)
    seconds = estimator(seen)
    for each in (each for each in cover if each.seconds > _SLOW * usual):
        case = each.case
        kept = {x for x in needed(each) if counts[x] == 1} & promised(case, offers, False)
        for edit in _cuts(each.case, offers):
            smaller = edits.edited(case, edit) if chance.random() < 0.8 else None
            if (
                smaller
                and not unsupported(smaller, offers)
                and seconds(smaller) < _CHEAPER * seconds(case)
            ):
                is_spoilt = meets_known(smaller) and not meets_known(case)
                if not is_spoilt and kept <= promised(smaller, offers, False):
                    case = smaller
        if case != each.case:
            yield case


def _cuts(case: Case, offers: Capabilities) -> Iterator[edits.Edit]:
    for at, (start, restore) in reversed(list(enumerate(pairwise(case.steps)))):
        is_last_of_its_job = all(isinstance(x, Start) for x in case.steps[at + 2 : at + 3])
        follows_a_job = at and isinstance(case.steps[at - 1], Restore)
        if isinstance(start, Start) and isinstance(restore, Restore):
            yield from (
                [edits.drop_steps(at, at + 2)] if is_last_of_its_job and follows_a_job else ()
            )
    yield _two_ranks_or_one
    for number, table in enumerate(case.model.tables):
        yield edits.set_fields(["model", "tables", number], dim=min(table.dim, 2))
        keys = case.keys(table.name, (Plant,))[:4] + case.keys(table.name, (Train,))
        yield edits.keep_keys(table.name, set(keys[: 3 * ENOUGH_KEYS]))
    for table in case.model.tables:
        yield _without_table(table.name)
    for name in case.model.options:
        drawn = (value for value, weight in offers.options[name].weights.items() if weight)
        yield from (edits.choose(name, value, offers) for value in drawn)
    yield edits.set_fields(["model"], optimizer="adagrad")


def _without_table(name: str) -> edits.Edit:
    def edit(fields: edits.Fields) -> None:
        edits.keep_tables([x["name"] for x in fields["model"]["tables"] if x["name"] != name])(
            fields
        )

    return edit


def _two_ranks_or_one(fields: edits.Fields) -> None:
    """A job with the first one's rank count still has that, and the others still reshard."""
    first = fields["steps"][0]["ranks"]
    for step in fields["steps"]:
        if step["do"] == "start":
            step["ranks"] = 2 if (step["ranks"] == first) == (first > 1) else 1
        elif step.get("interrupt"):
            step["interrupt"]["rank"] = min(1, step["interrupt"]["rank"])
