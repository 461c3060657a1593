"""Refuses an adapter or model with which a failed restore would go unseen."""

from shardproof._cases.strategies.fixed_cases import simplest_round_trip
from shardproof._check.snapshots import differences_between
from shardproof._config.suites import plainest_suite
from shardproof._core.capabilities import System
from shardproof._core.errors import UsageError
from shardproof._play.history import Unrestored
from shardproof._search.both_sides import examine_sides
from shardproof._search.events import Emit, News, Outstanding
from shardproof._search.outcome import Outcome
from shardproof._search.testbed import Testbed

_MUST_DIFFER = ("table", "slot", "weight", "counter")


def check_own_code(testbed: Testbed, emit: Emit) -> Outcome:
    """One round trip shows that the user's code can fail, and how much memory it needs."""
    system, suite = testbed.settings.system, plainest_suite()
    case = simplest_round_trip(testbed.space(suite))
    emit(News(f"Checking {system.name} on its simplest case: {case.summary()}"))
    outcome = examine_sides(testbed, suite, case, testbed.first_cluster())
    if any(x.saves and x.failures and not x.of(Unrestored) for x in outcome.cluster.history.plays):
        # A job that cannot even be listed until it has restored will not pass on nothing.
        outcome = examine_sides(testbed, suite, case, testbed.cluster(suite, plain=False))
    if outcome.undecided:
        raise UsageError(f"{system.name} fails its self-check: {outcome.undecided}")
    for play in outcome.cluster.history.plays:
        for job in play.of(Unrestored):
            _require_it_can_fail(system, job)
    if left_out := testbed.fit_to_memory():
        emit(Outstanding("rank counts", left_out))
    return outcome


def _require_it_can_fail(system: System, job: Unrestored) -> None:
    """Just before a job restores, every kind of its state must differ from what was saved."""
    differing = {each.part for each in differences_between(job.saved, job.held, job.setting)}
    for part, contents in job.saved.parts.items():
        rows = {copies[0].value for copies in contents.copies.values()}
        is_salted = part.role != "weight" or "float" in contents.dtype
        if part.role in _MUST_DIFFER and is_salted and part not in differing:
            problem = f"{part} is as it was saved, in a job that restored nothing"
            hint = "build must start each job from other values, by its salt"
        elif part.role == "table" and len(rows) == 1 and "float" in contents.dtype:
            problem, hint = f"all rows of {part} are alike", "export must list the real rows"
        else:
            continue
        raise UsageError(f"{system.name} would pass on nothing: {problem}; {hint}")
