"""Draws cases that promise, for few seconds, what the best cover so far lacks or pays much for.

A promise is read from the case alone. Only what the case shows when it is played counts.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from distilling.cover import cheap_cover, prices
from distilling.situations import SeenCase, promised
from shardproof._cases.case import Case
from shardproof._cases.steps import Save, Train
from shardproof._cases.strategies.drawing import draw_case
from shardproof._cases.strategies.novelty import cost
from shardproof._cases.strategies.space import Space
from shardproof._search.agenda import forecast_for
from shardproof._search.testbed import Testbed

_DRAWS_FOR_EACH_SHARE = 80
_MOST_CASES = 30  # After so many, the prices are out of date.
_PRICE_OF_THE_UNSEEN = 2  # Seconds.
_FORMS = ("", ", as saved", ", resharded", ", in usual files")


def bargains(testbed: Testbed, seen: list[SeenCase]) -> Iterator[Case]:
    meets_known, seconds = forecast_for(testbed).meets_known, _estimator(seen)

    def promise(case: Case) -> set[str]:
        return promised(case, testbed.capabilities, meets_known(case))

    price = prices(cheap_cover(seen))
    tries = Counter(name for each in seen for name in promise(each.case))

    def price_of(name: str) -> float:
        """What has been promised often, and never shown, may be impossible."""
        return price.get(name, _PRICE_OF_THE_UNSEEN / (1 + tries[name]) ** 2)

    offers = [(x, promise(x), seconds(x)) for x in _candidates(testbed, price_of, len(seen))]
    for _ in range(_MOST_CASES):
        case, names, paid = max(offers, key=lambda x: sum(map(price_of, x[1])) / x[2])
        if sum(map(price_of, names)) < paid:
            return
        yield case
        price |= dict.fromkeys(names, 0)


def _candidates(testbed: Testbed, price_of: Callable[[str], float], seed: int) -> Iterator[Case]:
    for suite in filter(testbed.settings.is_timed, testbed.settings.suites.values()):
        usual = testbed.space(suite)
        spaces = [usual, evenly(usual), *[_by_price(usual, price_of)] * 2]
        for number in range(int(_DRAWS_FOR_EACH_SHARE * suite.share)):
            yield draw_case(suite.cases, spaces[number % len(spaces)], f"{seed} {number}")


def evenly(space: Space) -> Space:
    """Draws rare values as often as usual ones, so that one case can stand for several."""
    return _by_price(space, lambda _: 0)


def _by_price(space: Space, price_of: Callable[[str], float]) -> Space:
    offers = space.capabilities
    conditions = {f"loader {name}": x.when for name, x in offers.loaders.items()}
    conditions |= {f"{k} {x}": v.when for k, v in offers.options.items() for x in v.weights}

    def weight(name: str, value: object) -> int:
        """A value is also worth as much as the dearest choice that needs it."""
        needing = (choice for choice, when in conditions.items() if value in when.get(name, ()))
        worth = max(sum(price_of(x + y) for y in _FORMS) for x in [f"{name} {value}", *needing])
        return 1 + int(2 * worth)

    options = {
        name: replace(
            option,
            weights={x: usual and weight(name, x) for x, usual in option.weights.items()},
            is_everyday=True,
        )
        for name, option in offers.options.items()
    }
    return replace(space, capabilities=replace(offers, options=options))


def _estimator(seen: list[SeenCase]) -> Callable[[Case], float]:
    """Fits the logarithm of the seconds, by ridge regression."""
    names = sorted({name for each in seen for name in _features(each.case)})

    def row(case: Case) -> list[float]:
        features = _features(case)
        return [features.get(name, 0) for name in names]

    rows, logs = np.array([row(x.case) for x in seen]), np.log([x.seconds for x in seen])
    factors = np.linalg.solve(rows.T @ rows + np.eye(len(names)), rows.T @ logs)
    return lambda case: math.exp(factors @ row(case))


def _features(case: Case) -> dict[str, float]:
    model = case.model
    sizes = {
        "jobs": cost(case),
        "tables": len(model.tables),
        "cells": sum(table.dim for table in model.tables),
        "keys": 100 + sum(len(case.keys(table.name)) for table in model.tables),
        "saves": sum(isinstance(step, Save) for step in case.steps),
        "steps": 1 + sum(isinstance(step, Train) for step in case.steps),
    }
    choices = [case.suite, model.optimizer, *map(str, model.options.items())]
    choices += [x.save_path for x in case.steps if isinstance(x, Save) and x.save_path]
    return {name: math.log(size) for name, size in sizes.items()} | dict.fromkeys(choices, 1)
