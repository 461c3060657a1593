"""Progress goes to standard error, a line at a time, so that it reads well in a CI log."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

_CONTROL = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """Spells out what a terminal would obey or XML would refuse."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def say(news: str) -> None:
    with suppress(BrokenPipeError):  # A reader that has gone is no reason to lose the report.
        print(news, file=sys.stderr, flush=True)


@contextmanager
def progress_bar(total_bytes: int) -> Iterator[Callable[[int], object]]:
    """A bar on a terminal, and elsewhere a line every few seconds."""
    from tqdm import tqdm

    lines: dict[str, Any] = {
        "mininterval": 5,
        "bar_format": "{percentage:3.0f}% of {total_fmt}B in {elapsed}\n",
    }
    style = {"leave": False} if sys.stderr.isatty() else lines
    with tqdm(total=total_bytes, unit="B", unit_scale=True, delay=1, **style) as bar:
        yield bar.update
