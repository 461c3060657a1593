from pathlib import Path

from shardproof._systems.definition import Capabilities, Environment, SourceBuild, System

_LOCKS = Path(__file__).parent / "locks"

_HOROVOD = SourceBuild(
    lock=_LOCKS / "horovod.lock",
    description="Horovod (about 2 minutes)",
    programs=("mpicxx", "cmake", "g++", "make"),
    debian_packages="openmpi-bin libopenmpi-dev cmake g++ make",
    variables={
        "HOROVOD_WITH_TENSORFLOW": "1",
        "HOROVOD_WITH_MPI": "1",
        "HOROVOD_WITHOUT_GLOO": "1",
        "HOROVOD_WITHOUT_PYTORCH": "1",
        "HOROVOD_WITHOUT_MXNET": "1",
        # Horovod predates CMake 4, and relies on includes that GCC 13 no longer implies.
        "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
        "CXXFLAGS": "-include stdexcept -include string -include cstdint",
    },
)

SYSTEM = System(
    name="tfra-horovod",
    summary="TFRA's HvdAllToAllEmbedding on Horovod, saved with DECheckpoint",
    adapter="shardproof._systems.tfra_horovod.adapter",
    package="tfra",
    capabilities=Capabilities(
        # TFRA has no float16 table with int32 keys, and Horovod cannot exchange bfloat16.
        row_dtypes={"int64": ("float32", "float16", "float64"), "int32": ("float32", "float64")},
        optimizers={"sgd": 0, "momentum": 1, "adagrad": 1, "rmsprop": 1, "adam": 2, "ftrl": 2},
        options={
            "keras_optimizer": ("legacy", "new"),
            "buffer_size": (4096, 1024, 100, 64, 32, 17, 16, 4),
        },
        # DECheckpoint ignores buffer_size when it saves: it fills 4 Mi rows, 2 GiB at this width.
        widest_row_bytes=512,
        buffer_option="buffer_size",
        buffer_honoured_by=("restore",),
    ),
    environments=(
        Environment(
            name="tfra-0.8",
            summary="TFRA 0.8.1, TensorFlow 2.16.2, Horovod 0.28.1",
            python="3.11",
            lock=_LOCKS / "tfra-0.8.lock",
            build=_HOROVOD,
        ),
    ),
    variables={
        "TF_USE_LEGACY_KERAS": "1",
        "TF_CPP_MIN_LOG_LEVEL": "2",
        "CUDA_VISIBLE_DEVICES": "-1",
        # These make float sums repeatable.
        "TF_NUM_INTRAOP_THREADS": "1",
        "TF_NUM_INTEROP_THREADS": "1",
        "TF_ENABLE_ONEDNN_OPTS": "0",
        "HOROVOD_FUSION_THRESHOLD": "0",
        # It would send every table to a folder that shardproof did not make.
        "TFRA_SAVED_KV": None,
    },
)
