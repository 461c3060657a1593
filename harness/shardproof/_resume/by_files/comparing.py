"""Compares the files that two runs wrote. Each is compared, or is listed as a log."""

import filecmp
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from shardproof._core.progress import activity
from shardproof._core.words import first_few, joined_with_and
from shardproof._files.contents import Checkpoint
from shardproof._files.files import in_number_order
from shardproof._files.matchup import Matchup
from shardproof._files.selection import Selection
from shardproof._report.checkpoints import describe_change, with_sides
from shardproof._resume.findings import ROLES_IN_WORDS, Problem
from shardproof._resume.folders import NUMBER, is_text, kind_of
from shardproof._resume.job import ResumedJob
from shardproof._resume.saved import SavedItem
from shardproof._state.comparison import Comparison

# Libraries count their saves and record their timings in these, so they differ after any restart.
_BOOKKEEPING = (
    "*/save_counter",
    "*trainer_state.json/log_history*",
    "*trainer_state.json/stateful_callbacks.TrainerControl.*",
    # A model that was loaded describes itself otherwise than one that was built.
    *("*.keras/config.json/*", "*@model_config*", "*@training_config*"),
    *("*saved_model.pb", "*keras_metadata.pb"),
)
# TensorFlow saves the batches that it has prefetched, and how many those are depends on timing.
_ITERATOR = "/.ATTRIBUTES/ITERATOR_STATE"
_SHORT_TEXT = 100


class Written(NamedTuple):
    folder: Path
    files: Set[str]


class Change(NamedTuple):
    """A part of an item that differs."""

    comparison: Comparison
    path: str  # Of its item.
    is_small: bool  # Whether it is one number or a few words, which may be a count or a time.
    is_text: bool  # Whether it is a whole file of text in no known format.
    values: tuple[str | None, str | None]  # Of one number or one plain value.

    @property
    def name(self) -> str:
        return self.comparison.part.name

    @property
    def key(self) -> str:
        """It is the same in another comparison, whose files may have other numbers."""
        return kind_of(self.path) + self.name.removeprefix(self.path)

    @property
    def has_no_role(self) -> bool:
        return self.comparison.part.role not in ROLES_IN_WORDS

    @property
    def is_float(self) -> bool:
        return any("." in (each or "") for each in self.values)

    def problem(self, sides: tuple[str, str]) -> Problem:
        compared = self.comparison
        if compared.mismatch:
            words = compared.mismatch
        elif None not in self.values:
            words = f"the first has {self.values[0]}, and the second {self.values[1]}"
        else:
            tallies = {
                "only in the first": compared.only_first,
                "only in the second": compared.only_second,
                "held twice": compared.duplicates,
            }
            parts = [f"{x.count:,} rows are {words}" for words, x in tallies.items() if x]
            parts += [describe_change(compared.as_json())] if compared.changed else []
            words = "; ".join(parts)
        return "changed-bits", compared.part, with_sides(words, *sides)


@dataclass
class FileChanges:
    changes: list[Change] = field(default_factory=list)
    compared: list[SavedItem] = field(default_factory=list)  # Of the first run.
    unwritten: list[SavedItem] = field(default_factory=list)  # The second wrote none of their kind.
    extra: list[SavedItem] = field(default_factory=list)  # The first wrote none of their kind.
    uneven: set[str] = field(default_factory=set)  # Kinds of which the runs wrote other counts.

    @property
    def arrays(self) -> set[str]:
        """Returns the names of the compared parts that are more than one number."""
        return {
            item.prefix + part.name
            for item in self.compared
            for part in item.content.state.parts
            if not (item.is_parsed and _is_small(part.name, item.content))
        }

    def without(self, keys: Collection[str]) -> list[Change]:
        return [each for each in self.changes if each.key not in keys]


def compare_written(job: ResumedJob, first: Written, second: Written) -> FileChanges:
    outcome = FileChanges()
    with activity("comparing two checkpoints"):
        ours, theirs = (_by_kind(job.items(*each)) for each in (first, second))
        outcome.extra = [x for kind, own in theirs.items() if kind not in ours for x in own]
        for kind, own in ours.items():
            if kind not in theirs:
                outcome.unwritten += own
                continue
            if len(own) != len(theirs[kind]):
                outcome.uneven.add(kind)
            for one, other in _paired(own, theirs[kind]):
                outcome.compared.append(one)
                if not _has_same_bytes(first.folder, one, second.folder, other):
                    outcome.changes += _changes(job, first.folder, one, other)
    return outcome


