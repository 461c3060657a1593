from pathlib import Path

from shardproof._systems.orbax.recipe import OneDeviceRecipe
from shardproof.system import (
    Capabilities,
    CheckpointCode,
    Environment,
    Exclusion,
    Loader,
    Option,
    Storage,
    System,
)

_SAVE_PATHS = {"checkpointer": 3, "async-checkpointer": 2, "manager": 3, "pruning-manager": 3}
_MANAGERS = ("manager", "pruning-manager")
_LAYOUTS = {"rows": 4, "columns": 2, "grid": 1, "replicated": 1}
_LATER_JOBS_TRAIN = ("resume", "chain", "history", "damage", "interruption")

SYSTEM = System(
    name="orbax",
    summary="JAX's sharded arrays and Optax's state, saved with Orbax",
    adapter="shardproof._systems.orbax.adapter",
    recipe=OneDeviceRecipe,
    package="orbax-checkpoint",
    checkpoint_code=CheckpointCode(
        (
            "orbax/checkpoint/checkpoint_manager.py",
            "orbax/checkpoint/_src/checkpointers/checkpointer.py",
            "orbax/checkpoint/_src/checkpointers/async_checkpointer.py",
            "orbax/checkpoint/_src/handlers/base_pytree_checkpoint_handler.py",
            "orbax/checkpoint/_src/serialization/jax_array_handlers.py",
            "orbax/checkpoint/_src/serialization/replica_slices.py",
            "orbax/checkpoint/_src/serialization/serialization.py",
            "orbax/checkpoint/_src/path/atomicity.py",
        )
    ),
    capabilities=Capabilities(
        row_dtypes={"int64": ("float32", "bfloat16", "float16")},
        optimizers={"sgd": 0, "momentum": 1, "adagrad": 1, "rmsprop": 1, "adam": 2, "lion": 1},
        options={
            "save_path": Option(_SAVE_PATHS),
            "layout": Option(_LAYOUTS, is_everyday=True),
            "restored_layout": Option({"same": 8, **_LAYOUTS}),
            "devices": Option({"one": 3, "two": 1}, is_everyday=True),
            "store": Option({"ocdbt": 2, "folders": 1}, is_everyday=True),
            "zarr": Option({"v2": 2, "v3": 1}, is_everyday=True),
            "compression": Option({"zstd": 2, "none": 1}, is_everyday=True),
            "chunks": Option({"shards": 2, "small": 1}),
            "manager_saves": Option({"async": 1, "sync": 1}, is_everyday=True),
            "target": Option({"abstract": 2, "arrays": 1}),
            "structure": Option({"flat": 2, "nested": 1, "shared": 1}, is_everyday=True),
            "optimizers": Option({"one": 2, "two": 1, "accumulating": 1}, is_everyday=True),
            "learning_rate": Option(
                {"constant": 1, "schedule": 1, "injected": 1}, is_everyday=True
            ),
            "untrained_state": Option({"none": 1, "some": 1}, is_everyday=True),
            "restored_dtype": Option({"same": 9, "other": 1}),
        },
        exclusions=(
            Exclusion({"slots": ("after",)}, "Optax's state exists from the start"),
            Exclusion(
                {"suite": ("resume",), "restored_layout": tuple(_LAYOUTS)},
                "each layout rounds in its own way",
            ),
            Exclusion(
                {"suite": _LATER_JOBS_TRAIN, "restored_dtype": ("other",)},
                "a job of another dtype trains to other values",
            ),
        ),
        usual_dtype="float32",
        fixed_size=True,
        row_step=12,  # JAX cuts an array only into equal parts.
        size_threshold=1024,  # A smaller value lies in a node of OCDBT, which has a checksum.
        most_ranks=16,
        removes_rows=False,
        lists_before_restoring=True,
        saves_while_training={"save_path": ("async-checkpointer", *_MANAGERS)},
        saves_a_snapshot=True,
        may_refuse={"restored_dtype": ("other",)},
        loaders={
            "without-optimizer": Loader("evaluation"),
            "some-tables": Loader("warm-start"),
            "as-numpy": Loader("serving"),
        },
        counters={"steps": 2**31 - 1, "saves": 2**63 - 1},
        storage=Storage(
            {
                "data": r"/d/[0-9a-f]{32}$|/[0-9]+(\.[0-9]+)*$|/c(/[0-9]+)*$",
                "manifest": r"manifest\.ocdbt$",
                "metadata": r"METADATA$|_sharding$|/array_metadatas/|\.zarray$|zarr\.json$",
            },
            interchangeable=tuple(_SAVE_PATHS),
            tracks_latest=_MANAGERS,
            numbered=("manager",),
            prunes=("pruning-manager",),
            points_per_part=4,
            points_per_rank=20,
            points_of_chief=40,
        ),
    ),
    environments=(
        Environment(
            name="orbax-0.12",
            release="0.12.13",
            summary="Orbax 0.12.13, JAX 0.10.2, Optax 0.2.9",
            python="3.11",
            lock=Path(__file__).parent / "locks" / "orbax-0.12.lock",
        ),
    ),
    variables={
        "JAX_PLATFORMS": "cpu",
        "JAX_CPU_COLLECTIVES_IMPLEMENTATION": "gloo",
        # Optimized code rounds a cell by its place in a shard, and takes longer to compile.
        "XLA_FLAGS": "--xla_backend_optimization_level=0",
        "JAX_COMPILATION_CACHE_DIR": None,
        "no_proxy": "127.0.0.1",
        "no_grpc_proxy": "127.0.0.1",
    },
)
