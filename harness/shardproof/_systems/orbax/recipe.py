"""Short scripts for Orbax on one device."""

import ast
import os

from shardproof._systems.orbax.optimizers import OPTIMIZERS
from shardproof.system import Compared, NoRecipe, Recipe

_HANDLER_SETTINGS = {
    ("store", "folders"): "use_ocdbt=False",
    ("zarr", "v3"): "use_zarr3=True",
    ("compression", "none"): "use_compression=False",
}


class OneDeviceRecipe(Recipe):
    written_options = ("save_path", "store", "zarr", "compression", "structure", "restored_dtype")

    def start_job(self) -> None:
        self._saves = 0

    def imports(self) -> str:
        return "import jax, jax.numpy as jnp, optax, orbax.checkpoint as ocp"

    def build(self) -> str:
        nesting = {"flat": "{}", "nested": "{{'layers': ({{'embedding': {}}},)}}"}
        tables = []
        for table in self.tables:
            dtype = repr(table["dtype"])
            if self.options["restored_dtype"] == "other":
                other = "float16" if table["dtype"] == "float32" else "float32"
                dtype = f"{other!r} if seed else {dtype}"
            rows = f"jnp.array(random.random({(table['rows'], table['dim'])}), {dtype})"
            held = self.choose(nesting, self.options["structure"]).format(rows)
            tables.append(f"{table['name']!r}: {held}")
        name, settings = OPTIMIZERS[self.brief.model["optimizer"]]
        handler = [
            x for (name, value), x in _HANDLER_SETTINGS.items() if self.options[name] == value
        ]
        lines = [
            "random = np.random.default_rng(seed)",
            f"params = {{'tables': {{{', '.join(tables)}}}}}",
            f"optimizer = {self.call(f'optax.{name}', '0.05', **settings)}",
            "state = {'params': params, 'optimizer': optimizer.init(params)}",
            f"handler = {self.call('ocp.PyTreeCheckpointHandler', *handler)}",
        ]
        if "train" in self.brief.methods:
            lines += [
                "def train():",
                "    gradients = jax.tree.map(jnp.ones_like, state['params'])",
                "    updates, state['optimizer'] = optimizer.update(gradients, state['optimizer'])",
                "    state['params'] = optax.apply_updates(state['params'], updates)",
            ]
        return "\n".join(lines)

    def build_slots(self) -> str:
        return ""

    def train(self, batch: dict[str, str]) -> str:
        return "train()"

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        if save_path == "checkpointer":
            return f"ocp.Checkpointer(handler).save(os.path.abspath({prefix!r}), state, force=True)"
        if save_path != "manager":
            raise NoRecipe
        self._saves += 1
        return (
            f"with {self._manager(os.path.dirname(prefix))} as manager:\n"
            f"    assert manager.save({self._saves}, args=ocp.args.PyTreeSave(state))"
        )

    def restore(self, checkpoint: str, save_path: str) -> str:
        arguments = (
            "ocp.args.PyTreeRestore(state, ocp.checkpoint_utils.construct_restore_args(state))"
        )
        if save_path == "checkpointer":
            path = f"os.path.abspath({checkpoint})"
            return f"state = ocp.Checkpointer(handler).restore({path}, {arguments})"
        folder, step = os.path.split(ast.literal_eval(checkpoint))
        self._saves = int(step)
        return f"state = {self._manager(folder)}.restore({step}, args={arguments})"

    def export(self, compared: Compared) -> str:
        if compared.role != "table":
            raise NoRecipe
        return f"enumerate(jax.tree.leaves(state['params']['tables'][{compared.name!r}])[0])"

    def _manager(self, folder: str) -> str:
        return f"ocp.CheckpointManager(os.path.abspath({folder!r}), item_handlers=handler)"
