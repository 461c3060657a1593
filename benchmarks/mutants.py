"""Measures how many mutants of a library's save and restore code the stored openings catch.

mutmut's operators make the mutants, and a seed draws from all of them, on any line. Each is laid
over the installed library, and the opening's cases that run its line are played until one fails.

A survivor counts against the openings unless mutant_labels.json says that it changes no saved or
restored state, or that its line cannot run here. Those labels are model-labelled. Until a survivor
has one, it gets only the first few cases. Results are kept in build/mutants, and a later call goes
on from there.
"""

import argparse
import difflib
import json
import random
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import libcst
from figures import show
from libcst.metadata import MetadataWrapper, PositionProvider
from mutmut.mutation.mutators import mutation_operators

from shardproof._cases.case import Case
from shardproof._config.settings import make_settings
from shardproof._core.errors import UsageError
from shardproof._core.json_files import digest
from shardproof._core.threads import in_threads
from shardproof._search.library_code import SourceFile
from shardproof._search.outcome import Outcome, examine
from shardproof._search.stored_opening import opening_cases, opening_file
from shardproof._search.testbed import Testbed, open_testbed

LIBRARIES = {"TFRA": ("tfra-horovod", "tfra"), "DCP": ("torch",)}
RESULTS = Path(__file__).parents[1] / "build" / "mutants"
LABELS = Path(__file__).with_name("mutant_labels.json")
GAP = "a gap"
NOT_COUNTED = ("changes no saved or restored state", "needs a GPU or another environment")
CASES_BEFORE_A_LABEL = 4


class Mutant(NamedTuple):
    name: str
    library: str
    path: str
    line: int
    source: str
    change: str


def kept_file(name: str, systems: tuple[str, ...]) -> Path:
    """What was found with another opening no longer holds."""
    openings = digest(*(opening_file(each).read_text() for each in systems))
    return RESULTS / f"{name.replace('/', '-')}-{openings}.json"


def play(testbed: Testbed, case: Case) -> Outcome:
    suite = testbed.settings.suites[case.suite]
    return examine(suite, case, testbed.cluster(suite, False), testbed.catalogue)


@cache
def survey(system: str) -> Any:
    """Says where the library's files are, and which cases run each statement that is named."""
    if not (kept := kept_file(system, (system,))).exists():
        with open_testbed(make_settings({"system": system})) as testbed:
            code = testbed.library_code
            assert code
            runs: dict[str, list[int]] = {f"{x.path}:{x.line}": [] for x in code.named}
            cases = [case for case, _ in opening_cases(testbed)]
            for number, outcome in enumerate(in_threads(partial(play, testbed), cases)):
                if outcome.new or outcome.undecided:
                    raise SystemExit(f"{system} fails with no mutant: {outcome.case!r}: {outcome}")
                for spot in code.reached(outcome.cluster.history.arcs) & code.named:
                    runs[f"{spot.path}:{spot.line}"] += [number] if spot.to is None else []
            files = {path: str(file) for path, file in testbed.launchers[0].traced.items()}
        kept.write_text(json.dumps({"files": files, "runs": runs}))
    return json.loads(kept.read_text())


def mutants_of(library: str, seed: int) -> Iterator[Mutant]:
    surveyed, found = survey(LIBRARIES[library][0]), []
    for path, file in surveyed["files"].items():
        source, module = SourceFile(Path(file)), libcst.parse_module(Path(file).read_bytes())
        places = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
        for node, place in places.items():
            line = source.start_of(place.start.line)
            for kind, _, operator in mutation_operators:
                if isinstance(node, kind) and f"{path}:{line}" in surveyed["runs"]:
                    found += [(path, line, module, node, each) for each in operator(node)]
    random.Random(seed).shuffle(found)
    for path, line, module, node, changed in found:
        text = libcst.ensure_type(module.deep_replace(node, changed), libcst.Module).code
        lines = difflib.unified_diff(module.code.splitlines(), text.splitlines(), n=0)
        change = "\n".join(islice(lines, 3, None))
        name = f"{Path(path).name}:{line}:{digest(change)}"
        yield Mutant(name, library, path, line, text, change)


