"""Declares the facts that a ledger entry can test, each once, as a row of `FACTS`.

To add a fact, add a row here and a line to docs/reference/ledger.md. Users' entries depend on each
fact, so none may ever change its meaning.
"""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from operator import attrgetter
from typing import Any, Literal, NamedTuple, cast, get_args

from shardproof._cases.case import PLAIN_NAMES, Case, Spelling, Table
from shardproof._cases.steps import Fault, Harm
from shardproof._cases.support import options_of
from shardproof._check.difference import HOLDINGS, Difference, Kind
from shardproof._core.capabilities import Capabilities
from shardproof._core.shipped import SUITES
from shardproof._state.state import ROLES, RowKey

Fact = bool | int | str | None
Facts = dict[str, Fact]

OPTION_PREFIX = "options."
CHANGED_PREFIX = "changed."


class Sighting(NamedTuple):
    """A difference in its case, as seen from one table and one save."""

    case: Case
    difference: Difference
    table: Table
    saved_ranks: int


class OfferedWords(NamedTuple):
    """The values of a fact that depend on the system. They are checked once that is known."""

    by: Callable[[Capabilities], Iterable[str]]


@dataclass(frozen=True)
class FactDefinition:
    name: str
    values: type[bool | int | str] | tuple[str, ...] | OfferedWords
    # A list gives several values, and a condition holds if it holds for one of them.
    read: Callable[[Sighting], Fact | list[Fact]]
    # The harm is what went wrong. The occasion is when, which a case may tell before it is played.
    describes: Literal["harm", "occasion"]
    # In a trigger, this is a clause if the fact is true or false, and otherwise its subject.
    wording: str | None = None
    # Its value in the plainest case, or its largest such number. A new finding's trigger has the
    # fact if its shrunk case has another. With none, the fact is not put into a trigger this way.
    plainest: Callable[[Capabilities, Facts], Fact] | None = None

    @property
    def types(self) -> tuple[type, ...]:
        if self.name.startswith(OPTION_PREFIX):
            return str, int
        return (self.values,) if isinstance(self.values, type) else (str,)


def _at(path: str) -> Callable[[Sighting], Fact]:
    """Reads a dotted path of attributes. It gives None if something on the way is None."""
    steps = list(map(attrgetter, path.split(".")))

    def read(sighting: Sighting) -> Fact:
        value = steps[0](sighting)
        for step in steps[1:]:
            value = None if value is None else step(value)
        fact: Fact = value
        return fact

    return read


def _always(value: Fact) -> Callable[[Capabilities, Facts], Fact]:
    return lambda _capabilities, _facts: value


def _harm(
    name: str,
    values: type[bool | int | str] | tuple[str, ...],
    read: Callable[[Sighting], Fact | list[Fact]] | None = None,
) -> FactDefinition:
    """Declares a fact of the harm. By default, it is the difference's field of the same name."""
    return FactDefinition(name, values, read or _at(f"difference.{name}"), "harm")


def _occasion(
    name: str,
    values: type[bool | int | str] | tuple[str, ...] | OfferedWords,
    read: Callable[[Sighting], Fact | list[Fact]],
    wording: str | None = None,
    plainest: Callable[[Capabilities, Facts], Fact] | None = None,
) -> FactDefinition:
    return FactDefinition(name, values, read, "occasion", wording, plainest)


def _past(
    name: str, values: type[bool | int | str] | tuple[str, ...], wording: str | None = None
) -> FactDefinition:
    """Declares a fact of the checkpoint's past, which only a history has."""
    return _occasion(name, values, _at(f"difference.setting.past.{name}"), wording)


def _event(name: str, wording: str) -> FactDefinition:
    """Declares something in the checkpoint's past that the plainest history lacks."""
    return _occasion(name, bool, _at(f"difference.setting.past.{name}"), wording, _always(False))


def _extent(sighting: Sighting) -> str | None:
    if not sighting.difference.count:
        return None
    return "all" if sighting.difference.count >= sighting.difference.total else "some"


def _key_size(key: RowKey) -> int:
    """Counts the bytes of a string, or the bits of an integer. A negative one has all 64."""
    if isinstance(key, str):
        return len(key.encode())
    return ((key or 0) % 2**64).bit_length()


def _leaked_file(sighting: Sighting) -> str | None:
    """Several files are matched one by one, so that one cannot excuse the others."""
    leaked = sighting.difference.leaked_files
    return leaked[0] if len(leaked) == 1 else None


def _damaged_files(sighting: Sighting) -> list[Fact]:
    past = sighting.difference.setting.past
    return list(filter(None, [past.file, past.other_file])) if past else []


