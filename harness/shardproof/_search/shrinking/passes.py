"""These passes shrink any case. Each proposes edits, the boldest first."""

from collections.abc import Iterator
from itertools import chain, count

from shardproof._cases.case import PLAIN_NAMES, Case
from shardproof._cases.steps import Key
from shardproof._check.difference import Difference
from shardproof._core.capabilities import Capabilities
from shardproof._search.shrinking import edits
from shardproof._search.shrinking.edits import Edit

_SMALL_AGES = (0, 8, 98, 2**16, 2**24, 2**31)  # From each, a counter soon passes a boundary.


def fewer_filled(case: Case, *_: object) -> Iterator[Edit]:
    for step in case.steps:
        for divisor in (1000, 10, 2) if step.do == "fill" else ():
            yield edits.set_in_steps("fill", rows=case.key_count // divisor)


def to_the_fault(case: Case, difference: Difference, _: Capabilities) -> Iterator[Edit]:
    names = [table.name for table in case.model.tables]
    if difference.part and difference.part.is_sharded:
        name = difference.part.name
        if keys := {example.key for example in difference.examples[:1]}:
            yield edits.together(edits.keep_tables([name]), edits.keep_keys(name, keys))
        yield edits.keep_tables([name])
    if len(names) > 1:
        yield from (edits.keep_tables([name]) for name in names[:3])
        yield from (edits.keep_tables(half) for half in (names[::2], names[1::2]) if names[3:])
        yield from (edits.keep_tables([name for name in names if name != gone]) for gone in names)


def all_at_once(case: Case, _: Difference, capabilities: Capabilities) -> Iterator[Edit]:
    """Most of a case is beside the point, and one try that drops much makes later ones cheap."""
    usual = [name for name in case.model.options if name != capabilities.buffer_option]
    options = [
        edits.choose(name, capabilities.options[name].simplest, capabilities) for name in usual
    ]
    optimizer = edits.set_fields(["model"], optimizer=next(iter(capabilities.optimizers)))
    feeds = edits.set_in_steps("train", feed="first")
    training = feeds if case.is_history else edits.together(feeds, edits.one_round)
    dtype = next(iter(capabilities.row_dtypes.values()))[0]
    tables = [
        edits.together(
            edits.set_fields(["model", "tables", index], dim=capabilities.dim_step, dtype=dtype),
            edits.rename(table.name, name),
        )
        for index, (table, name) in enumerate(zip(case.model.tables, PLAIN_NAMES, strict=False))
    ]
    # The first option is the one that the others depend on.
    yield edits.together(*options[1:], optimizer, training, *tables)
    yield edits.together(*options[1:], optimizer, training)
    yield edits.together(*options[1:], training, *tables)
    yield edits.together(optimizer, training, *tables)
    yield edits.together(*options[1:])
    yield training


def younger(case: Case, *_: object) -> Iterator[Edit]:
    if case.age:
        yield edits.set_fields([], age=None)
        for counter, value in case.age.model_dump().items():
            smaller = (each for each in _SMALL_AGES if each < value)
            yield from (edits.set_fields(["age"], **{counter: each}) for each in smaller)


def smaller_buffer(case: Case, _: Difference, capabilities: Capabilities) -> Iterator[Edit]:
    """A fault that needs more keys than a buffer holds needs fewer with a smaller buffer."""
    name = capabilities.buffer_option
    if name in case.model.options and case.key_count > 2:
        for size in sorted(capabilities.options[name].weights)[:3]:
            if size < case.model.options[name]:
                yield edits.choose(name, size, capabilities)


def fewer_ranks(case: Case, *_: object) -> Iterator[Edit]:
    starts = [index for index, step in enumerate(case.steps) if step.do == "start"]
    for ranks in range(1, min(2, min(case.rank_counts)) + 1):  # Equal counts may have to stay so.
        yield edits.set_in_steps("start", ranks=ranks)
    for index, ranks in zip(starts, case.rank_counts, strict=True):
        yield from (edits.set_fields(["steps", index], ranks=fewer) for fewer in range(1, ranks))
    for ranks in range(3, min(case.rank_counts)):
        yield edits.set_in_steps("start", ranks=ranks)


def fewer_keys(case: Case, *_: object) -> Iterator[Edit]:
    for table in case.model.tables:
        keys = case.keys(table.name)
        yield from (edits.keep_keys(table.name, set(keys[:few])) for few in (0, 1, 2, 4, 16))
        size = len(keys) // 2
        while size:
            for start in range(0, len(keys), size):
                yield edits.keep_keys(table.name, set(keys[:start] + keys[start + size :]))
            # Thousands of tries could follow, so the other passes come first for a large table.
            size = size // 2 if len(keys) // size < 8 else 0


def fewer_rows(case: Case, *_: object) -> Iterator[Edit]:
    for index, table in enumerate(case.model.tables):
        for rows in sorted({1, 2, 3, 4, 8, (table.rows or 0) // 2} - {0}):
            if table.rows and rows < table.rows:
                keys = case.keys(table.name)[:rows]
                numbers = {key: number for number, key in enumerate(keys)}
                yield edits.together(
                    edits.keep_keys(table.name, set(keys)),
                    edits.replace_keys(table.name, numbers),
                    edits.set_fields(["model", "tables", index], rows=rows),
                )


def fewer_steps(case: Case, *_: object) -> Iterator[Edit]:
    actions = [step.do for step in case.steps]
    starts = [index for index, action in enumerate(actions) if action == "start"]
    jobs = zip(starts[1:], [*starts[2:], len(actions)], strict=False)
    # Without its start, a restore would go into a live job, which is another experiment.
    singles = ((at, at + 1) for at in reversed(range(len(actions))) if at not in starts)
    for start, end in chain(jobs, singles):
        yield edits.drop_steps(start, end)


def plainer_steps(case: Case, *_: object) -> Iterator[Edit]:
    for index, step in enumerate(case.steps):
        if step.do == "train":
            yield edits.set_fields(["steps", index], feed="first")
        elif step.do == "restore":
            yield edits.set_fields(["steps", index], slots="before")
            yield edits.set_fields(["steps", index], loader=None, tables=None)
        elif step.do == "save":
            yield edits.set_fields(["steps", index], while_training=None)


def plainer_model(case: Case, _: Difference, capabilities: Capabilities) -> Iterator[Edit]:
    optimizers = list(capabilities.optimizers)
    for simpler in optimizers[: optimizers.index(case.model.optimizer)][:2]:
        yield edits.set_fields(["model"], optimizer=simpler)
    for name in case.model.options:
        yield edits.choose(name, capabilities.options[name].simplest, capabilities)
    key_dtype, dtypes = next(iter(capabilities.row_dtypes.items()))
    for index, table in enumerate(case.model.tables):
        place: list[str | int] = ["model", "tables", index]
        yield edits.rename(table.name, PLAIN_NAMES[index % len(PLAIN_NAMES)])
        yield edits.set_fields(place, dtype=dtypes[0])
        yield edits.set_fields(place, key_dtype=key_dtype)
        if table.key_dtype != key_dtype:  # In another dtype, the same key may have another rank.
            numbers = {key: number for number, key in enumerate(case.keys(table.name), 1)}
            yield edits.together(
                edits.set_fields(place, key_dtype=key_dtype),
                edits.replace_keys(table.name, numbers),
            )
        steps = table.dim // capabilities.dim_step
        for fewer in sorted({1, 2, steps // 2, steps * 7 // 8, steps - 1}):
            if 0 < fewer < steps:
                yield edits.set_fields(place, dim=fewer * capabilities.dim_step)


def plainer_keys(case: Case, *_: object) -> Iterator[Edit]:
    for table in case.model.tables:
        keys = case.keys(table.name)
        plain = map(str, count(1)) if table.key_dtype == "string" else count(1)
        yield edits.replace_keys(table.name, dict(zip(keys, plain, strict=False)))
        for key in keys[:4]:
            yield from (edits.replace_keys(table.name, {key: each}) for each in _smaller_keys(key))


def _smaller_keys(key: Key) -> list[Key]:
    if isinstance(key, str):
        return [
            key[:length]
            for length in (len(key) // 2, len(key) * 7 // 8, len(key) - 1)
            if length > 0
        ]
    # The second remainder keeps the key's rank, for every rank count up to 8.
    return [
        each
        for each in (key % 2, key % 840, -1, -2, 2**31)
        if abs(each) < abs(key) or 0 <= each == -key
    ]
