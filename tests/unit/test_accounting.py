"""Every file and every byte is compared, or is left out by a rule that the result names."""

import gzip
import io
import json
import os
import pickle
import shutil
import tarfile
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from written import command, examples, new_folder, save_safetensors

FIXTURES = Path(__file__).parents[2] / "fixtures" / "checkpoints"
ROWS = np.arange(64, dtype="f4").reshape(16, 4)


def dump(path, *contents):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(map(pickle.dumps, contents)))


def in_hdf5(change):
    def write(folder, number):
        with h5py.File(folder / "state.h5", "w", userblock_size=512) as file:
            file["w"], file["v"] = ROWS, ROWS
            change(file, number)

    return write


def with_a_user_block(folder, number):
    in_hdf5(lambda *_: None)(folder, number)
    with (folder / "state.h5").open("r+b") as file:
        file.write(b"step %d" % number)


def with_a_further_member(folder, number):
    with zipfile.ZipFile(shutil.copy(FIXTURES / "torch" / "new.pt", folder), "a") as archive:
        archive.writestr(f"{archive.namelist()[0].split('/')[0]}/extra/step", str(number))


def two_arrays(folder, number):
    with (folder / "slots.npy").open("wb") as file:
        np.save(file, ROWS)
        np.save(file, ROWS + number)


def write(name, content):
    def write(folder, number):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content(number))

    return write


HIDING_PLACES = {
    "an attribute": in_hdf5(lambda file, x: file.attrs.create("step", x)),
    "an array's attribute": in_hdf5(lambda file, x: file["w"].attrs.create("scale", ROWS + x)),
    "a soft link": in_hdf5(lambda file, x: file.__setitem__("tied", h5py.SoftLink("wv"[x]))),
    "records": in_hdf5(lambda file, x: file.update(r=np.array([(x, 2)], "i4,f4"))),
    "a user block": with_a_user_block,
    "metadata": lambda at, x: save_safetensors(at / "w.safetensors", {}, {"step": str(x)}),
    "a second pickle": lambda at, x: dump(at / "state.pkl", {"w": ROWS}, {"step": x}),
    "bytes after a pickle": write("state.pkl", lambda x: pickle.dumps(1) + bytes([0, x])),
    "an empty dictionary": lambda at, x: dump(at / "state.pkl", {"ab"[x]: {}, "c": 1}),
    "a second array": two_arrays,
    "a further member": with_a_further_member,
    "a compressed pickle": write("a.pkl.gz", lambda x: gzip.compress(pickle.dumps(ROWS + x))),
    "a configuration": write("config.json", lambda x: b'{"rope_theta": 1%d}' % x),
    "a configuration in YAML": write("hparams.yaml", lambda x: b"a: !!python/tuple [%d]" % x),
    "a hub's name": write("config.json", lambda x: b'{"base_model_name_or_path": "a/b%d"}' % x),
    "a length of time": write("config.json", lambda x: b'{"max_time": 1%d}' % x),
    "a rate": write("config.json", lambda x: b'{"frames_per_second": 2%d}' % x),
    "a large count": write("config.json", lambda x: b'{"max_update": 100000000%d}' % x),
    "no path": write("config.json", lambda x: b'{"drop_path": "%d"}' % x),
    "a loader's place": write("data_state.json", lambda x: b'{"file": "/data/%d.tar"}' % x),
    "a table in text": write("vocabulary.csv", lambda x: b"word,%d" % x),
    "a hidden file": write(".step", lambda x: b"%d" % x),
    "a file of no format": write("deep/down/state", lambda x: bytes([x])),
    "weights among logs": write("log/model.pkl", lambda x: pickle.dumps(ROWS + x)),
    "a variant": lambda at, x: save_safetensors(at / "model.fp16.safetensors", {"w": ROWS + x}),
}
INNOCENT = {
    "a path": write("config.json", lambda x: b'{"_name_or_path": "out/%d"}' % x),
    "any absolute path": write("args.json", lambda x: b'{"data": "/mnt/%d/text"}' % x),
    "a date": write("meta.json", lambda x: b'{"when": "2026-01-0%d 10:00:00"}' % (x + 1)),
    "a time": write("meta.json", lambda x: b'{"timestamp": 176000000%d.5}' % x),
    "a release": write("config.json", lambda x: b'{"transformers_version": "4.%d"}' % x),
    "an address": lambda at, x: dump(at / "a.pkl", {"hook": f"<function f at 0x7f00000{x}>"}),
    "a set": write(
        "config.json", lambda x: json.dumps({"target_modules": list("qv"[:: 1 - 2 * x])}).encode()
    ),
    "the time of gzip": write("a.pkl.gz", lambda x: gzip.compress(pickle.dumps(ROWS), mtime=x)),
    "spacing": write("config.json", lambda x: b'{"a":%s1}' % (b" " * x)),
    "a log": write("logs/rank0.txt", lambda x: b"%d" % x),
}


