"""The signals that ask a process to end."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def ending_on_signals() -> Iterator[None]:
    """SIGTERM and SIGHUP then end the run as Ctrl-C does. Under nohup, SIGHUP stays ignored."""
    with ExitStack() as cleanup:
        for number in signal.SIGTERM, signal.SIGHUP:
            if signal.getsignal(number) is not signal.SIG_IGN:
                previous = signal.signal(number, signal.default_int_handler)
                cleanup.callback(signal.signal, number, previous)
        yield
