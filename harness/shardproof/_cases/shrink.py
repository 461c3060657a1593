"""Shrinks a failing case by editing it directly.

Each try costs seconds, so the edits that are likeliest to work come first: those that keep only
the table and the key that differed. Hypothesis's own shrinker needs hundreds of tries.
"""

from collections.abc import Callable, Iterator
from itertools import chain, count

from shardproof._cases import edits
from shardproof._cases.case import Case, Key
from shardproof._cases.edits import Edit
from shardproof._cases.support import unsupported
from shardproof._state.difference import Difference
from shardproof._systems.definition import Capabilities

PLAIN_NAMES = tuple("abcdefgh")


def shrink(
    case: Case,
    difference: Difference,
    offers: Capabilities,
    fails_alike: Callable[[Case], Difference | None],
    has_time: Callable[[], bool],
) -> None:
    """Offers `fails_alike` ever smaller cases, going on from each that still fails."""
    tried = {case.model_dump_json()}

    def try_pass(propose: Callable[[Case, Difference, Capabilities], Iterator[Edit]]) -> bool:
        nonlocal case, difference
        for edit in propose(case, difference, offers):
            candidate = edits.edited(case, edit)
            if not candidate or unsupported(candidate, offers) or not has_time():
                continue
            if (text := candidate.model_dump_json()) not in tried:
                tried.add(text)
                if found := fails_alike(candidate):
                    case, difference = candidate, found
                    return True
        return False

    passes = (
        _to_the_fault,
        _all_at_once,
        _smaller_buffer,
        _fewer_keys,
        _fewer_steps,
        _plainer_steps,
        _plainer_model,
        _plainer_keys,
    )
    start = None
    while case is not start:
        start = case
        for propose in passes:
            while has_time() and try_pass(propose):
                pass


def oddities(case: Case, offers: Capabilities) -> int:
    """Roughly, how many things shrinking would have to take out of the case."""
    options = case.model.options.items()
    unusual = sum(value != offers.options[name].simplest for name, value in options)
    return unusual + 2 * len(case.model.tables) + len(case.rank_counts)


def _to_the_fault(case: Case, difference: Difference, _: Capabilities) -> Iterator[Edit]:
    names = [table.name for table in case.model.tables]
    if difference.part and difference.part.is_sharded:
        name = difference.part.name
        yield edits.keep_tables([name])
        if keys := {example.key for example in difference.examples[:1]}:
            yield edits.keep_keys(name, keys)
    if len(names) > 1:
        yield from (edits.keep_tables([name for name in names if name != gone]) for gone in names)


def _all_at_once(case: Case, _: Difference, offers: Capabilities) -> Iterator[Edit]:
    """Most of a case is beside the point, and one try that drops much makes later ones cheap."""
    usual = [name for name in case.model.options if name != offers.buffer_option]
    plain_options = [edits.choose(name, offers.options[name].simplest, offers) for name in usual]
    plain_optimizer = edits.set_fields(["model"], optimizer=next(iter(offers.optimizers)))
    yield edits.together(*plain_options, plain_optimizer, edits.one_round)
    yield edits.together(*plain_options)
    yield edits.together(
        *plain_options[1:]
    )  # The first option is the one that the others depend on.
    yield edits.one_round


def _smaller_buffer(case: Case, _: Difference, offers: Capabilities) -> Iterator[Edit]:
    """A fault that needs more keys than a buffer holds needs fewer with a smaller buffer."""
    name = offers.buffer_option
    if name in case.model.options and case.key_count > 2:
        for size in sorted(offers.options[name].weights)[:3]:
            if size < case.model.options[name]:
                yield edits.choose(name, size, offers)


def _fewer_keys(case: Case, difference: Difference, _: Capabilities) -> Iterator[Edit]:
    for table in case.model.tables:
        keys = case.keys(table.name)
        yield edits.keep_keys(table.name, set())
        yield edits.keep_keys(table.name, set(keys[:1]))
        yield edits.keep_keys(table.name, set(keys[:2]))
        size = len(keys) // 2
        while size:
            for start in range(0, len(keys), size):
                yield edits.keep_keys(table.name, set(keys[:start] + keys[start + size :]))
            # Thousands of tries could follow, so the other passes come first for a large table.
            size = size // 2 if len(keys) // size < 8 else 0


def _fewer_steps(case: Case, *_: object) -> Iterator[Edit]:
    actions = [step.do for step in case.steps]
    starts = [index for index, action in enumerate(actions) if action == "start"]
    jobs = zip(starts[1:], [*starts[2:], len(actions)], strict=False)
    singles = ((index, index + 1) for index in reversed(range(len(actions))))
    for start, end in chain(jobs, singles):
        yield edits.drop_steps(start, end)


def _plainer_steps(case: Case, *_: object) -> Iterator[Edit]:
    starts = [index for index, step in enumerate(case.steps) if step.do == "start"]
    for ranks in range(1, min(case.rank_counts)):  # Equal counts may have to stay equal.
        yield edits.together(*(edits.set_fields(["steps", index], ranks=ranks) for index in starts))
    for index, step in enumerate(case.steps):
        if step.do == "start":
            yield from (
                edits.set_fields(["steps", index], ranks=fewer) for fewer in range(1, step.ranks)
            )
        elif step.do == "train":
            yield edits.set_fields(["steps", index], feed="first")
        elif step.do == "restore":
            yield edits.set_fields(["steps", index], slots="before")


def _plainer_model(case: Case, _: Difference, offers: Capabilities) -> Iterator[Edit]:
    optimizers = list(offers.optimizers)
    for simpler in optimizers[: optimizers.index(case.model.optimizer)][:2]:
        yield edits.set_fields(["model"], optimizer=simpler)
    for name in case.model.options:
        yield edits.choose(name, offers.options[name].simplest, offers)
    key_dtype, dtypes = next(iter(offers.row_dtypes.items()))
    for index, table in enumerate(case.model.tables):
        place: list[str | int] = ["model", "tables", index]
        for dim in sorted({1, 2, table.dim // 2, table.dim * 7 // 8, table.dim - 1}):
            if 0 < dim < table.dim:
                yield edits.set_fields(place, dim=dim)
        yield edits.set_fields(place, dtype=dtypes[0])
        yield edits.set_fields(place, key_dtype=key_dtype)
        if table.key_dtype == "string":
            numbers = {key: number for number, key in enumerate(case.keys(table.name), 1)}
            yield edits.together(
                edits.set_fields(place, key_dtype=key_dtype),
                edits.replace_keys(table.name, numbers),
            )
        yield edits.rename(table.name, PLAIN_NAMES[index % len(PLAIN_NAMES)])


def _plainer_keys(case: Case, *_: object) -> Iterator[Edit]:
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
    # The remainder keeps the key's rank, for every rank count up to 8.
    return [each for each in (key % 840, -1, -2, 2**31) if abs(each) < abs(key)]
