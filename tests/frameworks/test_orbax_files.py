"""The reader of Orbax's checkpoints, against the real library."""

import shutil

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from hypothesis import given
from hypothesis import strategies as st

from written import check, command, described, examples, harms, named_arrays, new_folder

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
pytestmark = pytest.mark.filterwarnings("ignore")
DTYPES = ["float32", "float16", "bfloat16", "int8", "int32", "bool", "complex64"]
MESH = jax.sharding.Mesh(jax.devices(), ["x"])


def sharded(array):
    axes = [None] * array.ndim
    for axis in [at for at, size in enumerate(array.shape) if size % 2 == 0][:1]:
        axes[axis] = "x"
    return jax.device_put(array, jax.NamedSharding(MESH, jax.P(*axes)))


@examples(12)
@given(named_arrays(DTYPES, least=1), st.booleans(), st.booleans(), st.booleans(), harms)
def test_a_tree(arrays, use_ocdbt, use_zarr3, is_jax, harms):
    tree = {"params": jax.tree.map(sharded, arrays) if is_jax else arrays, "note": "a", "no": None}
    handler = ocp.PyTreeCheckpointHandler(use_ocdbt=use_ocdbt, use_zarr3=use_zarr3)
    with new_folder() as folder, ocp.Checkpointer(handler) as checkpointer:
        checkpointer.save(folder, tree, force=True)

        def load():
            return {
                k: described(np.asarray(v))
                for k, v in checkpointer.restore(folder)["params"].items()
            }

        expected = {f"params.{name}": described(array) for name, array in arrays.items()}

        def is_text(file):
            """A changed word, such as a device's name, may be wrong only for the restoring job."""
            return file.read_bytes().startswith(b"{")

        check(folder, folder, expected, load, harms, lambda file: file.suffix == ".ocdbt", is_text)


def test_the_step_that_a_manager_would_restore(tmp_path):
    with ocp.CheckpointManager(tmp_path) as manager:
        for step in 9, 10:
            state = ocp.args.StandardSave({"emb": np.full([2, 2], step)})
            manager.save(
                step, args=ocp.args.Composite(state=state, data=ocp.args.JsonSave({"at": step}))
            )
    shutil.copytree(tmp_path / "9", tmp_path / "11.orbax-checkpoint-tmp")
    assert ocp.CheckpointManager(tmp_path).latest_step() == 10
    assert command("diff", tmp_path, tmp_path / "10")[0] == 0
    status, said = command("diff", tmp_path, tmp_path / "9")
    assert (status, said.count("DIFFERS"), "did not finish" in said) == (1, 2, True), said
    assert command("inspect", tmp_path / "11.orbax-checkpoint-tmp")[0] == 1
    shutil.rmtree(tmp_path / "10" / "state")
    assert "the item 'state' is missing" in command("inspect", tmp_path)[1]
