"""Short scripts for partitioned variables in one process."""

from shardproof._core.recipe import Compared, NoRecipe
from shardproof._systems.tf_common.recipe import KERAS_2, SaverRecipe


class PartitionedRecipe(SaverRecipe):
    written_options = ("save_path", "lookup", "one_rank", "saver")
    same_files = r"(^|/)checkpoint$"

    def imports(self) -> str:
        return f"{KERAS_2}\nimport tensorflow.compat.v1 as tf"

    def build(self) -> str:
        if self.options["save_path"] == "pruning" or self.brief.compares_training:
            raise NoRecipe
        is_whole = self.options["one_rank"] == "unpartitioned"
        parts = "tf.fixed_size_partitioner(ranks)" + (" if ranks > 1 else None" if is_whole else "")
        lines, losses = ["tf.disable_eager_execution()", f"partitioner = {parts}"], []
        for table in self.tables:
            own, shape = self.variable(table["name"]), [table["rows"], table["dim"]]
            arguments = f"{table['name']!r}, {shape}, tf.{table['dtype']}, partitioner=partitioner"
            lookup = f"tf.nn.embedding_lookup({own}, {own}_keys, {self.options['lookup']!r})"
            lines += [
                f"{own} = tf.get_variable({arguments})",
                f"{own}_keys = tf.placeholder({table['key_dtype']!r}, [None])",
                f"{own}_rows = {lookup}",
            ]
            losses.append(f"tf.reduce_sum(tf.cast({own}_rows, 'float32'))")
        return "\n".join([*lines, self.training(" + ".join(losses))])

    def saver(self, save_path: str) -> str:
        is_sharded = self.options["saver"] == "sharded"
        return f"tf.train.Saver(sharded={is_sharded}, save_relative_paths=True)"

    def export(self, compared: Compared) -> str:
        if compared.role != "table":
            raise NoRecipe
        own, rows = self.variable(compared.name), self.table(compared.name)["rows"]
        return f"enumerate(session.run({own}_rows, {{{own}_keys: range({rows})}}))"
