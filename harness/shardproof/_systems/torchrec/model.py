"""A recommender's tables and dense weights, sharded by a plan."""

from __future__ import annotations

import itertools
from typing import Any

import torch
import torchrec
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from torchrec.distributed import DistributedModelParallel, sharding_plan
from torchrec.distributed.embedding import EmbeddingCollectionSharder
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.distributed.mc_embedding import ManagedCollisionEmbeddingCollectionSharder
from torchrec.distributed.mc_embeddingbag import ManagedCollisionEmbeddingBagCollectionSharder
from torchrec.distributed.types import ShardingPlan
from torchrec.optim import CombinedOptimizer, KeyedOptimizerWrapper, RowWiseAdagrad
from torchrec.optim.warmup import WarmupOptimizer, WarmupPolicy, WarmupStage

from shardproof._systems.torchrec.collision import Collisions, fill_new_rows
from shardproof.adapter import head_weights

CPU = torch.device("cpu")
_BALLAST = "ballast>"
_STEP = {"lr": 0.05}
_ADAGRAD = {"eps": 1e-3, **_STEP}
# The fused kernel's optimizer, and the one that serves a data-parallel table in its place.
_OPTIMIZERS = {
    "sgd": (EmbOptimType.EXACT_SGD, lambda weights: torch.optim.SGD(weights, **_STEP)),
    "adagrad": (
        EmbOptimType.EXACT_ADAGRAD,
        lambda weights: torch.optim.Adagrad(weights, **_ADAGRAD),
    ),
    "rowwise-adagrad": (
        EmbOptimType.EXACT_ROWWISE_ADAGRAD,
        lambda weights: RowWiseAdagrad(weights, **_ADAGRAD),
    ),
}
_ZCH_SHARDERS = {
    True: ManagedCollisionEmbeddingBagCollectionSharder,
    False: ManagedCollisionEmbeddingCollectionSharder,
}
_MOST_SHARDS_A_RANK = 3


class TorchRecModel(torch.nn.Module):  # type: ignore[misc]
    def __init__(
        self,
        tables: list[dict[str, Any]],
        options: dict[str, Any],
        salt: int,
        zch: Collisions | None,
    ) -> None:
        super().__init__()
        pools = options["module"] == "bags"
        if options["untrained_state"] == "some":
            self.register_buffer("average", torch.full([3], 1.0 + salt))
        config = torchrec.EmbeddingBagConfig if pools else torchrec.EmbeddingConfig
        collection = torchrec.EmbeddingBagCollection if pools else torchrec.EmbeddingCollection
        self.pools = pools
        self.tables = torch.nn.ModuleList()
        self.features = []
        self.heads = torch.nn.ParameterList(
            torch.tensor(head_weights(index, table["dim"], salt)[0].ravel())
            for index, table in enumerate(tables)
        )
        # The tables of one EmbeddingCollection must be of one width.
        groups: dict[tuple[int, str], list[dict[str, Any]]] = {}
        for table in tables:
            groups.setdefault((0 if pools else table["dim"], table["dtype"]), []).append(table)
        for index, ((_, dtype), group) in enumerate(groups.items()):
            # On the CPU, a backward pass takes an empty shard and the next for one table, with the
            # first's width, and reads out of bounds if there is no next. So the tables of each
            # width are followed by one that has rows on every rank.
            dims = list({table["dim"]: None for table in group})
            for dim in () if zch else dims:
                group.append({"name": f"{_BALLAST}{index}-{dim}", "rows": 64, "dim": dim})
            group.sort(key=lambda table: dims.index(table["dim"]))
            configs = [
                config(
                    name=table["name"],
                    num_embeddings=zch.size(table["name"]) if zch else table["rows"],
                    init_fn=fill_new_rows,
                    embedding_dim=table["dim"],
                    data_type=torchrec.DataType["FP16" if dtype == "float16" else "FP32"],
                )
                for table in group
            ]
            made = collection(tables=configs, device=torch.device("meta"))
            self.tables.append(zch.managed(made, configs, pools) if zch else made)
            self.features.append([table["name"] for table in group])

    def forward(self, batch: dict[str, list[int]], samples: int) -> Any:
        """Each table's rows, and the heads. A sample has one key a table, or none."""
        rows = {}
        for collection, names in zip(self.tables, self.features):
            keys = [batch.get(name, []) for name in names]
            found = collection(
                torchrec.KeyedJaggedTensor.from_lengths_sync(
                    names,
                    torch.tensor([key for each in keys for key in each], dtype=torch.int64),
                    torch.tensor([int(at < len(each)) for each in keys for at in range(samples)]),
                )
            )
            found = (found[0] if isinstance(found, tuple) else found).wait()  # ZCH gives two.
            for name, each in zip(names, keys):
                rows[name] = found[name][: len(each)] if self.pools else found[name].values()
        return rows, [head + 0 for head in self.heads]


