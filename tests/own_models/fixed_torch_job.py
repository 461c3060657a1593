"""A PyTorch job whose state is the same on every machine, for files that releases have stored."""

import numpy as np
import torch
from torch import nn


class Remembering(nn.Linear):
    def get_extra_state(self):
        return {"seen": [1, 2], "counts": np.arange(3), "rate": np.float32(0.5)}

    def set_extra_state(self, state):
        pass


def build():
    model = nn.Sequential(nn.Embedding(5, 3), nn.BatchNorm1d(3), Remembering(3, 2)).bfloat16()
    model.register_buffer("phases", torch.tensor([1j, 2], dtype=torch.complex128), persistent=False)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.25)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 5], 0.5)
    for weight in model.parameters():
        weight.grad = torch.zeros_like(weight)
    optimizer.step()
    scheduler.step()
    slots = [x for own in optimizer.state.values() for x in own.values() if x.ndim]
    for number, tensor in enumerate([*model.parameters(), *slots]):
        tensor.data.copy_(torch.arange(tensor.numel()).reshape(tensor.shape) + number)
    return model, optimizer, scheduler


def change(model, optimizer, scheduler):
    model[0].weight.data[4, 2] += 1
