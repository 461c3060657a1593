"""What eager and graph jobs share: where they run, and how tables are made and read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_recommenders_addons import dynamic_embedding as de

from shardproof._state.strings import unpack_strings
from shardproof._systems.tfra import redis

_POLICIES = {"frequency": de.FrequencyRestrictPolicy, "timestamp": de.TimestampRestrictPolicy}


@dataclass(frozen=True)
class JobLayout:
    """Either one process of several, under Horovod, or the only one, with several devices."""

    hvd: Any = None
    rank: int = 0
    size: int = 1
    devices: int = 1


def table_arguments(
    table: dict[str, Any], options: dict[str, Any], place: JobLayout, salt: int
) -> dict[str, Any]:
    """Returns the arguments that `de.get_variable` and the Keras layers both take."""
    saver = None
    if options.get("saver", "file-system") == "file-system" and options["save_path"] != "files":
        saver = _file_system_saver(options, place)
    trains = "float" in table["dtype"]
    initial = {"string": f"initial {salt}", "bool": salt % 2 == 1}.get(table["dtype"], salt + 2)
    if trains:
        initializer = tf.keras.initializers.Constant(salt + 2.0)
    else:
        initializer = tf.constant([initial] * table["dim"], table["dtype"])
    arguments = {
        "name": table["name"],
        "key_dtype": tf.as_dtype(table["key_dtype"]),
        "value_dtype": tf.as_dtype(table["dtype"]),
        "initializer": initializer,
        "devices": ["/CPU:0"] * place.devices,
        "trainable": trains,
        "kv_creator": redis.table_creator(options, salt, saver)
        if options["store"] == "redis"
        else de.CuckooHashTableCreator(saver=saver),
        "restrict_policy": _POLICIES.get(options["restrict_policy"]),
    }
    if options["partitioner"] == "own":
        arguments["partitioner"] = _partition_by_hash
    if options["capacity"] == "one-row":
        is_layer = "structure" in options and options.get("api") != "variable"
        arguments["init_capacity" if is_layer else "init_size"] = 1
    if options["slot_names"] == "short":
        arguments["short_file_name"] = True
    return arguments


def _file_system_saver(options: dict[str, Any], place: JobLayout) -> Any:
    given = options["saver_arguments"]
    ranks = () if given == "no-ranks" else (place.size, place.rank)
    folder = "tables" if given == "own-folder" else None
    return de.FileSystemSaver(*ranks, save_path=folder, buffer_size=options["buffer_size"])


def _partition_by_hash(keys: Any, shard_num: int) -> Any:
    text = keys if keys.dtype == tf.string else tf.strings.as_string(keys)
    return tf.cast(tf.strings.to_hash_bucket_strong(text, shard_num, [1, 2]), tf.int32)


def io_device(options: dict[str, Any]) -> str | None:
    return "/job:localhost" if options.get("io_device") == "localhost" else None


def key_array(keys: list[Any], params: Any) -> Any:
    if params.key_dtype == tf.string:
        return np.array([key.encode() for key in keys], object)
    return np.array(keys, params.key_dtype.as_numpy_dtype)


def row_array(rows: bytes, params: Any) -> Any:
    if params.value_dtype == tf.string:
        return np.array(unpack_strings(rows), object).reshape(-1, params.dim)
    return np.frombuffer(rows, params.value_dtype.as_numpy_dtype).reshape(-1, params.dim)


def own_tables(params: Any) -> dict[str | None, Any]:
    """A table, and its restrict policy's table, by slot name."""
    policy = params.restrict_policy
    return {None: params, "restrict-policy": policy.status} if policy else {None: params}


def slot_name(slot_params: Any) -> str:
    return str(slot_params.name.rpartition("/")[2])


def exported(params: Any, place: JobLayout) -> list[tuple[Any, Any]]:
    """Each device's keys and rows, as tensors. It serves eager and graph jobs alike."""
    if not redis.is_in_redis(params):
        return [shard.export() for shard in params.tables]
    keys, rows = redis.all_rows(params)
    # Every shard sees every row, so a row is listed where its key is sent.
    owners = params.partition_fn(keys, max(place.size, place.devices))
    masks = (tf.equal(owners, place.rank + device) for device in range(place.devices))
    return [(tf.boolean_mask(keys, mask), tf.boolean_mask(rows, mask)) for mask in masks]
