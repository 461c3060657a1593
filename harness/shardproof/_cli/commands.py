"""Parses the command line, and runs the subcommand that it names."""

import argparse
import io
import os
import shlex
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

from shardproof._cli import checkpoint_commands
from shardproof._cli.command_help import EXIT_STATUSES, overview
from shardproof._core.errors import UsageError
from shardproof._core.progress import printable, say
from shardproof._core.redaction import Secrets
from shardproof._core.signals import ending_on_signals
from shardproof._processes.outer import outer_rank, refuse_outer_launcher


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see {self.prog} --help)")


def run_command(arguments: Sequence[str]) -> int:
    """Status 1 is for findings, so no error may escape: Python would exit with 1 too."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if outer_rank() not in (None, "0"):
            # The launcher ends every rank when one exits, and rank 0 has yet to speak.
            time.sleep(3)
            return 2
        is_run = "run" in arguments[:1]
        refuse_outer_launcher(
            shlex.join(["shardproof", *arguments]), "--max-ranks" if is_run else None
        )
        with ending_on_signals():
            flags = parse(arguments)
            return int(flags.command(flags))
    except (UsageError, OSError) as error:
        say(printable(f"shardproof: {Secrets(arguments).hidden_in(str(error))}"))
    except KeyboardInterrupt:
        say("shardproof: interrupted")
    except MemoryError:
        say("shardproof: out of memory")
    except Exception:
        import traceback

        say(printable(f"shardproof: this is a bug in shardproof\n{traceback.format_exc()}"))
    finally:
        _drop_unwritten_output()
    return 2


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    known = argparse.Namespace(command_line=list(arguments))
    return make_parser(arguments).parse_args(arguments, known)


def _drop_unwritten_output() -> None:
    """Python would try again as it exits, complain, and change the status to 120."""
    for stream in filter(None, [sys.stdout, sys.stderr]):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def make_parser(arguments: Sequence[str] = ()) -> argparse.ArgumentParser:
    parser = _Parser(
        prog="shardproof",
        usage="%(prog)s COMMAND [OPTIONS]",
        description=overview(),
        epilog=f"`shardproof COMMAND --help` lists the options of a command.\n{EXIT_STATUSES}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    commands = parser.add_subparsers(
        prog="shardproof", required=True, metavar="COMMAND", help=argparse.SUPPRESS
    )
    # The other commands take longer to import than a diff of small files takes.
    if arguments and arguments[0] in checkpoint_commands.NAMES:
        checkpoint_commands.add_commands(commands)
        return parser
    from importlib.metadata import version

    from shardproof._cli import check_resume, search_commands

    parser.add_argument("--version", action="version", version=version("shardproof"))
    for add in (
        search_commands.add_commands,
        checkpoint_commands.add_commands,
        check_resume.add_command,
    ):
        add(commands)
    return parser
