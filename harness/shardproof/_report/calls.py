"""Finds, in a rank's stack, the call that led into the library."""

import re
from pathlib import PurePosixPath

_FRAME = re.compile(r'^  File "(.+)", line (\d+),? in (.+)(?:\n {4}(\S.*))?', re.MULTILINE)
_TRACEBACK = re.compile(r"^Traceback \(most recent call last\):\n((?: .*\n)*)", re.MULTILINE)
# shardproof's adapters stand for a user's code, although they are installed like a library.
_OF_A_LIBRARY = re.compile(
    r"/shardproof/_(?!systems/)\w+/|^<|/lib/python[^/]*/(?!.*/shardproof/_systems/)"
)


def describe_calls(log: str) -> list[str]:
    """`log` holds a traceback, or the stacks of a rank that crashed or of all ranks that hung."""
    of_ranks = re.split(r"^--- rank \d+ ---$", log, flags=re.MULTILINE)
    return list(dict.fromkeys(filter(None, map(_call, of_ranks))))


def _call(log: str) -> str | None:
    if "most recent call first" in log:
        frames = _FRAME.findall(log[max(0, log.find("Current thread")) :])
    else:
        # An error's message may hold further tracebacks, and each cause has one too.
        stacks = _TRACEBACK.findall(log)
        whole = next((each for each in stacks if ", in call_adapter" in each), log)
        frames = _FRAME.findall(whole)[::-1]
    for path, line, function, source in frames:
        if not _OF_A_LIBRARY.search(path):
            place = f"in {function} ({PurePosixPath(path).name}, line {line})"
            return f"{source}, {place}" if source else place
    return None
