"""The first way that each bug's workaround names does avoid the bug."""

import pytest

from checkouts import write
from reproductions import edits
from reproductions.edits import edited, every, loader, optimizer, option, tables
from shardproof._core.registry import all_environments, all_systems
from shardproof._core.shipped import LEDGER_FOLDER
from shardproof._ledger.ledger import load_ledger
from shardproof._processes.environments import interpreter
from support import ON_LOOPBACK, Shell

BUGS = {x.id: x for x in load_ledger([LEDGER_FOLDER]) if x.case and x.category == "bug"}

IN_A_LATER_RELEASE = [
    *("tfra-export-needs-horovod", "tfra-own-saver-skips-tables", "tfra-slashes-hide-files"),
    *("tfra-reshard-batches-mismatch", "tfra-restrict-policy-not-saved"),
    "tfra-rows-repeat-first-column",
]
IN_THE_CASE = {
    "elasticdl-prunes-too-early": [every("save", keep=2)],
    "keras-folder-cannot-be-saved-over": [option("save_path", "load-model")],
    "keras-folder-loses-vocabulary": [lambda case: case.update(spelling="absolute")],
    "keras-loss-scale-loses-nadam-product": [optimizer("adam")],
    "keras-shared-layer-cannot-load": [option("save_path", "archive")],
    "orbax-nested-names-cannot-load": [edits.plain_names],
    "tf-float16-cannot-reshard": [edits.same_ranks],
    "tf-keras-load-model-resets-optimizer": [loader(None, "load-model-to-train")],
    "tf-ps-late-legacy-slots-lost": [every("restore", slots="before")],
    "tf-ps-late-new-slots-lost": [every("restore", slots="before")],
    "tf-ps-new-slots-cannot-reshard": [edits.same_ranks],
    "tfra-bare-variable-loses-slots": [option("api", "layer")],
    "tfra-brackets-in-name": [edits.plain_names],
    "tfra-builds-partition-differently": [option("partitioner", "own")],
    "tfra-callback-ignores-save-path": [option("saver_arguments", "ranks")],
    "tfra-export-ignores-save-path": [option("saver_arguments", "ranks")],
    "tfra-exported-model-serves-initial-rows": [option("saver", "none")],
    "tfra-hyphen-stops-pruning": [edits.no_hyphens],
    "tfra-listed-table-cannot-save": [option("saver_call", "step-number")],
    "tfra-long-string-keys": [option("saver", "none")],
    "tfra-named-table-cannot-save": [option("saver_call", "listed-variables")],
    "tfra-names-share-files": [edits.plain_names],
    "tfra-nested-optimizer-loses-slots": [option("handing", "named")],
    "tfra-numbered-saves-share-tables": [edits.folder_per_save],
    "tfra-prefixes-share-tables": [edits.folder_per_job],
    "tfra-public-saver-skips-tables": [option("save_path", "tfra-saver")],
    "tfra-redis-late-slots-undo-a-step": [every("restore", slots="before")],
    "tfra-redis-long-name-is-not-dumped": [edits.plain_names],
    "tfra-redis-new-slices-corrupt-rows": [option("slice_count", "same")],
    "tfra-redis-new-tag-loses-rows": [option("model_tags", "same")],
    "tfra-redis-parallel-dumps-lose-a-table": [option("table_store_mode", "in-checkpoint")],
    "tfra-redis-ranks-overrun-export": [option("saver", "file-system")],
    "tfra-redis-restore-destroys-dump": [option("model_tags", "new-each-job")],
    "tfra-s3-empty-shard-keeps-old-rows": [edits.folder_per_save],
    "tfra-saver-cannot-reshard": [option("save_path", "files")],
    "tfra-small-buffer-cannot-reshard": [option("buffer_size", 16)],
    "tfra-stale-shards": [edits.folder_per_save],
    "tfra-strings-cannot-reshard": [edits.same_ranks],
    "tfra-warm-start-cannot-load": [
        *(option("save_path", "files"), loader("some-files", "warm-start"))
    ],
    "tfra-warm-start-garbles-names": [edits.plain_names],
    "tfra-weights-callback-loses-ranks": [option("save_path", "checkpoint")],
    "torch-broadcast-skips-model": [option("full_loading", "from-rank-0")],
    "torch-broadcasting-reader-mixes-dtypes": [option("restored_dtype", "same")],
    "torch-empty-sharded-tensor-cannot-load": [option("tensors", "dtensor")],
    "torch-empty-group-cannot-unflatten": [option("optimizers", "two-groups")],
    "torch-frozen-weight-loses-slots": [option("state", "plain")],
    "torch-nadam-product-is-rounded": [tables("dtype", "float32")],
    "torch-shared-module-cannot-load": [option("structure", "tied")],
    "torch-submodules-trip-on-frozen-weight": [loader("some-tables", "submodules")],
    "torch-stateless-optimizer-cannot-load-whole": [loader("without-optimizer", None)],
    "torchrec-async-by-id-cannot-save": [option("save_path", "async-save")],
    "torchrec-uneven-columns-cannot-load": [tables("dim", 16)],
    "torchrec-zch-ids-change-rank": [tables("rows", 12)],  # input_hash_size is twice that.
    "transformers-old-format-wins": [edits.folder_per_save],
}
# No case can make these calls. Each pair is text of the entry's script, and what replaces it.
STATUS = "table.params.restrict_policy.status"
# The script of an interrupted save has fixed files, so the call itself is wrapped, in an overlay.
AROUND_A_CALL = {
    "tfra-save-returns-early": (
        "tensorflow_recommenders_addons/dynamic_embedding/python/train/checkpoint.py",
        "\nDECheckpoint.save = lambda self, prefix: [TFCheckpoint.save(self, prefix), "
        "self._hvd.allreduce(constant_op.constant(0.0))][0]\n",
    )
}
IN_THE_SCRIPT = {
    "tfra-restrict-policy-loses-ranks": [
        ("checkpoint.save(", f"{STATUS}.save_to_file_system('policy'); checkpoint.save("),
        (
            "record('actual.txt'",
            f"{STATUS}.load_from_file_system_with_restore_function('policy'); record('actual.txt'",
        ),
    ],
    "tfra-s3-saver-loses-tables": [("session.run(step), write", "None, write")],
    "torch-full-state-after-evaluation": [
        ("state = torch.load(", "table.reshard(); state = torch.load(")
    ],
    "torch-idle-table-cannot-load": [
        (
            "if number == 1:",
            "states.get_state_dict(model, optimizers)\n    if number == 1:",
        )
    ],
    "torch-partial-load-destroys-extra-state": [
        ("{k: v for", "{'1._extra_state': statistics.state} | {k: v for")
    ],
    "torch-two-stateless-optimizers-cannot-load": [
        (
            "states.get_state_dict(model, optimizers)",
            "(states.get_model_state_dict(model), "
            "{str(n): states.get_optimizer_state_dict(model, x) "
            "for n, x in enumerate(optimizers)})",
        ),
        (
            "states.set_state_dict(model, optimizers, ",
            "for n, x in enumerate(optimizers): "
            "states.set_optimizer_state_dict(model, x, state['optimizer'][str(n)])\n"
            "            states.set_state_dict(model, [], ",
        ),
    ],
}


