"""Lists all objects of the job that have state, whichever frameworks it uses."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from shardproof._observer.keras_state import keras_sources
from shardproof._observer.observer import LiveObject
from shardproof._observer.records import CLASSES, GPU_GENERATOR, SeenValue
from shardproof._observer.search import Found, class_names, plain_numbers, reachable


def all_sources(
    stepping: Sequence[Any] = (), values: dict[int, Any] | None = None
) -> list[LiveObject]:
    """`stepping` are the model or optimizers that a hook has met, which the search may miss.

    `values` replaces the contents of Keras's variables, by their ids.
    """
    found = reachable()
    known = {id(each.value) for each in found}
    found += [Found(type(x).__name__, x, 1) for x in stepping if id(x) not in known]
    sources = list(keras_sources(found, stepping, values or {}))
    if "torch" in sys.modules:
        from shardproof._observer.pytorch_state import torch_sources  # It imports PyTorch.

        sources += torch_sources(found, stepping)
    return _with_distinct_names([*sources, *generators(found), hints(found)])


def generators(found: Sequence[Found]) -> Iterator[LiveObject]:
    globals_: list[tuple[str, Any, Callable[[], Any]]] = [
        ("Python's `random`", random._inst, random.getstate),
        ("NumPy's global generator", np.random.mtrand._rand, np.random.get_state),
    ]
    getters: list[tuple[type, Callable[[Any], Any]]] = [
        (random.Random, random.Random.getstate),
        (np.random.RandomState, np.random.RandomState.get_state),
        (np.random.Generator, lambda each: each.bit_generator.state),
    ]
    if torch := sys.modules.get("torch"):
        getters.append((torch.Generator, torch.Generator.get_state))
        globals_.append(
            ("PyTorch's global generator", torch.default_generator, torch.get_rng_state)
        )
        if torch.cuda.is_initialized():
            own = torch.cuda.default_generators[torch.cuda.current_device()]
            globals_.append((GPU_GENERATOR, own, own.get_state))
    for name, subject, get in globals_:
        yield _generator(name, subject, get)
    listed = {id(subject) for _, subject, _ in globals_}
    kinds = tuple(kind for kind, _ in getters)
    for each in (x for x in found if x.is_a(kinds) and id(x.value) not in listed):
        getter = next(get for kind, get in getters if each.is_a(kind))
        yield _generator(each.name, each.value, partial(getter, each.value))


def hints(found: list[Found]) -> LiveObject:
    """These never decide a verdict. They help to explain one."""
    numbers, classes = plain_numbers(), " ".join(sorted(class_names(found)))
    values = [
        SeenValue(
            k, k, "value", repr(v), f"{v:.6g}" if isinstance(v, float) else str(v), is_scratch=True
        )
        for k, v in numbers.items()
    ]
    values.append(SeenValue(CLASSES, CLASSES, "value", "", classes, is_scratch=True))
    return LiveObject("the script", None, "variables", lambda _: values, is_lasting=False)


def _generator(name: str, subject: Any, get: Callable[[], Any]) -> LiveObject:
    return LiveObject(name, subject, "random", lambda x: x.tree("state", "random-state", get()))


def _with_distinct_names(sources: list[LiveObject]) -> list[LiveObject]:
    """Two functions may each have a variable of one name."""
    counts: dict[str, int] = {}
    for at, each in enumerate(sources):
        counts[each.name] = count = counts.get(each.name, 0) + 1
        if count > 1:
            sources[at] = each._replace(name=f"{each.name}#{count}")
    return sources
