"""The agenda lists the cases that a search means to play, the most valuable first."""

from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from shardproof._cases.case import Case
from shardproof._cases.strategies.novelty import Novelty, cost
from shardproof._cases.support import unsupported
from shardproof._config.settings import Settings
from shardproof._config.suites import Suite
from shardproof._ledger.forecast import Forecast
from shardproof._search.events import Emit, NotApplicable, Outstanding, PairsDrawn, Planned
from shardproof._search.fuller_cases import fuller_case
from shardproof._search.mix import OPENING_SHARE, Source, Stream, in_turns
from shardproof._search.pairs import Explored
from shardproof._search.steering import Steering
from shardproof._search.stored_opening import opening_cases
from shardproof._search.testbed import Testbed

_LEDGER_SHARE = 5
_CASES_OF_CHANGES = 6
_BEFORE_CONTROLS = 40  # Cases of a stored opening.
_OPENING = "opening cases"


def fraction_of(settings: Settings, suites: Sequence[Suite], searched: Collection[str]) -> float:
    """Says what these suites get of the time that is left to them and to those that come later."""
    timed = filter(settings.is_timed, settings.suites.values())
    later = [each for each in timed if each not in suites and each.name not in searched]

    def share(suite: Suite) -> float:
        return suite.share + (OPENING_SHARE if suite is _opener(settings) else 0)

    own, rest = sum(map(share, suites)), sum(map(share, later))
    return own / (own + rest) if own else 1


def _opener(settings: Settings) -> Suite | None:
    """The first suite plays a case for each small rank pair, and the others need not."""
    first = next(filter(settings.is_timed, settings.suites.values()), None)
    return first if first and first.opening == "rank-pairs" else None


def forecast_for(testbed: Testbed) -> Forecast:
    """With a base, a case that meets a known bug can still show a regression."""
    applying = [entry for entry in testbed.ledger if testbed.releases[0] in entry.releases]
    return Forecast([] if testbed.base else applying, testbed.capabilities)


def _source(testbed: Testbed, suite: Suite, explored: Explored, novelty: Novelty) -> Source:
    # With a coverage file, each run draws other candidates, even if it is given the same seed.
    seed = testbed.settings.seed
    varied = f"{seed}+{explored.runs}" if explored.runs else seed
    return Source(testbed.space(suite), suite, varied, novelty)


