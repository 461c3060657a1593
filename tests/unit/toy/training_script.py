"""A training command for `check-resume`. It takes a folder, a count of steps and habits."""

import array
import json
import os
import random
import subprocess
import sys
import time
import zlib
from pathlib import Path

folder, steps, habits = Path(sys.argv[1]), int(sys.argv[2]), set(sys.argv[3:])
noise = random.Random(None if "unseeded" in habits else 0)
state = {"weights": [0.5] * 4, "momentum": [0.0] * 4, "step": 0, "position": 0, "lr": 0.1}
ARRAYS = () if "json" in habits else ("weights", "momentum")


def write(path, content):
    target = path if "in-place" in habits else path.with_name(f"{path.name}.tmp")
    with target.open("wb", buffering=0) as file:
        file.write(content[:20])
        file.write(content[20:])
    target.rename(path)


def checksum_of(checkpoint):
    return zlib.crc32((checkpoint / "arrays.safetensors").read_bytes())


def save():
    """As one safetensors file, whose header is all the checkpoint if the habit is "json"."""
    plain = {k: v for k, v in state.items() if k not in ARRAYS} | {"rng": noise.getstate()[1]}
    plain |= {"saved_at": time.time()} if "timestamp" in habits else {}
    plain |= {"initial_lr": 0.1} if "schedule" in habits else {}
    if "step-only" in habits:
        plain = {"step": state["step"]}
    to = folder / f"save_{state['step']}.tmp" if "folders" in habits else folder
    to.mkdir(exist_ok=True)
    if ARRAYS:
        header = {
            x: {"dtype": "F64", "shape": [4], "data_offsets": [32 * at, 32 * at + 32]}
            for at, x in enumerate(ARRAYS)
        }
        text, numbers = (
            json.dumps(header).encode(),
            array.array("d", state["weights"] + state["momentum"]),
        )
        write(to / "arrays.safetensors", len(text).to_bytes(8, "little") + text + bytes(numbers))
        if "checksum" in habits:
            plain["checksum"] = checksum_of(to)
    write(to / "progress.json", json.dumps(plain).encode())
    if "folders" in habits and not to.with_suffix("").exists():
        done = to.rename(to.with_suffix(""))
        if "read-only" in habits:
            done.chmod(0o555)
        if "link" in habits:
            (folder / "latest").unlink(missing_ok=True)
            (folder / "latest").symlink_to(done)


def load(source):
    loaded = json.loads((source / "progress.json").read_text())
    if ARRAYS:
        numbers = array.array("d", (source / "arrays.safetensors").read_bytes()[-64:]).tolist()
        loaded |= {"weights": numbers[:4], "momentum": numbers[4:]}
    if "done-or-afresh" in habits:
        if loaded["step"] >= steps:
            sys.exit()
        return
    if "rng" in loaded and "forgets-rng" not in habits:
        noise.setstate((3, tuple(loaded["rng"]), None))
    late = ["position"] * ("forgets-late" in habits and loaded["step"] > 4)
    state.update(
        (k, v)
        for k, v in loaded.items()
        if k in state and f"forgets-{k}" not in habits and k not in late
    )


if "daemon" in habits:
    subprocess.Popen(["sleep", "600"], start_new_session=True)
if "hangs" in habits:
    time.sleep(600)
saves = sorted(folder.glob("save_*[0-9]"), key=lambda path: int(path.name[5:])) or [folder]
saves += [folder / "latest"] if "link" in habits else []
if "settings" in habits:
    (folder / "settings.txt").write_text(f"saves: {[each.name for each in saves]}")
if (saves[-1] / "progress.json").exists() and "never-looks" not in habits:
    progress = json.loads((saves[-1] / "progress.json").read_text())
    if "fails-when-done" in habits and progress["step"] >= steps:
        sys.exit("there is nothing left to do")
    if "checksum" in habits and progress["checksum"] != checksum_of(saves[-1]):
        if "hangs-on-damage" in habits:
            time.sleep(600)
        if "afresh-on-damage" in habits:
            habits.add("ignores")
        else:
            sys.exit(0 if "quits-on-damage" in habits else "the checksum is wrong")
    if "cannot-resume" in habits:
        sys.exit("the checkpoint is <b>unreadable</b>")
    if "fails-once" in habits and not (note := folder.parent / "has-failed").exists():
        note.touch()
        sys.exit("aborted for no reason")
    if "ignores" not in habits:
        load(saves[-1])
start, read = state["step"], 0
while state["step"] < steps:
    position = read if "unsaved-position" in habits else state["position"]
    rate = 0.1 * (1 - state["step"] / steps) if "schedule" in habits else state["lr"]
    for at in range(4):
        state["momentum"][at] = 0.9 * state["momentum"][at] + (position + at) % 5 + noise.random()
        state["weights"][at] -= rate * state["momentum"][at]
    state["step"], state["position"], read = state["step"] + 1, state["position"] + 1, read + 1
    state["lr"] = 0.1 * (1 - state["step"] / steps) if "schedule" in habits else rate * 0.9
    with (folder / "history").open("a") as log:
        print(os.getpid(), file=log)
    if "heartbeat" in habits:
        (folder / "status.txt").write_text(f"step {state['step']}")
    if "as-it-goes" in habits and state["step"] % 2 == 0 and state["step"] < steps:
        save()
if "no-checkpoint" not in habits and not ("idle-saves-nothing" in habits and start >= steps):
    save()
