"""Short scripts for TFRA in graph mode, in one process."""

from shardproof._core.recipe import Compared, NoRecipe
from shardproof._systems.tf_common.recipe import KERAS_2, SaverRecipe
from shardproof._systems.tfra import table_recipe


class GraphRecipe(SaverRecipe):
    written_options = table_recipe.TABLE_OPTIONS
    same_files = table_recipe.TABLE_FILES

    def imports(self) -> str:
        lines = [KERAS_2, "import tensorflow.compat.v1 as tf", table_recipe.IMPORT_TFRA]
        if self.options["save_path"] == "tfra-saver":
            lines.append("from tensorflow.python.training.saver import Saver  # TFRA replaced it.")
        return "\n".join(lines)

    def build(self) -> str:
        lines = ["tf.disable_eager_execution()", *table_recipe.creator(self.options, False)]
        losses = []
        for table in self.tables:
            if table["dtype"] != "float32":
                raise NoRecipe
            own = self.variable(table["name"])
            arguments = table_recipe.table_arguments(self, table, False)
            lines += [
                f"{own} = {self.call('de.get_variable', *arguments, dim=table['dim'])}",
                f"{own}_keys = tf.placeholder({table['key_dtype']!r}, [None])",
            ]
            losses.append(f"tf.reduce_sum(de.embedding_lookup({own}, {own}_keys, name={own!r}))")
        return "\n".join([*lines, self.training(" + ".join(losses))])

    def wrapped(self, optimizer: str) -> str:
        return f"de.DynamicEmbeddingOptimizer({optimizer})"

    def saver(self, save_path: str) -> str:
        make = self.choose({"saver": "tf.train.Saver", "tfra-saver": "Saver"}, save_path)
        return f"{make}(save_relative_paths=True)"

    def load(self, checkpoint: str, save_path: str, loader: str, tables: list[str]) -> str:
        return (
            f"session.run(de.warm_start({checkpoint}, [{', '.join(map(self.variable, tables))}]))"
        )

    def export(self, compared: Compared) -> str:
        if compared.role != "table":
            raise NoRecipe
        return f"zip(*session.run({self.variable(compared.name)}.export()))"
