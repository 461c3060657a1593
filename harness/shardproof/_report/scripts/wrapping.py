"""Breaks long lines of Python source inside their brackets."""

import io
import tokenize
from collections.abc import Iterator

WIDTH = 100
_CLAUSES = ("for", "if", "else", "and")


def wrapped(line: str) -> Iterator[str]:
    """A line with no place to break stays as it is."""
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    places = _places(line) if len(line) > WIDTH else []
    start, lead = 0, ""
    while len(lead + line[start:]) > WIDTH and (ahead := [x for x in places if x[1] > start]):
        fitting = [x for x in ahead if len(lead) + x[1] - start <= WIDTH] or ahead[:1]
        # The outermost bracket is best, unless that leaves most of the line empty.
        late = [x for x in fitting if len(lead) + x[1] - start > WIDTH // 2] or fitting[-1:]
        _, end = min(late, key=lambda place: (place[0], -place[1]))
        yield (lead + line[start:end]).rstrip()
        start, lead = end, indent
    yield lead + line[start:]


def _places(line: str) -> list[tuple[int, int]]:
    """The depth and column of each word in brackets that follows a comma or starts a clause."""
    places, depth, previous = [], 0, ""
    for token in tokenize.generate_tokens(io.StringIO(line).readline):
        # From Python 3.12, the inside of an f-string has tokens too. No line may break there.
        name = tokenize.tok_name[token.type]
        is_operator = token.type == tokenize.OP
        starts_clause = token.type == tokenize.NAME and token.string in _CLAUSES
        if depth > 0 and (previous == "," or starts_clause):
            places.append((depth, token.start[1]))
        depth += (is_operator and token.string in "([{") - (is_operator and token.string in ")]}")
        depth += WIDTH * ((name == "FSTRING_END") - (name == "FSTRING_START"))
        previous = token.string if is_operator else ""
    return places
