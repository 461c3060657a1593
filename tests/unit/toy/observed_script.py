"""A loop that calls `shardproof.observe`. It takes a folder, a count of steps and habits."""

import os
import pickle
import sys
import time
from pathlib import Path

import numpy as np

import shardproof

folder, steps, habits = Path(sys.argv[1]), int(sys.argv[2]), set(sys.argv[3:])
noise = np.random.default_rng(None if "unseeded" in habits else 0)
unused = np.random.default_rng()
data = np.arange(48.0).reshape(24, 2)
state = {"weights": noise.normal(size=(3, 2)), "momentum": np.zeros((3, 2)), "step": 0}
position = warm_up = 0


def save():
    saved = state | {"position": position, "noise": noise.bit_generator.state, "at": time.time()}
    saved = {k: v for k, v in saved.items() if f"unsaved-{k}" not in habits}
    name = f"step-{state['step']}.pkl" if "numbered" in habits else "state.pkl"
    name = "resumed-state.pkl" if "saves-elsewhere" in habits and loaded else name
    target = folder / (name if "in-place" in habits else "new.tmp")
    target.write_bytes(pickle.dumps(saved))
    target.rename(folder / name)


def checkpoint():
    if "on-a-flag" in habits:
        return next((Path(x[7:]) for x in habits if x.startswith("--from=")), None)
    if "oldest" in habits:
        return min(folder.glob("step-*"), default=None)
    return max(folder.glob("s*.pkl"), key=lambda x: (len(x.name), x.name), default=None)


loaded = pickle.loads(checkpoint().read_bytes()) if checkpoint() else {}
if "full-disk" in habits and loaded:
    try:
        Path("/dev/full").write_bytes(b"x")
    except OSError:
        sys.exit(1)
loaded = {k: v for k, v in loaded.items() if f"forgets-{k}" not in habits}
state |= {k: v for k, v in loaded.items() if k in state}
position = loaded.get("position", 0) + ("skips" in habits and bool(loaded))
noise.bit_generator.state = loaded.get("noise", noise.bit_generator.state)
first = state["step"] if "counts-further" in habits else 0
if "shuffles" in habits and loaded:
    data = data[::-1]
saves_as_it_goes = not (
    {"at-the-end", "never-saves"} & habits or ("only-best" in habits and loaded)
)
while state["step"] < first + steps:
    batch = data[4 * (position % 6) :][:4]
    shardproof.observe(state, batch)
    if "crashes" in habits and loaded:
        raise RuntimeError("<b>no such slot</b>")
    rate = 0.1 * (1 - state["step"] / steps) if "schedule" in habits else 0.1
    rate *= min(1, (warm_up := warm_up + 1) / 50) if "unsaved-warm-up" in habits else 1
    chance = int.from_bytes(os.urandom(2), "little") * 1e-9 if "unrepeatable" in habits else 0
    state["momentum"] = 0.9 * state["momentum"] + batch.mean() + noise.normal() + chance
    state["weights"] = state["weights"] - rate * state["momentum"]
    state["step"], position = state["step"] + 1, position + 1
    if "counts-from-resume" in habits and loaded and state["step"] % 2 == 0:
        right, position = position, position - loaded["position"]
        save()
        position = right
    elif state["step"] % 2 == 0 and saves_as_it_goes:
        save()
    if "exports" in habits:
        np.save(folder / "export.npy", state["weights"])
    if "logs" in habits:
        (folder / "metrics.json").write_text(f'{{"time": {time.time()}}}')
        print("x" * 2_000_000)
if "at-the-end" in habits:
    save()
