"""Short scripts for TFRA in graph mode, in one process or under Horovod."""

import os
import re
from typing import Any

from shardproof._core.recipe import Compared
from shardproof._systems.tf_common.recipe import KERAS_2, SaverRecipe
from shardproof._systems.tfra.table_recipe import TableRecipe

_SAVERS = {"saver": "tf.train.Saver", "tfra-saver": "Saver", "hvd-saver": "de.train.DEHvdSaver"}

_DENSE_SLOTS = "[x for x in optimizer.variables() if not isinstance(x, de.TrainableWrapper)]"


class GraphRecipe(TableRecipe, SaverRecipe):
    written_options = (*TableRecipe.written_options, "saver_call", "classes")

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
        is_for_horovod = self.options.get("classes") == "for-horovod"
        make = self.choose(_SAVERS, "hvd-saver" if is_for_horovod else save_path)
        written = {
            "padded-step": "pad_step_number=True",
            "sharded": "sharded=True",
            "listed-variables": self._listed_variables(),
            "named-variables": f"{{x.name.split(':')[0]: x for x in {self._listed_variables()}}}",
        }
        arguments = written.get(self.options["saver_call"], "")
        return self.call(make, arguments, max_to_keep=None, save_relative_paths=True)

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        call, save = self.options["saver_call"], f"{self.saver(save_path)}.save"
        step = {"step-variable": "step", "no-step": ""}.get(call, "session.run(step)")
        arguments = repr(prefix), step, self._state_file()
        saving = self.call(save, "session", *arguments, write_meta_graph=call == "meta-graph")
        return f"tf.io.gfile.makedirs({os.path.dirname(prefix) or '.'!r})\n{saving}"

    def latest(self, folder: str) -> str:
        return self.call("tf.train.latest_checkpoint", repr(folder), self._state_file())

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
        chosen = f"[{', '.join(map(self.variable, tables))}]"
        if loader == "warm-start":
            return f"session.run(de.warm_start({checkpoint}, {chosen}))"
        if loader == "warm-start-renamed":
            old_names = {f"renamed_{name}": name for name in tables}
            lines = [
                f"{self.variable(old)} = {self._table(self.table(old), repr(new))}"
                for new, old in old_names.items()
            ]
            return "\n".join(
                [*lines, f"session.run(de.warm_start({checkpoint}, {chosen}, {old_names}))"]
            )
        patterns = [f"{re.escape(name)}$" for name in tables]
        written = {
            "warm-start-by-name": f"session.run(de.warm_start({checkpoint}, {patterns}))",
            "warm-start-hook": f"hook = de.WarmStartHook({checkpoint}, {'|'.join(patterns)!r})\n"
            "hook.begin()\nhook.after_create_session(session, None)",
        }
        return (
            f"for each in {self._all_tables()}:\n"
            "    tf.add_to_collection(de.GraphKeys.DYNAMIC_EMBEDDING_VARIABLES, each)\n"
            f"{self.choose(written, loader)}"
        )

    def export(self, compared: Compared) -> str:
        if compared.role in ("table", "slot"):
            return super().export(compared)
        listed = {"counter": "[step]", "weight": "[head]", "dense-slot": _DENSE_SLOTS}
        return f"enumerate(session.run({self.choose(listed, compared.role)}))"

    def _state_file(self) -> str:
        return "latest_filename='latest'" if self.options["saver_call"] == "own-state-file" else ""

    def _all_tables(self) -> str:
        return f"[{', '.join(self.variable(table['name']) for table in self.tables)}]"

    def _listed_variables(self) -> str:
        policy = "" if self.options["restrict_policy"] == "none" else "x.restrict_policy.status, "
        parts = f"[x, {policy}*x.get_slot_variables(optimizer)]"
        own = f"[y for x in {self._all_tables()} for y in {parts}]"
        return f"[step{', head' * self.has_head}] + {_DENSE_SLOTS} + {own}"

    def _table(self, table: dict[str, Any], name: str) -> str:
        arguments = self.table_arguments(table, "init_size")
        return self.call("de.get_variable", name, *arguments, dim=table["dim"])

    def _loss(self, table: str, keys: str) -> str:
        """Under Horovod, each rank is fed all keys, and takes those that it owns."""
        if self.brief.most_processes > 1:
            keys = f"{keys}[tf.equal({table}.partition_fn({keys}, ranks), hvd.rank())]"
        rows = f"de.embedding_lookup_unique({table}, {keys}, name='lookup')"
        return f"tf.reduce_sum(tf.cast({rows}, 'float32'))"
