"""Draws arrays for a real framework to save, reads them with shardproof, and harms the files."""

import io
import json
import os
import shutil
import tempfile
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import ml_dtypes  # noqa: F401 (It adds its dtypes to NumPy.)
import numpy as np
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st

from shardproof._cli import main
from shardproof._files.files import Workspace
from shardproof._files.reading import CheckpointReader

# SHARDPROOF_FORMAT_EXAMPLES asks for a longer search, on a fresh seed.
_MORE = int(os.environ.get("SHARDPROOF_FORMAT_EXAMPLES", 0))
NAMES = st.sampled_from(["emb", "user", "item_2", "é", "0", "a-b", "weight"])


def examples(count):
    return settings(
        max_examples=_MORE or count,
        derandomize=not _MORE,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )


@st.composite
def arrays(draw, dtypes, least=0):
    """Of any bits. Some are larger than the sizes at which a format stores data differently."""
    dtype = np.dtype(draw(st.sampled_from(dtypes)))
    small = st.lists(st.integers(least, 6), max_size=3)
    shape = draw(small | st.sampled_from([[70, 5], [300, 64]]))
    source = np.random.default_rng(draw(st.integers(0, 2**32)))
    content = source.bytes(int(np.prod(shape)) * dtype.itemsize)
    cells = np.frombuffer(content, "u1") % 2 if dtype.kind == "b" else np.frombuffer(content, "u1")
    return cells.view(dtype).reshape(shape).copy()


def named_arrays(dtypes, least=0):
    return st.dictionaries(NAMES, arrays(dtypes, least), min_size=1, max_size=4)


harms = st.lists(
    st.tuples(
        st.sampled_from(["flip", "flip", "flip", "cut", "empty", "delete", "zero"]),
        st.integers(0, 2**32),
    ),
    min_size=4,
    max_size=8,
)


# Each changes one byte, or removes one file.
changes = st.lists(
    st.tuples(st.sampled_from(["byte"] * 7 + ["delete"]), st.integers(0, 2**32)),
    min_size=8,
    max_size=8,
)


def save_safetensors(path, arrays, metadata=None):
    codes = {"float32": "F32", "float16": "F16", "bfloat16": "BF16", "int64": "I64", "int32": "I32"}
    header, size = {"__metadata__": metadata} if metadata else {}, 0
    for name, array in arrays.items():
        offsets = [size, size := size + array.nbytes]
        dtype = codes[array.dtype.name]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
    text, data = json.dumps(header).encode(), b"".join(x.tobytes() for x in arrays.values())
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def save_table(folder, name, keys, rows):
    np.array(keys, "i8").tofile(folder / f"{name}_mht_1of1_rank0_size1-keys")
    rows.tofile(folder / f"{name}_mht_1of1_rank0_size1-values")


@contextmanager
def new_folder():
    with tempfile.TemporaryDirectory() as parent:
        (folder := Path(parent, "saved")).mkdir()
        yield folder


def described(array):
    return array.dtype.name, tuple(array.shape), array.tobytes()


def read(path):
    with Workspace() as workspace:
        checkpoint = CheckpointReader(workspace).read(path)
        return {name: (x.dtype, x.shape, x.tobytes()) for name, x in checkpoint.weights.items()}


def command(*arguments):
    with redirect_stdout(said := io.StringIO()), redirect_stderr(said):
        status = main(list(map(str, arguments)))
    assert "bug in shardproof" not in said.getvalue(), said.getvalue()
    return status, said.getvalue()


@contextmanager
def harmed(folder, how, seed, is_text):
    """Harms one file, and mends it afterwards. No bit is flipped in a file that `is_text`."""
    source = np.random.default_rng(seed)
    files = sorted(each for each in folder.rglob("*") if each.is_file() and each.stat().st_size)
    files = [each for each in files if how != "flip" or not is_text(each)]
    path = files[source.integers(len(files))]
    before = path.read_bytes()
    at = int(source.integers(len(before)))
    after = {
        "flip": before[:at] + bytes([before[at] ^ 1 << source.integers(8)]) + before[at + 1 :],
        "byte": before[:at] + bytes([before[at] ^ source.integers(1, 256)]) + before[at + 1 :],
        "zero": before[:at] + bytes(len(before) - at),
        "cut": before[:at],
    }
    path.unlink()
    if how != "delete":
        path.write_bytes(after.get(how, b""))
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)
        path.write_bytes(before)


def check_changes(folder, load, changes, name=""):
    """`diff` may call a changed copy equal only if the framework's `load` gives the same state."""
    original, healthy = shutil.copytree(folder, folder.with_name("original")), load()
    assert command("diff", original / name, folder / name)[0] == 0
    for how, seed in changes:
        with harmed(folder, how, seed, lambda _: False) as file:
            status, said = command("diff", original / name, folder / name)
            if status == 0:
                try:
                    loaded = load()
                except KeyboardInterrupt:
                    raise
                except BaseException as error:  # PyTorch's CheckpointException is no Exception.
                    loaded = error
                assert loaded == healthy, f"{how} {seed} in {file.name}: {loaded!r:.500}\n{said}"
    shutil.rmtree(original)


def check(
    folder, path, expected, load, harms, has_checksum=lambda _: True, is_text=lambda _: False
):
    """`load` is the framework's, and returns something that changes if any loaded value does."""
    held = read(path)
    assert held == expected, [{k: v[:2] for k, v in each.items()} for each in (held, expected)]
    status, said = command("inspect", path)
    assert status == 0, said
    healthy = load()
    seeds = (seed for _, seed in harms)
    changes = [("delete" if seed % 8 == 7 else "byte", seed) for seed in seeds]
    check_changes(folder, load, changes, path.relative_to(folder))
    for how, seed in harms:
        with harmed(folder, how, seed, is_text) as file:
            try:
                error, is_changed = None, load() != healthy
            except KeyboardInterrupt:
                raise
            except BaseException as raised:  # PyTorch's CheckpointException is no Exception.
                error, is_changed = raised, True
            status, said = command("inspect", path)
            is_seen = status != 0
            if how in ("flip", "zero") and not has_checksum(file) and not is_seen:
                # Only the model can tell that a name, a shape or a dtype is now another valid one.
                outlines = [{k: v[:2] for k, v in each.items()} for each in (read(path), expected)]
                is_seen = error is None or outlines[0] != outlines[1]
            assert is_seen or not is_changed, f"{how} {seed} in {file.name}: {error!r}\n{said}"
