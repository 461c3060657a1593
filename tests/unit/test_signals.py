import gc
import signal
import subprocess
import sys
import time

import pytest

from shardproof._core.signals import ending_on_signals

# Sends SIGTERM just as the main thread has taken its first lock, then its second, and so on.
INTERRUPTED_AT_EACH_LOCK = """
import itertools, signal, sys, threading, time
from shardproof._core.signals import ending_on_signals
from shardproof._core.threads import InOrder

for chosen in range(20):
    taken = itertools.count()

    def profile(frame, event, _):
        is_lock = frame.f_code is threading.Condition.__enter__.__code__
        if is_lock and event == "c_return" and next(taken) == chosen:
            signal.raise_signal(signal.SIGTERM)

    workers = InOrder(time.sleep, 2)
    try:
        with ending_on_signals():
            sys.setprofile(profile)
            for _ in workers.results(itertools.repeat(0.01)):
                with workers.paused():
                    pass
    except KeyboardInterrupt:
        sys.setprofile(None)
"""


def test_a_signal_that_comes_during_a_garbage_collection_still_interrupts(capsys):
    def callback(*_):
        gc.callbacks.remove(callback)
        signal.raise_signal(signal.SIGTERM)

    def collect_and_go_on():
        gc.callbacks.append(callback)
        gc.collect()
        for _ in range(500):
            time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt), ending_on_signals():
        collect_and_go_on()
    assert not capsys.readouterr().err


def test_a_signal_leaves_no_thread_waiting_for_a_lock():
    """The process would never exit."""
    subprocess.run([sys.executable, "-c", INTERRUPTED_AT_EACH_LOCK], check=True, timeout=30)
