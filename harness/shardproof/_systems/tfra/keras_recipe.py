"""Short scripts for a Keras model with TFRA's tables, in one process or under Horovod."""

import os
from typing import Any

from shardproof._core.recipe import Brief, Compared, NoRecipe
from shardproof._systems.tf_common.optimizers import KERAS, STEPS_OF_A_SALT
from shardproof._systems.tf_common.recipe import KERAS_2, TensorFlowRecipe
from shardproof._systems.tfra import table_recipe

_CHECKPOINT_PATHS = ("checkpoint", "write", "manager")
_HANDED = {
    "named": "model=model, optimizer=optimizer",
    "root": "model, optimizer=optimizer",
    "compiled": "model",
    "lists": "models=[model], optimizers=[optimizer]",
}
# Old releases have no other family.
_LEGACY = "legacy = getattr(tf.keras.optimizers, 'legacy', tf.keras.optimizers)\n"
_SAVE_OPTIONS = "options=tf.saved_model.SaveOptions(namespace_whitelist=['TFRA'])"


class TfraKerasRecipe(TensorFlowRecipe):
    written_options = (*table_recipe.TABLE_OPTIONS, "api", "keras_optimizer", "handing")
    same_files = table_recipe.TABLE_FILES
    uses_horovod = False

    def __init__(self, brief: Brief) -> None:
        super().__init__(brief)
        if self.options["save_path"] in ("files", "hvd-saver"):
            raise NoRecipe
        self.may_crash = any("string" in (x["key_dtype"], x["dtype"]) for x in self.tables)
        self._is_bare = self.options.get("api") == "variable"
        self._exports = self.options["save_path"] not in _CHECKPOINT_PATHS

    def start_job(self) -> None:
        self._manager: tuple[str, int] | None = None

    def imports(self) -> str:
        horovod = ", horovod.tensorflow as hvd" if self.uses_horovod else ""
        return f"{KERAS_2}\nimport tensorflow as tf{horovod}\n{table_recipe.IMPORT_TFRA}"

    def build(self) -> str:
        lines = ["hvd.init()"] if self.uses_horovod else []
        lines += table_recipe.creator(self.options, self.uses_horovod)
        lines += [*map(self._make_table, self.tables), self._make_model(), self._make_optimizer()]
        if any(part.role == "counter" for part in self.brief.compared):
            lines.append(f"optimizer.iterations.assign({STEPS_OF_A_SALT} * seed)")
        if self._exports or self.options["handing"] == "compiled":
            lines.append("model.compile(optimizer, 'mse')")
        if not self._exports:
            make = "de.train.DECheckpoint" if self.uses_horovod else "tf.train.Checkpoint"
            lines.append(f"checkpoint = {make}({_HANDED[self.options['handing']]})")
        return "\n".join(lines)

    def age(self, steps: int, saves: int) -> str:
        counts_saves = f"checkpoint.save_counter.assign({saves})" if not self._exports else ""
        return f"optimizer.iterations.assign({steps})\n{counts_saves}"

    def build_slots(self) -> str:
        if self.brief.model["optimizer"] == "sgd":
            return ""
        return "optimizer.apply_gradients([(0 * x, x) for x in model.trainable_variables])"

    def insert(self, table: str, keys: list[Any], rows: bytes) -> str:
        if self.brief.most_processes > 1:  # Each rank would have to pick its own keys.
            raise NoRecipe
        values = f"tf.constant({self.rows(table, rows)}, {self.table(table)['dtype']!r})"
        return f"{self.variable(table)}.params.upsert({self._keys(table, repr(keys))}, {values})"

    def train(self, batch: dict[str, str]) -> str:
        if any("float" not in table["dtype"] for table in self.tables):
            raise NoRecipe
        rows = [self._lookup(name, self._keys(name, keys)) for name, keys in batch.items()]
        loss = f"[{', '.join(rows)}]" if rows[1:] else rows[0]
        return f"optimizer.minimize(lambda: {loss}, model.trainable_variables)"

    def remove(self, table: str, keys: list[Any]) -> str:
        return f"{self.variable(table)}.params.remove({self._keys(table, repr(keys))})"

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        if save_path in _CHECKPOINT_PATHS and self._exports:
            raise NoRecipe
        if save_path == "manager":
            return self._save_with_manager(prefix, keep)
        folder = f"{prefix!r}, {_SAVE_OPTIONS}"
        on_chief = "if hvd.rank() == 0:\n    " if self.uses_horovod else ""
        callback = "callback = de.keras.callbacks.DEHvdModelCheckpoint"
        ends_epoch = "callback.set_model(model)\ncallback.on_epoch_end(0, {})"
        written = {
            "checkpoint": f"checkpoint.save({prefix!r})",
            "write": f"checkpoint.write({prefix!r})",
            "save-model": f"de.keras.models.save_model(model, {folder})",
            "callback": f"{callback}({folder})\n{ends_epoch}",
            "weights-callback": f"{callback}({prefix!r}, save_weights_only=True)\n{ends_epoch}",
            "model-save": f"model.save({folder})",
            "plain-model-save": f"{on_chief}model.save({folder})",
            "plain-saved-model": f"{on_chief}tf.saved_model.save(model, {folder})",
        }
        return self.choose(written, save_path)

    def restore(self, checkpoint: str, save_path: str) -> str:
        if save_path not in _CHECKPOINT_PATHS:
            return f"model.load_weights({checkpoint})"
        return f"checkpoint.{'read' if save_path == 'write' else 'restore'}({checkpoint})"

    def serve(self, checkpoint: str, save_path: str, loader: str) -> str:
        written = {
            "saved-model-load": f"tf.saved_model.load({checkpoint})",
            "load-model": f"tf.keras.models.load_model({checkpoint}, compile=False)",
            "load-model-to-train": f"tf.keras.models.load_model({checkpoint})",
        }
        return f"model = {self.choose(written, loader)}"

    def export(self, compared: Compared) -> str:
        if compared[:2] == ("counter", "iterations"):
            return "[('iterations', optimizer.iterations.numpy())]"
        if compared.role not in ("table", "slot"):
            raise NoRecipe
        own = self.variable(compared.name)
        if compared.slot == "restrict-policy":
            params = f"{own}.params.restrict_policy.status"
        elif compared.slot and self.options["keras_optimizer"] == "legacy":
            params = (
                f"optimizer.get_slot({own}{'' if self._is_bare else '.shadow'}, {compared.slot!r})"
            )
            params += ".params"
        elif compared.slot:
            raise NoRecipe
        else:
            params = f"{own}.params"
        return f"zip(*(x.numpy() for x in {params}.export()))"

    def export_served(self, compared: Compared, keys: list[Any]) -> str:
        if compared[:2] == ("counter", "iterations"):
            return "[('iterations', model.optimizer.iterations.numpy())]"
        if compared.role != "table" or self.tables[1:]:
            raise NoRecipe
        return f"zip({keys!r}, model({self._keys(compared.name, repr(keys))}).numpy())"

    def _make_table(self, table: dict[str, Any]) -> str:
        arguments = table_recipe.table_arguments(self, table, self.uses_horovod)
        own = self.variable(table["name"])
        if self._is_bare:
            params = self.call("de.get_variable", *arguments, dim=table["dim"])
            return f"params = {params}\n{own} = de.shadow_ops.ShadowVariable(params, name={own!r})"
        layer = "HvdAllToAllEmbedding" if self.uses_horovod else "Embedding"
        made = self.call(f"de.keras.layers.{layer}", *arguments, embedding_size=table["dim"])
        return f"{own} = {made}"

    def _make_model(self) -> str:
        own = [self.variable(table["name"]) for table in self.tables]
        if not self._exports:
            held = own + [f"{each}.params" for each in own] * self._is_bare
            return f"model = tf.keras.Model()\nmodel.tables = [{', '.join(held)}]"
        if own[1:] or self._is_bare:
            raise NoRecipe
        keys = f"tf.keras.Input((), dtype={self.tables[0]['key_dtype']!r})"
        return f"model = tf.keras.Sequential([{keys}, table])"

    def _make_optimizer(self) -> str:
        name, settings = KERAS[self.brief.model["optimizer"]]
        is_legacy = self.options["keras_optimizer"] == "legacy"
        inner = self.call(f"{'legacy' if is_legacy else 'tf.keras.optimizers'}.{name}", **settings)
        synchronous = "synchronous=True" if self.uses_horovod else ""
        made = self.call("de.DynamicEmbeddingOptimizer", inner, synchronous)
        return f"{_LEGACY if is_legacy else ''}optimizer = {made}"

    def _save_with_manager(self, prefix: str, keep: int) -> str:
        if self._manager == (prefix, keep):
            return "manager.save()"
        self._manager, (folder, name) = (prefix, keep), os.path.split(prefix)
        arguments = f"checkpoint, {folder!r}, {keep}, checkpoint_name={name!r}"
        return f"manager = tf.train.CheckpointManager({arguments})\nmanager.save()"

    def _keys(self, table: str, keys: str) -> str:
        return f"tf.constant({keys}, {self.table(table)['key_dtype']!r})"

    def _lookup(self, table: str, keys: str) -> str:
        own = self.variable(table)
        if self._is_bare:
            return f"de.shadow_ops.embedding_lookup({own}, {keys})"
        return f"{own}({keys})"


class HorovodRecipe(TfraKerasRecipe):
    launcher = "mpirun"
    rank = "hvd.rank()"
    uses_horovod = True
