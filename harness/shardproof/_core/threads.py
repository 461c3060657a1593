"""Uses a pool of threads in a way that an interrupt cannot break.

The locks of futures are taken and released in Python code. A KeyboardInterrupt between the two
leaves one held, so that a thread of the pool waits for ever, and the process never exits.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, Generic, TypeVar

from shardproof._core.cgroups import cores
from shardproof._core.signals import deferring_interrupts

T = TypeVar("T")
R = TypeVar("R")
CORES = cores()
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


class InOrder(Generic[T, R]):
    """Works on several items at once, and gives the results in order."""

    def __init__(self, work: Callable[[T], R], at_once: int) -> None:
        self._work = work
        self._at_once = at_once
        self._pool = ThreadPoolExecutor(at_once)
        self._pending: deque[tuple[T, Future[R]]] = deque()

    def results(self, items: Iterable[T]) -> Iterator[R]:
        if self._at_once == 1:
            yield from map(self._work, items)
            return
        try:
            for item in items:
                self._submit(item)
                # Some wait their turn, so that one slow item does not leave the threads idle.
                if len(self._pending) >= 2 * self._at_once:
                    yield result_of(self._pending.popleft()[1])
            while self._pending:
                yield result_of(self._pending.popleft()[1])
        finally:
            self._pool.shutdown(wait=False, cancel_futures=True)

    def join(self) -> None:
        """Waits for the items that were at work when the results ended."""
        self._pool.shutdown()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Nothing is at work inside it. Items that have not started are put back."""
        put_back = []
        while self._pending and cancel(self._pending[-1][1]):
            put_back.append(self._pending.pop()[0])
        wait_for([future for _, future in self._pending])
        yield
        for item in reversed(put_back):
            self._submit(item)

    def _submit(self, item: T) -> None:
        self._pending.append((item, submit(self._pool, self._work, item)))


def in_threads(work: Callable[[T], R], items: Iterable[T], at_once: int = CORES) -> Iterator[R]:
    """Gives the results in order. It leaves no thread at work when it ends."""
    items = iter(items)
    first = list(islice(items, 2))
    if len(first) < 2:
        yield from map(work, first)
        return
    threads = InOrder(work, at_once)
    try:
        yield from threads.results(chain(first, items))
    finally:
        threads.join()
