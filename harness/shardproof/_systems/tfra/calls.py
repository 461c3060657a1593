"""The other arguments with which a job can call the same save path. Each is seldom drawn."""

from shardproof._core.capabilities import Choices, Exclusion, Loader, Option

# In these suites, a save must leave the earlier ones as they are, or as a known bug leaves them.
_SEVERAL_SAVES = ("chain", "history", "damage", "interruption")
_LISTED = {"saver_call": ("listed-variables",), "saver": ("none",), "store": ("memory",)}


def _seldom(usual: str, *others: str, when: Choices) -> Option:
    """The usual value is drawn in two cases of three."""
    return Option({usual: 2 * len(others), **dict.fromkeys(others, 1)}, when)


def _of_both(keras_paths: tuple[str, ...], graph_paths: tuple[str, ...]) -> dict[str, Option]:
    return {
        "slot_names": Option({"full": 7, "short": 1}),
        "io_device": Option({"default": 7, "localhost": 1}, {"save_path": keras_paths}),
        "checkpoint_call": _seldom(
            "usual", "with-step", "other-restore", when={"handing": ("named", "root")}
        ),
        "saver_call": _seldom(
            *("step-number", "step-variable", "padded-step", "no-step"),
            *("meta-graph", "sharded", "listed-variables", "named-variables", "own-state-file"),
            when={"save_path": graph_paths},
        ),
    }


def of_one_process(keras_paths: tuple[str, ...], graph_paths: tuple[str, ...]) -> dict[str, Option]:
    return {
        "classes": Option(
            {"usual": 4, "for-horovod": 1}, {"save_path": ("checkpoint", "tfra-saver")}
        ),
        **_of_both(keras_paths, graph_paths),
        "saver_arguments": Option(
            {"ranks": 6, "no-ranks": 1, "own-folder": 1}, {"saver": ("file-system",)}
        ),
        "file_call": Option(
            {"restore-function": 10, "same-shards": 1, "named-files": 1}, {"save_path": ("files",)}
        ),
        "export_call": _seldom("options", "no-options", when={"save_path": ("save-model",)}),
    }


def of_horovod(keras_paths: tuple[str, ...], graph_paths: tuple[str, ...]) -> dict[str, Option]:
    return {
        **_of_both(keras_paths, graph_paths),
        "saver_arguments": Option({"ranks": 7, "own-folder": 1}, {"saver": ("file-system", None)}),
        # The last two would leave a server without signatures or layers, and none loads these.
        "export_call": _seldom(
            "options", "no-options", "old-name", "no-traces", when={"save_path": ("save-model",)}
        ),
        "callback_call": _seldom(
            *("each-epoch", "best-only", "quietly-best", "each-batch", "second-epoch"),
            when={"save_path": ("callback",)},
        ),
    }


WARM_STARTS = dict.fromkeys(
    ("warm-start-by-name", "warm-start-renamed", "warm-start-hook"), Loader("warm-start", _LISTED)
)

# `load_from_file_system` reads each shard from that shard's file, and does not claim to reshard.
RANK_LIMITS: tuple[tuple[Choices, int], ...] = (({"file_call": ("same-shards", "named-files")}, 1),)

# With short names, the slot "m" of the table "a" is the table "a/m", with no save at all.
NAME_RULE = ({"slot_names": ("short",)}, "[^/]+")

_EXCLUSIONS = (
    Exclusion(
        {"saver_arguments": ("own-folder",), "suite": _SEVERAL_SAVES},
        "with a save_path, all checkpoints share one copy of the tables by design",
    ),
    Exclusion(
        {"saver_call": ("own-state-file",), "suite": _SEVERAL_SAVES},
        "these suites find the record of the latest checkpoint by its usual name",
    ),
    Exclusion(
        {"checkpoint_call": ("other-restore",), "suite": _SEVERAL_SAVES},
        "a folder of tables stands for one checkpoint only if no other has its number",
    ),
    Exclusion(
        {"checkpoint_call": ("other-restore",), "classes": ("usual",)},
        "only DECheckpoint knows the folder of a checkpoint's tables",
    ),
    Exclusion(
        {"saver_call": ("no-step",), "suite": _SEVERAL_SAVES},
        "these suites expect a Saver to number its checkpoints",
    ),
)


def exclusions(options: dict[str, Option]) -> list[Exclusion]:
    """Older releases lack some of these calls, and the ledger has no record of the others there."""
    seldom = {name: tuple(option.weights)[1:] for name, option in options.items()}
    reason = "other values of {}, which have been tested only on 0.8"
    untested = (Exclusion({k: v}, reason.format(k), ("0.6", "0.7")) for k, v in seldom.items())
    return [*_EXCLUSIONS, *untested]
