"""`diff` never calls a changed file equal unless the format's own library loads the same state.

The formats of the frameworks have the same test in tests/frameworks.
"""

import gzip
import json
import pickle
from collections import OrderedDict

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from written import changes, check_changes, described, examples, named_arrays, new_folder

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore")]
ARRAYS = named_arrays(["float32", "float16", "int64", "bool"]).map(
    lambda arrays: {name: each[:3] if each.ndim else each for name, each in arrays.items()}
)
PLAIN = {"step": 7, "lr": 0.5, "name": "run", "betas": [0.9, 0.99], "empty": {}, "no": None}


def comparable(node):
    if isinstance(node, dict):
        return {key: comparable(each) for key, each in node.items()}
    if isinstance(node, list | tuple):
        return list(map(comparable, node))
    return described(node) if isinstance(node, np.ndarray | np.generic) else repr(node)


@examples(25)
@given(ARRAYS, st.integers(2, 5), st.sampled_from(["state.pkl", "state.pkl.gz"]), changes)
def test_pickles(arrays, protocol, name, changes):
    opener = gzip.open if name.endswith(".gz") else open
    with new_folder() as folder:
        with opener(folder / name, "wb") as file:
            pickle.dump(OrderedDict(arrays), file, protocol)
            pickle.dump(PLAIN, file, protocol)

        def load():
            with opener(folder / name, "rb") as file:
                return comparable([pickle.load(file), pickle.load(file)])

        check_changes(folder, load, changes)


@examples(25)
@given(ARRAYS, st.sampled_from([np.savez, np.savez_compressed]), changes)
def test_numpy_with_settings_and_an_unknown_file(arrays, save, changes):
    with new_folder() as folder:
        save(folder / "weights.npz", **arrays)
        with (folder / "slots.npy").open("wb") as file:
            [np.save(file, each) for each in arrays.values()]
        (folder / "config.json").write_text(json.dumps(PLAIN, indent=1))
        (folder / "vocabulary.dat").write_bytes(bytes(range(40)))

        def load():
            with np.load(folder / "weights.npz") as weights, (folder / "slots.npy").open("rb") as x:
                state = [dict(weights), [np.load(x) for _ in arrays]]
            config = json.loads((folder / "config.json").read_text())
            return comparable([state, config, (folder / "vocabulary.dat").read_bytes()])

        check_changes(folder, load, changes)


@examples(12)
@given(ARRAYS, st.sampled_from([None, "gzip"]), st.sampled_from(["earliest", "latest"]), changes)
def test_hdf5(arrays, compression, version, changes):
    with new_folder() as folder:
        with h5py.File(folder / "state.h5", "w", libver=version) as file:
            file.attrs.update({"step": 3, "note": "a", "betas": [0.9, 0.99]})
            for name, array in arrays.items():
                how = {"compression": compression} if array.ndim and array.size else {}
                file.create_dataset(f"layers/{name}", data=array, **how).attrs["scale"] = 0.5
            file["records"] = np.array([(1, 2.5)], [("key", "i4"), ("value", "f4")])

        def load():
            def contents(item):
                if isinstance(item, h5py.Dataset):
                    return dict(item.attrs), item[()]
                return dict(item.attrs), {name: contents(item[name]) for name in item}

            with h5py.File(folder / "state.h5") as file:
                return comparable(contents(file))

        check_changes(folder, load, changes)
