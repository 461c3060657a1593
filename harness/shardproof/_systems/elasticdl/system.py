from pathlib import Path

from shardproof._core.capabilities import (
    Capabilities,
    Environment,
    Exclusion,
    Option,
    Storage,
    System,
)
from shardproof._core.checkpoint_code import CheckpointCode
from shardproof._systems.tf_common import releases

SYSTEM = System(
    name="elasticdl",
    summary="ElasticDL's parameter servers, over gRPC",
    adapter="shardproof._systems.elasticdl.adapter",
    package="elasticdl",
    checkpoint_code=CheckpointCode(
        (
            "elasticdl/python/common/save_utils.py",
            "elasticdl/python/ps/parameters.py:*_model_pb",
            "elasticdl/python/ps/servicer.py:*_checkpoint*",
        )
    ),
    uses_mpi=False,
    capabilities=Capabilities(
        row_dtypes={"int64": ("float32",)},
        optimizers={
            **releases.OPTIMIZERS,
            "adadelta": 2,
            "adamax": 2,
            "nadam": 2,
            "amsgrad": 3,
            "centered-rmsprop": 3,
        },
        options={
            "save_path": Option({"versions": 1}),
            "updates": Option({"sync": 2, "async": 1, "modulated": 1}),
            "pushes": Option({1: 1, 2: 1, 3: 1}),
        },
        exclusions=(Exclusion({"slots": ("after",)}, "a server makes its slots as it starts"),),
        widest_rows=(({}, 4096),),
        removes_rows=False,
        restores_live=False,
        saves_while_training={"updates": ("async", "modulated")},
        counters={"steps": 2**31 - 1},  # The version is an int32 in its files.
        storage=Storage(
            {"shard": r"\.ckpt$"},
            tracks_latest=("versions",),
            prunes=("versions",),
            points_per_part=0,
            points_per_rank=8,
            points_of_chief=0,
        ),
    ),
    environments=(
        Environment(
            name="elasticdl-0.2",
            release="0.2.0rc3",
            summary="ElasticDL 0.2.0rc3, TensorFlow 2.15.1 (CPU build)",
            python="3.11",
            lock=Path(__file__).parent / "locks" / "elasticdl-0.2.lock",
        ),
    ),
    variables=releases.VARIABLES | releases.NO_PROXY,
)
