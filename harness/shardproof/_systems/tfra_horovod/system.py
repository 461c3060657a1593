from functools import partial

from shardproof._core.capabilities import Capabilities, Option, Storage, System
from shardproof._systems.tfra import backends, calls, releases
from shardproof._systems.tfra.checkpoint_code import CHECKPOINT_CODE
from shardproof._systems.tfra.own_system import with_own_model
from shardproof._systems.tfra.recipes import recipe_for

_CHECKPOINT_PATHS = {"checkpoint": 16, "write": 6, "manager": 6}
_KERAS_PATHS = {
    **_CHECKPOINT_PATHS,
    "save-model": 2,
    "callback": 1,
    "weights-callback": 2,
    # TFRA says that these do not work across ranks. The ledger's controls use them.
    "plain-model-save": 0,
    "plain-saved-model": 0,
}
_CALLS = calls.of_horovod(tuple(_KERAS_PATHS), ("hvd-saver",))

SYSTEM = System(
    name="tfra-horovod",
    summary="TFRA's tables sharded over Horovod's ranks",
    adapter="shardproof._systems.tfra_horovod.adapter",
    recipe=partial(recipe_for, uses_horovod=True),
    checkpoint_code=CHECKPOINT_CODE,
    package="tfra",
    module="tensorflow_recommenders_addons",
    with_model=with_own_model,
    model_imports=("tensorflow", "tf_keras", "horovod", "tensorflow_recommenders_addons"),
    uses_mpi=True,
    capabilities=Capabilities(
        # TFRA has no float16 table with int32 keys, and Horovod cannot exchange bfloat16.
        row_dtypes={"int64": ("float32", "float16", "float64"), "int32": ("float32", "float64")},
        optimizers=releases.OPTIMIZERS,
        options={
            "save_path": Option({**_KERAS_PATHS, "hvd-saver": 3}),
            **backends.STORE,
            # Rows in Redis are shared by all ranks, so the chief's checkpoint can hold them all.
            "saver": Option({"file-system": 1, "none": 2}, {"store": ("redis",)}, is_everyday=True),
            "buffer_size": Option(releases.BUFFER_SIZES),
            **releases.model_options(tuple(_KERAS_PATHS), tuple(_CHECKPOINT_PATHS)),
            **backends.OPTIONS,
            **_CALLS,
        },
        servers=backends.SERVERS,
        exclusions=(
            *backends.EXCLUSIONS,
            *calls.exclusions(_CALLS),
            *releases.exclusions(("hvd-saver",)),
        ),
        # Most save paths ignore buffer_size, and fill 4 Mi rows: 2 GiB at this width.
        widest_rows=(({}, 512),),
        name_rules=(
            *releases.name_rules(("hvd-saver", *releases.EXPORTS)),
            backends.NAME_RULE,
            calls.NAME_RULE,
        ),
        rank_limits=backends.RANK_LIMITS,
        buffer_option="buffer_size",
        loaders=releases.checkpoint_loaders(tuple(_CHECKPOINT_PATHS)),
        counters=releases.COUNTERS,
        slow_saves=releases.SLOW_SAVES,
        storage=Storage(
            releases.FILE_KINDS,
            interchangeable=tuple(_CHECKPOINT_PATHS),
            tracks_latest=("checkpoint", "manager", "hvd-saver"),
            numbered=("checkpoint", "hvd-saver"),
            prunes=("manager",),
            exports=("save-model",),
            layout=releases.FILE_LAYOUT,
        ),
    ),
    environments=(releases.TFRA_08, releases.TFRA_07),
    variables=releases.VARIABLES,
)
