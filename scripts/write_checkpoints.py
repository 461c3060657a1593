"""Rewrites fixtures/checkpoints/ with the real releases. Run it with .venv/bin/python."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from shardproof._cases.case import Case
from shardproof._config.settings import make_settings
from shardproof._play.history import PlayHistory
from shardproof._play.player import Player
from shardproof._search.testbed import open_testbed

FOLDER = Path(__file__).parents[1] / "fixtures" / "checkpoints"
KEYS = [*range(8), -7, 2**40]


def save(ranks: int, keys: list[Any] = KEYS, **choices: Any) -> dict[str, Any]:
    """One job plants rows, takes a step on the key 9, and saves."""
    table = {"name": "user", "dim": 2, **choices.pop("table", {})}
    trained = ["9"] if table.get("key_dtype") == "string" else [9]
    steps = [
        {"do": "start", "ranks": ranks},
        {"do": "train", "keys": {"user": keys}} if "rows" in table else None,
        {"do": "plant", "keys": {"user": keys}} if "rows" not in table else None,
        {"do": "train", "keys": {"user": trained}},
        {"do": "save", "to": "saved/ckpt"},
    ]
    model = {"tables": [table], "optimizer": choices.pop("optimizer", "adam"), "options": choices}
    return {"suite": "save-is-harmless", "model": model, "steps": list(filter(None, steps))}


def tiny_gpt2(save_path: str) -> dict[str, Any]:
    return save(1, [1, 2], table={"rows": 12}, optimizer="sgd", save_path=save_path)


CHECKPOINTS = {
    ("tfra-horovod", "tfra-0.8"): {
        "0.8-2-ranks": save(2),
        "0.8-3-ranks": save(3),
        "0.8-restrict-policy": save(2, keras_optimizer="new", restrict_policy="frequency"),
        "0.8-graph": save(2, save_path="hvd-saver"),
        "0.8-int32-keys": save(2, [-3, 2, 4, 6], table={"key_dtype": "int32"}),
    },
    ("tfra-horovod", "tfra-0.7"): {"0.7-3-ranks": save(3)},
    ("tfra", "tfra-0.8"): {
        "0.8-short-strings": save(2, ["a", "user 1", "x" * 22], table={"key_dtype": "string"}),
        "0.8-long-string": save(1, ["x" * 23], table={"key_dtype": "string"}),
    },
    ("tfra", "tfra-0.6"): {
        "0.6-2-devices": save(2),
    },
    ("transformers", "transformers-4.54"): {
        name: tiny_gpt2(name) for name in ("safetensors", "h5", "whole-safetensors", "whole-h5")
    },
}


def main() -> None:
    for name in (name for cases in CHECKPOINTS.values() for name in cases):
        shutil.rmtree(FOLDER / name, ignore_errors=True)
    for (system, environment), cases in CHECKPOINTS.items():
        with tempfile.TemporaryDirectory() as scratch:
            settings = make_settings({"system": system, "env": environment, "out": scratch})
            with open_testbed(settings) as testbed:
                for name, fields in cases.items():
                    case = Case.model_validate({"system": system, **fields})
                    workdir = Path(scratch, name)
                    Player(case, testbed.capabilities, workdir, PlayHistory()).play(
                        testbed.launchers, plain=False
                    )
                    saved = workdir / "saved"
                    shutil.copytree(
                        saved / "ckpt" if (saved / "ckpt").is_dir() else saved, FOLDER / name
                    )


if __name__ == "__main__":
    main()