def shows_training(changes: Sequence[Change]) -> bool:
    """Tells whether more than counts and settings have changed."""
    return any(not each.is_small or (each.is_float and each.has_no_role) for each in changes)


def has_only_changed_arrays(outcome: FileChanges) -> bool:
    """Tells whether there are arrays, and each of them differs."""
    return bool(outcome.arrays) and outcome.arrays <= {each.name for each in outcome.changes}


def most_telling_first(changes: Sequence[Change]) -> list[Change]:
    """A counter that differs shows what started afresh. Then one of each role comes first."""
    seen: Counter[str] = Counter()
    turns = []
    for each in sorted(changes, key=lambda x: None in x.values):
        seen[role := each.comparison.part.role] += 1
        turns.append((seen[role], each))
    return [each for _, each in sorted(turns, key=lambda x: x[0])]


def kinds_of_state(changes: Sequence[Change]) -> str:
    """What the files give no role is called by its own name."""
    parts = [each.comparison.part for each in most_telling_first(changes)]
    kinds = list(dict.fromkeys(ROLES_IN_WORDS[x.role] for x in parts if x.role in ROLES_IN_WORDS))
    others = [repr(part.name) for part in parts if part.role not in ROLES_IN_WORDS]
    kinds += [others[0], f"{len(others) - 1:,} more parts"] if others[2:] else others
    return joined_with_and(kinds)


def some_names(changes: Sequence[Change]) -> str:
    return first_few([str(each.comparison.part) for each in changes], 5)


def _by_kind(items: list[SavedItem]) -> dict[str, list[SavedItem]]:
    kinds = defaultdict(list)
    for each in sorted(items, key=lambda x: in_number_order(x.path)):
        kinds[kind_of(each.path)].append(each)
    return kinds


def _paired(
    ours: list[SavedItem], theirs: list[SavedItem]
) -> Iterator[tuple[SavedItem, SavedItem]]:
    """The last saves may have other numbers, as when they are counted, and so may their parts."""
    last, other_last = (NUMBER.findall(each[-1].path) for each in (ours, theirs))
    others = {tuple(NUMBER.findall(each.path)): each for each in theirs}
    for each in ours:
        numbers = zip(NUMBER.findall(each.path), last, other_last, strict=True)
        wanted = tuple(own if a == b else b if own == a else "" for own, a, b in numbers)
        if wanted in others:
            yield each, others[wanted]


def _has_same_bytes(folder: Path, item: SavedItem, other_folder: Path, other: SavedItem) -> bool:
    paths = folder / item.path, other_folder / other.path
    is_plain = all(each.is_file() and not each.is_symlink() for each in paths)
    filecmp.clear_cache()
    return is_plain and item.files == {item.path} and filecmp.cmp(*paths, shallow=False)


def _changes(job: ResumedJob, folder: Path, item: SavedItem, other: SavedItem) -> Iterator[Change]:
    selection = Selection(ignored=[*_BOOKKEEPING, f"*{_ITERATOR}", *job.plan.patterns])
    sides = []
    for each in item, other:
        (named := Checkpoint("")).include(each.content, item.prefix)
        sides.append(selection.apply(named))
        if any(name.endswith(_ITERATOR) for name in named.weights):
            job.results.note("the state of a tf.data iterator, except through what it trains")
        for name, why in each.content.skipped.items():
            job.results.doubt(f"{name} cannot be read, since {why}; --ignore leaves it out")
    for compared in Matchup(sides[0], sides[1]).every_difference():
        name = compared.part.name
        is_prose = not item.is_parsed and is_text(folder / item.path)
        is_small = _is_small(name, sides[0]) and (item.is_parsed or is_prose)
        values = sides[0].values.get(name), sides[1].values.get(name)
        if is_small and item.is_parsed and compared.examples and not compared.is_plain:
            example = compared.examples[0]
            values = example["first"]["numbers"][0], example["second"]["numbers"][0]
        is_short = all(len(each or "") < _SHORT_TEXT for each in values)
        values = values if is_short else (None, None)
        yield Change(compared, item.path, is_small, is_prose, values)


def _is_small(name: str, checkpoint: Checkpoint) -> bool:
    if weight := checkpoint.weights.get(name):
        return (
            weight.size < _SHORT_TEXT if weight.dtype == "bytes" else math.prod(weight.shape) == 1
        )
    is_table = any(each.part.name == name for each in checkpoint.tables)
    return not is_table and not checkpoint.values.get(name, "").startswith("[")
