"""Checks that a training job's state survives save and restore, bit for bit."""

# Workers and training jobs load this package too, so each function imports what it needs.
from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardproof._state.snapshot import Snapshot
    from shardproof.results import DiffResult, InspectResult, ResumeResult

    _Path = str | os.PathLike[str]

__all__ = [
    "assert_fingerprint",
    "check_resume",
    "diff",
    "fingerprint",
    "inspect",
    "observe",
    "snapshot",
    "suites",
]


def check_resume(
    command: str | Sequence[_Path],
    *,
    resume_with: str | Sequence[_Path] | None = None,
    resume_command: str | Sequence[_Path] | None = None,
    dir: _Path | None = None,
    steps: int | None = None,
    ranks: int = 1,
    resume_ranks: int | None = None,
    kill: bool = False,
    power_cut: bool = False,
    kills: int | None = None,
    seed: int | None = None,
    runs: int | None = None,
    budget: float | None = None,
    hang_limit: float | None = None,
    checkpoint: str | None = None,
    ignore: Sequence[str] = (),
    ledger: _Path | Sequence[_Path] = (),
    strict: bool = False,
    scratch: _Path | None = None,
    out: _Path | None = None,
) -> ResumeResult:
    """Tests whether a training command resumes exactly, and returns a `ResumeResult`.

    `command` is a list of words, or a string that is split as a shell would split it. The keywords
    are the flags of `shardproof check-resume`. It writes a report, and keeps the checkpoint of a
    finding, only if you give `out`. Bad arguments raise `UsageError`.
    """
    keywords = _without(locals(), "command")
    from shardproof._cli import functions

    return functions.check_resume(command, keywords)


def inspect(
    checkpoint: _Path,
    *,
    fail_on_nonfinite: bool = False,
    partition: str | None = None,
    tables: _Path | None = None,
    key_dtype: str | Mapping[str, str] | None = None,
    dtype: str | Mapping[str, str] | None = None,
    dim: int | Mapping[str, int] | None = None,
) -> InspectResult:
    """Says whether a checkpoint would restore, and returns an `InspectResult`.

    The keywords are the flags of `shardproof inspect`. A dictionary gives a value for each table.
    Bad arguments, and files that are malformed or cannot be read, raise `UsageError`.
    """
    keywords = _without(locals(), "checkpoint")
    from shardproof._cli import functions

    return functions.inspect(checkpoint, keywords)


def diff(
    first: _Path,
    second: _Path,
    *,
    weights: bool = False,
    cast: bool = False,
    rename: Mapping[str, str] | None = None,
    only: Sequence[str] = (),
    ignore: Sequence[str] = (),
    tables: Sequence[_Path] = (),
    key_dtype: str | Mapping[str, str] | None = None,
    dtype: str | Mapping[str, str] | None = None,
    dim: int | Mapping[str, int] | None = None,
    launcher: str | None = None,
    ranks: int | None = None,
    scratch: _Path | None = None,
) -> DiffResult:
    """Compares two checkpoints bit for bit, and returns a `DiffResult`.

    The keywords are the flags of `shardproof diff`, and `rename` maps regular expressions to their
    replacements. Bad arguments, and files that are malformed or cannot be read, raise `UsageError`.
    """
    keywords = _without(locals(), "first", "second")
    from shardproof._cli import functions

    return functions.diff(first, second, keywords)


def _without(arguments: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name not in names}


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
