"""Trains a model under FSDP2 on so many ranks, and saves it with DCP beside its fingerprint.

Each further argument is a fault, with which it saves once more, into a folder of that name.
"""

import multiprocessing
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torch_models
from torch.distributed.checkpoint.state_dict import get_state_dict

import shardproof


def spoil(state, fault):
    """The fault comes before the save, so the files' own checksums hold."""
    table = state["model"]["0.weight"]
    if fault == "flipped-bit":
        state["model"]["0.weight"] = table = table.clone()
        if dist.get_rank() == dist.get_world_size() - 1:
            table.to_local().view(torch.int32)[0, 1] ^= 1
    elif fault == "lost-row":
        state["model"]["0.weight"] = table.full_tensor()[:-1]
    elif fault == "lost-slot":
        slots = state["optimizer"]["state"]
        slots["0.weight"] = {k: v for k, v in slots["0.weight"].items() if k != "exp_avg_sq"}


def rank_main(size, rank):
    dist.init_process_group("gloo", f"file://{Path.cwd()}/store{size}", rank=rank, world_size=size)
    torch.manual_seed(0)
    model, optimizer, scheduler = torch_models.Sharded().build()
    model(torch.tensor([[rank, 6], [2, 3]])).square().sum().backward()
    optimizer.step()
    scheduler.step()
    line = shardproof.fingerprint(model, optimizer, scheduler)
    for fault in ["whole", *sys.argv[2:]]:
        weights, slots = get_state_dict(model, optimizer)
        state = {"model": weights, "optimizer": slots, "scheduler": scheduler.state_dict()}
        spoil(state, fault)
        dcp.save(state, checkpoint_id=f"{size}/{fault}")
    if not rank:
        Path(f"{size}/line").write_text(line)
    dist.barrier()
    os._exit(0)  # Gloo can abort as Python exits.


for size in map(int, sys.argv[1].split(",")):
    context = multiprocessing.get_context("fork")
    ranks = [context.Process(target=rank_main, args=(size, at), daemon=True) for at in range(size)]
    for each in ranks:
        each.start()
    for each in ranks:
        each.join(120)
        assert each.exitcode == 0