def two_folders(tmp_path, write):
    for number in 0, 1:
        save_safetensors(tmp_path / str(number) / "model.safetensors", {"w": ROWS})
        write(tmp_path / str(number), number)
    return tmp_path / "0", tmp_path / "1"


@pytest.mark.parametrize("place", HIDING_PLACES)
def test_a_difference_cannot_hide(ask, tmp_path, place):
    first, second = two_folders(tmp_path, HIDING_PLACES[place])
    status, said, _ = ask("diff", first, second)
    assert (status, said.count("DIFFERS") in (1, 2)) == (1, True), said
    assert ask("diff", second, shutil.copytree(second, tmp_path / "copy"))[0] == 0


@pytest.mark.parametrize("what", INNOCENT)
def test_what_differs_between_any_two_runs(ask, tmp_path, what):
    status, said, _ = ask("diff", *two_folders(tmp_path, INNOCENT[what]))
    is_named = "Left out as" in said or what in ("the time of gzip", "spacing")
    assert (status, is_named) == (0, True), said


def test_a_fingerprint_has_the_settings_and_not_their_paths(tmp_path):
    def config(text):
        return write("config.json", lambda number: text % number)

    for text, status in (b'{"_name_or_path": "/a/%d"}', 0), (b'{"width": %d}', 1):
        first, second = two_folders(tmp_path, config(text))
        line = command("fingerprint", first)[1].splitlines()[-1]
        assert command("fingerprint", second, "--expect", line)[0] == status


def test_a_configuration_may_be_absent_only_from_another_format(ask, tmp_path):
    first, second = two_folders(tmp_path, write("config.json", lambda _: b'{"width": 4}'))
    assert ask("diff", first, second / "model.safetensors")[0] == 0
    (second / "config.json").unlink()
    assert ask("diff", first, second)[0] == 1


@pytest.mark.parametrize(
    ("names", "steps", "is_series"),
    [
        (["ckpt_0", "ckpt_1"], None, False),
        (["ckpt_2", "ckpt_3"], None, False),
        (["custom_checkpoint_0", "custom_checkpoint_1"], [0, 1], False),
        (["ckpt_0", "ckpt_8"], [100, 100], False),
        (["ckpt_0_step_5", "ckpt_1_step_5"], None, False),
        (["step=5-rate=0.1", "step=5-rate=0.2"], None, False),
        (["checkpoint_0/model", "checkpoint_1/model"], None, False),
        (["ckpt_2", "ckpt_3"], [2, 3], True),
        (["0", "1"], [1, 2], True),
        (["ckpt_100", "ckpt_200"], None, True),
        (["epoch_0", "epoch_1"], None, True),
        (["checkpoint-1/model", "checkpoint-2/model"], None, True),
    ],
)
def test_numbered_files_are_older_saves_only_if_something_shows_it(
    ask, tmp_path, names, steps, is_series
):
    for side in 0, 1:
        for at, name in enumerate(names):
            state = {"w": ROWS + (0 if at else side)} | ({"step": steps[at]} if steps else {})
            dump(tmp_path / str(side) / f"{name}.pkl", state)
    status, said, _ = ask("diff", tmp_path / "0", tmp_path / "1")
    assert (status, "Left out as older saves" in said) == (not is_series, is_series), said


def test_a_second_model_of_tensorflow_is_compared(ask, tmp_path):
    for side in "ab":
        folder = shutil.copytree(FIXTURES / "0.8-2-ranks", tmp_path / side)
        for path in list(folder.glob("ckpt-1.*")):
            os.utime(shutil.copy(path, path.with_stem("critic-1")), (0, 0))
    assert ask("diff", tmp_path / "a", tmp_path / "b")[0] == 0
    (data,) = folder.glob("critic-1.data*")
    data.write_bytes(b"\1\2\3\4" + data.read_bytes()[4:])
    assert "weight 'critic-N/" in ask("diff", tmp_path / "a", tmp_path / "b")[1]


