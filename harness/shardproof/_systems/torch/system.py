from pathlib import Path

from shardproof._systems.own_models.systems import with_torch_model
from shardproof._systems.torch.checkpoint_code import CHECKPOINT_CODE
from shardproof._systems.torch.recipe import FsdpRecipe
from shardproof.system import Capabilities, Environment, Exclusion, Loader, Option, Storage, System

_DCP_PATHS = {"save": 6, "async-save": 4, "async-by-id": 1}
_FULL_PATHS = {"full": 2}
_DCP = {"save_path": tuple(_DCP_PATHS)}
_FULL = {"save_path": tuple(_FULL_PATHS)}
_SHARDINGS = {"fsdp-rows": 6, "fsdp-columns": 2, "fsdp-hybrid": 1}
_SHARDINGS |= {"rows": 2, "columns": 2, "grid": 1, "replicated": 1, "ddp": 1}
_RENAMING = (
    {"wrapper": ("compiled", "compiled-layers")},
    {"sharding": ("ddp",)},
    {"restored_sharding": ("ddp",)},
)
_ONLY_TENSORS = {"extras": ("none", "frozen", "frozen-left-out", "objects")}  # In the model.
_NO_OBJECTS = {"extras": ("none", "frozen", "frozen-left-out", "extra-state")}
_COLLECTIVE = {"default": 8, "cached": 2, "lowest-rank": 2, "own-group": 1, "rank-0-alone": 1}
_COLLECTIVE |= {"unflattened-shards": 1, "cached-with-exports": 1}
_WRITERS = {"default": 4, "file-per-tensor": 1, "threads": 1, "zstd": 1, "safetensors": 1}
_WRITERS |= {"unsynced": 1}
_OF_ALL_RANKS = ("default", "cached", "lowest-rank", "unflattened-shards")
_GET_STATE_DICT = {"state": ("get-state-dict", "stateful", "flattened", "offloaded")}
_NOT_ADAM = ("sgd", "momentum", "adagrad", "rmsprop", "nadam", "nested")
_LATER_JOBS_TRAIN = ("resume", "chain", "history", "damage", "interruption")

