"""Collects what `check-resume` finds, and words it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from shardproof._core.redaction import Secrets
from shardproof._report.checkpoints import describe_change, with_sides
from shardproof._report.report import Attachments, ComparisonCount, Doubt, Finding, RankLog
from shardproof._resume.command import CommandRun
from shardproof._state.comparison import Comparison
from shardproof._state.difference import Difference, Kind, Location

_MOST_STORED = 200
_MOST_NAMED = 5
_OUTPUT_LINES = 25
# The first pattern that a name fits says what kind of state it is.
_KINDS_OF_STATE = {
    "the random state": r"rng|random|generator",
    "the scheduler's state": r"sched|last_epoch|[./](lr|learning_rate)$",
    "the data position": r"(^|[./_])(data|dataset|dataloader|loader|sampler|position|cursor)\b",
    "the optimizer's state": r"optim|(^|[./])opt\b|exp_avg|momentum|adam|^slot ",
    "the step count": r"(^|[./_])(steps?|epoch|iterations?)$",
}


@dataclass
class Results:
    ranks: int
    replay: str
    secrets: Secrets  # A job may save its arguments in its checkpoint.
    findings: list[Finding] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)
    guarantees: list[str] = field(default_factory=list)  # What was seen to hold.
    comparisons: dict[str, ComparisonCount] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def count(self, what: str, skipped_because: str | None = None) -> None:
        old = self.comparisons.get(what, ComparisonCount(planned=0, made=0, skipped={}))
        skipped = (
            {skipped_because: old.skipped.get(skipped_because, 0) + 1} if skipped_because else {}
        )
        self.comparisons[what] = ComparisonCount(
            planned=old.planned + 1, made=old.made + (not skipped), skipped=old.skipped | skipped
        )

    def doubt(self, reason: str, run: CommandRun | None = None) -> None:
        output = [f"| {line}" for line in run.output.splitlines()[-_OUTPUT_LINES:]] if run else []
        self.doubts.append(Doubt(suite="resume", reason="\n".join([reason, *output])))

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
    ) -> None:
        where = Location(
            step="restore", saved_ranks=self.ranks, restored_ranks=restored_ranks or self.ranks
        )
        differences = [
            Difference(
                kind=kind,
                setting=where,
                part=each.part,
                problem=with_sides(self.secrets.hidden_in(_problem(each)), *sides),
            )
            for each in _most_telling_first(compared)[:_MOST_STORED]
        ]
        if run.failure:
            kind = "hang" if run.is_overdue else "crash"
            problem = f"the command {run.failure}"
            differences.append(
                Difference(kind=kind, setting=where, problem=problem, log=run.output)
            )
        self.findings.append(
            Finding(
                id=name,
                status="new",
                suite="resume",
                kind=kind,
                title=title,
                case="",
                replay=self.replay,
                severity="crash" if run.failure else "silent",
                seen=1,
                differences=differences,
                workaround=remedy,
                exhibits=Attachments(
                    logs=[RankLog(job=1, rank=0, text=run.output)] * bool(run.output)
                ),
            )
        )


def kinds_of_state(compared: Sequence[Comparison]) -> str:
    kinds = list(dict.fromkeys(map(_kind_of_state, _most_telling_first(compared))))
    return " and ".join(filter(None, [", ".join(kinds[:-1]), kinds[-1]]))


def some_names(compared: Sequence[Comparison]) -> str:
    names = [str(x.part) for x in compared[:_MOST_NAMED]]
    return ", ".join(names) + f" and {len(compared) - len(names)} more" * (
        len(compared) > len(names)
    )


def _kind_of_state(compared: Comparison) -> str:
    name = (
        f"{compared.part.role} {compared.part.name}".lower()
        .replace("weight ", "/")
        .replace("value ", "/")
    )
    kinds = (kind for kind, pattern in _KINDS_OF_STATE.items() if re.search(pattern, name))
    return next(kinds, "other saved values" if compared.part.role == "value" else "the weights")


def _most_telling_first(compared: Sequence[Comparison]) -> list[Comparison]:
    """A counter that differs shows what started afresh. Then one of each kind comes first."""
    ordered = sorted(
        compared, key=lambda x: x.part.role != "value" and x.equal + x.changes.values != 1
    )
    seen: dict[str, int] = {}
    turns = []
    for each in ordered:
        kind = _kind_of_state(each)
        turns.append(seen.setdefault(kind, 0))
        seen[kind] += 1
    return [each for _, each in sorted(zip(turns, ordered, strict=True), key=lambda x: x[0])]


def _problem(compared: Comparison) -> str:
    if compared.mismatch:
        return compared.mismatch
    if compared.equal + compared.changes.values == 1 and compared.examples:
        first, second = (compared.examples[0][side]["numbers"][0] for side in ("first", "second"))
        return f"the first has {first}, and the second {second}"
    tallies = {
        "only in the first": compared.only_first,
        "only in the second": compared.only_second,
        "held twice": compared.duplicates,
    }
    parts = [f"{tally.count:,} rows are {words}" for words, tally in tallies.items() if tally]
    return "; ".join([*parts, *[describe_change(compared.as_json())] * bool(compared.changed)])
