"""Says what differed, as data and in words."""

from itertools import groupby, islice
from typing import Any, Literal, NamedTuple, get_args

from pydantic import Field, InstanceOf

from shardproof._check.picture import Picture
from shardproof._core.json_files import ListOf, Record
from shardproof._play.location import Location
from shardproof._state.dtypes import cell_size, show_cells
from shardproof._state.state import Contents, Copy, Part, RowKey

Kind = Literal[
    "missing-rows",
    "extra-rows",
    "changed-bits",
    "misplaced-rows",
    "missing-state",
    "diverged",
    "silent-damage",
    "leaked-files",
    "crash",
    "hang",
    "assertion",
]

# What a wrong row may hold in place of its saved value. The more specific come first.
Holding = Literal[
    "nothing",
    "saved-value",
    "previous-value",
    "another-save",
    "zeros",
    "first-column",
    "float16",
    "cast",
    "another-nan",
    "another-key",
    "another-part",
    "mixed-saves",
    "partly-previous",
    "flipped-bit",
    "one-bit-off",
    "damaged-bytes",
    "never-saved",
    "other",
]
HOLDINGS: tuple[Holding, ...] = get_args(Holding)

# What a run's base does where its candidate is wrong. `regressions.py` explains the last three.
InBase = Literal["right", "other-value", "fails", "unlike", "unreached"]

_SHOWN_COLUMNS = 4


class Value(Record):
    """A few columns of one rank's row, as numbers and as bits."""

    rank: int
    numbers: ListOf[str]
    bits: ListOf[str]

    def __str__(self) -> str:
        return f"[{', '.join(self.numbers)}] (bits {' '.join(self.bits)}) on rank {self.rank}"


