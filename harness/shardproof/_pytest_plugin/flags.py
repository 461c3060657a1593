"""Reads the flags that pytest was given."""

import shlex
from typing import Any

import pytest

from shardproof._core.options import COMMON, SEARCH
from shardproof._processes.outer import refuse_outer_launcher


def given_flags(config: pytest.Config) -> dict[str, Any]:
    return {name: config.getoption(f"shardproof-{name}") for name in COMMON | SEARCH}


def refuse_mpirun(config: pytest.Config) -> None:
    command = shlex.join(["pytest", *config.invocation_params.args])
    refuse_outer_launcher(command, "--shardproof-max-ranks")
