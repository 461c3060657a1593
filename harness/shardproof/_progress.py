"""Progress goes to standard error, a line at a time, so that it reads well in a CI log."""

import sys
from contextlib import suppress


def say(news: str) -> None:
    with suppress(BrokenPipeError):  # A reader that has gone is no reason to lose the report.
        print(news, file=sys.stderr, flush=True)
