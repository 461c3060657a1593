"""Short scripts for embeddings under FSDP2, or as DTensors."""

import os
from typing import Any

from shardproof._systems.torch.dcp_recipe import DcpRecipe
from shardproof._systems.torch.optimizers import OPTIMIZERS
from shardproof.system import Brief, Compared, NoRecipe

_FULL = "options=states.StateDictOptions(full_state_dict=True, {})"
_WRITERS = {
    "default": "",
    "file-per-tensor": "single_file_per_rank=False",
    "threads": "thread_count=3",
    "zstd": "_extensions=[dcp._extension.ZStandard()]",
    "safetensors": "serialization_format=dcp.filesystem.SerializationFormat.SAFETENSORS",
}
_PLANNERS = {"cached": "enable_plan_caching=True", "lowest-rank": "dedup_save_to_lowest_rank=True"}
_LINE = "init_device_mesh('cpu', (ranks,))"
_GRID = (
    "init_device_mesh('cpu', (2 - ranks % 2, ranks // (2 - ranks % 2)), mesh_dim_names=('a', 'b'))"
)
_BY_COLUMNS = "shard_placement_fn=lambda x: tensor.Shard(int(x.shape[1] % ranks == 0))"
_FSDP = {
    "fsdp-rows": "",
    "fsdp-columns": _BY_COLUMNS,
    "fsdp-hybrid": f"mesh=dist.device_mesh.{_GRID}",
}
_PLACEMENTS = {
    "rows": (_LINE, "tensor.Shard(0)"),
    "columns": (_LINE, "tensor.Shard(1)"),
    "grid": (_GRID, "tensor.Shard(0), tensor.Shard(1)"),
    "replicated": (_LINE, "tensor.Replicate()"),
}


