"""Uses a pool of threads in a way that an interrupt cannot break.

The locks of futures are taken and released in Python code. A KeyboardInterrupt between the two
leaves one held, so that a thread of the pool waits for ever, and the process never exits.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future, wait
from typing import Any, TypeVar

from shardproof._core.signals import deferring_interrupts

R = TypeVar("R")
_INTERRUPT_DELAY_SECONDS = 0.05


def submit(pool: Executor, work: Callable[..., R], *arguments: Any) -> Future[R]:
    with deferring_interrupts():
        return pool.submit(work, *arguments)


def cancel(future: Future[Any]) -> bool:
    with deferring_interrupts():
        return future.cancel()


def wait_for(futures: Sequence[Future[Any]]) -> None:
    while True:
        with deferring_interrupts():
            if not wait(futures, _INTERRUPT_DELAY_SECONDS).not_done:
                return


def result_of(future: Future[R]) -> R:
    wait_for([future])
    return future.result()  # No other thread needs its lock now.