SYSTEM = System(
    name="torch",
    summary="PyTorch's FSDP2 and DTensor, saved with torch.distributed.checkpoint",
    adapter="shardproof._systems.torch.adapter",
    recipe=FsdpRecipe,
    checkpoint_code=CHECKPOINT_CODE,
    package="torch",
    module="torch",
    with_model=with_torch_model,
    model_imports=("torch",),
    capabilities=Capabilities(
        row_dtypes={"int64": ("float32", "bfloat16", "float16", "float64")},
        optimizers={"sgd": 0, "momentum": 1, "adagrad": 1, "rmsprop": 1, "adam": 2, "adamw": 2}
        | {"amsgrad": 3, "nadam": 2, "nested": 2},
        options={
            "save_path": Option(_DCP_PATHS | _FULL_PATHS),
            "sharding": Option(_SHARDINGS, is_everyday=True),
            "restored_sharding": Option({"same": 14, **_SHARDINGS}),
            "state": Option(
                {"get-state-dict": 4, "stateful": 3, "flattened": 2, "plain": 2, "offloaded": 1},
                _DCP,
            ),
            "writer": Option(
                _WRITERS,
                {"save_path": ("save", "async-save")},
            ),
            "background": Option(
                {"thread": 12, "blocking-stager": 2, "default-stager": 2, "shared-memory": 2}
                | {"staging-thread": 2, "process": 1},
                {"save_path": ("async-save",)},
            ),
            "naming": Option(
                {"text": 6, "path": 1, "positional": 1, "url": 1}, {"save_path": ("save",)}
            ),
            "planning": Option(_COLLECTIVE | {"per-rank": 2}, _DCP),
            "tensors": Option(
                {"dtensor": 1, "sharded": 1},
                {"save_path": ("save",), "sharding": ("fsdp-rows", "rows")}
                | {"state": ("get-state-dict", "flattened"), "planning": _OF_ALL_RANKS},
            ),
            "full_loading": Option(
                {"each-rank": 3, "from-rank-0": 3, "from-rank-0-at-once": 1},
                _FULL,
            ),
            "structure": Option({"flat": 4, "nested": 2, "tied": 2, "shared": 1}, is_everyday=True),
            "optimizers": Option(
                {"one": 4, "two-groups": 2, "two": 2, "empty-group": 1}, is_everyday=True
            ),
            "learning_rate": Option({"constant": 1, "schedule": 1}, is_everyday=True),
            "untrained_state": Option({"none": 1, "some": 1}, is_everyday=True),
            "saved_after": Option({"zero-grad": 2, "step": 1, "evaluation": 1}, is_everyday=True),
            "restored_after": Option({"nothing": 3, "evaluation": 1, "backward": 2}),
            "idle_tables": Option({"zero-gradient": 1, "no-gradient": 1}),
            "restored_dtype": Option({"same": 9, "other": 1}),
            "fsdp": Option(
                {"default": 12, "kept-gathered": 1, "always-resharded": 1}
                | {"mixed-precision": 1, "ignored-heads": 1},
                {"sharding": ("fsdp-rows", "fsdp-columns", "fsdp-hybrid")},
            ),
            "wrapper": Option(
                {"none": 12, "checkpointed-layers": 1, "compiled": 1, "compiled-layers": 1}
            ),
            "extras": Option(
                {"none": 12, "frozen": 1, "frozen-left-out": 1, "extra-state": 1, "objects": 1}
            ),
            "kernel": Option({"default": 7, "fused": 1}),
        },
        exclusions=(
            Exclusion(
                {"suite": ("resume",), "restored_sharding": tuple(_SHARDINGS)},
                "each sharding rounds in its own way",
            ),
            Exclusion(
                {"suite": _LATER_JOBS_TRAIN, "restored_dtype": ("other",)},
                "a job of another dtype trains to other values",
            ),
            Exclusion(
                {"dtype": ("float64",), "restored_dtype": ("other",)},
                "rows of two dtypes are compared as float64, with one pattern for every NaN",
            ),
            *(
                Exclusion(
                    {"state": ("plain",), **wrapped},
                    "a plain state dict has the wrapper's names, which other jobs and loaders lack",
                )
                for wrapped in _RENAMING
            ),
            Exclusion(
                {"tensors": ("sharded",), "extras": ("extra-state",)},
                "a load fills the tables in place, but would put extra state into another dict",
            ),
            Exclusion(
                {"state": ("plain",), "planning": ("rank-0-alone",)},
                "only get_state_dict gathers a full state dict",
            ),
            Exclusion(
                {"state": ("plain",), "extras": ("frozen-left-out",)},
                "only get_state_dict leaves frozen weights out",
            ),
            Exclusion(
                {**_FULL, "extras": ("frozen-left-out",)},
                "frozen weights are left out only of a sharded state dict",
            ),
            Exclusion({**_FULL, "extras": ("objects",)}, "torch.load refuses them by default"),
            Exclusion(
                {"naming": ("url",), "writer": tuple(_WRITERS)[1:]},
                "given only a URL, DCP makes a writer with its default settings",
            ),
            Exclusion(
                {"kernel": ("fused",), "optimizer": _NOT_ADAM},
                "only Adam and AdamW are drawn with a fused kernel",
            ),
            Exclusion(
                {"kernel": ("fused",), "fsdp": ("ignored-heads",)},
                "a fused kernel cannot take DTensors and plain tensors together",
            ),
            Exclusion(
                {"idle_tables": ("no-gradient",), "extras": ("frozen-left-out",)},
                "leaving weights out needs strict off, which also accepts a table without slots",
            ),
            Exclusion(
                {"background": ("process",), "planning": ("rank-0-alone",)},
                "the writing processes of all ranks must start together",
            ),
            Exclusion(
                {"suite": ("interruption",), "background": ("process",)},
                "only a rank's own file operations can be interrupted",
            ),
        ),
        name_rules=(({}, r"(?!(keys|values|items)$)[^.]+"),),  # It is a key of a ModuleDict.
        needed_packages=(
            ({"writer": ("safetensors",)}, "safetensors"),
            ({"writer": ("zstd",)}, "zstandard"),
        ),
        usual_dtype="float32",
        fixed_size=True,
        most_ranks=32,
        # Each rank starts a process for it, which imports PyTorch anew.
        rank_limits=(({"background": ("process",)}, 2),),
        slow_saves=(({"background": ("process",)}, 10),),
        removes_rows=False,
        lists_before_restoring=True,
        slots_need_a_gradient={"idle_tables": ("no-gradient",)},
        # Each step computes every row, and a 16-bit row rounds by its place in its shard.
        # A fused kernel has other code for the last few cells of a shard.
        depends_on_ranks=({"dtype": ("bfloat16", "float16")}, {"kernel": ("fused",)}),
        saves_while_training={"save_path": ("async-save",)},
        saves_a_snapshot=True,
        may_refuse={"restored_dtype": ("other",)},
        loaders={
            "without-optimizer": Loader("evaluation"),
            "some-tables": Loader("warm-start"),
            "submodules": Loader("warm-start", _DCP | _GET_STATE_DICT),
            "each-module": Loader("warm-start", _DCP | _GET_STATE_DICT),
            "converted": Loader("evaluation", _DCP | _NO_OBJECTS),
            "each-rank-alone": Loader("evaluation", _DCP),
            "partial": Loader("evaluation", _DCP),
            # What a per-rank save fails to fill would be stray memory here.
            "into-meta": Loader("evaluation", _DCP | {"planning": tuple(_COLLECTIVE)}),
            "unflattened": Loader("evaluation", _DCP | _ONLY_TENSORS),
            "converted-to-dcp": Loader("evaluation", _FULL),
            "meta-model": Loader("evaluation", _FULL),
            "broadcasting-reader": Loader("evaluation", _FULL | _ONLY_TENSORS),
        },
        counters={"steps": 2**24},  # PyTorch counts in a float32, which then stands still.
        storage=Storage(
            {"shard": r"\.distcp$", "metadata": r"\.metadata$", "archive": r"\.pt$"},
            interchangeable=("save", "async-save"),
            points_per_part=2,
            points_per_rank=14,
            points_of_chief=6,
        ),
    ),
    environments=(
        Environment(
            name="torch-2.13",
            release="2.13.0",
            summary="PyTorch 2.13.0 (CPU build)",
            python="3.11",
            lock=Path(__file__).parent / "locks" / "torch-2.13.lock",
            find_links="https://download.pytorch.org/whl/cpu/torch/",
        ),
    ),
    variables={
        "GLOO_SOCKET_IFNAME": "lo",
        "CUDA_VISIBLE_DEVICES": "-1",
        "MKL_NUM_THREADS": "1",
        "ATEN_CPU_CAPABILITY": "default",  # Fused multiply-adds would round only some cells so.
    },
)
