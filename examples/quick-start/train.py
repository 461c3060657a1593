import sys
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp

folder = Path(sys.argv[1])
model = torch.nn.Embedding(100, 8)
optimizer = torch.optim.Adam(model.parameters())


def current_state(step):
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}


state = current_state(step=0)
if saves := sorted(folder.glob("step-*")):
    dcp.load(state, checkpoint_id=saves[-1])
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])

for step in range(state["step"] + 1, 101):
    ids = torch.arange(4) * step % 100
    model(ids).square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    if step % 5 == 0:
        dcp.save(current_state(step), checkpoint_id=folder / f"step-{step:03}")
