"""A crash state that the job was started on, with its verdict."""

from dataclasses import dataclass

from shardproof._resume.crashes.judge import SOUND, Judge, StartOutcome, StateVerdict
from shardproof._resume.crashes.recording import RecordedSave, Recording
from shardproof._resume.crashes.states import CrashState


@dataclass(eq=False)
class TriedState:
    recording: Recording
    save: RecordedSave
    state: CrashState
    outcome: StartOutcome
    verdict: StateVerdict
    number: int = 0  # In the archive.

    @property
    def is_sound(self) -> bool:
        return self.verdict in SOUND

    @property
    def old(self) -> int:
        """The progress of the save before the one that crashed."""
        return self.recording.progress_before(self.save.places.start)


def judged(
    judge: Judge, recording: Recording, save: RecordedSave, state: CrashState, outcome: StartOutcome
) -> TriedState:
    """A power cut may undo a save that has only just returned. By the next, it must be safe."""
    old = recording.progress_before(save.places.start)
    least = old if state.words else recording.progress_before(state.point)
    return TriedState(recording, save, state, outcome, judge.verdict(outcome, least, old))
