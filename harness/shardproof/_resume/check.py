"""The runs that `check-resume` makes, and what follows from each.

By default there are six: two straight through, three that stop or resume, and one that shows either
that the resumed job depends on its checkpoint, or which state it lost.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from shardproof._checkpoints.comparison import Comparison
from shardproof._checkpoints.contents import Checkpoint
from shardproof._resume import saves
from shardproof._resume.changed_copy import change_weights
from shardproof._resume.command import Command, Operation, Run, Watcher, copy_folder
from shardproof._resume.results import Results, kinds_of_state, some_names
from shardproof._resume.states import (
    States,
    differences,
    is_small,
    rewritten,
    schedule_follows_total,
    shows_training,
)

USUAL_RUNS = 6
_FIRST_HANG_LIMIT = 3600
_TRAINING = "resumed training with a run that never stopped"
_RESAVED = "state saved again with no further step"
_KILLED = "training after a kill with a run that never stopped"
_OF_ONE_RANK = re.compile(r"(?i)(rank|shard|worker|process)[-_]?\d")
_OF_THE_RANK_COUNT = re.compile(r"(?i)rng|random|world_size|(^|[./_])ranks$")


@dataclass(frozen=True)
class Plan:
    steps: int
    ranks: int
    resume_ranks: int
    runs: int | None
    budget: float | None
    hang_limit: float | None
    kills: int
    seed: int


@dataclass(frozen=True)
class Stop:
    """A folder from which the job can resume."""

    words: str
    folder: Path
    steps: int | None = None  # The total that its run was given, unless that was the full count.


class Concluded(Exception):
    """The results say why nothing more can be learnt."""


class Check:
    def __init__(self, plan: Plan, command: Command, states: States, results: Results) -> None:
        self._plan = plan
        self._command = command
        self._states = states
        self._results = results
        self._reshards = plan.resume_ranks != plan.ranks
        self._volatile: set[str] = set()  # Such as a time, which differs in every save.

    def run(self) -> None:
        plan = self._plan
        self._command.hang_limit = plan.hang_limit or _FIRST_HANG_LIMIT
        self._straight = self._from_nothing("straight through")
        self._final = self._whole_checkpoint(self._straight)
        self._command.hang_limit = plan.hang_limit or max(120, 10 * self._straight.seconds)
        affordable = int((plan.budget or 0) / self._straight.seconds) - 2 * plan.kills
        resumes = (plan.runs or max(USUAL_RUNS, affordable)) - 3 - self._reshards
        stops = self._repeat_and_keep_saves(resumes)
        stop, resumed = self._resume_each(stops) if stops else self._stop_and_resume(resumes - 1)
        if self._reshards:
            self._reshard(stop)
        self._require_dependence(stop)
        if plan.kills:
            self._kill(stop, resumed)

    def _from_nothing(self, purpose: str, watcher: Watcher = lambda _: False) -> Run:
        run = self._command.run(purpose, self._plan.steps, self._plan.ranks, None, watcher)
        if run.failure:
            self._results.doubt(f"the command {run.failure}, with no checkpoint to resume", run)
            raise Concluded
        return run

    def _whole_checkpoint(self, run: Run) -> Checkpoint:
        checkpoint = self._states.read(run.folder)
        if checkpoint.problems:
            title = f"the job's checkpoint is not whole: {'; '.join(checkpoint.problems[:3])}"
            remedy = "Save on every rank, and wait for all of them before the job exits."
            self._results.fail("damaged-checkpoint", title, remedy, run, "missing-state")
        elif checkpoint.skipped:
            self._results.doubt(f"{min(checkpoint.skipped)} cannot be read; --ignore leaves it out")
        elif checkpoint.is_empty:
            self._results.doubt("the command wrote no checkpoint into {dir}", run)
        else:
            return checkpoint
        raise Concluded

    def _repeat_and_keep_saves(self, count: int) -> list[Stop]:
        """If the job saves as it goes, the second run's folder is copied between some saves."""
        operations = self._straight.operations
        starts = saves.later_saves(operations, self._plan.steps)
        numbers = {
            saves.point_at(operations, at): starts.index(at) + 1
            for at in saves.spread(starts, count)
        }
        counter, stops = saves.PointCounter(), []

        def keep(so_far: Sequence[Operation]) -> bool:
            if number := numbers.get(counter.point_of(so_far[-1])):
                folder = copy_folder(
                    self._command.folder, self._straight.folder.with_name(f"save-{number}")
                )
                stops.append(Stop(f"save {number} of {len(starts) + 1}", folder))
            return False

        second = self._from_nothing("straight through again", watcher=keep)
        if differing := differences(self._final, self._whole_checkpoint(second)):
            self._not_repeatable(differing)
        states = [(stop, self._states.read(stop.folder)) for stop in stops]
        whole = [(stop, x) for stop, x in states if not (x.problems or x.is_empty)]
        return [stop for stop, state in whole if shows_training(state, self._final)]

    def _not_repeatable(self, differing: list[Comparison]) -> None:
        self._results.count(_TRAINING, "the job is not repeatable")
        self._results.doubt(
            f"the job is not repeatable: two runs straight through differ in {some_names(differing)}\n"
            "The usual causes are a random generator with no seed, a data loader with several "
            "workers, and sums whose order depends on threads or on a GPU. If it is only a time or "
            "a path, leave it out with --ignore."
        )
        self._volatile = {each.name for each in differing if is_small(each, self._final)}
        self._save_again(self._plan.resume_ranks)
        raise Concluded

    def _resume_each(self, stops: list[Stop]) -> tuple[Stop, Run]:
        """Every run is given the full count, from which the job may derive its schedule."""
        runs = []
        for stop in stops:
            runs.append(run := self._resume(stop, self._plan.steps))
            self._require_same_end(run, [stop])
        self._note_same_end(stops)
        return stops[0], runs[0]

    def _stop_and_resume(self, count: int) -> tuple[Stop, Run]:
        """The job saves only at its end, so it is given a smaller count, and then larger ones."""
        first, *later = saves.spread(range(1, self._plan.steps), count)
        run = self._command.run(f"stopping after step {first}", first, self._plan.ranks)
        if run.failure:
            self._results.doubt(f"the command {run.failure}, when it was given {first} steps", run)
            raise Concluded
        if not shows_training(self._whole_checkpoint(run), self._final):
            self._results.doubt(
                f"the checkpoints after {first} and {self._plan.steps} steps hold the same weights, "
                "or none, so a comparison would show nothing"
            )
            raise Concluded
        stops = [Stop(f"step {first}", run.folder, first)]
        for steps in later:
            stops.append(Stop(f"step {steps}", self._resume(stops[-1], steps).folder, steps))
        self._require_same_end(run := self._resume(stops[-1], self._plan.steps), stops)
        self._note_same_end(stops)
        return stops[-1], run

    def _resume(self, stop: Stop, steps: int, ranks: int | None = None) -> Run:
        ranks = ranks or self._plan.ranks
        purpose = f"resuming from {stop.words}, up to step {steps}"
        run = self._command.run(
            purpose + f", on {ranks} ranks" * self._reshards, steps, ranks, stop.folder
        )
        if run.failure:
            title = f"the job cannot resume from {stop.words}"
            remedy = "Read the command's output. Check that every rank saves what it will load."
            self._results.fail("cannot-resume", title, remedy, run, restored_ranks=ranks)
            raise Concluded
        return run

    def _differences_at_the_end(self, run: Run) -> tuple[list[Comparison], list[str]]:
        state = self._states.read_new(run, self._straight.folder)
        return differences(self._final, state), state.problems

    def _require_same_end(self, run: Run, stops: list[Stop]) -> None:
        differing, problems = self._differences_at_the_end(run)
        if not (differing or problems):
            self._results.count(_TRAINING)
            return
        first, results = stops[0], self._results
        totals = first.steps or 0, self._plan.steps
        cause = first.steps and schedule_follows_total(
            self._states.read(first.folder), self._final, totals
        )
        results.count(_TRAINING, "its schedule depends on the total of steps" if cause else None)
        came_back = self._save_again(self._plan.ranks)
        if cause:
            results.doubt(
                f"the job's schedule depends on the total of steps (see {cause!r}), so a run that "
                "stops early trains differently\nLet it save as it goes, such as every other step. "
                "Every run is then given the full count."
            )
            raise Concluded
        title = f"a job that resumed from {' and '.join(x.words for x in stops)} ends differently"
        if problems:
            title, remedy = f"{title}: {problems[0]}", "Check how the job saves after it resumed."
        elif came_back:
            title += ", though all that it saves again came back"
            remedy = (
                "The cause is outside that state: most often the data position or the random state. "
                "Save and restore both, or derive them from the step."
            )
        else:
            title += f", in {kinds_of_state(differing)}"
            remedy = (
                "A counter that differs shows what started afresh. If none does, suspect the data "
                "position or the random state. To learn more, let the job save when no step is left."
            )
        if first.steps:
            remedy += (
                " If the schedule derives from the total of steps, let the job save as it goes."
            )
        results.fail("training-differs", title, remedy, run, "diverged", differing)
        raise Concluded

    def _note_same_end(self, stops: list[Stop]) -> None:
        places = " and ".join(stop.words for stop in stops)
        self._results.guarantees.append(f"resumed from {places}, it ends as if it never stopped")

    def _save_again(self, ranks: int) -> bool:
        """Resumes at the end, where no step is left. Returns whether the state was seen to return."""
        plan, results = self._plan, self._results
        purpose = "resuming with no step left" + f", on {ranks} ranks" * (ranks != plan.ranks)
        run = self._command.run(purpose, plan.steps, ranks, self._straight.folder)
        after = self._states.read(run.folder)
        new = rewritten(after, run)
        saved, again = new.apply(self._final), new.apply(after)
        if run.failure or not shows_training(Checkpoint(""), again):
            results.count(_RESAVED, f"the command {run.failure or 'saved nothing'}")
            return False
        lost = [each for each in differences(saved, again) if each.name not in self._volatile]
        is_partial = False
        if ranks != plan.ranks:
            lost = [each for each in lost if not _OF_THE_RANK_COUNT.search(each.name)]
            is_partial = any(_OF_ONE_RANK.search(each.name) for each in lost)
            lost = [each for each in lost if not _OF_ONE_RANK.search(each.name)]
        if lost or after.problems:
            results.count(_RESAVED)
            title = f"{kinds_of_state(lost)} did not come back" if lost else after.problems[0]
            remedy = "Load it when the job resumes, after whatever would initialise it again."
            sides = "the checkpoint", "the resumed job"
            results.fail("lost-state", title, remedy, run, "changed-bits", lost, sides, ranks)
            raise Concluded
        results.count(_RESAVED, "each rank has files of its own layout" if is_partial else None)
        if not is_partial:
            counts = f", from {plan.ranks} ranks to {ranks}" * (ranks != plan.ranks)
            results.guarantees.append(
                f"what it saves again with no further step is unchanged{counts}"
            )
        return not is_partial

    def _reshard(self, stop: Stop) -> None:
        """Training rounds differently at another rank count, so only the state is compared."""
        ranks = self._plan.resume_ranks
        self._results.notes.append(f"training on {ranks} ranks, whose sums round differently")
        if not self._save_again(ranks):
            self._resume(stop, self._plan.steps, ranks)
            (why,) = self._results.comparisons[_RESAVED].skipped
            self._results.doubt(
                f"the job resumes on {ranks} ranks, but its state there was not compared, since {why}\n"
                "It must save, in a format that shardproof can join, even if no step is left."
            )
            raise Concluded

    def _require_dependence(self, stop: Stop) -> None:
        """A job that ignores its checkpoint and starts again from step 0 also ends the same."""
        plan, changed = self._plan, copy_folder(stop.folder, stop.folder.with_name("changed"))
        if change_weights(self._states.read(changed), changed):
            purpose = f"resuming from {stop.words} with changed weights, which must show"
            run = self._command.run(purpose, plan.steps, plan.ranks, changed)
            ignores = not (run.failure or self._differences_at_the_end(run)[0])
            evidence = "it ends the same when the saved weights are changed"
        else:
            purpose = "resuming from the end, from where it must not train again"
            run = self._command.run(
                purpose, stop.steps or plan.steps, plan.ranks, self._straight.folder
            )
            ignores, evidence = (
                self._trained_again(run, stop),
                "given its last one, it trains again",
            )
        if run.is_overdue:
            self._results.doubt(f"the command {run.failure}, when {purpose}", run)
        elif ignores:
            self._results.guarantees.clear()
            remedy = "Load the checkpoint if {dir} holds one, and go on from its step."
            title = f"the job ignores its checkpoint: {evidence}"
            self._results.fail("checkpoint-ignored", title, remedy, run, "missing-state")
        else:
            self._results.guarantees.append("the resumed job depends on its checkpoint")
            return
        raise Concluded

    def _trained_again(self, run: Run, stop: Stop) -> bool:
        if not stop.steps:
            made, usual = (
                saves.later_saves(x.operations, self._plan.steps) for x in (run, self._straight)
            )
            return len(made) >= len(usual)
        new, stopped = (
            self._states.read_new(run, run.folder / "nothing"),
            self._states.read(stop.folder),
        )
        return shows_training(Checkpoint(""), new) and not shows_training(stopped, new)

    def _kill(self, stop: Stop, resumed: Run) -> None:
        """In the first save after a resume, which has an earlier checkpoint to harm."""
        plan, results = self._plan, self._results
        end = next(iter(saves.later_saves(resumed.operations, plan.steps)), None)
        points, kills = saves.kill_points(resumed.operations[:end], plan.kills, plan.seed), 0
        for at in points:
            purpose = f"resuming from {stop.words}, to be killed at file operation {at + 1}"
            killed = self._command.run(
                purpose, plan.steps, plan.ranks, stop.folder, partial(_has_passed, at)
            )
            if killed.status is not None or killed.is_overdue:
                results.count(_KILLED, "the job did not come to that operation")
                continue
            kills += 1
            results.count(_KILLED)
            run = self._command.run(
                "running again after the kill", plan.steps, plan.ranks, killed.folder
            )
            differing, problems = ([], []) if run.failure else self._differences_at_the_end(run)
            if run.failure or differing or problems:
                kind, path, _ = killed.operations[-1]
                outcome = (
                    "cannot resume"
                    if run.failure
                    else "ends with a damaged checkpoint"
                    if problems
                    else "ends differently"
                )
                title = f"the save is not atomic: killed before its {kind} of {path!r}, the job {outcome}"
                remedy = "Save under a new name, and rename that into place when every rank has finished."
                results.fail("save-not-atomic", title, remedy, run, "diverged", differing)
                return
        if kills:
            results.guarantees.append(f"killed at {kills} points of a save, it still ends the same")
        else:
            results.doubt("no save was killed, since the job's file operations were not seen")


def _has_passed(count: int, operations: Sequence[Operation]) -> bool:
    return len(operations) > count
