"""Prefers cases that bring together choices which no earlier case has.

Most faults need one or two particular choices, so covering pairs finds them sooner than chance.
"""

from collections.abc import Iterable, Iterator
from itertools import combinations, pairwise

from shardproof._cases.case import Case
from shardproof._cases.steps import Restore, Save
from shardproof._core.capabilities import Capabilities

Pair = tuple[str, str]

# An option's rare values are its slow ones. They are drawn as often as they are, and no more.
_COMMON_SHARE = 1 / 8
_JOB_OVERHEAD = 2  # Starting a job costs about as much as two of its ranks.


class Novelty:
    def __init__(self, capabilities: Capabilities) -> None:
        self.covered: set[Pair] = set()
        self._capabilities = capabilities

    def choose(self, candidates: Iterable[Case]) -> Case:
        """The one with the most new pairs for its cost."""
        new = [(case, self._pairs(case) - self.covered) for case in candidates]
        case, pairs = max(new, key=lambda each: len(each[1]) / cost(each[0]))
        self.covered |= pairs
        return case

    def _pairs(self, case: Case) -> set[Pair]:
        choices = {*self._options(case), *_tables(case), *_events(case)}
        return set(combinations(sorted(choices), 2))

    def _options(self, case: Case) -> Iterator[str]:
        yield case.model.optimizer
        for name, value in case.model.options.items():
            weights = self._capabilities.options[name].weights
            if weights[value] >= _COMMON_SHARE * sum(weights.values()):
                yield f"{name} {value}"


def cost(case: Case) -> int:
    """An estimate, where a measurement would make a seed's cases differ from run to run."""
    return sum(_JOB_OVERHEAD + ranks for ranks in case.rank_counts)


def _tables(case: Case) -> Iterator[str]:
    for table in case.model.tables:
        yield f"dtypes {table.key_dtype} {table.dtype}"
        yield f"name {table.name}"
        yield f"dim {table.dim.bit_length()}"
        yield f"keys {len(case.keys(table.name)).bit_length()}"


def _events(case: Case) -> Iterator[str]:
    yield from (f"ranks {pair}" for pair in pairwise(case.rank_counts[:3]))
    saves = [(at, step) for at, step in enumerate(case.steps) if isinstance(step, Save)]
    # What a save does to an earlier one's files depends on what happened between the two.
    for (start, old), (end, new) in pairwise(saves):
        for between in case.steps[start + 1 : end]:
            yield f"{between.do}, then same prefix {old.to == new.to} {new.keep is None}"
    for before, step in pairwise(case.steps):
        if isinstance(step, Save):
            plan = step.interrupt
            yield f"save {step.save_path} {step.keep} {plan and (plan.fault, plan.rank > 0)}"
        elif isinstance(step, Restore):
            yield f"restore {step.slots} {before.do == 'start'}"
