import importlib.util
import subprocess
import sys
from dataclasses import replace

import pytest

from shardproof._cases.case import Restore, Save, Train
from shardproof._cases.drawing import draw_case
from shardproof._cases.strategies import Space
from shardproof._cases.support import unsupported
from shardproof._shipped import SUITES, SUITES_FOLDER
from shardproof._systems.registry import all_systems

SYSTEM = all_systems()["tfra-horovod"]


def draw(suite, count, **space):
    path = SUITES_FOLDER / f"test_{suite.replace('-', '_')}.py"
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    strategy = module.cases(replace(Space(SYSTEM, suite, 4), **space))
    return [draw_case(strategy, str(seed)) for seed in range(count)]


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.parametrize("max_ranks", [1, 8])
def test_drawn_cases_can_run_and_reach_the_most_ranks(suite, max_ranks):
    cases = draw(suite, 60, max_ranks=max_ranks)
    assert {unsupported(case, SYSTEM.capabilities) for case in cases} == {None}
    assert max(max(case.rank_counts) for case in cases) == max_ranks


def test_every_kind_of_input_is_drawn():
    cases = draw("round-trip", 300)
    tables = [table for case in cases for table in case.model.tables]
    key_sets = [case.keys(table.name) for case in cases for table in case.model.tables]
    steps = [step for case in cases for step in case.steps]
    optimizers = {(case.model.optimizer, case.model.options["keras_optimizer"]) for case in cases}
    assert len(optimizers) == 12
    assert len({tuple(case.rank_counts) for case in cases}) == 16
    assert len({(table.key_dtype, table.dtype) for table in tables}) == 5
    assert {len(case.model.tables) for case in cases} == {1, 2, 3}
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


def test_a_seed_draws_the_same_cases_whatever_else_is_loaded(tmp_path):
    (tmp_path / "local.py").write_text(f"NUMBERS = {list(range(101, 9000, 7))}")
    script = """
from hypothesis import strategies as st
from shardproof._cases.drawing import draw_case
print([draw_case(st.lists(st.integers(), min_size=30), str(seed)) for seed in range(10)])
"""
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", before + script], cwd=tmp_path, env=variables
        )
        for before, variables in [("", {}), ("import local", {}), ("", {"CI": "true"})]
    }
    assert len(outputs) == 1
    assert not (tmp_path / ".hypothesis").exists()
