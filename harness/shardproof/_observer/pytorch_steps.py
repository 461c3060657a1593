"""Finds where the steps of a PyTorch job begin and end.

A step begins at the outermost forward pass whose output later gets a gradient. That is known only
afterwards, since some jobs evaluate with gradients on. So each such call is a candidate, and the
backward pass picks the earliest that it reaches. The step ends when an optimizer has stepped, or
with the backward pass if the job has no optimizer that would say so. A compiled optimizer calls no
hook, so a change of the weights ends a step too, and a compiled function counts as a module.

`Module.__call__` is replaced only between those outermost calls. Within one, the job runs its own
code, so the replacement costs nothing there and `torch.compile` does not meet it.
"""

from __future__ import annotations

import threading
import weakref
from functools import partial, wraps
from inspect import isfunction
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
        self.updates = _steps.count_updates()

    def __call__(self, _gradients: Any) -> None:
        _steps.confirm(self)


class _TorchSteps:
    def __init__(self) -> None:
        self._count = 0
        self._first: weakref.ref[_Candidate] | None = None  # The earliest since the last step.
        self._taken: _Candidate | None = None
        self._is_updated = False
        self._has_optimizer = False
        self._has_module_steps = False
        self._trains_in_training_mode = False
        self._optimizers: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._amended: set[int] = set()
        self._late_leader: int | None = None
        self._weights: list[Any] = []  # A few that the optimizers update.

    def candidate(self, module: Any, inputs: Any) -> _Candidate | None:
        if not self._may_begin_a_step(module):
            return None
        first = self._first and self._first()
        # Another module continues the pass that the first began. The same one may begin anew.
        if first and first.module is not module:
            return None
        from shardproof._observer.batches import arrays_in

        if any(map(_has_no_data, arrays_in(inputs))):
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
        if (is_awaitable or not tensors) and getattr(candidate.module, "training", False):
            self.confirm(candidate)
        elif self._has_updated_in(candidate):
            self.confirm(candidate)
            self._is_updated = True

    def count_updates(self) -> int:
        return sum(each._version for each in self._weights)

    def confirm(self, candidate: _Candidate) -> None:
        if self._is_updated or (self._taken and self._taken.number <= candidate.number):
            return
        self._taken, self._first, self._has_module_steps = candidate, None, True
        self._trains_in_training_mode |= getattr(candidate.module, "training", False)
        self._take(candidate.entry)

    def before_update(self, optimizer: Any, has_closure: bool) -> None:
        self._optimizers[id(optimizer)] = optimizer
        if has_closure:  # The step has yet to begin, within this call.
            return
        # A job that calls no module, since it trains plain tensors, enters its steps here.
        if not (self._has_module_steps or self._late_leader) and _has_gradients(optimizer):
            self._late_leader = id(optimizer)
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
        is_module = isinstance(module, torch.nn.Module)
        return (
            _is_watching()
            and torch.is_grad_enabled()
            and not self._is_within_a_step()
            and self._late_leader is None
            and torch._C._current_graph_task_id() < 0  # Checkpointing calls modules in backward.
            and (not is_module or self._may_train(module))
        )

    def _is_within_a_step(self) -> bool:
        if not (self._taken and self._has_optimizer) or self._is_updated:
            return False
        return bool(self._optimizers) or self._taken.updates == self.count_updates()

    def _may_train(self, module: Any) -> bool:
        is_in_its_mode = module.training or not self._trains_in_training_mode
        return is_in_its_mode and any(x.requires_grad for x in torch.nn.Module.parameters(module))

    def _has_updated_in(self, candidate: _Candidate) -> bool:
        is_function = not isinstance(candidate.module, torch.nn.Module)
        return is_function and candidate.updates != self.count_updates()

    def _enter(self, modules: list[Any], inputs: Any, is_late: bool = False) -> Entry:
        from shardproof._observer.sources import all_sources

        modules = [each for each in modules if isinstance(each, torch.nn.Module)]
        stepping = [*modules, *self._optimizers.values()]
        entry = OBSERVER.enter(partial(all_sources, stepping), inputs, is_late)
        # PyTorch marks the step of each optimizer that calls its hooks.
        subjects = (x.subject for x, _ in entry.seen or () if x.purpose == "optimizer")
        subjects = (each for each in subjects if not getattr(each, "params", None))  # TorchRec's.
        if own := [x for x in subjects if hasattr(getattr(type(x), "step", None), "hooked")]:
            groups = (group["params"] for each in own for group in each.param_groups)
            self._weights = [weight for group in groups for weight in [*group[:2], *group[-2:]]]
            self._has_optimizer = True
        return entry

    def _take(self, entry: Entry) -> None:
        OBSERVER.take(entry)
        self._amended.clear()
        if entry.seen:
            from shardproof._observer.pytorch_state import amend_kernel_rates

            with OBSERVER.giving_up_on_errors():
                amend_kernel_rates(entry, OBSERVER.summariser)


