"""Writes what the jobs of a script record, and the assertion that follows the last of them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from shardproof._core.recipe import Compared, NoRecipe, Recipe
from shardproof._play.history import Called
from shardproof._report.scripts.file_steps import FileSteps
from shardproof._report.scripts.outline import Outline

_MOST_BESIDE = 3
_MOST_KEYS = 8  # Of the keys that a check names. A few wrong ones show a bug as well as all do.


def compared_parts(outline: Outline, tables_at_risk: Sequence[str]) -> tuple[Compared, ...]:
    """A mixture of two saves shows only beside parts that are right.

    `tables_at_risk` are those that a race may strike next time, in place of the one that it did.
    """
    first, evidence = outline.first, outline.evidence
    if evidence.is_failure or not first.part:
        return ()
    if not evidence.expected or evidence.is_misplaced or _is_of_lookups(outline):
        return (Compared(*first.part),)  # Planted rows, owners and lookups are of one part.
    beside = [
        x for x in evidence.beside if evidence.expected[1:] and x.role in ("table", "counter")
    ]
    parts = [Compared(*part) for part in [first.part, *beside[:_MOST_BESIDE]]]
    if first.part.role == "table":
        parts += [Compared("table", name) for name in tables_at_risk]
    return tuple(dict.fromkeys(parts))


def record_function(outline: Outline, recipe: Recipe, needs_bytes: bool) -> Iterator[str]:
    if not (parts := recipe.brief.compared):
        return
    # A library lists a string key as bytes, and the script spells it as text.
    has_strings = any(table["key_dtype"] == "string" for table in recipe.tables)
    shown = "{key.encode() if isinstance(key, str) else key}" if has_strings else "{key}"
    shown += ": {row.tolist()}"
    if needs_bytes or any("nan" in str(example) for example in outline.first.examples):
        shown += f" with the bytes {{{recipe.bytes_of('row')}.hex()}}"
    lines = f"f'{shown}\\n' for key, row in rows"
    if parts[1:]:
        lines = f"f'{{part}} {shown}\\n' for part in rows for key, row in rows[part]"
    yield "def record(name, rows):"
    yield "    with open(name, 'a', buffering=1) as file:"
    yield f"        file.writelines({lines})"


def records(
    outline: Outline, at: int, recipe: Recipe, served_keys: dict[str, list[object]] | None
) -> Iterator[str]:
    """Writes what a job records where the case listed or looked up its state."""
    first, evidence, parts = outline.first, outline.evidence, recipe.brief.compared
    if not parts:
        return
    if at == outline.moment and _is_of_lookups(outline):
        keys = first.keys[:_MOST_KEYS]
        yield f"record('expected.txt', {recipe.export(parts[0])})"
        yield f"record('actual.txt', zip({keys!r}, {recipe.lookup(parts[0].name, keys)}))"
    elif _is_of_owners(outline):
        with_its_table = dict.fromkeys([Compared("table", parts[0].name), parts[0]])
        if at == outline.moment:
            yield from (f"record('actual.txt', {recipe.owners(each)})" for each in with_its_table)
    else:
        if evidence.rows:
            rows = dict(evidence.rows[:_MOST_KEYS])
            planted = recipe.array(parts[0].name, b"".join(rows.values()))
            yield f"record('expected.txt', zip({list(rows)!r}, {planted}))"
        yield f"record({_file_of_state(outline, at)!r}, {_state(recipe, served_keys)})"


def last_check(outline: Outline, files: FileSteps) -> Iterator[str]:
    if leaked := list(map(files.path, outline.first.leaked_files)):
        yield f"left = [path for path in {leaked} if os.path.exists(path)]"
        yield "assert not left, f'a pruned checkpoint left {left}'"
    elif _is_of_owners(outline):
        yield "lines = Path('actual.txt').read_text().splitlines()"
        yield "owners = sorted({tuple(line.rsplit(': ', 1)) for line in lines})"
        yield "assert len(owners) == len(dict(owners)), f'a key has two ranks: {owners[:6]}'"
    elif not outline.evidence.is_failure:
        yield from _comparison(outline)


def _is_of_lookups(outline: Outline) -> bool:
    call = outline.events[outline.moment]
    return isinstance(call, Called) and call.method == "lookup"


def _is_of_owners(outline: Outline) -> bool:
    """Tells whether the bytes are right, but a row is held twice or away from its table."""
    if not outline.evidence.is_misplaced or _is_of_lookups(outline):
        return False
    if not (outline.first.part and outline.first.part.is_sharded):
        raise NoRecipe("it would have to tell which ranks lack a variable")
    return True


def _file_of_state(outline: Outline, moment: int) -> str:
    if moment not in outline.states:
        return "actual.txt"
    number = f"_{outline.states.index(moment) + 1}" if outline.states[1:] else ""
    return f"expected{number}.txt"


def _state(recipe: Recipe, served_keys: dict[str, list[object]] | None) -> str:
    """Returns an expression for the rows of the compared part, or for a dictionary of several."""

    def rows_of(part: Compared) -> str:
        if served_keys is None:
            return recipe.export(part)
        return recipe.export_served(part, served_keys.get(part.name, []))

    def labelled(part: Compared) -> str:
        return f"{'/'.join(filter(None, [part.name, part.slot]))!r}: {rows_of(part)}"

    wrong, *beside = recipe.brief.compared
    if not beside:
        return rows_of(wrong)
    listed = [labelled(wrong)]
    for part in beside:
        with suppress(NoRecipe):  # The script's model need not have all that the case's has.
            listed.append(labelled(part))
    return f"{{{', '.join(listed)}}}"


def _comparison(outline: Outline) -> Iterator[str]:
    if not outline.first.part or any(state[1:] for state in outline.evidence.expected):
        raise NoRecipe("its check is not a comparison of two states")
    expected = [_file_of_state(outline, at) for (at,) in dict.fromkeys(outline.evidence.expected)]
    names = (*(expected or ["expected.txt"]), "actual.txt")
    states = f"(set(Path(x).read_text().splitlines()) for x in {names})"
    if expected[1:]:
        yield f"*allowed, actual = {states}"
        yield "expected = min(allowed, key=lambda rows: len(rows ^ actual))"
    else:
        yield f"expected, actual = {states}"
    yield "lost, wrong = sorted(expected - actual), sorted(actual - expected)"
    # Only some keys are looked up, and only some were planted.
    must_not_be = "wrong" if _is_of_lookups(outline) else "lost"
    if outline.evidence.expected:
        must_not_be = "(lost or wrong)"
    yield f"assert not {must_not_be}, f'expected {{lost[:3]}}, found {{wrong[:3]}}'"
