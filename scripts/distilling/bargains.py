"""Draws cases that promise, for few seconds, what the best cover so far lacks or pays much for.

A promise is read from the case alone. Only what the case shows when it is played counts.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from distilling.cover import cheap_cover, prices
from distilling.seconds import estimator
from distilling.situations import SeenCase, promised
from shardproof._cases.case import Case
from shardproof._cases.strategies.drawing import draw_case
from shardproof._cases.strategies.space import Space
from shardproof._search.agenda import forecast_for
from shardproof._search.testbed import Testbed

_DRAWS_FOR_EACH_SHARE = 80
_MOST_CASES = 30  # After so many, the prices are out of date.
_PRICE_OF_THE_UNSEEN = 2  # Seconds.
_FORMS = ("", ", as saved", ", resharded", ", in usual files")


def bargains(testbed: Testbed, seen: list[SeenCase]) -> Iterator[Case]:
    meets_known, seconds = forecast_for(testbed).meets_known, estimator(seen)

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
