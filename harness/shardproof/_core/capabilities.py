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
    """Describes a pinned environment, which shardproof creates from a lock file with hashes."""

    name: str
    """The name that `--env` takes."""
    summary: str
    """A few words for `shardproof env list`."""
    python: str
    """The version of Python, such as `3.11`."""
    lock: Path
    """The lock file."""
    build: SourceBuild | None = None
    release: str = ""  # Of the system's main package.
    find_links: str | None = None
    """Where the wheels are that the package index lacks."""


@dataclass(frozen=True)
class Option:
    """Describes a choice that differs from case to case, such as the way to save."""

    weights: Mapping[Any, int]
    """How often each value is drawn. The simplest comes first."""
    when: Choices = field(default_factory=dict)
    """The values of earlier options with which this one exists."""
    is_everyday: bool = False
    """Whether it varies in small and ordinary models too, which otherwise take its simplest
    value."""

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
    """It is `training`, `evaluation`, `serving` or `warm-start`, and decides what is compared."""
    when: Choices = field(default_factory=dict)
    """The options with which it works, including the save path of the save."""
    is_standalone: bool = False
    """Whether it makes its model from the files alone. Its job then builds none."""


@dataclass(frozen=True, kw_only=True)
class Server:
    """Describes a program that shardproof starts on loopback for each case with the options `when`.

    `arguments` and `variables` may hold `{port}`, which is a free port, `{folder}`, which is an
    empty folder for its data, and `{secret}`, which is a random password.
    """

    when: Choices
    """The options with which a case needs the server."""
    program: str
    """The name of its program, which must be on `PATH`."""
    arguments: tuple[str, ...]
    """The program's arguments."""
    variables: Mapping[str, str]
    """Variables for the server and the ranks. The server gets none of the user's but `PATH`."""
    install: str
    """The command that installs the program, which is shown if it is missing."""
    package: str | None = None
    """An entry that the adapter's `versions()` must have, or such cases do not apply."""
    state_option: str | None = None
    """The option whose value, `kept`, `emptied` or `restarted`, says what happens to the server
    between jobs."""
    bucket: str | None = None
    """For an S3 server, the bucket that checkpoints go to. The `variables` must then have
    `AWS_ACCESS_KEY_ID`, `AWS_SECRET_ACCESS_KEY` and `AWS_REGION`."""