def _lookalikes(sighting: Sighting) -> list[Fact]:
    """Gives, for each name that differs only in case or punctuation, the differing characters."""

    def letters(name: str) -> str:
        return re.sub(r"\W", "_", name.lower())

    own, found = sighting.table.name, list[Fact]()
    for other in sighting.case.model.tables:
        if other.name != own and letters(other.name) == letters(own):
            pairs = zip(own, other.name, strict=False)
            found.append("".join(sorted({x for pair in pairs if pair[0] != pair[1] for x in pair})))
    return found


def _extension_marks(sighting: Sighting) -> list[Fact]:
    """Gives, for each other name that this one starts with, the character that follows it."""
    own, names = sighting.table.name, (table.name for table in sighting.case.model.tables)
    return [own[len(other)] for other in names if other != own and own.startswith(other)]


def _leaves_a_rank_empty(sighting: Sighting) -> bool | None:
    rows, ranks = sighting.table.rows, sighting.difference.setting.restored_ranks
    return math.ceil(rows / ranks) * (ranks - 1) >= rows if rows and ranks else None


def _plain_ranks(_: Capabilities, facts: Facts) -> int:
    """One rank more than the other side has is all that resharding needs."""
    return 2 if facts["resharded"] else 1


_STEPS = "plant save index restore untouched lookup train resume chain prune next-save exit check"

# A trigger lists its facts in this order, and a new finding's id depends on that.
_DEFINITIONS = (
    _harm("kind", get_args(Kind)),
    _harm("step", tuple(_STEPS.split()), _at("difference.setting.step")),
    _harm("part", ROLES, _at("difference.part.role")),
    _harm("name", str, _at("difference.part.name")),
    _harm("slot", str, _at("difference.part.slot")),
    _harm("rows", ("all", "some"), _extent),
    _harm("rows_hit", int, _at("difference.count")),
    _harm("parts_hit", int),
    _harm("smallest_key", int, lambda x: min(map(_key_size, x.difference.keys), default=None)),
    _harm("lowest_rank", int),
    _harm("highest_rank", int),
    _harm("holds", HOLDINGS, lambda x: list(x.difference.holds)),
    _harm("stale", bool),
    _harm("whole_shards", bool),
    _harm("cut_shard", bool),
    _harm("own_rows", bool),
    _harm("in_damaged_file", bool),
    _harm("flipped_key", bool),
    _harm("was_written", bool),
    _harm("trained", bool),
    _harm("ever_trained", bool),
    _harm("slot_differs", bool),
    _harm("blank_slot", bool),
    _harm("shifted", bool),
    _harm("error", str),
    _harm("log", str, lambda x: x.difference.log if x.difference.error else None),
    _harm("leaked_file", str, _leaked_file),
    _occasion("suite", OfferedWords(lambda _: SUITES), _at("case.suite")),
    _occasion("optimizer", OfferedWords(attrgetter("optimizers")), _at("case.model.optimizer")),
    _occasion(
        "slots",
        ("before", "after"),
        _at("difference.setting.slots"),
        "the slots are built {} the restore",
        _always("before"),
    ),
    _occasion(
        "resharded",
        bool,
        lambda x: x.difference.setting.restored_ranks not in (None, x.saved_ranks),
        "the rank count changes",
        _always(False),
    ),
    _occasion(
        "leftovers",
        bool,
        _at("difference.setting.leftovers"),
        "another rank count has saved in the folder",
        _always(False),
    ),
    _occasion("resaved", bool, _at("difference.setting.resaved")),
    _occasion(
        "loader",
        OfferedWords(attrgetter("loaders")),
        _at("difference.setting.loader"),
        plainest=_always(None),
    ),
    _occasion("table.name", str, _at("table.name")),
    _occasion("table.rows", int, _at("table.rows")),
    _occasion("table.leaves_a_rank_empty", bool, _leaves_a_rank_empty),
    _occasion(
        "table.key_dtype",
        ("int64", "int32", "string"),
        _at("table.key_dtype"),
        "the dtype of the keys",
        lambda offers, _: next(iter(offers.row_dtypes)),
    ),
    _occasion(
        "table.dtype",
        OfferedWords(lambda offers: (x for each in offers.row_dtypes.values() for x in each)),
        _at("table.dtype"),
        plainest=lambda offers, _: next(iter(offers.row_dtypes.values()))[0],
    ),
    _occasion(
        "table.lookalike",
        str,
        _lookalikes,
        "the only difference from another table's name",
        _always(None),
    ),
    _occasion(
        "table.extends",
        str,
        _extension_marks,
        "the character that joins its name to another table's",
    ),
    _occasion("saved_ranks", int, _at("saved_ranks"), "the number of saving ranks", _plain_ranks),
    _occasion(
        "restored_ranks",
        int,
        _at("difference.setting.restored_ranks"),
        "the number of restoring ranks",
        _plain_ranks,
    ),
    _occasion(
        "age.steps",
        int,
        lambda x: x.case.age.steps if x.case.age else 0,
        "the job's count of steps",
        _always(0),
    ),
    _occasion(
        "age.saves",
        int,
        lambda x: x.case.age.saves if x.case.age else 0,
        "the job's count of saves",
        _always(0),
    ),
    _occasion(
        "tables",
        int,
        lambda x: len(x.case.model.tables),
        "the number of tables",
        _always(len(PLAIN_NAMES)),
    ),
    _occasion("table.dim", int, _at("table.dim"), plainest=lambda offers, _: offers.dim_step),
    _occasion(
        "table.largest_key",
        int,
        lambda x: max(map(_key_size, x.case.keys(x.table.name)), default=None),
        "the size of the largest key, in bits or bytes,",
        _always(10),
    ),
    _event("overwrites", "the checkpoint was saved over"),
    _event("followed", "a later save went into the folder"),
    _event("overtaken", "a later save in the folder had another prefix"),
    _event("rewound", "a job had gone back to an older save"),
    _event("moved", "the folder was moved or copied"),
    _event("earlier_job", "an earlier job made the save"),
    _event("live", "the restoring job has trained"),
    _event("after_fault", "a fault had struck the folder"),
    _occasion("spelling", get_args(Spelling), _at("case.spelling"), "the form of the path"),
    _past("path", str, "the checkpoint's path"),
    _past("earlier_saves", int),
    _past("latest", bool),
    _past("damage", get_args(Harm)),
    _occasion(
        "file",
        OfferedWords(lambda x: ["other", *(x.storage.file_kinds if x.storage else ())]),
        _damaged_files,
    ),
    _past("fault", get_args(Fault)),
    _past("fault_rank", int, "the rank that is interrupted"),
    _past("interrupted", bool),
    _past("acknowledged", bool),
)
FACTS = {each.name: each for each in _DEFINITIONS}


