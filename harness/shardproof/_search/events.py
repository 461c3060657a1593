"""Defines the events by which a search says what it does and finds.

The search keeps only what it needs in order to choose its next case, and reads nothing back from
those who listen. They show the progress, count the coverage and build the report. Events are
delivered in order, in the search's own thread, and each is handled before the search goes on.
"""

from collections.abc import Callable
from dataclasses import dataclass

from shardproof._cases.case import Case
from shardproof._check.difference import Difference
from shardproof._ledger.facts import Fact
from shardproof._ledger.hints import Advice
from shardproof._ledger.ledger import LedgerEntry
from shardproof._ledger.pattern import Pattern
from shardproof._report.report import Repeats
from shardproof._search.outcome import Outcome


@dataclass(eq=False)
class Planned:
    """Holds a case that the search means to play, and the reason for it."""

    case: Case
    # It is outstanding under this topic and name until it has been played. A random case has none.
    topic: str = ""
    name: str = ""
    plain: bool = False
    is_stored: bool = False  # It comes from a file, and so is not shrunk, and may show a fix.
    entry: LedgerEntry | None = None  # The entry whose case it is.
    was_drawn: bool = False  # If the case comes from a file, whether shardproof had chosen it.


@dataclass(frozen=True)
class News:
    """The search has something to tell a person who is watching. The report does not keep it."""

    text: str


@dataclass(frozen=True)
class PairsDrawn:
    """Candidates with these pairs of choices were drawn, whether or not any of them is played."""

    pairs: set[str]


@dataclass(frozen=True)
class Outstanding:
    """Something ought to be played. It is not reached, unless its case is examined later."""

    topic: str
    name: str


@dataclass(frozen=True)
class NotApplicable:
    """Something cannot be played in this run."""

    what: str


@dataclass(frozen=True)
class CaseExamined:
    """A case was played and judged. Its snapshots are set aside after this event."""

    outcome: Outcome
    planned: Planned | None  # It is None for a round trip that stands in for a failing history.


@dataclass(frozen=True)
class FindingConfirmed:
    """A new failure has shown with plainly launched ranks, and has been given its id."""

    name: str
    outcome: Outcome
    seen_as: list[Difference]  # All that it has shown, also when forked and before shrinking.
    first_case: Case  # As it was before shrinking.
    pattern: Pattern
    facts: list[dict[str, Fact]]
    repeats: Repeats
    is_shrunk: bool
    twin: LedgerEntry | None
    advice: Advice
    replaces: str | None  # A finding of the same look, whose case is larger.
    plays: Repeats | None  # Of a regression: how many of the candidate's were worse than the base.


@dataclass(frozen=True)
class FailureCleared:
    """A failure that seemed worse than on the base has turned out not to be."""

    outcome: Outcome
    is_race: bool


@dataclass(frozen=True)
class FailureRepeated:
    """Another case has failed in the way of an earlier finding or doubt."""

    name: str
    outcome: Outcome
    is_lookalike: bool = False  # It does not fit the finding's pattern, and only looks the same.


@dataclass(frozen=True)
class DoubtRaised:
    """Something is undecided, so the run cannot pass."""

    reason: str
    case: Case | None = None
    suite: str | None = None
    name: str | None = None  # The id under which repeats of an unconfirmed failure are counted.


Event = (
    News
    | PairsDrawn
    | Outstanding
    | NotApplicable
    | CaseExamined
    | FindingConfirmed
    | FailureCleared
    | FailureRepeated
    | DoubtRaised
)
Emit = Callable[[Event], None]
