"""Checks that sharded embedding tables survive save and restore, bit for bit."""

# Workers and training jobs load this package too, so each function imports what it needs.
from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardproof._state.snapshot import Snapshot

__all__ = ["assert_fingerprint", "fingerprint", "observe", "snapshot", "suites"]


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
    from shardproof._live.frameworks import live_job
    from shardproof._state.snapshot import Snapshot

    job = live_job(model, optimizer, scheduler)
    ranks = job.gather(job.for_a_snapshot())
    strays = (stray for _, own in ranks for stray in own)
    return Snapshot.gather([shard for shard, _ in ranks]).with_strays(strays)


def observe(state: Any, batch: Any = None) -> None:
    """Shows `check-resume` the job's state, at the top of a training loop that it cannot hook.

    `state` is everything that must survive a restart, as a dictionary or any nested structure of
    arrays and plain values. `batch` is this step's data. Outside `check-resume` it does nothing.
    """
    if "SHARDPROOF_OBSERVED" in os.environ:
        from shardproof._observer import by_hand

        by_hand.observe(state, batch)


def fingerprint(model: Any, optimizer: Any = None, scheduler: Any = None) -> str:
    """One line that stands for all the state of a PyTorch or Keras model, at any rank count.

    Every rank must call it. For Keras, `optimizer` is the compiled one by default. Only PyTorch has
    a `scheduler`. `shardproof fingerprint CHECKPOINT --expect LINE` checks saved files against it.
    """
    from shardproof._live.fingerprints import fingerprint_of
    from shardproof._live.frameworks import live_job

    return str(fingerprint_of(live_job(model, optimizer, scheduler)))


def assert_fingerprint(
    expected: str, model: Any, optimizer: Any = None, scheduler: Any = None
) -> None:
    """Raises AssertionError, on every rank, naming each part that is not as `expected` has it."""
    from shardproof._live.fingerprints import check_fingerprint
    from shardproof._live.frameworks import live_job

    check_fingerprint(expected, live_job(model, optimizer, scheduler))
