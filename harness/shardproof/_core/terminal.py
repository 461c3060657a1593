"""Draws on a terminal: a result in colour, and the one live display of progress.

Text goes to rich as `Text` and never as a string, so that a user's names cannot act as markup.
rich leaves the colours out if NO_COLOR is set.
"""

import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import TextIO

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

_BAR_WIDTH = 24
_COMMAND = r"^ +(shardproof|mkdir) .*"
_BAD = r"NEW|BROKEN|REGRESSION|(\d+ )?PROBLEMS?|RESTORED WRONGLY|[A-Z ]+ DIFFERS?"
_GOOD = r"HOLDS|FIXED|NO REGRESSION|NO PROBLEM|RESTORED EXACTLY|[A-Z ]+ (EQUAL|MATCHES)"
_WARY = r"NOTHING NEW|KNOWN|ON BOTH SIDES|UNDECIDED|WARNING|SKIPPED"
# Colour only repeats what the words say. A later style overrules an earlier one.
_STYLES = [
    (r"^(NEW|KNOWN|REGRESSION) \S+: .*", "bold"),
    (rf"^({_BAD})\b|(?<=: )(DIFFERS|MISSING|EXTRA)\b", "bold red"),
    (rf"^({_GOOD})\b", "bold green"),
    (rf"^({_WARY})\b", "bold yellow"),
    (r"^Checked:", "green"),
    (r"^ *(Workaround|Hint):", "bold cyan"),
    (_COMMAND, "cyan"),
    (r"^(Not compared|Not read|Left out as|Taken as bytes|Assumed)\b.*", "dim"),
]


def print_result(result: str, stream: TextIO) -> None:
    text = Text(result)
    for pattern, style in _STYLES:
        text.highlight_regex(re.compile(pattern, re.MULTILINE), style)
    console = Console(file=stream)
    lines = (x for line in text.split(allow_blank=True) for x in _wrapped(line, console.width))
    console.print(Text("\n").join(lines), soft_wrap=True)


def _wrapped(line: Text, width: int) -> Iterator[Text]:
    """Breaks a line between words. A command or a path stays whole, so that it can be copied."""
    if re.match(_COMMAND, line.plain):
        yield line
        return
    indent = " " * (len(line.plain) - len(line.plain.lstrip()) + 2)
    pieces = textwrap.wrap(
        line.plain,
        max(width - len(indent), 40),
        expand_tabs=False,
        break_long_words=False,
        break_on_hyphens=False,
        drop_whitespace=False,
    )
    for number, piece in enumerate(line.divide(list(accumulate(map(len, pieces[:-1]))))):
        piece.rstrip()
        spaces = len(piece) - len(piece.plain.lstrip())
        yield Text(indent) + piece[spaces:] if number else piece


class LiveDisplay:
    """Shows a line of status and what is being waited for, below all that has been said."""

    def __init__(self, stream: TextIO) -> None:
        self._spinner = Spinner("dots", style="cyan")
        self._live = Live(
            console=Console(file=stream),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def show(self, status: str, share: float | None, seconds: float, doing: Sequence[str]) -> None:
        cells: list[RenderableType] = [self._spinner, Text(f"{seconds:.0f} s", "dim")]
        if share is not None:
            cells.append(ProgressBar(1, share, _BAR_WIDTH, complete_style="cyan"))
        row = Table.grid(padding=(0, 1), expand=True)
        for _ in cells:
            row.add_column(no_wrap=True)
        row.add_column(ratio=1, no_wrap=True)
        row.add_row(*cells, Text(status))
        below = (Text(f"  {each}", "dim", no_wrap=True, overflow="ellipsis") for each in doing)
        self._live.start()
        self._live.update(Group(row, *below), refresh=True)

    def say(self, news: str) -> None:
        self._live.console.print(Text(news), soft_wrap=True)

    def close(self) -> None:
        self._live.stop()
