"""The `shardproof` command."""

from shardproof._cli.commands import main

__all__ = ["main"]