class RowExample(Record):
    key: RowKey = None
    first_column: int
    columns: ListOf[int] = []  # Those that are shown, if they do not follow one another.
    expected: Value | None = None
    actual: ListOf[Value]

    @classmethod
    def of(cls, key: RowKey, dtype: str, expected: Copy | None, actual: list[Copy]) -> "RowExample":
        """Shows the rows from the first column in which they differ, and any far ones that do."""
        size = cell_size(dtype)
        pairs = zip(expected.value, actual[0].value, strict=False) if expected and actual else ()
        differing = (at // size for at, (one, other) in enumerate(pairs) if one != other)
        wrong = [column for column, _ in islice(groupby(differing), _SHOWN_COLUMNS)] or [0]
        are_apart = wrong[-1] >= wrong[0] + _SHOWN_COLUMNS
        columns = wrong if are_apart else range(wrong[0], wrong[0] + _SHOWN_COLUMNS)

        def show(copy: Copy) -> Value:
            cells = b"".join(copy.value[at * size : (at + 1) * size] for at in columns)
            numbers, bits = show_cells(cells, dtype)
            return Value(rank=copy.rank, numbers=numbers, bits=bits)

        return cls(
            key=key,
            first_column=wrong[0],
            columns=wrong if are_apart else [],
            expected=show(expected) if expected else None,
            actual=list(map(show, actual)),
        )

    @property
    def subject(self) -> str:
        subject = "the value" if self.key is None else f"key {self.key!r}"
        if self.columns:
            return f"{subject}, in columns {', '.join(map(str, self.columns))},"
        return f"{subject}, from column {self.first_column}," if self.first_column else subject

    def __str__(self) -> str:
        actual = " and ".join(map(str, self.actual)) or "absent"
        return f"{self.subject} is {actual}, but should be {self.expected or 'absent'}"


class Evidence(NamedTuple):
    """Where in the history of its case a difference showed. It is never stored."""

    moment: int = 0
    expected: tuple[tuple[int, ...], ...] = ()  # The moments of each state that would have done.
    beside: tuple[Part, ...] = ()  # If there are several, the parts that are as in the nearest.
    rows: tuple[tuple[RowKey, bytes], ...] = ()  # Or else the bytes that these keys should have.
    dtype: str | None = None
    is_failure: bool = False  # The call did not return.
    is_misplaced: bool = False  # The bytes are right, and the ranks wrong.
    older_ranks: int | None = None  # Of an older save, if the restore was compared with that.
    wanted: InstanceOf[Contents] | None = None  # These two are the whole part.
    found: InstanceOf[Contents] | None = None


class RowGroup(NamedTuple):
    """Some of the rows that differ, with the facts in which they are unlike the rest."""

    keys: ListOf[RowKey]
    lowest_rank: int | None
    stale: bool
    holds: tuple[Holding, ...]
    whole_shards: bool | None = None


class OldDamage(NamedTuple):
    """Harm to a file of an earlier save. The file holds rows of this part, and is still there."""

    how: str
    file: str
    other_file: str | None
    parts_hit: int  # How many of the parts in the harmed files have rows that no save had.
    keys_in_files: frozenset[RowKey]  # Of the rows that differ.
    flipped_keys: frozenset[RowKey]


class Difference(Record):
    kind: Kind
    setting: Location
    problem: str
    part: Part | None = None
    count: int = 0  # Rows that differ,
    total: int = 0  # out of so many expected.
    keys: ListOf[RowKey] = Field(default=[], exclude=True)  # All that differ: too many to store.
    lowest_rank: int | None = None  # Of the ranks that should hold them.
    highest_rank: int | None = None
    whole_shards: bool | None = None  # Whether the part has the keys of whole shards of some saves.
    cut_shard: bool | None = None  # The same, but for one shard that ends at a file's block.
    in_damaged_file: bool | None = None  # Whether the harmed files account for each of them.
    flipped_key: bool | None = None  # Whether each key is the one whose bit changed in a file.
    old_damage: OldDamage | None = Field(default=None, exclude=True)
    own_rows: bool = False  # The restore gave some row, of any table, that only its save had.
    was_written: bool = False  # An interrupted save had finished a file with a missing row.
    trained: bool | None = None  # Whether a step after the restore fed each of the keys.
    ever_trained: bool | None = None  # Whether any step did.
    slot_differs: bool | None = None  # Of a table that diverged: whether a slot of each key did.
    blank_slot: bool | None = None  # Whether each key was saved with a slot of all zeros.
    shifted: bool | None = None  # Whether several rows of its part hold other keys' values.
    parts_hit: int | None = None  # In how many parts its restore has wrong contents.
    holds: tuple[Holding, ...] = ()  # Every description that fits each of them.
    stale: bool | None = None  # Whether each of them is as some other save, or the job, had it.
    groups: ListOf[RowGroup] = Field(default=[], exclude=True)  # If the rows are not all alike.
    examples: ListOf[RowExample] = []
    picture: Picture | None = None
    error: str | None = None
    log: str | None = None
    in_base: InBase | None = None  # It is set only in a run with --against.
    evidence: Evidence = Field(default=Evidence(), exclude=True)

    def shown_by(self, **evidence: Any) -> "Difference":
        return self.model_copy(update={"evidence": self.evidence._replace(**evidence)})

    @property
    def leaked_files(self) -> list[str]:
        return str(self.log).splitlines() if self.kind == "leaked-files" else []

    @property
    def pieces(self) -> list["Difference"]:
        """Splits it by group of rows, or by leaked file, since two bugs may each have struck one.

        They keep the count of the whole, so that a total loss never passes for two partial ones.
        """
        if self.leaked_files[1:]:
            return [self.model_copy(update={"log": each}) for each in self.leaked_files]
        return [self.model_copy(update={**each._asdict(), "groups": []}) for each in self.groups]

    @property
    def title(self) -> str:
        return f"{self.part}: {self.problem}" if self.part else self.problem

    @property
    def story(self) -> str:
        return self.setting.story(has_failed=self.kind in ("crash", "hang"))

    @property
    def description(self) -> str:
        """Gives the title with its circumstances, for a message that has no other context."""
        moment = f", {self.setting.moment}" if self.part and self.setting.moment else ""
        return f"{self.title}{moment}. {self.story}"
