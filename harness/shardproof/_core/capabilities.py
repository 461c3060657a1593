"""Describes, as plain data, what the driver knows about a system."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from shardproof._core.checkpoint_code import CheckpointCode
from shardproof._core.options import MAX_RANKS
from shardproof._core.recipe import Brief, Recipe

OptionValue = int | str
Choices = Mapping[str, tuple[OptionValue | None, ...]]  # For each name, the values that fit.


@dataclass(frozen=True)
class SourceBuild:
    """Lists packages that are compiled against the rest of an environment."""

    lock: Path
    description: str
    programs: tuple[str, ...]
    variables: Mapping[str, str]


@dataclass(frozen=True)
class Environment:
    name: str
    summary: str
    python: str
    lock: Path
    build: SourceBuild | None = None
    release: str = ""  # Of the system's main package.
    find_links: str | None = None  # Where the wheels are that the package index lacks.


@dataclass(frozen=True)
class Option:
    weights: Mapping[Any, int]  # How often each value is drawn. The simplest comes first.
    when: Choices = field(default_factory=dict)  # Otherwise the option does not exist.
    # Whether it varies in small and ordinary models too, which otherwise take the simplest value.
    is_everyday: bool = False

    @property
    def simplest(self) -> OptionValue:
        value: OptionValue = next(iter(self.weights))
        return value


@dataclass(frozen=True)
class Exclusion:
    """Names choices that cannot go together: of options, suite, slots, optimizer and dtypes."""

    choices: Choices
    reason: str
    releases: tuple[str, ...] = ()  # If given, only these release series lack it.


@dataclass(frozen=True)
class Loader:
    """Describes a way to load a checkpoint, beside the usual one of its save path."""

    purpose: Literal["training", "evaluation", "serving", "warm-start"]
    when: Choices = field(default_factory=dict)  # Of options, with the save path of the save.
    # It makes its model from the files alone, so its job builds none, and cannot list slots.
    is_standalone: bool = False


@dataclass(frozen=True, kw_only=True)
class Server:
    """Describes a program that shardproof starts on loopback for each case with the options `when`.

    `arguments` and `variables` may hold `{port}`, `{folder}` for its data, and `{secret}`.
    """

    when: Choices
    program: str
    arguments: tuple[str, ...]
    variables: Mapping[str, str]  # For the server and the ranks alike.
    install: str  # The command that installs the program.
    package: str | None = None  # The entry of the adapter's versions that the ranks need for it.
    # The option that says if it is "kept", "emptied" or "restarted" between jobs.
    state_option: str | None = None
    # Of an S3 server: checkpoints go to this bucket, which is made as a folder in `{folder}`.
    bucket: str | None = None


@dataclass(frozen=True, kw_only=True)
class FileLayout:
    """Says how rows lie in a checkpoint's files.

    It says which files `remove-shard` deletes, and lets the ledger trace a wrong row to a file.
    It never decides whether a row is wrong. The defaults suit most formats that store raw arrays.
    """

    # The files of one shard have the same path once this expression is taken out of it.
    shard_ending: str = r"[-._][^-._/]*$"
    key_order: Literal["little", "big"] = "little"  # Of the bytes of an integer key.
    keys_a_block: int = 512  # A writer that is killed leaves a multiple of so many keys.

    def __post_init__(self) -> None:
        if self.keys_a_block < 1:
            raise ValueError("keys_a_block must be 1 or more")
        if self.key_order not in ("little", "big"):
            raise ValueError('key_order must be "little" or "big"')
        try:
            re.compile(self.shard_ending)
        except re.error as error:
            raise ValueError(f"shard_ending is not a regular expression: {error}") from None

    def shard_of(self, path: str) -> str:
        return re.sub(self.shard_ending, "", path)

    def raw_key(self, key: int, size: int) -> bytes:
        """Returns the key's lowest `size` bytes, as a file has them."""
        return int(key % 256**size).to_bytes(size, self.key_order)

    def key_at(self, content: bytes, offset: int, size: int) -> int:
        """Returns the key that covers this offset in a file of keys of `size` bytes."""
        start = offset - offset % size
        return int.from_bytes(content[start : start + size], self.key_order, signed=True)


