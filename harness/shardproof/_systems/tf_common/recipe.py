"""What the short scripts of TensorFlow's systems share."""

import os

from shardproof._core.recipe import Recipe
from shardproof._systems.tf_common.optimizers import STEPS_OF_A_SALT, V1

KERAS_2 = "os.environ['TF_USE_LEGACY_KERAS'] = '1' if importlib.util.find_spec('tf_keras') else '0'"


class TensorFlowRecipe(Recipe):
    def latest(self, folder: str) -> str:
        return f"tf.train.latest_checkpoint({folder!r})"


class SaverRecipe(TensorFlowRecipe):
    """A graph, in which `tf` is `tensorflow.compat.v1`, with a session and a Saver."""

    def training(self, loss: str) -> str:
        """All of the graph that follows the tables, and its session."""
        name, settings = V1[self.brief.model["optimizer"]]
        return "\n".join(
            [
                f"step = tf.Variable({STEPS_OF_A_SALT} * seed, trainable=False, dtype='int64')",
                f"optimizer = {self.wrapped(self.call(f'tf.train.{name}', '0.05', **settings))}",
                f"train = optimizer.minimize({loss}, step)",
                "session = tf.Session()",
                "session.run(tf.global_variables_initializer())",
            ]
        )

    def wrapped(self, optimizer: str) -> str:
        return optimizer

    def saver(self, save_path: str) -> str:
        raise NotImplementedError

    def age(self, steps: int, saves: int) -> str:
        return f"step.load({steps}, session)"

    def build_slots(self) -> str:
        return ""

    def train(self, batch: dict[str, str]) -> str:
        feed = ", ".join(f"{self.variable(name)}_keys: {keys}" for name, keys in batch.items())
        return f"session.run(train, {{{feed}}})"

    def save(self, prefix: str, save_path: str, keep: int) -> str:
        step = "" if save_path == "overwrite" else "session.run(step)"
        save = f"{self.saver(save_path)}.save"
        return (
            f"tf.io.gfile.makedirs({os.path.dirname(prefix) or '.'!r})\n"
            f"{self.call(save, 'session', repr(prefix), step, write_meta_graph=False)}"
        )

    def restore(self, checkpoint: str, save_path: str) -> str:
        return f"{self.saver(save_path)}.restore(session, {checkpoint})"
