"""The readers of torch.save, DCP and safetensors, against the real libraries."""

import json
import subprocess
import sys
from collections import OrderedDict

import joblib
import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
import torchsnapshot
import transformers
from hypothesis import given
from hypothesis import strategies as st
from torch.distributed.checkpoint._extension import ZStandard
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

from written import (
    changes,
    check,
    check_changes,
    command,
    examples,
    harms,
    named_arrays,
    new_folder,
    read,
)

pytestmark = pytest.mark.filterwarnings("ignore")
OLD_DTYPES = ["float32", "float16", "bfloat16", "float64", "int8", "uint8", "int64", "bool"]
DTYPES = [*OLD_DTYPES, "int16", "uint16", "complex64", "float8_e4m3fn", "float8_e5m2"]
SHARDED = """
import sys, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
import torchsnapshot
from torch.distributed._shard import sharded_tensor
from torch.distributed._shard.sharding_spec import ChunkShardingSpec
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

folder, rank, size = sys.argv[1], int(sys.argv[2]), 3
dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=size)
mesh, whole = init_device_mesh("cpu", (size,)), torch.load(f"{folder}/whole.pt")
for name, place in {"rows": Shard(0), "columns": Shard(1), "copies": Replicate()}.items():
    state = {key: distribute_tensor(each, mesh, [place]) for key, each in whole["model"].items()}
    writer = dcp.HuggingFaceStorageWriter(f"{folder}/{name}.safetensors", save_distributed=True)
    dcp.save(state, storage_writer=writer)
    for collectives in True, False:
        to = f"{folder}/{name}-{collectives}"
        dcp.save(whole | {"model": state}, checkpoint_id=to, use_collectives=collectives)
# TorchSnapshot knows only the older kind of sharded tensor.
places = [f"rank:{x}/cpu" for x in range(size)]
table = sharded_tensor.empty(ChunkShardingSpec(0, places), 7, 5)
table.local_shards()[0].tensor.copy_(whole["model"]["uneven"].chunk(size)[rank])
state = torchsnapshot.StateDict(whole["model"] | {"uneven": table})
own = torchsnapshot.StateDict(rank=rank)
everything = {"model": state, "own": own}
torchsnapshot.Snapshot.take(f"{folder}/snapshot", everything, replicated=["model/*"])
dist.barrier()
"""


def tensor_of(array):
    cells = torch.from_numpy(array.reshape(-1).view("u1").copy())
    dtype = getattr(torch, array.dtype.name)
    return (
        cells.view(dtype).reshape(array.shape)
        if array.size
        else torch.zeros(array.shape, dtype=dtype)
    )


def described(tensors, prefix=""):
    def one(tensor):
        flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().reshape(-1))
        content = flat.view(torch.uint8).numpy().tobytes() if tensor.numel() else b""
        return str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), content

    return {prefix + name: one(tensor) for name, tensor in tensors.items()}


def viewed(tensor, how):
    if tensor.ndim < 2 or how == "plain":
        return tensor
    views = {"turned": tensor.transpose(0, 1), "sliced": tensor[1:, ::2]}
    return views.get(how, torch.nn.Parameter(tensor, requires_grad=False))


@examples(25)
@given(st.data(), st.booleans(), st.sampled_from(["plain", "turned", "sliced", "parameter"]), harms)
def test_torch_save(data, is_archive, how, harms):
    arrays = data.draw(named_arrays(DTYPES if is_archive else OLD_DTYPES))
    tensors = OrderedDict((name, viewed(tensor_of(x), how)) for name, x in arrays.items())
    with new_folder() as folder:
        path = folder / "last.pt"
        torch.save({"model": tensors, "step": 3}, path, _use_new_zipfile_serialization=is_archive)

        def load():
            loaded = torch.load(path)
            return described(loaded["model"]), loaded["step"]

        # A flipped bit in the older format's pickle could ask PyTorch for any amount of memory.
        harms = [each for each in harms if is_archive or each[0] != "flip"]
        check(folder, path, described(tensors, "model."), load, harms, lambda _: is_archive)