def shard(model: TorchRecModel, plan: str, optimizer: str, size: int) -> Any:
    fused = {"optimizer": _OPTIMIZERS[optimizer][0], "learning_rate": _STEP["lr"]}
    fused.update(eps=_ADAGRAD["eps"], stochastic_rounding=False)
    make = EmbeddingBagCollectionSharder if model.pools else EmbeddingCollectionSharder
    sharder = make(fused_params=fused)
    if plan == "zch":
        plan, sharder = "row-wise", _ZCH_SHARDERS[model.pools](sharder)
    plans = {}
    turns = itertools.cycle(("table-wise", "column-wise", "row-wise"))
    for index, collection in enumerate(model.tables):
        placements = {}
        for number, (name, weight) in enumerate(sharder.shardable_parameters(collection).items()):
            own = plan if plan != "mixed" else "row-wise" if _BALLAST in name else next(turns)
            placements[name] = _placement(own, index + number, weight.shape[1], size)
        plans[f"tables.{index}"] = sharding_plan.construct_module_sharding_plan(
            collection, placements, sharder, size, size, "cpu"
        )
    return DistributedModelParallel(model, device=CPU, plan=ShardingPlan(plans), sharders=[sharder])


def make_optimizer(sharded: Any, name: str, warms_up: bool) -> Any:
    """The fused one, with Adam beside it for the dense weights."""
    weights = dict(sharded.named_parameters())
    heads = {key: each for key, each in weights.items() if key.startswith("heads")}
    served = {*heads, *sharded.fused_optimizer.params}
    # A rank has an empty weight in place of a table that it holds none of.
    copies = {key: each for key, each in weights.items() if key not in served and each.numel()}
    fused = sharded.fused_optimizer
    if warms_up:
        fused = WarmupOptimizer(fused, [WarmupStage(WarmupPolicy.LINEAR, 1000, 0.5)], **_STEP)
    optimizers = [fused, KeyedOptimizerWrapper(heads, torch.optim.Adam)]
    if copies:
        optimizers.append(KeyedOptimizerWrapper(copies, _OPTIMIZERS[name][1]))
    return CombinedOptimizer(optimizers)


def _placement(plan: str, number: int, dim: int, size: int) -> Any:
    if plan == "row-wise":
        return sharding_plan.row_wise(compute_kernel="fused")
    if plan == "table-wise":
        return sharding_plan.table_wise((size - 1 + number) % size, compute_kernel="fused")
    # A shard's width is a multiple of 4, so there may be fewer shards than ranks.
    if plan == "column-wise":
        shards = max(count for count in range(1, size + 1) if dim // 4 % count == 0)
        return sharding_plan.column_wise(list(range(shards)), compute_kernel="fused")
    if plan == "repeated-columns":  # Each rank has several shards, which are not neighbours.
        most = _MOST_SHARDS_A_RANK * size
        shards = max(count for count in range(1, most + 1) if dim // 4 % count == 0)
        ranks = [(number + shard) % max(1, min(size, shards // 2)) for shard in range(shards)]
        return sharding_plan.column_wise(ranks, compute_kernel="fused")
    if plan == "uneven-columns":
        widths = [4 * len(range(rank, dim // 4, size)) for rank in range(min(size, dim // 4))]
        return sharding_plan.column_wise(size_per_rank=widths, compute_kernel="fused")
    return sharding_plan.data_parallel()
