"""Saves with torch.distributed.checkpoint so that no kill, full disk or power cut loses a save.

shardproof check-resume --power-cut --ranks 2 -- \\
    torchrun --standalone --nproc-per-node {ranks} safe_torch_dcp.py {dir} {steps}
"""

import os
import shutil
import signal
import sys
import threading
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safe_folders import commit, latest, unfinished
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

SAVE_EVERY = 2


def main(folder: Path, steps: int) -> None:
    # The handler only takes a note. In the middle of a step, the state is not fit to be saved.
    has_notice = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: has_notice.set())
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    items, clicks = torch.randint(100, (1000, 3)), torch.rand(1000, 1).round()
    model = nn.Sequential(nn.EmbeddingBag(100, 8), nn.Dropout(0.2), nn.Linear(8, 1))
    fully_shard(model, mesh=init_device_mesh("cpu", (size,)))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    # The first call takes a step with zero gradients to make the slots, so every run must make it.
    get_state_dict(model, optimizer)
    step = 0

    def state() -> dict:
        weights, slots = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": slots, "step": step, "rng": torch.get_rng_state()}

    if saved := latest(folder):
        loaded = state()
        dcp.load(loaded, checkpoint_id=saved)
        weights, slots = loaded["model"], loaded["optimizer"]
        set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=slots)
        torch.set_rng_state(loaded["rng"])
        step = loaded["step"]
    if rank == 0:
        shutil.rmtree(unfinished(folder), ignore_errors=True)

    must_stop = torch.tensor(0)
    while step < steps and not must_stop:
        batch = ((step * size + rank) * 16 + torch.arange(16)) % len(items)
        loss = nn.functional.binary_cross_entropy_with_logits(model(items[batch]), clicks[batch])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        step += 1
        # The ranks must agree, since the signal may reach them in different steps.
        dist.all_reduce(must_stop := torch.tensor(int(has_notice.is_set())))
        if must_stop or step % SAVE_EVERY == 0:
            dcp.save(state(), checkpoint_id=unfinished(folder))  # It waits for every rank.
            if rank == 0:
                commit(folder, step)
            dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
    # While Python shuts down, one of Gloo's threads can abort the process (PyTorch issue 190489).
    os._exit(0)
