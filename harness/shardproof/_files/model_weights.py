"""Finds a model's weights in two checkpoints, and gives them the model's own names, for --weights.

Whatever might be a part of the model stays, so that a head that an export has lost is a difference.
"""

import math
import re
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import takewhile

from shardproof._files.contents import Checkpoint
from shardproof._files.roles import Roles, level_starts
from shardproof._files.selection import renamed

# These count only as real levels of nesting, and not as parts of a weight's own name.
_NO_MODEL = re.compile(
    r"(?i)((.*[_-])?(optimi[sz]ers?|optim|opt|schedulers?|scaler|rng|random|samplers?|dataloaders?)"
    r"([_-](states?|dict|weights|\d+|rank\d+))*|callbacks|loops|custom_checkpoint_\w+|dl_state_dict"
    r"|frozen_param_fragments|distrib_optim|rank \d+|assets|metrics|amp)(\.\w+)?"
)
_MODEL = re.compile(r"(?i)(model|module|net|network|params|weights|state_dict|model_state(_dict)?)")
_AVERAGE = re.compile(r"(?i)(^|[./_])(ema|swa)([./_]|$)")
_COUNTERS = ("save_counter", "global_step", "step", "beta1_power", "beta2_power")
# TensorFlow 1 saves a slot below its weight, under the name of its optimizer.
_OPTIMIZERS = re.compile(r"(Adam|Adagrad|Adadelta|Momentum|RMSProp|Ftrl)(_\d)?")
# What torch.compile, FSDP, activation checkpointing and PEFT put inside a name.
_WRAPPER = re.compile(
    r"(?<![^./])(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\."
    r"|(?<=lora_[AB]\.)default\.|(?<=lora_embedding_[AB])\.default$"
)
# DeepSpeed keeps the model in two precisions, and the `Trainer` exports it beside its saves.
_SECOND_PLACE = re.compile(r"(.*/)?module\.|(global_stepN|checkpoint-N)/")
_SAMPLE = 200
_LONGEST_NAME = 1000


def weights_alone(first: Checkpoint, second: Checkpoint) -> tuple[Checkpoint, Checkpoint]:
    sides = [_of_the_model(first), _of_the_model(second)]
    starts = common_starts(*sides) or ("", "")
    names = [_names(side) for side in sides]
    inner = [
        {x[len(start) :] for x in own if x.startswith(start)}
        for own, start in zip(names, starts, strict=True)
    ]
    outer = [
        {x for x in own if not x.startswith(start)}
        for own, start in zip(names, starts, strict=True)
    ]
    one, other = (
        _unwrapped(sides[at], starts[at], inner[at], inner[1 - at] | outer[1 - at]) for at in (0, 1)
    )
    return one, other


