import gc
import subprocess
import sys
from itertools import islice

import pytest
from hypothesis import strategies as st

from shardproof._cases.steps import Restore, Save, Train
from shardproof._cases.strategies.drawing import draw, draw_case
from shardproof._cases.strategies.space import Space
from shardproof._cases.support import unsupported
from shardproof._config.suites import shipped_suite
from shardproof._core.registry import all_systems
from shardproof._core.shipped import SUITES


def drawn(suite, system="tfra-horovod", releases=(), max_ranks=4, count=500):
    capabilities = all_systems()[system].capabilities.in_releases(releases)
    space = Space(system, capabilities, suite, max_ranks)
    for seed in range(count):
        case = draw_case(shipped_suite(suite).cases, space, str(seed))
        assert unsupported(case, capabilities) is None
        yield case


@pytest.mark.parametrize("suite", [name for name in SUITES if name != "scale"])  # It draws nothing.
@pytest.mark.parametrize("system", all_systems())
@pytest.mark.parametrize(("max_ranks", "release"), [(1, "0.6.0"), (8, "0.8.1")])
def test_drawn_cases_can_run_and_reach_the_most_ranks(suite, system, max_ranks, release):
    max_ranks = min(max_ranks, all_systems()[system].capabilities.most_ranks)
    most = (max(case.rank_counts) for case in drawn(suite, system, [release], max_ranks))
    assert max(islice(most, 4)) <= max_ranks
    assert max_ranks in most


@pytest.mark.long
def test_every_kind_of_input_is_drawn():
    cases = list(drawn("round-trip"))
    tables = [table for case in cases for table in case.model.tables]
    key_sets = [case.keys(table.name) for case in cases for table in case.model.tables]
    steps = [step for case in cases for step in case.steps]
    optimizers = {
        (case.model.optimizer, case.model.options.get("keras_optimizer")) for case in cases
    }
    assert len(optimizers) == 6 * 3  # Both Keras families, and graph mode's.
    assert len({tuple(case.rank_counts[:2]) for case in cases}) == 16
    assert len({(table.key_dtype, table.dtype) for table in tables}) == 5
    assert {len(case.model.tables) for case in cases} == {1, 2, 3, 11, 12, 17}
    assert {0, 1} < {len(keys) for keys in key_sets}
    assert max(map(len, key_sets)) > 2000
    assert {-(2**63), 2**63 - 1, -(2**31), 2**31 - 1, 0} < {k for keys in key_sets for k in keys}
    assert any(len(keys) > 9 and len({key % 12 for key in keys}) == 1 for keys in key_sets)
    assert {step.feed for step in steps if isinstance(step, Train)} == {"first", "split", "all"}
    assert {step.slots for step in steps if isinstance(step, Restore)} == {"before", "after"}
    assert any(sum(isinstance(step, Save) for step in case.steps) > 1 for case in cases)
    assert {-1, 0, 1} < {
        len(case.keys(case.model.tables[0].name)) - case.model.options["buffer_size"]
        for case in cases
    }
    wide = [case for case in cases if case.model.tables[0].dim > 100]
    assert max(max(case.rank_counts) for case in wide) == 2


@pytest.mark.parametrize("system", all_systems().values(), ids=all_systems())
def test_every_option_and_dtype_of_a_system_is_drawn(system):
    capabilities = system.capabilities
    unseen = {(keys, dtype) for keys, dtypes in capabilities.row_dtypes.items() for dtype in dtypes}
    for name, option in capabilities.options.items():
        unseen |= {(name, value) for value, weight in option.weights.items() if weight}
    unseen |= {"very wide"} if system.name == "tfra" else set()
    for case in drawn("round-trip", system.name, max_ranks=1, count=5000):
        unseen -= {
            *case.model.options.items(),
            *((x.key_dtype, x.dtype) for x in case.model.tables),
        }
        unseen -= {"very wide"} if case.model.tables[0].dim > 256 else set()
        if not unseen:
            break
    assert not unseen


def test_a_seed_draws_the_same_cases_whatever_else_is_loaded(tmp_path):
    (tmp_path / "local.py").write_text(f"NUMBERS = {list(range(101, 9000, 7))}")
    script = """
from hypothesis import strategies as st
from shardproof._cases.strategies.drawing import draw
print([draw(st.lists(st.integers(), min_size=30), str(seed)) for seed in range(10)])
"""
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", before + script], cwd=tmp_path, env=variables
        )
        for before, variables in [("", {}), ("import local", {}), ("", {"CI": "true"})]
    }
    assert len(outputs) == 1
    assert not (tmp_path / ".hypothesis").exists()


def test_drawing_keeps_nothing_of_earlier_draws():
    def objects_after(seeds):
        for seed in seeds:
            draw(strategy, str(seed))
        gc.collect()
        return len(gc.get_objects())

    strategy = st.booleans()
    before = objects_after(range(20))
    assert objects_after(range(20, 220)) < before + 200
