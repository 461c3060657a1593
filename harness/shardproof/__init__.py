"""Checks that sharded embedding tables survive save and restore, bit for bit."""

# Workers and training jobs load this package too, so each function imports what it needs.
from __future__ import annotations

from collections.abc import Callable
from typing import Any

__all__ = ["assert_fingerprint", "fingerprint", "suites"]


def suites(**settings: Any) -> Callable[..., None]:
    """A pytest test with one item for each suite. Assign it to a name that starts with `test`.

    The settings are the flags of `shardproof run`, such as `model="recommender:build"`.
    """
    from shardproof._plugin.own_tests import make_test

    return make_test(settings)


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
