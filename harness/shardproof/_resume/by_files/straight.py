"""The run that never stopped, with which each other run of an unwatched job is compared."""

from collections.abc import Collection

from shardproof._core.words import first_few
from shardproof._resume.by_files.comparing import Change, FileChanges, Written, compare_written
from shardproof._resume.by_files.logs import logs_of, made_at_launch
from shardproof._resume.command import CommandRun
from shardproof._resume.folders import kind_of
from shardproof._resume.job import ResumedJob


class StraightRun:
    def __init__(self, job: ResumedJob, run: CommandRun, held_open: Collection[str]) -> None:
        self.job = job
        self.run = run
        self.volatile: set[str] = set()  # The keys of what differs in any two runs, such as a time.
        self.read: set[str] = set()  # The kinds of files that resumed runs have opened.
        self.logs = set(map(kind_of, logs_of(run, held_open)))  # Their kinds.

    def note_resumed(self, run: CommandRun, once: Collection[str] = ()) -> None:
        """`once` are the files that the straight run made only as it began."""
        self.read |= set(map(kind_of, run.read))
        at_launch = made_at_launch(run) | (run.written & {*once})
        self.logs |= set(map(kind_of, logs_of(run) | at_launch))

    def is_read(self, path: str) -> bool:
        """`path` is that of an item, which may be a folder or a prefix."""
        return any(each.startswith(kind_of(path)) for each in self.read)

    def may_be_a_time(self, change: Change) -> bool:
        return change.is_small or (change.is_text and not self.is_read(change.path))

    def state_in(self, run: CommandRun) -> Written:
        """Whatever a resumed run reads is state, however it is written."""
        logs = {each for each in run.written if kind_of(each) in self.logs - self.read}
        if logs and run is self.run:
            self.job.results.note(
                f"{first_few(sorted(logs), 5)}, written as a log or at each launch"
            )
        return Written(run.folder, run.written - logs)

    def compare(self, run: CommandRun, reference: CommandRun | None = None) -> FileChanges:
        outcome = compare_written(
            self.job, self.state_in(reference or self.run), self.state_in(run)
        )
        outcome.changes = outcome.without(self.volatile)
        return outcome

    def changes_at_the_end(self, run: CommandRun) -> list[Change]:
        """What the run did not write must be there all the same, from the save it began with."""
        outcome, job = self.compare(run), self.job
        if extra := [each.path for each in outcome.extra]:
            job.results.note(f"{first_few(extra, 5)}, which only a resumed run writes")
        unwritten = {path for each in outcome.unwritten for path in each.files}
        left = compare_written(
            job, Written(self.run.folder, unwritten), Written(run.folder, unwritten)
        )
        changes = outcome.changes + left.without(self.volatile)
        is_stale = bool(left.changes or left.unwritten)
        has_saved = any(each.has_arrays or self.is_read(each.path) for each in outcome.compared)
        if not outcome.compared or (is_stale and not has_saved):
            job.give_up(
                "the resumed run saved nothing, so where it ended is not known\n"
                "If the job saves only its best model, let it save at each evaluation.",
                run,
            )
        if missing := [each.path for each in left.unwritten]:
            job.give_up(
                f"the resumed run did not write {first_few(missing, 3)}; --ignore leaves it out",
                run,
            )
        return changes
