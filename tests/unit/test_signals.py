import gc
import signal
import time

import pytest

from shardproof._core.signals import ending_on_signals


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
