"""Short scripts for TorchRec's tables, with their fused optimizer."""

import re
from operator import itemgetter
from typing import Any

from shardproof._systems.torch.dcp_recipe import DcpRecipe
from shardproof._systems.torchrec.raw_ids import POLICIES, RawIds
from shardproof.system import Brief, Compared, NoRecipe

_DATA_TYPES = {"float32": "torchrec.DataType.FP32", "float16": "torchrec.DataType.FP16"}
# The fused kernel's optimizer, and the one that serves a data-parallel table in its place.
_OPTIMIZERS = {
    "sgd": ("EXACT_SGD", "torch.optim.SGD"),
    "adagrad": ("EXACT_ADAGRAD", "torch.optim.Adagrad"),
    "rowwise-adagrad": ("EXACT_ROWWISE_ADAGRAD", "torchrec.optim.RowWiseAdagrad"),
}
# A shard's width is a multiple of 4, and a row has so many `quads`.
_SHARDS = "max(n for n in range(1, {} + 1) if quads % n == 0)"
_PLACEMENTS = {
    "row-wise": "row_wise(",
    "table-wise": "table_wise((ranks - 1 + at) % ranks, ",
    "column-wise": f"column_wise(list(range({_SHARDS.format('ranks')})), ",
    "uneven-columns": "column_wise(size_per_rank=[4 * len(range(n, quads, ranks)) "
    "for n in range(min(ranks, quads))], ",
    "repeated-columns": "column_wise([(at + n) % max(1, min(ranks, shards // 2)) "
    f"for shards in [{_SHARDS.format('3 * ranks')}] for n in range(shards)], ",
}
_BLOCKS = """\
def blocks(tensor):
    if not hasattr(tensor, 'local_shards'):
        return [(tensor.detach(), [0] * tensor.ndim)]
    return [(x.tensor.detach(), x.metadata.shard_offsets) for x in tensor.local_shards()]"""


