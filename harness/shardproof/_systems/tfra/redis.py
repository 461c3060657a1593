"""Tables that live in a Redis server, which shardproof has started."""

from __future__ import annotations

import json
import os
import tempfile
from typing import Any

import tensorflow as tf
from tensorflow_recommenders_addons import dynamic_embedding as de

from shardproof._systems.tfra.redis_settings import settings_of

_readers: dict[str, Any] = {}


def table_creator(options: dict[str, Any], salt: int, saver: Any) -> Any:
    settings = {
        **de.RedisTable.default_redis_params,
        **settings_of(options),
        **(_slices_of_job(salt) if options.get("slice_count") == "changing" else {}),
        "redis_host_port": [int(os.environ["SHARDPROOF_REDIS_PORT"])],
        "redis_password": os.environ["SHARDPROOF_REDIS_PASSWORD"],
        "model_lib_abs_dir": os.path.abspath("dumps") + "/",
        "model_tag_runtime": f"v{salt if options.get('model_tags') == 'new-each-job' else 0}",
    }
    return de.RedisTableCreator(_config(settings), saver=saver)


def is_in_redis(params: Any) -> bool:
    return isinstance(params.tables[0], de.RedisTable)


def all_rows(params: Any) -> tuple[tf.Tensor, tf.Tensor]:
    """Through a second client, in the one mode in which `export` gives rows and writes no dump."""
    if params.name not in _readers:
        with open(params.kv_creator.config.redis_config_abs_dir) as file:
            settings = json.load(file)
        settings |= {"table_store_mode": 0, "model_tag_import": settings["model_tag_runtime"]}
        settings["storage_slice_import"] = settings["storage_slice"]  # It must not move any row.
        row = tf.fill([params.dim], tf.zeros([], params.value_dtype))
        name = params.name.replace("/", "_")  # As `de.Variable` names its shards.
        _readers[params.name] = de.RedisTable(
            params.key_dtype, params.value_dtype, row, name, config=_config(settings)
        )
    keys, rows = _readers[params.name].export()
    return keys, rows


def _slices_of_job(salt: int) -> dict[str, int]:
    """Jobs take turns with two and three slices, and each names the count of the one before."""
    return {"storage_slice": 2 + salt % 2, "storage_slice_import": 2 + max(salt - 1, 0) % 2}


def _config(settings: dict[str, Any]) -> Any:
    with tempfile.NamedTemporaryFile("w", suffix=".json", delete=False) as file:
        json.dump(settings, file)
    return de.RedisTableConfig(file.name)
