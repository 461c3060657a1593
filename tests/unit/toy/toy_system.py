"""Importing this adds the toy to shardproof's systems; running it runs the command."""

import sys
from pathlib import Path

from shardproof._cli import main
from shardproof._systems.definition import Capabilities, Environment, Exclusion, System
from shardproof._systems.registry import all_systems

all_systems()["toy"] = System(
    name="toy",
    summary="a store for tests",
    adapter="toy_adapter",
    package="toy",
    uses_mpi=True,
    capabilities=Capabilities(
        row_dtypes={"int64": ("float32",)},
        optimizers={"sgd": 0, "adam": 2},
        options={},
        widest_rows=(({}, 512),),
        exclusions=(Exclusion({"optimizer": ("adam",)}, "Adam", ("0",)),),
    ),
    environments=(Environment("toy-1", "unused", "3", Path(__file__)),),
)

if __name__ == "__main__":
    sys.exit(main())
