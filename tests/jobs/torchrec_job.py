"""A TorchRec job with a fused optimizer. It takes a folder and habits."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
import torchrec
from fbgemm_gpu.split_embedding_configs import EmbOptimType
from results import note_result
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder

folder, habits = Path(sys.argv[1]), set(sys.argv[2:])
dist.init_process_group("gloo")
torch.manual_seed(0)


class Recommender(torch.nn.Module):
    def __init__(self):
        super().__init__()
        table = torchrec.EmbeddingBagConfig(40, 256, "item", feature_names=["item"])
        self.tables = torchrec.EmbeddingBagCollection([table], device=torch.device("meta"))
        self.head = torch.nn.Linear(256, 1)

    def forward(self, features):
        return self.head(self.tables(features).values())


class Sharder(EmbeddingBagCollectionSharder):
    def sharding_types(self, _device):
        return ["table_wise" if "table-wise" in habits else "column_wise"]


fused = {"optimizer": EmbOptimType.EXACT_ADAGRAD, "learning_rate": 0.1}
model = torchrec.distributed.DistributedModelParallel(
    Recommender(), device=torch.device("cpu"), sharders=[Sharder(fused)]
)
optimizer = torch.optim.SGD(model.module.head.parameters(), 0.1)


def state():
    slots = {} if "unsaved-slots" in habits else model.fused_optimizer.state_dict()["state"]
    return {"model": model.state_dict(), **slots}


saved = sorted(folder.iterdir())
if saved:
    dcp.load(loaded := state(), checkpoint_id=saved[-1])
    model.load_state_dict(loaded["model"])
for step in range(2 * len(saved), 7):
    ids = torch.randint(
        40, (8,), generator=torch.Generator().manual_seed(10 * step + dist.get_rank())
    )
    batch = torchrec.KeyedJaggedTensor(["item"], ids, lengths=torch.full((4,), 2))
    (model(batch) - 1).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 2:
        dcp.save(state(), checkpoint_id=folder / f"step-{step + 1}")
if dist.get_rank() == 0:
    note_result(each.detach() for each in model.module.head.parameters())
dist.barrier()
os._exit(0)  # While Python shuts down, one of Gloo's threads can abort the process.
