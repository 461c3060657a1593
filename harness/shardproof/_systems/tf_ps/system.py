from shardproof._core.capabilities import Capabilities, Exclusion, Loader, Option, Storage, System
from shardproof._core.checkpoint_code import CheckpointCode
from shardproof._systems.tf_common import releases

_CHECKPOINT_PATHS = {"checkpoint": 3, "write": 2, "manager": 2}
_FLOATS = ("float32", "float16", "float64")

SYSTEM = System(
    name="tf-ps",
    summary="TensorFlow's ShardedVariable under ParameterServerStrategy",
    adapter="shardproof._systems.tf_ps.adapter",
    package="tensorflow",
    checkpoint_code=CheckpointCode(
        (
            "tensorflow/python/checkpoint/checkpoint.py",
            "tensorflow/python/checkpoint/checkpoint_management.py",
            "tensorflow/python/checkpoint/functional_saver.py",
            "tensorflow/python/checkpoint/restore.py",
            "tensorflow/python/checkpoint/save_util.py",
            "tensorflow/python/checkpoint/sharding/sharding_*.py",
            "tensorflow/python/distribute/sharded_variable.py:*_gather_saveables*",
        )
    ),
    uses_mpi=False,
    capabilities=Capabilities(
        row_dtypes={"int64": _FLOATS, "int32": _FLOATS},
        optimizers=releases.OPTIMIZERS,
        options={
            "save_path": Option({**_CHECKPOINT_PATHS, "saved-model": 1}),
            "keras_optimizer": Option({"legacy": 1, "new": 1}),
            "partitioner": Option({"fixed": 1, "min-size": 1, "max-size": 1}),
            "sharding_policy": Option({"default": 2, "by-task": 1, "max-size": 1}),
            "learning_rate": Option({"constant": 2, "schedule": 1}, is_everyday=True),
            "untrained_state": Option({"none": 1, "some": 1}, is_everyday=True),
            "structure": Option({"flat": 2, "modules": 1, "shared": 1}, is_everyday=True),
            "optimizers": Option({"one": 2, "two": 1}, is_everyday=True),
        },
        exclusions=(
            Exclusion({"sharding_policy": ("by-task", "max-size")}, "sharding policies", ("2.15",)),
        ),
        widest_rows=(({}, 4096),),
        usual_dtype="float32",
        fixed_size=True,
        removes_rows=False,
        lists_before_restoring=True,
        loaders={"without-optimizer": Loader("evaluation"), "some-tables": Loader("warm-start")},
        # It computes every row in each step, and rounds by the row's place in its shard.
        depends_on_ranks=({"keras_optimizer": ("new",), "optimizer": ("ftrl",)},),
        counters=releases.COUNTERS,
        storage=Storage(
            releases.FILE_KINDS,
            interchangeable=tuple(_CHECKPOINT_PATHS),
            tracks_latest=("checkpoint", "manager"),
            numbered=("checkpoint",),
            prunes=("manager",),
            points_per_part=3,
        ),
    ),
    environments=(releases.TF_222, releases.TF_215),
    variables=releases.CLUSTER_VARIABLES,
    listens_everywhere=True,
)
