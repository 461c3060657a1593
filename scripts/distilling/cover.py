"""Chooses the few cheap cases that between them have every situation of a long search."""

from distilling.situations import SeenCase, needed, welcome


def cheap_cover(seen: list[SeenCase]) -> list[SeenCase]:
    """Returns them in the order of what each adds for its seconds."""
    return _by_gain_for_each_second(_without_spares(_by_gain_for_each_second(seen)))


def prices(cover: list[SeenCase]) -> dict[str, float]:
    """Shares out each case's seconds among the situations that it is the first to have."""
    price: dict[str, float] = {}
    for each in cover:
        new = _without(needed(each), set(price))
        price |= {name: each.seconds * weight / sum(new.values()) for name, weight in new.items()}
    return price


def _by_gain_for_each_second(seen: list[SeenCase]) -> list[SeenCase]:
    """Takes the best case again and again, until none adds a situation that is needed."""
    left = [(each, needed(each), welcome(each)) for each in seen]
    chosen = []
    while left := [each for each in left if each[1]]:
        best = max(left, key=lambda x: (sum(x[1].values()) + sum(x[2].values())) / x[0].seconds)
        chosen.append(best[0])
        had = best[1].keys() | best[2].keys()
        left = [(case, _without(a, had), _without(b, had)) for case, a, b in left]
    return chosen


def _without(situations: dict[str, float], had: set[str]) -> dict[str, float]:
    return {name: weight for name, weight in situations.items() if name not in had}


def _without_spares(chosen: list[SeenCase]) -> list[SeenCase]:
    """Later cases may between them have all that an earlier one was chosen for."""
    kept = {id(each): needed(each).keys() for each in chosen}
    for each in sorted(chosen, key=lambda each: -each.seconds):
        if set(kept[id(each)]) <= set().union(*(v for k, v in kept.items() if k != id(each))):
            del kept[id(each)]
    return [each for each in chosen if id(each) in kept]
