from pathlib import Path

from shardproof._systems.keras.recipe import KerasRecipe
from shardproof._systems.own_models.systems import with_keras_model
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

_FILES = ("sharded", "weights", "archive", "load-model")
_SAVE_PATHS = {"sharded": 5, "weights": 1, "archive": 1, "load-model": 2, "folder": 1}
_WHOLE_MODEL = ("load-model", "folder")

SYSTEM = System(
    name="keras",
    summary="Keras 3's sharded weights and .keras files, with optimizer state",
    adapter="shardproof._systems.keras.adapter",
    recipe=KerasRecipe,
    package="keras",
    checkpoint_code=CheckpointCode(
        (
            "keras/src/saving/saving_api.py",
            "keras/src/saving/saving_lib.py",
            "keras/src/layers/core/embedding.py:*_own_variables",
            "keras/src/optimizers/base_optimizer.py:*_own_variables",
        )
    ),
    module="keras",
    with_model=with_keras_model,
    model_imports=("keras",),
    capabilities=Capabilities(
        row_dtypes={"int64": ("float32", "float16", "bfloat16", "float64")},
        optimizers={"sgd": 0, "momentum": 1, "adagrad": 1, "rmsprop": 1, "adam": 2, "ftrl": 2}
        | {"adamw": 2, "nadam": 2, "lion": 1, "amsgrad": 3},
        options={
            "save_path": Option(_SAVE_PATHS),
            "shard_size": Option(
                {"largest-weight": 4, "half": 3, "above-model": 2, "below-a-weight": 1},
                {"save_path": ("sharded",)},
            ),
            "structure": Option({"flat": 2, "nested": 1, "shared": 1, "shared-and-nested": 1}),
            "learning_rate": Option({"constant": 2, "schedule": 1}, is_everyday=True),
            "untrained_state": Option(
                {"none": 3, "statistics": 2, "random-state": 1, "vocabulary": 1}
            ),
            "optimizer_state": Option({"usual": 3, "averages": 1, "gradients": 1, "loss-scale": 1}),
        },
        exclusions=(
            Exclusion(
                {"save_path": _WHOLE_MODEL, "slots": ("after",)},
                "load_model builds the optimizer itself",
            ),
        ),
        lacks=("more than one rank",),
        name_rules=(({}, r"[A-Za-z0-9.][A-Za-z0-9_.>-]*"),),  # A layer's name is a scope's.
        fixed_size=True,
        most_ranks=1,
        removes_rows=False,
        lists_before_restoring=True,
        loaders={
            "without-optimizer": Loader("evaluation", {"save_path": _FILES}),
            "load-model-uncompiled": Loader("serving", {"save_path": _WHOLE_MODEL}),
            "skip-layers": Loader("warm-start", {"save_path": ("weights",)}),
        },
        counters={"steps": 2**63 - 1},
        storage=Storage(
            {"shard": r"\.h5$", "map": r"\.json$", "archive": r"\.keras$"},
            points_per_part=12,
            points_of_chief=60,
        ),
    ),
    environments=(
        Environment(
            name="keras-3.16",
            release="3.16.0",
            summary="Keras 3.16.0 on TensorFlow 2.22.0 (CPU build)",
            python="3.11",
            lock=Path(__file__).parent / "locks" / "keras-3.16.lock",
        ),
    ),
    variables={
        "KERAS_BACKEND": "tensorflow",
        "TF_CPP_MIN_LOG_LEVEL": "2",
        "CUDA_VISIBLE_DEVICES": "-1",
        # These make float sums repeatable.
        "TF_NUM_INTRAOP_THREADS": "1",
        "TF_NUM_INTEROP_THREADS": "1",
        "TF_ENABLE_ONEDNN_OPTS": "0",
    },
)
