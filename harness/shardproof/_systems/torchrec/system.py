from pathlib import Path

from shardproof._systems.own_models.systems import with_torch_model
from shardproof._systems.torchrec.recipe import BagsRecipe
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

_PLANS = {
    "row-wise": 4,
    "table-wise": 3,
    "column-wise": 3,
    "uneven-columns": 1,
    "data-parallel": 2,
    "mixed": 3,
    "repeated-columns": 2,
}
_PLAIN = {"collision": ("none",)}
_ZCH = {"collision": ("zch",)}
_ONLY_BAGS = ("uneven-columns", "data-parallel")
_CANNOT_TRAIN = "on the CPU, an EmbeddingCollection cannot train under this plan"

SYSTEM = System(
    name="torchrec",
    summary="TorchRec's DistributedModelParallel, saved with torch.distributed.checkpoint",
    adapter="shardproof._systems.torchrec.adapter",
    recipe=BagsRecipe,
    package="torchrec",
    checkpoint_code=CheckpointCode(
        (
            "torchrec/optim/keyed.py:*state_dict*",
            "torchrec/distributed/model_parallel.py:*state_dict*",
            "torchrec/distributed/embedding.py:*state_dict*",
            "torchrec/distributed/embeddingbag.py:*state_dict*",
            "torchrec/distributed/mc_modules.py:*state_dict*",
            "torchrec/distributed/embedding.py:*_initialize_torch_state*",
            "torchrec/distributed/embeddingbag.py:*_initialize_torch_state*",
            "torchrec/distributed/mc_modules.py:*_initialize_torch_state*",
        )
    ),
    module="torch",
    with_model=with_torch_model,
    model_imports=("torchrec",),
    capabilities=Capabilities(
        row_dtypes={"int64": ("float32", "float16")},
        # Fused Adam has no CPU kernel.
        optimizers={"sgd": 0, "adagrad": 1, "rowwise-adagrad": 1},
        options={
            "save_path": Option({"save": 7, "async-save": 7, "async-by-id": 1}),
            "module": Option({"bags": 1, "sequences": 1}),
            "collision": Option({"none": 3, "zch": 1}),
            "plan": Option(_PLANS, _PLAIN),
            "restored_plan": Option({"same": 16, **_PLANS}, _PLAIN),
            "restored_dtype": Option({"same": 7, "other": 1}, _PLAIN),
            "zch_size": Option({"roomy": 2, "tight": 1}, _ZCH, is_everyday=True),
            "raw_ids": Option({"spread": 2, "dense": 1, "small": 1}, _ZCH, is_everyday=True),
            "eviction_policy": Option(
                {"lfu": 1, "lru": 1, "distance-lfu": 1}, _ZCH, is_everyday=True
            ),
            "eviction": Option({"each-step": 2, "every-third-step": 1}, _ZCH),
            "batch_size": Option({"steady": 3, "varying": 1}, _ZCH),
            "learning_rate": Option({"constant": 2, "warm-up": 1}, is_everyday=True),
            "untrained_state": Option({"none": 1, "some": 1}, is_everyday=True),
        },
        exclusions=(
            Exclusion({"slots": ("after",)}, "a checkpoint loads only into state that exists"),
            Exclusion(
                {**_ZCH, "optimizer": ("rowwise-adagrad",)},
                "on the CPU, ZCH cannot reset the row-wise state of a row that it gives out",
            ),
            Exclusion({"module": ("sequences",), "plan": _ONLY_BAGS}, _CANNOT_TRAIN),
            Exclusion({"module": ("sequences",), "restored_plan": _ONLY_BAGS}, _CANNOT_TRAIN),
            Exclusion(
                {"suite": ("resume",), "restored_plan": tuple(_PLANS)},
                "each plan rounds in its own way",
            ),
            Exclusion(
                {
                    "suite": ("resume", "chain", "history", "damage", "interruption"),
                    "restored_dtype": ("other",),
                },
                "a job of another dtype trains to other values",
            ),
        ),
        name_rules=(({}, r"(?!(keys|values|items)$)[^.]+"),),  # It is a key of a ModuleDict.
        dim_step=4,
        fixed_size=True,
        most_ranks=32,
        # With more, a shard of so small a table could be empty, which TorchRec refuses.
        rank_limits=(({"zch_size": ("tight",)}, 4), (_ZCH, 8)),
        admits_keys=_ZCH,
        depends_on_ranks=(_ZCH,),  # Ids compete for the rows of their own shard.
        removes_rows=False,
        saves_while_training={"save_path": ("async-save",)},
        saves_a_snapshot=True,
        may_refuse={"restored_dtype": ("other",)},
        loaders={"without-optimizer": Loader("evaluation"), "some-tables": Loader("warm-start")},
        counters={"steps": 2**24},  # PyTorch counts in a float32, which then stands still.
        storage=Storage(
            {"shard": r"\.distcp$", "metadata": r"\.metadata$"},
            interchangeable=("save", "async-save"),
            points_per_part=2,
            points_per_rank=14,
            points_of_chief=6,
        ),
    ),
    environments=(
        Environment(
            name="torchrec-1.8",
            release="1.8.0",
            summary="TorchRec 1.8.0, PyTorch 2.13.0 (CPU build)",
            python="3.11",
            lock=Path(__file__).parent / "locks" / "torchrec-1.8.lock",
            find_links="https://download.pytorch.org/whl/cpu/torch/",
        ),
    ),
    variables={"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "-1", "MKL_NUM_THREADS": "1"},
)
