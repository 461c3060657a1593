"""Runs a test's examples on all ranks at once, so that they fail, shrink and stop together.

Rank 0 leads: it runs Hypothesis, and sends each example to the other ranks, which follow.
"""

import pickle
import reprlib
import shutil
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any
from unittest import SkipTest

import hypothesis
from hypothesis import strategies as st
from hypothesis.errors import UnsatisfiedAssumption

from shardproof._core.errors import UsageError
from shardproof._pytest_plugin.mpirun.phases import StoredTest
from shardproof._pytest_plugin.mpirun.ranks import OuterRanks
from shardproof._pytest_plugin.mpirun.world import UNSET, Abandoned, Example, World

GRACE_SECONDS = 10  # For the other ranks to end an example in which one has failed.

_SHORT = reprlib.Repr()
_SHORT.maxlist = _SHORT.maxtuple = _SHORT.maxset = _SHORT.maxdict = 50
_SHORT.maxstring = _SHORT.maxother = _SHORT.maxlong = 500


class RankFailed(AssertionError):
    """Rank 0 raises this for what another rank raised."""


@dataclass
class SharedTest:
    name: str
    body: Callable[..., object]  # It takes the drawn arguments.
    is_property: bool
    hang_limit: float
    ranks: OuterRanks
    world: World
    phase: str | None
    stored: StoredTest
    _count: int = field(default=0, init=False)

    def lead(self, drawn: dict[str, Any], stored_number: int | None = None) -> None:
        """Runs one example, and raises if it failed on any rank."""
        __tracebackhide__ = True
        self._count += 1
        number = stored_number or self._count
        as_drawn = self._send(drawn, number)
        example = self._example(number)
        error, outcomes = self._run(example, drawn)
        shutil.rmtree(example.gathered_in, ignore_errors=True)
        has_passed = not any(each.keys() - {"has_read_expected"} for each in outcomes)
        if self.phase == "save" and has_passed and example.expected is not UNSET:
            self.stored.store(number, as_drawn, example.expected)
        elif self.phase != "restore":
            shutil.rmtree(example.folder, ignore_errors=True)
        _raise_the_worst(error, outcomes)
        if self.phase == "restore" and not any(each["has_read_expected"] for each in outcomes):
            raise UsageError("the test never read world.expected, so it compared no restore")

    def dismiss(self) -> None:
        self.ranks.broadcast(None)

    def follow(self) -> None:
        while order := self.ranks.broadcast():
            number, drawn = order
            self._run(self._example(number), pickle.loads(drawn))

    def _send(self, drawn: dict[str, Any], number: int) -> dict[str, Any]:
        """Returns a copy, which the test's body cannot change."""
        try:
            pickled = pickle.dumps(drawn)
            copy: dict[str, Any] = pickle.loads(pickled)
        except Exception as error:
            raise UsageError(
                f"the example cannot be sent to other ranks ({error}); draw plain values in "
                "@given, and do not use st.data(), st.randoms() or st.functions()"
            ) from None
        for folder in self._folders(number):
            folder.mkdir(exist_ok=True)
        self.ranks.broadcast((number, pickled))
        return copy

    def _folders(self, number: int) -> tuple[Path, Path]:
        job = self.ranks.files.folder
        own = self.stored.folder_of(number) if self.phase else job / f"example-{self.ranks.stages}"
        return own, job / f"gathered-{self.ranks.stages}"

    def _example(self, number: int) -> Example:
        return Example(*self._folders(number), self.phase)

    def _run(
        self, example: Example, drawn: dict[str, Any]
    ) -> tuple[BaseException | None, list[dict[str, Any]]]:
        """Returns this rank's error, and every rank's outcome."""
        __tracebackhide__ = True
        error, self.world.example = None, example
        with self.ranks.stage(self.name, described(drawn), self.hang_limit, GRACE_SECONDS):
            try:
                if self.phase == "restore":
                    example.expected = self.stored.load(int(example.folder.name))[1]
                self._call_body(drawn)
            except KeyboardInterrupt:
                raise
            except BaseException as raised:  # What `pytest.fail` raises is no Exception.
                error = raised
            finally:
                self.world.example = None
        outcome = _outcome(error) | {"has_read_expected": example.has_read_expected}
        return error, self.ranks.exchange(outcome)

    def _call_body(self, drawn: dict[str, Any]) -> None:
        __tracebackhide__ = True
        if self.is_property and not hypothesis.currently_in_test_context():
            _inside_hypothesis(partial(self.body, **drawn))
        else:
            self.body(**drawn)


def described(drawn: dict[str, Any]) -> str:
    arguments = ", ".join(f"{name}={_SHORT.repr(value)}" for name, value in drawn.items())
    return f"in the example {arguments}" if drawn else "in the test"


def _outcome(error: BaseException | None) -> dict[str, Any]:
    if error is None:
        return {}
    if isinstance(error, UnsatisfiedAssumption):
        return {"rejection": True}
    if type(error).__name__ in ("Skipped", "SkipTest"):
        return {"skip": str(error)}
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename == __file__:
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    return {"abandonment" if isinstance(error, Abandoned) else "failure": text}


def _raise_the_worst(own: BaseException | None, outcomes: list[dict[str, Any]]) -> None:
    """A rank that was left waiting is at fault only if no other rank had a reason to leave."""
    __tracebackhide__ = True
    for kind in "failure", "skip", "rejection", "abandonment":
        found = {rank: each[kind] for rank, each in enumerate(outcomes) if kind in each}
        if own and 0 in found and kind != "abandonment":
            for rank, text in found.items() if kind == "failure" else ():
                if text != found[0] and hypothesis.currently_in_test_context():
                    hypothesis.note(f"Rank {rank} failed too:\n{text}")
            raise own
        if found and kind == "skip":
            raise SkipTest(next(iter(found.values())))
        if found and kind == "rejection":
            hypothesis.reject()
        if found:
            raise RankFailed("\n".join(f"rank {rank} failed:\n{x}" for rank, x in found.items()))


def _inside_hypothesis(function: Callable[[], object]) -> None:
    """Makes `note` and `assume` work, and seeds `random`, as where the example was drawn."""
    __tracebackhide__ = True
    errors = []

    @hypothesis.settings(
        max_examples=1,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(st.none())
    def once(_: None) -> None:
        try:
            function()
        except BaseException as error:  # Hypothesis would run it again, which rank 0 must decide.
            errors.append(error)

    once()
    if errors:
        raise errors[0]
