"""Short scripts for one TorchRec table of bags, with its fused optimizer."""

import ast
from itertools import chain

from shardproof.system import Compared, NoRecipe, Recipe

_DATA_TYPES = {"float32": "torchrec.DataType.FP32", "float16": "torchrec.DataType.FP16"}
_OPTIMIZERS = {
    "sgd": "EXACT_SGD",
    "adagrad": "EXACT_ADAGRAD",
    "rowwise-adagrad": "EXACT_ROWWISE_ADAGRAD",
}


class BagsRecipe(Recipe):
    written_options = ("save_path", "plan", "restored_dtype")
    launcher = "torchrun"
    rank = "dist.get_rank()"

    def imports(self) -> str:
        return (
            "import torch, torchrec, torch.distributed as dist, "
            "torch.distributed.checkpoint as dcp\n"
            "from fbgemm_gpu.split_embedding_configs import EmbOptimType\n"
            "from torchrec.distributed import embeddingbag, sharding_plan, types"
        )

    def build(self) -> str:
        table = self.tables[0]
        # On the CPU, a backward pass over an empty shard reads out of bounds.
        has_empty_shards = (self.brief.most_processes - 1) ** 2 >= table["rows"]
        if self.tables[1:] or has_empty_shards or self.brief.compares_training:
            raise NoRecipe
        data_type = _DATA_TYPES[table["dtype"]]
        if self.options["restored_dtype"] == "other":
            (other,) = set(_DATA_TYPES.values()) - {data_type}
            data_type = f"{other} if seed else {data_type}"
        config = f"{table['rows']}, {table['dim']}, 'a', {data_type}"
        fused = f"{{'optimizer': EmbOptimType.{_OPTIMIZERS[self.brief.model['optimizer']]}}}"
        planned = "bags, {'a': placement}, sharder, ranks, ranks, 'cpu'"
        sharded = "bags, plan=types.ShardingPlan({'': plan}), sharders=[sharder]"
        slots = "model.fused_optimizer.state_dict()['state']"
        lines = [
            "dist.init_process_group('gloo')",
            f"config = torchrec.EmbeddingBagConfig({config})",
            "bags = torchrec.EmbeddingBagCollection([config], device=torch.device('meta'))",
            f"sharder = embeddingbag.EmbeddingBagCollectionSharder(fused_params={fused})",
            self._placement(table["dim"] // 4),
            f"plan = sharding_plan.construct_module_sharding_plan({planned})",
            f"model = torchrec.distributed.DistributedModelParallel({sharded})",
            f"state = {{'model': model.state_dict(), 'optimizer': {slots}}}",
            "def look_up(keys):",
            "    keys, lengths = torch.LongTensor(keys), torch.ones(len(keys)).long()",
            "    return model(torchrec.KeyedJaggedTensor(['a'], keys, lengths=lengths)).values()",
        ]
        return "\n".join(lines)

    def build_slots(self) -> str:
        return ""

    def train(self, batch: dict[str, str]) -> str:
        """All ranks need batches of one size, so each takes the keys of all."""
        (keys,) = batch.values()
        if keys.endswith(by_rank := f"[{self.rank}]"):
            keys = repr([*chain(*ast.literal_eval(keys.removesuffix(by_rank)))])
        return f"look_up({keys}).sum().backward()"

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        written = {
            "save": f"dcp.save(state, checkpoint_id={prefix!r})",
            "async-by-id": f"dcp.async_save(state, checkpoint_id={prefix!r}).result()",
        }
        return self.choose(written, save_path)

    def restore(self, checkpoint: str, save_path: str) -> str:
        return f"dcp.load(state, checkpoint_id={checkpoint})\nmodel.load_state_dict(state['model'])"

    def export(self, compared: Compared) -> str:
        if compared.role != "table":
            raise NoRecipe
        return f"enumerate(look_up(range({self.tables[0]['rows']})).detach())"

    def leave(self) -> str:
        return "dist.destroy_process_group()"

    def _placement(self, quads: int) -> str:
        """A shard's width is a multiple of 4, and a row has so many `quads`."""
        plan = self.options["plan"]
        before = {
            "column-wise": f"shards = max(n for n in range(1, ranks + 1) if {quads} % n == 0)\n",
            "uneven-columns": f"widths = [4 * len(range(n, {quads}, ranks)) "
            f"for n in range(min(ranks, {quads}))]\n",
        }
        written = {
            "row-wise": "row_wise(",
            "table-wise": "table_wise(ranks - 1, ",
            "column-wise": "column_wise(list(range(shards)), ",
            "uneven-columns": "column_wise(size_per_rank=widths, ",
        }
        call = f"sharding_plan.{self.choose(written, plan)}compute_kernel='fused')"
        return f"{before.get(plan, '')}placement = {call}"
