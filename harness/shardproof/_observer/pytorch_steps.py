"""Finds where the steps of a PyTorch job begin and end.

A step begins at the outermost forward pass whose output later gets a gradient. That is known only
afterwards, since some jobs evaluate with gradients on. So each such call is a candidate, and the
backward pass picks the earliest that it reaches. The step ends when an optimizer has stepped, or
with the backward pass if the job has no optimizer that would say so.

`Module.__call__` is replaced only between those outermost calls. Within one, the job runs its own
code, so the replacement costs nothing there and `torch.compile` does not meet it.
"""

from __future__ import annotations

import threading
import weakref
from functools import partial
from typing import Any

import torch
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from shardproof._observer.observer import OBSERVER, Entry

_usual_call = torch.nn.Module.__call__
_is_compiling = torch.compiler.is_compiling


class _Candidate:
    """The graph of the forward pass holds this, so it lives as long as a gradient can come."""

    def __init__(self, entry: Entry, module: Any, number: int) -> None:
        self.entry, self.module, self.number = entry, module, number

    def __call__(self, _gradients: Any) -> None:
        _steps.confirm(self)


class _Steps:
    def __init__(self) -> None:
        self._count = 0
        self._first: weakref.ref[_Candidate] | None = None  # The earliest since the last step.
        self._taken: _Candidate | None = None
        self._is_updated = False
        self._has_optimizer = False
        self._trains_in_training_mode = False
        self._optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._amended: set[int] = set()
        self._late_leader: int | None = None

    def candidate(self, module: Any, inputs: Any) -> _Candidate | None:
        if not self._may_begin_a_step(module):
            return None
        first = self._first and self._first()
        # Another module continues the pass that the first began. The same one may begin anew.
        if first and first.module is not module:
            return None
        from shardproof._observer.batches import arrays_in

        if any(getattr(each, "is_meta", False) for each in arrays_in(inputs)):
            return None
        self._count, self._taken, self._is_updated = self._count + 1, None, False
        candidate = _Candidate(self._enter([module], inputs), module, self._count)
        self._first = self._first if first else weakref.ref(candidate)
        return candidate

    def await_gradient(self, candidate: _Candidate, output: Any) -> None:
        from shardproof._observer.batches import arrays_in

        tensors = [each for each in arrays_in(output) if isinstance(each, torch.Tensor)]
        for node in filter(None, (each.grad_fn for each in tensors)):
            node.register_prehook(candidate)
        is_awaitable = hasattr(type(output), "wait")  # TorchRec's outputs are made on demand.
        if (is_awaitable or not tensors) and candidate.module.training:
            self.confirm(candidate)

    def confirm(self, candidate: _Candidate) -> None:
        if self._is_updated or (self._taken and self._taken.number <= candidate.number):
            return
        self._taken, self._first = candidate, None
        self._trains_in_training_mode |= candidate.module.training
        self._take(candidate.entry)

    def before_update(self, optimizer: Any) -> None:
        self._optimizers[id(optimizer)] = optimizer
        if not self._taken and self._late_leader is None and _has_gradients(optimizer):
            self._late_leader = id(optimizer)
        # No module was seen: the job has plain tensors, or has compiled its whole step.
        if self._late_leader == id(optimizer):
            entry = self._enter([], None, is_late=True)
            self._taken = _Candidate(entry, None, 0)
            self._take(entry)
        if self._taken and self._taken.entry.seen and id(optimizer) not in self._amended:
            from shardproof._observer.pytorch_state import settings_of

            self._amended.add(id(optimizer))
            self._taken.entry.amend(optimizer, settings_of(optimizer, OBSERVER.summariser))

    def after_update(self) -> None:
        self._is_updated = self._taken is not None

    def _may_begin_a_step(self, module: Any) -> bool:
        is_within_a_step = self._taken and self._has_optimizer and not self._is_updated
        return (
            _is_watching()
            and torch.is_grad_enabled()
            and not is_within_a_step
            and self._late_leader is None
            and torch._C._current_graph_task_id() < 0  # Checkpointing calls modules in backward.
            and (getattr(module, "training", False) or not self._trains_in_training_mode)
            and any(each.requires_grad for each in torch.nn.Module.parameters(module))
        )

    def _enter(self, modules: list[Any], inputs: Any, is_late: bool = False) -> Entry:
        from shardproof._observer.sources import all_sources

        stepping = [*modules, *self._optimizers.values()]
        entry = OBSERVER.enter(partial(all_sources, stepping), inputs, is_late)
        # PyTorch marks the step of each optimizer that calls its hooks.
        steps = (getattr(type(source.subject), "step", None) for source, _ in entry.seen or ())
        self._has_optimizer |= any(hasattr(step, "hooked") for step in steps)
        return entry

    def _take(self, entry: Entry) -> None:
        OBSERVER.take(entry)
        self._amended.clear()
        if entry.seen:
            from shardproof._observer.pytorch_state import amend_kernel_rates

            with OBSERVER.giving_up_on_errors():
                amend_kernel_rates(entry, OBSERVER.summariser)


_steps = _Steps()


def hook(_torch: Any) -> None:
    torch.nn.Module.__call__ = _call
    register_optimizer_step_pre_hook(_before_update)
    register_optimizer_step_post_hook(_after_update)
    usual_update = torch.amp.GradScaler.update

    def update(*arguments: Any, **keywords: Any) -> None:
        _after_update()  # A scaler skips the optimizer if the gradients overflowed.
        usual_update(*arguments, **keywords)

    torch.amp.GradScaler.update = update


def _call(module: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if _is_compiling() or torch.nn.Module.__call__ is not _call:
        return _usual_call(module, *arguments, **keywords)
    candidate = None
    with OBSERVER.giving_up_on_errors():
        candidate = _steps.candidate(module, [arguments, keywords])
    if not candidate and threading.current_thread() is not threading.main_thread():
        return _usual_call(module, *arguments, **keywords)
    torch.nn.Module.__call__ = _usual_call
    try:
        output = _usual_call(module, *arguments, **keywords)
    finally:
        torch.nn.Module.__call__ = _call
    if candidate:
        with OBSERVER.giving_up_on_errors():
            _steps.await_gradient(candidate, output)
    return output


def _before_update(optimizer: Any, *_: Any) -> None:
    if not _is_compiling() and _is_watching():
        with OBSERVER.giving_up_on_errors():
            _steps.before_update(optimizer)


def _after_update(*_: Any) -> None:
    if not _is_compiling() and _is_watching():
        _steps.after_update()


def _is_watching() -> bool:
    return OBSERVER.is_on and not OBSERVER.is_told_by_the_job


def _has_gradients(optimizer: Any) -> bool:
    """DeepSpeed and DCP make an optimizer's slots by a step with gradients of zero."""
    gradients = (each.grad for group in optimizer.param_groups for each in group["params"])
    return any(x is not None and bool(getattr(x, "_local_tensor", x).any()) for x in gradients)
