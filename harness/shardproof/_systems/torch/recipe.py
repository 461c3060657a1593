"""Short scripts for embeddings under FSDP2."""

import os
from typing import Any

from shardproof._systems.torch.optimizers import OPTIMIZERS
from shardproof.system import Compared, NoRecipe, Recipe

_FULL = "options=states.StateDictOptions(full_state_dict=True, {})"
_WRITERS = {
    "default": "",
    "file-per-tensor": "single_file_per_rank=False",
    "threads": "thread_count=3",
    "safetensors": "serialization_format=dcp.filesystem.SerializationFormat.SAFETENSORS",
}
_PLANNING = {
    "default": "",
    "lowest-rank": "planner=dcp.DefaultSavePlanner(dedup_save_to_lowest_rank=True)",
    "per-rank": "use_collectives=False",
}


class FsdpRecipe(Recipe):
    written_options = (
        *("save_path", "state", "writer", "planning", "full_loading"),
        *("optimizers", "restored_after", "idle_tables"),
    )
    launcher = "torchrun"
    rank = "dist.get_rank()"

    def imports(self) -> str:
        return (
            "import torch, torch.distributed as dist, torch.distributed.checkpoint as dcp\n"
            "import torch.distributed.checkpoint.state_dict as states\n"
            "from torch.distributed.fsdp import fully_shard"
        )

    def build(self) -> str:
        if self.brief.compares_training:  # The ranks' gradients would have to be summed exactly.
            raise NoRecipe
        has_two = self.choose({"one": False, "two": True}, self.options["optimizers"])
        lines, modules = ["dist.init_process_group('gloo')"], []
        for table in self.tables:
            own, shape = self.variable(table["name"]), f"{table['rows']}, {table['dim']}"
            dtype = f", dtype=torch.{table['dtype']}" if table["dtype"] != "float32" else ""
            lines.append(f"{own} = fully_shard(torch.nn.Embedding({shape}{dtype}))")
            modules.append(own)
        if has_two:
            lines.append("head = fully_shard(torch.nn.Linear(1, 1))")
        members = [*modules, "head"] if has_two else modules
        lines.append(f"model = torch.nn.ModuleList([{', '.join(members)}])")
        if self.brief.compared or "insert" in self.brief.methods:
            lines.append("weights = list(model.parameters())  # A forward pass replaces them.")
        if has_two:
            lines.append(f"optimizer = [{self._optimizer('part')} for part in (model[:-1], head)]")
        else:
            lines.append(f"optimizer = {self._optimizer('model')}")
        return "\n".join(lines)

    def build_slots(self) -> str:
        if self.brief.model["optimizer"] == "sgd":
            return ""
        return (
            "for weight in model.parameters():\n    weight.grad = 0 * weight.detach()\n"
            + self._step()
        )

    def insert(self, table: str, keys: list[Any], rows: bytes) -> str:
        if self.brief.most_processes > 1:  # Each rank would have to pick its own rows.
            raise NoRecipe
        values = f"torch.tensor({self.rows(table, rows)}, dtype=torch.{self.table(table)['dtype']})"
        return f"{self._weight(table)}.detach().to_local()[{keys}] = {values}"

    def train(self, batch: dict[str, str]) -> str:
        if self.options["idle_tables"] == "no-gradient":
            batch = {name: keys for name, keys in batch.items() if keys != "[]"}
        return f"{self._backward(batch)}\n{self._step()}"

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        if save_path == "full":
            folder, options = os.path.dirname(prefix) or ".", _FULL.format("cpu_offload=True")
            return (
                f"state = states.get_state_dict(model, optimizer, {options})\n"
                "if dist.get_rank() == 0:\n"
                f"    os.makedirs({folder!r}, exist_ok=True)\n"
                f"    torch.save(state, {prefix + '.pt'!r})"
            )
        where = f"checkpoint_id={prefix!r}"
        if settings := self.choose(_WRITERS, self.options.get("writer", "default")):
            where = f"storage_writer=dcp.FileSystemWriter({prefix!r}, {settings})"
        arguments = ("state", where, self.choose(_PLANNING, self.options["planning"]))
        written = {
            "save": self.call("dcp.save", *arguments),
            "async-by-id": f"{self.call('dcp.async_save', *arguments)}.result()",
        }
        return f"{self._get_state()}\n{self.choose(written, save_path)}"

    def restore(self, checkpoint: str, save_path: str) -> str:
        first_rows = {table["name"]: "[0]" for table in self.tables}
        before = {
            "nothing": "",
            "evaluation": f"with torch.no_grad():\n    {self._loss(first_rows)}\n",
            "backward": f"{self._backward(first_rows)}\n",
        }[self.options["restored_after"]]
        if save_path == "full":
            return before + self._restore_whole(checkpoint)
        parts = "model_state_dict=state['model'], optim_state_dict=state['optimizer']"
        sets = f"states.set_state_dict(model, optimizer, {parts})"
        if self.options["state"] == "plain":
            sets = "model.load_state_dict(state['model'])\n"
            sets += "optimizer.load_state_dict(state['optimizer'])"
        return f"{before}{self._get_state()}\ndcp.load(state, checkpoint_id={checkpoint})\n{sets}"

    def export(self, compared: Compared) -> str:
        if compared.role == "table":
            return f"enumerate({self._weight(compared.name)}.detach().full_tensor())"
        table, _, slot = compared.name.partition(".")
        if self.options["optimizers"] == "two" or table not in (x["name"] for x in self.tables):
            raise NoRecipe
        # A restore may lose the whole state of a weight.
        found = f"for name, x in optimizer.state[{self._weight(table)}].items()"
        if compared.slot:
            return (
                f"[row {found} if name == {compared.slot!r} for row in enumerate(x.full_tensor())]"
            )
        return f"[(name, x) {found} if name == {slot!r}]"

    def leave(self) -> str:
        return "dist.destroy_process_group()"

    def _optimizer(self, module: str) -> str:
        name, settings = OPTIMIZERS[self.brief.model["optimizer"]]
        return self.call(f"torch.optim.{name}", f"{module}.parameters()", "0.05", **settings)

    def _weight(self, table: str) -> str:
        return f"weights[{self.tables.index(self.table(table))}]"

    def _loss(self, batch: dict[str, str]) -> str:
        rows = [f"{self.variable(name)}(torch.LongTensor({keys}))" for name, keys in batch.items()]
        rows += ["head(torch.ones(1))"] if self.options["optimizers"] == "two" else []
        if not rows:
            raise NoRecipe
        return " + ".join(f"{each}.sum()" for each in rows)

    def _backward(self, batch: dict[str, str]) -> str:
        loss = self._loss(batch)
        return f"({loss}).backward()" if " + " in loss else f"{loss}.backward()"

    def _step(self) -> str:
        if self.options["optimizers"] == "two":
            return "for each in optimizer:\n    each.step()\n    each.zero_grad()"
        return "optimizer.step()\noptimizer.zero_grad()"

    def _get_state(self) -> str:
        written = {
            "get-state-dict": "dict(zip(['model', 'optimizer'], "
            "states.get_state_dict(model, optimizer)))"
        }
        if self.options["optimizers"] == "one":
            written["plain"] = "{'model': model.state_dict(), 'optimizer': optimizer.state_dict()}"
        return f"state = {self.choose(written, self.options['state'])}"

    def _restore_whole(self, checkpoint: str) -> str:
        written = {"each-rank": False, "from-rank-0-at-once": True}
        broadcasts = self.choose(written, self.options["full_loading"])
        read = f"torch.load({checkpoint})"
        if broadcasts:
            read += " if dist.get_rank() == 0 else ({}, {})"
        options = _FULL.format(f"broadcast_from_rank0={broadcasts}")
        parts = "model_state_dict=state[0], optim_state_dict=state[1]"
        return f"state = {read}\nstates.set_state_dict(model, optimizer, {parts}, {options})"
