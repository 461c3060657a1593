"""Works on several items at once, and gives the results in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_order(
    work: Callable[[T], R], items: Iterable[T], at_once: int, needs_quiet: Callable[[R], object]
) -> Iterator[R]:
    """A result that `needs_quiet` is given only when nothing else is at work."""
    if at_once == 1:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(at_once)
    pending: deque[Future[R]] = deque()

    def oldest() -> R:
        result = pending.popleft().result()
        wait(pending if needs_quiet(result) else ())
        return result

    try:
        for item in items:
            pending.append(pool.submit(work, item))
            # Some wait their turn, so that one slow item does not leave the threads idle.
            if len(pending) >= 2 * at_once:
                yield oldest()
        while pending:
            yield oldest()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
