"""Short scripts for a Keras model with TFRA's tables, in one process or under Horovod."""

import os
import textwrap
from typing import Any

from shardproof._core.recipe import Brief, Compared, NoRecipe
from shardproof._systems.tf_common.optimizers import KERAS, STEPS_OF_A_SALT
from shardproof._systems.tf_common.recipe import KERAS_2
from shardproof._systems.tfra.table_recipe import TableRecipe

_CHECKPOINT_PATHS = ("checkpoint", "write", "manager")
# Old releases have no other family.
_LEGACY = "legacy = getattr(tf.keras.optimizers, 'legacy', tf.keras.optimizers)"
_IO_DEVICE = "experimental_io_device='/job:localhost'"
_FOLDER_OF_TABLES = "os.path.dirname(x := {}) + '/TFRADynamicEmbedding' + x[x.rindex('-'):]"
_CALLBACKS = {  # Each has further arguments, and the hook that makes it save.
    "quietly-best": ("monitor='loss', save_best_only=True", "on_epoch_end(0, {'loss': 1.0})"),
    "second-epoch": ("period=2", "on_epoch_end(0), callback.on_epoch_end(1)"),
    "each-epoch": ("", "on_epoch_end(0, {})"),
    "best-only": ("monitor='loss', save_best_only=True", "on_epoch_end(0, {'loss': 1.0})"),
    "each-batch": ("save_freq=1", "on_train_batch_end(0, {})"),
}
_FILE_NAMES = (
    "file_name_list=[f'{sha1(params.name.encode()).hexdigest()}_{x}' for x in range(ranks)]"
)
_SCHEDULE = "tf.keras.optimizers.schedules.PolynomialDecay(0.05, 1000, 0.01)"
_HELD = {  # How a model that is no graph holds its tables.
    "subclassed": "model.tables = [{}]",
    "built-on-first-call": "",
    "scoped": "model.tables = [{}]",
    "containers": "model.parts = {{'sparse': [({},)]}}",
    "shared": "model.tables = [{0}]\nmodel.evaluation = [{0}]",
}
_LAYER = """\
class Lookup(tf.keras.layers.Layer):
    def __init__(self, shadow):
        super().__init__()
        self.shadow, self.params, self.ids = shadow, shadow.params, shadow.ids
    def call(self, keys):
        return de.shadow_ops.embedding_lookup(self.shadow, keys)
"""
_WINDOWS = "for x in optimizer.variables() if isinstance(x, de.TrainableWrapper)"


