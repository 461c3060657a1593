"""`inspect` and `diff` on files that the real releases wrote."""

import os
import shutil
from pathlib import Path

import h5py
import pytest

WRITTEN = Path(__file__).parents[2] / "fixtures" / "checkpoints"
TABLES = "TFRADynamicEmbedding-1"
FAULTY = {
    "0.8-long-string": "memory addresses",
    "0.8-restrict-policy": "missing the shard of rank 1",
}
WEIGHTS = ["safetensors", "h5", "whole-safetensors", "whole-h5"]


@pytest.fixture
def copy(tmp_path):
    return lambda name, to="copy": shutil.copytree(WRITTEN / name, tmp_path / to)


def shard(folder, rank, ending, name="user-parameter"):
    return folder / TABLES / f"{name}_mht_1of1_rank{rank}_size2-{ending}"


def edit(path, change):
    path.write_bytes(change(path.read_bytes()))


@pytest.mark.parametrize("folder", sorted(WRITTEN.iterdir()), ids=lambda folder: folder.name)
def test_just_the_faulty_ones_have_problems_and_none_is_written_to(ask, folder):
    before = {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}
    status, said, _ = ask("inspect", folder)
    assert status == (folder.name in FAULTY), said
    assert FAULTY.get(folder.name, "NO PROBLEM") in said
    assert ask("diff", folder, folder)[0] == status
    assert before == {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


@pytest.mark.parametrize("way", ["", "ckpt-1", "ckpt-1.index", TABLES])
def test_the_listing_by_any_way_in(ask, way):
    tables = ask("inspect", WRITTEN / "0.8-3-ranks" / way)[2]["tables"]
    assert [(x["table"], x["slot"], x["rows"], x["dim"], len(x["shards"])) for x in tables] == [
        ("user", None, 11, 2, 3),
        ("user", "m", 1, 2, 3),
        ("user", "v", 1, 2, 3),
    ]


def test_a_saved_model(ask, copy):
    variables = copy("0.8-2-ranks", "model/variables")
    (variables / TABLES).rename(variables / "TFRADynamicEmbedding")
    for path in variables.glob("ckpt-1.*"):
        path.rename(path.with_stem("variables"))
    (variables.parent / "saved_model.pb").touch()
    assert ask("diff", variables.parent, WRITTEN / "0.8-3-ranks")[0] == 0


@pytest.mark.parametrize(
    ("first", "second"),
    [("0.8-2-ranks", "0.8-3-ranks"), ("0.8-3-ranks", "0.7-3-ranks"), *(("h5", x) for x in WEIGHTS)],
)
def test_the_same_rows_in_other_shards_are_equal(ask, first, second):
    status, said, result = ask("diff", WRITTEN / first, WRITTEN / second)
    assert (status, "says nothing of what was not read" in said) == (0, True), said
    assert all(each["equal"] for each in result["compared"])


def leave_a_larger_job(folder):
    shutil.copytree(WRITTEN / "0.8-3-ranks" / TABLES, folder / TABLES, dirs_exist_ok=True)


def save_another_prefix(folder):
    shutil.copy(folder / "ckpt-1.index", folder / "last-1.index")
    os.utime(folder / "ckpt-1.index", (0, 0))


def swap_ranks(folder):
    for ending in ("keys", "values"):
        one, other = (shard(folder, rank, ending).read_bytes() for rank in (0, 1))
        shard(folder, 0, ending).write_bytes(other)
        shard(folder, 1, ending).write_bytes(one)


def remove(pattern):
    return lambda folder: [path.unlink() for path in folder.glob(pattern)]


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (leave_a_larger_job, "leftovers of another rank count"),
        (save_another_prefix, "last-1 may have written it last"),
        (swap_ranks, "11 keys are on the wrong rank by the rule"),
        (remove("*/*rank1*"), "table 'user' is missing the shard of rank 1 of 2"),
        (remove("*/*_m_*rank1*"), "slot 'm' of table 'user' is missing the shard of rank 1"),
        (remove("*/user-parameter_mht*"), "its table has none"),
        (remove("*/*rank1*-values"), "lacks the values file"),
        (remove("*/*_v_*"), "user-shadow/v' has no files"),
        (lambda at: shutil.rmtree(at / TABLES), "there are no table files"),
        (lambda at: edit(at / "ckpt-1.data-00000-of-00001", bytes.swapcase), "fails its checksum"),
        (remove("*/*"), "there are no table files"),
        (remove("*.data*"), "ckpt-1.data-00000-of-00001 is missing"),
        (remove("*.index"), "ckpt-1.index is missing"),
        (lambda at: edit(at / "ckpt-1.index", lambda x: x[:-1]), "ckpt-1.index is truncated"),
        (lambda at: edit(shard(at, 1, "values"), lambda x: x[:24]), "truncated shard on rank 1"),
        (lambda at: edit(shard(at, 0, "keys"), lambda x: b""), "truncated shard on rank 0"),
        (lambda at: edit(shard(at, 0, "keys"), lambda x: x[:8] + x[:-8]), "1 duplicate keys"),
        (lambda at: shard(at, 1, "keys.tmp").touch(), "a save that did not finish"),
    ],
)
def test_a_fault_of_tfra_that_is_visible_on_disk(ask, copy, harm, words):
    harm(folder := copy("0.8-2-ranks"))
    status, said, _ = ask("inspect", folder)
    assert (status, words in said) == (1, True), said


