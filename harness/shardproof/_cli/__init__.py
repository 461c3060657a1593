"""The `shardproof` command."""

import sys
from collections.abc import Sequence

from shardproof._core.signals import hold_signals, release_signals


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    # An interrupt during the imports would leave the pass of an earlier check standing.
    if "check-resume" in arguments[:1]:
        hold_signals()
    from shardproof._cli.commands import run_command

    try:
        return run_command(arguments)
    finally:
        release_signals()
