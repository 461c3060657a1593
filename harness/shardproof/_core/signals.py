"""Handles the signals that ask a process to end."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_RETRY_SECONDS = 0.01
_ENDING = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def hold_signals() -> None:
    """Keeps them waiting, so that a command can first take an old verdict out of its folder."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING)


def release_signals() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _ENDING)


@contextmanager
def ending_on_signals() -> Iterator[None]:
    """SIGTERM and SIGHUP then end the run as Ctrl-C does. Under nohup, SIGHUP stays ignored."""
    with ExitStack() as cleanup:
        for number in signal.SIGTERM, signal.SIGHUP:
            if signal.getsignal(number) is not signal.SIG_IGN:
                previous = signal.signal(number, signal.default_int_handler)
                cleanup.callback(signal.signal, number, previous)
        cleanup.enter_context(_repeating_lost_interrupts())
        yield


@contextmanager
def deferring_interrupts() -> Iterator[None]:
    """An interrupt that comes inside it is raised at its end."""
    received = []
    with ExitStack() as cleanup:
        if threading.current_thread() is threading.main_thread():  # No other is interrupted.
            for number in _interrupting_signals():
                cleanup.callback(signal.signal, number, signal.default_int_handler)
                signal.signal(number, lambda number, _: received.append(number))
        yield
    if received:
        raise KeyboardInterrupt


def _interrupting_signals() -> list[signal.Signals]:
    return [x for x in _ENDING if signal.getsignal(x) is signal.default_int_handler]


@contextmanager
def _repeating_lost_interrupts() -> Iterator[None]:
    """Python drops what a finalizer or a callback of the garbage collector raises.

    Hypothesis has such a callback, and a signal that comes during a collection is handled in it.
    """
    previous, timers = sys.unraisablehook, []
    interrupting = _interrupting_signals()

    def hook(lost: Any) -> None:
        if not (lost.exc_type is KeyboardInterrupt and interrupting):
            previous(lost)
            return
        # At once, it would be raised in this hook, and be lost again.
        arguments = threading.get_ident(), interrupting[0]
        timers.append(threading.Timer(_RETRY_SECONDS, signal.pthread_kill, arguments))
        timers[-1].start()

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = previous
        for timer in timers:
            timer.join()
