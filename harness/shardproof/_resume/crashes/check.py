"""Gives the order of the runs for `--kill`, and sees that no shortcut decides a verdict."""

import os

from shardproof._core.progress import say
from shardproof._core.words import plural
from shardproof._resume.command import Command
from shardproof._resume.crashes import candidates
from shardproof._resume.crashes.candidates import Candidate
from shardproof._resume.crashes.causes import (
    CrashCause,
    causes_of,
    fails_after_leftovers,
    hides_a_full_disk,
)
from shardproof._resume.crashes.faults import FullDisk, HeldRank, LiveFault
from shardproof._resume.crashes.findings import report
from shardproof._resume.crashes.judge import Inconclusive, Judge, StartOutcome
from shardproof._resume.crashes.lanes import Lanes
from shardproof._resume.crashes.recorder import Unrecordable
from shardproof._resume.crashes.recording import RecordedSave, Recording
from shardproof._resume.crashes.states import (
    CrashState,
    tree_of,
)
from shardproof._resume.crashes.trials import LiveTrials
from shardproof._resume.crashes.tried import TriedState, judged
from shardproof._resume.watching.pacer import CannotWatch

_MOST_HELD_RANKS = 3
_SPARE_CANDIDATES = 4  # For each state of a sample, since many turn out to be equal.


def try_crashes(judge: Judge, lanes: Lanes) -> None:
    job = judge.job
    while True:
        try:
            _CrashCheck(judge, lanes).run()
            return
        except Unrecordable as error:
            job.results.doubt(f"the record of a save does not give its folder: {error}")
            return
        except (Inconclusive, CannotWatch) as error:
            if not lanes.drop_a_shortcut():
                job.results.doubt(
                    f"no crash state was judged: {error}", getattr(error, "run", None)
                )
                return
            say(f"Starting again, {lanes.method}, since {error}")


