"""TFRA's pinned releases, and what both TFRA systems offer in them."""

from pathlib import Path

from shardproof._core.capabilities import (
    Choices,
    Environment,
    Exclusion,
    FileLayout,
    Loader,
    Option,
    SourceBuild,
)
from shardproof._systems.tf_common import releases as tensorflow

_LOCKS = Path(__file__).parent / "locks"

_HOROVOD = SourceBuild(
    lock=_LOCKS / "horovod.lock",
    description="Horovod (about 2 minutes)",
    programs=("mpicxx", "cmake", "g++", "make"),
    variables={
        "HOROVOD_WITH_TENSORFLOW": "1",
        "HOROVOD_WITH_MPI": "1",
        "HOROVOD_WITHOUT_GLOO": "1",
        "HOROVOD_WITHOUT_PYTORCH": "1",
        "HOROVOD_WITHOUT_MXNET": "1",
        # Horovod predates CMake 4, and relies on includes that GCC 13 no longer implies.
        "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
        "CXXFLAGS": "-include stdexcept -include string -include cstdint",
        "CMAKE_TOOLCHAIN_FILE": str(Path(__file__).with_name("horovod.cmake")),
    },
)

TFRA_08 = Environment(
    name="tfra-0.8",
    release="0.8.1",
    summary="TFRA 0.8.1, TensorFlow 2.16.2 (CUDA build), Horovod 0.28.1",
    python="3.11",
    lock=_LOCKS / "tfra-0.8.lock",
    build=_HOROVOD,
)
TFRA_07 = Environment(
    name="tfra-0.7",
    release="0.7.2",
    summary="TFRA 0.7.2, TensorFlow 2.15.1 (CPU build), Horovod 0.28.1",
    python="3.11",
    lock=_LOCKS / "tfra-0.7.lock",
    build=_HOROVOD,
)
TFRA_06 = Environment(
    name="tfra-0.6",
    release="0.6.0",
    summary="TFRA 0.6.0, TensorFlow 2.8.3 (CUDA build), no Horovod",
    python="3.9",
    lock=_LOCKS / "tfra-0.6.lock",
)

VARIABLES = {
    **tensorflow.VARIABLES,
    "HOROVOD_FUSION_THRESHOLD": "0",  # Fusion would change the order of float sums.
    "HOROVOD_CYCLE_TIME": "5",  # Milliseconds. Ranks that poll every 1 take an eighth of the cores.
    # It would send every table to a folder that shardproof did not make.
    "TFRA_SAVED_KV": None,
    "TFRA_REDIS_CONFIG_PATH": None,  # It would name a server that shardproof did not start.
}

OPTIMIZERS = tensorflow.OPTIMIZERS
COUNTERS = tensorflow.COUNTERS
EXPORTS = ("save-model", "model-save", "callback", "plain-model-save", "plain-saved-model")
SLOW_SAVES: tuple[tuple[Choices, int], ...] = (({"save_path": EXPORTS}, 2),)
BUFFER_SIZES = {4096: 3, 1024: 3, 100: 3, 64: 3, 32: 3, 17: 2, 16: 2, 4: 1}
FILE_KINDS = {"keys": r"-keys$", "values": r"-values$", "dump": r"\.rdb$", **tensorflow.FILE_KINDS}
# A shard is a file of raw keys and a file of raw values, which are written in blocks of 4 KiB or
# more. Beside them, TensorFlow's index and graph belong together.
FILE_LAYOUT = FileLayout(
    shard_ending=r"(-keys|-values|\.index|\.meta)$", key_order="little", keys_a_block=4096 // 8
)


def model_options(
    keras_paths: tuple[str, ...], checkpoint_paths: tuple[str, ...]
) -> dict[str, Option]:
    """These say how the model is written. Tracing takes seconds, so eager steps come most often."""
    keras = {"save_path": keras_paths}
    return {
        "keras_optimizer": Option({"legacy": 1, "new": 1}, keras, is_everyday=True),
        "structure": Option(
            {"subclassed": 3, "built-on-first-call": 1, "functional": 1, "sequential": 1}
            | {"containers": 1, "shared": 1, "scoped": 1},
            keras,
            is_everyday=True,
        ),
        "training": Option({"eager": 8, "function": 1, "fit": 1}, keras),
        "handing": Option(
            {"named": 5, "root": 1, "compiled": 1, "lists": 1}, {"save_path": checkpoint_paths}
        ),
        "restrict_policy": Option({"none": 6, "frequency": 1, "timestamp": 1}),
        "learning_rate": Option({"constant": 2, "schedule": 1}, keras, is_everyday=True),
        "untrained_state": Option({"none": 1, "some": 1}, keras, is_everyday=True),
        # A compiled model has one.
        "optimizers": Option(
            {"one": 2, "two": 1},
            {"training": ("eager", "function"), "handing": ("named", "root", "lists")},
            is_everyday=True,
        ),
        "partitioner": Option({"default": 3, "own": 1}, is_everyday=True),
        "capacity": Option({"default": 3, "one-row": 1}, is_everyday=True),
    }


def checkpoint_loaders(checkpoint_paths: tuple[str, ...]) -> dict[str, Loader]:
    when = {"save_path": checkpoint_paths}
    return {
        "without-optimizer": Loader("evaluation", when),
        "inference-mode": Loader("serving", when),
    }


def exclusions(graph_paths: tuple[str, ...]) -> tuple[Exclusion, ...]:
    return (
        Exclusion(
            {"restrict_policy": ("timestamp",), "suite": ("resume", "save-is-harmless")},
            "timestamps differ from run to run",
        ),
        Exclusion(
            {"save_path": (*graph_paths, "files"), "slots": ("after",)},
            "this save path restores only into slots that exist",
        ),
        Exclusion(
            {"optimizers": ("two",), "save_path": EXPORTS}, "an export holds only one optimizer"
        ),
        Exclusion({"keras_optimizer": ("new",)}, "the new Keras optimizers", ("0.6",)),
        # With these, making the slots raises, so there is nothing to save.
        Exclusion(
            {"keras_optimizer": ("new",), "optimizer": ("adagrad", "ftrl")},
            "the new Keras Adagrad and Ftrl",
            ("0.7",),
        ),
        Exclusion(
            {
                "save_path": graph_paths,
                "optimizer": ("ftrl",),
                "dtype": ("float16", "bfloat16", "float64"),
            },
            "Ftrl in graph mode on rows other than float32",
            ("0.8",),
        ),
    )


def name_rules(graph_paths: tuple[str, ...]) -> tuple[tuple[Choices, str], ...]:
    """Eager code takes any name. Whatever makes a graph needs a valid scope name."""
    makes_a_graph: list[Choices] = [
        {"save_path": graph_paths},
        {"structure": ("functional", "sequential")},
        {"training": ("function", "fit")},
    ]
    return tuple((choices, tensorflow.SCOPE_NAME) for choices in makes_a_graph)
