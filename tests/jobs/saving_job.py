"""A PyTorch job whose save is safe, or has one bad habit. It takes a folder, steps and habits."""

import copy
import os
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import torch
import torch.distributed as dist

folder, steps, habits = Path(sys.argv[1]), int(sys.argv[2]), set(sys.argv[3:])
rank = int(os.environ.get("RANK", 0))
if "RANK" in os.environ:
    dist.init_process_group("gloo")


def sync(path):
    if "no-sync" not in habits:
        os.fsync(descriptor := os.open(path, os.O_RDONLY))
        os.close(descriptor)


def saves():
    return sorted(folder.glob("done-*"))


def write(state):
    done = folder / f"done-{0 if 'in-place' in habits else state['step']:04}"
    into = done if "in-place" in habits else folder / "writing"
    for old in saves() if "deletes-first" in habits else ():
        old.rename(folder / "old")
        shutil.rmtree(folder / "old")
    into.mkdir(exist_ok=True)
    torch.save(state, into / f"{rank}.pt")
    sync(into / f"{rank}.pt")
    sync(into)
    if "no-barrier" in habits:
        time.sleep(0.5 if rank == 0 else 0)
    elif dist.is_initialized():
        dist.barrier()
    if rank == 0 and into != done and not done.exists():
        into.rename(done)
        sync(folder)
    if dist.is_initialized():
        dist.barrier()


def main():
    layers = [torch.nn.EmbeddingBag(20, 4), torch.nn.Dropout(0.2), torch.nn.Linear(4, 1)]
    model = torch.nn.Sequential(*layers)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
    parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
    step, must_stop, pool, pending = 0, False, ThreadPoolExecutor(1), None

    def save():
        nonlocal pending
        state = {name: each.state_dict() for name, each in parts.items()}
        state |= {"step": step, "rng": torch.get_rng_state()}
        if "async" not in habits:
            return write(state)
        pending and pending.result()
        pending = pool.submit(write, state if "no-copy" in habits else copy.deepcopy(state))
        return wait([pending], 0.2)  # So the writer nearly always wins the race with the next step.

    def on_notice(*_):
        nonlocal must_stop
        must_stop = True
        if "saves-in-handler" in habits:
            save()
            sys.exit()

    for last in saves()[-1:]:
        saved = torch.load(last / f"{rank}.pt")
        for name, each in parts.items():
            each.load_state_dict(saved[name])
        step, _ = saved["step"], torch.set_rng_state(saved["rng"])
    if not dist.is_initialized():
        signal.signal(signal.SIGTERM, on_notice)
    while step < steps and not must_stop:
        chance = os.urandom(1)[0] * 1e-4 if "unrepeatable" in habits else 0
        (model(torch.randint(20, (8, 2))) + chance).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
        step += 1
        if must_stop or step % 3 == 0:
            save()
    pending and pending.result()


main()
