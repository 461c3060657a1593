"""The ways of turning a job into a state dict, and back."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_state_dict, set_state_dict


@dataclass
class JobState:
    """It is `Stateful`, so it can also be handed to a save or load as it is."""

    model: Any
    optimizers: list[Any]
    others: dict[str, Any]  # Schedulers and the like, which have a state dict of their own.
    options: StateDictOptions | None  # Without them, the objects' own methods are called.

    def state_dict(self) -> dict[str, Any]:
        if self.options:
            model, optimizer = get_state_dict(self.model, self.optimizers, options=self.options)
        else:
            model = self.model.state_dict()
            optimizer = {str(at): each.state_dict() for at, each in enumerate(self.optimizers)}
        others = {name: each.state_dict() for name, each in self.others.items()}
        return {"model": model, "optimizer": optimizer, **others}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.options:
            set_state_dict(
                self.model,
                self.optimizers,
                model_state_dict=state["model"],
                optim_state_dict=state["optimizer"],
                options=self.options,
            )
        else:
            self.model.load_state_dict(state["model"])
            for at, optimizer in enumerate(self.optimizers):
                optimizer.load_state_dict(state["optimizer"][str(at)])
        self.load_others(state)

    def load_others(self, state: dict[str, Any]) -> None:
        for name, each in self.others.items():
            each.load_state_dict(state[name])


class Progress:
    """What a training loop itself keeps: a count of steps, and perhaps a random generator."""

    def __init__(self, steps: int, generator: Any) -> None:
        self.steps = steps
        self.generator = generator

    def state_dict(self) -> dict[str, Any]:
        random = {"random": self.generator.get_state()} if self.generator else {}
        return {"steps": self.steps, **random}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = state["steps"]
        if self.generator:
            self.generator.set_state(state["random"])


class Cursor:
    """A data loader's place. It is kept in objects that a save must copy and pickle whole."""

    def __init__(self, salt: int) -> None:
        recent = deque([salt, 1 + salt], maxlen=2)
        self._place = SimpleNamespace(recent=recent, order=np.arange(3) + salt, phase=1j + salt)

    def update(self) -> None:
        self._place.recent.append(self._place.recent[-1] + 1)
        self._place.order += 1
        self._place.phase += 1j

    def parts(self) -> dict[str, Any]:
        if not isinstance(place := self._place, SimpleNamespace):  # A load has not filled it.
            return {}
        phase = np.array([place.phase.real, place.phase.imag])
        return {"recent": np.array(place.recent), "order": place.order, "phase": phase}

    def state_dict(self) -> dict[str, Any]:
        return {"place": self._place}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._place = state["place"]