@examples(20)
@given(named_arrays(DTYPES), st.booleans(), st.sampled_from(["one", "many", "zstd"]), harms)
def test_dcp(arrays, is_turned, layout, harms):
    tensors = {
        k: viewed(tensor_of(v), "turned" if is_turned else "plain") for k, v in arrays.items()
    }
    with new_folder() as folder:
        extensions = [ZStandard()] if layout == "zstd" else None
        writer = dcp.FileSystemWriter(folder, layout != "many", False, _extensions=extensions)
        dcp.save({"model": tensors, "lr": 0.1}, storage_writer=writer, no_dist=True)

        def load():
            zeros = {name: torch.zeros_like(each) for name, each in tensors.items()}
            dcp.load(state := {"model": zeros, "lr": 0.0}, checkpoint_id=folder, no_dist=True)
            return described(state["model"]), state["lr"]

        expected = described(tensors, "model.")
        check(folder, folder, expected, load, harms, lambda file: file.suffix == ".distcp")


@examples(25)
@given(named_arrays([*DTYPES, "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"]), harms)
def test_safetensors(arrays, harms):
    tensors = {name: tensor_of(array) for name, array in arrays.items()}
    with new_folder() as folder:
        safetensors.torch.save_file(tensors, path := folder / "weights.safetensors", {"a": "b"})

        def load():
            return described(safetensors.torch.load_file(path))

        check(folder, path, described(tensors), load, harms, lambda _: False)


@examples(15)
@given(named_arrays(OLD_DTYPES, least=1), st.booleans(), changes)
def test_torchsnapshot(arrays, is_batched, changes):
    tensors = {name: tensor_of(array) for name, array in arrays.items()}
    # The ledger has this as torchsnapshot-odd-bfloat16-cannot-save.
    is_cut = any(x.dtype == torch.bfloat16 and x.numel() % 2 for x in tensors.values())
    plain = {"lr": 0.1, "betas": [0.9, 0.99], "no": None}
    with new_folder() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHSNAPSHOT_DISABLE_BATCHING", str(is_cut or not is_batched))
        patch.setenv("TORCHSNAPSHOT_MAX_CHUNK_SIZE_BYTES_OVERRIDE", "9000")
        torchsnapshot.Snapshot.take(str(folder), {"job": torchsnapshot.StateDict(tensors, **plain)})
        if is_cut:
            assert "is truncated" in command("inspect", folder)[1]
            return
        torch.save({"job": tensors | plain}, whole := folder.with_name("whole.pt"))
        assert read(folder) == described(tensors, "job.")
        assert [command("diff", whole, folder)[0], command("inspect", folder)[0]] == [0, 0]

        def load():
            state = torchsnapshot.StateDict({k: torch.zeros_like(v) for k, v in tensors.items()})
            torchsnapshot.Snapshot(str(folder)).restore({"job": state})
            return described({k: state[k] for k in tensors}), {k: state[k] for k in plain}

        check_changes(folder, load, changes)


@examples(10)
@given(named_arrays(OLD_DTYPES, least=1), st.booleans(), changes)
def test_the_safetensors_writer_of_dcp(arrays, is_distributed, changes):
    tensors = {name: tensor_of(array) for name, array in arrays.items()}
    with new_folder() as folder:
        writer = dcp.HuggingFaceStorageWriter(str(folder), save_distributed=is_distributed)
        dcp.save(tensors, storage_writer=writer, no_dist=True)
        assert (read(folder), command("inspect", folder)[0]) == (described(tensors), 0)

        def load():
            state = {name: torch.zeros_like(each) for name, each in tensors.items()}
            dcp.load(state, storage_reader=dcp.HuggingFaceStorageReader(str(folder)), no_dist=True)
            return described(state)

        check_changes(folder, load, changes)


@pytest.mark.parametrize("compress", [0, 3, "gzip"])
def test_joblib_is_unsupported_and_not_malformed(tmp_path, compress):
    for number in 0, 1:
        joblib.dump({"w": np.arange(9) + number}, tmp_path / f"{number}.pkl", compress)
    status, said = command("inspect", tmp_path / "0.pkl")
    assert (status, "joblib's format, which is unsupported" in said) == (2, True), said
    assert command("diff", tmp_path / "0.pkl", tmp_path / "1.pkl")[0] == 1


def test_every_dtype_that_safetensors_knows_is_read(tmp_path):
    def write(dtype, size):
        header = json.dumps({"w": {"dtype": dtype, "shape": [2, 4], "data_offsets": [0, size]}})
        content = len(header).to_bytes(8, "little") + header.encode() + bytes(size)
        (tmp_path / "w.safetensors").write_bytes(content)
        return content

    with pytest.raises(safetensors.SafetensorError) as refusal:
        safetensors.deserialize(write("?", 0))
    dtypes = str(refusal.value).partition("one of")[2].split("`")[1::2]
    assert len(dtypes) >= 22
    for dtype, size in ((x, size) for x in dtypes for size in (4, 6, 8, 16, 32, 64)):
        try:
            is_valid = bool(safetensors.deserialize(write(dtype, size)))
        except safetensors.SafetensorError:
            is_valid = False
        assert command("inspect", tmp_path)[0] == (0 if is_valid else 2), (dtype, size)