def test_what_fails_only_on_request(ask, copy):
    folder = copy("0.8-3-ranks")
    shutil.copytree(folder / TABLES, folder / "TFRADynamicEmbedding-0")
    status, _, result = ask("inspect", folder)
    assert (status, len(result["warnings"])) == (0, 3)
    assert ask("inspect", folder, "--fail-on-nonfinite")[0] == 1
    assert [ask("inspect", folder, "--partition", x)[0] for x in ("cuda", "cpu")] == [0, 1]
    assert ask("inspect", WRITTEN / "0.7-3-ranks", "--partition", "cuda")[0] == 1
    assert ask("inspect", folder, "--dim", "user=4")[0] == 1
    assert ask("inspect", folder, "--dtype", "Float16")[2]["tables"][0]["dim"] == 4


def test_of_several_checkpoints_the_recorded_latest_is_chosen_and_named(ask, copy):
    folder = copy("0.8-2-ranks")
    shutil.copy(folder / "ckpt-1.index", folder / "ckpt-2.index")
    (folder / "checkpoint").write_text('\ufeffmodel_checkpoint_path: "/moved/from/ckpt-1"\r\n')
    status, said, _ = ask("inspect", folder)
    assert (status, "ckpt-1, the latest among 2" in said) == (0, True)


@pytest.mark.parametrize("name", WEIGHTS)
@pytest.mark.parametrize("harm", ["cut", "empty", "flip"])
def test_a_harmed_weight_file(ask, copy, name, harm):
    path = max(x for x in copy(name).iterdir() if x.suffix in (".h5", ".safetensors"))
    if harm == "flip" and path.suffix == ".h5":
        with h5py.File(path, "r+") as file:
            array = file.visititems(lambda _, x: x if isinstance(x, h5py.Dataset) else None)
            array[0] = array[0] + 1
    else:
        changes = {"cut": lambda x: x[:-4], "empty": lambda x: b""}
        edit(path, changes.get(harm, lambda x: x[:-1] + bytes([x[-1] ^ 1])))
    assert ask("inspect", path.parent)[0] == (harm != "flip")
    status, _, result = ask("diff", WRITTEN / name, path.parent)
    assert (status, sum(x["changed"]["count"] for x in result["compared"])) == (1, harm == "flip")


def test_newer_weights_that_would_not_be_loaded(ask, copy):
    folder = copy("whole-safetensors")
    shutil.copy(WRITTEN / "whole-h5" / "tf_model.h5", folder)
    assert ask("inspect", folder)[0] == 0  # The two hold the same values.
    with h5py.File(folder / "tf_model.h5", "r+") as file:
        array = file.visititems(lambda _, x: x if isinstance(x, h5py.Dataset) else None)
        array[0] = array[0] + 1
    assert "PROBLEM: tf_model.h5 is no older" in ask("inspect", folder)[1]


def point_at(target):
    return lambda text: text.replace(b'"model-00001', b'"' + target + b"model-00001")


@pytest.mark.parametrize(
    ("file", "change", "status", "words"),
    [
        ("*.index.json", point_at(b"../"), 2, "points outside its folder"),
        ("*.index.json", point_at(b"/"), 2, "points outside its folder"),
        ("*.index.json", point_at(b"gone-"), 1, "is missing"),
        ("*.index.json", lambda x: x.replace(b"00001-", b"00002-", 1), 1, "not in the shard"),
        ("*.index.json", lambda x: x[:-9], 2, "malformed"),
        ("*.index.json", lambda x: b"[" * 100_000, 2, "malformed"),
        ("*.index.json", lambda x: b"\xef\xbb\xbf" + x.replace(b"\n", b"\r\n"), 0, "NO PROBLEM"),
        ("*1-of*", lambda x: b"not safetensors at all", 2, "malformed"),
        ("*1-of*", lambda x: x.replace(b"[1,6]", b"[1,7]"), 2, "do not fit"),
    ],
)
def test_a_malformed_index_or_shard(ask, copy, file, change, status, words):
    edit(path := next(copy("safetensors").glob(file)), change)
    answer = ask("inspect", path.parent)
    assert (answer[0], words in answer[1]) == (status, True), answer


def test_an_h5_file_that_points_outside_itself(ask, tmp_path):
    with h5py.File(tmp_path / "tf_model.h5", "w") as file:
        file["weights"] = h5py.ExternalLink(WRITTEN / "whole-h5" / "tf_model.h5", "/")
    status, said, _ = ask("inspect", tmp_path)
    assert (status, "points outside" in said) == (2, True)


def test_no_checkpoint(ask, tmp_path):
    assert "does not exist" in ask("inspect", tmp_path / "nothing")[1]
    assert "holds no TFRA checkpoint" in ask("diff", tmp_path, tmp_path)[1]
    assert "no table 'usr'" in ask("inspect", WRITTEN / "0.8-graph", "--dim", "usr=2")[1]
