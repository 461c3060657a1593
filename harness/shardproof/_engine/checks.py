"""The judgements that the suites share."""

from shardproof._cases.case import Case
from shardproof._engine.lab import Lab
from shardproof._engine.play import Restored, Trace
from shardproof._errors import Undecided
from shardproof._state.compare import compare, compare_lookups
from shardproof._state.difference import Difference, Setting

_LAZY_ROLES = ("slot", "dense-slot")


def require(condition: object, need: str) -> None:
    """Refuse a case that would pass on nothing, or on which a correct system would fail."""
    if not condition:
        raise Undecided(f"the case does not fit its suite: {need}")


def restore_differences(trace: Trace) -> list[Difference]:
    """How a restore differs from its save, in what is stored and in what the layer reads.

    Only the first restore that differs counts, since later jobs inherit its faults.
    """
    return next(filter(None, map(_restore, trace.restores)), [])


def divergence(case: Case, trace: Trace, lab: Lab, setting: Setting) -> list[Difference]:
    """How the end of the case differs from the same training with no save and no restore."""
    if trace.final is None:
        return []  # A rank failed, and the lab reports that.
    reference = lab.play(case.uninterrupted()).final
    assert reference is not None  # A failure with no checkpoint involved is undecided.
    differences = list(compare(reference, trace.final, setting))
    if differences:
        again = lab.play(case.uninterrupted()).final
        assert again is not None
        if unrepeatable := next(compare(reference, again, setting), None):
            raise Undecided(f"two uninterrupted runs disagree: {unrepeatable.title}")
    return [
        each.model_copy(update={"kind": "diverged"}) if each.kind == "changed-bits" else each
        for each in differences
    ]


def _restore(restore: Restored) -> list[Difference]:
    # An optimizer that has not stepped has no slots yet. The resume suite sees them arrive.
    lazy = _LAZY_ROLES if restore.setting.slots == "after" else ()
    differences = list(compare(restore.saved, restore.actual, restore.setting, lazy))
    for part, looked_up in restore.lookups.items():
        differences += compare_lookups(part, restore.actual.parts[part], looked_up, restore.setting)
    return differences
