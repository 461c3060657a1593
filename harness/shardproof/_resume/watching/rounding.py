"""Tells when later states differ only because a new process rounds otherwise than an old one.

DDP sorts its gradients into other buckets after its first step, which changes the order of a sum
over three ranks or more. TorchScript optimises a function after its first calls, and cuDNN may
choose its kernels by timing them. No checkpoint can hold any of that, and it repeats exactly.
"""

from shardproof._observer.records import GPU_GENERATOR, SeenValue
from shardproof._resume.watching.resumption import Resumption
from shardproof._resume.watching.timeline import classes_in

_MOST_SHARE = 0.01  # Of what the step itself changes. Lost state would change all of that.


def reason_to_round_otherwise(resumption: Resumption) -> str | None:
    """Returns one only if the job has such a part, and the difference is as small as rounding."""
    classes, holders = classes_in(resumption.entry), resumption.entry[0].holders or []
    reasons = {
        "DDP adds up gradients in another order in a process's first step": (
            "DistributedDataParallel" in classes and len(resumption.entry) > 2
        ),
        "TorchScript rounds otherwise in a process's first steps": "ScriptModule" in classes,
        "a new process may choose other kernels on a GPU": any(
            x.name == GPU_GENERATOR for x in holders
        ),
    }
    reason = next((words for words, applies in reasons.items() if applies), None)
    return reason if reason and _is_tiny(resumption) else None


def _is_tiny(resumption: Resumption) -> bool:
    assert resumption.divergence
    step, pairs = resumption.divergence
    earlier = {
        x.place: x.expected for x in resumption.pairs[max(x for x in resumption.pairs if x < step)]
    }
    if not all(
        x.place in earlier and x.expected.summary.startswith(("float", "bfloat")) for x in pairs
    ):
        return False
    # Each role has a scale of its own.
    for role in {each.expected.role for each in pairs}:
        own = [each for each in pairs if each.expected.role == role]
        difference = sum(_distance(x.expected, x.found) for x in own if x.found)
        if difference > _MOST_SHARE * sum(_distance(x.expected, earlier[x.place]) for x in own):
            return False
    return True


def _distance(one: SeenValue, other: SeenValue) -> float:
    """It is that of the first few numbers, since the observer sends no others."""
    numbers = (each.shown.strip("[]").removesuffix(", ...").split(", ") for each in (one, other))
    return sum(abs(float(a) - float(b)) for a, b in zip(*numbers, strict=False))