@dataclass(frozen=True)
class Storage:
    """Says how checkpoints live on disk. A save path is a value of the option `save_path`."""

    file_kinds: Mapping[str, str]  # For each kind of file, an expression that finds its path.
    interchangeable: tuple[str, ...] = ()  # Save paths that one job can use side by side.
    tracks_latest: tuple[str, ...] = ()  # Those that record which save in a folder is the latest.
    prunes: tuple[str, ...] = ()  # Those that keep only the last few saves in a folder.
    has_index: bool = False  # Whether the adapter has `read_index`.
    # Roughly, a rank's file operations: for each table or slot, for itself, and as the chief.
    points_per_part: int = 10
    points_per_rank: int = 0
    points_of_chief: int = 30
    # Those that give a save a new name if the job has trained since the last. All that prune do.
    numbered: tuple[str, ...] = ()
    # Those that a job of the interchangeable ones can also use, for a folder of their own.
    exports: tuple[str, ...] = ()
    layout: FileLayout = FileLayout()

    def kind_of(self, path: str) -> str:
        kinds = (kind for kind, rule in self.file_kinds.items() if re.search(rule, path))
        return next(kinds, "other")


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """Says what a system offers. In each collection the simplest choice comes first."""

    row_dtypes: Mapping[str, tuple[str, ...]]  # By key dtype.
    optimizers: Mapping[str, int]  # The fewest slots that each must have for a table.
    options: Mapping[str, Option] = field(default_factory=dict)  # May depend on earlier ones.
    # The bytes worth drawing; the first fit counts.
    widest_rows: tuple[tuple[Choices, int], ...] = (({}, 4096),)
    exclusions: tuple[Exclusion, ...] = ()
    name_rules: tuple[tuple[Choices, str], ...] = ()  # With these choices, names must match this.
    buffer_option: str | None = None  # The option that sets how many rows a restore moves at once.
    usual_dtype: str | None = None  # Rows have it in most cases.
    lacks: tuple[str, ...] = ()  # What it does not offer by design, for reports.
    dim_step: int = 1  # A table's dim is a multiple of it.
    fixed_size: bool = False  # A table has all its rows from the start, under the keys 0, 1, ...
    most_tables: int = 64
    most_ranks: int = MAX_RANKS
    dense_roles: tuple[str, ...] = ("weight", "counter", "dense-slot")  # A job must have these.
    one_process: Choices | None = None  # With these options, one process holds all the ranks.
    saves_while_training: Choices | None = None  # With these options, it can.
    saves_a_snapshot: bool = False  # Such a save holds nothing of the step that overlaps it.
    may_refuse: Choices | None = None  # With these options, a restore may raise.
    removes_rows: bool = True
    restores_live: bool = True  # Whether a job that has trained can roll back.
    # Whether a fresh job can be listed before it restores, with no effect on the restore.
    lists_before_restoring: bool = False
    storage: Storage | None = None  # Without it, histories and faults are not applicable.
    # Of a user's model, which trains on batches of its own. Empty until a job has listed them.
    own_tables: tuple[Mapping[str, Any], ...] | None = None
    loaders: Mapping[str, Loader] = field(default_factory=dict)
    # The counters that the adapter's `age` can set, "steps" and "saves", with the most each holds.
    counters: Mapping[str, int] = field(default_factory=dict)
    # What a save costs with these choices, if much: as many times a job of one rank.
    slow_saves: tuple[tuple[Choices, int], ...] = ()
    servers: tuple[Server, ...] = ()
    rank_limits: tuple[
        tuple[Choices, int], ...
    ] = ()  # With these options, fewer than `most_ranks`.
    row_step: int = 1  # The rows of a drawn table of fixed size are a multiple of it.
    size_threshold: int | None = None  # A shard of more bytes is stored in another way.
    # With these options, only training gives a key a row of its own, so none can be planted.
    admits_keys: Choices | None = None
    # With these options, a table that has not been trained has no slots.
    slots_need_a_gradient: Choices | None = None
    # With any of these choices, even probes train differently at another rank count.
    depends_on_ranks: tuple[Choices, ...] = ()

    def excluding(self, exclusions: Iterable[Exclusion]) -> "Capabilities":
        return replace(self, exclusions=(*self.exclusions, *exclusions))

    def restricted_to(self, chosen: Choices) -> "Capabilities":
        """Excludes the other values, and those under which a chosen option would not exist."""
        restricted = self
        for name, values in chosen.items():
            option = self.options.get(name, Option({}))
            others = tuple(each for each in option.weights if each not in values)
            reason = f"--option leaves out other values of {name}"
            restricted = restricted.excluding([Exclusion({name: others}, reason)])
            needed = {k: v for k, v in option.when.items() if None not in v}
            restricted = restricted.restricted_to(needed)
        return restricted

    @cached_property
    def fixed_options(self) -> dict[str, OptionValue]:
        """Returns the options of the simplest case of which exclusions leave just one value."""
        left = {name: self._values_left(name) for name in self.options}
        fixed = {name: values[0] for name, values in left.items() if len(values) == 1}
        usual = {name: values[0] for name, values in left.items() if values}
        return {name: x for name, x in fixed.items() if fits(self.options[name].when, usual)}

    def contradiction(self) -> str | None:
        """Says why no case can be drawn, if none can."""
        for name, option in self.options.items():
            if not self._values_left(name):
                reasons = (self.excludes({name: value}) for value in option.weights)
                return "; ".join(dict.fromkeys(map(str, reasons)))
        return self.excludes(self.fixed_options)

    def _values_left(self, name: str) -> list[OptionValue]:
        return [each for each in self.options[name].weights if not self.excludes({name: each})]

    def in_releases(self, releases: Collection[str]) -> "Capabilities":
        """Excludes what any of these releases lacks."""
        return self.excluding(replace(each, releases=()) for each in self.lacked_by(releases))

    def lacked_by(self, releases: Collection[str]) -> list[Exclusion]:
        return [
            exclusion
            for exclusion in self.exclusions
            if any(
                f"{each}.".startswith(f"{series}.")
                for each in releases
                for series in exclusion.releases
            )
        ]

    def not_offered(self) -> list[str]:
        events = {"removing rows": self.removes_rows, "rolling a live job back": self.restores_live}
        return [*self.lacks, *(event for event, offered in events.items() if not offered)]

    def most_ranks_with(self, options: Mapping[str, object]) -> int:
        return min([self.most_ranks, *(x for when, x in self.rank_limits if fits(when, options))])

    def processes(self, ranks: int, options: Mapping[str, object]) -> int:
        return 1 if fits(self.one_process, options) else ranks

    def accepts_name(self, name: str, options: Mapping[str, object]) -> bool:
        return all(
            re.fullmatch(rule, name) for when, rule in self.name_rules if fits(when, options)
        )

    def excludes(self, chosen: Mapping[str, object]) -> str | None:
        """Says why these choices cannot go together, if they cannot."""
        fitting = (
            each for each in self.exclusions if not each.releases and fits(each.choices, chosen)
        )
        return next((each.reason for each in fitting), None)


