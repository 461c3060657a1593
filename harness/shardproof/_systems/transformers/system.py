from pathlib import Path

from shardproof._core.capabilities import (
    Capabilities,
    Environment,
    Exclusion,
    Option,
    Storage,
    System,
)
from shardproof._core.checkpoint_code import CheckpointCode
from shardproof._systems.tf_common import releases
from shardproof._systems.transformers.recipe import PretrainedRecipe

_SAVE_PATHS = {"safetensors": 2, "h5": 2, "whole-safetensors": 1, "whole-h5": 1}

SYSTEM = System(
    name="transformers",
    summary="save_pretrained and from_pretrained of TensorFlow models, in shards",
    adapter="shardproof._systems.transformers.adapter",
    recipe=PretrainedRecipe,
    package="transformers",
    checkpoint_code=CheckpointCode(
        (
            "transformers/modeling_tf_utils.py:*.save_pretrained",
            "transformers/modeling_tf_utils.py:*.from_pretrained",
            "transformers/modeling_tf_utils.py:tf_shard_checkpoint",
            "transformers/modeling_tf_utils.py:load_tf_*",
        )
    ),
    uses_mpi=False,
    capabilities=Capabilities(
        row_dtypes={"int64": ("float32",)},
        optimizers={"sgd": 0},
        options={
            "save_path": Option(_SAVE_PATHS),
            # The real distilgpt2 is for written cases only, and must be in the hub's cache.
            "architecture": Option({"gpt2": 3, "bert": 3, "t5": 2, "bart": 1, "distilgpt2": 0}),
            "shard_size": Option({"third": 3, "below-a-weight": 1, "table": 1, "above-model": 1}),
            "embeddings": Option({"tied": 1, "untied": 1}, {"architecture": ("t5",)}),
            "resized": Option({"no": 2, "grown": 1, "shrunk": 1}),
            "loaded_as": Option({"same": 3, "renamed": 1, "base": 1, "other-head": 1}),
        },
        exclusions=(
            Exclusion({"slots": ("after",)}, "there are no slots"),
            Exclusion(
                {"embeddings": ("untied",), "resized": ("grown", "shrunk")},
                "resizing an untied T5 raises",
            ),
        ),
        lacks=("optimizer state, which the format does not store", "more than one rank"),
        widest_rows=(({}, 512),),
        name_rules=(({}, r"[a-z]+"),),  # The table is the word embedding, whatever a case calls it.
        fixed_size=True,
        most_tables=1,
        most_ranks=1,
        dense_roles=("weight",),
        removes_rows=False,
        restores_live=False,
        storage=Storage(
            {
                "shard": r"\.(safetensors|h5)$",
                "index": r"\.index\.json$",
                "config": r"config\.json$",
            },
            interchangeable=tuple(_SAVE_PATHS),
            has_index=True,
        ),
    ),
    environments=(
        Environment(
            name="transformers-4.54",
            release="4.54.1",
            summary="transformers 4.54.1, TensorFlow 2.15.1 (CPU build)",
            python="3.11",
            lock=Path(__file__).parent / "locks" / "transformers-4.54.lock",
        ),
    ),
    # A folder that is missing would otherwise be looked up as a model on the hub.
    variables=releases.VARIABLES | {"HF_HUB_OFFLINE": "1", "USE_TF": "1", "USE_TORCH": "0"},
)
