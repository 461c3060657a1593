"""How short scripts make TFRA's tables, in Keras and in graphs alike."""

from typing import Any

from shardproof._core.recipe import Recipe

_POLICIES = {"frequency": "FrequencyRestrictPolicy", "timestamp": "TimestampRestrictPolicy"}
TABLE_OPTIONS = ("save_path", "saver", "buffer_size", "restrict_policy")
TABLE_FILES = r"-(keys|values)$|(^|/)checkpoint$"
IMPORT_TFRA = "from tensorflow_recommenders_addons import dynamic_embedding as de"


def creator(options: dict[str, Any], uses_horovod: bool) -> list[str]:
    """Returns the line that says how tables are saved, if any does."""
    if options.get("saver") == "none":
        return []
    place = "hvd.size(), hvd.rank(), " if uses_horovod else ""
    saver = f"de.FileSystemSaver({place}buffer_size={options['buffer_size']})"
    return [f"creator = de.CuckooHashTableCreator(saver={saver})"]


def table_arguments(recipe: Recipe, table: dict[str, Any], uses_horovod: bool) -> list[str]:
    """Returns the arguments that `de.get_variable` and the Keras layers both take."""
    options, dtype = recipe.options, table["dtype"]
    arguments = [f"name={table['name']!r}"]
    arguments += [f"key_dtype=tf.{table['key_dtype']}"] if table["key_dtype"] != "int64" else []
    arguments += [f"value_dtype=tf.{dtype}"] if dtype != "float32" else []
    if "float" not in dtype:
        initial = [{"string": "", "bool": False}.get(dtype, 0)] * table["dim"]
        arguments += [f"initializer=tf.constant({initial}, tf.{dtype})", "trainable=False"]
    elif recipe.brief.compares_training:
        arguments.append("initializer=tf.keras.initializers.Ones()")
    else:
        arguments.append("initializer=tf.random_uniform_initializer(1, 2)")
    arguments.append("devices=['/CPU:0']" + (" * ranks" if not uses_horovod else ""))
    arguments += ["kv_creator=creator"] if options.get("saver") != "none" else []
    if policy := _POLICIES.get(options["restrict_policy"]):
        arguments.append(f"restrict_policy=de.{policy}")
    return arguments
