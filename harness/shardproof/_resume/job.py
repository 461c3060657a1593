"""The user's job, with what both ways of judging it share: how it starts, and how it may fail."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path
from typing import NoReturn, TypeVar

from shardproof._core.scratch import remove_folder
from shardproof._core.words import first_few
from shardproof._files.files import Workspace
from shardproof._processes.mpi import names_hosts
from shardproof._resume.command import Command, CommandRun, Follower, Stop
from shardproof._resume.findings import Problem, ResumeFindings, describe_known_bug, failure_of
from shardproof._resume.folders import kind_of
from shardproof._resume.saved import SavedItem, path_to_resume_from, read_items

USUAL_STEPS = 20
_FIRST_HANG_LIMIT = 3600
_LEAST_HANG_LIMIT = 120
_REPEATS_OF_A_FAILURE = 2
_HOW_TO_SAVE = (
    "Let it save every few steps, with a setting such as --save_steps 2. If it saves into a folder "
    "of its own choice, name that one with --dir."
)
_MISSING_FILE = re.compile(r"No such file|not found|does not exist|No valid checkpoint|NotFound")
_WRONG_FLAG = re.compile(
    r"(?i)unrecognized arg|no such option|unknown (config key|command line|arg)"
)

_Following = TypeVar("_Following", bound=Follower)


@dataclass(frozen=True)
class ResumePlan:
    steps: int | None
    ranks: int
    resume_ranks: int
    runs: int | None
    budget: float | None
    hang_limit: float | None
    kills: int  # The most crash states to try. It is 0 without --kill.
    power_cut: bool
    seed: int
    inside: str  # Where the checkpoint lies in the job's folder.
    ignored: list[str]

    @property
    def total(self) -> int:
        """What `{steps}` stands for in a whole run."""
        return self.steps or USUAL_STEPS

    @property
    def reshards(self) -> bool:
        return self.resume_ranks != self.ranks

    @property
    def patterns(self) -> list[str]:
        """One of --ignore may stand for any levels of a name, and for all that lies below them."""
        return list(map("".join, product(("", "*[./]"), self.ignored, ("", "[./]*"))))

    def ignores(self, name: str) -> bool:
        return any(fnmatchcase(name, each) for each in self.patterns) or name in self.ignored

    def is_inside(self, path: str) -> bool:
        return Path(path).is_relative_to(self.inside)


class Concluded(Exception):
    """The results say why nothing more can be learnt."""


class ResumedJob:
    def __init__(
        self, plan: ResumePlan, command: Command, results: ResumeFindings, workspace: Workspace
    ) -> None:
        self.plan = plan
        self.command = command
        self.results = results
        self.resumes = 2  # How many follow one another.
        self._workspace = workspace
        command.hang_limit = plan.hang_limit or _FIRST_HANG_LIMIT

    def pace_by(self, first: CommandRun) -> None:
        plan = self.plan
        self.command.hang_limit = plan.hang_limit or max(_LEAST_HANG_LIMIT, 10 * first.seconds)
        affordable = int((plan.budget or 0) / first.seconds)
        self.resumes = max(2, (plan.runs or affordable) - 2 - plan.reshards)

    def items(self, folder: Path, files: Collection[str]) -> list[SavedItem]:
        wanted = [x for x in files if self.plan.is_inside(x) and not self.plan.ignores(x)]
        return read_items(folder, wanted, self._workspace)

    def stop(self, words: str, folder: Path, files: Collection[str]) -> Stop:
        is_needed = self.command.takes("{checkpoint}")
        checkpoint = path_to_resume_from(self.items(folder, files)) if is_needed else ""
        return Stop(words, folder, frozenset(files), checkpoint)

    def give_up(self, reason: str, run: CommandRun | None = None) -> NoReturn:
        self.results.doubt(reason, run)
        raise Concluded

    def require_success(self, run: CommandRun) -> None:
        """Takes a run that started from nothing."""
        if not run.failure:
            return
        advice = ""
        if run.is_overdue:
            advice = f"\n{_HOW_TO_SAVE} If it needs longer, raise --hang-limit."
        elif names_hosts(run.words) and str(self.command.scratch) in run.output:
            advice = "\nGive --scratch a folder that every host has under the same path."
        elif _MISSING_FILE.search(run.output) and "cannot run" not in run.output:
            advice = "\nIf the command tells the job to resume, move that into --resume-with."
        self.give_up(f"the command {run.failure}, in a run from the start{advice}", run)

    def lacks_a_checkpoint(self, run: CommandRun, taken: str = "") -> NoReturn:
        self.give_up(f"the command wrote no checkpoint into its folder{taken}\n{_HOW_TO_SAVE}", run)

    def resume(
        self,
        stop: Stop,
        steps: int,
        follow: Callable[[], _Following],
        ranks: int | None = None,
        purpose: str = "",
    ) -> tuple[CommandRun, _Following]:
        """Returns a run whose failure, if it has one, can be blamed on the checkpoint.

        Some jobs crash now and then whatever they start from: Gloo can abort as Python exits. A
        race in the restore looks the same, so a failure that does not repeat is undecided.
        """
        purpose = f"resuming from {stop.words}{purpose}" + (f", on {ranks} ranks" if ranks else "")
        ranks = ranks or self.plan.ranks
        run = self.command.run(purpose, steps, ranks, stop, follower := follow())
        for _ in range(_REPEATS_OF_A_FAILURE if run.status and run.failure else 0):
            again = self.command.run("the same, since it failed", steps, ranks, stop, follow())
            remove_folder(again.folder)
            if not again.failure:
                self.give_up(
                    f"the command {run.failure}, but ran well from the same checkpoint later\n"
                    "Its output shows whether it failed in the restore, or for another reason.",
                    run,
                )
        return run, follower

    def require_resumed(self, run: CommandRun, ranks: int | None = None, when: str = "") -> None:
        if not run.failure:
            return
        assert run.start
        where = f"{run.start.words}{f', on {ranks} ranks' if ranks else ''}"
        if (
            run.status
            and _WRONG_FLAG.search(run.output)
            and self.command.resumed != self.command.first
        ):
            self.give_up("the job does not know the arguments for resuming (--resume-with)", run)
        if self.note_damage(run):
            raise Concluded
        title = f"the job cannot resume from {where}{when}"
        cause = None
        if "tagged with cpu:0" in run.error and "transformers/trainer.py" in run.output:
            cause = describe_known_bug("transformers-cpu-ranks-cannot-resume")
        remedy, problems = _remedy_for(run, ranks), [failure_of(run)]
        self.results.fail("cannot-resume", title, remedy, run, problems, ranks, cause=cause)
        raise Concluded

    def note_damage(self, run: CommandRun, saved: Stop | None = None) -> bool:
        """Reports a checkpoint that lacks some of its files. It is the run's start by default."""
        saved = saved or run.start
        assert saved
        items = self.items(saved.folder, saved.files)
        if not (problems := [f"in {x.path}: {each}" for x in items for each in x.content.problems]):
            return False
        title = "the job's checkpoint is not whole"
        remedy = "Let every rank save its share, and wait for all of them before going on."
        cause = None
        if scattered := _scattered_shards(items):
            cause = describe_known_bug("tfra-loss-in-name-scatters-shards")
            title = f"the ranks save their shards into different folders, {first_few(scattered, 3)}"
            remedy = "Take out of the checkpoint's name whatever differs by rank, such as a loss."
        differences: list[Problem] = [("missing-state", None, each) for each in problems]
        differences += [failure_of(run)] if run.failure else []
        self.results.fail("damaged-checkpoint", title, remedy, run, differences, cause=cause)
        return True

    def report_ignored(self, run: CommandRun, evidence: str) -> NoReturn:
        assert run.start
        items = self.items(run.start.folder, run.start.files) if run.is_gated else []
        items = [each for each in items if each.has_arrays] or items
        if unread := [each.path for each in items if run.read.isdisjoint(each.files)]:
            evidence += f", and never opens {first_few(unread, 3)}"
        if self.command.resumed == self.command.first:
            remedy = (
                "If the job resumes only when it is told to, give its flag in --resume-with, as in "
                "--resume-with='--resume {checkpoint}'. Otherwise see where it looks for its files."
            )
        else:
            remedy = f"Check the arguments for resuming. They were: {self._added_words(run)}"
        self.results.guarantees.clear()
        title = "the job ignores its checkpoint"
        self.results.fail(
            "checkpoint-ignored", title, remedy, run, [("missing-state", None, evidence)]
        )
        raise Concluded

    def _added_words(self, run: CommandRun) -> str:
        pairs = zip(self.command.resumed, run.words, strict=True)
        return " ".join(word for given, word in pairs if given not in self.command.first)


