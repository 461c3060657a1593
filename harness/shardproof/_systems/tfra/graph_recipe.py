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
        lines = ["tf.disable_eager_execution()", *self.set_up(), *self.assign_tables(self._table)]
        trained, losses = list(map(self.variable, self.trained)), []
        if trained[1:]:
            lines.append(f"tables = [{', '.join(trained)}]")
            fed = "[tf.placeholder(x.key_dtype, [None]) for x in tables]"
            lines.append(f"fed = [{', '.join(f'{each}_keys' for each in trained)}] = {fed}")
            losses.append(f"sum({self._loss('table', 'keys')} for table, keys in zip(tables, fed))")
        elif trained:
            lines.append(f"{trained[0]}_keys = tf.placeholder({trained[0]}.key_dtype, [None])")
            losses.append(self._loss(trained[0], f"{trained[0]}_keys"))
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

    def _table(self, table: dict[str, Any], name: str) -> str:
        arguments = self.table_arguments(table, "init_size")
        return self.call("de.get_variable", name, *arguments, dim=table["dim"])

    def _loss(self, table: str, keys: str) -> str:
        """Under Horovod, each rank is fed all keys, and takes those that it owns."""
        if self.brief.most_processes > 1:
            keys = f"{keys}[tf.equal({table}.partition_fn({keys}, ranks), hvd.rank())]"
        rows = f"de.embedding_lookup_unique({table}, {keys}, name='lookup')"
        return f"tf.reduce_sum(tf.cast({rows}, 'float32'))"
