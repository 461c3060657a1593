"""These strategies draw the steps of a planned job."""

from typing import Literal

from hypothesis import strategies as st

from shardproof._cases.steps import Key, Restore, Save, Start, Step, Train
from shardproof._cases.strategies.plans import Plan
from shardproof._cases.strategies.quantities import rank_counts
from shardproof._cases.support import loaders_for


@st.composite
def filling(draw: st.DrawFn, plan: Plan, hold_back: bool = False) -> list[Step]:
    """Draws the steps that fill the plan's tables, after which a job is able to save.

    They plant rows of awkward bit patterns, and train the other keys one to three times. With
    `hold_back`, a quarter of those keys stay new, for later training.
    """
    keys = {
        name: pool[: len(pool) - len(pool) // 4] if hold_back else pool
        for name, pool in plan.keys.items()
    }
    steps: list[Step] = [Train(keys=keys, feed=draw(feeds()))]
    steps += [draw(_train_steps(keys)) for _ in range(draw(st.integers(0, 2)))]
    # An optimizer may rewrite every row of a table of fixed size, which spoils awkward bits.
    return steps + plan.planting if plan.space.capabilities.fixed_size else plan.planting + steps


def training(plan: Plan) -> st.SearchStrategy[list[Train]]:
    """Draws one or two more training steps on the plan's keys."""
    return st.lists(_train_steps(plan.keys), min_size=1, max_size=2)


def probes(plan: Plan) -> st.SearchStrategy[list[Train]]:
    """Draws two to four training steps whose result does not depend on the rank count.

    In each, one rank feeds one key to each table.
    """
    one_key = {
        name: st.lists(st.sampled_from(pool), min_size=1, max_size=1)
        for name, pool in plan.keys.items()
        if pool
    }
    return st.lists(st.builds(Train, keys=st.fixed_dictionaries(one_key)), min_size=2, max_size=4)


def restores(plan: Plan, trains_on: bool = False) -> st.SearchStrategy[Restore]:
    """Draws a restore, with the slots built before it or, where the system allows, after it.

    Slots that are built afterwards show only in further training. So give `trains_on` if the job
    will train, and that order is drawn more often.
    """
    only_before = plan.space.capabilities.excludes({**plan.model.options, "slots": "after"})
    late = 0 if only_before else 6 if trains_on else 1
    return st.sampled_from([Restore()] * 3 + [Restore(slots="after")] * late)


@st.composite
def loads(draw: st.DrawFn, plan: Plan, save: Save, saved_ranks: int) -> list[tuple[Start, Restore]]:
    """Draws a fresh job for each loader that can read the save, in a drawn order."""
    capabilities, options = plan.space.capabilities, plan.model.options
    save_path = save.save_path or str(options.get("save_path", ""))
    jobs = []
    for name in draw(st.permutations(loaders_for(save_path, options, capabilities))):
        loader, tables = capabilities.loaders[name], None
        if loader.purpose == "warm-start":
            names = draw(st.permutations([table.name for table in plan.model.tables]))
            tables = tuple(names[: draw(st.sampled_from(range(1, max(2, len(names)))))])
        # A standalone model is laid out as it was saved.
        ranks = saved_ranks if loader.is_standalone else draw(rank_counts(plan.most_ranks))
        jobs.append((Start(ranks=ranks), Restore(of=save.label, loader=name, tables=tables)))
    return jobs


def feeds() -> st.SearchStrategy[Literal["first", "split", "all"]]:
    return st.sampled_from(["first", "split", "all"])


@st.composite
def _train_steps(draw: st.DrawFn, pools: dict[str, list[Key]]) -> Train:
    keys = {}
    for name, pool in pools.items():
        keys[name] = pool[:: -draw(st.sampled_from([1, 2, 3]))]
        keys[name] += keys[name][: draw(st.sampled_from([0, 2]))]  # Real batches repeat keys.
    return Train(keys=keys, feed=draw(feeds()))
