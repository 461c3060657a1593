"""Collects what `check-resume` finds, and reports it as any run does."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from shardproof._check.comparisons import Comparisons
from shardproof._check.difference import Difference, Kind
from shardproof._core.redaction import Secrets
from shardproof._core.shipped import LEDGER_FOLDER
from shardproof._ledger.commands import CommandLedger, pattern_of
from shardproof._ledger.ledger import read_entry
from shardproof._play.location import Location
from shardproof._report.findings import FindingsCollector, Occurrence, by_entry, sort_by_ledger
from shardproof._report.report import WATCHED, Attachments, Finding, RankLog, SaveLine, StepPicture
from shardproof._resume.command import CommandRun
from shardproof._resume.kept import KeptCheckpoints
from shardproof._state.state import Part

SUITE = "resume"
ROLES_IN_WORDS = {
    "table": "the tables",
    **dict.fromkeys(["slot", "dense-slot", "counter"], "the optimizer's state"),
    "hyperparameter": "the optimizer's settings",
    "scheduler": "the scheduler's state",
    "scaler": "the gradient scaler's state",
    "random-state": "the random state",
}
_MOST_STORED = 200
_OUTPUT_LINES = 25
# For each finding, the step at which it shows, which keeps one's ledger entry from fitting another.
_STEPS = {
    "damaged-checkpoint": "save",
    "cannot-resume": "restore",
    "lost-state": "restore",
    "other-batches": "train",
    "training-differs": "resume",
    "checkpoint-ignored": "check",
}

Problem = tuple[Kind, Part | None, str]


class _Shown(NamedTuple):
    run: CommandRun
    picture: StepPicture | None = None
    saves: list[SaveLine] | None = None
    state: tuple[Path, int] | None = None  # The folder of a record, and a crash state in it.


class CrashWindow(NamedTuple):
    words: str
    signature: str  # It is the same in the next check, so that the finding can be accepted.
    is_loud: bool  # Whether the job fails, and does not go on with a wrong state.


class ResumeFindings:
    def __init__(
        self, ranks: int, replay: str, secrets: Secrets, ledger: CommandLedger, is_strict: bool
    ) -> None:
        self.collector = FindingsCollector(lambda _suite, _case: replay)
        self.comparisons = Comparisons()
        self.guarantees: list[str] = []  # What was seen to hold.
        self.notes: list[str] = []  # What was not compared.
        self.method = WATCHED  # Or else "by its files", with the reason.
        self.ranks = ranks  # Of the job that saves.
        self._ledger, self._is_strict = ledger, is_strict
        self._secrets = secrets  # A job may hold its arguments in its state.
        self._shown: dict[str, _Shown] = {}

    def note(self, what: str) -> None:
        if (what := self._secrets.hidden_in(what)) not in self.notes:
            self.notes.append(what)

    def doubt(self, reason: str, run: CommandRun | None = None) -> None:
        output = [f"| {line}" for line in run.output.splitlines()[-_OUTPUT_LINES:]] if run else []
        self.collector.add_doubt("\n".join([self._secrets.hidden_in(reason), *output]), suite=SUITE)

    def fail(
        self,
        name: str,
        title: str,
        remedy: str,
        run: CommandRun,
        problems: Sequence[Problem],
        restored_ranks: int | None = None,
        picture: StepPicture | None = None,
        cause: str | None = None,
    ) -> None:
        """`problems` are in the order of their harm."""
        ranks = restored_ranks or self.ranks
        where = Location(step=_STEPS[name], saved_ranks=self.ranks, restored_ranks=ranks)
        differences = [self._difference(*each, where, run) for each in problems]
        self._add(name, title, remedy, differences, _Shown(run, picture), cause)

    def fail_after_crashes(
        self,
        name: str,
        title: str,
        remedy: str,
        run: CommandRun,
        windows: Sequence[CrashWindow],
        saves: list[SaveLine],
        state: tuple[Path, int],
    ) -> None:
        where = Location(step="next-save", saved_ranks=self.ranks, restored_ranks=self.ranks)
        differences = [
            Difference(
                kind="crash" if is_loud else "missing-state",
                setting=where,
                problem=self._secrets.hidden_in(words),
                error=self._secrets.hidden_in(signature),
            )
            for words, signature, is_loud in windows
        ]
        self._add(name, title, remedy, differences, _Shown(run, None, saves, state))

    def _add(
        self,
        name: str,
        title: str,
        remedy: str,
        differences: list[Difference],
        shown: _Shown,
        cause: str | None = None,
    ) -> None:
        known, new = sort_by_ledger(differences, self._ledger.known)
        for entry, own in by_entry(known):
            # An entry that fits only a part of it lends its id to the rest, which is new.
            if not (new and entry.id == name):
                self._shown.setdefault(entry.id, shown)
                occurrence = Occurrence(SUITE, own[:_MOST_STORED], is_drawn=False)
                self.collector.add_known(entry, occurrence, is_excused=not self._is_strict)
        if new:
            taken = {each.id for each in self.collector.findings}
            name = f"{name}-on-{new[0].setting.restored_ranks}-ranks" if name in taken else name
            self._shown[name], pattern = shown, pattern_of(new)
            self.collector.add_new(
                name,
                Occurrence(SUITE, new[:_MOST_STORED], is_drawn=False),
                title=self._secrets.hidden_in(title),
                summary=None,
                cause=cause,
                workaround=self._secrets.hidden_in(remedy),
                pattern=pattern,
                narrow_pattern=pattern,
            )

    def findings(self, kept: KeptCheckpoints | None) -> list[Finding]:
        def attachments(finding: Finding, _: Occurrence) -> Attachments:
            run, picture, saves, state = self._shown[finding.id]
            is_new = finding.status == "new"
            return Attachments(
                logs=[RankLog(job=1, rank=0, text=run.output)] if run.output else [],
                picture=picture,
                checkpoint=kept.keep(run) if kept and is_new else None,
                saves=saves,
                rebuild=kept.keep_record(*state) if kept and state and is_new else None,
            )

        self.collector.add_attachments(attachments)
        return self.collector.findings

    def _difference(
        self, kind: Kind, part: Part | None, problem: str, where: Location, run: CommandRun
    ) -> Difference:
        problem = self._secrets.hidden_in(problem)
        if kind in ("crash", "hang"):
            error = None if kind == "hang" else run.error or problem
            return Difference(
                kind=kind, setting=where, problem=problem, error=error, log=run.output
            )
        error = None if part else problem
        return Difference(kind=kind, setting=where, part=part, problem=problem, error=error)


def describe_known_bug(name: str) -> str:
    entry = read_entry(LEDGER_FOLDER / f"{name}.json")
    return f"It looks like {entry.id}: {entry.title}. {entry.workaround}"


def failure_of(run: CommandRun) -> Problem:
    error = f": {textwrap.shorten(run.error, 200)}" if run.error else ""
    return "hang" if run.is_overdue else "crash", None, f"the command {run.failure}{error}"
