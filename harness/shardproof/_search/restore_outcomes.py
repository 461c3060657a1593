"""What came of a fault, in words, whether or not it is a finding."""

from shardproof._check.restores import judge_restores
from shardproof._play.trace import Trace
from shardproof._state.difference import Location


def restore_outcomes(trace: Trace) -> list[tuple[Location, str]]:
    """Of each restore after the fault."""
    judged = zip(trace.restores, judge_restores(trace), strict=True)
    outcomes = [(restore.setting, outcome) for restore, (outcome, _) in judged]
    outcomes += [(each.difference.setting, "refused") for each in trace.refusals]
    # A restore also fails if it silently finds no checkpoint.
    outcomes += [
        (x.setting, x.kind if x.kind in ("crash", "hang") else "wrong") for x in trace.failures
    ]
    by_step = {
        setting.step_number or 0: (setting, outcome)
        for setting, outcome in outcomes
        if setting.past and (setting.past.fault or setting.past.damage)
    }
    return [by_step[number] for number in sorted(by_step)]
