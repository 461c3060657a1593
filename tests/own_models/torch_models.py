"""PyTorch models of each supported kind, with a save routine. OWN_FAULT spoils it."""

import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn

FAULT = os.environ.get("OWN_FAULT")


def layers():
    return nn.Sequential(nn.EmbeddingBag(7, 5), nn.BatchNorm1d(5), nn.Dropout(), nn.Linear(5, 1))


def with_optimizer(model):
    optimizer = torch.optim.Adam(model.parameters())
    return model, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 2)


class Plain:
    def build(self):
        return with_optimizer(layers())

    def batch(self, rng):
        return rng.integers(7, size=(6, 2)), None

    def save(self, *built_and_folder):
        *built, folder = built_and_folder
        if not dist.get_rank():
            torch.save([each.state_dict() for each in built], f"{folder}/last.pt")

    def restore(self, *built_and_folder):
        *built, folder = built_and_folder
        states = torch.load(f"{folder}/last.pt")
        for name, each, state in zip(
            ["model", "optimizer", "scheduler"], built, states, strict=True
        ):
            if FAULT not in (name, f"{name} on rank {dist.get_rank()}"):
                each.load_state_dict(state)


class LatestByName(Plain):
    """Its restore goes back to the ninth save once there is a tenth."""

    def save(self, *built_and_folder):
        *built, folder = built_and_folder
        own = f"{folder}/save-{len(os.listdir(folder)) + 1}"
        os.mkdir(own)
        super().save(*built, own)

    def restore(self, *built_and_folder):
        *built, folder = built_and_folder
        super().restore(*built, f"{folder}/{max(os.listdir(folder))}")


class Replicated(Plain):
    def build(self):
        return with_optimizer(nn.parallel.DistributedDataParallel(layers()))


class Sharded:
    batch = Plain.batch
    axis = 0

    def build(self):
        from torch.distributed.fsdp import fully_shard
        from torch.distributed.tensor import Shard, init_device_mesh

        model = nn.Sequential(nn.EmbeddingBag(7, 6), nn.Linear(6, 1))
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        fully_shard(model, mesh=mesh, shard_placement_fn=lambda x: Shard(self.axis * (x.ndim - 1)))
        return with_optimizer(model)


class ByColumn(Sharded):
    axis = 1


class TorchRec:
    plan = "row_wise"

    def build(self):
        import torchrec
        from fbgemm_gpu.split_embedding_configs import EmbOptimType
        from torchrec.distributed import sharding_plan
        from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
        from torchrec.distributed.types import ShardingPlan

        config = torchrec.EmbeddingBagConfig(name="user", num_embeddings=16, embedding_dim=8)
        bags = torchrec.EmbeddingBagCollection([config], device=torch.device("meta"))
        sharder = EmbeddingBagCollectionSharder({"optimizer": EmbOptimType.EXACT_ADAGRAD})
        size = dist.get_world_size()
        place = {"row_wise": [], "table_wise": [size - 1], "column_wise": [[0, size - 1]]}[
            self.plan
        ]
        placed = {"user": getattr(sharding_plan, self.plan)(*place, compute_kernel="fused")}
        plan = sharding_plan.construct_module_sharding_plan(
            bags, placed, sharder, size, size, "cpu"
        )
        model = torchrec.distributed.DistributedModelParallel(
            bags,
            device=torch.device("cpu"),
            plan=ShardingPlan({"": plan}),
            sharders=[sharder],
        )
        return model, model.fused_optimizer

    def batch(self, rng):
        import torchrec

        ids, lengths = torch.from_numpy(rng.integers(16, size=4)), torch.ones(4, dtype=torch.int32)
        return torchrec.KeyedJaggedTensor.from_lengths_sync(["user"], ids, lengths), None

    def loss(self, output, labels):
        return output.wait().values().sin().sum()

    def save(self, model, optimizer, folder):
        dcp.save(self.state(model, optimizer), checkpoint_id=folder)

    def restore(self, model, optimizer, folder):
        state = self.state(model, optimizer)
        dcp.load({k: v for k, v in state.items() if k != FAULT}, checkpoint_id=folder)

    def state(self, model, optimizer):
        return {"model": model.state_dict(), "optimizer": optimizer.state_dict()["state"]}
