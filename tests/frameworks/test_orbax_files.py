"""The reader of Orbax's checkpoints, against the real library."""

import json
import shutil

import flax.serialization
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


def test_a_descriptor_and_the_users_own_metadata(tmp_path):
    for number in 0, 1:
        with ocp.CheckpointManager(tmp_path / str(number)) as manager:
            state = ocp.args.Composite(state=ocp.args.StandardSave({"emb": np.ones(2)}))
            manager.save(1, args=state, custom_metadata={"position": number})
    assert (
        "'custom_metadata.position': DIFFERS" in command("diff", tmp_path / "0", tmp_path / "1")[1]
    )
    # Google's own builds add this item, and the public restore passes over it.
    save = tmp_path / "0" / "1" / "_CHECKPOINT_METADATA"
    fields = json.loads(save.read_text())
    fields["item_handlers"]["descriptor"] = "orbax.checkpoint.google.DescriptorHandler"
    save.write_text(json.dumps(fields))
    assert command("inspect", tmp_path / "0")[0] == 0
    assert ocp.CheckpointManager(tmp_path / "0").restore(1)["state"]["emb"].sum() == 2
    (save.parent / "descriptor").mkdir()
    (save.parent / "descriptor" / "descriptor.pbtxt").write_text('uuid: "1"')
    assert [
        command("inspect", tmp_path / "0")[0],
        command("diff", save.parent, tmp_path / "0")[0],
    ] == [0, 0]


@examples(25)
@given(
    named_arrays(DTYPES), st.sampled_from(["state.msgpack", "checkpoint_3"]), st.booleans(), harms
)
def test_flax(arrays, name, is_chunked, harms):
    with new_folder() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(flax.serialization, "MAX_CHUNK_SIZE", 1000 if is_chunked else 1 << 30)
        state = {"params": arrays, "step": np.int32(3), "rates": (0.1, 2j), "note": "a"}
        (folder / name).write_bytes(flax.serialization.to_bytes(state))

        def load():
            state = flax.serialization.msgpack_restore((folder / name).read_bytes())
            return {k: described(v) for k, v in state.pop("params").items()}, repr(state)

        expected = {f"params.{name}": described(array) for name, array in arrays.items()}
        check(folder, folder / name, expected, load, harms, lambda _: False)