@pytest.mark.parametrize(("name", "pattern"), [("dcp", "*.distcp"), ("0.8-graph", "*.data*")])
def test_bytes_that_no_index_refers_to_are_named(ask, tmp_path, name, pattern):
    assert "bytes of" not in ask("inspect", FIXTURES / name)[1]
    path = min(shutil.copytree(FIXTURES / name, tmp_path / name).glob(pattern))
    path.write_bytes(path.read_bytes() + b"12345")
    status, said, _ = ask("diff", FIXTURES / name, path.parent)
    assert (status, f"5 bytes of {path.name}" in said) == (0, True), said


def tar():
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("pickle"))
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("model.bin", b"GGUF\3\0\0\0", "GGUF"),
        ("model.onnx", b"\x08\x07", "ONNX"),
        ("model.ckpt", b"\n\x10\n\x01w\x12", "MindSpore"),
        ("model.pth.tar", tar(), "a tar archive"),
        ("model.pkl", b"\x80\x04\x8c\x13joblib.numpy_pickle\0", "joblib"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_another_known_format_is_unsupported_and_not_malformed(ask, tmp_path, name, content, words):
    first, second = tmp_path / "a", tmp_path / "b"
    write(name, lambda _: content)(first, 0)
    status, said, _ = ask("inspect", first)
    assert (status, words in said, "unsupported" in said, "malformed" in said) == (
        2,
        True,
        True,
        False,
    )
    write(name, lambda _: content + b"!")(second, 0)
    assert [ask("diff", first, each)[0] for each in (first, second)] == [0, 1]


def test_inspect_passes_only_if_it_has_read_the_weights(ask, tmp_path):
    (tmp_path / "state.json").write_text('{"step": 3}')
    assert ask("inspect", tmp_path)[0] == 2
    dump(tmp_path / "optimizer.pkl", {"state": {0: {"m": ROWS}}, "param_groups": [{"lr": 1}]})
    assert [ask("inspect", each)[0] for each in (tmp_path, tmp_path / "optimizer.pkl")] == [2, 0]
    np.save(tmp_path / "bias.npy", ROWS)
    assert ask("inspect", tmp_path)[0] == 0
    (tmp_path / "weights.dat").write_bytes(bytes(10_000))
    assert "UNDECIDED: weights.dat is larger" in ask("inspect", tmp_path)[1]


def test_a_link_to_nothing_and_a_settings_file_that_is_cut_short(ask, tmp_path):
    save_safetensors(tmp_path / "model.safetensors", {"w": ROWS})
    (tmp_path / "optimizer.pt").symlink_to("gone")
    (tmp_path / "tokenizer_config.json").write_text('{"a": "b')
    assert ask("inspect", tmp_path)[2]["problems"] == [
        "optimizer.pt is a link to gone, which is missing",
        "in tokenizer_config.json: tokenizer_config.json is truncated",
    ]


entries = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()


@pytest.mark.long
@examples(12)
@given(
    st.dictionaries(st.integers(0, 29_999), entries, max_size=3), st.integers(2, 5), st.booleans()
)
def test_a_large_dictionary_is_compared_entry_by_entry(changes, protocol, loses_one):
    first = {f"word {x}": x * 0.5 if x % 3 else f"meaning {x}" for x in range(30_000)}
    second = first | {f"word {x}": each for x, each in changes.items()}
    if loses_one:
        del second["word 1500"]
    with new_folder() as folder:
        for name, words in ("a.pkl", first), ("b.pkl", second):
            # The list refers back to a string in the middle of the dictionary.
            state = {"words": words, "again": [list(first)[2222], "new"], "w": ROWS}
            (folder / name).write_bytes(pickle.dumps(state, protocol))
        (folder / "c.pkl").write_bytes(pickle.dumps(state, 1 if protocol == 2 else 2))
        result = json.loads(command("diff", folder / "a.pkl", folder / "b.pkl", "--json")[1])
        assert command("diff", folder / "b.pkl", folder / "c.pkl")[0] == 0
    expected = {f"words.{x}" for x in first if x not in second or repr(first[x]) != repr(second[x])}
    assert {each["name"] for each in result["compared"] if each["differs"]} == expected
    assert result["unlisted"]["equal"] + len(result["compared"]) == 30_002
