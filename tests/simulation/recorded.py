"""Trials on a real system: a fault is put into what a real restore gave, which is judged again.

The known bugs are then the real ones. The fault reaches no later step, which could reveal it.
"""

import copy
import random
from dataclasses import replace

from shardproof._check.restores import judge_restores
from shardproof._play.history import Play
from shardproof._state.state import Copy, contents_of
from simulation.trials import FAULTS, Trial


def try_faults(play, is_known, has_fixed_size, seed):
    """Each kind of fault, in each restore of the play."""
    chance, judged = random.Random(seed), judge_restores(play)
    for number, restore in enumerate(play.restores):
        harmed = {x.part for at in [number, *restore.undamaged] for x in judged[at][1]}
        for fault in FAULTS:
            actual = copy.deepcopy(restore.actual)
            part = strike(actual, fault, has_fixed_size, chance)
            if actual != restore.actual:
                restores = [*play.restores[:number], replace(restore, actual=actual, lookups={})]
                _, differences = judge_restores(Play(restores))[-1]
                yield Trial([], fault, True, not all(map(is_known, differences)), part in harmed)


def strike(state, fault, has_fixed_size, chance):
    """Returns the part that it chose."""
    parts = [x for x in state.parts if x.is_sharded != (fault == "dense") and state.parts[x].copies]
    if not parts:
        return None
    part = chance.choice(parts)
    rows = state.parts[part].copies
    key, other = (chance.choice(list(rows)) for _ in range(2))
    rank, value = rows[key][0]

    def rewrite(key, value):
        rows[key] = [Copy(each.rank, value) for each in rows[key]]

    if fault in ("dense", "flipped bit"):
        rewrite(key, bytes([value[0] ^ 1]) + value[1:])
    elif fault == "zero row":
        rewrite(key, bytes(len(value)))
    elif fault == "swapped rows":
        rewrite(key, rows[other][0].value)
        rewrite(other, value)
    elif fault == "lost shard":
        for each in [each for each in rows if rows[each][0].rank == rank]:
            # A table of fixed size always has all its rows.
            rewrite(each, bytes(len(value))) if has_fixed_size else rows.pop(each)
    elif fault == "lost row" and not has_fixed_size:
        del rows[key]
    elif fault == "extra row" and not has_fixed_size:
        rows[type(key)(chance.getrandbits(24))] = [Copy(rank, chance.randbytes(len(value)))]
    state.parts[part] = contents_of(part, state.parts[part].dtype, rows)
    return part
