"""A change to a real library is tested as an overlay. Each test's id names its environment."""

import pytest

from checkouts import commit, write
from shardproof._core.registry import all_environments
from shardproof._core.shipped import LEDGER_FOLDER
from shardproof._ledger.ledger import read_entry
from shardproof._processes.environments import interpreter
from shardproof.steps import Table
from support import Shell, make_case

MODULE = "torch/distributed/checkpoint/state_dict.py"
# It restores the model, and then clears a row.
FAULT = """
_set_state_dict = set_state_dict
def set_state_dict(model, optimizers, **arguments):
    result = _set_state_dict(model, optimizers, **arguments)
    next(x for x in model.parameters() if x.ndim == 2).detach().to_local()[0] = 0
    return result
"""
# To make the state of an optimizer, it takes a step, even if that optimizer never has any.
FIX = """
_init_any_optim_state = _init_optim_state
def _init_optim_state(optim):
    if type(optim) is not torch.optim.SGD or any(x["momentum"] for x in optim.param_groups):
        _init_any_optim_state(optim)
"""


def installed(environment):
    home = interpreter(all_environments()[environment]).parents[1]
    return next(home.glob(f"lib/*/site-packages/{MODULE}")).read_text()


@pytest.mark.parametrize("environment", ["torch-2.13"])
def test_a_fix_of_a_known_bug_is_shown(tmp_path, environment):
    entry = read_entry(LEDGER_FOLDER / "torch-saving-rewrites-nans.json")
    write(tmp_path / "change", {MODULE: installed(environment) + FIX})
    result = Shell(tmp_path).replay(entry.case, "--overlay", "change", "--against", environment)
    assert (result.status, [x["id"] for x in result.findings("fixed")]) == (0, [entry.id]), result
    assert result.report["build"]["changed"] == [MODULE]


@pytest.mark.parametrize("environment", ["torch-2.13"])
def test_bisect_finds_a_planted_fault(tmp_path, environment):
    sources = [installed(environment) + each for each in ("", FAULT, FAULT)]
    commits = [commit(tmp_path / "torch", "A change", {MODULE: each}) for each in sources]
    shell = Shell(tmp_path)
    case = shell.write(
        make_case([1, 1], system="torch", tables=[Table(name="user", dim=2, rows=5)])
    )
    result = shell.run("bisect", case, "--repo", "torch", "--good", commits[0], "--bad", "HEAD")
    assert (result.status, f"FIRST BAD: {commits[1]}" in result.stdout) == (0, True), result
