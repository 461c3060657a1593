"""Finds where the steps of a TensorFlow job begin and end.

A step is whatever applies an optimizer. When that is traced, the graphs around it are marked, and a
step begins just before one of them runs. By then the slots exist and a deferred restore has filled
them, which is not so when the `tf.function` is called. In an eager loop that moment comes only
within the optimizer, after the forward pass.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any

from shardproof._observer.observer import OBSERVER, Entry

_MARK = "_shardproof_stepping"  # On a graph: the optimizers that it applies, and their variables.


class _GraphSteps:
    def __init__(self) -> None:
        self.entry: Entry | None = None  # While a marked graph runs.
        self.element: Any = None  # The last that an eager iterator gave.


_steps = _GraphSteps()


def hook(_tf: Any) -> None:
    iterator = sys.modules["tensorflow.python.data.ops.iterator_ops"].OwnedIterator
    function = _concrete_function_class()
    function._call_flat = _around(function._call_flat, _call_graph)
    iterator._next_internal = _around(iterator._next_internal, _next_element)


def _concrete_function_class() -> Any:
    """It has moved twice since TensorFlow 2.8."""
    names = ("polymorphic_function.concrete_function", "polymorphic_function.monomorphic_function")
    modules: list[Any] = [
        sys.modules.get(f"tensorflow.python.eager.{x}") for x in (*names, "function")
    ]
    return next(x.ConcreteFunction for x in modules if hasattr(x, "ConcreteFunction"))


def hook_optimizers(module: Any) -> None:
    if base := getattr(module, "OptimizerV2", None):
        base._prepare = _around(base._prepare, _apply)
    elif base := getattr(module, "_BaseOptimizer", None) or getattr(module, "BaseOptimizer", None):
        base._clip_gradients = _around(base._clip_gradients, _apply)


def _around(method: Any, replacement: Callable[..., Any]) -> Any:
    @wraps(method)
    def wrapped(subject: Any, *arguments: Any, **keywords: Any) -> Any:
        call = partial(method, subject, *arguments, **keywords)
        if not OBSERVER.is_on or OBSERVER.is_told_by_the_job:
            return call()
        return replacement(call, subject, [*arguments, *keywords.values()])

    wrapped.autograph_info__ = None  # type: ignore[attr-defined]  # AutoGraph leaves it alone.
    return wrapped


def _apply(call: Callable[[], Any], optimizer: Any, arguments: list[Any]) -> Any:
    backend = getattr(getattr(sys.modules.get("keras"), "config", None), "backend", None)
    if hasattr(optimizer, "built") and backend and backend() != "tensorflow":
        return call()
    with OBSERVER.giving_up_on_errors():
        is_legacy = hasattr(optimizer, "get_slot_names")
        variables = arguments[0] if is_legacy else _variables_of_the_update()
        stepping = [optimizer, *variables]
        if not sys.modules["tensorflow"].executing_eagerly():
            _mark_graphs(stepping)
        elif not _steps.entry:
            entry = _enter(stepping, _steps.element, is_late=True)
            _steps.element = None
            OBSERVER.take(entry)
    return call()


def _variables_of_the_update() -> list[Any]:
    """The caller has them, since `_clip_gradients` is given only their gradients."""
    frame: Any = sys._getframe()
    while frame and "trainable_variables" not in frame.f_locals:
        frame = frame.f_back
    return list(frame.f_locals["trainable_variables"]) if frame else []


def _call_graph(call: Callable[[], Any], function: Any, arguments: list[Any]) -> Any:
    stepping = getattr(function.graph, _MARK, None)
    if not stepping or _steps.entry:
        return call()
    if not sys.modules["tensorflow"].executing_eagerly():
        _mark_graphs(stepping)
        return call()
    tensors = [x for x in arguments[0] if getattr(x.dtype, "is_numpy_compatible", False)]
    _steps.entry = entry = _enter(stepping, [x for x in tensors if not hasattr(x, "assign")])
    try:
        result = call()
    finally:
        _steps.entry = None
    OBSERVER.take(entry)
    return result


def _next_element(call: Callable[[], Any], _iterator: Any, _arguments: list[Any]) -> Any:
    """Keras 2 hands its graph an iterator, so only an operation in the graph can see the batch."""
    tf, element = sys.modules["tensorflow"], call()
    if tf.executing_eagerly():
        _steps.element = element
    elif not any(map(_is_compiled, _graphs())):
        with OBSERVER.giving_up_on_errors():
            flat = tf.nest.flatten(element, expand_composites=True)
            if tensors := [x for x in flat if getattr(x.dtype, "is_numpy_compatible", False)]:
                tf.numpy_function(_note_batch, tensors, [])
    return element


def _note_batch(*arrays: Any) -> None:
    from shardproof._observer.batches import batch_of

    if entry := _steps.entry:
        with OBSERVER.giving_up_on_errors():
            entry.batch = entry.batch or batch_of(arrays)


def _enter(stepping: list[Any], inputs: Any, is_late: bool = False) -> Entry:
    from shardproof._observer.sources import all_sources

    # A tape would record the reading of each variable.
    with sys.modules["tensorflow"].init_scope():
        return OBSERVER.enter(partial(all_sources, stepping), inputs, is_late)


def _graphs() -> Iterator[Any]:
    """Yields the graph that is being traced, and those around it."""
    graph = sys.modules["tensorflow"].compat.v1.get_default_graph()
    while getattr(graph, "building_function", False):
        yield graph
        graph = graph.outer_graph


def _mark_graphs(stepping: list[Any]) -> None:
    for graph in _graphs():
        setattr(graph, _MARK, [*getattr(graph, _MARK, ()), *stepping])


def _is_compiled(graph: Any) -> bool:
    """XLA cannot call Python."""
    in_xla = sys.modules["tensorflow.python.ops.control_flow_util"].GraphOrParentsInXlaContext
    return bool(in_xla(graph))
