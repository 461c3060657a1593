"""Turns what `check-resume` sees into differences, and reports them as any run does."""

import re
from collections import Counter
from collections.abc import Sequence

from shardproof._check.comparisons import Comparisons
from shardproof._check.difference import Difference, Kind
from shardproof._core.redaction import Secrets
from shardproof._core.words import first_few, joined_with_and
from shardproof._ledger.commands import CommandLedger, pattern_of
from shardproof._play.location import Location
from shardproof._report.checkpoints import describe_change, with_sides
from shardproof._report.findings import FindingsCollector, Occurrence, by_entry, sort_by_ledger
from shardproof._report.report import Attachments, Finding, RankLog
from shardproof._resume.command import CommandRun
from shardproof._state.comparison import Comparison

SUITE = "resume"
_MOST_STORED = 200
_MOST_NAMED = 5
_OUTPUT_LINES = 25
_ERROR_LINE = re.compile(r"(?m)^(?:\[\w+\]: )?([\w.]*(?:Error|Exception)\b.*)")
# For each finding, the step at which it shows, which keeps one's ledger entry from fitting another.
_STEPS = {
    "damaged-checkpoint": "save",
    "cannot-resume": "restore",
    "lost-state": "restore",
    "training-differs": "resume",
    "checkpoint-ignored": "check",
    "save-not-atomic": "next-save",
}
# Files call any array of no known role a weight, so that role says too little to be used here.
_ROLES_IN_WORDS = {
    "table": "the tables",
    **dict.fromkeys(["slot", "dense-slot", "counter"], "the optimizer's state"),
    "hyperparameter": "the optimizer's settings",
    "scheduler": "the scheduler's state",
    "scaler": "the gradient scaler's state",
    "random-state": "the random state",
}


class ResumeFindings:
    def __init__(
        self, ranks: int, replay: str, secrets: Secrets, ledger: CommandLedger, is_strict: bool
    ) -> None:
        self.collector = FindingsCollector(lambda _suite, _case: replay)
        self.comparisons = Comparisons()
        self.guarantees: list[str] = []  # What was seen to hold.
        self.notes: list[str] = []
        self._ranks, self._ledger, self._is_strict = ranks, ledger, is_strict
        self._secrets = secrets  # A job may save its arguments in its checkpoint.
        self._outputs: dict[str, str] = {}  # Of the run that showed each finding.

    def count(self, what: str, skipped_because: str | None = None) -> None:
        if skipped_because:
            self.comparisons.skip(what, skipped_because)
        else:
            self.comparisons.count(what)

    def doubt(self, reason: str, run: CommandRun | None = None) -> None:
        output = [f"| {line}" for line in run.output.splitlines()[-_OUTPUT_LINES:]] if run else []
        self.collector.add_doubt("\n".join([reason, *output]), suite=SUITE)

    def fail(
        self,
        name: str,
        title: str,
        remedy: str,
        run: CommandRun,
        kind: Kind = "changed-bits",
        compared: Sequence[Comparison] = (),
        sides: tuple[str, str] = ("the run that never stopped", "the resumed run"),
        restored_ranks: int | None = None,
        problems: Sequence[str] = (),
    ) -> bool:
        """`problems` are those of a checkpoint as a whole. Returns whether any of it is new."""
        ranks = restored_ranks or self._ranks
        where = Location(step=_STEPS[name], saved_ranks=self._ranks, restored_ranks=ranks)
        differences = [
            Difference(
                kind=kind,
                setting=where,
                part=each.part,
                problem=with_sides(self._secrets.hidden_in(_problem(each)), *sides),
            )
            for each in _most_telling_first(compared)
        ]
        differences += [
            Difference(kind="missing-state", setting=where, problem=each, error=each)
            for each in map(self._secrets.hidden_in, problems)
        ]
        differences += [_failure(run, where)] if run.failure else []
        known, new = sort_by_ledger(differences, self._ledger.known)
        for entry, own in by_entry(known):
            # An entry that fits only a part of it lends its id to the rest, which is new.
            if not (new and entry.id == name):
                self._outputs[entry.id] = run.output
                occurrence = Occurrence(SUITE, own[:_MOST_STORED], is_drawn=False)
                self.collector.add_known(entry, occurrence, is_excused=not self._is_strict)
        if new:
            self._outputs[name], pattern = run.output, pattern_of(new)
            self.collector.add_new(
                name,
                Occurrence(SUITE, new[:_MOST_STORED], is_drawn=False),
                title=title,
                summary=None,
                workaround=remedy,
                pattern=pattern,
                narrow_pattern=pattern,
            )
        return bool(new)

    def findings(self) -> list[Finding]:
        def attachments(finding: Finding, _: Occurrence) -> Attachments:
            output = self._outputs[finding.id]
            return Attachments(logs=[RankLog(job=1, rank=0, text=output)] if output else [])

        self.collector.add_attachments(attachments)
        return self.collector.findings


def kinds_of_state(compared: Sequence[Comparison]) -> str:
    """What the files give no role is called by its own name."""
    parts = [each.part for each in _most_telling_first(compared)]
    kinds = list(dict.fromkeys(_ROLES_IN_WORDS[x.role] for x in parts if x.role in _ROLES_IN_WORDS))
    others = [repr(part.name) for part in parts if part.role not in _ROLES_IN_WORDS]
    kinds += [others[0], f"{len(others) - 1:,} more parts"] if others[2:] else others
    return joined_with_and(kinds)


def some_names(compared: Sequence[Comparison]) -> str:
    return first_few([str(each.part) for each in compared], _MOST_NAMED)


def _failure(run: CommandRun, where: Location) -> Difference:
    """Its error is the first exception that the command printed, or else its last line."""
    match, lines = _ERROR_LINE.search(run.output), run.output.strip().splitlines()
    printed = match[1] if match else "".join(lines[-1:])
    return Difference(
        kind="hang" if run.is_overdue else "crash",
        setting=where,
        problem=f"the command {run.failure}",
        error=None if run.is_overdue else printed or run.failure,
        log=run.output,
    )


def _is_one_value(compared: Comparison) -> bool:
    return compared.is_plain or compared.equal + compared.changes.values == 1


def _most_telling_first(compared: Sequence[Comparison]) -> list[Comparison]:
    """A counter that differs shows what started afresh. Then one of each role comes first."""
    seen: Counter[str] = Counter()
    turns = []
    for each in sorted(compared, key=lambda x: not _is_one_value(x)):
        seen[each.part.role] += 1
        turns.append((seen[each.part.role], each))
    return [each for _, each in sorted(turns, key=lambda x: x[0])]


def _problem(compared: Comparison) -> str:
    if compared.mismatch:
        return compared.mismatch
    if _is_one_value(compared) and compared.examples:
        first, second = (compared.examples[0][side]["numbers"][0] for side in ("first", "second"))
        return f"the first has {first}, and the second {second}"
    tallies = {
        "only in the first": compared.only_first,
        "only in the second": compared.only_second,
        "held twice": compared.duplicates,
    }
    parts = [f"{tally.count:,} rows are {words}" for words, tally in tallies.items() if tally]
    return "; ".join([*parts, describe_change(compared.as_json())] if compared.changed else parts)