def definition_of(name: str) -> FactDefinition:
    """Each option, and each entry of `versions`, is a fact too. `facts_of` gives their values."""
    if name.startswith(OPTION_PREFIX):
        wording = f"the option {name.removeprefix(OPTION_PREFIX)}"
        return _occasion(name, OfferedWords(lambda _: ()), lambda _: None, wording)
    if name.startswith(CHANGED_PREFIX):
        return _occasion(name, bool, lambda _: None)
    if name not in FACTS:
        raise ValueError(f"unknown fact {name!r}; choose from {', '.join(FACTS)}")
    return FACTS[name]


def offered_words(systems: Iterable[Capabilities]) -> dict[str, Collection[str]]:
    """Gives, for each fact whose words depend on the system, those that any of these has."""
    words: dict[str, dict[str, None]] = {}
    for offers in systems:
        found = {
            x.name: x.values.by(offers) for x in _DEFINITIONS if isinstance(x.values, OfferedWords)
        }
        found |= {OPTION_PREFIX + name: option.weights for name, option in offers.options.items()}
        for name, values in found.items():
            own = dict.fromkeys(each for each in values if isinstance(each, str))
            words[name] = words.get(name, {}) | own
    return dict(words)


def facts_of(
    case: Case, difference: Difference, capabilities: Capabilities, changed: Mapping[str, bool]
) -> Iterator[Facts]:
    """Yields one set of facts for the table that differed, or for a crash one for each table.

    A fact with several values, such as `holds`, gives one set for each of them. `changed` says,
    of an upgrade, which of the environments' versions differ.
    """
    setting, part = difference.setting, difference.part
    chosen: Facts = {OPTION_PREFIX + k: v for k, v in options_of(case, capabilities).items()}
    chosen |= {CHANGED_PREFIX + name: value for name, value in changed.items()}
    if setting.past:
        chosen[OPTION_PREFIX + "save_path"] = setting.past.save_path
    tables = [x for x in case.model.tables if not (part and part.is_sharded) or part.name == x.name]
    # After a fault a restore may give an older save, whose bugs depend on its own rank count.
    rank_counts = filter(None, [setting.saved_ranks, difference.evidence.older_ranks])
    for table, saved_ranks in product(tables, dict.fromkeys(rank_counts)):
        sighting = Sighting(case, difference, table, saved_ranks)
        read = [each.read(sighting) for each in _DEFINITIONS]
        for values in product(*(x or [None] if isinstance(x, list) else [x] for x in read)):
            yield chosen | dict(zip(FACTS, values, strict=True))


def facts_of_command(difference: Difference) -> Facts:
    """A user's command has no case and no tables, so only these facts can be read."""
    names = (
        "kind",
        "step",
        "part",
        "name",
        "slot",
        "error",
        "log",
        "saved_ranks",
        "restored_ranks",
    )
    nothing: Any = None
    sighting = Sighting(nothing, difference, nothing, difference.setting.saved_ranks)
    return {name: cast(Fact, FACTS[name].read(sighting)) for name in names}
