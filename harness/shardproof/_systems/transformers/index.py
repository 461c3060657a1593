"""Reads the index of a sharded checkpoint, and the names in the files that it lists."""

from __future__ import annotations

import json
from pathlib import Path

import h5py
from safetensors import safe_open
from transformers.modeling_tf_utils import strip_model_name_and_prefix
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, TF2_WEIGHTS_INDEX_NAME

from shardproof._rank.adapter import Index


def read_index(folder: Path, safetensors: bool) -> Index:
    path = folder / (SAFE_WEIGHTS_INDEX_NAME if safetensors else TF2_WEIGHTS_INDEX_NAME)
    if not path.exists():  # The weights fitted in one file.
        return {"listed": [], "held": []}
    # As pairs, so that a name that is given twice stays so.
    pairs = dict(json.loads(path.read_text(), object_pairs_hook=list))["weight_map"]
    files = [file for file in dict.fromkeys(file for _, file in pairs) if (folder / file).exists()]
    return {
        "listed": [[strip_model_name_and_prefix(name), file] for name, file in pairs],
        "held": [[name, file] for file in files for name in _names_in(folder / file, safetensors)],
    }


def _names_in(shard: Path, safetensors: bool) -> list[str]:
    if safetensors:
        with safe_open(shard, "numpy") as file:
            return list(file.keys())
    with h5py.File(shard, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        return [name for name in names if isinstance(file[name], h5py.Dataset)]
