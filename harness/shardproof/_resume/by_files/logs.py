"""Tells a log from state by how the job writes it, and not by its name."""

from collections import Counter
from collections.abc import Collection

from shardproof._resume.command import CommandRun
from shardproof._resume.folders import is_text


def logs_of(run: CommandRun, held_open: Collection[str] = ()) -> set[str]:
    """A log is appended to, is open while other files are made, or is written a line at a time."""
    writes = Counter(each.path for each in run.operations if each.kind == "write")
    logs = run.written & {*run.appended, *held_open}
    for name in run.written - logs:
        path = run.folder / name
        if path.is_symlink() or not is_text(path):
            continue
        content = path.read_bytes()
        if writes[name] >= content.count(b"\n") > 1:
            logs.add(name)
        # Without the gate, only its content shows that a file was appended to.
        elif run.start and not run.is_gated and (old := run.start.folder / name).is_file():
            start = old.read_bytes()
            logs |= {name} if content.startswith(start) and start.endswith(b"\n") else set()
    return logs


def made_at_launch(run: CommandRun) -> set[str]:
    """Returns what a resumed run had written before it first opened its checkpoint."""
    return {each.path for each in run.operations[: run.operations_before_reading]}
