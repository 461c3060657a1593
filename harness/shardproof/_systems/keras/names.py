"""Keras chooses a format by the ending of the path."""

_ENDINGS = {"sharded": ".weights.json", "weights": ".weights.h5", "folder": ""}


def checkpoint_name(prefix: str, save_path: str) -> str:
    return prefix + _ENDINGS.get(save_path, ".keras")
