import torch
from torch import nn


def build():
    model = nn.Sequential(nn.EmbeddingBag(100, 8), nn.BatchNorm1d(8), nn.Linear(8, 1))
    model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters())
    return model, optimizer, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)


def batch(rng):
    return rng.integers(100, size=(16, 3)), None
