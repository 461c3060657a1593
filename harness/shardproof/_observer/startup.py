"""Runs as each Python process of the command starts. It imports nothing that takes time."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from typing import Any

from shardproof._observer.variables import (
    CHANNEL_VARIABLE,
    IMPORTS_VARIABLE,
    LATE_VARIABLE,
    NOTICE_VARIABLE,
)

_KERAS_2 = ("keras", "keras.src", "tf_keras.src")
# For each module of a framework, what to call with it once it has been imported.
_HOOKS = {
    "torch": "pytorch_steps.hook",
    "tensorflow": "tensorflow_steps.hook",
    "keras.src.backend.jax.trainer": "keras_jax_steps.hook",
    **dict.fromkeys(
        [
            "keras.src.optimizers.base_optimizer",
            "keras.optimizer_v2.optimizer_v2",
            "keras.optimizers.optimizer_v2.optimizer_v2",
            "tensorflow.python.keras.optimizer_v2.optimizer_v2",
            *(f"{package}.optimizers.optimizer" for package in _KERAS_2),
            *(f"{package}.optimizers.legacy.optimizer_v2" for package in _KERAS_2),
        ],
        "tensorflow_steps.hook_optimizers",
    ),
}


class _HookingFinder:
    """Finds no module itself. It only adds a call to the end of a framework's import."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _HOOKS:
            return None
        others = (x for x in sys.meta_path if x is not self and hasattr(x, "find_spec"))
        spec: Any = next(filter(None, (x.find_spec(name, path, target) for x in others)), None)
        if load := getattr(spec and spec.loader, "exec_module", None):

            def load_and_hook(module: Any) -> None:
                load(module)
                if module.__name__ == name:
                    _hook(name, module)

            spec.loader.exec_module = load_and_hook
        return spec


def _hook(name: str, module: Any) -> None:
    from shardproof._observer.observer import OBSERVER

    own, function = _HOOKS[name].split(".")
    # Several of the hooks are private names, which another release may lack.
    with OBSERVER.giving_up_on_errors():
        getattr(importlib.import_module(f"{__package__}.{own}"), function)(module)


def start() -> None:
    sys.meta_path.insert(0, _HookingFinder())
    if IMPORTS_VARIABLE in os.environ:
        from shardproof._observer.imports import IMPORT_NOTES, python_arguments

        if python_arguments():
            IMPORT_NOTES.start()
    prepare_faults()


def prepare_faults() -> None:
    """In a watched process, the observer does this at the first step."""
    if CHANNEL_VARIABLE in os.environ:
        return
    if NOTICE_VARIABLE in os.environ:
        from shardproof._observer.notice import trace_from_the_handler

        trace_from_the_handler()
    if LATE_VARIABLE in os.environ:
        from shardproof._observer.late_threads import LATE_THREADS

        LATE_THREADS.note_step(1)
