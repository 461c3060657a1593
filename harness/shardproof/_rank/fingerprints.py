"""A fingerprint: one line of JSON, with a short text for each part of a job's state."""

from __future__ import annotations

import json
from collections.abc import Callable

FORMAT = 2  # Format 1 has no hyperparameters.


def line_of(parts: dict[str, str]) -> str:
    return json.dumps({"format": FORMAT, "parts": parts})


def check(expected: str, parts_now: Callable[[], dict[str, str]]) -> None:
    try:
        stored = json.loads(expected.encode() if isinstance(expected, str) else expected)
        wanted, is_later = dict(stored["parts"]), stored["format"] > FORMAT
    except (KeyError, TypeError, ValueError):
        raise ValueError(f"{str(expected)[:60]!r} is not a fingerprint") from None
    if is_later:
        raise ValueError(f"a fingerprint of format {stored['format']} needs a later shardproof")
    actual = parts_now()
    if stored["format"] < 2:
        actual = {k: v for k, v in actual.items() if not k.startswith("hyperparameter ")}
    lines = [
        f"{name} is {actual.get(name, 'absent')}, but should be {wanted.get(name, 'absent')}"
        for name in {**wanted, **actual}
        if not _fits(name, actual.get(name), wanted.get(name))
    ]
    if any("slot" in name.split()[0] for name in wanted.keys() - actual.keys()):
        lines.append("An optimizer that has not stepped has no slots: build them before restoring.")
    if lines:
        raise AssertionError("\n  ".join(["the state is not the one that was saved:", *lines]))


def _fits(name: str, actual: str | None, wanted: object) -> bool:
    """Each rank may have had its own copy of a PyTorch buffer, of which a checkpoint holds one."""
    if name.startswith("buffer ") and actual and isinstance(wanted, str):
        return set(actual.split(" or ")) <= set(wanted.split(" or "))
    return actual == wanted