class Agenda:
    def __init__(
        self,
        testbed: Testbed,
        suites: Sequence[Suite],
        explored: Explored,
        steering: Steering,
        emit: Emit,
    ) -> None:
        self._testbed = testbed
        self._settings = testbed.settings
        self._suites = suites
        self._emit = emit
        opening = opening_cases(testbed)
        self._has_stored_opening = bool(opening)
        self._sources: dict[str, Source] = {}
        forecast = forecast_for(testbed)
        for suite in suites:
            novelty = Novelty(
                testbed.capabilities,
                explored.held.get(suite.name),
                forecast.meets_known,
                lambda pairs: emit(PairsDrawn(pairs)),
                steering.weight_of,
            )
            novelty.count_as_tried(case for case, _ in opening if case.suite == suite.name)
            self._sources[suite.name] = _source(testbed, suite, explored, novelty)
        self._stored = [(x, runs_change) for x, runs_change in opening if x.suite in self._sources]
        self._spares = {suite: source.spare() for suite, source in self._sources.items()}
        opener = _opener(self._settings)
        self._opener = self._sources.get(opener.name) if opener else None
        self.ledger = self._ledger_cases()
        self.earlier = self._earlier_cases()

    def quick(self) -> tuple[list[Planned], list[Planned]]:
        """Returns one case of each suite, and a few more for a run that has the time."""
        simplest = self._opener.simplest() if self._opener else []
        others = [x.at_random(1) for x in self._sources.values() if x is not self._opener]
        needed = [*simplest[:1], *(case for each in others for case in each.cases)]
        return list(map(Planned, needed)), list(map(Planned, simplest[1:]))

    def take_cases_of_changes(self) -> list[Planned]:
        """Takes the first few cases that run a changed function out of the stored opening."""
        taken = [each for each in self._stored[:_CASES_OF_CHANGES] if each[1]]
        del self._stored[: len(taken)]
        return [self._list_stored(case) for case, _ in taken]

    def in_turns(self, played: Collection[str]) -> Iterator[Planned]:
        """After the stored opening, every kind takes turns. The random ones do not end.

        `played` has the suites that have had a case already.
        """
        settings = self._settings
        stored = [self._list_stored(case) for case, _ in self._stored]
        opening = self._drawn_opening()
        random = {name: x.at_random(settings.examples) for name, x in self._sources.items()}
        # A self-check has done the work of the first opening case.
        first = [] if played else [*stored, *opening][:1]
        # The suites that must have a case come next.
        for suite, stream in random.items():
            has_one = suite in played or any(x.case.suite == suite for x in first)
            if settings.needs_a_case(suite) and not has_one:
                own = [each for each in stored if each.case.suite == suite]
                first += own[:1] or map(Planned, islice(stream.cases, 1))
                stream.owed = 0
        ledger = [] if settings.whole_ledger else self.ledger
        opening = [each for each in opening if each not in first]
        if stored:
            # It may fill the budget. These show that a failure is seen, and that plain ranks work.
            controls = [each for each in ledger if each.entry and each.entry.control]
            stored[_BEFORE_CONTROLS:_BEFORE_CONTROLS] = [*opening, *controls]
            opening, ledger = [], [each for each in ledger if each not in controls]
        timed = filter(settings.is_timed, settings.suites.values())
        part = sum(x.share for x in self._suites) / max(1, sum(x.share for x in timed))
        streams = [_stream(opening, OPENING_SHARE), _stream(ledger, _LEDGER_SHARE * part)]
        for each in self._suites:
            if each.opening == "save-paths" and self._draws_opening(each):
                streams.append(self._sources[each.name].opening_histories())
        if self._opener:
            streams.append(self._opener.with_many_ranks(settings.examples))
        by_case = {id(each.case): each for each in [*opening, *ledger]}
        yield from first
        yield from (each for each in stored if each not in first)
        for case in in_turns([*streams, *random.values()], lambda: settings.searches, self._cost):
            yield by_case.get(id(case)) or Planned(case)

    def fuller_ledger(self) -> list[Planned]:
        """Returns a larger version of each of the ledger's cases, for a run with a base."""
        cases = (fuller_case(each.case, self._testbed.capabilities) for each in self.ledger)
        return [Planned(each, was_drawn=True) for each in cases if each]

    def spare(self, suite: str) -> list[Planned]:
        """Draws the next of the suite's spare cases, unless it has none left."""
        return list(map(Planned, islice(self._spares.get(suite, ()), 1)))

    def _cost(self, case: Case) -> int:
        return cost(case, self._testbed.capabilities)

    def _list(self, planned: Planned) -> Planned:
        self._emit(Outstanding(planned.topic, planned.name))
        return planned

    def _list_stored(self, case: Case) -> Planned:
        return self._list(Planned(case, _OPENING, case.summary(), was_drawn=True))

    def _draws_opening(self, suite: Suite) -> bool:
        return bool(suite.source) or not self._has_stored_opening

    def _drawn_opening(self) -> list[Planned]:
        suite = _opener(self._settings)
        if not (suite and self._opener):
            return []
        cases = self._opener.opening().cases if self._draws_opening(suite) else ()
        planned = [Planned(case, _OPENING, case.summary()) for case in cases]
        plain = self._opener.plain()
        planned.append(Planned(plain, _OPENING, f"{plain.summary()}, plain", plain=True))
        return list(map(self._list, planned))

    def _ledger_cases(self) -> list[Planned]:
        """The controls come first, since they show that shardproof can see a failure."""
        testbed, planned = self._testbed, []
        for entry in {entry.id: entry for entry in testbed.ledger}.values():
            if entry.case is None:
                continue
            # An entry may serve several systems. Its case runs on each that has its choices.
            case = entry.case.model_copy(update={"system": self._settings.system.name})
            if case.suite not in self._sources or not self._belongs(case):
                continue
            # A race that corrupts memory can end in any way, which would be a false alarm.
            if entry.race and entry.severity == "crash":
                self._emit(NotApplicable(f"the case of {entry.id}, a race that can end in any way"))
                continue
            if max(case.rank_counts) > testbed.max_ranks or unsupported(case, testbed.capabilities):
                self._emit(NotApplicable(f"the case of {entry.id}"))
                continue
            topic = "the ledger's cases (--whole-ledger plays them all)"
            planned.append(
                Planned(case, topic, entry.id, is_stored=True, entry=entry, was_drawn=True)
            )
        planned.sort(key=lambda x: (not (x.entry and x.entry.control), self._cost(x.case)))
        return list(map(self._list, planned))

    def _earlier_cases(self) -> list[Planned]:
        """Lists the cases of --recheck, and takes those that the ledger has too out of its list."""
        testbed, planned = self._testbed, []
        for finding in self._settings.recheck:
            if finding.suite not in self._sources:
                continue
            case = finding.case_data
            listed = [x for x in self.ledger if x.name == finding.id]
            self.ledger = [x for x in self.ledger if x not in listed]
            planned += listed
            if case and any(x.case.digest() == case.digest() for x in listed):
                continue
            if case and self._belongs(case) and not unsupported(case, testbed.capabilities):
                topic = "the earlier report's cases"
                own = Planned(case, topic, finding.id, is_stored=True, was_drawn=finding.drawn)
                planned.append(self._list(own))
            else:
                self._emit(NotApplicable(f"the earlier case of {finding.id}"))
        return planned

    def _belongs(self, case: Case) -> bool:
        return case.environments == self._testbed.environments(self._settings.suites[case.suite])


def _stream(planned: list[Planned], share: float) -> Stream:
    return Stream((each.case for each in planned), share, owed=len(planned))