_steps = _TorchSteps()


def hook(_torch: Any) -> None:
    torch.nn.Module.__call__ = _call
    register_optimizer_step_pre_hook(_before_update)
    register_optimizer_step_post_hook(_after_update)
    usual_update = torch.amp.GradScaler.update

    def update(*arguments: Any, **keywords: Any) -> None:
        _after_update()  # A scaler skips the optimizer if the gradients overflowed.
        usual_update(*arguments, **keywords)

    torch.amp.GradScaler.update = update
    torch.compile = _with_watched_functions(torch.compile)


def _with_watched_functions(usual_compile: Any) -> Any:
    @wraps(usual_compile)
    def compile_and_watch(*arguments: Any, **keywords: Any) -> Any:
        compiled = usual_compile(*arguments, **keywords)
        # A module has its own hook, and a decorator calls this function again.
        if not hasattr(compiled, "_torchdynamo_orig_callable") or not isfunction(compiled):
            return compiled

        @wraps(compiled)
        def watched(*arguments: Any, **keywords: Any) -> Any:
            if _is_compiling() or torch.nn.Module.__call__ is not _call:
                return compiled(*arguments, **keywords)
            return _call_outermost(compiled, compiled, arguments, keywords)

        return watched

    return compile_and_watch


def _call(module: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if _is_compiling() or torch.nn.Module.__call__ is not _call:
        return _usual_call(module, *arguments, **keywords)
    return _call_outermost(module, partial(_usual_call, module), arguments, keywords)


def _call_outermost(module: Any, call: Any, arguments: Any, keywords: Any) -> Any:
    candidate = None
    with OBSERVER.giving_up_on_errors():
        candidate = _steps.candidate(module, [arguments, keywords])
    if not candidate and threading.current_thread() is not threading.main_thread():
        return call(*arguments, **keywords)
    torch.nn.Module.__call__ = _usual_call
    try:
        output = call(*arguments, **keywords)
    finally:
        torch.nn.Module.__call__ = _call
    if candidate:
        with OBSERVER.giving_up_on_errors():
            _steps.await_gradient(candidate, output)
    return output


def _before_update(optimizer: Any, arguments: Any, keywords: Any) -> None:
    if not _is_compiling() and _is_watching():
        with OBSERVER.giving_up_on_errors():
            _steps.before_update(optimizer, any([*arguments[1:], keywords.get("closure")]))


def _after_update(*_: Any) -> None:
    if not _is_compiling() and _is_watching():
        _steps.after_update()


def _is_watching() -> bool:
    return OBSERVER.is_on and not OBSERVER.is_told_by_the_job


def _has_no_data(tensor: Any) -> bool:
    """Keras calls a model on such tensors to build it."""
    return bool(getattr(tensor, "is_meta", False)) or type(tensor).__name__ == "KerasTensor"


def _has_gradients(optimizer: Any) -> bool:
    """DeepSpeed and DCP make an optimizer's slots by a step with gradients of zero."""
    gradients = (each.grad for group in optimizer.param_groups for each in group["params"])
    return any(x is not None and bool(getattr(x, "_local_tensor", x).any()) for x in gradients)
