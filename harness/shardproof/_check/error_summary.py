"""The part of an error that says what went wrong."""

import re

# What TensorFlow wraps around the cause of an error in an op, and PyTorch around a rank's.
_WRAPPING = re.compile(
    r"""(?:\[\[)?\{\{.*?\}\}(?:\]\])?
    | Restoring\ from\ checkpoint\ failed\.(?s:.*?)Original\ error:
    | Error\ when\ restoring\ from\ checkpoint\ or\ SavedModel\ at\ .*?:\s
    | Graph\ execution\ error:
    | Detected\ at\ node\ .*
    | ^\ *File\ ".*(?:\n\ {4}.*)*
    | ^\ *(?:Node:|From\ /job).*
    | CheckpointException\ ranks:.*
    | Traceback\ \(most\ recent\ call\ last\):.*(?:\n\ .*)*
    | Original\ stack\ trace\ for(?s:.*)""",
    re.VERBOSE | re.MULTILINE,
)
_LONGEST_WORD = 60


def plain_words(error: str) -> list[str]:
    """Leaves out the names, paths and numbers, which vary from case to case."""
    return re.findall(r"(?<!\S)[A-Za-z]{2,}(?=[:,.]?(?:\s|$))", error_summary(error))


def error_summary(error: str) -> str:
    """Puts its words on one line, with the middles of long paths left out."""
    words = _WRAPPING.sub(" ", error).split()
    half = _LONGEST_WORD // 2
    return " ".join(x if len(x) <= _LONGEST_WORD else f"{x[:half]}…{x[-half:]}" for x in words)
