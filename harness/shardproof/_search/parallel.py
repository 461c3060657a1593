"""Works on several items at once, and gives the results in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Generic, TypeVar

from shardproof._core.threads import cancel, result_of, submit, wait_for

T = TypeVar("T")
R = TypeVar("R")


class InOrder(Generic[T, R]):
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