class FsdpRecipe(DcpRecipe):
    written_options = (
        *("save_path", "sharding", "restored_sharding", "state", "writer", "planning"),
        *("full_loading", "structure", "optimizers", "learning_rate", "untrained_state"),
        *("saved_after", "restored_after", "idle_tables", "restored_dtype"),
    )

    def __init__(self, brief: Brief) -> None:
        super().__init__(brief)
        self._has_two = self.options["optimizers"] == "two"
        is_of_head = any(part.name.startswith("head") for part in brief.compared)
        self._has_head = is_of_head or self.options["optimizers"] != "one"
        self._has_schedule = self.options["learning_rate"] == "schedule"
        self._counts_steps = any(part.name == "steps" for part in brief.compared)

    def start_job(self) -> None:
        self._earlier_steps = 0

    def imports(self) -> str:
        return (
            "import torch, torch.distributed as dist, torch.distributed.checkpoint as dcp\n"
            "import torch.distributed.checkpoint.state_dict as states\n"
            "from torch.distributed import fsdp, tensor"
        )

    def build(self) -> str:
        lines = ["dist.init_process_group('gloo')", "torch.manual_seed(seed)"]
        lines += map(self._make_table, self.tables)
        layers = [self.variable(table["name"]) for table in self.tables]
        if self._has_head:
            lines.append("head = torch.nn.Linear(1, 1, bias=False)")
            layers.append("head")
        lines += [f"layers = [{', '.join(layers)}]", "for layer in layers:", *self._shard_layers()]
        is_nested = self.options["structure"] == "nested"
        members = "map(torch.nn.Sequential, layers)" if is_nested else "layers"
        lines.append(f"model = torch.nn.ModuleList({members})")
        lines.append("weights = [x.weight for x in layers]  # A forward pass replaces them.")
        if self.options["untrained_state"] == "some":
            lines.append("model.register_buffer('average', torch.rand(3))")
        if self._counts_steps:
            lines.append("progress = {'steps': 700 * seed}")
        lines.append(f"optimizers = {self._make_optimizers()}")
        if self._has_schedule:
            lines.append("scheduler = torch.optim.lr_scheduler.StepLR(optimizers[0], 2, 0.75)")
        if settings := _PLANNERS.get(self.options.get("planning", "")):
            lines.append(f"planner = dcp.DefaultSavePlanner({settings})")
        return "\n".join([*lines, *self._state_class()])

    def age(self, steps: int, saves: int) -> str:
        """An optimizer has nowhere to count them until its first step."""
        self._earlier_steps = steps
        lines = [f"progress['steps'] = {steps}"] if self._counts_steps else []
        return "\n".join(
            [*lines, f"scheduler.last_epoch = {steps}"] if self._has_schedule else lines
        )

    def build_slots(self) -> str:
        if self.brief.model["optimizer"] == "sgd":
            return ""
        return "for x in weights:\n    x.grad = 0 * x.detach()\n" + self._step(is_training=False)

    def insert(self, table: str, keys: list[Any], rows: bytes) -> str:
        weight, dtype = self._weight(table), self.table(table)["dtype"]
        values = f"torch.frombuffer(bytearray.fromhex({rows.hex()!r}), dtype=torch.{dtype})"
        return (
            f"whole = {weight}.detach().full_tensor()\n"
            f"whole[{self.listed(keys)}] = {values}.view({len(keys)}, -1)\n"
            f"part = tensor.distribute_tensor(whole, {weight}.device_mesh, {weight}.placements)\n"
            f"{weight}.detach().to_local().copy_(part.to_local())"
        )

    def train(self, batch: dict[str, str]) -> str:
        if self.options["idle_tables"] == "no-gradient":
            batch = {name: keys for name, keys in batch.items() if keys != "[]"}
        loss = self._loss({name: self.trained_keys(name, keys) for name, keys in batch.items()})
        lines = [f"({loss}).backward()", self._step(is_training=True)]
        lines += ["progress['steps'] += 1"] if self._counts_steps else []
        if self._earlier_steps:
            states = "(x for each in optimizers for x in each.state.values() if 'step' in x)"
            lines.append(f"for state in {states}:\n    state['step'] += {self._earlier_steps}")
        self._earlier_steps = 0
        return "\n".join(lines)

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        before = self._evaluation() if self.options["saved_after"] == "evaluation" else ""
        if save_path != "full":
            return before + super().save(prefix, save_path, keep)
        options = _FULL.format("cpu_offload=True")
        return (
            f"{before}state = states.get_state_dict(model, optimizers, {options})\n"
            "if dist.get_rank() == 0:\n"
            f"    os.makedirs({os.path.dirname(prefix) or '.'!r}, exist_ok=True)\n"
            f"    torch.save(state, {prefix + '.pt'!r})"
        )

    def handed(self) -> str:
        return "{'job': State()}" if self.options["state"] == "stateful" else "State().state_dict()"

    def writer_settings(self) -> str:
        return self.choose(_WRITERS, self.options.get("writer", "default"))

    def planning(self) -> str:
        written = {"per-rank": "use_collectives=False"} | dict.fromkeys(
            _PLANNERS, "planner=planner"
        )
        return written.get(self.options["planning"], "")

    def restore(self, checkpoint: str, save_path: str) -> str:
        before = {
            "nothing": "",
            "evaluation": self._evaluation(),
            "backward": f"({self._loss(self._first_rows())}).backward()\n",
        }[self.options["restored_after"]]
        if save_path == "full":
            return before + self._restore_whole(checkpoint)
        load = f"{before}dcp.load(state := {self.handed()}, checkpoint_id={checkpoint})"
        return (
            load
            if self.options["state"] == "stateful"
            else f"{load}\nState().load_state_dict(state)"
        )

    def load(self, checkpoint: str, save_path: str, loader: str, tables: list[str]) -> str:
        is_stateful, lines = self.options.get("state") == "stateful", []
        wanted, settings = "states.get_model_state_dict(model)", f"strict={not tables}"
        if save_path == "full":
            wanted = f"torch.load({checkpoint})[0]"
        elif loader == "converted":
            converted = "converted := f'converted{os.getpid()}.pt'"
            lines = [
                "from torch.distributed.checkpoint.format_utils import dcp_to_torch_save",
                f"dcp_to_torch_save({checkpoint}, {converted})",
            ]
            wanted = "torch.load(converted)['job']" if is_stateful else "torch.load(converted)"
            wanted += "['model']"
        if tables:
            prefixes = tuple(f"{self.tables.index(self.table(name))}." for name in tables)
            wanted = f"{{k: v for k, v in {wanted}.items() if k.startswith({prefixes})}}"
        if save_path == "full" or loader == "converted":
            lines.append(f"state = {{'model': {wanted} if dist.get_rank() == 0 else {{}}}}")
            settings += ", full_state_dict=True, broadcast_from_rank0=True"
        else:
            handed = "{'job': state}" if is_stateful else "state"
            alone = "no_dist=True" if loader == "each-rank-alone" else ""
            lines.append(f"state = {{'model': {wanted}}}")
            lines.append(self.call("dcp.load", handed, f"checkpoint_id={checkpoint}", alone))
        options = f"options=states.StateDictOptions({settings})"
        return "\n".join([*lines, f"states.set_model_state_dict(model, state['model'], {options})"])

    def export(self, compared: Compared) -> str:
        owner, _, slot = compared.name.partition(".")
        if not compared.role.startswith(("table", "slot")) and owner.startswith("head"):
            weight = "weights[-1]"
        elif owner in (table["name"] for table in self.tables):
            weight = self._weight(owner)
        else:
            return self._export_other(compared.name)
        if not (slot := compared.slot or slot):
            return f"enumerate({weight}.detach().full_tensor())"
        # A restore may lose the whole state of a weight.
        found = f"for each in optimizers for name, x in each.state.get({weight}, {{}}).items()"
        rows = "enumerate(x.full_tensor()) if isinstance(x, tensor.DTensor) else [(name, x)]"
        return f"[row {found} if name == {slot!r} for row in ({rows})]"

    def lookup(self, table: str, keys: list[Any]) -> str:
        return f"{self._rows(table, self.listed(keys))}.detach()"

    def _export_other(self, name: str) -> str:
        written = {"average": "model.average"} if self.options["untrained_state"] == "some" else {}
        written["lr0"] = "np.array(optimizers[0].param_groups[0]['lr'])"
        if self._has_schedule and self.options["save_path"] != "full":
            written["scheduler0.last_epoch"] = "np.array(scheduler.last_epoch)"
        if self.options["save_path"] != "full":
            written["steps"] = "np.array(progress['steps'])"
        return f"[({name!r}, {self.choose(written, name)})]"

    def _make_table(self, table: dict[str, Any]) -> str:
        own, dtype = self.variable(table["name"]), f"torch.{table['dtype']}"
        if self.options["restored_dtype"] == "other":
            other = "float16" if table["dtype"] == "float32" else "float32"
            dtype = f"torch.{other} if seed else {dtype}"
        made = f"{own} = torch.nn.Embedding({table['rows']}, {table['dim']}, dtype={dtype})"
        if self.options["structure"] == "tied":
            made += f"\n{own}.output = torch.nn.Linear({table['dim']}, {table['rows']}, bias=False)"
            made += f"\n{own}.output.weight = {own}.weight"
        return made

    def _shardings(self) -> list[str]:
        """Returns that of the first job, and that of the others if it differs."""
        first, later = self.options["sharding"], self.options["restored_sharding"]
        return [first] if later in ("same", first) else [first, later]

    def _shard_layers(self) -> list[str]:
        def lines(sharding: str, indent: str) -> list[str]:
            if sharding in _FSDP:
                return [indent + self.call("fsdp.fully_shard", "layer", _FSDP[sharding])]
            mesh, placements = _PLACEMENTS[sharding]
            whole = f"layer.weight.detach(), dist.device_mesh.{mesh}, [{placements}]"
            own = [f"layer.weight = torch.nn.Parameter(tensor.distribute_tensor({whole}))"]
            if self.options["structure"] == "tied":
                own.append("getattr(layer, 'output', layer).weight = layer.weight")
            # The layer's own forward pass would need its input as a DTensor.
            own.append("layer.forward = lambda keys, x=layer: x.weight.full_tensor()[keys.long()]")
            return [indent + each for each in own]

        first, *later = self._shardings()
        if not later:
            return lines(first, "    ")
        return ["    if seed == 0:", *lines(first, " " * 8), "    else:", *lines(later[0], " " * 8)]

    def _make_optimizers(self) -> str:
        name, settings = OPTIMIZERS[self.brief.model["optimizer"]]
        rate = "0.05 / (1 + seed)"
        weights = {
            "one": "weights",
            "two": "part",
            "two-groups": "[{'params': weights[:-1]}, {'params': weights[-1:], 'lr': 0.025}]",
        }
        made = self.call(
            f"torch.optim.{name}", weights[self.options["optimizers"]], rate, **settings
        )
        return (
            f"[{made} for part in (weights[:-1], weights[-1:])]" if self._has_two else f"[{made}]"
        )

    def _state_class(self) -> list[str]:
        if self.options["save_path"] == "full":
            return []
        options = ""
        if self.options["state"] == "flattened":
            options = "options=states.StateDictOptions(flatten_optimizer_state_dict=True)"
        parts = "model_state_dict=state['model'], optim_state_dict=state['optimizer']"
        get = self.call("states.get_state_dict", "model", "optimizers", options)
        sets = [self.call("states.set_state_dict", "model", "optimizers", parts, options)]
        if self.options["state"] == "plain":
            get = "model.state_dict(), {str(at): x.state_dict() for at, x in enumerate(optimizers)}"
            sets = ["model.load_state_dict(state['model'])", "for at, x in enumerate(optimizers):"]
            sets.append("    x.load_state_dict(state['optimizer'][str(at)])")
        more = ", scheduler=scheduler.state_dict()" if self._has_schedule else ""
        sets += ["scheduler.load_state_dict(state['scheduler'])"] if self._has_schedule else []
        if self._counts_steps:
            more += ", progress=dict(progress)"
            sets.append("progress.update(state['progress'])")
        return [
            "class State:",
            "    def state_dict(self):",
            f"        return dict(zip(['model', 'optimizer'], ({get})){more})",
            "    def load_state_dict(self, state):",
            *(f"        {line}" for line in sets),
        ]

    def _weight(self, table: str) -> str:
        return f"weights[{self.tables.index(self.table(table))}]"

    def _rows(self, table: str, keys: str) -> str:
        return f"{self.variable(table)}(torch.LongTensor({keys}))"

    def _first_rows(self) -> dict[str, str]:
        return {table["name"]: "[0]" for table in self.tables}

    def _evaluation(self) -> str:
        return f"with torch.no_grad():\n    {self._loss(self._first_rows())}\n"

    def _loss(self, batch: dict[str, str]) -> str:
        rows = [self._rows(name, keys) for name, keys in batch.items()]
        rows += ["head(torch.full([1], 0.5))"] if self._has_head else []
        if not rows:
            raise NoRecipe("a step trains no table")
        return " + ".join(f"{each}.square().sum()" for each in rows)

    def _step(self, is_training: bool) -> str:
        keeps_gradients = is_training and self.options["saved_after"] == "step"
        lines = ["for optimizer in optimizers:", "    optimizer.step()"]
        lines += [] if keeps_gradients else ["    optimizer.zero_grad()"]
        return "\n".join(
            [*lines, "scheduler.step()"] if self._has_schedule and is_training else lines
        )

    def _restore_whole(self, checkpoint: str) -> str:
        how, read = self.options["full_loading"], f"torch.load({checkpoint})"
        if how != "each-rank":
            read += " if dist.get_rank() == 0 else ({}, {})"
        options = _FULL.format(f"broadcast_from_rank0={how != 'each-rank'}")
        if how == "from-rank-0":
            return (
                f"state = {read}\nstates.set_model_state_dict(model, state[0], {options})\n"
                f"states.set_optimizer_state_dict(model, optimizers, state[1], {options})"
            )
        parts = "model_state_dict=state[0], optim_state_dict=state[1]"
        return f"state = {read}\nstates.set_state_dict(model, optimizers, {parts}, {options})"
