"""Finds the commit or the release at which a case began or ceased to fail.

"Fails" means that a build loses something that the better end does not, as in a run with --against.
So no ledger is needed, and a case that meets an older bug at both ends can be bisected too.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from shardproof._check.difference import Difference
from shardproof._check.losses import Losses
from shardproof._check.regressions import worse_than_base
from shardproof._config.settings import Settings
from shardproof._core.errors import UsageError
from shardproof._core.git import GitError, git
from shardproof._core.progress import printable, say
from shardproof._core.scratch import scratch_folder
from shardproof._core.words import plural
from shardproof._report.patterns import describe_pattern
from shardproof._search.outcome import examine
from shardproof._search.testbed import open_testbed

_PLAYS_OF_AN_END = 3
_MOST_PLAYS = 20
_CHANCE_OF_A_MISS = 0.01  # That a race spares a bad commit in all its plays.


@dataclass(frozen=True)
class Bisection:
    lines: list[str]
    is_found: bool


@contextmanager
def _playing(settings: Settings) -> Iterator[Callable[[], Losses]]:
    """Loads a build, and gives a function that plays the case. Both raise UsageError if in vain."""
    case = settings.case
    assert case
    suite = settings.suites[case.suite]
    with open_testbed(settings) as testbed:

        def play() -> Losses:
            cluster = testbed.cluster(suite, plain=False)
            outcome = examine(suite, case, cluster, testbed.catalogue, goes_on=True)
            unplayed = None if outcome.differences else outcome.comparisons.why_inconclusive
            if reason := outcome.undecided or unplayed:
                raise UsageError(reason.partition("\n")[0])
            return Losses(cluster.history, outcome.differences)

        yield play


def _plays(settings: Settings) -> list[Losses]:
    with _playing(settings) as play:
        return [play() for _ in range(_PLAYS_OF_AN_END)]


def _worse(plays: Sequence[Losses], bases: Sequence[Losses]) -> list[list[Difference]]:
    """Returns what each play loses and no base does. A step that the base never reached is none."""
    found = (worse_than_base(each, bases, plays) for each in plays)
    return [[x for x in each if x.in_base != "unreached"] for each in found]


def bisect_releases(sides: Sequence[Settings]) -> Bisection:
    """Plays the case in each environment, since a bug may come and go again."""
    played: list[tuple[str, list[Losses]]] = []
    lines = []
    for settings in sides:
        name = settings.environment_names[0]
        try:
            played.append((name, plays := _plays(settings)))
        except UsageError as error:
            lines.append(f"{name}: skipped, since {error}")
            continue
        lost = [each.difference for play in plays for each in play.by_spot.values()]
        lines.append(f"{name}: {describe_pattern(lost[:1]) if lost else 'holds'}")
    changes = []
    for (earlier, before), (name, now) in pairwise(played):
        if any(_worse(now, before)):
            changes.append(f"FIRST BAD: {name}. It loses what {earlier} does not.")
        elif any(_worse(before, now)):
            changes.append(f"FIXED: {name}. It no longer loses what {earlier} does.")
    if not changes:
        alike = "ends alike in all that can play it" if played[1:] else "needs two that can play it"
        return Bisection([*lines, "", f"UNDECIDED: the case {alike}"], is_found=False)
    return Bisection([*lines, "", *changes], is_found=True)


def bisect_commits(settings: Settings, checkout: Path, good: str, bad: str) -> Bisection:
    """Works in a clone that borrows the checkout's objects, and so leaves no trace in it."""
    ends = {"good": _commit(checkout, "--good", good), "bad": _commit(checkout, "--bad", bad)}
    if ends["good"] == ends["bad"]:
        raise UsageError(f"--good {good} and --bad {bad} are the same commit")
    # If the bad commit is the older one, the search is for the commit that mended the case.
    common = git(checkout, "merge-base", *ends.values(), allowed=1)
    old, new = ("bad", "good") if common == ends["bad"] else ("good", "bad")
    with scratch_folder(settings.scratch) as scratch:
        clone, top = scratch / "clone", git(checkout, "rev-parse", "--show-toplevel")
        git(scratch, "clone", "--quiet", "--shared", "--no-checkout", top, clone)
        overlay = clone / git(checkout, "rev-parse", "--show-prefix")
        judge = _CommitJudge(replace(settings, overlay=overlay), clone, ends)
        terms = {old: "good", new: "bad", "skip": "skip"}  # To git, the older end is the good one.
        said = git(clone, "bisect", "start", "--no-checkout", ends[new], ends[old])
        while said.startswith("Bisecting:"):
            commit = git(clone, "rev-parse", "BISECT_HEAD")
            said = git(clone, "bisect", terms[judge.verdict(commit)], commit, allowed=2)
        commits = re.findall(r"^[0-9a-f]{40,}(?=$| is the first)", said, re.MULTILINE)
        if not commits:
            raise UsageError(f"git bisect stopped: {said}")
        lines = [f"At {bad}, {describe_pattern(judge.loss)}.", judge.summary(), ""]
        named = [_one_line(clone, each) for each in commits]
    if named[1:]:
        unsure = f"UNDECIDED: since commits were skipped, the first {new} one may be any of these:"
        return Bisection([*lines, unsure, *(f"  {each}" for each in named)], is_found=False)
    return Bisection([*lines, f"FIRST {new.upper()}: {named[0]}"], is_found=True)


