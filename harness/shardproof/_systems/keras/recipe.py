"""Short scripts for a Keras 3 model with one table."""

import os

from shardproof._systems.keras.names import checkpoint_name
from shardproof._systems.keras.optimizers import MORE_STATE, OPTIMIZERS
from shardproof.system import Compared, NoRecipe, Recipe

_SHARD_BYTES = {
    "below-a-weight": "max(sizes) - 1",
    "largest-weight": "max(sizes)",
    "half": "max(*sizes, sum(sizes) // 2)",
    "above-model": "2 * sum(sizes)",
}


class KerasRecipe(Recipe):
    written_options = ("save_path", "shard_size", "structure", "untrained_state", "optimizer_state")

    def imports(self) -> str:
        return "import keras"

    def build(self) -> str:
        if self.tables[1:]:
            raise NoRecipe
        table, untrained = self.tables[0], self.options["untrained_state"]
        shape = f"{table['rows']}, {table['dim']}"
        embedding = self.call("keras.layers.Embedding", shape, name="table", dtype=table["dtype"])
        lines = ["keras.utils.set_random_seed(seed)", f"table = {embedding}"]
        ids = "ids"
        if untrained == "vocabulary":
            lines.append("vocabulary = keras.layers.IntegerLookup(num_oov_indices=0)")
            lines.append(f"vocabulary.set_vocabulary(np.roll(range({table['rows']}), seed + 1))")
            ids = "vocabulary(ids)"
        between = {"none": "{}", "vocabulary": "{}"}
        between["random-state"] = "keras.layers.Dropout(0.25, seed=1 + seed, name='dropout')({})"
        tower = f"keras.layers.Dense(1)({self.choose(between, untrained).format('table({})')})"
        lines.append("ids = keras.Input((), dtype='int64')")
        if "nested" in self.options["structure"]:
            inner = "inner := keras.Input((), dtype='int64')"
            output = f"keras.Model({inner}, {tower.format('inner')})({ids})"
        else:
            output = tower.format(ids)
        if "shared" in self.options["structure"]:
            lines.append(f"outputs = [{output} for _ in range(2)]")
            output = "keras.layers.add(outputs)"
        lines.append(f"model = keras.Model(ids, {output})")
        return "\n".join([*lines, f"model.compile({self._optimizer()}, 'mse', jit_compile=False)"])

    def build_slots(self) -> str:
        return "model.optimizer.build(model.trainable_variables)"

    def train(self, batch: dict[str, str]) -> str:
        (keys,) = batch.values()
        return f"model.train_on_batch(np.array({keys}), np.ones_like({keys}, 'float32'))"

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        path = checkpoint_name(prefix, save_path)
        lines = [f"os.makedirs({os.path.dirname(path) or '.'!r}, exist_ok=True)"]
        if save_path == "sharded":
            size = _SHARD_BYTES[self.options["shard_size"]]
            lines += [
                "sizes = [x.numpy().nbytes for x in model.weights + model.optimizer.variables]",
                f"model.save_weights({path!r}, max_shard_size=({size}) / 1024**3)",
            ]
        elif save_path == "weights":
            lines.append(f"model.save_weights({path!r})")
        else:
            zipped = ", zipped=False" if save_path == "folder" else ""
            lines.append(f"model.save({path!r}{zipped})")
        return "\n".join(lines)

    def restore(self, checkpoint: str, save_path: str) -> str:
        if save_path in ("load-model", "folder"):
            return f"model = keras.saving.load_model({checkpoint})"
        return f"model.load_weights({checkpoint})"

    def export(self, compared: Compared) -> str:
        if compared.role in ("slot", "dense-slot", "counter", "hyperparameter"):
            return "enumerate(x.numpy() for x in model.optimizer.variables)"
        if "nested" in self.options["structure"]:
            raise NoRecipe
        if compared.name.startswith("dropout>"):
            return "[(x.name, x.numpy()) for x in model.get_layer('dropout').variables]"
        if compared.role != "table":
            raise NoRecipe
        rows = "model.get_layer('table').embeddings.numpy()"
        if self.options["untrained_state"] == "vocabulary":
            return f"zip(map(int, model.layers[1].get_vocabulary()), {rows})"
        return f"enumerate({rows})"

    def _optimizer(self) -> str:
        name, settings = OPTIMIZERS[self.brief.model["optimizer"]]
        more = MORE_STATE.get(self.options["optimizer_state"], {})
        optimizer = self.call(f"keras.optimizers.{name}", "0.05", **settings, **more)
        if self.options["optimizer_state"] == "loss-scale":
            return f"keras.optimizers.LossScaleOptimizer({optimizer}, 4.0, dynamic_growth_steps=2)"
        return optimizer
