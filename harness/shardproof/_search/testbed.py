"""The testbed holds the system's environments, what they offer, and the ledger that applies.

It is all that playing and judging a case needs, and it records nothing of what the cases show.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from shardproof._cases.case import Case
from shardproof._cases.strategies.space import UNNAMED_SUITE, Space
from shardproof._cases.support import unsupported
from shardproof._check.difference import Difference
from shardproof._config.settings import Settings
from shardproof._config.suites import Suite, plainest_suite
from shardproof._core.budget import Budget
from shardproof._core.capabilities import Capabilities, Exclusion, describe_choices
from shardproof._core.cgroups import cores
from shardproof._core.checkpoint_code import CheckpointCode
from shardproof._core.errors import UsageError
from shardproof._core.progress import say
from shardproof._core.scratch import scratch_folder
from shardproof._core.shipped import LEDGER_FOLDER
from shardproof._ledger.catalogue import Catalogue
from shardproof._ledger.hints import Advice, Hints, advice_for
from shardproof._ledger.ledger import LedgerEntry, load_ledger
from shardproof._play.cluster import CaseCluster
from shardproof._processes.launcher import Launcher
from shardproof._processes.servers import obstacle_to_serving, obstacle_to_using
from shardproof._search.launchers import limits_of, open_launcher, with_own_tables
from shardproof._search.library_code import LibraryCode

_MEMORY_MARGIN = 1.1  # A later case may take a little more than the first.
# The largest built-in cases fill a buffer of 2 GiB on each of two ranks.
_LEAST_MEGABYTES_A_CASE = 5000
_MOST_JOBS = 8  # The driver draws and compares on one core, so more would wait for it.


class Testbed:
    def __init__(
        self,
        settings: Settings,
        shipped: list[LedgerEntry],
        accepted: list[LedgerEntry],
        launchers: list[Launcher],
        scratch: Path,
        base: Launcher | None = None,
    ) -> None:
        system, sides = settings.system, [*launchers, *filter(None, [base])]
        versions = [each.versions | {system.package: each.build.release} for each in sides]
        self.settings = settings
        self.launchers = launchers
        self.base = base
        self.versions = versions  # The base's come last.
        self.limits = launchers[0].limits
        self.budget = self.limits.budget
        self.releases = [each.build.release for each in launchers]
        self._all_releases = [each.build.release for each in sides]
        self.max_ranks = settings.max_ranks
        self._scratch = scratch
        self._first_folder = scratch / "first" / "job"
        self._megabytes_a_rank = 0
        self._unavailable = _lacking(settings, versions)
        self.capabilities = self._find_capabilities()
        if self.capabilities.own_tables is not None:
            self.max_ranks = min(self.max_ranks, self.capabilities.most_ranks)

        shipped = [entry for entry in shipped if system.name in entry.systems]
        accepted = [entry for entry in accepted if system.name in entry.systems]
        self.ledger = shipped + accepted
        like = system.resembles
        self._hints = Hints(load_ledger([LEDGER_FOLDER]), like, self.releases[0]) if like else None
        shipped += self._hints.of_usual_code() if self._hints else ()
        earlier = {each.id: each.pattern for each in settings.recheck if each.pattern}
        self.catalogue = Catalogue(
            shipped,
            system,
            self.capabilities,
            versions,
            earlier,
            accepted,
            settings.strict,
            bool(base),
        )

    @cached_property
    def library_code(self) -> LibraryCode | None:
        """Returns the code that the candidate's ranks trace, if they trace any."""
        launcher, base = self.launchers[0], self.base
        if not launcher.traced or launcher.why_not_traced:
            return None
        code = self.settings.system.checkpoint_code or CheckpointCode(())
        return LibraryCode(code, launcher.traced, base.packages if base else None)

    @property
    def not_applicable(self) -> list[str]:
        """Lists what the system, its release or the settings leave out."""
        settings = self.settings
        lacked = settings.system.capabilities.lacked_by(self._all_releases) + self._unavailable
        return [
            *(exclusion.reason for exclusion in lacked),
            *settings.left_out,
            *self.capabilities.not_offered(),
            *(f"other values of {name}, by --option" for name in settings.options),
        ]

    @property
    def round_trips(self) -> Suite | None:
        """Returns the shipped suite of round trips, if the run has it."""
        suite = self.settings.suites.get(plainest_suite().name)
        return None if suite is None or suite.source else suite

    @property
    def jobs(self) -> int:
        """Says how many cases are played at once."""
        if self.settings.jobs or self.settings.spans_hosts or self.settings.case:
            return self.settings.jobs or 1
        need = self._megabytes_a_rank * self.max_ranks
        return usual_jobs(cores(), self.limits.usable_megabytes, need)

    def fit_to_memory(self) -> str | None:
        """Lowers the most ranks to what memory allows, and says which counts that leaves out.

        A user's code may need any amount, so the self-check calls this after its case.
        """
        need = self._megabytes_a_rank = int(self.limits.largest_rank_megabytes * _MEMORY_MARGIN)
        usable = self.limits.usable_megabytes
        most = max(1, usable // max(1, need))
        # Where one process holds all the ranks, they need no more than it does.
        is_one_process = self.capabilities.one_process is not None
        if most >= self.max_ranks or is_one_process or self.settings.case:
            return None
        self.max_ranks = most
        return f"more than {most}, since a rank needs about {need} MB and {usable} MB are available"

    def space(self, suite: Suite | None) -> Space:
        """Returns what the suite may draw from, or an ordinary test if there is no suite."""
        return Space(
            self.settings.system.name,
            self.capabilities,
            suite.name if suite else UNNAMED_SUITE,
            self.max_ranks,
            self.environments(suite),
            rows=self.settings.rows,
        )

    def first_cluster(self) -> CaseCluster:
        """Returns the self-check's cluster, where a job that built the user's model may wait."""
        return CaseCluster(
            self.launchers[:1], self.capabilities, self._scratch, False, self._first_folder
        )

    def cluster(self, suite: Suite | None, plain: bool, on_base: bool = False) -> CaseCluster:
        launchers = [self.base] if on_base and self.base else self.launchers_of(suite)
        return CaseCluster(launchers, self.capabilities, self._scratch, plain)

    def launchers_of(self, suite: Suite | None) -> list[Launcher]:
        """An upgrade has two: that of its first job, and that of the others."""
        if not (suite and suite.upgrades):
            return self.launchers[:1]
        return [self.base, *self.launchers] if self.base else self.launchers

    def environments(self, suite: Suite | None) -> tuple[str, str] | None:
        """Names the environments of an upgrade. A path would not travel with its case."""
        if not (suite and suite.upgrades):
            return None
        places = [*filter(None, [self.settings.base]), *self.settings.environments]
        saving, restoring = (
            f"own, release {x.build.release}"
            if isinstance(place, Path) or x.build.overlay
            else place.name
            for place, x in zip(places, self.launchers_of(suite), strict=True)
        )
        return saving, restoring

    def advise(self, case: Case, differences: list[Difference]) -> Advice:
        """Guesses at a cause and a workaround for a failure that no entry is listed for."""
        twin = self.catalogue.twin(case, differences[0])
        if not self._hints:
            return Advice(None, twin.workaround if twin else None)
        facts_of = partial(self.catalogue.facts, case)
        likely = [twin] if twin else self._hints.likely_causes(differences, facts_of)
        return advice_for(differences[0], likely)

    def _find_capabilities(self) -> Capabilities:
        settings = self.settings
        for exclusion in self._unavailable if not settings.case else ():
            say(f"Leaving out {exclusion.reason}")
        offered = settings.system.capabilities.in_releases(self._all_releases).excluding(
            self._unavailable
        )
        chosen = offered.restricted_to(settings.options)
        if problem := chosen.contradiction():
            raise UsageError(f"these values of --option cannot be drawn: {problem}")
        if chosen.own_tables is None:
            return chosen
        return with_own_tables(chosen, self.launchers[0], self._first_folder, self.max_ranks)


def usual_jobs(cores: int, megabytes: int, megabytes_a_case: int) -> int:
    """A case keeps about two cores busy, but leaves gaps that a second one fills."""
    for_cores = min(cores, max(2, cores // 2), _MOST_JOBS)
    return max(1, min(for_cores, megabytes // max(megabytes_a_case, _LEAST_MEGABYTES_A_CASE)))


def _lacking(settings: Settings, versions: Sequence[Mapping[str, str]]) -> list[Exclusion]:
    """Excludes the options that need a server or a package which is not there."""
    offers = settings.system.capabilities
    obstacles = [
        (server.when, obstacle_to_serving(server, versions, settings.spans_hosts))
        for server in offers.servers
    ]
    obstacles += [(when, obstacle_to_using(x, versions)) for when, x in offers.needed_packages]
    return [Exclusion(x, f"{describe_choices(x)}, since {why}") for x, why in obstacles if why]


def _require_another_build(base: Launcher, checkout: Path | None) -> None:
    """PYTHONPATH, a model's folder or an editable install can lead the base to the checkout too."""
    homes = [checkout.resolve(), (checkout / "src").resolve()] if checkout else []
    for name in base.build.packages:
        if base.packages[name].resolve().parent in homes:
            raise UsageError(
                f"BASE imports {name} from --overlay {checkout} too, so nothing would be compared; "
                "give a BASE with its own install, and keep the checkout off its import path"
            )


@contextmanager
def open_testbed(settings: Settings, budget: Budget | None = None) -> Iterator[Testbed]:
    """Reads the ledgers, and brings up the environments. It leaves no process and no scratch."""
    with ExitStack() as cleanup:
        shipped = load_ledger([settings.shipped_ledger] if settings.shipped_ledger else [])
        accepted = load_ledger(settings.own_ledgers, settings.system)
        scratch = cleanup.enter_context(scratch_folder(settings.scratch))
        limits = limits_of(settings, budget or Budget(None))
        launchers = [
            open_launcher(settings, each, limits, cleanup, traces=not number)
            for number, each in enumerate(settings.environments)
        ]
        base = None
        if settings.base:
            overlaid = launchers[0].build.packages
            base = open_launcher(
                replace(settings, overlay=None), settings.base, limits, cleanup, overlaid
            )
            _require_another_build(base, settings.overlay)
        testbed = Testbed(settings, shipped, accepted, launchers, scratch, base)
        if settings.case and (problem := unsupported(settings.case, testbed.capabilities)):
            raise UsageError(f"cannot replay {settings.case_path} on this release: {problem}")
        yield testbed