def _scattered_shards(items: list[SavedItem]) -> list[str]:
    """Returns the folders of one kind in which other ranks' shards of one table lie."""
    places: defaultdict[tuple[str, object], dict[str, frozenset[int]]] = defaultdict(dict)
    for item in items:
        for table in item.content.tables:
            top = item.path.partition("/")[0]
            places[kind_of(top), table.in_files][top] = frozenset(x.rank for x in table.shards)
    return next((sorted(own) for own in places.values() if len({*own.values()}) > 1), [])


def _remedy_for(run: CommandRun, ranks: int | None) -> str:
    if run.is_overdue:
        return "It hangs. Its output shows how far it came; look for a rank that waits for another."
    if "Weights only load failed" in run.error + run.output:
        return (
            "torch.load refuses the job's own file, because weights_only is on by default since "
            "PyTorch 2.6. Save only tensors and plain values, or allow the class that it names."
        )
    if ranks:
        return (
            "It resumes on as many ranks as saved. Look for state that has a piece for each rank."
        )
    if _MISSING_FILE.search(run.output):
        return "It looks for a file that the save did not write. Compare the paths in both."
    return "The command's output shows where it fails."


def stopping_points(total: int, count: int) -> list[int]:
    """Returns so many counts of steps below the total, evenly spaced and away from the ends."""
    if total - 1 <= count:
        return list(range(1, total))
    return sorted({1 + (total - 1) * (turn + 1) // (count + 1) for turn in range(count)})