def cases_that_run(mutant: Mutant) -> list[tuple[str, int]]:
    """The systems take turns, so that the first few cases are of both."""
    spot = f"{mutant.path}:{mutant.line}"
    own = ([(x, at) for at in survey(x)["runs"][spot]] for x in LIBRARIES[mutant.library])
    return list(filter(None, chain(*zip_longest(*own))))


def first_failure(mutant: Mutant, system: str, numbers: list[int]) -> str | None:
    with tempfile.TemporaryDirectory() as checkout:
        (module := Path(checkout, mutant.path)).parent.mkdir(parents=True)
        module.write_text(mutant.source)
        try:
            with open_testbed(make_settings({"system": system, "overlay": checkout})) as testbed:
                cases = opening_cases(testbed)
                for outcome in (play(testbed, cases[at][0]) for at in numbers):
                    if outcome.new or outcome.undecided:
                        return outcome.new[0].kind if outcome.new else "undecided"
        except UsageError as error:
            if "cannot load" not in str(error):
                raise
            return "undecided"
    return None


def try_mutant(mutant: Mutant, label: str | None) -> str | None:
    """Returns the kind of the failure that caught it."""
    kept = kept_file(mutant.name, LIBRARIES[mutant.library])
    result: Any = json.loads(kept.read_text()) if kept.exists() else {"caught": None, "played": 0}
    cases = cases_that_run(mutant)[: None if label == GAP else CASES_BEFORE_A_LABEL]
    if label == GAP and not cases:  # An import is not traced, nor is a process that a rank starts.
        first = LIBRARIES[mutant.library][0]
        cases = [(first, at) for at in sorted(set().union(*survey(first)["runs"].values()))]
    for system in LIBRARIES[mutant.library]:
        numbers = [at for own, at in cases[result["played"] :] if own == system]
        if numbers and not result["caught"]:
            result["caught"] = first_failure(mutant, system, numbers)
    kept.write_text(json.dumps(result | {"played": max(result["played"], len(cases))}))
    caught: str | None = result["caught"]
    return caught


def counted(fates: Counter[str]) -> int:
    return fates.total() - sum(fates[each] for each in NOT_COUNTED)


def measure(library: str, seed: int, count: int, at_once: int) -> Counter[str]:
    """Draws until `count` mutants are caught, or have no label that sets them aside."""
    labels = {k: v["label"] for k, v in json.loads(LABELS.read_text())["labels"].items()}
    for system in LIBRARIES[library]:
        survey(system)
    drawn, fates = mutants_of(library, seed), Counter[str]()
    with ProcessPoolExecutor(at_once) as pool:
        while batch := list(islice(drawn, count - counted(fates))):
            results = pool.map(try_mutant, batch, [labels.get(each.name) for each in batch])
            for mutant, caught in zip(batch, results, strict=True):
                label = labels.get(mutant.name)
                missed = "survived" if cases_that_run(mutant) else "not reached"
                fates[caught or (label if label in NOT_COUNTED else missed)] += 1
                words = f"caught ({caught})" if caught else f"{missed}: {label or 'NO LABEL'}"
                print(f"{mutant.name}: {words}\n{mutant.change}", flush=True)
    return fates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--mutants", type=int, default=30, help="that change state, for a library")
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=list(LIBRARIES))
    parser.add_argument("--at-once", type=int, default=2)
    flags = parser.parse_args()
    RESULTS.mkdir(parents=True, exist_ok=True)
    fates = {x: measure(x, flags.seed, flags.mutants, flags.at_once) for x in flags.libraries}
    for name, counts in [*fates.items(), ("all", sum(fates.values(), Counter[str]()))]:
        changing = counted(counts)
        caught = changing - counts["survived"] - counts["not reached"]
        print(f"{name}: {dict(counts)}")
        show(f"mutants, {name}: % caught ({caught} of {changing})", 100 * caught / changing, 90)


if __name__ == "__main__":
    main()
