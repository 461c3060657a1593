"""A loop whose save is safe, or has one bad habit. It takes a folder, a count of steps and habits.

With the habit "two-ranks" it starts a second rank, and the two meet through a pair of sockets.
"""

import copy
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np

import shardproof

folder, steps, habits = Path(sys.argv[1]), int(sys.argv[2]), set(sys.argv[3:])
if "two-ranks" in habits and "RANK" not in os.environ:
    ranks = []
    for number, end in enumerate(socket.socketpair()):
        variables = os.environ | {"RANK": str(number), "WORLD_SIZE": "2"}
        ranks.append(subprocess.Popen([sys.executable, *sys.argv], stdin=end, env=variables))
        end.close()
    sys.exit(max(abs(each.wait()) for each in ranks))
rank = int(os.environ.get("RANK", 0))
noise = np.random.default_rng(None if "unseeded" in habits else rank)
state = {"weights": noise.normal(size=(3, 2)), "momentum": np.zeros((3, 2))}
step, is_asked_to_stop, writer = 0, False, None


def barrier():
    with suppress(ConnectionError):
        if "two-ranks" not in habits or (os.write(0, b".") and os.read(0, 1)):
            return
    if "commits-anyway" not in habits:
        sys.exit("the other rank has gone")


def sync(path):
    if not {"no-sync", f"no-{'folder' if path.is_dir() else 'file'}-sync"} & habits:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def write(path, content):
    try:
        with path.open("wb") as file:
            pickle.dump(content, file)
    except OSError:
        if "swallows-write-error" not in habits:
            raise
    sync(path)


def point_to(name):
    write(folder / "latest.tmp", str(folder / name) if "absolute" in habits else name)
    (folder / "latest.tmp").replace(folder / "latest")
    sync(folder)


def prune(keep):
    for path in () if "sorts-as-text" in habits else folder.glob("step-*"):
        if path.name not in keep:
            shutil.rmtree(path)


def save_by_renaming(state, step, generator):
    (new := folder / "new").mkdir(exist_ok=True)
    write(new / f"state{rank}.pkl", state | {"step": step})
    write(new / f"noise{rank}.pkl", generator)
    if "no-barrier" in habits:
        time.sleep(0.3 if rank == 0 else 0)
    else:
        barrier()
    if rank == 0:
        shutil.rmtree(folder / f"step-{step}", ignore_errors=True)
        point_to(new.rename(folder / f"step-{step}").name)


def save(state, step, generator):
    name = "step-0" if "in-place" in habits else f"step-{step}"
    if rank == 0 and "deletes-first" in habits:
        (folder / "latest").unlink(missing_ok=True)
        prune([])
    if rank == 0 and "pointer-first" in habits:
        point_to(name)
    if "renames-folder" in habits:
        save_by_renaming(state, step, generator)
        return
    (folder / name).mkdir(exist_ok="needs-a-new-folder" not in habits)
    write(folder / name / f"state{rank}.pkl", state | {"step": step})
    if "optional-last" not in habits:
        write(folder / name / f"noise{rank}.pkl", generator)
    sync(folder / name)
    sync(folder)
    if "no-barrier" not in habits:
        barrier()
    if rank == 0:
        point_to(name)
        prune([name, f"step-{step - 2}"])
    if "optional-last" in habits:
        write(folder / name / "noise.tmp", generator)
        (folder / name / "noise.tmp").rename(folder / name / f"noise{rank}.pkl")


def save_now():
    global writer
    if writer:
        writer.join()
    if "async" in habits:
        own = state if "no-copy" in habits else copy.deepcopy(state)
        writer = threading.Thread(target=save, args=(own, step, noise.bit_generator.state))
        writer.start()
        writer.join(0.1)  # So it nearly always wins the race with the next step.
        return
    try:
        save(state, step, noise.bit_generator.state)
    except OSError as error:
        if "warns" in habits:
            print(f"The save failed: {error}")
        elif "swallows-save-error" not in habits:
            raise


def on_notice(*_):
    global is_asked_to_stop
    is_asked_to_stop = True
    if "saves-in-handler" in habits:
        save_now()
        sys.exit()


if (folder / "latest").exists():
    saved = folder / pickle.loads((folder / "latest").read_bytes())
    if "sorts-as-text" in habits:
        saved = max(x.parent for x in folder.glob("step-*/noise0.pkl") if x.stat().st_size > 99)
    state = pickle.loads((saved / f"state{rank}.pkl").read_bytes())
    step = state.pop("step")
    if (saved / f"noise{rank}.pkl").exists():
        noise.bit_generator.state = pickle.loads((saved / f"noise{rank}.pkl").read_bytes())
if {"saves-in-handler", "saves-after-notice"} & habits:
    signal.signal(signal.SIGTERM, on_notice)
while step < steps and not is_asked_to_stop:
    if "unwatched" not in habits:
        shardproof.observe(state, np.arange(step, step + 4))
    barrier()
    chance = int.from_bytes(os.urandom(2), "little") * 1e-9 if "unrepeatable" in habits else 0
    state["momentum"] *= 0.9
    state["momentum"] += step + noise.normal() + chance
    state["weights"] -= 0.1 * state["momentum"]
    step += 1
    if is_asked_to_stop or (step == steps if "at-the-end" in habits else step % 2 == 0):
        save_now()
