"""What `inspect` and `diff` choose in a folder, what they warn of, and what they leave alone."""

import json
import shutil
from pathlib import Path

import h5py
import ml_dtypes
import numpy as np
import pytest

from shardproof._files.formats.tfra_names import TableName, parts_of, table_of_entry
from written import save_safetensors as save
from written import save_table

FIXTURES = Path(__file__).parents[2] / "fixtures" / "checkpoints"
ROWS = np.random.default_rng(0).random([16, 4], "f4")
CONFIG = {"vocab_size": 16, "hidden_size": 4, "tie_word_embeddings": False}
LLAMA = {"model.embed_tokens.weight": ROWS, "lm_head.weight": ROWS + 1}


def test_two_weights_never_share_a_name(ask, tmp_path):
    for name, item in ("a.hdf5", ROWS), ("b.hdf5", ROWS + 1):
        with h5py.File(tmp_path / name, "w") as file:
            file.attrs["keras_version"] = "2.16.0"
            file["embedding/item/embedding/embeddings:0"] = item
            file["embedding/user/embedding/embeddings:0"] = ROWS
    compared = ask("diff", tmp_path / "a.hdf5", tmp_path / "b.hdf5")[2]["compared"]
    assert [each["differs"] for each in compared if not each["plain"]] == [True, False]


@pytest.mark.parametrize(
    ("weights", "config", "status", "words"),
    [
        (LLAMA, {}, 0, "NO PROBLEM"),
        (
            dict.fromkeys(LLAMA, ROWS[0, :0]),
            {},
            1,
            "has the shape [0], and config.json says [16, 4]",
        ),
        (LLAMA, {"vocab_size": 17}, 1, "config.json says [17, 4]"),
        (LLAMA, {"vocab_size": 14, "additional_vocab_size": 2}, 0, "NO PROBLEM"),
        (LLAMA | {"model.layers.0.w": ROWS}, {"num_hidden_layers": 4, "loops": 4}, 0, "NO PROBLEM"),
        (LLAMA, {"vocab_size": 17, "text_config": {}}, 0, "WARNING"),
        ({"lm_head.weight": ROWS}, {}, 0, "WARNING: no embedding has the 16 rows"),
        ({"lm_head.weight": ROWS}, {"tie_word_embeddings": True}, 0, "NO PROBLEM"),
        (LLAMA | {"model.layers.0.w": ROWS}, {"num_hidden_layers": 2}, 1, "weights for 1"),
        (LLAMA | {"model.embed_tokens.weight": ROWS * 0}, {}, 0, "is all zeros"),
        (LLAMA | {"w": ROWS * 2e38}, {}, 0, "a value of 1e+30 or more"),
        (LLAMA | {"mask": np.full(3, np.finfo("f4").min)}, {}, 0, "NO PROBLEM"),
        (LLAMA | {"state.lm_head.weight.exp_avg": ROWS[1:]}, {}, 0, "unlike its weight"),
    ],
)
def test_weights_against_their_configuration(ask, tmp_path, weights, config, status, words):
    save(tmp_path / "model.safetensors", weights)
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | config))
    actual, said, _ = ask("inspect", tmp_path)
    assert (actual, words in said) == (status, True), said
    assert words != "NO PROBLEM" or "WARNING" not in said


@pytest.mark.parametrize("name", ["0.8-2-ranks", "safetensors", "h5", "dcp", "torch"])
def test_what_other_tools_leave_beside_a_checkpoint(ask, tmp_path, name):
    folder = shutil.copytree(FIXTURES / name, tmp_path / name)
    for path in list(folder.rglob("*")):
        path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")
    for other in ".DS_Store", "train.log", "README.md":
        (folder / other).write_bytes(b"IxF2" * 20)
    status, said, _ = ask("diff", FIXTURES / name, folder)
    assert (status, "Left out as logs and notes: README.md, train.log" in said) == (0, True), said
    for other in "faiss.index", "embeddings.bin", "notes.txt", ".hidden":
        (folder / other).write_bytes(b"IxF2" * 20)
    status, said, _ = ask("diff", FIXTURES / name, folder)
    assert (status, said.count("only the second has it"), ask("inspect", folder)[0]) == (1, 4, 0)
    assert ask("diff", FIXTURES / name, folder, "--weights")[0] == 0


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("safetensors", "*1-of*"), ("h5", "*1-of*"), ("dcp", "*.distcp"), ("0.8-graph", "*.data*")],
)
def test_a_git_lfs_pointer(ask, tmp_path, name, pattern):
    folder = shutil.copytree(FIXTURES / name, tmp_path / name)
    min(folder.glob(pattern)).write_text("version https://git-lfs.github.com/spec/v1\nsize 9\n")
    status, said, _ = ask("inspect", folder)
    assert (status, "Git LFS pointer" in said) == (1, True), said


