"""Checks that sharded embedding tables survive save and restore, bit for bit."""

# Workers and training jobs load this package too, so each function imports what it needs.
from __future__ import annotations

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardproof._state.snapshot import Snapshot

__all__ = ["assert_fingerprint", "fingerprint", "snapshot", "suites"]


def suites(**settings: Any) -> Callable[..., None]:
    """A pytest test with one item for each suite. Assign it to a name that starts with `test`.

    The settings are the flags of `shardproof run`, such as `model="recommender:build"`.
    """
    from shardproof._pytest_plugin.own_tests import make_test

    return make_test(settings)


def snapshot(model: Any, optimizer: Any = None, scheduler: Any = None) -> Snapshot:
    """All state of a live PyTorch or Keras model on all ranks, for `assert_same_state`.

    Every rank must call it, and each gets the whole state, so the tables must fit in one rank's
    memory. For Keras, `optimizer` is the compiled one by default. Only PyTorch has a `scheduler`.
    """
    from shardproof._state.snapshot import Snapshot

    if _is_pytorch(model, scheduler):
        from shardproof._systems.own_models import torch_views

        return Snapshot.gather(torch_views.shards_of_all_ranks(model, optimizer, scheduler))
    from shardproof._systems.tfra.live_shards import shards_of_all_ranks

    shards, strays = shards_of_all_ranks(model, optimizer)
    return Snapshot.gather(shards).with_strays(strays)


def fingerprint(model: Any, optimizer: Any = None, scheduler: Any = None) -> str:
    """One line that stands for all the state of a PyTorch or Keras model, at any rank count.

    Every rank must call it. For Keras, `optimizer` is the compiled one by default. Only PyTorch has
    a `scheduler`.
    """
    from shardproof._rank.fingerprints import line_of

    return line_of(_fingerprint_parts(model, optimizer, scheduler))


def assert_fingerprint(
    expected: str, model: Any, optimizer: Any = None, scheduler: Any = None
) -> None:
    """Raises AssertionError, on every rank, naming each part that is not as `expected` has it."""
    from shardproof._rank.fingerprints import check

    check(expected, lambda: _fingerprint_parts(model, optimizer, scheduler))


def _fingerprint_parts(model: Any, optimizer: Any, scheduler: Any) -> dict[str, str]:
    if _is_pytorch(model, scheduler):
        from shardproof._systems.own_models import torch_views

        return torch_views.fingerprint_parts(model, optimizer, scheduler)
    from shardproof._systems.tfra.fingerprint import fingerprint_parts

    return fingerprint_parts(model, optimizer)


def _is_pytorch(model: Any, scheduler: Any) -> bool:
    """Otherwise it is Keras, which on PyTorch's backend is a module too."""
    if all(hasattr(type(model), name) for name in ("weights", "variables", "get_config")):
        if scheduler is not None:
            raise TypeError("a Keras model takes no scheduler: its optimizer holds the schedule")
        return False
    if "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module):
        return True
    raise TypeError(
        f"the model must be a PyTorch module or a Keras model, not a {type(model).__name__}"
    )
