"""Importing this adds the toy and its variants to the systems; running it runs the command."""

import os
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

from toy_recipe import ToyRecipe

from shardproof._cli import main
from shardproof._core.capabilities import (
    Capabilities,
    Environment,
    Exclusion,
    Loader,
    Option,
    Server,
    Storage,
    System,
)
from shardproof._core.checkpoint_code import CheckpointCode
from shardproof._core.registry import all_systems

TOY = all_systems()["toy"] = System(
    name="toy",
    summary="a store for tests",
    adapter="toy_adapter",
    recipe=ToyRecipe,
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
all_systems()["optimizers"] = replace(
    TOY,
    name="optimizers",
    capabilities=replace(TOY.capabilities, optimizers={"sgd": 0, "adam": 2, "nadam": 2, "lamb": 2}),
)
all_systems()["measured"] = replace(
    TOY,
    name="measured",
    checkpoint_code=CheckpointCode(
        tuple(f"toy_adapter.py:Adapter.{x}" for x in ("save", "restore", "remove")),
        cannot_run={"a planted fault": [("Adapter.save", '^if "save-drops')]},
        not_drawn={"only a history removes rows": [("Adapter.remove", "")]},
    ),
)
all_systems()["store"] = replace(
    TOY,
    name="store",
    adapter="store_adapter",
    recipe=partial(ToyRecipe, module="store_adapter"),
    capabilities=replace(
        TOY.capabilities,
        options={"save_path": Option({"overwrite": 1, "numbered": 1})},
        storage=Storage(
            file_kinds={"shard": r"\.shard$", "catalogue": r"catalogue$"},
            interchangeable=("overwrite", "numbered"),
            tracks_latest=("overwrite", "numbered"),
            prunes=("numbered",),
            has_index="TOY_INDEX" in os.environ,
            points_per_part=2,
            points_of_chief=5,
        ),
    ),
)
all_systems()["loading"] = replace(
    TOY,
    name="loading",
    adapter="loading_adapter",
    recipe=partial(ToyRecipe, module="loading_adapter"),
    capabilities=replace(
        all_systems()["store"].capabilities,
        counters={"steps": 2**60},
        loaders={
            "evaluation": Loader("evaluation"),
            "warm": Loader("warm-start"),
            "server": Loader("serving", is_standalone=True),
        },
    ),
)
all_systems()["served"] = replace(
    all_systems()["store"],
    name="served",
    capabilities=replace(
        all_systems()["store"].capabilities,
        servers=(
            Server(
                when={"save_path": ("numbered",)},
                program="no-such",
                arguments=(),
                variables={},
                install="get it",
            ),
        ),
    ),
)

if __name__ == "__main__":
    sys.exit(main())
