"""How short scripts make and list TFRA's tables, in Keras and in graphs alike."""

from collections.abc import Callable
from typing import Any

from shardproof._core.recipe import Brief, Compared, NoRecipe
from shardproof._systems.tf_common.recipe import TensorFlowRecipe
from shardproof._systems.tfra.redis_settings import settings_of

_POLICIES = {"frequency": "FrequencyRestrictPolicy", "timestamp": "TimestampRestrictPolicy"}
_BY_HASH = (
    "lambda keys, shards: tf.cast(tf.strings.to_hash_bucket_strong({}, shards, [1, 2]), 'int32')"
)
_SLICES = "storage_slice=2 + seed % 2, storage_slice_import=2 + max(seed - 1, 0) % 2"
_ROWS_IN_REDIS = """\
def rows_of(variables, keys):  # `export` may write a dump, and give no rows.
    found = ({} for each in variables)
    return [(key, row) for x in found for key, row, is_there in zip(keys, *x) if is_there]"""


class TableRecipe(TensorFlowRecipe):
    written_options: tuple[str, ...] = (
        *("save_path", "saver", "buffer_size", "restrict_policy", "partitioner", "capacity"),
        *("store", "files", "table_store_mode", "server_state", "model_tags", "redis_settings"),
        *("slice_count", "slot_names", "saver_arguments"),
    )
    same_files = r"-(keys|values)$|(^|/)checkpoint$"

    def __init__(self, brief: Brief, uses_horovod: bool) -> None:
        super().__init__(brief)
        self.uses_horovod = uses_horovod
        if uses_horovod:
            self.launcher, self.rank = "mpirun", "hvd.rank()"
        self.may_crash = any("string" in (x["key_dtype"], x["dtype"]) for x in self.tables)
        self.trained = [table["name"] for table in self.tables if "float" in table["dtype"]]
        # The script's model has a dense weight only if the finding needs one.
        is_dense = any(part.role in ("weight", "dense-slot") for part in brief.compared)
        self.has_head = is_dense or not self.trained or self.options.get("optimizers") == "two"
        self._is_in_redis = self.options["store"] == "redis"

    def params(self, table: str) -> str:
        """Returns an expression for a table's `de.Variable`."""
        raise NotImplementedError

    def slots(self, table: str, slot: str) -> str:
        """Returns an expression for a list with the `de.Variable` of the slot, if that exists."""
        raise NotImplementedError

    def values(self, tensors: str) -> str:
        """Returns an expression for the arrays of a sequence of tensors."""
        raise NotImplementedError

    def tfra_imports(self) -> list[str]:
        lines = ["import horovod.tensorflow as hvd"] if self.uses_horovod else []
        lines += ["import tensorflow_io"] if self.options.get("files") == "s3" else []
        return [*lines, "from tensorflow_recommenders_addons import dynamic_embedding as de"]

    def set_up(self) -> list[str]:
        """Returns the lines that join the job, and say how tables are held and saved."""
        lines = ["hvd.init()"] if self.uses_horovod else []
        saver = ""
        if self.options.get("saver") != "none" and self.options["save_path"] != "files":
            place = "hvd.size(), hvd.rank(), " if self.uses_horovod else ""
            place += "save_path='tables', " * (self.options["saver_arguments"] == "own-folder")
            saver = f"saver=de.FileSystemSaver({place}buffer_size={self.options['buffer_size']})"
        if not self._is_in_redis:
            return [*lines, f"creator = de.CuckooHashTableCreator({saver})"]
        tag = "f'v{seed}'" if self.options.get("model_tags") == "new-each-job" else "'v0'"
        settings = self.call(
            "dict",
            "de.RedisTable.default_redis_params",
            "redis_host_port=[int(os.environ['SHARDPROOF_REDIS_PORT'])]",
            "redis_password=os.environ['SHARDPROOF_REDIS_PASSWORD']",
            f"model_lib_abs_dir=os.path.abspath('dumps') + '/', model_tag_runtime={tag}",
            _SLICES if self.options.get("slice_count") == "changing" else "",
            **settings_of(self.options),
        )
        if self.brief.compared:
            lookup = "each.lookup(tf.constant(keys, each.key_dtype), return_exists=True)"
            lines.append(_ROWS_IN_REDIS.format(self.values(lookup)))
        return [
            *lines,
            f"Path(config := f'redis{{os.getpid()}}.txt').write_text(json.dumps({settings}))",
            f"creator = {self.call('de.RedisTableCreator', 'de.RedisTableConfig(config)', saver)}",
        ]

    def assign_tables(self, make: Callable[[dict[str, Any], str], str]) -> list[str]:
        """`make` is given a table and an expression for its name. Tables alike share one call."""
        names = [table["name"] for table in self.tables]
        first, *others = (make(table, "name") for table in self.tables)
        if set(others) == {first}:
            return [f"{', '.join(map(self.variable, names))} = ({first} for name in {names})"]
        return [f"{self.variable(x)} = {make(self.table(x), repr(x))}" for x in names]

    def table_arguments(self, table: dict[str, Any], capacity: str) -> list[str]:
        """Returns the arguments that `de.get_variable` and the Keras layers both take."""
        options, dtype = self.options, table["dtype"]
        arguments = [f"key_dtype=tf.{table['key_dtype']}"] if table["key_dtype"] != "int64" else []
        arguments += [f"value_dtype=tf.{dtype}"] if dtype != "float32" else []
        if "float" not in dtype:
            initial = {"string": "", "bool": False}.get(dtype, 0)
            cells = f"tf.constant([{initial!r}] * {table['dim']}, tf.{dtype})"
            arguments += [f"initializer={cells}", "trainable=False"]
        elif self.brief.compares_training:
            arguments.append("initializer=tf.keras.initializers.Ones()")
        else:
            arguments.append("initializer=tf.keras.initializers.RandomUniform(1, 2, os.getpid())")
        arguments.append("devices=['/CPU:0']" + ("" if self.uses_horovod else " * ranks"))
        arguments.append("kv_creator=creator")
        if policy := _POLICIES.get(options["restrict_policy"]):
            arguments.append(f"restrict_policy=de.{policy}")
        if options["slot_names"] == "short":
            arguments.append("short_file_name=True")
        if options["partitioner"] == "own":
            text = "keys" if table["key_dtype"] == "string" else "tf.as_string(keys)"
            arguments.append(f"partitioner={_BY_HASH.format(text)}")
        return [*arguments, f"{capacity}=1"] if options["capacity"] == "one-row" else arguments

    def keys(self, table: str, keys: str) -> str:
        return f"tf.constant({keys}, {self.table(table)['key_dtype']!r})"

    def upsert(self, table: str, keys: list[Any], rows: bytes) -> tuple[str, str]:
        """Returns the lines that prepare planted rows, and the expression that stores them."""
        params, ids = self.params(table), self.keys(table, self.listed(keys))
        values = f"tf.constant({self.rows(table, rows)}, {self.table(table)['dtype']!r})"
        if self.brief.most_processes == 1:
            return "", f"{params}.upsert({ids}, {values})"
        mine = f"mine = tf.equal({params}.partition_fn(keys, ranks), hvd.rank())"
        return f"keys = {ids}\n{mine}\n", f"{params}.upsert(keys[mine], {values}[mine])"

    def export(self, compared: Compared) -> str:
        if self._is_in_redis:
            keys = self.listed(self.brief.keys[compared.name])
            return f"rows_of({self._variables(compared)}, {keys})"
        if compared.role == "table":
            return f"zip(*{self.values(self.params(compared.name) + '.export()')})"
        listed = f"for row in zip(*{self.values('params.export()')})"
        return f"[row for params in {self._variables(compared)} {listed}]"

    def owners(self, compared: Compared) -> str:
        if self._is_in_redis:
            raise NoRecipe("all ranks share the rows in Redis")
        rank = "hvd.rank()" if self.uses_horovod else "number"
        shards = f"for x in {self._variables(compared)} for number, shard in enumerate(x.tables)"
        return (
            f"[(key, np.array({rank})) {shards} for key in [*{self.values('shard.export()')}][0]]"
        )

    def leave(self) -> str:
        if self.options.get("files") != "s3":
            return ""
        shutdown = "hvd.shutdown()\n" if self.uses_horovod else ""
        return f"{shutdown}os._exit(0)  # The client of S3 crashes in a normal exit."

    def _variables(self, compared: Compared) -> str:
        if compared.slot == "restrict-policy":
            return f"[{self.params(compared.name)}.restrict_policy.status]"
        if compared.slot:
            return self.slots(compared.name, compared.slot)
        return f"[{self.params(compared.name)}]"