@pytest.mark.parametrize(
    ("names", "read"),
    [
        (["checkpoint-9/model", "checkpoint-10/model"], ["w1"]),
        (["epoch=9-loss=0.50", "epoch=10-loss=0.31"], ["w1"]),
        (["rank0", "rank1"], ["rank0.safetensors/w0", "rank1.safetensors/w1"]),
        (["0", "1"], ["0.safetensors/w0", "1.safetensors/w1"]),
        (["model.fp16", "model"], ["w1"]),
        (["model.fp16"], ["w0"]),
        (["model", "optimizer"], ["optimizer.safetensors/w1", "w0"]),
    ],
)
def test_a_series_gives_its_last_and_parts_give_all(ask, tmp_path, names, read):
    (tmp_path / "config.json").write_text("{}" if len(names[0]) > 10 else '{"a": 1}')
    for number, name in reversed(list(enumerate(names))):
        save(tmp_path / f"{name}.safetensors", {f"w{number}": ROWS})
    assert [each["name"] for each in ask("inspect", tmp_path)[2]["weights"]] == read


def test_the_last_of_a_series_is_judged_even_if_it_is_empty(ask, tmp_path):
    save(tmp_path / "checkpoint-9" / "model.safetensors", LLAMA)
    (tmp_path / "checkpoint-10").mkdir()
    assert "PROBLEM: checkpoint-10 holds no checkpoint" in ask("inspect", tmp_path)[1]


def test_an_index_needs_what_its_loader_requires(ask, tmp_path):
    index = (
        shutil.copytree(FIXTURES / "safetensors", tmp_path / "x") / "model.safetensors.index.json"
    )
    index.write_text(index.read_text().replace('"metadata"', '"notes"'))
    assert "lacks 'metadata'" in ask("inspect", index.parent)[1]


def test_the_flags_that_choose_names(ask, tmp_path):
    save(tmp_path / "model.safetensors", LLAMA)
    assert ask("diff", tmp_path, tmp_path, "--only", "*.weight")[0] == 0
    assert "nothing to compare" in ask("diff", tmp_path, tmp_path, "--only", "none")[1]
    assert "the one name" in ask("diff", tmp_path, tmp_path, "--rename", ".+=w")[1]
    assert "is no renaming" in ask("diff", tmp_path, tmp_path, "--rename", "(=w")[1]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            lambda x: x.astype(ml_dtypes.bfloat16).astype("f4"),
            "second is the other rounded to bfloat16",
        ),
        (lambda x: x * (np.arange(16) < 8)[:, None], "all zero in the second"),
        (lambda x: x + np.float32([0, 1, 1, 0]), "by up to 1; only columns 1 to 2 differ"),
        (lambda x: (x.view("u4") ^ (x == x.max())).view("f4"), "one bit differs"),
    ],
)
def test_a_keyed_table_against_an_array(ask, tmp_path, change, words):
    (tables := tmp_path / "tables").mkdir()
    save_table(tables, "user", range(15, -1, -1), ROWS[::-1])
    flags = "--rename", r"emb\.weight=user"
    assert (
        ask("diff", tables, save(tmp_path / "a.safetensors", {"emb.weight": ROWS}), *flags)[0] == 0
    )
    changed = save(tmp_path / "b.safetensors", {"emb.weight": change(ROWS)})
    assert words in ask("diff", tables, changed, *flags)[1]


def test_tables_and_slots_by_their_files_alone(ask, tmp_path):
    for name in "item", "item_frequency", "item_lookup_TrainableWrapper_m":
        save_table(tmp_path, name, range(16), ROWS)
    save_table(tmp_path, "item_timestamp", range(17), np.zeros(17, "i4"))
    save_table(tmp_path, "item_id_v", range(16), ROWS[:, :2])
    status, _, result = ask("inspect", tmp_path)
    slots = [(each["table"], each["slot"]) for each in result["tables"] if each["slot"]]
    assert (status, len(result["tables"]), slots) == (0, 5, [("item", "m"), ("item", "timestamp")])
    assert result["warnings"] == [
        "slot 'timestamp' of table 'item': 1 keys that the table lacks, such as 16"
    ]
    save_table(tmp_path, "c[0]", range(16), ROWS)
    assert "PROBLEM: table 'c[0]' would restore empty" in ask("inspect", tmp_path)[1]


def test_tables_and_slots_by_the_names_in_the_index():
    paths = [
        "v/tables_of_a",
        "w/tables_of_a_frequency",
        "x/tables_of_a.Sm",
        "optimizer/tables_of_a.Sx.Sq",
    ]
    names = [table_of_entry(f"{path}/0/.ATTRIBUTES/table")[0] for path in paths]
    assert names[2] == TableName("a_m", "a/m")
    assert [part.slot for part in parts_of(names).values()] == [None, None, None, "q"]


def test_a_savers_own_path_inside_a_folder_that_is_given_relatively(ask, tmp_path, monkeypatch):
    folder = shutil.copytree(FIXTURES / "0.8-2-ranks", tmp_path / "job")
    (folder / "TFRADynamicEmbedding-1").rename(folder / "kv")
    monkeypatch.chdir(tmp_path)
    assert ask("diff", "job", FIXTURES / "0.8-2-ranks")[0] == 0


def test_tables_under_a_savers_own_path(ask, tmp_path):
    folder = shutil.copytree(FIXTURES / "0.8-2-ranks", tmp_path / "job" / "checkpoints")
    tables = (folder / "TFRADynamicEmbedding-1").rename(tmp_path / "job" / "kv")
    assert ask("diff", folder, FIXTURES / "0.8-2-ranks")[0] == 0
    (far := tmp_path / "far" / "away").parent.mkdir()
    tables.rename(far)
    assert "give --tables" in ask("inspect", folder)[1]
    assert ask("inspect", folder, "--tables", far)[0] == 0
