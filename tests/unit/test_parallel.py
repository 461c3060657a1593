import threading

from shardproof._core.threads import InOrder


def test_nothing_works_during_a_pause_and_every_result_still_comes_in_order():
    started, may_end = [], threading.Event()

    def work(item):
        started.append(item)
        assert not item or may_end.wait(30)
        return item

    pool = InOrder(work, at_once=2)
    results = pool.results(range(6))
    first = next(results)
    threading.Timer(0.2, may_end.set).start()
    with pool.paused():
        assert may_end.is_set()
        assert 3 not in started  # Two threads were busy, so it was put back.
    assert [first, *results] == sorted(started) == list(range(6))
