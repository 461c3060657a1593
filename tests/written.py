"""Draws arrays for a real framework to save, reads them with shardproof, and harms the files."""

import io
import os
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


def check(
    folder, path, expected, load, harms, has_checksum=lambda _: True, is_text=lambda _: False
):
    """`load` is the framework's, and returns something that changes if any loaded value does."""
    held = read(path)
    assert held == expected, [{k: v[:2] for k, v in each.items()} for each in (held, expected)]
    status, said = command("inspect", path)
    assert status == 0, said
    healthy = load()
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
