"""The advice on saving safely in docs/frameworks, as changes to drawn cases."""

import re
from pathlib import Path

from reproductions import edits
from reproductions.edits import every, loader, optimizer, option, same_ranks, tables, where
from shardproof._core.registry import all_systems
from shardproof._systems.tfra import calls

PAGES = sorted((Path(__file__).parents[2] / "docs" / "frameworks").glob("*.md"))
SHIPPED = [system for system in all_systems().values() if system.adapter.startswith("shardproof.")]
SAVERS = ["saver", "tfra-saver", "hvd-saver"]
WITH_STATE = where(optimizer("momentum"), optimizer=["sgd"])
SLOTS_FIRST = every("restore", slots="before")
NO_LOAD_WEIGHTS = loader("load-model-uncompiled", "without-optimizer", "skip-layers")
NO_WARM_START = loader(None, "warm-start", *calls.WARM_STARTS)
NO_STANDALONE_LOAD = loader("session", "saved-model-load", "load-model")


def without_strings(case):
    """Rows of another type would need other steps, so the tables go without a FileSystemSaver."""
    if any("string" in (x["dtype"], x["key_dtype"]) for x in case["model"]["tables"]):
        option("save_path", "checkpoint", "files")(case)
        case["model"]["options"]["saver"] = "none"


def small_save_numbers(case):
    if "age" in case:
        case["age"]["saves"] %= 2**30


def folder_per_job_or_save(case):
    """Only some save paths number their checkpoints."""
    paths = {each.get("save_path", case["model"]["options"]["save_path"]) for each in case["steps"]}
    is_numbered = paths <= {"checkpoint", "manager", "hvd-saver"}
    (edits.folder_per_job if is_numbered else edits.folder_per_save)(case)


def no_planted_rows(case):
    """Only those have NaNs of unusual bits."""
    case["steps"] = [step for step in case["steps"] if step["do"] != "plant"]


