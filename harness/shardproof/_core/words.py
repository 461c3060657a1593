"""Puts counts and lists into the words of a message."""

from collections.abc import Sequence


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def first_few(items: Sequence[str], most: int = 10, separator: str = ", ") -> str:
    """Lists up to `most` of them, as in "a, b and 3 more"."""
    shown = separator.join(items[:most])
    return f"{shown} and {len(items) - most:,} more" if len(items) > most else shown


def are_missing(names: Sequence[str]) -> str:
    return f"{first_few(names, 4)} {'is' if len(names) == 1 else 'are'} missing"


def joined_with_and(items: Sequence[str]) -> str:
    """Lists them all, as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
