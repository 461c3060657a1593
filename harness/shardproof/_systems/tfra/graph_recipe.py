"""Short scripts for TFRA in graph mode, in one process or under Horovod."""

from typing import Any

from shardproof._core.recipe import Compared
from shardproof._systems.tf_common.recipe import KERAS_2, SaverRecipe
from shardproof._systems.tfra.table_recipe import TableRecipe

_SAVERS = {"saver": "tf.train.Saver", "tfra-saver": "Saver", "hvd-saver": "de.train.DEHvdSaver"}


class GraphRecipe(TableRecipe, SaverRecipe):
    def imports(self) -> str:
        lines = [KERAS_2, "import tensorflow.compat.v1 as tf", *self.tfra_imports()]
        if self.options["save_path"] == "tfra-saver":
            lines.append("from tensorflow.python.training.saver import Saver  # TFRA replaced it.")
        return "\n".join(lines)

    def build(self) -> str:
        lines, losses = ["tf.disable_eager_execution()", *self.set_up()], []
        for table in self.tables:
            own, arguments = self.variable(table["name"]), self.table_arguments(table, "init_size")
            lines.append(f"{own} = {self.call('de.get_variable', *arguments, dim=table['dim'])}")
            if table["name"] in self.trained:
                lines.append(f"{own}_keys = tf.placeholder({table['key_dtype']!r}, [None])")
                losses.append(f"tf.reduce_sum(tf.cast({self._batch_rows(own)}, 'float32'))")
        if self.has_head:
            lines.append("head = tf.Variable(1.0 + seed, name='head')")
            losses.append("head")
        return "\n".join([*lines, self.training(" + ".join(losses))])

    def params(self, table: str) -> str:
        return self.variable(table)

    def slots(self, table: str, slot: str) -> str:
        slots = f"{self.variable(table)}.get_slot_variables(optimizer)"
        return f"[x for x in {slots} if x.name.endswith({'/' + slot!r})]"

    def values(self, tensors: str) -> str:
        return f"session.run({tensors})"

    def wrapped(self, optimizer: str) -> str:
        return f"de.DynamicEmbeddingOptimizer({optimizer})"

    def saver(self, save_path: str) -> str:
        return f"{self.choose(_SAVERS, save_path)}(max_to_keep=None, save_relative_paths=True)"

    def insert(self, table: str, keys: list[Any], rows: bytes) -> str:
        lines, upsert = self.upsert(table, keys, rows)
        return f"{lines}session.run({upsert})"

    def train(self, batch: dict[str, str]) -> str:
        return super().train({name: self.of_all_ranks(batch[name]) for name in self.trained})

    def remove(self, table: str, keys: list[Any]) -> str:
        return f"session.run({self.variable(table)}.remove({self.keys(table, self.listed(keys))}))"

    def barrier(self) -> str:
        return "session.run(hvd.allreduce(tf.zeros([])))"

    def load(self, checkpoint: str, save_path: str, loader: str, tables: list[str]) -> str:
        return (
            f"session.run(de.warm_start({checkpoint}, [{', '.join(map(self.variable, tables))}]))"
        )

    def export(self, compared: Compared) -> str:
        if compared.role in ("table", "slot"):
            return super().export(compared)
        slots = "[x for x in optimizer.variables() if not isinstance(x, de.TrainableWrapper)]"
        listed = {"counter": "[step]", "weight": "[head]", "dense-slot": slots}
        return f"enumerate(session.run({self.choose(listed, compared.role)}))"

    def _batch_rows(self, own: str) -> str:
        """Under Horovod, each rank is fed all keys, and takes those that it owns."""
        keys = f"{own}_keys"
        if self.brief.most_processes > 1:
            keys = f"{keys}[tf.equal({own}.partition_fn({keys}, ranks), hvd.rank())]"
        return f"de.embedding_lookup_unique({own}, {keys}, name='lookup')"
