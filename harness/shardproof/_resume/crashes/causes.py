"""Groups the crash states that fail by their cause. Each cause is one finding."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from shardproof._resume.command import CommandRun
from shardproof._resume.crashes.faults import FullDisk
from shardproof._resume.crashes.recording import Recording
from shardproof._resume.crashes.tried import TriedState

_OF_A_KILL = {
    "cannot-start": "save-not-atomic",
    "nothing": "save-loses-work",
    "older": "save-loses-work",
    "mixed": "save-mixes-states",
}
_OF_A_FAULT = {
    "terminate": "preemption-breaks-save",
    "disk-full": "full-disk-ignored",
    "late": "async-save-not-copied",
}


@dataclass(eq=False)
class CrashCause:
    name: str
    states: list[TriedState]
    run: CommandRun  # The one that shows it.

    @property
    def example(self) -> TriedState:
        """A state that has an earlier save to lose shows the most."""
        return max(self.states, key=lambda each: (bool(each.old), not each.state.cut))


def causes_of(tried: Sequence[TriedState], rehearsal: Recording) -> list[CrashCause]:
    """`rehearsal` is a trial that no fault has struck."""
    groups: defaultdict[str, list[TriedState]] = defaultdict(list)
    of_kills = {
        _OF_A_KILL.get(x.verdict) for x in tried if not (x.recording.origin or x.state.words)
    }
    for each in tried:
        if cause := _cause_of(each, of_kills, rehearsal):
            groups[cause].append(each)
    return [CrashCause(name, own, own[0].outcome.run) for name, own in groups.items()]


def fails_after_leftovers(tried: TriedState, run: CommandRun) -> CrashCause:
    return CrashCause("cannot-save-again", [tried], run)


def _cause_of(tried: TriedState, of_kills: set[str | None], rehearsal: Recording) -> str | None:
    recording, state = tried.recording, tried.state
    if tried.is_sound:
        is_silent = tried.verdict == "old" and hides_a_full_disk(recording, rehearsal)
        return "full-disk-ignored" if is_silent else None
    if not recording.origin:
        return "save-not-durable" if state.words else _OF_A_KILL[tried.verdict]
    is_last = state.point == len(recording.operations)
    has_own_cause = (recording.fault.kind == "disk-full" and recording.has_carried_on) or (
        recording.has_saved_on_notice and is_last and tried.verdict == "mixed"
    )
    # A job that simply dies of a fault leaves what a kill does, and that has been reported.
    if not has_own_cause and _OF_A_KILL[tried.verdict] in of_kills:
        return None
    return _OF_A_FAULT.get(recording.fault.kind, _OF_A_KILL[tried.verdict])


def hides_a_full_disk(trial: Recording, rehearsal: Recording) -> bool:
    """Tells whether the job goes on, and prints or logs no word that it would not use anyway."""
    is_lasting = isinstance(trial.fault, FullDisk) and not trial.fault.is_brief
    usual = rehearsal.vocabulary | (trial.origin.vocabulary if trial.origin else set())
    return is_lasting and trial.has_carried_on and trial.vocabulary <= usual
