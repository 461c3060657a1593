"""Short scripts for embeddings under FSDP2, or as DTensors."""

import os
import textwrap
from typing import Any

from shardproof._systems.torch import recipe_parts as parts
from shardproof._systems.torch.loader_recipe import LoaderRecipe
from shardproof._systems.torch.optimizers import OPTIMIZERS
from shardproof.system import Brief, Compared, NoRecipe

_BY_URL = "checkpoint_id='file://' + os.path.abspath({})"


class FsdpRecipe(LoaderRecipe):
    written_options = (
        *("save_path", "sharding", "restored_sharding", "state", "writer", "planning"),
        *("full_loading", "structure", "optimizers", "learning_rate", "untrained_state"),
        *("saved_after", "restored_after", "idle_tables", "restored_dtype"),
        *("background", "fsdp", "wrapper", "extras", "kernel", "naming", "tensors"),
    )

    def __init__(self, brief: Brief) -> None:
        super().__init__(brief)
        self._has_two = self.options["optimizers"] == "two"
        self._nests_slots = brief.model["optimizer"] == "nested"
        self._has_frozen = self.options["extras"].startswith("frozen")
        self._is_sharded = self.options.get("tensors") == "sharded"
        self._fsdp = self.options.get("fsdp", "default")
        self._background = self.options.get("background", "thread")
        is_of_head = any(part.name.startswith("head") for part in brief.compared)
        self._has_head = (
            is_of_head or self.options["optimizers"] != "one" or self._fsdp in parts.FSDP_OF_HEAD
        )
        self._has_plain_weights = "ddp" in self._shardings() or self._fsdp == "ignored-heads"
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
        if self._has_frozen:
            lines.append("frozen = torch.nn.Linear(1, 1, bias=False)")
            layers.append("frozen")
        if self._has_head:
            lines.append("head = torch.nn.Linear(1, 1, bias=False)")
            layers.append("head")
        lines += [f"layers = [{', '.join(layers)}]", "for layer in layers:", *self._shard_layers()]
        is_in_container = self.options["structure"] == "nested"
        members = "map(torch.nn.Sequential, layers)" if is_in_container else "layers"
        if wrap := parts.LAYER_WRAPPERS.get(self.options["wrapper"]):
            members = f"map({wrap}, {members})"
        lines.append(f"model = torch.nn.ModuleList({members})")
        if self.options["structure"] == "shared":
            lines.append("model.append(torch.nn.Sequential(layers[0]))")
        lines += ["frozen.requires_grad_(False)"] if self._has_frozen else []
        lines += [parts.STATISTICS] if self.options["extras"] == "extra-state" else []
        lines.append("weights = [x.weight for x in layers]  # A forward pass replaces them.")
        if self.options["untrained_state"] == "some":
            lines.append("model.register_buffer('average', torch.rand(3))")
        lines += self._wrap_model()
        lines += [parts.SHARDED] if self._is_sharded else []
        lines += [parts.WHOLE] if self._has_plain_weights else []
        lines += [parts.BACKGROUNDS[self._background]] if self._background != "thread" else []
        if self._counts_steps:
            lines.append("progress = {'steps': 700 * seed}")
        lines += [parts.NESTED_OPTIMIZER] if self._nests_slots else []
        lines.append(f"optimizers = {self._make_optimizers()}")
        if self._has_schedule:
            lines.append("scheduler = torch.optim.lr_scheduler.StepLR(optimizers[0], 2, 0.75)")
        if settings := parts.PLANNERS.get(self.options.get("planning", "")):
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
        zeros = "0 * x.detach()" + (" if x.requires_grad else None" if self._has_frozen else "")
        return f"for x in weights:\n    x.grad = {zeros}\n" + self._step(is_training=False)

    def insert(self, table: str, keys: list[Any], rows: bytes) -> str:
        weight, dtype = self._weight(table), self.table(table)["dtype"]
        values = f"torch.frombuffer(bytearray.fromhex({rows.hex()!r}), dtype=torch.{dtype})"
        planted = f"[{self.listed(keys)}] = {values}.view({len(keys)}, -1)"
        if self.options["sharding"] == "ddp" and not self._shardings()[1:]:
            return f"{weight}.detach(){planted}"
        if "ddp" in self._shardings():
            raise NoRecipe("the recipe does not plant rows if only some jobs use DDP")
        return (
            f"whole = {weight}.detach().full_tensor()\n"
            f"whole{planted}\n"
            f"part = tensor.distribute_tensor(whole, {weight}.device_mesh, {weight}.placements)\n"
            f"{weight}.detach().to_local().copy_(part.to_local())"
        )

    def train(self, batch: dict[str, str]) -> str:
        if self.options["idle_tables"] == "no-gradient":
            batch = {name: keys for name, keys in batch.items() if keys != "[]"}
        loss = self._loss({name: self.trained_keys(name, keys) for name, keys in batch.items()})
        lines = [f"({loss}).backward()", self._step(is_training=True)]
        lines += ["progress['steps'] += 1"] if self._counts_steps else []
        if self.options["extras"] == "extra-state":
            lines.append("statistics.state['totals'][0] += 1")
        if self._earlier_steps:
            states = "(x for each in optimizers for x in each.state.values() if 'step' in x)"
            lines.append(f"for state in {states}:\n    state['step'] += {self._earlier_steps}")
        self._earlier_steps = 0
        return "\n".join(lines)

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        before = self._evaluation() if self.options["saved_after"] == "evaluation" else ""
        if save_path != "full":
            before += parts.EXPORT if self.options["planning"] == "cached-with-exports" else ""
            return before + self._on_saving_ranks(super().save(prefix, save_path, keep))
        options = parts.FULL.format("cpu_offload=True")
        return (
            f"{before}state = states.get_state_dict(model, optimizers, {options})\n"
            "if dist.get_rank() == 0:\n"
            f"    os.makedirs({os.path.dirname(prefix) or '.'!r}, exist_ok=True)\n"
            f"    torch.save(state, {prefix + '.pt'!r})"
        )

    def save_while_training(self, prefix: str, save_path: str, keep: int, training: str) -> str:
        if self._background == "process" or self.options["planning"] == "rank-0-alone":
            raise NoRecipe("the recipe holds back only a thread that writes on every rank")
        if self._background == "staging-thread":
            training = f"saving.staging_completion.result()\n{training}"
        return super().save_while_training(prefix, save_path, keep, training)

    def handed(self) -> str:
        if self._is_sharded:
            return f"sharded({self._state()})"
        return "gathered" if self.options["planning"] == "rank-0-alone" else self._state()

    def place(self, prefix: str, save_path: str) -> str:
        naming = self.options.get("naming") if save_path == "save" else None
        written = super().place(prefix, save_path)
        if naming == "url":
            return _BY_URL.format(repr(prefix))
        if naming == "positional":
            return self.call("dcp.FileSystemWriter", repr(prefix), self.writer_settings())
        return written.replace(repr(prefix), f"Path({prefix!r})") if naming == "path" else written

    def writer_settings(self) -> str:
        return self.choose(parts.WRITERS, self.options.get("writer", "default"))

    def planning(self) -> str:
        written = {"per-rank": "use_collectives=False", "rank-0-alone": "no_dist=True"}
        written |= dict.fromkeys(parts.PLANNERS, "planner=planner")
        return written.get(self.options["planning"], "")

    def group(self) -> str:
        return parts.OWN_GROUP if self.options["planning"] == "own-group" else ""

    def background(self) -> str:
        written = {"thread": "", "process": "async_checkpointer_type=in_process"}
        return written.get(self._background, "async_stager=stager")

    def written(self, saving: str) -> str:
        is_staged_later = self._background == "staging-thread"
        return super().written(f"{saving}.upload_completion" if is_staged_later else saving)

    def restore(self, checkpoint: str, save_path: str) -> str:
        before = {
            "nothing": "",
            "evaluation": self._evaluation(),
            "backward": f"({self._loss(self._first_rows())}).backward()\n",
        }[self.options["restored_after"]]
        if save_path == "full":
            return before + self._restore_whole(checkpoint)
        where = {
            "path": f"checkpoint_id=Path({checkpoint})",
            "positional": f"dcp.FileSystemReader({checkpoint})",
            "url": _BY_URL.format(checkpoint),
        }.get(self.options.get("naming", ""), f"checkpoint_id={checkpoint}")
        arguments = f"state := {self._state()}", where, self.group()
        if self._is_sharded:  # The tables are filled in place, and all else in the new dict.
            arguments = f"state := sharded(plain := {self._state()})", *arguments[1:]
        load = before + self.call("dcp.load", *arguments)
        load += "\nstate['model'] = plain['model']" * self._is_sharded
        return (
            load
            if self.options["state"] == "stateful"
            else f"{load}\nState().load_state_dict(state)"
        )

    def export(self, compared: Compared) -> str:
        owner, _, slot = compared.name.partition(".")
        if not compared.role.startswith(("table", "slot")) and owner.startswith("head"):
            weight = f"weights[{len(self.tables) if owner.endswith('_frozen') else -1}]"
        elif owner in (table["name"] for table in self.tables):
            weight = self._weight(owner)
        else:
            return self._export_other(compared.name)
        if not (slot := compared.slot or slot):
            return f"enumerate({self._whole(f'{weight}.detach()')})"
        # A restore may lose the whole state of a weight.
        inner = ".get('moments', {}).get('first', {})" * self._nests_slots
        found = (
            f"for each in optimizers for name, x in each.state.get({weight}, {{}}){inner}.items()"
        )
        has_rows = "x.ndim" if self._has_plain_weights else "isinstance(x, tensor.DTensor)"
        rows = f"enumerate({self._whole('x')}) if {has_rows} else [(name, x)]"
        return f"[row {found} if name == {slot!r} for row in ({rows})]"

    def lookup(self, table: str, keys: list[Any]) -> str:
        return f"{self._rows(table, self.listed(keys))}.detach()"

    def _export_other(self, name: str) -> str:
        if name.startswith("statistics.total"):
            total = f"statistics.state['totals'][{name[-1]}]"
            return f"[({name!r}, {total})] if isinstance(statistics.state, dict) else []"
        written = {"average": "model.average"} if self.options["untrained_state"] == "some" else {}
        written["lr0"] = "np.array(optimizers[0].param_groups[0]['lr'])"
        if self._has_schedule and self.options["save_path"] != "full":
            written["scheduler0.last_epoch"] = "np.array(scheduler.last_epoch)"
        if self.options["save_path"] != "full":
            written["steps"] = "np.array(progress['steps'])"
        return f"[({name!r}, {self.choose(written, name)})]"

    def _whole(self, weight: str) -> str:
        return f"gather({weight})" if self._has_plain_weights else f"{weight}.full_tensor()"

    def _state(self) -> str:
        return "{'job': State()}" if self.options["state"] == "stateful" else "State().state_dict()"

    def _on_saving_ranks(self, saving: str) -> str:
        if self.options["planning"] != "rank-0-alone":
            return saving
        gathered = "State().state_dict(full_state_dict=True, cpu_offload=True)"
        if self.options["state"] == "stateful":
            gathered = f"{{'job': {gathered}}}"
        return f"gathered = {gathered}\nif dist.get_rank() == 0:\n{textwrap.indent(saving, '    ')}"

    def _wrap_model(self) -> list[str]:
        first, *later = self._shardings()
        wrapped = "model = torch.nn.parallel.DistributedDataParallel(model)"
        lines = [wrapped] if "ddp" in (first, *later) else []
        if lines and later:
            lines = [f"if seed {'==' if first == 'ddp' else '!='} 0:", f"    {wrapped}"]
        if self.options["wrapper"] == "compiled":
            lines.append("model = torch.compile(model, backend='eager')")
        return lines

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
            if sharding == "ddp":
                return [f"{indent}pass  # Each rank has all of it."]
            if sharding in parts.FSDP:
                settings = parts.FSDP[sharding], parts.FSDP_SETTINGS.get(self._fsdp, "")
                return [indent + self.call("fsdp.fully_shard", "layer", *settings)]
            mesh, placements = parts.PLACEMENTS[sharding]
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
        name, settings = OPTIMIZERS.get(self.brief.model["optimizer"], (None, {}))
        make = "Nested" if self._nests_slots else f"torch.optim.{name}"
        if self.options["kernel"] == "fused":
            settings = {**settings, "fused": True}
        rate = "0.05 / (1 + seed)"
        weights = {
            "one": "weights",
            "two": "part",
            "two-groups": "[{'params': weights[:-1]}, {'params': weights[-1:], 'lr': 0.025}]",
            "empty-group": "[{'params': weights}, {'params': []}]",
        }
        made = self.call(make, weights[self.options["optimizers"]], rate, **settings)
        return (
            f"[{made} for part in (weights[:-1], weights[-1:])]" if self._has_two else f"[{made}]"
        )

    def _state_class(self) -> list[str]:
        if self.options["save_path"] == "full":
            return []
        is_flattened = self.options["state"] == "flattened"
        settings = ["flatten_optimizer_state_dict=True"] if is_flattened else []
        settings += ["cpu_offload=True"] if self.options["state"] == "offloaded" else []
        settings += ["ignore_frozen_params=True, strict=False"] if self._is_left_out else []
        options = f"options={self.call('states.StateDictOptions', *settings)}" if settings else ""
        both = "model_state_dict=state['model'], optim_state_dict=state['optimizer']"
        sets = [self.call("states.set_state_dict", "model", "optimizers", both, options)]
        signature = "self"
        if self.options["planning"] == "rank-0-alone":
            signature = "self, **more"
            options = f"options={self.call('states.StateDictOptions', *settings, '**more')}"
        get = self.call("states.get_state_dict", "model", "optimizers", options)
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
            f"    def state_dict({signature}):",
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
        options = parts.FULL.format(f"broadcast_from_rank0={how != 'each-rank'}")
        if how == "from-rank-0":
            return (
                f"state = {read}\nstates.set_model_state_dict(model, state[0], {options})\n"
                f"states.set_optimizer_state_dict(model, optimizers, state[1], {options})"
            )
        both = "model_state_dict=state[0], optim_state_dict=state[1]"
        return f"state = {read}\nstates.set_state_dict(model, optimizers, {both}, {options})"
