"""Judges the crash states of a watched job, by the state with which it enters its first step."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from shardproof._core.scratch import remove_folder
from shardproof._core.words import first_few
from shardproof._resume.command import Command, CommandRun
from shardproof._resume.crashes.faults import LiveFault
from shardproof._resume.crashes.judge import MOST_SAVES, Inconclusive, Judge, StartOutcome
from shardproof._resume.crashes.known_states import BATCH, Differences, KnownStates
from shardproof._resume.crashes.lanes import Lanes
from shardproof._resume.crashes.recording import EveryStep, RecordedSave, Recording, prunes
from shardproof._resume.crashes.states import CrashState
from shardproof._resume.folders import kind_of
from shardproof._resume.job import USUAL_STEPS, ResumedJob, stopping_points
from shardproof._resume.watching.pairing import weights_differ
from shardproof._resume.watching.resuming import Generation
from shardproof._resume.watching.saves import kinds_of, main_kind
from shardproof._resume.watching.timeline import Timeline

_SAVES_AT_ENDS = 3


class _OneStep(EveryStep):
    patience = 0.005

    def variables(self) -> dict[str, str]:
        # Otherwise mpirun waits a second before it ends ranks that have ended already.
        return super().variables() | {"OMPI_MCA_odls_base_sigkill_timeout": "0"}

    def _has_settled(self, *_: object) -> bool:
        return True

    def _looks_at_exit(self) -> bool:
        return False


def _has_reached_its_end(trial: Recording) -> bool:
    origin = trial.origin
    return bool(origin and trial.run.status == 0 and trial.timeline.last >= origin.timeline.last)


class WatchedJudge(Judge):
    def __init__(self, job: ResumedJob, generations: Sequence[Generation]) -> None:
        logs = {x for each in generations for x in each.conductor.logs | each.run.appended}
        super().__init__(job, [each.run for each in generations], logs)
        first, self._generations = generations[0], generations
        assert first.run.start
        start, expected = first.run.start, first.resumption.expected
        self._main_kind = main_kind(start.folder, first.run.read & start.files or start.files)
        self._saves_at_its_end = expected.has_own_total
        self._is_repeatable = not expected.is_at_exit and not any(
            each.resumption.divergence or each.resumption.losses for each in generations
        )
        self._first_step = expected.step
        self._lags: dict[int, int] = {}  # By the step after which a save reached the folder.
        self._known: dict[Recording, KnownStates] = {}

    def pacer(self, lane: Command, progress: int) -> EveryStep:
        return EveryStep(lane, progress + 1)

    def record(self, lane: Command, fault: LiveFault, like: Recording | None) -> Recording:
        takes_a_count = self.job.command.takes("{steps}")
        # A state can be judged only if a step follows it, so the job is given steps to spare.
        roomy = (MOST_SAVES + 3) * max(2, self._first_step - 1)
        if self._saves_at_its_end:
            self.total = max(self.total, _SAVES_AT_ENDS + 1)
            counts = stopping_points(self.total, _SAVES_AT_ENDS)
            recording = self.record_ends(lane, fault, counts if takes_a_count else [self.total] * 2)
        elif not like and takes_a_count and self.total < roomy:
            try:
                self.total, recording = roomy, self._record_saves(lane, fault, roomy, MOST_SAVES)
            except Inconclusive:  # It may have too little data for so many.
                recording = self._record_saves(lane, fault, self.total, MOST_SAVES)
        else:
            enough = like.saves.index(self.saves_to_try(like)[-1]) + 1 if like else MOST_SAVES
            recording = self._record_saves(lane, fault, self.total, enough)
        if like:
            self._known[recording] = self._known[like].of_another_run(recording.timeline)
            for save in recording.saves:  # An asynchronous one holds an earlier step.
                save.progress -= self._lags.get(save.progress, 0)
        return recording

    def calibrate(self, lanes: Lanes, recording: Recording) -> None:
        done: dict[int, tuple[CommandRun, Timeline]] = {}  # By the end of a save.
        while recording.saves[1:]:
            wanted = [each.places for each in self.saves_to_try(recording)]
            ends = {
                recording.saves[-1].places.stop,
                *(x for y in wanted for x in (y.start, y.stop)),
            }
            if not (new := sorted(ends - done.keys())):
                return
            runs = lanes.map(partial(self._start, recording), list(map(CrashState, new)))
            done |= zip(new, runs, strict=True)
            self._learn(recording, done)
        raise Inconclusive("the job must save twice, and take a step after each; raise --steps")

    def outcome(self, lane: Command, recording: Recording, state: CrashState) -> StartOutcome:
        run, resumed = self._start(recording, lane, state)
        if not (run.failure or resumed.moments) and _has_reached_its_end(recording):
            return StartOutcome(run, is_finished=True)
        if run.failure or 1 not in resumed.looks:
            return StartOutcome(run, None, run.error or f"it {run.failure or 'takes no step'}")
        known = self._known_to(recording)
        begun = [each.progress + 1 for each in recording.saves if each.places.start <= state.point]
        step, differences = known.step_of(resumed, reversed(begun[-2:]))
        is_last_known = max(recording.timeline.looks, default=0) == known.timeline.last
        if differences and recording.fault.kind != "none" and is_last_known:
            from_next = known.differences_from_next(resumed, recording.at_exit)
            if len(from_next) < len(differences):
                step, differences = known.timeline.last + 1, from_next
        if not differences:
            return StartOutcome(run, step - 1)
        parts = tuple(sorted({*differences.values()}))
        return StartOutcome(run, None, self._in_words(step, differences), parts)

    def _start(
        self, recording: Recording, lane: Command, state: CrashState
    ) -> tuple[CommandRun, Timeline]:
        stop, pacer = self.stop_at(recording, state), _OneStep(lane, 1)
        run = lane.run("", self.total, self.job.plan.ranks, stop, pacer, self.hang_limit)
        pacer.finish(run)
        remove_folder(run.folder)
        return run, pacer.timeline

    def _known_to(self, recording: Recording) -> KnownStates:
        if recording.origin and recording not in self._known:
            self._known[recording] = self._known[recording.origin].continued(
                recording.timeline, self._is_repeatable
            )
        return self._known[recording]

    def _record_saves(self, lane: Command, fault: LiveFault, count: int, enough: int) -> Recording:
        follower, saves = self.follower(lane, fault), list[RecordedSave]()
        operations, pacer = follower.recorder.operations, follower.pacer

        def note_save(step: int, files: set[str], _: CommandRun) -> None:
            follower.recorder.check()
            if step > 1 and self._main_kind in kinds_of(files):
                places = range(saves[-1].places.stop if saves else 0, len(operations))
                saves.append(RecordedSave(places, step - 1, self.checkpoint_in(lane, files), count))

        def is_over(step: int) -> bool:
            has_enough = saves[enough - 1 :] or any(prunes(operations, x.places) for x in saves[1:])
            is_past = bool(has_enough) and step > saves[-1].progress + 1
            return is_past or step > (MOST_SAVES + 2) * self._first_step + USUAL_STEPS

        assert pacer
        pacer.on_save, pacer.is_over = note_save, is_over
        recording = self.record_run(lane, follower, count)
        recording.saves = [each for each in saves if each.progress + 1 in recording.timeline.looks]
        return recording

    def _learn(self, recording: Recording, done: dict[int, tuple[CommandRun, Timeline]]) -> None:
        saves = [each for each in recording.saves if each.places.stop in done]
        for save in saves:
            (run, resumed), name = done[save.places.stop], f"the save after step {save.progress}"
            if run.failure or 1 not in resumed.looks:
                raise Inconclusive(f"the job did not resume from {name}", run)
            if self._saves_at_its_end:  # No run entered the step after its last save.
                before = recording.timeline.looks[recording.progress_before(save.places.start) + 1]
                if not weights_differ(before, resumed.looks[1]):
                    raise Inconclusive(f"the job passed over {name}", run)
                recording.timeline.moments.setdefault(save.progress + 1, resumed.looks[1])
        known = self._known[recording] = KnownStates(recording.timeline, self.job.plan.ignores)
        known.note_fresh(Timeline({1: self._generations[0].resumption.expected.fresh}))
        run, fresh = done[recording.saves[0].places.start]
        self.needs_a_checkpoint = bool(run.failure) or 1 not in fresh.looks
        if not self.needs_a_checkpoint:
            known.note_fresh(fresh)
        for generation in self._generations:
            resumption = generation.resumption
            shown = resumption.losses if self._saves_at_its_end else resumption.at_entry
            known.excused |= {each.place for each in shown}
            known.excused |= {BATCH} if resumption.batch_change else set()
        for save in saves:
            self._learn_from(recording, save, *done[save.places.stop])

    def _learn_from(
        self, recording: Recording, save: RecordedSave, run: CommandRun, resumed: Timeline
    ) -> None:
        known, at = self._known[recording], recording.saves.index(save)
        step, differences = known.step_of(resumed, [save.progress + 1])
        if (
            at
            and step - 1 <= recording.saves[at - 1].progress
            and self._is_an_export(recording, save)
        ):
            del recording.saves[at]
            for later in recording.saves[at : at + 1]:
                later.places = range(save.places.start, later.places.stop)
            return
        resumption = known.resumption(step, resumed)
        is_lost = any(each.place in differences for each in resumption.losses)
        if self._saves_at_its_end and step == save.progress + 1:
            known.excused |= differences.keys()  # Two resumes from the same files differ in them.
        elif not is_lost and step > 1:
            known.excused |= differences.keys() - {BATCH}
        # An asynchronous save reaches the folder some steps after the state that it holds.
        if not is_lost and step - 1 > (recording.saves[at - 1].progress if at else 0):
            self._lags[save.progress] = self._lags.get(save.progress, save.progress - step + 1)
            save.progress = step - 1

    def _is_an_export(self, recording: Recording, save: RecordedSave) -> bool:
        """It is if it has no file like those that a resumed job reads."""
        paths = {kind_of(recording.operations[at].path) for at in save.places}
        return not any(x == own or x.startswith(f"{own}/") for x in self.read for own in paths)

    def _in_words(self, step: int, differences: Differences) -> str:
        ranks: defaultdict[str, set[int]] = defaultdict(set)
        for (rank, holder, _), name in differences.items():
            ranks[name] |= {rank} if holder else set()
        size = self.job.results.ranks
        parts = [
            f"{name} on rank {first_few([*map(str, sorted(own))], 4)}"
            if 0 < len(own) < size
            else name
            for name, own in ranks.items()
        ]
        return f"it is as after step {step - 1}, except in {first_few(parts, 5)}"
