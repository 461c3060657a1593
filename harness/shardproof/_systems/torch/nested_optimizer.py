"""An optimizer that nests its state in dictionaries, as Shampoo does. None in torch.optim does."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch


class NestedMoments(torch.optim.Optimizer):  # type: ignore[misc]
    def __init__(self, weights: Any, lr: float) -> None:
        super().__init__(weights, {"lr": lr})

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def step(self, closure: None = None) -> None:
        for group in self.param_groups:
            for weight in (each for each in group["params"] if each.grad is not None):
                if not (state := self.state[weight]):
                    means = {name: torch.zeros_like(weight) for name in ("fast", "slow")}
                    state["moments"] = {"first": means}
                fast, slow = (state["moments"]["first"][name] for name in ("fast", "slow"))
                fast.mul_(0.5).add_(weight.grad)
                slow.mul_(0.875).add_(weight.grad)
                weight.sub_((fast + slow) * group["lr"])


def leaves(state: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Lists the tensors of a weight's state in any optimizer, each by its innermost key."""
    for name, value in state.items():
        yield from leaves(value) if isinstance(value, dict) else [(name, value)]