@dataclass(frozen=True, kw_only=True)
class FileLayout:
    """Says how rows lie in a checkpoint's files.

    It says which files `remove-shard` deletes, and lets the ledger trace a wrong row to a file.
    It never decides whether a row is wrong. The defaults suit most formats that store raw arrays.
    """

    shard_ending: str = r"[-._][^-._/]*$"
    """A regular expression for the ending in which the files of one shard differ. By default, that
    is all from the last dot, hyphen or underscore of the name."""
    key_order: Literal["little", "big"] = "little"
    """The byte order of an integer key."""
    keys_a_block: int = 512
    """A writer that is killed leaves a multiple of this many keys."""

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

    file_kinds: Mapping[str, str]
    """For each kind of file, a regular expression that finds its path."""
    interchangeable: tuple[str, ...] = ()
    """The save paths that one job can use side by side."""
    tracks_latest: tuple[str, ...] = ()
    """The save paths that record which save in a folder is the latest."""
    prunes: tuple[str, ...] = ()
    """The save paths that keep only the last few saves in a folder."""
    has_index: bool = False  # Whether the adapter has `read_index`.
    points_per_part: int = 10
    """Roughly how many file operations a rank's save makes for each table or slot."""
    points_per_rank: int = 0
    """How many more it makes for the rank itself."""
    points_of_chief: int = 30
    """How many more rank 0 makes."""
    numbered: tuple[str, ...] = ()
    """The save paths that give a save a new name if the job has trained since the last. All that
    prune do so."""
    exports: tuple[str, ...] = ()
    """The save paths that a job of the interchangeable ones can also use, in another folder."""
    layout: FileLayout = FileLayout()
    """A `FileLayout`, which says how rows lie in the files."""

    def kind_of(self, path: str) -> str:
        kinds = (kind for kind, rule in self.file_kinds.items() if re.search(rule, path))
        return next(kinds, "other")


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """Says what a system offers. In each collection the simplest choice comes first."""

    row_dtypes: Mapping[str, tuple[str, ...]]
    """The dtypes of rows, by the dtype of their keys."""
    optimizers: Mapping[str, int]
    """By name, the fewest slots that each optimizer must have for a table."""
    options: Mapping[str, Option] = field(default_factory=dict)
    """Each `Option` by name. The value of `save_path` is passed to `save`."""
    # The bytes worth drawing; the first fit counts.
    widest_rows: tuple[tuple[Choices, int], ...] = (({}, 4096),)
    exclusions: tuple[Exclusion, ...] = ()
    """An `Exclusion` for each set of choices that cannot go together."""
    name_rules: tuple[tuple[Choices, str], ...] = ()
    """Pairs of some choices and a regular expression that table names must then match."""
    buffer_option: str | None = None  # The option that sets how many rows a restore moves at once.
    usual_dtype: str | None = None  # Rows have it in most cases.
    lacks: tuple[str, ...] = ()
    """What the system does not offer by design, in words for the report."""
    dim_step: int = 1
    """The number that every table's dim must be a multiple of."""
    fixed_size: bool = False
    """Whether a table has all its rows from the start, under the keys 0, 1 and so on."""
    most_tables: int = 64
    """The most tables in a case."""
    most_ranks: int = MAX_RANKS
    """The most ranks in a job."""
    dense_roles: tuple[str, ...] = ("weight", "counter", "dense-slot")
    """Which of `weight`, `counter` and `dense-slot` a job must have."""
    one_process: Choices | None = None  # With these options, one process holds all the ranks.
    saves_while_training: Choices | None = None
    """The options with which a step can overlap a save."""
    saves_a_snapshot: bool = False
    """Whether such a save holds nothing of that step. Otherwise each row may be old or new."""
    may_refuse: Choices | None = None
    """The options with which any restore may raise, such as one into another dtype."""
    removes_rows: bool = True
    """Whether a history may remove rows."""
    restores_live: bool = True
    """Whether a job that has trained can roll back."""
    lists_before_restoring: bool = False
    """Whether `export` can be called on a new job with no effect on its restore. A ledger entry can
    then say that a wrong row holds its `previous-value`."""
    storage: Storage | None = None
    """A `Storage`, which the suites `history`, `damage` and `interruption` need."""
    # Of a user's model, which trains on batches of its own. Empty until a job has listed them.
    own_tables: tuple[Mapping[str, Any], ...] | None = None
    loaders: Mapping[str, Loader] = field(default_factory=dict)
    """Each `Loader` by name."""
    counters: Mapping[str, int] = field(default_factory=dict)
    """Which of `steps` and `saves` the adapter's `age` can set, with the most that each holds."""
    slow_saves: tuple[tuple[Choices, int], ...] = ()
    """Pairs of some choices and a number. A save with them takes as long as that many jobs of one
    rank, so the search draws fewer."""
    servers: tuple[Server, ...] = ()
    """Each `Server` that some cases need."""
    needed_packages: tuple[tuple[Choices, str], ...] = ()
    """Pairs of some options and an entry that the adapter's `versions()` must have for them to be
    drawn, such as an optional package for one file format."""
    rank_limits: tuple[tuple[Choices, int], ...] = ()
    """Pairs of some options and the most ranks that a case with them may have."""
    row_step: int = 1
    """The number that the rows of a drawn table of fixed size are a multiple of."""
    size_threshold: int | None = None
    """The bytes above which a shard is stored in another way. Both sides of it are drawn."""
    admits_keys: Choices | None = None
    """The options with which only training gives a key a row, so that none can be planted."""
    slots_need_a_gradient: Choices | None = None
    """The options with which a table that has not been trained has no slots."""
    depends_on_ranks: tuple[Choices, ...] = ()
    """Sets of choices with which training differs from one rank count to another. The `resume`
    suite then keeps the count."""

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
    """Describes a library under test. The module that makes one must not import the library."""

    name: str
    """Its name, in lower case."""
    adapter: str
    """The name of its adapter's module."""
    package: str
    """Which entry of the adapter's `versions()` is the release."""
    capabilities: Capabilities
    """The `Capabilities`, which say what may be drawn."""
    summary: str = ""
    """A few words for `shardproof systems`."""
    uses_mpi: bool = False
    """Whether `mpirun` starts the ranks. Otherwise they find each other through `Peers`."""
    environments: tuple[Environment, ...] = ()
    """Each `Environment`, with the default first. With none, ranks run in shardproof's own
    interpreter, or in that of `--python`."""
    variables: Mapping[str, str | None] = field(default_factory=dict)
    """Environment variables for the ranks. None unsets one."""
    listens_everywhere: bool = False  # Its servers cannot be told to stay on loopback.
    module: str | None = None  # A user's model runs in shardproof's own interpreter if it has this.
    # If it takes --model: makes a system of itself and the user's MODULE:NAME.
    with_model: "Callable[[System, str], System] | None" = None
    model_imports: tuple[str, ...] = ()  # A model whose module imports one of these is its.
    resembles: "System | None" = None  # Of a user's model: whose known findings are hints.
    recipe: Callable[[Brief], Recipe] | None = None
    """A subclass of `Recipe`, if findings are to have standalone scripts."""
    checkpoint_code: CheckpointCode | None = None
    """A `CheckpointCode`, if a run is to measure how much of the library's code it reached."""


# Listings and coverage put a system's options beside these topics of their own.
_TOPICS = {"environments", "suites", "optimizers", "loaders", "key_dtypes", "row_dtypes", "dims"}
_TOPICS |= {"rank_pairs", "slots_built", "compared", "launches", "restored_shards", "histories"}
_TOPICS |= {"refusals", "damage", "interrupted_saves"}


def topic_of_option(name: str) -> str:
    """An option must not take the place of a topic that has its name."""
    return f"{name}_option" if name in _TOPICS else name
