"""shardproof's own requirements leave room for the releases that it tests.

This reads the lock files. tox's `neighbours` environment asks a real resolver.
"""

import re
from importlib.metadata import requires

import pytest
from packaging.requirements import Requirement

from shardproof._core.registry import all_environments


@pytest.mark.parametrize("name", all_environments())
def test_every_pin_of_an_environment_suits_shardproof(name):
    pins = dict(re.findall(r"^([\w-]+)==([\w.]+)", all_environments()[name].lock.read_text(), re.M))
    own = map(Requirement, requires("shardproof"))
    assert [str(x) for x in own if x.name in pins and pins[x.name] not in x.specifier] == []
