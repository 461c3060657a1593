"""Listens to a search, and counts how much of the library's save and restore code it has run."""

from collections import defaultdict
from collections.abc import Set

from shardproof._report.library_coverage import ChangedLines, LibraryCoverage, UnreachedBranches
from shardproof._search.events import CaseExamined, Event
from shardproof._search.library_code import CodeSpot, LibraryCode


class ReachedCode:
    def __init__(self, code: LibraryCode | None, why_not_measured: str | None) -> None:
        self._code = code
        self._why_not_measured = why_not_measured
        self._reached: set[CodeSpot] = set()

    def handle(self, event: Event) -> None:
        match event:
            case CaseExamined(outcome) if outcome.is_decided and self._code:
                self._reached |= self._code.reached(outcome.cluster.history.arcs)

    def summary(self) -> LibraryCoverage | None:
        if self._why_not_measured:
            return LibraryCoverage(why_not_measured=self._why_not_measured)
        return summarise(self._code, self._reached) if self._code else None


def summarise(code: LibraryCode, reached: Set[CodeSpot]) -> LibraryCoverage:
    branches = {spot for spot in code.named if spot.to is not None}
    lines = code.named - branches
    by_reason = defaultdict(list)
    for spot in sorted(branches - reached):
        why = code.why_unreached(spot)
        by_reason[(why.reason, why.cannot_run) if why else (None, False)].append(
            f"{code.function_of(spot)}, line {spot.line} to {spot.to}: {code.text_of(spot)}"
        )
    entered = set(map(code.function_of, lines & reached))
    unreached = [f"{x.path}:{x.line}: {code.text_of(x)}" for x in sorted(code.changed - reached)]
    return LibraryCoverage(
        modules=sorted({spot.path for spot in lines}),
        lines=len(lines),
        reached_lines=len(lines & reached),
        branches=len(branches),
        reached_branches=len(branches & reached),
        unreached_functions=sorted(set(map(code.function_of, lines)) - entered),
        unreached_branches=[
            UnreachedBranches(reason=reason, cannot_run=cannot_run, branches=listed)
            for (reason, cannot_run), listed in by_reason.items()
        ],
        changed=ChangedLines(lines=len(code.changed), unreached=unreached)
        if code.changed
        else None,
    )