def fits(choices: Choices | None, chosen: Mapping[str, object]) -> bool:
    """Nothing fits None, and everything fits an empty mapping."""
    return choices is not None and all(chosen.get(name) in each for name, each in choices.items())


def describe_choices(choices: Choices) -> str:
    return " and ".join(f"{name}={','.join(map(str, each))}" for name, each in choices.items())


@dataclass(frozen=True, kw_only=True)
class System:
    name: str
    adapter: str  # The name of its module.
    package: str  # The entry of the adapter's versions that is the release.
    capabilities: Capabilities
    summary: str = ""
    uses_mpi: bool = False  # If not, its processes find each other through `Peers`.
    # The default comes first. With none, it runs in the interpreter that runs shardproof.
    environments: tuple[Environment, ...] = ()
    variables: Mapping[str, str | None] = field(default_factory=dict)  # None unsets.
    listens_everywhere: bool = False  # Its servers cannot be told to stay on loopback.
    module: str | None = None  # A user's model runs in shardproof's own interpreter if it has this.
    # If it takes --model: makes a system of itself and the user's MODULE:NAME.
    with_model: "Callable[[System, str], System] | None" = None
    model_imports: tuple[str, ...] = ()  # A model whose module imports one of these is its.
    resembles: "System | None" = None  # Of a user's model: whose known findings are hints.
    recipe: Callable[[Brief], Recipe] | None = None  # With one, its standalone scripts are short.
    checkpoint_code: CheckpointCode | None = None  # With it, a run says how much of that it ran.


# Listings and coverage put a system's options beside these topics of their own.
_TOPICS = {"environments", "suites", "optimizers", "loaders", "key_dtypes", "row_dtypes", "dims"}
_TOPICS |= {"rank_pairs", "slots_built", "compared", "launches", "restored_shards", "histories"}
_TOPICS |= {"refusals", "damage", "interrupted_saves"}


def topic_of_option(name: str) -> str:
    """An option must not take the place of a topic that has its name."""
    return f"{name}_option" if name in _TOPICS else name
