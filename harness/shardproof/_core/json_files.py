"""Reads and writes the JSON files that users keep: cases, ledger entries and reports."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    GetPydanticSchema,
    ValidationError,
    model_validator,
)

from shardproof._core.errors import UsageError

FORMAT = 1
MAX_BYTES = 32 << 20
_LONGEST_PROBLEM = 1000

# A list of numbers reads best on one line. A string holds no raw line break, so none is hit.
_NUMBERS = re.compile(r"\[\n((?: *-?\d+,?\n)+) *\]")


def _fold(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


Folded = BeforeValidator(_fold)
Word = Annotated[str, Folded]
Fields = dict[str, Any]  # A JSON object, as it was parsed.

K = TypeVar("K")
V = TypeVar("V")
# A stored collection is refused at its first wrong item. To list a million would take gigabytes.
# The setting goes straight into the schema, since pydantic 2.12 has no annotation for a dict's.
_FAIL_FAST = GetPydanticSchema(lambda kind, schema_of: {**schema_of(kind), "fail_fast": True})
ListOf = Annotated[list[V], _FAIL_FAST]
DictOf = Annotated[dict[K, V], _FAIL_FAST]


class Record(BaseModel):
    """This is the base of all stored data.

    Field names may be in any letter case, and an unknown one is an error.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _fold_field_names(cls, fields: Any) -> Any:
        fields = fold_names(fields)
        for name in fields if isinstance(fields, dict) else ():
            if name not in cls.model_fields:
                raise ValueError(
                    f"unknown field {name!r}; choose from {', '.join(cls.model_fields)}"
                )
        return fields


R = TypeVar("R", bound=Record)


def fold_names(fields: Any) -> Any:
    if not isinstance(fields, dict):
        return fields
    return _unique([(_fold(name), value) for name, value in fields.items()])


def read(
    path: Path,
    shape: type[R],
    what: str,
    limit: int = MAX_BYTES,
    migrate: Callable[[Fields], Fields] = dict,
) -> R:
    """Reads a file into its model. `what` names the kind of file in an error."""
    fields = read_fields(path, what, limit)
    with _refusing_bad_input(path, what):
        return shape.model_validate(migrate(fields))


def read_fields(path: Path, what: str, limit: int = MAX_BYTES) -> Fields:
    with _refusing_bad_input(path, what), path.open("rb") as file:
        return _parse(file.read(limit + 1), limit)


@contextmanager
def _refusing_bad_input(path: Path, what: str) -> Iterator[None]:
    try:
        yield
        return
    except OSError as error:
        problem = str(error.strerror)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        problem = ": ".join(filter(None, [place, first["msg"].removeprefix("Value error, ")]))
    except json.JSONDecodeError as error:
        problem = f"it is not JSON, or is cut short ({error})"
    except UnicodeDecodeError:
        problem = "it is not UTF-8 or UTF-16 text"
    except RecursionError:
        problem = "it is nested too deeply"
    except ValueError as error:
        problem = str(error).partition("; use sys.set_int_max")[0]
    if len(problem) > _LONGEST_PROBLEM:  # It may quote any amount of the file.
        problem = f"{problem[: _LONGEST_PROBLEM // 2]} ... {problem[-_LONGEST_PROBLEM // 2 :]}"
    raise UsageError(f"cannot read the {what} {path}: {problem}")


def write(path: Path, record: Record) -> None:
    replace_all({path: encoded(record)})


def encoded(content: Record | str) -> bytes:
    if isinstance(content, Record):
        fields = content.model_dump(mode="json", exclude_none=True)
        text = json.dumps(fields, indent=2, ensure_ascii=False)
        content = _NUMBERS.sub(lambda match: f"[{' '.join(match[1].split())}]", text) + "\n"
    return content.encode(errors="backslashreplace")


def replace_all(files: Mapping[Path, bytes]) -> None:
    """No file changes until all are written, so that a full disk leaves them as they were."""
    partials = {path: path.with_name(f".{path.name}.{os.getpid()}") for path in files}
    try:
        for path, partial in partials.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(files[path])
        for path, partial in partials.items():
            partial.replace(path)
    finally:
        for partial in partials.values():
            with suppress(OSError):
                partial.unlink()


def digest(*words: str) -> str:
    """Returns a short name for the words, which is fit for a file."""
    return hashlib.sha256("\0".join(words).encode(errors="replace")).hexdigest()[:8]


def _parse(raw: bytes, limit: int) -> Fields:
    if len(raw) > limit:
        raise ValueError(f"it is larger than {limit >> 20} MiB")
    fields = fold_names(json.loads(raw, object_pairs_hook=_unique))
    if not isinstance(fields, dict) or "format" not in fields:
        raise ValueError('it should be a JSON object with a "format" field')
    if isinstance(fields["format"], int) and fields["format"] > FORMAT:
        raise ValueError(f"it has format {fields['format']}, which needs a later shardproof")
    return fields


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise ValueError(f"{name!r} is given twice")
        fields[name] = value
    return fields
