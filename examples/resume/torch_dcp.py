"""Trains a small recommender with FSDP2, and saves it with torch.distributed.checkpoint.

shardproof check-resume --steps 8 --ranks 2 -- \\
    torchrun --standalone --nproc-per-node {ranks} torch_dcp.py {dir} {steps}
"""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

BATCH_SIZE = 16


def main(folder: Path, steps: int) -> None:
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    items, clicks = torch.randint(100, (1000, 3)), torch.rand(1000, 1).round()
    model = nn.Sequential(nn.EmbeddingBag(100, 8), nn.Dropout(0.2), nn.Linear(8, 1))
    fully_shard(model, mesh=init_device_mesh("cpu", (size,)))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=3, gamma=0.5)
    # The first call takes a step with zero gradients to make the slots, so every run must make it.
    get_state_dict(model, optimizer)
    step = position = 0

    def state() -> dict:
        weights, slots = get_state_dict(model, optimizer)
        progress = {"step": step, "position": position, "rng": torch.get_rng_state()}
        return {
            "model": weights,
            "optimizer": slots,
            "scheduler": scheduler.state_dict(),
        } | progress

    if saved := sorted(folder.glob("ckpt-*"), key=lambda path: int(path.name[5:])):
        loaded = state()
        dcp.load(loaded, checkpoint_id=saved[-1])
        weights, slots = loaded["model"], loaded["optimizer"]
        set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=slots)
        scheduler.load_state_dict(loaded["scheduler"])
        torch.set_rng_state(loaded["rng"])
        position = loaded["position"]
        step = loaded["step"]

    while step < steps:
        batch = (position + rank * BATCH_SIZE + torch.arange(BATCH_SIZE)) % len(items)
        nn.functional.binary_cross_entropy_with_logits(
            model(items[batch]), clicks[batch]
        ).backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
        step, position = step + 1, position + size * BATCH_SIZE

    # The checkpoint gets its name only when it is complete, and replaces none that is.
    dcp.save(state(), checkpoint_id=folder / "unfinished.tmp")
    if rank == 0:
        number = int(saved[-1].name[5:]) + 1 if saved else 1
        (folder / "unfinished.tmp").rename(folder / f"ckpt-{number}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
    # While Python shuts down, one of Gloo's threads can abort the process (PyTorch issue 190489).
    os._exit(0)
