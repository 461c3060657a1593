"""A PyTorch job for `check-resume`. It takes a folder and habits, and is sound with none."""

import os
import sys
import threading
import time
from copy import deepcopy
from pathlib import Path

import torch
import torch.distributed as dist
from results import note_result
from torch import nn

STEPS = 9
folder, habits = Path(sys.argv[1]), set(sys.argv[2:])
if "ddp" in habits:
    dist.init_process_group("gloo")
rank = dist.get_rank() if dist.is_initialized() else 0
torch.manual_seed(0)
items, clicks = torch.randint(50, (64, 3)), torch.rand(64, 1).round()
if "unseeded" in habits:
    torch.seed()


def make_model():
    layers = nn.EmbeddingBag(50, 4), nn.BatchNorm1d(4), nn.Dropout(0.2), nn.Linear(4, 1)
    return nn.Sequential(*layers)


model = net = make_model()
torch.rand(rank)  # Each rank has a random state of its own.
if "ddp" in habits:
    model = nn.parallel.DistributedDataParallel(net)
if "compile" in habits:
    model = torch.compile(model, backend="aot_eager")
sparse = torch.optim.Adagrad(net[0].parameters(), 0.1)
dense = torch.optim.Adam(net[1:].parameters(), 0.01)
scheduler = torch.optim.lr_scheduler.StepLR(dense, 30)
average = {name: weight.detach().clone() for name, weight in net.named_parameters()}
step = position = 0


def save(state):
    if "in-a-thread" in habits:
        time.sleep(0.05)
    torch.save(state["rng"], folder / f"rng-{rank}.pt")
    if "in-a-thread" in habits:
        time.sleep(0.3)
    if rank == 0:
        torch.save(state, folder / "new.tmp")
        (folder / "new.tmp").rename(folder / "state.pt")


def loss_of(rows):
    return nn.functional.binary_cross_entropy_with_logits(model(items[rows]), clicks[rows])


def train(rows):
    loss_of(rows).backward()
    sparse.step()
    dense.step()


if (folder / "state.pt").exists():
    saved = torch.load(folder / "state.pt")
    if "replaces-model" in habits:
        model = net = make_model()
    net.load_state_dict(saved["model"])
    sparse.load_state_dict(saved["sparse"])
    if not habits & {"forgets-slots", f"forgets-slots-on-{os.environ.get('WORLD_SIZE')}"}:
        dense.load_state_dict(saved["dense"])
    if "forgets-rows" in habits:
        net[0].weight.data[7:9] = 0
    scheduler.load_state_dict(saved["scheduler"])
    average = saved.get("average", average)
    own = folder / f"rng-{0 if 'rng-of-rank-0' in habits else rank}.pt"
    torch.set_rng_state(torch.load(own) if own.exists() else saved["rng"])
    step = saved["step"]
    position = saved["position"] + 8 * ("skips" in habits)
if "compile-step" in habits:
    train = torch.compile(train, backend="aot_eager")
warm_up = 0 if "unsaved-warm-up" in habits else step
writer = None
while step < STEPS:
    for _ in range(2 if "accumulates" in habits else 0):
        loss_of(torch.arange(8)).backward()
    rows = (position + 8 * rank + torch.arange(8)) % len(items)
    train(rows)
    net.zero_grad()
    with torch.no_grad():
        net[3].bias += 0.01 * warm_up + ("noisy" in habits) * 1e-4 * (time.time_ns() % 997)
        average = {k: v.lerp(net.get_parameter(k), 0.1) for k, v in average.items()}
    step, position, warm_up = step + 1, position + 8, warm_up + 1
    if "steps-late" not in habits:
        scheduler.step()
    if "evaluates" in habits:  # With gradients on, and in training mode.
        scores = [loss_of(torch.arange(8)).item() for _ in range(3)]
    if "exports" in habits and rank == 0:
        torch.save(net.state_dict(), folder / "export.pt")
    if step % 3 == 0:
        state = {
            "model": net.state_dict(),
            "sparse": sparse.state_dict(),
            "dense": dense.state_dict(),
            "scheduler": scheduler.state_dict(),
            "rng": torch.get_rng_state(),
            "step": step,
            "position": position,
            "saved_at": time.time(),
        } | ({} if "unsaved-average" in habits else {"average": average})
        if "in-a-thread" in habits:
            if writer:
                writer.join()
            (writer := threading.Thread(target=save, args=[deepcopy(state)])).start()
        else:
            save(state)
    if "steps-late" in habits:
        scheduler.step()
if writer:
    writer.join()
if rank == 0:
    note_result(net.state_dict().values())
os._exit(0)  # While Python shuts down, one of Gloo's threads can abort the process.