class BagsRecipe(DcpRecipe):
    written_options = (
        *("save_path", "module", "collision", "plan", "restored_plan", "restored_dtype"),
        *("zch_size", "raw_ids", "eviction_policy", "eviction", "batch_size"),
        *("learning_rate", "untrained_state"),
    )

    def __init__(self, brief: Brief) -> None:
        super().__init__(brief)
        self._pools = self.options["module"] == "bags"
        self._kind = "EmbeddingBag" if self._pools else "Embedding"
        has_zch = self.options["collision"] == "zch"
        self._zch = RawIds(self.options, self.tables, brief.most_processes) if has_zch else None
        first, later = (self.options.get(name, "same") for name in ("plan", "restored_plan"))
        self._plans = ["row-wise"] if has_zch else [first, *{later} - {"same", first}]
        if not self._pools:  # A collection has one width, so the script keeps the one that matters.
            names = [part.name for part in brief.compared]
            kept = next((x for x in self.tables if x["name"] in names), self.tables[0])
            shape = itemgetter("dim", "dtype")
            self.tables = [each for each in self.tables if shape(each) == shape(kept)]
        self._names = [table["name"] for table in self.tables]

    def imports(self) -> str:
        module = f"{'mc_' if self._zch else ''}{self._kind.lower()}"
        modules = dict.fromkeys([self._kind.lower(), module, "sharding_plan", "types"])
        lines = [
            "import torch, torchrec, torch.distributed as dist",
            "import torch.distributed.checkpoint as dcp",
            "from fbgemm_gpu.split_embedding_configs import EmbOptimType",
            f"from torchrec.distributed import {', '.join(modules)}",
        ]
        zch = ["from torchrec.modules import mc_embedding_modules, mc_modules"] if self._zch else []
        return "\n".join([*lines, *zch])

    def build(self) -> str:
        fused, _ = _OPTIMIZERS[self.brief.model["optimizer"]]
        settings = f"{{'optimizer': EmbOptimType.{fused}, 'stochastic_rounding': False}}"
        sharder = f"{self._kind.lower()}.{self._kind}CollectionSharder(fused_params=fused)"
        lines = [
            "dist.init_process_group('gloo')",
            f"configs = [{', '.join(self._configs())}]",
            f"tables = torchrec.{self._kind}Collection(configs, device=torch.device('meta'))",
            f"fused = {settings}",
            f"sharder = {sharder}",
            *self._manage_collisions(),
            *self._place_tables(),
            "plan = sharding_plan.construct_module_sharding_plan(tables, placements, sharder, "
            "ranks, ranks, 'cpu')",
            "model = torchrec.distributed.DistributedModelParallel(tables, "
            "plan=types.ShardingPlan({'': plan}), sharders=[sharder])",
            *self._make_optimizer(),
            *self._look_up_function(),
            "def state():",
            "    slots = {k: v for k, v in optimizer.state_dict()['state'].items() if v}",
            "    return {'model': model.state_dict(), **slots}",
        ]
        has_slot = any(each.role == "slot" for each in self.brief.compared)
        return "\n".join([*lines, _BLOCKS] if has_slot or self.brief.plants_rows else lines)

    def age(self, steps: int, saves: int) -> str:
        """A fused optimizer does not count its steps, but ZCH does."""
        counters = (
            "(v for k, v in model.state_dict().items() if k.endswith('_current_iter_tensor'))"
        )
        return f"for counter in {counters}:\n    counter.fill_({steps})" if self._zch else ""

    def build_slots(self) -> str:
        return "optimizer.step()" if self.options["learning_rate"] == "warm-up" else ""

    def insert(self, table: str, keys: list[Any], rows: bytes) -> str:
        if table not in self._names:
            return ""
        listed = f"rows = dict(zip({self.listed(keys)}, torch.tensor({self.array(table, rows)})))"
        return (
            f"{listed}\nfor block, (first, column) in blocks({self._weight(table)}):\n"
            "    for key in rows.keys() & range(first, first + len(block)):\n"
            "        block[key - first] = rows[key][column:column + block.shape[1]]"
        )

    def train(self, batch: dict[str, str]) -> str:
        batch = {name: batch[name] for name in self._names}
        keys = [self._ids(name, self.trained_keys(name, each)) for name, each in batch.items()]
        if self._zch and self.options["batch_size"] == "steady":
            keys = [
                f"{each} + {self._padding(name)}" for name, each in zip(batch, keys, strict=True)
            ]
        given = ", ".join(f"{name!r}: {each}" for name, each in zip(batch, keys, strict=True))
        loss = f"sum(x.square().sum() for x in look_up({{{given}}}).values())"
        return f"optimizer.zero_grad()\n{loss}.backward()\noptimizer.step()"

    def handed(self) -> str:
        return "state()"

    def restore(self, checkpoint: str, save_path: str) -> str:
        return (
            f"dcp.load(loaded := state(), checkpoint_id={checkpoint})\n"
            "model.load_state_dict(loaded.pop('model'))\n"
            "slots = optimizer.state_dict()\n"
            "optimizer.load_state_dict(slots | {'state': slots['state'] | loaded})"
        )

    def load(self, checkpoint: str, save_path: str, loader: str, tables: list[str]) -> str:
        names = [f".{name}." for name in tables]
        chosen = f" if any(name in k for name in {names})" if tables else ""
        return (
            f"wanted = {{k: v for k, v in model.state_dict().items(){chosen}}}\n"
            f"dcp.load({{'model': wanted}}, checkpoint_id={checkpoint})\n"
            "model.load_state_dict(model.state_dict() | wanted)"
        )

    def export(self, compared: Compared) -> str:
        name = compared.name
        if compared.role == "table" and name in self._names:
            return f"enumerate({self.lookup(name, list(range(self.table(name)['rows'])))})"
        if compared.role != "slot" or self._zch:
            raise NoRecipe(f"the system's recipe does not list the {compared.role} {name!r}")
        slots = f"for k, v in state().items() if k.endswith({f'.{name}.weight'!r})"
        slot = f"for slot, x in v.items() if slot.endswith({compared.slot!r})"
        cells = "for block, start in blocks(x) for at, cell in np.ndenumerate(block.numpy())"
        return f"[(np.add(at, start).tolist(), cell) {slots} {slot} {cells}]"

    def lookup(self, table: str, keys: list[Any]) -> str:
        batch = f"{{{table!r}: {self._ids(table, self.listed(keys))}}}"
        return f"look_up({batch}, is_training=False)[{table!r}].detach()"

    def _configs(self) -> list[str]:
        tables = list(self.tables)
        # On the CPU, a backward pass over an empty shard reads out of bounds, unless one follows.
        fewest_rows = (self.brief.most_processes - 1) ** 2
        if not self._zch and any(table["rows"] <= fewest_rows for table in tables):
            widths = {table["dim"]: table for table in tables}
            tables += [x | {"name": f"ballast{dim}", "rows": 64} for dim, x in widths.items()]
            tables.sort(key=lambda table: list(widths).index(table["dim"]))
        configs = []
        for table in tables:
            data_type = _DATA_TYPES[table["dtype"]]
            if self.options.get("restored_dtype") == "other":
                (other,) = set(_DATA_TYPES.values()) - {data_type}
                data_type = f"{other} if seed else {data_type}"
            rows = self._zch.size(table["name"]) if self._zch else table["rows"]
            # Under ZCH it also fills the row of a new id, so it must not depend on the job.
            is_constant = self._zch or self.brief.compares_training
            start = "init_fn=lambda rows: torch.nn.init.constant_(rows, 0.5)" if is_constant else ""
            shape = f"{rows}, {table['dim']}, {table['name']!r}, {data_type}"
            configs.append(self.call(f"torchrec.{self._kind}Config", shape, start))
        return configs

    def _manage_collisions(self) -> list[str]:
        if not (zch := self._zch):
            return []
        policy = f"mc_modules.{POLICIES[self.options['eviction_policy']]}()"
        modules = ", ".join(
            f"{name!r}: mc_modules.MCHManagedCollisionModule({zch.size(name)}, "
            f"torch.device('meta'), {policy}, {zch.eviction_interval}, "
            f"input_hash_size={zch.hash_size(name)})"
            for name in (table["name"] for table in self.tables)
        )
        managed = f"ManagedCollision{self._kind}Collection"
        return [
            f"collisions = mc_modules.ManagedCollisionCollection({{{modules}}}, configs)",
            f"tables = mc_embedding_modules.{managed}(tables, collisions)",
            f"sharder = mc_{self._kind.lower()}.{managed}Sharder(sharder)",
        ]

    def _place_tables(self) -> list[str]:
        def placement(plan: str) -> str:
            if plan == "mixed":
                turns = map(placement, ("table-wise", "column-wise", "row-wise"))
                return f"[{', '.join(turns)}][at % 3]"
            if plan == "data-parallel":
                return "sharding_plan.data_parallel()"
            return f"sharding_plan.{_PLACEMENTS[plan]}compute_kernel='fused')"

        first, *later = map(placement, self._plans)
        chosen = f"({later[0]} if seed else {first})" if later else first
        quads = " for quads in [x.embedding_dim // 4]" if "quads" in chosen else ""
        each = "at, x in enumerate(configs)" if re.search(r"\bat\b", chosen) else "x in configs"
        return [f"placements = {{x.name: {chosen} for {each}{quads}}}"]

    def _make_optimizer(self) -> list[str]:
        optimizer, lines = "model.fused_optimizer", []
        if self.options["learning_rate"] == "warm-up":
            stage = "torchrec.optim.WarmupStage(torchrec.optim.WarmupPolicy.LINEAR, 1000, 0.5)"
            optimizer = f"torchrec.optim.WarmupOptimizer({optimizer}, [{stage}], lr=0.05)"
        if "data-parallel" in self._plans:
            make = f"lambda weights: {_OPTIMIZERS[self.brief.model['optimizer']][1]}(weights, 0.05)"
            is_copy = "k not in model.fused_optimizer.params and v.numel()"
            lines = [
                f"copies = {{k: v for k, v in model.named_parameters() if {is_copy}}}",
                f"dense = [torchrec.optim.KeyedOptimizerWrapper(copies, {make})] if copies else []",
            ]
            optimizer = f"torchrec.optim.CombinedOptimizer([{optimizer}, *dense])"
        return [*lines, f"optimizer = {optimizer}"]

    def _look_up_function(self) -> list[str]:
        rows = "found[name][:len(keys)]" if self._pools else "found[name].values()"
        return [
            "def look_up(batch, is_training=True):",
            "    lists = [batch.get(x.name, []) for x in configs]",
            "    samples = range(max(1, *map(len, lists)))",
            "    lengths = torch.tensor([int(at < len(keys)) for keys in lists for at in samples])",
            "    features = torchrec.KeyedJaggedTensor([x.name for x in configs], "
            "torch.LongTensor(sum(lists, [])), lengths=lengths)",
            f"    found = model.train(is_training)(features){'[0]' if self._zch else ''}.wait()",
            f"    return {{name: {rows} for name, keys in batch.items()}}",
        ]

    def _weight(self, table: str) -> str:
        key = f"{'embedding_bags' if self._pools else 'embeddings'}.{table}.weight"
        return f"model.state_dict()[{key!r}]"

    def _ids(self, table: str, keys: str) -> str:
        return f"[key * {self._zch.stride(table)} | 1 for key in {keys}]" if self._zch else keys

    def _padding(self, table: str) -> str:
        """So many ids that each rank gets about as many in one step as in another."""
        assert self._zch
        ids = self._zch.padding(table)
        distinct = list(dict.fromkeys(ids))
        return f"{distinct} * {len(ids) // len(distinct)}"
