"""Gives the order of the runs for `--kill`, and sees that no shortcut decides a verdict."""

import os
from collections.abc import Callable, Iterator, Sequence

from shardproof._core.progress import say
from shardproof._core.words import plural
from shardproof._resume.command import Command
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
    StateToTry,
    after_a_kill,
    after_a_power_cut,
    even_sample,
    tree_of,
)
from shardproof._resume.crashes.trials import LiveTrials
from shardproof._resume.crashes.tried import TriedState, judged
from shardproof._resume.watching.pacer import CannotWatch

_MOST_HELD_RANKS = 3
_SPARE_CANDIDATES = 4  # For each state of a sample, since many turn out to be equal.
Candidate = tuple[Recording, RecordedSave, CrashState]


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
        saves = self._record()
        origin, last = saves[0][0], saves[0][0].saves[-1]
        # A job may pass over a later save, as when it sorts "10" before "8".
        at_the_end = (origin, last, CrashState(last.places.stop)), True
        tried = self._try(self._states(saves, after_a_kill), "a kill")
        if (origin, last) not in saves:
            tried += self._try([at_the_end], "the last save")
        if self._plan.power_cut:
            states = list(_worth_a_power_cut(self._states(saves, after_a_power_cut), tried))
            tried += self._try(states, "a power cut")
        target = [save for recording, save in saves if recording is origin][-1]
        trials = LiveTrials(self._judge, self._lanes, origin, target)
        struck = trials.all()
        if not any(each.fault.kind == "disk-full" for each in struck):
            self._notes.append(
                "a full disk, since the job writes elsewhere and only moves files in"
            )
        tried += self._try(list(self._states_of(struck)), "a fault", False)
        causes = causes_of(tried, trials.rehearsal)
        causes += self._save_over_leftovers(trials, [x for x in tried if x.save is target])
        for recording, _ in saves if not causes else ():
            if failure := recording.run.failure:
                raise Inconclusive(f"the command {failure}{recording.fault.order}", recording.run)
        for cause in causes:
            self._confirm(cause, trials)
        report(self._judge, tried, causes, len(self._outcomes), self._notes)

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

    def _states(
        self,
        saves: Sequence[tuple[Recording, RecordedSave]],
        crash: Callable[..., Iterator[StateToTry]],
    ) -> list[tuple[Candidate, bool]]:
        return [
            ((recording, save, state), is_telling)
            for recording, save in saves
            for state, is_telling in crash(recording.operations, save.places, self._judge.is_log)
            # The finer states are tried in the ranks' own order, and not again with one held.
            if is_telling or recording.fault.kind == "none"
        ]

    def _states_of(self, trials: list[Recording]) -> Iterator[tuple[Candidate, bool]]:
        """Yields what each trial leaves. Of two, it also yields states on the way.

        The kill may come inside the save that the notice prompts. And what a late writer has saved
        may be replaced by the next save.
        """
        on_notice = [each for each in trials if each.has_saved_on_notice][:1]
        for trial in trials:
            places, states = range(trial.struck_at, len(trial.operations)), []
            if trial in on_notice or trial.fault.kind == "late":
                found = after_a_kill(trial.operations, places, self._judge.is_log)
                states = [state for state, is_telling in found if is_telling][:-1]
            for state in (
                *even_sample(states, max(8, self._plan.kills // 8)),
                CrashState(places.stop),
            ):
                yield (trial, trial.saves[-1], state), True

    def _try(
        self, states: list[tuple[Candidate, bool]], what: str, may_sample: bool = True
    ) -> list[TriedState]:
        judge = self._judge
        most = self._plan.kills if may_sample else len(states)
        thinned = _sample(states, _SPARE_CANDIDATES * most, self._plan.seed)
        keys = [self._key(candidate) for candidate, _ in thinned]
        new: dict[tuple[bytes, str], tuple[Candidate, bool]] = {}
        for key, each in zip(keys, thinned, strict=True):
            if key not in self._outcomes and (key not in new or each[1] > new[key][1]):
                new[key] = each
        chosen = [candidate for candidate, _ in _sample(list(new.values()), most, self._plan.seed)]
        if len(chosen) < len(new) or len(thinned) < len(states):
            count = plural(len(new), "state") if len(thinned) == len(states) else "many more"
            sample = f"an even sample of {len(chosen):,} was taken from {count}"
            self._notes.append(f"the other states after {what}, since {sample} (--kills)")
        say(f"Trying {plural(len(chosen), 'state')} after {what}, {self._lanes.method}")
        outcomes = self._lanes.map(self._outcome, chosen, "states")
        self._outcomes |= zip(map(self._key, chosen), outcomes, strict=True)
        tried: dict[object, TriedState] = {}
        for key, (candidate, _) in zip(keys, thinned, strict=True):
            if (outcome := self._outcomes.get(key)) and not outcome.is_finished:
                one = judged(judge, *candidate, outcome)
                tried.setdefault((id(one.save), key, one.verdict), one)
        return list(tried.values())

    def _key(self, candidate: Candidate) -> tuple[bytes, str]:
        recording, _, state = candidate
        tree = tree_of(self._judge.archive, recording.operations, state)
        return tree.key(), self._judge.stop_at(recording, state).checkpoint

    def _outcome(self, lane: Command, candidate: Candidate) -> StartOutcome:
        return self._judge.outcome(lane, candidate[0], candidate[2])

    def _save_over_leftovers(self, trials: LiveTrials, tried: list[TriedState]) -> list[CrashCause]:
        """A job may resume well, and then stumble over the files of the save that was killed."""
        left = [x for x in tried if x.verdict == "old" and not (x.state.words or x.state.cut)]
        if not left[1:]:
            return []
        run = trials.run(self._lanes.first, LiveFault(), left[-1].state.point).run
        return [fails_after_leftovers(left[-1], run)] if run.failure else []

    def _confirm(self, cause: CrashCause, trials: LiveTrials) -> None:
        """Starts the job plainly on one of the cause's states, in its own folder."""
        judge, example, plain = self._judge, cause.example, self._lanes.plain
        say(f"Confirming {cause.name} with a plain launch")
        if cause.name == "cannot-save-again":
            cause.run = trials.run(plain, LiveFault(), example.state.point).run
            is_confirmed = bool(cause.run.failure)
        elif example.is_sound and isinstance(fault := example.recording.fault, FullDisk):
            trial = trials.run(plain, FullDisk(fault.point, is_brief=False))
            cause.run, is_confirmed = trial.run, hides_a_full_disk(trial, trials.rehearsal)
        else:
            outcome = judge.outcome(plain, example.recording, example.state)
            again, cause.run = (
                judged(judge, example.recording, example.save, example.state, outcome),
                outcome.run,
            )
            is_confirmed = again.verdict == example.verdict
        if not is_confirmed:
            raise Inconclusive("the job did not do the same twice on one crash state", cause.run)


def _worth_a_power_cut(
    states: list[tuple[Candidate, bool]], killed: Sequence[TriedState]
) -> Iterator[tuple[Candidate, bool]]:
    """Leaves out the points at which a mere kill is too much.

    While the job passes over the new save, its files' data is lost all at once, and not one by one.
    """
    verdicts = {(id(x.save), x.state.point): x.verdict for x in killed if not x.state.cut}
    for (recording, save, state), is_telling in states:
        operations, point = recording.operations, state.point
        while point > save.places.start and operations[point - 1].kind == "sync":
            point -= 1
        verdict, lost = verdicts.get((id(save), point), "new"), [*state.lost, *state.blank]
        made = (x.node for x in operations[: save.places.start])
        is_new_data = operations[lost[0]].kind != "name" and operations[lost[0]].node not in made
        if verdict == "new" or (verdict == "old" and (is_telling or not is_new_data)):
            yield (recording, save, state), is_telling


def _sample(
    states: list[tuple[Candidate, bool]], most: int, seed: int
) -> list[tuple[Candidate, bool]]:
    """Returns them in their order. The telling ones come first into the sample."""
    telling, others = (
        [at for at, x in enumerate(states) if x[1] == wanted] for wanted in (True, False)
    )
    places = even_sample(telling, most, seed)
    places += even_sample(others, most - len(places), seed)
    return [states[at] for at in sorted(places)]
