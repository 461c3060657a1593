from shardproof._core.capabilities import Capabilities, Exclusion, Loader, Option, Storage, System
from shardproof._core.checkpoint_code import CheckpointCode
from shardproof._systems.tf_common import releases
from shardproof._systems.tf_saver.recipe import PartitionedRecipe

_SAVE_PATHS = {"numbered": 2, "overwrite": 1, "pruning": 1}
_FLOATS = ("float32", "float16", "float64")

SYSTEM = System(
    name="tf-saver",
    summary="TensorFlow's partitioned variables in graph mode, with the v1 Saver",
    adapter="shardproof._systems.tf_saver.adapter",
    recipe=PartitionedRecipe,
    package="tensorflow",
    checkpoint_code=CheckpointCode(
        (
            "tensorflow/python/training/saver.py",
            "tensorflow/python/training/saving/saveable_object_util.py",
            "tensorflow/python/training/warm_starting_util.py",
            "tensorflow/python/training/checkpoint_utils.py",
            "tensorflow/python/checkpoint/checkpoint_management.py:*checkpoint_state*",
        )
    ),
    uses_mpi=False,
    capabilities=Capabilities(
        row_dtypes={"int64": _FLOATS, "int32": _FLOATS},
        optimizers=releases.OPTIMIZERS,
        options={
            "save_path": Option(_SAVE_PATHS),
            "lookup": Option({"div": 3, "mod": 1}),
            "partitioner": Option({"fixed": 1, "min-max": 1, "axis-size": 1}),
            "one_rank": Option({"unpartitioned": 1, "one-part": 1}),
            "saver": Option({"sharded": 1, "unsharded": 1}),
            "cluster": Option({"none": 2, "parameter-servers": 1}),
            "variables": Option({"resource": 1, "ref": 1}, {"cluster": ("none",)}),
            "learning_rate": Option({"constant": 2, "schedule": 1}, is_everyday=True),
            "untrained_state": Option({"none": 1, "averages": 1}, is_everyday=True),
            "structure": Option({"flat": 2, "scoped": 1}, is_everyday=True),
            "optimizers": Option({"one": 2, "two": 1}, is_everyday=True),
        },
        exclusions=(Exclusion({"slots": ("after",)}, "a graph has its slots from the start"),),
        widest_rows=(({}, 4096),),
        name_rules=(({}, releases.SCOPE_NAME),),
        usual_dtype="float32",
        fixed_size=True,
        removes_rows=False,
        one_process={"cluster": ("none",)},
        loaders={"without-optimizer": Loader("evaluation"), "warm-start": Loader("warm-start")},
        counters={"steps": releases.COUNTERS["steps"]},
        storage=Storage(
            releases.FILE_KINDS,
            interchangeable=tuple(_SAVE_PATHS),
            tracks_latest=tuple(_SAVE_PATHS),
            numbered=tuple(path for path in _SAVE_PATHS if path != "overwrite"),
            prunes=("pruning",),
            points_per_part=3,
        ),
    ),
    environments=(releases.TF_215, releases.TF_222),
    variables=releases.CLUSTER_VARIABLES,
    listens_everywhere=True,
)
