from functools import partial

from shardproof._core.capabilities import Capabilities, Exclusion, Loader, Option, Storage, System
from shardproof._systems.tfra import backends, calls, releases
from shardproof._systems.tfra.checkpoint_code import CHECKPOINT_CODE
from shardproof._systems.tfra.own_system import with_own_model
from shardproof._systems.tfra.recipes import recipe_for

_FLOATS = ("float32", "float16", "bfloat16", "float64")
_CHECKPOINT_PATHS = ("checkpoint",)
_EXPORTS = ("save-model", "model-save")
_KERAS_PATHS = (*_CHECKPOINT_PATHS, "files", *_EXPORTS)
_GRAPH_PATHS = ("saver", "tfra-saver")
_CALLS = calls.of_one_process((*_CHECKPOINT_PATHS, *_EXPORTS), _GRAPH_PATHS)
# An export holds the path of a file with Redis's address, and both end with their job.
_IN_MEMORY = {"store": ("memory",)}


SYSTEM = System(
    name="tfra",
    summary="TFRA's de.Variable and Keras layers in one process, sharded over devices",
    adapter="shardproof._systems.tfra.adapter",
    recipe=partial(recipe_for, uses_horovod=False),
    checkpoint_code=CHECKPOINT_CODE,
    package="tfra",
    module="tensorflow_recommenders_addons",
    with_model=with_own_model,
    uses_mpi=False,
    capabilities=Capabilities(
        row_dtypes={
            "int64": (*_FLOATS, "int8", "int32", "int64", "string"),
            "int32": ("float32", "bfloat16", "float64", "int32"),
            "string": (*_FLOATS, "int8", "int32", "int64", "bool"),
        },
        optimizers=releases.OPTIMIZERS,
        options={
            "save_path": Option(
                {"checkpoint": 4, "files": 3, "saver": 1, "tfra-saver": 2}
                | dict.fromkeys(_EXPORTS, 1)
            ),
            **backends.STORE,
            "saver": Option(
                {"file-system": 2, "none": 1},
                {"save_path": (*_CHECKPOINT_PATHS, *_EXPORTS, *_GRAPH_PATHS)},
            ),
            "buffer_size": Option(releases.BUFFER_SIZES, {"saver": ("file-system", None)}),
            "api": Option({"layer": 1, "variable": 1}, {"save_path": _KERAS_PATHS}),
            **releases.model_options(_KERAS_PATHS, _CHECKPOINT_PATHS),
            **backends.OPTIONS,
            **_CALLS,
        },
        servers=backends.SERVERS,
        exclusions=(
            *backends.EXCLUSIONS,
            *calls.exclusions(_CALLS),
            *releases.exclusions(_GRAPH_PATHS),
            # It has no `save_model`, and its Keras cannot revive a table's layer.
            Exclusion({"save_path": _EXPORTS}, "exports", ("0.6",)),
            Exclusion(
                {"key_dtype": ("int32",), "dtype": ("bfloat16",)},
                "bfloat16 rows with int32 keys",
                ("0.6", "0.7"),
            ),
        ),
        # A checkpoint ignores FileSystemSaver's buffer_size when it saves, and fills 4 Mi rows.
        widest_rows=(
            ({"save_path": (*_CHECKPOINT_PATHS, *_EXPORTS), "saver": ("file-system",)}, 512),
            ({}, 32768),
        ),
        name_rules=(
            *releases.name_rules((*_GRAPH_PATHS, *_EXPORTS)),
            backends.NAME_RULE,
            calls.NAME_RULE,
        ),
        rank_limits=(*backends.RANK_LIMITS, *calls.RANK_LIMITS),
        buffer_option="buffer_size",
        one_process={},
        loaders={
            **releases.checkpoint_loaders(_CHECKPOINT_PATHS),
            "some-files": Loader("warm-start", {"save_path": ("files",)}),
            "warm-start": Loader("warm-start", {"save_path": _GRAPH_PATHS, "saver": ("none",)}),
            **calls.WARM_STARTS,
            **dict.fromkeys(
                ("saved-model-load", "load-model", "session"),
                Loader("serving", {"save_path": _EXPORTS, **_IN_MEMORY}, is_standalone=True),
            ),
            # After TFRA's own export, Keras revives an optimizer that cannot train.
            "load-model-to-train": Loader(
                "training", {"save_path": ("model-save",), **_IN_MEMORY}, is_standalone=True
            ),
        },
        counters=releases.COUNTERS,
        slow_saves=releases.SLOW_SAVES,
        storage=Storage(
            releases.FILE_KINDS,
            interchangeable=_CHECKPOINT_PATHS,
            exports=_EXPORTS,
            tracks_latest=("checkpoint", *_GRAPH_PATHS),
            numbered=("checkpoint", *_GRAPH_PATHS),
            layout=releases.FILE_LAYOUT,
        ),
    ),
    environments=(releases.TFRA_08, releases.TFRA_07, releases.TFRA_06),
    variables=releases.VARIABLES,
)
