"""Stores a history in a file, so that it can be judged again with no ranks.

The file is two lines of JSON, compressed with gzip. The first says whose history it is. The second
has the events, and a table of the objects that they refer to, since many share a snapshot. An
object is written under its class's name with its fields, so those names must stay, or be migrated.
Only the classes that are listed here are ever made from a file.
"""

import base64
import dataclasses
import gzip
import json
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, Literal, get_args

from pydantic import BaseModel

from shardproof._cases.case import Age, Case, Model
from shardproof._cases.steps import Interruption, Step
from shardproof._core.capabilities import FileLayout, Server
from shardproof._core.errors import UsageError
from shardproof._core.json_files import DictOf, ListOf, Record
from shardproof._play import history as events
from shardproof._play.history import PlayHistory
from shardproof._play.location import Location
from shardproof._state.snapshot import Snapshot
from shardproof._state.state import Copy, HeldShard, KeyedRows, Part, Variable

LARGEST_HISTORY = 64 << 20  # Before it is compressed.
_START = b'{"format":'
_CLASSES: dict[str, Any] = {
    each.__name__: each
    for each in (
        *get_args(events.Event),
        *(events.Strike, events.Rewrite, events.DamagedBytes, events.DamagedSave),
        *(
            Model,
            Age,
            *get_args(Step),
            Interruption,
            Location,
            FileLayout,
            Server,
            Snapshot,
            Part,
            Copy,
        ),
    )
}
_CONTAINERS = {"tuple": tuple, "set": frozenset, "dict": dict}


class HistoryHeading(Record):
    format: Literal[1] = 1
    case: Case
    versions: ListOf[DictOf[str, str]]  # Of each environment.
    drawn: bool  # Whether shardproof chose the case.


class _TooLarge(Exception):
    pass


def packed(history: PlayHistory) -> bytes | None:
    """Returns the part of a file that holds the events, unless there is too much to store."""
    writer = _Writer()
    try:
        content = json.dumps([writer.written(history.events), writer.objects]).encode()
    except _TooLarge:
        return None
    return gzip.compress(content, 1, mtime=0) if len(content) <= LARGEST_HISTORY else None


def file_of(heading: HistoryHeading, packed_events: bytes) -> bytes:
    """Compressed parts that follow one another read as one."""
    line = json.dumps(heading.model_dump(mode="json", exclude_none=True), separators=(",", ":"))
    return gzip.compress(f"{line}\n".encode(), mtime=0) + packed_events


def is_history(content: bytes) -> bool:
    try:
        return zlib.decompressobj(wbits=31).decompress(content, len(_START)) == _START
    except zlib.error:
        return False


def read_history(path: Path) -> tuple[HistoryHeading, PlayHistory]:
    try:
        with gzip.open(path) as file:
            heading = json.loads(file.readline(LARGEST_HISTORY))
            if heading["format"] != 1:
                raise UsageError(
                    f"{path} has format {heading['format']}, which needs a later shardproof"
                )
            written, objects = json.loads(file.read(LARGEST_HISTORY + 1))
        made: list[Any] = []
        for name, fields in objects:
            made.append(_made(name, {k: _read(v, made) for k, v in fields.items()}))
        return HistoryHeading.model_validate(heading), PlayHistory(_read(written, made))
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise UsageError(f"cannot read the history {path}: {error.strerror}") from None
    except (
        AttributeError,
        EOFError,
        LookupError,
        OSError,
        RecursionError,
        TypeError,
        ValueError,
        zlib.error,
    ):
        raise UsageError(f"{path} is no history of a finding, or is damaged") from None


class _Writer:
    def __init__(self) -> None:
        self.objects: list[tuple[str, dict[str, Any]]] = []  # Each follows those that it holds.
        self._places: dict[int, tuple[int, object]] = {}  # The object keeps its id from reuse.
        self._room = LARGEST_HISTORY

    def written(self, value: Any) -> Any:
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, bytes):
            self._room -= len(value)
            if self._room < 0:
                raise _TooLarge
            return {"bytes": base64.b64encode(value).decode()}
        if isinstance(value, PurePosixPath):
            return {"path": str(value)}
        if isinstance(value, list | range):
            is_of_keys = set(map(type, value)) <= {int, str}
            return list(value if is_of_keys else map(self.written, value))
        if isinstance(value, Mapping):
            return {"dict": [[self.written(k), self.written(v)] for k, v in value.items()]}
        if type(value) in (tuple, set, frozenset):
            return {"tuple" if isinstance(value, tuple) else "set": self.written(list(value))}
        if id(value) not in self._places:
            fields = {name: self.written(each) for name, each in _fields_of(value)}
            self._places[id(value)] = len(self.objects), value
            self.objects.append((type(value).__name__, fields))
        return {"object": self._places[id(value)][0]}


def _fields_of(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, KeyedRows):
        held = ((x.rank, x.read_keys(0, x.rows), x.read_rows(0, x.rows)) for x in value.shards)
        yield "dtype", value.dtype
        yield "shards", [[rank, keys.tolist(), rows.tobytes()] for rank, keys, rows in held]
    elif isinstance(value, Variable):
        yield from [("dtype", value.dtype), ("copies", value.copies[None])]
    elif isinstance(value, Case):
        yield from value
    elif isinstance(value, BaseModel):
        yield from value.model_dump(mode="json", exclude_none=True).items()
    elif isinstance(value, tuple):
        yield from value._asdict().items()  # type: ignore[attr-defined]
    else:
        own = (field.name for field in dataclasses.fields(value) if field.compare)
        yield from ((name, getattr(value, name)) for name in own)


def _read(value: Any, made: list[Any]) -> Any:
    if isinstance(value, list):
        return [_read(each, made) for each in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "object":
        return made[content]
    if kind == "bytes":
        return base64.b64decode(content)
    return PurePosixPath(content) if kind == "path" else _CONTAINERS[kind](_read(content, made))


def _made(name: str, fields: dict[str, Any]) -> Any:
    if name == "KeyedRows":
        return KeyedRows(fields["dtype"], [HeldShard.of(*each) for each in fields["shards"]])
    if name == "Case":  # A check may play one that no user could write, such as one with no save.
        return Case.model_construct(**fields)
    return Variable.of_copies(**fields) if name == "Variable" else _CLASSES[name](**fields)
