"""Starts the ranks of `diff --launcher`. Run as a program, it is one of those ranks."""

import argparse
import json
import os
import re
import secrets
import sys
from contextlib import suppress
from pathlib import Path

from shardproof._cli import checkpoint_commands
from shardproof._core.errors import UsageError
from shardproof._core.progress import printable, say
from shardproof._core.redaction import Secrets
from shardproof._core.scratch import scratch_folder
from shardproof._core.words import plural
from shardproof._files.files import Workspace
from shardproof._files.matchup import Matchup
from shardproof._files.spreading import SharedWork
from shardproof._processes.mpi import find_mpi
from shardproof._processes.outer import outer_variables
from shardproof._processes.preload import compile_library
from shardproof._processes.process import Process, tail
from shardproof._state.arrays import Advance
from shardproof._state.row_marks import RowMarks

_COUNT_FLAG = re.compile(r"--?(n|np|ntasks)(=.*|\d+)?")


def screen_on_ranks(
    matchup: Matchup, flags: argparse.Namespace, workspace: Workspace, advance: Advance
) -> RowMarks:
    mpi = find_mpi(flags.launcher, None)
    if flags.ranks and any(map(_COUNT_FLAG.fullmatch, mpi.launcher)):
        raise UsageError("give the count of ranks either in --launcher or as --ranks")
    folder, seed = workspace.enter_context(scratch_folder(flags.scratch)), secrets.randbits(128)
    order = {"arguments": flags.command_line, "folder": os.getcwd(), "seed": seed}
    (folder / "order.json").write_text(json.dumps(order))
    work = SharedWork(matchup, folder, seed)
    outer = outer_variables(with_allocation=mpi.is_local_open_mpi)
    variables, exported = {k: v for k, v in os.environ.items() if k not in outer}, {}
    if mpi.is_local_open_mpi:  # It would listen on every address, even for a job on one host.
        exported = {"LD_PRELOAD": os.environ.get("LD_PRELOAD", "")}
        variables["LD_PRELOAD"] = str(compile_library("loopback", folder))
    command = [*mpi.command(flags.ranks, folder, exported), sys.executable, "-m", __name__]
    with Process([*command, folder], variables, folder / "log", is_supervised=True) as process:
        size, share = matchup.first.size, 0.0
        while (status := process.status(patience=0.2)) is None:
            advance(int(size * ((now := work.claimed_share) - share)))
            share = now
    if errors := sorted(folder.glob("error-*")):
        raise UsageError(f"on a rank: {errors[0].read_text(errors='replace')}")
    if status:
        say(printable(tail(process.log, Secrets(mpi.launcher), 1500)))
        raise UsageError(f"the launcher ended with status {status}")
    hosts, marks = work.collect()
    ranks = f"{plural(len(hosts), 'rank')} on {plural(len(set(hosts)), 'host')}"
    say(f"The pieces were shared among {ranks}")
    return marks


def _be_a_rank(folder: Path) -> int:
    if not (folder / "order.json").is_file():
        say(f"shardproof: this host cannot see {folder}; give --scratch a folder that all share")
        return 2
    order = json.loads((folder / "order.json").read_text())
    parser = argparse.ArgumentParser()
    checkpoint_commands.add_commands(parser.add_subparsers())
    try:
        with suppress(OSError):  # It is not needed if the paths are absolute.
            os.chdir(order["folder"])
        with Workspace() as workspace:
            matchup = checkpoint_commands.matchup_of(
                parser.parse_args(order["arguments"]), workspace
            )
            work = SharedWork(matchup, folder, order["seed"])
            result = work.take_part()
        work.hand_in(result)
    except (OSError, UsageError) as error:
        (folder / f"error-{secrets.token_hex(8)}").write_text(str(error), errors="replace")
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(_be_a_rank(Path(sys.argv[1])))
