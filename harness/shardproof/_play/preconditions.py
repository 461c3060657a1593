"""No empty pass: before its first save, a job must hold all that its steps should have made."""

from shardproof._cases.case import Case
from shardproof._cases.steps import Key, Plant, Remove, Train
from shardproof._cases.support import options_of
from shardproof._core.capabilities import Capabilities, fits
from shardproof._core.errors import Undecided
from shardproof._state.compare import away_from_their_table, compare
from shardproof._state.comparison import EXAMPLES
from shardproof._state.dtypes import is_float
from shardproof._state.snapshot import Snapshot
from shardproof._state.state import Part


def require_preconditions(snapshot: Snapshot, played: Case, capabilities: Capabilities) -> None:
    if gap := _first_gap(snapshot, played, capabilities):
        raise Undecided(f"the job is not fit to be compared, even before it saves: {gap}")


def _first_gap(snapshot: Snapshot, played: Case, capabilities: Capabilities) -> str | None:
    slots_needed = capabilities.optimizers[played.model.optimizer]
    options = options_of(played, capabilities)
    waits_for_a_gradient = fits(capabilities.slots_need_a_gradient, options)
    for table in played.model.tables:
        every_key: set[Key] = set(range(table.rows or 0))
        part = Part("table", table.name)
        if part not in snapshot.parts:
            return f"{part} does not exist"
        held = set(snapshot.parts[part].copies)
        if capabilities.own_tables:  # The user's batches bring keys of their own.
            if not held >= _keys_held(played, table.name):
                return f"{part} lacks keys that were put in it"
            continue
        if held != (every_key or _keys_held(played, table.name)):
            return f"{part} does not hold just the keys that were put in it"
        slots = [other for other in snapshot.parts if other[:2] == ("slot", table.name)]
        is_due = played.keys(table.name, (Train,)) or not waits_for_a_gradient
        if is_float(table.dtype) and is_due and len(slots) < slots_needed:
            return f"{part} has {len(slots)} slots, but should have {slots_needed}"
        for slot in slots:
            trained = every_key or set(played.keys(table.name, (Train,)))
            if set(snapshot.parts[slot].copies) != trained:
                return f"{slot} does not hold just the keys that were trained"
    roles = {part.role for part in snapshot.parts}
    has_slot_rows = any(x.role == "slot" and rows.copies for x, rows in snapshot.parts.items())
    has_keyed_tables = capabilities.own_tables and not capabilities.fixed_size
    if has_keyed_tables and "dense-slot" in roles and not has_slot_rows:
        return "the optimizer has slots for the dense weights, but no table has slot rows"
    for role in capabilities.dense_roles:
        if role not in roles and (slots_needed or role != "dense-slot"):
            return f"it has no {role}"
    return _disagreement(snapshot)


def _disagreement(snapshot: Snapshot) -> str | None:
    """A snapshot differs from itself if a key has two owners, or the ranks' variables disagree."""
    for each in compare(snapshot, snapshot):
        part = each.part
        if each.twice_in_second:
            return f"{part}: {each.twice_in_second.describe('rows held more than once')}"
        if each.differs:
            return f"{part} is not the same on all ranks"
        if part.is_sharded and (away := away_from_their_table(snapshot, part, EXAMPLES)):
            return f"{part}: {away.describe('rows on another rank than the row of their table')}"
        if (
            not part.is_sharded
            and len({x.rank for x in snapshot.parts[part].copies[None]}) < snapshot.ranks
        ):
            return f"{part} does not exist on all ranks"
    return None


def _keys_held(played: Case, table: str) -> set[Key]:
    held: set[Key] = set()
    for step in played.steps:
        if isinstance(step, Plant | Train):
            held.update(step.keys.get(table, []))
        elif isinstance(step, Remove):
            held.difference_update(step.keys.get(table, []))
    return held
