"""A fingerprint is one line of JSON, with a short summary of each part of a state.

A live job and a checkpoint give the same summary for the same part. A live job's line also says
where a checkpoint would have each part, so that files can be checked against it with no framework.
"""

from __future__ import annotations

import hashlib
import json
import math
import re
from typing import Any, NamedTuple

import numpy as np

from shardproof._state.arrays import Advance, DenseArray
from shardproof._state.digest import digest_of_array, digest_of_rows
from shardproof._state.dtypes import cell_size
from shardproof._state.state import Address, Contents, KeyedRows, Part, Variable

FORMAT = 3
_LONGEST_TEXT = 120
_SHOWN_AS_NUMBERS = ("bool", "int32", "int64", "float32", "float64")
_OF_TABLE = re.compile(r"(\d+) rows of (\w+) \[(\d+)\] by (\w+) keys, .*")


class TableSummary(NamedTuple):
    rows: int
    dtype: str
    dim: int
    key_dtype: str

    @classmethod
    def of(cls, table: KeyedRows, row_bytes: int) -> TableSummary:
        dim = row_bytes // cell_size(table.dtype)
        return cls(table.rows, table.dtype, dim, str(table.key_dtype))

    @classmethod
    def read(cls, summary: str) -> TableSummary | None:
        match = _OF_TABLE.fullmatch(summary)
        return match and cls(int(match[1]), match[2], int(match[3]), match[4])

    def with_digest(self, digest: int) -> str:
        layout = f"{self.dtype} [{self.dim}] by {self.key_dtype} keys"
        return f"{self.rows} rows of {layout}, {digest:016x}"


class Fingerprint(NamedTuple):
    parts: dict[str, str]  # Each one's summary, by its label.
    where: dict[str, Address]  # A part that no checkpoint holds has no address.
    source: str  # It is "job" or "files".
    format: int = FORMAT

    @classmethod
    def read(cls, line: str | bytes) -> Fingerprint:
        try:
            fields = json.loads(line.encode() if isinstance(line, str) else line)
            is_later = fields["format"] > FORMAT
            parts, where = dict(fields.get("parts", {})), dict(fields.get("where", {}))
            if not is_later and not _is_well_formed(parts, where):
                raise ValueError
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
            start = (
                line[:60].decode(errors="replace") if isinstance(line, bytes) else str(line)[:60]
            )
            raise ValueError(f"{start!r} is not a fingerprint, or is cut short") from None
        if is_later:
            raise ValueError(f"a fingerprint of format {fields['format']} needs a later shardproof")
        return cls(parts, where, fields.get("source", "job"), fields["format"])

    def __str__(self) -> str:
        fields = {"format": self.format, "source": self.source, "parts": self.parts}
        return json.dumps(fields | {"where": self.where})

    def accepts(self, label: str, summary: str | None) -> bool:
        """Each rank may have had its own copy of a buffer, of which a checkpoint holds one."""
        wanted = self.parts.get(label)
        if label.startswith("buffer ") and summary and wanted:
            return set(summary.split(" or ")) <= set(wanted.split(" or "))
        return summary == wanted


def _is_well_formed(parts: dict[str, Any], where: dict[str, Any]) -> bool:
    texts = list(parts.values())
    for address in where.values():
        texts += [address.get(field, "") for field in ("group", "slot", "in_files")]
        texts += [
            name
            for names in [address.get("endings", []), *address.get("paths", [])]
            for name in names
        ]
    return bool(parts) and where.keys() <= parts.keys() and all(isinstance(x, str) for x in texts)


def label_of(part: Part) -> str:
    if part.slot:
        return f"slot {part.slot} of table {part.name}"
    return f"{part.role} {part.name}"


def summary_of(contents: Contents, row_bytes: int = 0, advance: Advance = lambda _: None) -> str:
    """Takes a part that is whole. `row_bytes` is for a table, whose rows may all be gone."""
    if isinstance(contents, KeyedRows):
        return TableSummary.of(contents, row_bytes).with_digest(digest_of_rows(contents, advance))
    assert isinstance(contents, Variable)
    if isinstance(value := contents.value, str):
        return summary_of_text(value)
    return summary_of_number(value) or f"{layout_of(value)}, {digest_of_array(value, advance):016x}"


def layout_of(array: DenseArray) -> str:
    return f"{array.dtype} {list(array.shape)}"


def summary_of_number(array: DenseArray) -> str | None:
    """A count or a rate tells more as itself than as a digest. A NaN would lose its bits."""
    if array.shape or array.dtype not in _SHOWN_AS_NUMBERS or not array.pieces:
        return None
    number = np.frombuffer(array.tobytes(), array.dtype).item()
    return None if math.isnan(number) else f"{array.dtype} {number!r}"


def summary_of_text(text: str) -> str:
    if len(text) <= _LONGEST_TEXT:
        return text
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]
    return f"{text[: _LONGEST_TEXT // 2]}..., {digest}"