class _CrashCheck:
    def __init__(self, judge: Judge, lanes: Lanes) -> None:
        self._judge, self._lanes, self._plan = judge, lanes, judge.job.plan
        self._outcomes: dict[tuple[bytes, str], StartOutcome] = {}  # By folder and `{checkpoint}`.
        self._notes: list[str] = []

    def run(self) -> None:
        judge, saves = self._judge, self._record()
        origin, last = saves[0][0], saves[0][0].saves[-1]
        tried = self._try(candidates.of_kills(saves, judge.is_log), "a kill")
        if (origin, last) not in saves:  # A job may pass over it, as when it sorts "10" before "8".
            tried += self._try(
                [Candidate(origin, last, CrashState(last.places.stop))], "a later save"
            )
        if self._plan.power_cut:
            tried += self._try(candidates.of_power_cuts(saves, judge.is_log, tried), "a power cut")
        target = judge.saves_to_try(origin)[-1]
        trials = LiveTrials(judge, self._lanes, origin, target)
        tried += self._try_faults(trials)
        causes = causes_of(tried, trials.rehearsal)
        causes += self._save_over_leftovers(trials, [x for x in tried if x.save is target])
        if not causes:
            _require_success([*(recording for recording, _ in saves), trials.rehearsal])
        confirmed = [each for each in causes if self._is_confirmed(each, trials)]
        for cause in (each for each in causes if each not in confirmed):
            reason = f"the job did not do the same twice on one crash state ({cause.name})"
            if self._lanes.has_a_shortcut or not confirmed:
                raise Inconclusive(reason, cause.run)
            judge.job.results.doubt(reason, cause.run)
        report(judge, tried, confirmed, len(self._outcomes), self._notes)

    def _record(self) -> list[tuple[Recording, RecordedSave]]:
        """Returns the saves to try. With several ranks that write, each is last in one run."""
        judge, lanes = self._judge, self._lanes
        first = judge.record(lanes.first, LiveFault(), None)
        if self._depends_on_its_path(first):
            lanes.keep_to_one()
        judge.calibrate(lanes, first)
        saves = [(first, each) for each in judge.saves_to_try(first)]
        if not any(first.prunes(save) for _, save in saves):
            self._notes.append(
                f"a save that prunes, since none of the first {len(first.saves)} does"
            )
        writers = sorted({point.rank for _, point in first.points})
        held = sorted({*writers[: _MOST_HELD_RANKS - 1], writers[-1]}) if writers[1:] else []
        if held and held != writers:
            self._notes.append(f"the death of other ranks than {', '.join(map(str, held))}")
        for rank in reversed(held):
            recording = judge.record(lanes.first, HeldRank(rank), first)
            if recording.run.failure:
                done = recording.saves
                like = first.saves[min(len(done), len(first.saves) - 1)]
                recording.add_unfinished_save(done[-1].places.stop if done else 0, like)
            saves += [(recording, each) for each in judge.saves_to_try(recording)]
        return saves

    def _depends_on_its_path(self, recording: Recording) -> bool:
        """Tells whether a link, or a file that a resumed job reads, names the job's folder."""
        judge, folder = self._judge, self._lanes.first.folder
        if any(str(folder) in each.target for each in judge.archive.nodes):
            return True
        for save in recording.saves[:2]:
            tree = tree_of(judge.archive, recording.operations, CrashState(save.places.stop))
            nodes = (node for path, node in tree.paths().items() if judge.may_read(path))
            if any(tree.holds(node, os.fsencode(folder)) for node in nodes):
                return True
        return False

    def _try_faults(self, trials: LiveTrials) -> list[TriedState]:
        struck = trials.all()
        if struck and not any(each.fault.kind == "disk-full" for each in struck):
            self._notes.append("a full disk, since the job only moves finished files in")
        left = candidates.of_trials(struck, self._judge.is_log, max(8, self._plan.kills // 8))
        return self._try(left, "a fault", most=len(left))

    def _try(self, states: list[Candidate], what: str, most: int = 0) -> list[TriedState]:
        most, seed = most or self._plan.kills, self._plan.seed
        thinned = candidates.sample_of(states, _SPARE_CANDIDATES * most, seed)
        keys = [self._key(each) for each in thinned]
        new: dict[tuple[bytes, str], Candidate] = {}
        for key, each in zip(keys, thinned, strict=True):
            if key not in self._outcomes and (
                key not in new or each.is_telling > new[key].is_telling
            ):
                new[key] = each
        chosen = candidates.sample_of(list(new.values()), most, seed)
        if len(chosen) < len(new) or len(thinned) < len(states):
            count = plural(len(new), "state") if len(thinned) == len(states) else "many more"
            sample = f"an even sample of {len(chosen):,} was taken from {count}"
            self._notes.append(f"the other states after {what}, since {sample} (--kills)")
        if chosen:
            say(f"Trying {plural(len(chosen), 'state')} after {what}, {self._lanes.method}")
        outcomes = self._lanes.map(self._outcome, chosen, "states")
        self._outcomes |= zip(map(self._key, chosen), outcomes, strict=True)
        tried: dict[object, TriedState] = {}
        for key, (recording, save, state, _) in zip(keys, thinned, strict=True):
            if (outcome := self._outcomes.get(key)) and not outcome.is_finished:
                one = judged(self._judge, recording, save, state, outcome)
                tried.setdefault((id(save), key, one.verdict), one)
        return list(tried.values())

    def _key(self, candidate: Candidate) -> tuple[bytes, str]:
        recording, state = candidate.recording, candidate.state
        tree = tree_of(self._judge.archive, recording.operations, state)
        return tree.key(), self._judge.stop_at(recording, state).checkpoint

    def _outcome(self, lane: Command, candidate: Candidate) -> StartOutcome:
        return self._judge.outcome(lane, candidate.recording, candidate.state)

    def _save_over_leftovers(self, trials: LiveTrials, tried: list[TriedState]) -> list[CrashCause]:
        """A job may resume well, and then stumble over the files of the save that was killed."""
        left = [x for x in tried if x.verdict == "old" and not (x.state.words or x.state.cut)]
        if not left[1:] or trials.rehearsal.run.failure:
            return []
        run = trials.run(self._lanes.first, LiveFault(), left[-1].state.point).run
        return [fails_after_leftovers(left[-1], run)] if run.failure else []

    def _is_confirmed(self, cause: CrashCause, trials: LiveTrials) -> bool:
        """Starts the job plainly on one of the cause's states, in its own folder."""
        judge, example, plain = self._judge, cause.example, self._lanes.plain
        recording, state = example.recording, example.state
        say(f"Confirming {cause.name} with a plain launch")
        if cause.name == "cannot-save-again":
            cause.run = trials.run(plain, LiveFault(), state.point).run
            return bool(cause.run.failure)
        if example.is_sound and isinstance(recording.fault, FullDisk):
            trial = trials.run(plain, FullDisk(recording.fault.point, is_brief=False))
            cause.run = trial.run
            return hides_a_full_disk(trial, trials.rehearsal)
        outcome = judge.outcome(plain, recording, state)
        cause.run = outcome.run
        return judged(judge, recording, example.save, state, outcome).verdict == example.verdict


def _require_success(recordings: list[Recording]) -> None:
    """A run that fails with no fault in it leaves the later states untried."""
    for each in recordings:
        if each.run.failure or not each.points:
            deed = each.run.failure or "saved nothing"
            raise Inconclusive(
                f"the command {deed}{each.fault.order or ' after a resume'}", each.run
            )
