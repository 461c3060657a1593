"""Prints, as JSON, fingerprints and snapshots of the same state under several shardings."""

import json
import multiprocessing
import sys

import torch
import torch.distributed as dist
import torch_models
import torchrec  # noqa: F401 (The ranks are forked, and so need not each import it.)

import shardproof
from shardproof._live import torch_tensors
from shardproof._live.frameworks import live_job

JOBS = [("Plain", 1), ("Replicated", 2), ("Sharded", 1), ("Sharded", 3), ("ByColumn", 2)]
JOBS += [("row_wise", 3), ("table_wise", 2), ("column_wise", 2)]


def rank_main(name, size, rank):
    dist.init_process_group(
        "gloo", f"file://{sys.argv[1]}/{name}{size}", rank=rank, world_size=size
    )
    own = getattr(torch_models, name, torch_models.TorchRec)()
    own.plan = name
    model, optimizer, scheduler = (*own.build(), None)[:3]
    for weight in model.parameters() if scheduler else ():
        weight.grad = torch.zeros_like(weight)
    optimizer.step()
    held = [x for x in live_job(model, optimizer).values() if torch_tensors.is_tensor(x.value)]
    for entry in held:
        whole = torch.arange(entry.value.size().numel()).reshape(entry.value.size())
        for start, block in torch_tensors.blocks(entry.value):
            block.copy_(
                whole[tuple(slice(a, a + b) for a, b in zip(start, block.shape, strict=True))]
            )
    line = shardproof.fingerprint(model, optimizer, scheduler)
    job = live_job(model, optimizer, scheduler)
    tables = [x for shard, _ in job.gather(job.for_a_snapshot()) for x in shard["tables"]]
    keys = sorted(key for table in tables if not table["slot"] for key in table["keys"])
    if rank == size - 1:
        torch_tensors.blocks(next(x.value for x in held if x.role == "dense-slot"))[0].tensor[
            0
        ] += 1
    try:
        shardproof.assert_fingerprint(line, model, optimizer, scheduler)
        complaint = None
    except AssertionError as error:
        complaint = str(error)
    if not rank:
        print(json.dumps([f"{name} {size}", line, keys, complaint]), flush=True)


for name, size in JOBS:
    context = multiprocessing.get_context("fork")
    ranks = [
        context.Process(target=rank_main, args=(name, size, at), daemon=True) for at in range(size)
    ]
    for each in ranks:
        each.start()
    for each in ranks:
        each.join(120)
        assert each.exitcode == 0