def test_every_sharding_of_three_ranks_equals_the_whole(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    model = {"uneven": torch.rand(7, 5), "few": torch.rand(2, 1), "cube": torch.rand(4, 4, 3)}
    torch.save(
        {"model": model, "optimizer": {"lr": 0.5, "betas": (0.9, 0.99)}}, tmp_path / "whole.pt"
    )
    ranks = [subprocess.Popen([sys.executable, "-c", SHARDED, tmp_path, x]) for x in "012"]
    try:
        assert [rank.wait(300) for rank in ranks] == [0, 0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    folders = sorted(tmp_path.glob("*-*"))
    assert len(folders) == 6
    for folder in folders:
        status, said = command("diff", tmp_path / "whole.pt", folder)
        assert status == 0, said
    for folder in [*tmp_path.glob("*.safetensors"), tmp_path / "snapshot"]:
        status, said = command("diff", tmp_path / "whole.pt", folder, "--weights")
        assert (status, command("inspect", folder)[0]) == (0, 0), said
    assert "'rank 2/own.rank'" in command("inspect", tmp_path / "snapshot", "--json")[1].replace(
        '"', "'"
    )
    next((tmp_path / "rows.safetensors").glob("shard-00002-*")).unlink()
    assert "do not cover it" in command("inspect", tmp_path / "rows.safetensors")[1]
    model["uneven"][:, 2:4] = 0
    torch.save({"model": model}, tmp_path / "other.pt")
    said = command("diff", tmp_path / "other.pt", tmp_path / "columns-True", "--only", "model.*")[1]
    for words in "all zero in the first", "only columns 2 to 3", "the piece at [0, 2] in __1_0":
        assert words in said
    (tmp_path / "rows-False" / "__2.metadata").unlink()
    assert "__2.metadata is missing" in command("inspect", tmp_path / "rows-False")[1]


def test_whatever_else_a_pickle_holds_is_compared(tmp_path):
    def state(number):
        return {
            "numpy": np.arange(4) + (number == 1),
            "scalar": np.float32(number == 2),
            "sparse": torch.tensor([[0.0, 1.0 + (number == 3)]]).to_sparse(),
            "set": {"a", "b", str(number == 4)},
            "object": range(int(number == 5)),
            "a": {"b": number == 6},
            "a.b": number == 7,
        }

    for number in range(8):
        torch.save(state(number), tmp_path / f"{number}.pt")
        status, said = command("diff", tmp_path / "0.pt", tmp_path / f"{number}.pt")
        assert (status, said.count("DIFFERS")) == (bool(number), bool(number)), said


def three_ways(model, folder, shard_size):
    model.save_pretrained(folder / "safetensors", max_shard_size=shard_size)
    model.save_pretrained(folder / "bin", max_shard_size=shard_size, safe_serialization=False)
    dcp.save(model.state_dict(), checkpoint_id=folder / "dcp", no_dist=True)
    assert len(list(folder.glob("*/*-00002-of-*"))) == 2
    for name in "safetensors", "bin", "dcp":
        assert command("inspect", folder / name)[0] == 0
    for first, second in ("safetensors", "bin"), ("bin", "dcp"), ("dcp", "safetensors"):
        status, said = command("diff", folder / first, folder / second)
        assert status == 0, said


def test_a_tied_model_is_equal_in_three_formats(tmp_path):
    config = transformers.GPT2Config(vocab_size=50, n_embd=8, n_layer=2, n_head=1, n_positions=8)
    three_ways(model := transformers.GPT2LMHeadModel(config), tmp_path, 3000)
    dcp_to_torch_save(tmp_path / "dcp", tmp_path / "whole.pt")
    assert read(tmp_path / "whole.pt") == read(tmp_path / "dcp")
    untied = model.state_dict() | {"lm_head.weight": model.lm_head.weight + 1}
    torch.save(untied, tmp_path / "untied.pt")
    assert command("diff", tmp_path / "safetensors", tmp_path / "untied.pt")[0] == 1


@pytest.mark.extended
def test_distilgpt2_is_equal_in_three_formats(tmp_path):
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    three_ways(model, tmp_path, "100MB")