def newest_with(entry):
    environments = all_systems()[entry.case.system].environments
    having = [each for each in environments if each.release in entry.releases]
    first = (entry.case.environments or [None])[0]
    return all_environments()[first] if first else max(having, key=lambda each: each.release)


def assert_holds(folder, case, environment):
    """With an empty ledger, so that one bug cannot give way to another."""
    (folder / "empty").mkdir()
    flags = ["--launch", "fork", "--env", environment.name, "--ledger", "empty"]
    result = Shell(folder).replay(case, *flags)
    assert result.status == 0, result


@pytest.mark.parametrize("name", IN_A_LATER_RELEASE)
def test_a_later_release(tmp_path, name):
    assert_holds(tmp_path, BUGS[name].case, all_environments()["tfra-0.8"])


@pytest.mark.parametrize("name", IN_THE_CASE)
def test_a_changed_case(tmp_path, name):
    entry = BUGS[name]
    assert_holds(tmp_path, edited(entry.case, *IN_THE_CASE[name]), newest_with(entry))


@pytest.mark.parametrize("name", AROUND_A_CALL)
def test_a_wrapped_call(tmp_path, name):
    (module, code), environment = AROUND_A_CALL[name], newest_with(BUGS[name])
    installed = next(interpreter(environment).parents[1].glob(f"lib/*/site-packages/{module}"))
    write(tmp_path / "wrapped", {module: installed.read_text() + code})
    flags = ["--launch", "fork", "--env", environment.name, "--overlay", "wrapped"]
    result = Shell(tmp_path).replay(BUGS[name].case, *flags)
    assert name not in [each["id"] for each in result.findings("known")]
    assert (result.findings(), result.report["undecided"]) == ([], []), result


@pytest.mark.parametrize("name", IN_THE_SCRIPT)
def test_a_changed_script(tmp_path, name):
    environment = newest_with(BUGS[name])
    replay = Shell(tmp_path).replay(BUGS[name].case, "--launch", "fork", "--env", environment.name)
    script = replay.out / "findings" / f"{name}.py"
    for old, new in IN_THE_SCRIPT[name]:
        assert old in script.read_text()
        script.write_text(script.read_text().replace(old, new))
    result = Shell(tmp_path, [interpreter(environment), script], **ON_LOOPBACK).run()
    assert (result.status, result.stdout) == (0, "The bug did not show.\n"), result
