"""Training on after a restore equals a run that never stopped.

This sees state that no snapshot lists, and slots that are restored only at the first step.
"""

from collections.abc import Callable

import pytest
from hypothesis import strategies as st

from shardproof._cases.case import Case
from shardproof._cases.steps import Restore, Start, Train
from shardproof._checks.restores import TRAINING, divergence, require, restore_differences, rows_of
from shardproof._runner.cluster import Cluster
from shardproof._runner.trace import Trace
from shardproof._state.difference import Difference, Location
from shardproof._state.snapshot import Rows
from shardproof._strategies.plans import Space, filling, plans, probes, restores, training


@st.composite
def cases(draw: st.DrawFn, space: Space) -> Case:
    plan = draw(plans(space, jobs=2))
    saving, restoring = plan.ranks
    restoring = saving if space.capabilities.own_tables else restoring  # Its batches are no probes.
    before = [Start(ranks=saving), *draw(filling(plan, hold_back=True)), plan.save]
    after = draw(training(plan) if saving == restoring else probes(plan))
    restore = draw(restores(plan, trains_on=True))
    return plan.case([*before, Start(ranks=restoring), restore, *after])


def check(case: Case, cluster: Cluster) -> list[Difference]:
    require(len(case.rank_counts) == 2, "it must have two jobs")
    (saving, _), (restoring, steps) = case.jobs()
    resumed = [step for step in steps if isinstance(step, Train)]
    require(resumed, "the second job must train")
    require(
        saving == restoring or all(step.is_probe for step in resumed),
        'at another rank count, each step must have the feed "first" and one key a table at most',
    )
    trace = cluster.play(case)
    differences = restore_differences(trace)
    if not trace.restores:
        cluster.comparisons.miss(TRAINING, "the restore failed")
        return differences
    setting = trace.restores[0].setting.at("resume")
    if not differences:
        diverged = divergence(case, trace, cluster, setting)
        # Later steps spread a wrong slot to every row. The first shows which were lost.
        return (diverged and after_one_step(case, trace, cluster, setting, set())) or diverged
    if not all(map(cluster.is_known, differences)):  # Diverging would be the same news twice.
        cluster.comparisons.miss(TRAINING, "the restore was wrong")
    elif not all(map(is_of_slots, differences)):
        cluster.comparisons.miss(TRAINING, "a known finding changed what every step depends on")
    elif trace.failures:
        cluster.comparisons.miss(TRAINING, "a rank failed")
    else:
        # A wrong slot changes no gradient of the next step, so the other keys must still agree.
        differences += after_one_step(case, trace, cluster, setting, rows_of(differences))
    return differences


def is_of_slots(difference: Difference) -> bool:
    role = difference.part and difference.part.role
    return role == "dense-slot" or (role == "slot" and bool(difference.keys))


def after_one_step(
    case: Case, trace: Trace, cluster: Cluster, setting: Location, leaving_out: Rows
) -> list[Difference]:
    restore = next(at for at, step in enumerate(case.steps) if isinstance(step, Restore))
    end = next(at for at, step in enumerate(case.steps) if at > restore and isinstance(step, Train))
    shorter = case.model_copy(update={"steps": case.steps[: end + 1]})
    if shorter != case:
        trace = cluster.play(shorter, counts=False)
    elif not leaving_out:
        return []  # It has been compared already.
    return divergence(shorter, trace, cluster, setting, leaving_out)


@pytest.mark.shardproof_suite("resume", cases, check)
def test_resume(shardproof_search: Callable[[], None]) -> None:
    shardproof_search()
