"""Chooses the crash states on which the job is started."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from shardproof._resume.crashes.recording import RecordedSave, Recording
from shardproof._resume.crashes.states import (
    CrashState,
    StateToTry,
    after_a_kill,
    after_a_power_cut,
    even_sample,
)
from shardproof._resume.crashes.tried import TriedState

IsLog = Callable[[str], bool]
SavesToTry = Sequence[tuple[Recording, RecordedSave]]


class Candidate(NamedTuple):
    recording: Recording
    save: RecordedSave
    state: CrashState
    is_telling: bool = True


def of_kills(saves: SavesToTry, is_log: IsLog) -> list[Candidate]:
    return list(_of_crashes(saves, after_a_kill, is_log))


def of_power_cuts(
    saves: SavesToTry, is_log: IsLog, killed: Sequence[TriedState]
) -> list[Candidate]:
    """Leaves out the points at which a mere kill is too much.

    While the job passes over the new save, its files' data is lost all at once, and not one by one.
    """
    verdicts = {(id(x.save), x.state.point): x.verdict for x in killed if not x.state.cut}
    older = {id(save): {x.node for x in own.operations[: save.places.start]} for own, save in saves}
    found = []
    for candidate in _of_crashes(saves, after_a_power_cut, is_log):
        recording, save, state, is_telling = candidate
        operations, point = recording.operations, state.point
        while point > save.places.start and operations[point - 1].kind == "sync":
            point -= 1
        verdict = verdicts.get((id(save), point), "new")
        lost = operations[(state.lost or state.blank)[0]]
        is_new_data = lost.kind != "name" and lost.node not in older[id(save)]
        if verdict == "new" or (verdict == "old" and (is_telling or not is_new_data)):
            found.append(candidate)
    return found


def of_trials(trials: Sequence[Recording], is_log: IsLog, most: int) -> list[Candidate]:
    """Returns what each trial leaves. Of two, it also returns up to `most` states on the way.

    The kill may come inside the save that the notice prompts. And what a late writer has saved may
    be replaced by the next save.
    """
    on_notice, found = [each for each in trials if each.has_saved_on_notice][:1], []
    for trial in trials:
        places, states = range(trial.struck_at, len(trial.operations)), []
        if trial in on_notice or trial.fault.kind == "late":
            states = [
                x.state for x in after_a_kill(trial.operations, places, is_log) if x.is_telling
            ]
        states = [*even_sample(states[:-1], most), CrashState(places.stop)]
        found += [Candidate(trial, trial.saves[-1], each) for each in states]
    return found


def sample_of(candidates: Sequence[Candidate], most: int, seed: int) -> list[Candidate]:
    """Returns them in their order. The telling ones come first into the sample."""
    places = even_sample([at for at, x in enumerate(candidates) if x.is_telling], most, seed)
    others = [at for at, x in enumerate(candidates) if not x.is_telling]
    places += even_sample(others, most - len(places), seed)
    return [candidates[at] for at in sorted(places)]


def _of_crashes(
    saves: SavesToTry, crash: Callable[..., Iterator[StateToTry]], is_log: IsLog
) -> Iterator[Candidate]:
    for recording, save in saves:
        for state, is_telling in crash(recording.operations, save.places, is_log):
            # The finer states are tried in the ranks' own order, and not again with one held.
            if is_telling or recording.fault.kind == "none":
                yield Candidate(recording, save, state, is_telling)
