"""Says which situations a case has put the library in. An opening should have them all."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import combinations

from shardproof._cases.case import Case
from shardproof._cases.choices import choices_of, choices_of_model, pairs_of
from shardproof._cases.restores import PlannedRestore, planned_restores
from shardproof._cases.steps import Plant, Remove, Save, Train
from shardproof._cases.support import options_of
from shardproof._core.capabilities import Capabilities, Storage
from shardproof._core.json_files import ListOf, Record
from shardproof._core.registry import all_systems
from shardproof._play.history import Called, Interrupted, Play, Pruned, Refused, Restored, Started
from shardproof._play.location import Location
from shardproof._search.library_code import LibraryCode
from shardproof._search.outcome import Outcome
from shardproof._state.dtypes import is_float

_WEIGHT_OF_A_BRANCH = 0.3  # Many come together, since one choice takes a whole path.
_WEIGHT_OF_A_PAIR = 0.02
_WHERE_ROWS_GO = ("store", "saver", "saver_arguments")
ENOUGH_KEYS = 8  # With fewer, most shards have one row or none.


class SeenRestore(Record):
    saved_ranks: int
    ranks: int
    circumstances: ListOf[str]  # How it restored, and what the checkpoint had been through.
    damage: str | None
    has_slots: bool
    is_exact: bool


class SeenCase(Record):
    case: Case
    seconds: float
    holds: bool
    restores: ListOf[SeenRestore]
    strikes: ListOf[str]
    code: ListOf[str]
    functions: ListOf[str]


def observe(outcome: Outcome, code: LibraryCode, capabilities: Capabilities) -> SeenCase:
    assert outcome.play
    assert capabilities.storage
    reached = code.reached(outcome.cluster.history.arcs) & code.named
    return SeenCase(
        case=outcome.case,
        seconds=outcome.seconds,
        holds=outcome.holds,
        restores=list(_restores(outcome, outcome.play, capabilities)),
        strikes=sorted(_strikes(outcome.play, capabilities.storage)),
        code=sorted(f"{x.path.rpartition('/')[2]} {x.line} {x.to}" for x in reached),
        functions=sorted(set(map(code.function_of, reached))),
    )


def needed(seen: SeenCase) -> dict[str, float]:
    """Names the situations that an opening must have, each with its weight.

    A restore with few rows, no slots, one rank, or a known finding can show fewer faults than
    another. So each situation also counts in the more telling forms.
    """
    of_model = _of_model(seen.case)
    situations = choices_of(seen.case) if seen.restores else choices_of_model(seen.case)
    has_rows = _has_rows(seen.case)
    harms = set(seen.strikes if can_show_a_fault(seen.case) else ())
    for restore in seen.restores if has_rows else ():
        circumstances = restore.circumstances
        situations.add(f"ranks {restore.saved_ranks} to {restore.ranks}")
        situations.update(circumstances)
        if restore.damage:
            # A library may read its files in another way when it reshards.
            harms |= {restore.damage, f"{restore.damage}, {_how(restore)}"}
            continue
        situations.update(map(" & ".join, combinations(filter(_is_event, circumstances), 2)))
        if restore.has_slots:
            sizes = ["slots", *_plurals(seen.case)]
            situations.update(f"{each}, with {size}" for each in circumstances for size in sizes)
        if restore.has_slots and restore.is_exact:
            situations.update(_telling([*of_model, *circumstances], restore))
    branches = [x for x in seen.code if not x.endswith("None")]
    if has_rows and _has_usual_files(seen.case):
        situations.update(_in_usual_files(_apart_from_options(situations, seen.case)))
        if any(x.is_exact and x.saved_ranks > 1 for x in seen.restores):
            situations.update(_in_usual_files(_options(seen.case)))
            branches += _in_usual_files(branches)
    weights = dict.fromkeys(seen.code, 0.001) | dict.fromkeys(branches, _WEIGHT_OF_A_BRANCH)
    return weights | dict.fromkeys(situations | harms, 1.0)


def promised(case: Case, capabilities: Capabilities, meets_known: bool) -> set[str]:
    """Names those of the needed situations that can be foreseen without playing the case."""
    situations, of_model = choices_of(case), _of_model(case)
    has_slots = capabilities.optimizers[case.model.optimizer] and any(
        is_float(table.dtype) and case.keys(table.name, (Train,)) for table in case.model.tables
    )
    has_several_savers = False
    for restore in planned_restores(case) if _has_rows(case) else ():
        situations.add(f"ranks {restore.saved_ranks} to {restore.ranks}")
        step = restore.step
        if (has_slots or step.loader) and not meets_known and case.suite != "damage":
            way = f"loader {step.loader}" if step.loader else f"slots {step.slots}"
            situations.update(_telling([*of_model, way], restore))
            has_several_savers |= restore.saved_ranks > 1
    if _has_rows(case) and _has_usual_files(case):
        situations.update(_in_usual_files(_apart_from_options(situations, case)))
        situations.update(_in_usual_files(_options(case)) if has_several_savers else ())
    return situations


def _of_model(case: Case) -> set[str]:
    return choices_of_model(case).union(_kinds_of_key(case))


def _has_usual_files(case: Case) -> bool:
    """If the rows are kept elsewhere, code that writes or names the usual files runs in vain.

    That code then meets none of the case's names, sizes and events either.
    """
    offered, chosen = all_systems()[case.system].capabilities.options, case.model.options
    return all(chosen[x] == offered[x].simplest for x in _WHERE_ROWS_GO if x in chosen)


def _in_usual_files(situations: Iterable[str]) -> list[str]:
    return [f"{each}, in usual files" for each in situations]


def _options(case: Case) -> set[str]:
    return {f"{name} {value}" for name, value in case.model.options.items()}


def _apart_from_options(situations: set[str], case: Case) -> list[str]:
    options = _options(case)
    return [each for each in situations if each.partition(",")[0] not in options]


def _plurals(case: Case) -> Iterator[str]:
    """Things can be mixed up only where there are several."""
    slots = all_systems()[case.system].capabilities.optimizers[case.model.optimizer]
    tables = case.model.tables
    counts = {"slots": slots, "tables": len(tables), "columns": max(each.dim for each in tables)}
    yield from (f"several {name}" for name, count in counts.items() if count > 1)


def can_show_a_fault(case: Case) -> bool:
    is_interrupted = any(isinstance(step, Save) and step.interrupt for step in case.steps)
    return is_interrupted and _has_rows(case) and case.rank_counts[0] > 1


def _has_rows(case: Case) -> bool:
    return any(len(case.keys(table.name)) >= ENOUGH_KEYS for table in case.model.tables)


def _telling(situations: list[str], restore: SeenRestore | PlannedRestore) -> list[str]:
    """Most faults need several saving ranks."""
    return [f"{each}, {_how(restore)}" for each in situations if restore.saved_ranks > 1]


def _how(restore: SeenRestore | PlannedRestore) -> str:
    return "as saved" if restore.saved_ranks == restore.ranks else "resharded"


def welcome(seen: SeenCase) -> dict[str, float]:
    """Names the pairs of choices. They are too many to need, but speak for a case."""
    is_telling = _has_rows(seen.case) and any(each.is_exact for each in seen.restores)
    return dict.fromkeys(pairs_of(seen.case) if is_telling else (), _WEIGHT_OF_A_PAIR)


def strike_name(fault: str, kind_of_file: str) -> str:
    return f"{fault} at {kind_of_file}"


def damage_name(how: str, kind_of_file: str) -> str:
    return f"{how} of {kind_of_file}"


def _is_event(circumstance: str) -> bool:
    return circumstance.startswith("event ")


def _restores(outcome: Outcome, play: Play, capabilities: Capabilities) -> Iterator[SeenRestore]:
    buffer = options_of(play.case, capabilities).get(capabilities.buffer_option or "")
    wrong = {_place_of(each.setting) for each in outcome.differences}
    earlier: set[str] = set()
    for at, event in enumerate(play.events):
        if isinstance(event, Interrupted) and event.strike and event.strike.operation:
            earlier.add(f"event after {event.strike.plan.fault}")
        elif isinstance(event, Called) and isinstance(event.step, Remove):
            earlier.add("event rows removed")
        elif isinstance(event, Pruned) and event.count:
            earlier.add("event pruning")
        if not isinstance(event, Restored | Refused):
            continue
        setting = event.setting if isinstance(event, Restored) else event.failure.setting
        circumstances = {*earlier, *_circumstances(setting), *_what_follows(play, at)}
        has_slots = False
        if isinstance(event, Restored):
            has_slots = any(k.role == "slot" and v.copies for k, v in event.saved.parts.items())
            circumstances.update(_sizes_of_shards(event, int(buffer or 0)))
        past = setting.past
        yield SeenRestore(
            saved_ranks=setting.saved_ranks,
            ranks=setting.restored_ranks or setting.saved_ranks,
            circumstances=sorted(circumstances),
            damage=damage_name(past.damage, str(past.file)) if past and past.damage else None,
            has_slots=has_slots or bool(setting.loader),
            is_exact=isinstance(event, Restored) and _place_of(setting) not in wrong,
        )


def _place_of(setting: Location) -> Location:
    return setting.at("restore")


def _circumstances(setting: Location) -> Iterator[str]:
    yield f"loader {setting.loader}" if setting.loader else f"slots {setting.slots}"
    facts = setting.model_dump() | (setting.past.model_dump() if setting.past else {})
    yield from (f"event {name}" for name, value in facts.items() if value is True)
    if setting.past:
        count = setting.past.earlier_saves
        yield f"saved by {setting.past.save_path}"
        yield f"a job's save number {count + 1 if count < 2 else '3-9' if count < 9 else '10+'}"


def _what_follows(play: Play, restore: int) -> Iterator[str]:
    for event in play.events[restore:]:
        if isinstance(event, Started):
            return
        if isinstance(event, Called) and isinstance(event.step, Train):
            yield f"trains on, in the {play.case.suite} suite"


def _sizes_of_shards(restore: Restored, buffer: int) -> Iterator[str]:
    for part, contents in restore.saved.parts.items():
        rows = Counter(copies[0].rank for copies in contents.copies.values())
        for count in map(rows.__getitem__, range(restore.saved.ranks * (part.role == "table"))):
            if not count:
                yield "an empty shard"
            elif buffer and count >= buffer:
                yield f"a shard of {'whole' if count % buffer == 0 else 'broken'} buffers"


def _kinds_of_key(case: Case) -> Iterator[str]:
    for table in case.model.tables:
        numbers = [key for key in case.keys(table.name) if isinstance(key, int)]
        if any(abs(key) >= 2**31 - 1 for key in numbers):
            yield f"extreme {table.key_dtype} keys"
        if case.keys(table.name, (Plant,)):
            yield f"planted {table.dtype} rows"


def _strikes(play: Play, storage: Storage) -> Iterator[str]:
    for strike in play.strikes.values():
        if strike.operation:
            plan = strike.plan
            yield strike_name(plan.fault, storage.kind_of(strike.operation))
            yield f"{plan.fault} with the others {'halted' if plan.others else 'free'}"
