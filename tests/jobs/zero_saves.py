"""Trains under each ZeRO stage, and saves a checkpoint with what DeepSpeed itself gathers of it.

It takes a folder, and the names of the ways to save. Every rank gets the same batch.
"""

import os
import sys
from pathlib import Path

import deepspeed
import torch
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint


class Model(torch.nn.Module):
    """It has sizes that no rank count divides, a tied weight, a frozen one and a buffer."""

    def __init__(self):
        super().__init__()
        self.emb, self.head = torch.nn.Embedding(7, 3), torch.nn.Linear(3, 7)
        self.frozen, self.mix = torch.nn.Linear(3, 3).requires_grad_(False), torch.nn.Linear(3, 3)
        self.head.weight = self.emb.weight
        self.register_buffer("seen", torch.arange(5))

    def forward(self, ids):
        return self.head(self.mix(self.frozen(self.emb(ids)))).float().square().mean()


def save(folder, way):
    torch.manual_seed(0)
    model = Model()
    groups = [{"params": [model.emb.weight, model.head.bias]}, {"params": model.mix.parameters()}]
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "zero_optimization": {"stage": int(way[0])},
        "bf16": {"enabled": "bf16" in way},
    }
    if "subgroups" in way:
        config["zero_optimization"]["sub_group_size"] = 2
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=torch.optim.Adam(groups), config=config
    )
    for step in range(2):
        engine.backward(engine(torch.arange(4) + step))
        engine.step()
        engine.save_checkpoint(folder / way, client_state={"position": step})
    if engine.global_rank == 0 and way != "0":
        torch.save(get_fp32_state_dict_from_zero_checkpoint(folder / way), folder / f"{way}.bin")


deepspeed.init_distributed("gloo")
for way in sys.argv[2:]:
    save(Path(sys.argv[1]), way)
torch.distributed.barrier()
os._exit(0)  # While Python shuts down, one of Gloo's threads can abort the process.
