"""Turns a case's options into the settings of a Redis table, for the adapter and for scripts."""

from __future__ import annotations

from typing import Any

_STORE_MODES = {"in-checkpoint": 0, "dump-files": 1, "left-in-redis": 2}
_SETTINGS: dict[str, dict[str, Any]] = {
    "default": {},
    "three-slices": {"storage_slice": 3},
    "hashed-slices": {"storage_slice": 3, "using_hash_storage_slice": True},
    "small-batches": {"keys_sending_size": 4},
}
_STANDALONE = 2


def settings_of(options: dict[str, Any]) -> dict[str, Any]:
    """Returns those that are the same in every job."""
    return {
        **_SETTINGS[options["redis_settings"]],
        "redis_connection_mode": _STANDALONE,
        # The default of a second is too short for a machine with more ranks than cores.
        "redis_connect_timeout": 60_000,
        "redis_socket_timeout": 60_000,
        "table_store_mode": _STORE_MODES[options.get("table_store_mode", "in-checkpoint")],
        "model_tag_import": "v0",
    }
