"""Rewrites PyTorch's files in fixtures/checkpoints/. Run it with the Python of torchrec-1.8."""

import os
import shutil
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp

os.chdir(
    Path(__file__).parents[1] / "fixtures" / "checkpoints"
)  # DCP records the path it is given.
for name in "dcp", "torch":
    shutil.rmtree(name, ignore_errors=True)
    os.mkdir(name)
state = {"model": {"emb.weight": torch.arange(6.0).reshape(3, 2).T}, "lr": [0.5, 0.25]}
dcp.save(state, checkpoint_id="dcp", no_dist=True)
torch.save(state, "torch/new.pt")
torch.save(state, "torch/old.pt", _use_new_zipfile_serialization=False)
