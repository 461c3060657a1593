"""Looks for a lost value in the checkpoint, to tell whether it was not saved or not loaded."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np

from shardproof._observer.records import SeenValue
from shardproof._resume.command import Stop
from shardproof._resume.folders import is_text
from shardproof._resume.job import ResumedJob
from shardproof._resume.watching.joining import joined_moment, rows_of
from shardproof._resume.watching.pairing import ValuePair
from shardproof._resume.watching.resumption import Resumption
from shardproof._resume.watching.timeline import values_of
from shardproof._state.digest import runs_of_table
from shardproof._state.dtypes import Array

Fate = Literal["not-loaded", "never-saved", "partly-saved", "other-value", "unknown"]
_DIGEST = re.compile(r", [0-9a-f]{16}$")


class SavedState:
    def __init__(self, job: ResumedJob, stop: Stop, resumption: Resumption) -> None:
        self.files = stop.files
        self._items = job.items(stop.folder, stop.files)
        unparsed = (stop.folder / each.path for each in self._items if not each.is_parsed)
        is_skipped = any(each.content.skipped for each in self._items)
        self._is_all_read = not is_skipped and all(map(is_text, unparsed))
        self._whole = [
            {(x.name, value.key): value for x, value in values_of(joined_moment(moment)[0])}
            for moment in (resumption.expected.entry, resumption.entry)
        ]

    def fate_of(self, lost: Sequence[ValuePair]) -> Fate:
        """A number may be in the files by chance, so arrays decide if there are any."""
        telling = [each for each in lost if _DIGEST.search(each.expected.summary)] or lost
        are_saved = [self._has(each, each.expected, 0) for each in telling]
        if all(are_saved):
            return "not-loaded"
        if not self._is_all_read:
            return "unknown"
        if any(self._has_another(each) for each in telling):
            return "other-value"
        return "partly-saved" if any(are_saved) else "never-saved"

    def _has(self, pair: ValuePair, value: SeenValue, side: int) -> bool:
        if value.is_keyed:
            return bool(np.isin(rows_of(value)["digest"], self._row_digests).all())
        if value.share:
            holder = (pair.holder, pair.partner)[side] or pair.holder
            value = self._whole[side].get((holder.name, value.key), value)
        names = self._names.get(value.summary, ())
        if _DIGEST.search(value.summary):
            return bool(names)
        # Keras's own files number their variables, and TensorFlow's shorten `iterations`.
        own = _last_level(value.name)
        return any(x.isdecimal() or x[:4] == own[:4] if value.size else x == own for x in names)

    def _has_another(self, pair: ValuePair) -> bool:
        """Tells whether the files have this very thing, but as it was at another time."""
        if self._has(pair, pair.expected, 0) or pair.expected.is_keyed:
            return False
        if pair.expected.role == "random-state" and _DIGEST.search(pair.expected.summary):
            return (
                bool(pair.expected.size) and _DIGEST.sub("", pair.expected.summary) in self._layouts
            )
        if not pair.found or pair.found.shown.startswith(("0", "[0.0, 0.0", "[0, 0")):
            return False
        return self._has(pair, pair.found, 1)

    @cached_property
    def _names(self) -> dict[str, set[str]]:
        names: dict[str, set[str]] = {}
        for name, summary in (each for item in self._items for each in item.summaries):
            names.setdefault(summary, set()).add(_last_level(name))
        return names

    @cached_property
    def _layouts(self) -> set[str]:
        return {_DIGEST.sub("", each) for each in self._names}

    @cached_property
    def _row_digests(self) -> Array:
        tables = (table for item in self._items for table in item.content.tables)
        digests = [run.digests for table in tables for run in runs_of_table(table)]
        return np.concatenate([np.zeros(0, "u8"), *digests])


def _last_level(name: str) -> str:
    return re.split(r"[./]", name)[-1].lstrip("_")