def common_starts(first: Checkpoint, second: Checkpoint) -> tuple[str, str] | None:
    """Returns the start of the names in each without which most of them are the same."""
    ones, others = _names(first), _names(second)
    endings = defaultdict(list)
    for name in others:
        for at in _wrapper_ends(name):
            endings[name[at:]].append(name[:at])
    votes: Counter[tuple[str, str]] = Counter()
    for name in list(ones)[:: 1 + len(ones) // _SAMPLE]:
        for at in _wrapper_ends(name):
            votes.update((name[:at], start) for start in endings.get(name[at:], ())[:8])

    def merit(starts: tuple[str, str]) -> tuple[int, ...]:
        own = (x for x in ones if x.startswith(starts[0]))
        pairs = [
            (ones[x], others[y]) for x in own if (y := starts[1] + x[len(starts[0]) :]) in others
        ]
        # It prefers a model to its moving average, and a precision that both sides have.
        is_plain = not any(map(_AVERAGE.search, starts))
        wrappers = sum(
            side.holders >= {x} and _is_the_model(x)
            for side, x in zip((first, second), starts, strict=True)
        )
        return is_plain, len(pairs), sum(x == y for x, y in pairs), wrappers, -len("".join(starts))

    return max((starts for starts, _ in votes.most_common(12)), key=merit, default=None)


def _names(checkpoint: Checkpoint) -> dict[str, str]:
    """Returns them with their dtypes."""
    names = {name: array.dtype for name, array in checkpoint.weights.items()}
    return names | {table.part.full_name: table.dtype for table in checkpoint.tables}


def _wrapper_ends(name: str) -> list[int]:
    """A numbered level is a layer, and wraps nothing."""
    starts = level_starts(name[:_LONGEST_NAME])[:8]
    return list(takewhile(lambda at: not re.search(r"(^|\.)\d+\.$", name[:at]), starts))


def _is_the_model(holder: str) -> bool:
    return bool(_MODEL.fullmatch(re.split("[./]", holder[:-1])[-1]))


def _of_the_model(checkpoint: Checkpoint) -> Checkpoint:
    roles = Roles(checkpoint.weights, checkpoint.values)
    nested = {holder[:at] for holder in checkpoint.holders for at in level_starts(holder)}
    around_models = {x[: level_starts(x)[-2]] for x in nested if x and _is_the_model(x)}

    def is_of_the_model(name: str) -> bool:
        holder = next(
            name[:at]
            for at in reversed(level_starts(name))
            if not at or name[at - 1] == "/" or name[:at] in nested
        )
        owner, _, last = name.rpartition("/")
        if _OPTIMIZERS.fullmatch(last) and owner in checkpoint.weights:
            return False
        *folders, inside = holder.split("/")
        levels = [*folders, *inside.split(".")]
        # Inside the model, a layer may have any name. Keras keeps its optimizer there.
        outside = takewhile(lambda x: not _MODEL.fullmatch(x) and x != "layers", levels)
        if "optimizer" in levels or any(map(_NO_MODEL.fullmatch, outside)):
            return False
        # A single number beside the model is a loss or a count.
        is_one_number = math.prod(checkpoint.weights[name].shape) == 1
        is_beside = holder in around_models and "." not in name[len(holder) :]
        is_a_count = name[len(holder) :] in _COUNTERS and (not holder or holder.endswith("/"))
        return not (is_one_number and (is_beside or is_a_count)) and roles.of(name) == "weight"

    weights = {k: v for k, v in checkpoint.weights.items() if "@" not in k and is_of_the_model(k)}
    tables = [table for table in checkpoint.tables if not table.part.slot]
    unread = replace(checkpoint, weights=weights, tables=tables).unread_weights
    raw = {name: checkpoint.raw[name] for name in unread}
    left = [name for name in checkpoint.weights if name not in weights]
    left += [*(x.part.full_name for x in checkpoint.tables if x.part.slot), *checkpoint.values]
    left += [name for name in checkpoint.raw if name not in raw]
    left_out = checkpoint.left_out | ({"no weights of the model (--weights)": left} if left else {})
    model = replace(
        checkpoint, weights=weights, tables=tables, values={}, folded=[], raw=raw, left_out=left_out
    )
    plain = {_WRAPPER.sub("", name) for name in weights}
    return renamed(model, lambda x: _WRAPPER.sub("", x)) if len(plain) == len(weights) else model


def _unwrapped(side: Checkpoint, start: str, inner: set[str], theirs: set[str]) -> Checkpoint:
    """Also leaves out a second copy of the model, such as an average, unless both sides have it."""
    known = inner | {name.removeprefix(start) for name in side.ties}

    def is_a_copy(name: str) -> bool:
        is_outside = not name.startswith(start)
        if is_outside and name in inner:  # It would take the name of one of the model's.
            return True
        if name.removeprefix(start) in theirs:
            return False
        wrappers = (name[:at] for at in _wrapper_ends(name)[1:] if name[at:] in known)
        is_known = any(_AVERAGE.search(each) or _SECOND_PLACE.match(each) for each in wrappers)
        return is_known or (is_outside and bool(_AVERAGE.search(name)))

    copies = list(filter(is_a_copy, _names(side)))
    unwanted = set(copies)
    kept = renamed(side, lambda name: name, lambda name, *_: name not in unwanted)
    if copies:
        kept.left_out = kept.left_out | {"another copy of the model (--weights)": copies}
    if start:
        kept.assumed.append(f"the model's weights lie below {start!r}")
    return renamed(kept, lambda name: name.removeprefix(start))