class _CommitJudge:
    """Making one plays both ends, and so learns which loss to look for."""

    def __init__(self, settings: Settings, clone: Path, ends: dict[str, str]) -> None:
        self._settings, self._clone = settings, clone
        self._verdicts: list[str] = []
        self._good, bad = (self._plays_of_end(name, ends[name]) for name in ("good", "bad"))
        if any(each.by_spot for each in self._good) and settings.fork:
            # Forks share their addresses, so stray memory would look repeatable in one server.
            self._good += self._plays_of_end("good", ends["good"])
        worse = list(filter(None, _worse(bad, self._good)))
        if not worse:
            how = "loses no more at --bad than at --good" if bad[0].by_spot else "holds at --bad"
            raise UsageError(f"the case {how}, so there is nothing to bisect")
        self.loss = worse[0]
        self._plays_of_a_pass = 1
        if len(worse) < len(bad):
            needed = math.log(_CHANCE_OF_A_MISS, 1 - len(worse) / (len(bad) + 1))
            self._plays_of_a_pass = min(_MOST_PLAYS, math.ceil(needed))

    def verdict(self, commit: str) -> str:
        """Returns "good", "bad" or "skip"."""
        try:
            with _playing(self._checked_out(commit)) as play:
                verdicts = (self._verdict_of(play()) for _ in range(self._plays_of_a_pass))
                verdict, why = next((each for each in verdicts if each != "good"), "good"), ""
        except UsageError as error:
            verdict, why = "skip", f" ({error})"
        say(printable(f"{verdict}: {_one_line(self._clone, commit)}{why}"))
        self._verdicts.append(verdict)
        return verdict

    def summary(self) -> str:
        tried = f"{plural(len(self._verdicts), 'commit')} between the two ends"
        words = f"It was played on {tried}, of which {self._verdicts.count('skip')} could not tell."
        if self._plays_of_a_pass > 1:
            words += f" It is a race, so a good commit had to pass {self._plays_of_a_pass} times."
        return words

    def _verdict_of(self, losses: Losses) -> str:
        """A commit that fails in another way may hide the loss, so it cannot be called good."""
        (worse,) = _worse([losses], self._good)
        sought = {(each.setting, each.part, each.evidence.is_failure) for each in self.loss}
        if any((each.setting, each.part, each.evidence.is_failure) in sought for each in worse):
            return "bad"
        return "skip" if any(each.evidence.is_failure for each in worse) else "good"

    def _plays_of_end(self, name: str, commit: str) -> list[Losses]:
        say(printable(f"Playing --{name}: {_one_line(self._clone, commit)}"))
        try:
            return _plays(self._checked_out(commit))
        except UsageError as error:
            raise UsageError(f"the case cannot be played at --{name}: {error}") from None

    def _checked_out(self, commit: str) -> Settings:
        git(self._clone, "checkout", "--quiet", "--force", "--detach", commit)
        return self._settings


def _commit(checkout: Path, flag: str, revision: str) -> str:
    git(checkout, "rev-parse", "--git-dir")
    with suppress(GitError):
        return git(checkout, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    raise UsageError(f"{flag} {revision!r} is no commit of {checkout}")


def _one_line(clone: Path, commit: str) -> str:
    return git(clone, "log", "-1", "--no-show-signature", "--format=%H %s", commit)
