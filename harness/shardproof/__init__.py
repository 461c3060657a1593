"""Checks that sharded embedding tables survive save and restore, bit for bit."""

# Workers and training jobs load this package too, so each function imports what it needs.
from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardproof._state.snapshot import Snapshot

__all__ = ["assert_fingerprint", "fingerprint", "snapshot", "suites"]


def suites(**settings: Any) -> Callable[..., None]:
    """A pytest test with one item for each suite. Assign it to a name that starts with `test`.

    The settings are the flags of `shardproof run`, such as `model="recommender:build"`.
    """
    from shardproof._plugin.own_tests import make_test

    return make_test(settings)


def snapshot(model: Any, optimizer: Any = None) -> Snapshot:
    """All state of a live TFRA Keras model on all ranks, for `assert_same_state`.

    Under Horovod, every rank must call it, and each gets the whole state, so the tables must fit
    in one rank's memory. `optimizer` is the compiled one by default.
    """
    if not hasattr(model, "submodules"):
        raise TypeError(f"snapshot takes a TFRA Keras model, not a {type(model).__name__}")
    from shardproof._state.snapshot import Snapshot
    from shardproof._systems.tfra.live_shards import shards_of_all_ranks

    shards, strays = shards_of_all_ranks(model, optimizer)
    return Snapshot.gather(shards).with_strays(strays)


def fingerprint(model: Any, optimizer: Any = None) -> str:
    """One line that stands for all the state of a TFRA Keras model, at any rank count.

    Under Horovod, every rank must call it. `optimizer` is the compiled one by default.
    """
    from shardproof._systems.tfra.fingerprint import take

    return take(model, optimizer)


def assert_fingerprint(expected: str, model: Any, optimizer: Any = None) -> None:
    """Raises AssertionError, on every rank, naming each part that is not as `expected` has it."""
    from shardproof._systems.tfra.fingerprint import check

    check(expected, model, optimizer)