# By the entries that a piece of advice links to. They are applied in this order.
FOLLOWING = {
    "elasticdl-drops-optimizer-state": [optimizer("sgd")],
    "elasticdl-latest-is-highest": [edits.restore_in_new_jobs, edits.folder_per_job],
    "elasticdl-prunes-only-its-own": [edits.folder_per_job],
    "elasticdl-validity-counts-files": [edits.folder_per_job],
    "keras-folder-cannot-be-saved-over": [option("save_path", "load-model", "folder")],
    "keras-folder-loses-vocabulary": [option("save_path", "load-model", "folder")],
    "keras-load-weights-skips-vocabulary": [
        where(option("save_path", "load-model"), untrained_state=["vocabulary"]),
        where(NO_LOAD_WEIGHTS, untrained_state=["vocabulary"]),
    ],
    "keras-shared-layer-cannot-load": [
        where(option("structure", "shared", "shared-and-nested"), save_path=["load-model"])
    ],
    "keras-loss-scale-loses-nadam-product": [
        where(option("optimizer_state", "usual", "loss-scale"), optimizer=["nadam"])
    ],
    "keras-random-state-is-not-saved": [option("untrained_state", "none", "random-state")],
    "keras-unbuilt-optimizer-is-skipped": [SLOTS_FIRST],
    "keras-weight-above-shard-size": [option("shard_size", "largest-weight", "below-a-weight")],
    "orbax-nested-names-cannot-load": [where(edits.plain_names, store=["folders"])],
    "orbax-large-step-cannot-save": [small_save_numbers],
    "orbax-manager-skips-earlier-steps": [edits.restore_in_new_jobs, edits.folder_per_job],
    "orbax-narrows-silently": [option("restored_dtype", "same")],
    "tf-float16-cannot-reshard": [tables("dtype", "float32", "float16")],
    "tf-letter-case-renames-variable": [edits.plain_names],
    "tf-mod-lookup-cannot-reshard": [option("lookup", "div")],
    "tf-overwrite-breaks-deferred-counter": [folder_per_job_or_save],
    "tf-ps-late-legacy-slots-lost": [SLOTS_FIRST],
    "tf-ps-late-new-slots-lost": [SLOTS_FIRST],
    "tfra-weights-callback-loses-ranks": [option("save_path", "callback", "weights-callback")],
    "tfra-plain-model-save-loses-ranks": [option("save_path", "save-model", "plain-model-save")],
    "tfra-plain-saved-model-loses-ranks": [option("save_path", "save-model", "plain-saved-model")],
    "tfra-public-saver-skips-tables": [option("save_path", "tfra-saver", "saver")],
    "tfra-s3-saver-loses-tables": [where(option("files", "disk"), save_path=SAVERS)],
    "tfra-long-string-keys": [without_strings],
    "tfra-strings-cannot-reshard": [without_strings],
    "tfra-no-saver-cannot-reshard": [where(same_ranks, saver=["none"])],
    "tfra-saver-cannot-reshard": [where(same_ranks, save_path=SAVERS)],
    "tfra-warm-start-cannot-load": [NO_WARM_START],
    "tfra-warm-start-garbles-names": [NO_WARM_START],
    "tfra-listed-table-cannot-save": [
        where(option("saver_call", "step-number", "listed-variables"), optimizer=["ftrl"])
    ],
    "tfra-named-table-cannot-save": [option("saver_call", "step-number", "named-variables")],
    "tfra-export-ignores-save-path": [option("saver_arguments", "ranks")],
    "tfra-callback-ignores-save-path": [option("saver_arguments", "ranks")],
    "tf-keras-load-model-resets-optimizer": [loader(None, "load-model-to-train")],
    "tfra-exported-model-serves-initial-rows": [where(NO_STANDALONE_LOAD, saver=["file-system"])],
    "tfra-brackets-in-name": [edits.plain_names],
    "tfra-names-share-files": [edits.plain_names],
    "tfra-long-name-cannot-save": [edits.plain_names],
    "tfra-small-buffer-cannot-reshard": [option("buffer_size", 16, *range(16))],
    "tfra-nested-optimizer-loses-slots": [option("handing", "named", "compiled", "lists")],
    "tfra-restrict-policy-loses-ranks": [option("restrict_policy", "none")],
    "tfra-rollback-keeps-rows": [edits.restore_in_new_jobs],
    "tfra-stale-shards": [folder_per_job_or_save],
    "tfra-prefixes-share-tables": [folder_per_job_or_save],
    "tfra-hyphen-stops-pruning": [edits.no_hyphens],
    "tfra-numbered-saves-share-tables": [edits.folder_per_save],
    "tfra-s3-empty-shard-keeps-old-rows": [where(edits.folder_per_save, files=["s3"])],
    **dict.fromkeys(
        [
            *("tfra-redis-long-name-is-not-dumped", "tfra-redis-new-tag-loses-rows"),
            *("tfra-redis-parallel-dumps-lose-a-table", "tfra-redis-restore-destroys-dump"),
            *("tfra-redis-saves-share-dump", "tfra-redis-dump-is-not-checked"),
        ],
        (option("table_store_mode", "in-checkpoint"),),
    ),
    "tfra-redis-late-slots-undo-a-step": [where(SLOTS_FIRST, store=["redis"])],
    "tfra-redis-ranks-overrun-export": [option("saver", "file-system")],
    "tfra-redis-new-slices-corrupt-rows": [option("server_state", "emptied")],
    "tfra-redis-restore-keeps-rows": [option("server_state", "emptied")],
    "torch-broadcast-skips-model": [option("full_loading", "from-rank-0", "from-rank-0-at-once")],
    "torch-fresh-template-loses-slots": [option("state", "get-state-dict", "plain")],
    "torch-pending-gradients-lose-slots": [option("restored_after", "nothing")],
    "torch-full-state-after-evaluation": [
        where(option("saved_after", "zero-grad", "evaluation"), save_path=["full"]),
        where(edits.restore_in_new_jobs, save_path=["full"]),
    ],
    "torch-frozen-weight-loses-slots": [
        where(option("extras", "none", "frozen", "frozen-left-out"), optimizer=["adagrad"])
    ],
    "torch-idle-table-cannot-load": [option("idle_tables", "zero-gradient")],
    "torch-nadam-product-is-rounded": [where(tables("dtype", "float32"), optimizer=["nadam"])],
    "torch-partial-load-destroys-extra-state": [
        where(loader(None, "some-tables"), extras=["extra-state"], save_path=["full"])
    ],
    "torch-per-rank-save-cannot-reshard": [option("planning", "default", "per-rank")],
    "torch-safetensors-format-cannot-load": [option("writer", "default", "safetensors")],
    "torch-broadcasting-reader-mixes-dtypes": [option("restored_dtype", "same")],
    "torch-empty-sharded-tensor-cannot-load": [option("tensors", "dtensor")],
    "torch-shared-module-cannot-load": [option("structure", "tied", "shared")],
    "torch-empty-group-cannot-unflatten": [option("optimizers", "two-groups", "empty-group")],
    "torch-submodules-trip-on-frozen-weight": [loader("some-tables", "submodules", "each-module")],
    "torch-stateless-optimizer-cannot-load-whole": [WITH_STATE],
    "torch-two-stateless-optimizers-cannot-load": [WITH_STATE],
    "torch-saving-rewrites-nans": [no_planted_rows],
    "torchrec-narrows-silently": [option("restored_dtype", "same")],
    "torchrec-async-by-id-cannot-save": [option("save_path", "async-save", "async-by-id")],
    "torchrec-uneven-columns-cannot-load": [
        option("plan", "column-wise", "uneven-columns"),
        option("restored_plan", "column-wise", "uneven-columns"),
    ],
    "torchrec-data-parallel-state-differs": [
        option("restored_plan", "same", "data-parallel"),
        where(option("restored_plan", "same"), plan=["data-parallel"]),
    ],
    "torchrec-rowwise-state-cannot-reshard": [
        where(same_ranks, optimizer=["rowwise-adagrad"]),
        where(option("restored_plan", "same"), optimizer=["rowwise-adagrad"]),
    ],
    **dict.fromkeys(
        [
            *("torchrec-zch-cannot-split-shards", "torchrec-zch-ids-change-rank"),
            "torchrec-zch-overflow-row-moves",
        ],
        (where(same_ranks, collision=["zch"]),),
    ),
    "torchrec-zch-history-size-is-lost": [option("batch_size", "steady")],
    "torchrec-zch-loses-pending-ids": [option("eviction", "each-step")],
    "transformers-old-format-wins": [edits.folder_per_save],
    "transformers-prefix-loses-shared-weights": [option("loaded_as", "same", "renamed")],
    "transformers-prefixed-model-cannot-resave": [option("loaded_as", "same", "renamed")],
}


def _section(page, heading):
    return page.read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]


def _linked_entries(text):
    return set(re.findall(r"findings\.md#([\w.-]+)", text))


def entries_of_failures():
    """No choice of arguments avoids these, so no search can follow the advice on them."""
    return _linked_entries("".join(_section(page, "After a failure") for page in PAGES))


def entries_advised_on(system):
    """A page with two systems has a heading for each, below the advice for both."""
    sections = (_section(page, "Saving safely") for page in PAGES)
    (section,) = (each for each in sections if f"`{system}`" in each)
    shared, *others = section.split("\n### ")
    own = (each for each in others if each.startswith(f"With `{system}`"))
    return _linked_entries("".join([shared, *own]))


def advice_for(system):
    linked = entries_advised_on(system)
    return {name: each for name, each in FOLLOWING.items() if name in linked}
