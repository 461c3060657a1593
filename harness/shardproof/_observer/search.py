"""Finds the objects that the running code can reach, under the names that it has for them.

The search starts at the variables of each function on the stack, and goes breadth first. The user's
own functions come first and private attributes last, so that a name is `trainer.optimizer` where it
could also be a library's `opt`. Unlike a search of the garbage collector's list, this finds nothing
that the job has dropped, and it gives the same names in every run.
"""

from __future__ import annotations

import os
import sys
import sysconfig
import time
import traceback
import types
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any, NamedTuple

_DEEPEST = 8
_MOST_OBJECTS = 200_000
_MOST_ITEMS = 5000  # A longer list or dictionary is data.
_DAY = 86_400
_ATOMS = frozenset({str, bytes, int, float, bool, type(None)})
OWN_FOLDER = os.path.dirname(os.path.dirname(__file__))
_STANDARD_FOLDER = sysconfig.get_path("stdlib")
# The objects of these lead to no state, but to a great many other objects.
_CLOSED_PACKAGES = (
    *("argparse", "asyncio", "logging", "threading", "typing", "shardproof.", "numpy", "pandas"),
    *("jax", "torch._", "torch.fx", "torch.distributed.fsdp._fully_shard._", "google.protobuf"),
    *("tensorflow.python.framework", "tensorflow.python.eager", "tensorflow.python.data"),
    *("tensorflow.python.ops", "tensorflow.python.autograph", "jsonargparse"),
)
_CLOSED_CLASSES = ("type", "module", "Tensor", "Variable", "ShardedModule", "FusedOptimizer")
# A module's own bookkeeping, and that of its tensors, which its reader lists.
_CLOSED_ATTRIBUTES = ("_parameters", "_buffers", "_hooks", "_hooks_with_kwargs", "_always_called")


class Found(NamedTuple):
    name: str
    value: Any
    depth: int  # A variable has 0.

    def is_a(self, kind: Any) -> bool:
        """`isinstance` would ask a proxy for its class, which can run any code."""
        return issubclass(type(self.value), kind)

    def descends_from(self, *names: str) -> bool:
        """Goes by the names of classes, since several packages define Keras's."""
        return not _ancestors(type(self.value)).isdisjoint(names)  # type: ignore[arg-type]


def reachable() -> list[Found]:
    waiting: list[deque[Found]] = [deque(), deque(), deque()]  # In the order of good names.
    for frame in _frames():
        is_own = is_users(frame.f_code.co_filename)
        waiting[0 if is_own else 1] += (Found(*x, 0) for x in _variables(frame, is_own))
    found: dict[int, Found] = {}
    for queue in waiting:
        while queue and len(found) < _MOST_OBJECTS:
            each = queue.popleft()
            if id(each.value) in found:
                continue
            found[id(each.value)] = each
            for label, child in _children(each) if each.depth < _DEEPEST else ():
                if type(child) not in _ATOMS and id(child) not in found:
                    own = waiting[-1] if label.startswith("._") else queue
                    own.append(Found(each.name + label, child, each.depth + 1))
    return list(found.values())


def plain_numbers() -> dict[str, int | float]:
    """Returns the variables of the user's own running functions that hold one, but no time."""
    return {
        name: value
        for frame in _frames()
        if is_users(frame.f_code.co_filename)
        for name, value in [*frame.f_globals.items(), *frame.f_locals.items()]
        if type(value) is int or (type(value) is float and abs(value - time.time()) > _DAY)
    }


def class_names(found: list[Found]) -> set[str]:
    return {name for kind in {type(each.value) for each in found} for name in _ancestors(kind)}  # type: ignore[arg-type]


def attributes_of(value: Any) -> dict[str, Any]:
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def _frames() -> list[types.FrameType]:
    """The outermost comes first."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())][::-1]
    return [each for each in frames if not each.f_code.co_filename.startswith(OWN_FOLDER)]


def _variables(frame: types.FrameType, is_own: bool) -> Iterator[tuple[str, Any]]:
    for name, value in [*frame.f_locals.items(), *(frame.f_globals.items() if is_own else ())]:
        if type(value) not in _ATOMS and not name.startswith("__"):
            yield type(value).__name__ if name == "self" else name, value


def _children(found: Found) -> Iterator[tuple[str, Any]]:
    value, kind = found.value, type(found.value)
    if issubclass(kind, dict) and dict.__len__(value) <= _MOST_ITEMS:
        for at, (key, child) in enumerate(list(dict.items(value))):
            yield f"[{key if type(key) in _ATOMS else at!r}]", child
    for sequence in list, tuple:
        if issubclass(kind, sequence) and sequence.__len__(value) <= _MOST_ITEMS:
            yield from ((f"[{at}]", x) for at, x in enumerate(list(sequence.__iter__(value))))
    if kind is types.FunctionType:
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or ()):
            with suppress(ValueError):  # It has no value yet.
                yield f".{name}", cell.cell_contents
    elif kind is types.MethodType:
        yield ".__self__", value.__self__
    elif kind is partial:
        yield from [(".func", value.func), (".args", value.args), (".keywords", value.keywords)]
    elif kind is types.ModuleType:
        if is_users(attributes_of(value).get("__file__")):
            yield from _attributes(found)
    elif not _is_closed(kind):  # type: ignore[arg-type]
        yield from _attributes(found)


def _attributes(found: Found) -> Iterator[tuple[str, Any]]:
    is_keras = found.descends_from("Layer", "Trackable", "KerasSaveable")
    for name, child in attributes_of(found.value).items():
        if not isinstance(name, str) or name.startswith("_" if is_keras else "__"):
            continue
        if name == "_modules" and isinstance(child, dict):
            yield from ((f".{own}", module) for own, module in child.items())
        elif not name.endswith(_CLOSED_ATTRIBUTES):
            yield f".{name}", child


@cache
def _ancestors(kind: type) -> frozenset[str]:
    return frozenset(each.__name__ for each in kind.__mro__)


@cache
def _is_closed(kind: type) -> bool:
    is_library = str(getattr(kind, "__module__", "")).startswith(_CLOSED_PACKAGES)
    return is_library or not _ancestors(kind).isdisjoint(_CLOSED_CLASSES)


def is_users(path: Any) -> bool:
    return isinstance(path, str) and not (
        "-packages/" in path or path.startswith((_STANDARD_FOLDER, OWN_FOLDER, "<frozen"))
    )