class TfraKerasRecipe(TableRecipe):
    written_options = (
        *TableRecipe.written_options,
        *("api", "keras_optimizer", "handing", "structure", "training", "learning_rate"),
        *("untrained_state", "optimizers", "io_device", "classes"),
        *("checkpoint_call", "file_call", "export_call", "callback_call"),
    )

    def __init__(self, brief: Brief, uses_horovod: bool) -> None:
        super().__init__(brief, uses_horovod)
        self._is_bare = self.options.get("api") == "variable"
        self._exports = bool(brief.save_paths.difference([*_CHECKPOINT_PATHS, "files"]))
        self._fits = self.options["training"] == "fit"
        is_functional = self.options["structure"] in ("functional", "sequential")
        self._is_graph = is_functional or self._exports or self._fits
        self._io_device = _IO_DEVICE if self.options.get("io_device") == "localhost" else ""
        self._io_options = self._io_device and f"options=tf.train.CheckpointOptions({_IO_DEVICE})"
        self._names_files = self.options.get("file_call") == "named-files"
        self._optimizers = ["optimizer"]
        if self.options.get("optimizers") == "two":
            self._optimizers.append("dense_optimizer")

    def start_job(self) -> None:
        self._manager: tuple[str, int] | None = None
        self._is_built = self._is_graph or self.options["structure"] != "built-on-first-call"

    def imports(self) -> str:
        lines = [KERAS_2, "import tensorflow as tf", *self.tfra_imports()]
        return "\n".join(lines + ["from hashlib import sha1"] * self._names_files)

    def build(self) -> str:
        lines = [*self.set_up(), *self._make_tables(), self._make_model()]
        if self.has_head:
            lines.append("model.head = tf.Variable(1.0 + seed, name='head')")
        if self.options["untrained_state"] == "some":
            lines.append("model.average = tf.Variable(1.0 + seed, trainable=False)")
        lines += [_LEGACY] if self.options["keras_optimizer"] == "legacy" else []
        make = self._make_optimizer()
        make = f"({make} for _ in range(2))" if self._optimizers[1:] else make
        lines.append(f"{', '.join(self._optimizers)} = {make}")
        if any(part.role == "counter" for part in self.brief.compared):
            lines += [f"{x}.iterations.assign({STEPS_OF_A_SALT} * seed)" for x in self._optimizers]
        if self._exports or self._fits or self.options.get("handing") == "compiled":
            lines.append("model.compile(optimizer, 'mse')")
        if "handing" in self.options:
            lines.append(f"checkpoint = {self._make_checkpoint(self._optimizers)}")
        if self.options["save_path"] == "files":
            head = ", head=model.head" if self.has_head else ""
            lines.append(f"checkpoint = tf.train.Checkpoint(steps=optimizer.iterations{head})")
        if "train" in self.brief.methods:
            batch = {name: f"{self.variable(name)}_keys" for name in self.trained}
            step = self._fit(batch) if self._fits else self._step(batch)
            lines += [f"def train({', '.join(batch.values())}):", textwrap.indent(step, "    ")]
        return "\n".join(lines)

    def params(self, table: str) -> str:
        return f"{self.variable(table)}.params"

    def slots(self, table: str, slot: str) -> str:
        shadow = self.variable(table) + ("" if self._is_bare else ".shadow")
        is_it = f"x.ids is {shadow}.ids and x.params.name.endswith({'/' + slot!r})"
        return f"[x.params {_WINDOWS} and {is_it}]"

    def values(self, tensors: str) -> str:
        return f"(x.numpy() for x in {tensors})"

    def age(self, steps: int, saves: int) -> str:
        counts = f"checkpoint.save_counter.assign({saves})" if "handing" in self.options else ""
        return f"optimizer.iterations.assign({steps})\n{counts}"

    def build_slots(self) -> str:
        if self.brief.model["optimizer"] == "sgd":
            return self._first_call()
        steps = (f"{x}.apply_gradients([(0 * x, x) for x in {y}])" for x, y in self._trained_by())
        return self._first_call() + "\n".join(steps)

    def insert(self, table: str, keys: list[Any], rows: bytes) -> str:
        return "".join(self.upsert(table, keys, rows))

    def train(self, batch: dict[str, str]) -> str:
        return self._first_call() + self.call("train", *(batch[name] for name in self.trained))

    def remove(self, table: str, keys: list[Any]) -> str:
        return f"{self.params(table)}.remove({self.keys(table, self.listed(keys))})"

    def barrier(self) -> str:
        return "hvd.allreduce(tf.zeros([]))"

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        if save_path == "manager":
            return self._save_with_manager(prefix, keep)
        if save_path == "files":
            tables = self._each_table("save_to_file_system", repr(f"{prefix}.tables"))
            return f"{tables}\ncheckpoint.write({prefix!r})"
        options = self.call(
            "tf.saved_model.SaveOptions", self._io_device, namespace_whitelist=["TFRA"]
        )
        folder = f"{prefix!r}, options={options}"
        on_chief = "if hvd.rank() == 0:\n    " if self.uses_horovod else ""
        exports = {
            "options": f"save_model(model, {folder})",
            "no-options": f"save_model(model, {prefix!r})",
            "old-name": f"de_hvd_save_model(model, {folder})",
            "no-traces": f"save_model(model, {folder}, save_traces=False)",
        }
        written = {
            "checkpoint": self.call("checkpoint.save", repr(prefix), self._io_options),
            "write": self.call("checkpoint.write", repr(prefix), self._io_options),
            "save-model": f"de.keras.models.{exports[self.options.get('export_call', 'options')]}",
            "callback": self._call_back(folder),
            "weights-callback": self._call_back(
                repr(prefix), "save_weights_only=True", self._io_options
            ),
            "model-save": f"model.save({folder})",
            "plain-model-save": f"{on_chief}model.save({folder})",
            "plain-saved-model": f"{on_chief}tf.saved_model.save(model, {folder})",
        }
        return self.choose(written, save_path)

    def restore(self, checkpoint: str, save_path: str) -> str:
        if save_path == "files":
            return f"checkpoint.read({checkpoint})\n{self._load_files(checkpoint)}"
        if save_path not in _CHECKPOINT_PATHS:
            return self.call("model.load_weights", checkpoint, self._io_options)
        is_other = self.options.get("checkpoint_call") == "other-restore"
        method = "read" if save_path == "write" and not is_other else "restore"
        if is_other and save_path != "write":
            checkpoint = _FOLDER_OF_TABLES.format(checkpoint)
        restore = self.call(f"checkpoint.{method}", checkpoint, self._io_options)
        return f"{restore}\n{self._first_call()}"

    def load(self, checkpoint: str, save_path: str, loader: str, tables: list[str]) -> str:
        if loader == "some-files":
            return self._load_files(checkpoint, f"[{', '.join(map(self.params, tables))}]")
        mode = "de.enable_inference_mode()\n" if loader == "inference-mode" else ""
        return (
            f"{mode}checkpoint = {self._make_checkpoint([])}\n{self.restore(checkpoint, save_path)}"
        )

    def serve(self, checkpoint: str, save_path: str, loader: str) -> str:
        checkpoint += self._io_device and f", options=tf.saved_model.LoadOptions({_IO_DEVICE})"
        written = {
            "saved-model-load": f"tf.saved_model.load({checkpoint})",
            "load-model": f"tf.keras.models.load_model({checkpoint}, compile=False)",
            "load-model-to-train": f"tf.keras.models.load_model({checkpoint})",
        }
        return f"model = {self.choose(written, loader)}"

    def export(self, compared: Compared) -> str:
        if compared.role in ("table", "slot"):
            return super().export(compared)
        optimizer = "dense_optimizer" if compared.name.startswith("dense_") else "optimizer"
        is_slot = "x.dtype.is_floating and not isinstance(x, de.TrainableWrapper)"
        if compared.role == "dense-slot":  # Their names and order depend on what made them.
            return (
                f"[('a slot', x.numpy()) for x in {self._optimizers[-1]}.variables() if {is_slot}]"
            )
        written = {
            "counter": f"{optimizer}.iterations",
            "hyperparameter": f"{optimizer}.learning_rate",
            "weight": "model.average" if "untrained" in compared.name else "model.head",
        }
        return f"[({compared.role!r}, {self.choose(written, compared.role)}.numpy())]"

    def lookup(self, table: str, keys: list[Any]) -> str:
        return f"{self._lookup(table, self.keys(table, self.listed(keys)))}.numpy()"

    def export_served(self, compared: Compared, keys: list[Any]) -> str:
        if compared.role in ("counter", "weight"):
            return self.export(compared).replace("optimizer.", "model.optimizer.")
        listed, names = self.listed(keys), [table["name"] for table in self.tables]
        inputs = [self.keys(name, listed if name == compared.name else "[]") for name in names]
        if not names[1:]:
            return f"zip({listed}, model({inputs[0]}).numpy())"
        return f"zip({listed}, model([{', '.join(inputs)}])[{names.index(compared.name)}].numpy())"

    def _make_tables(self) -> list[str]:
        if self.options["structure"] != "scoped":
            return self.assign_tables(self._table)
        return [
            f"with tf.name_scope('towers/tower{number}'):\n"
            f"    {self.variable(table['name'])} = {self._table(table, repr(table['name']))}"
            for number, table in enumerate(self.tables)
        ]

    def _table(self, table: dict[str, Any], name: str) -> str:
        if self._is_bare:
            arguments = self.table_arguments(table, "init_size")
            params = self.call("de.get_variable", name, *arguments, dim=table["dim"])
            shadow = f"name={name} + '-shadow', trainable={table['name'] in self.trained}"
            return self.call("de.shadow_ops.ShadowVariable", params, shadow)
        layer = "HvdAllToAllEmbedding" if self.uses_horovod else "Embedding"
        arguments = [f"name={name}", *self.table_arguments(table, "init_capacity")]
        return self.call(f"de.keras.layers.{layer}", *arguments, embedding_size=table["dim"])

    def _make_model(self) -> str:
        own, structure = [self.variable(x["name"]) for x in self.tables], self.options["structure"]
        if not self._is_graph:
            return f"model = tf.keras.Model()\n{self.choose(_HELD, structure).format(self._held())}"
        layer = _LAYER if self._is_bare else ""
        own = [f"Lookup({each})" for each in own] if self._is_bare else own
        inputs = [f"tf.keras.Input((), dtype={table['key_dtype']!r})" for table in self.tables]
        if not own[1:]:
            return f"{layer}model = tf.keras.Sequential([{inputs[0]}, {own[0]}])"
        outputs = ", ".join(f"{each}(inputs[{at}])" for at, each in enumerate(own))
        return f"{layer}inputs = [{', '.join(inputs)}]\nmodel = tf.keras.Model(inputs, [{outputs}])"

    def _held(self) -> str:
        own = [self.variable(table["name"]) for table in self.tables]
        return ", ".join([*own, *(f"{each}.params" for each in own if self._is_bare)])

    def _first_call(self) -> str:
        """A model that makes its layers when it is first called holds none of them until then."""
        was_built, self._is_built = self._is_built, True
        return "" if was_built else f"model.tables = [{self._held()}]\n"

    def _step(self, batch: dict[str, str]) -> str:
        rows = [self._lookup(name, self.keys(name, batch[name])) for name in self.trained]
        head = ["model.head ** 2"] if self.has_head else []
        losses = [rows, head] if self._optimizers[1:] else [rows + head]
        form = self.choose(
            {
                "eager": "{}",
                "function": "def step():\n    {}\ntf.function(step, autograph=False)()",
            },
            self.options["training"],
        )
        return "\n".join(
            form.format(f"{optimizer}.minimize(lambda: [{', '.join(loss)}], {variables})")
            for (optimizer, variables), loss in zip(self._trained_by(), losses, strict=True)
            if loss
        )

    def _fit(self, batch: dict[str, str]) -> str:
        if self.has_head or len(self.trained) < len(self.tables):
            raise NoRecipe("with `fit`, the system's recipe writes only tables that train")
        keys = ", ".join(self.keys(name, each) for name, each in batch.items())
        pair = "tuple(keys), tuple(tf.zeros([len(x), 1]) for x in keys)"
        return f"keys = [{keys}]\nmodel.fit(tf.data.Dataset.from_tensors(({pair})), verbose=0)"

    def _make_optimizer(self) -> str:
        name, settings = KERAS[self.brief.model["optimizer"]]
        family = "legacy" if self.options["keras_optimizer"] == "legacy" else "tf.keras.optimizers"
        rate = _SCHEDULE if self.options["learning_rate"] == "schedule" else "0.05"
        if any(part.role == "hyperparameter" for part in self.brief.compared):
            rate += " / (1 + seed)"
        inner = self.call(f"{family}.{name}", rate, **settings)
        synchronous = "synchronous=True" if self.uses_horovod else ""
        return self.call("de.DynamicEmbeddingOptimizer", inner, synchronous)

    def _make_checkpoint(self, optimizers: list[str]) -> str:
        named = [f"{each}={each}" for each in optimizers]
        if optimizers and self.options.get("checkpoint_call") == "with-step":
            named.append("step=optimizer.iterations")
        handed = {
            "named": ["model=model", *named],
            "root": ["model", *named],
            "compiled": ["model"],
            "lists": ["models=[model]", f"optimizers=[{', '.join(optimizers)}]"],
        }
        is_tfras = self.uses_horovod or self.options.get("classes") == "for-horovod"
        make = "de.train.DECheckpoint" if is_tfras else "tf.train.Checkpoint"
        return self.call(make, *handed[self.options["handing"]])

    def _trained_by(self) -> list[tuple[str, str]]:
        """Returns each optimizer, with an expression for its variables."""
        if not self._optimizers[1:]:
            return [("optimizer", "model.trainable_variables")]
        tables = "[x for x in model.trainable_variables if x is not model.head]"
        return [("optimizer", tables), ("dense_optimizer", "[model.head]")]

    def _each_table(self, method: str, folder: str, tables: str = "") -> str:
        own = [self.params(table["name"]) for table in self.tables]
        if self.options["restrict_policy"] != "none":
            own += [f"{each}.restrict_policy.status" for each in own]
        tables = tables or f"[{', '.join(own)}] + [x.params {_WINDOWS}]"
        names = _FILE_NAMES if self._names_files else ""
        call = self.call(f"params.{method}", folder, names, buffer_size=self.options["buffer_size"])
        return f"for params in {tables}:\n    {call}"

    def _load_files(self, checkpoint: str, tables: str = "") -> str:
        method = "load_from_file_system"
        if self.options["file_call"] == "restore-function":
            method += "_with_restore_function"
        return self._each_table(method, f"{checkpoint} + '.tables'", tables)

    def _call_back(self, *arguments: str) -> str:
        further, hook = _CALLBACKS[self.options.get("callback_call", "each-epoch")]
        callback = self.call("de.keras.callbacks.DEHvdModelCheckpoint", *arguments, further)
        return f"callback = {callback}\ncallback.set_model(model)\ncallback.{hook}"

    def _save_with_manager(self, prefix: str, keep: int) -> str:
        save = self.call("manager.save", self._io_options)
        if self._manager == (prefix, keep):
            return save
        self._manager, (folder, name) = (prefix, keep), os.path.split(prefix)
        arguments = f"checkpoint, {folder or '.'!r}, {keep}, checkpoint_name={name!r}"
        return f"manager = tf.train.CheckpointManager({arguments})\n{save}"

    def _lookup(self, table: str, keys: str) -> str:
        own = self.variable(table)
        if self._is_bare:
            return f"de.shadow_ops.embedding_lookup({own}, {keys})"
        return f"{own}({keys})"
