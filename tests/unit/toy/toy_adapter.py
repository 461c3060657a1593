"""A small sharded store for testing shardproof itself. It is correct, but for TOY_FAULT."""

import ctypes
import importlib
import itertools
import json
import os
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

FAULTS = os.environ.get("TOY_FAULT", "").split()
SLOTS = {"sgd": [], "adam": ["m", "v"]}
SLOTS |= dict.fromkeys(["nadam", "lamb"], SLOTS["adam"])
RENAMED = "2" if "renames-tables" in FAULTS else ""  # In its checkpoints.
# With "loses-by-turns=01", every second restore loses its rows.
TURNS = itertools.cycle(next((x.partition("=")[2] for x in FAULTS if "-by-turns" in x), "0"))

if "litters" in FAULTS:
    tempfile.gettempdir()  # Python remembers it, in the fork server too.
if "threads" in FAULTS:
    threading.Thread(target=time.sleep, args=[600], daemon=True).start()


def versions():
    return {"toy": os.environ.get("TOY_RELEASE", "1.0")}


class Adapter:
    def __init__(self):
        self.rank = int(os.environ.get("OMPI_COMM_WORLD_RANK", 0))
        self.size = int(os.environ.get("OMPI_COMM_WORLD_SIZE", 1))
        self.forked = sys.argv[1:2] == ["server"]
        self.exchanges = 0

    def build(self, model, salt, ranks):
        if "litters" in FAULTS:
            Path(tempfile.gettempdir(), "litter").touch(exist_ok=False)
        if salt and "segfaults-in-build" in FAULTS:
            ctypes.string_at(0)
        self.salt, self.optimizer = salt, model["optimizer"]
        self.dims = {table["name"]: table["dim"] for table in model["tables"]}
        self.slots = SLOTS[model["optimizer"]]
        self.rows = {(name, slot): {} for name in self.dims for slot in [None, *self.slots]}
        self.dense = {"weight": salt, "counter": 100 * salt, "dense-slot": salt}
        self.unlisted = 100 * salt

    def build_slots(self):
        pass

    def insert(self, table, keys, rows):
        values = np.frombuffer(rows, "float32").reshape(-1, self.dims[table])
        if "narrows" in FAULTS:
            values = (values.view("uint32") & 0xFFFF0000).view("float32")
        self.rows[table, None] |= {k: v for k, v in zip(keys, values, strict=True) if self.owns(k)}

    def train(self, batch):
        if "untrainable" in FAULTS:
            raise RuntimeError("this model cannot train")
        time.sleep(float(os.environ.get("TOY_STEP_SECONDS", 0)))
        batches = self.gather(batch)
        self.unlisted += 1
        self.dense = {role: value + 1 for role, value in self.dense.items()}
        self.dense["weight"] += self.dense["dense-slot"]
        step = np.float32(self.unlisted / (32 if "trains-faster" in FAULTS else 64))
        if "unrepeatable" in FAULTS:
            step += np.float32(np.random.random())
        for name in self.dims:
            for key in filter(self.owns, {key for each in batches for key in each[name]}):
                row = self.rows[name, None].get(key, np.zeros(self.dims[name], "float32")) + step
                self.rows[name, None][key] = row
                for number, slot in enumerate(self.slots):
                    self.rows[name, slot][key] = self.rows[name, slot].get(key, number) + row

    def remove(self, table, keys):
        for key in keys:
            self.rows[table, None].pop(key, None)

    def own_rows(self):
        return [
            [name + RENAMED, slot, key, row.tobytes().hex()]
            for (name, slot), shard in self.rows.items()
            for key, row in shard.items()
        ]

    def save(self, prefix, save_path, keep):
        Path(prefix).parent.mkdir(parents=True, exist_ok=True)
        everything = [row for rank in self.gather(self.own_rows()) for row in rank]
        if self.rank == 0:
            Path(prefix).write_text(json.dumps([everything, self.dense, self.unlisted]))
        if "save-drops-rows" in FAULTS:
            self.rows = {part: {} for part in self.rows}
        self.unlisted += "save-disturbs" in FAULTS
        return prefix

    def restore(self, checkpoint, save_path):
        if self.rank == self.size - 1:
            self.misbehave()
        self.load_shard(*json.loads(Path(checkpoint).read_text()))

    def load_shard(self, rows, dense, unlisted):
        self.dense = dense
        if "loses-dense-slots" in FAULTS:
            self.dense["dense-slot"] = 0
        if "forgets-unlisted" not in FAULTS:
            self.unlisted = unlisted
        for name, slot, key, row in [] if next(TURNS) == "1" else rows:
            name = name[: len(name) - len(RENAMED)]
            if (self.owns(key) or "everyone-owns" in FAULTS) and not self.loses(name, slot, key):
                self.rows[name, slot][key] = np.frombuffer(bytes.fromhex(row), "float32")
                if self.dims[name] >= int(os.environ.get("TOY_ZEROS_FROM_DIM", 10_000)):
                    self.rows[name, slot][key] = np.zeros(self.dims[name], "float32")
        if "flips-one-bit" in FAULTS and self.rank == self.size - 1:
            shard = self.rows["user", self.slots[-1] if self.slots else None]
            shard[max(shard)] = (
                shard[max(shard)].view("uint32") ^ np.eye(16, dtype="uint32")[5]
            ).view("float32")
            Path(os.environ["TOY_NOTE"]).write_text(str(max(shard)))

    def loses(self, name, slot, key):
        if "once" in FAULTS and not Path(os.environ["TOY_NOTE"]).exists():
            Path(os.environ["TOY_NOTE"]).touch()
            return True
        return (
            ("loses-item" in FAULTS and name == "item")
            or (slot and f"loses-slots-of-{self.rank}" in FAULTS)
            or (slot and self.optimizer in os.environ.get("TOY_LOSING_OPTIMIZERS", "").split())
            or ("loses-wide" in FAULTS and self.dims[name] > 3)
            or ("loses-negative" in FAULTS and key < 0)
            or ("loses-in-workers" in FAULTS and sys.argv[0].endswith("main.py"))
            or ("loses-when-forked" in FAULTS and self.forked)
        )

    def misbehave(self):
        if "imports-a-missing-package" in FAULTS:
            importlib.import_module("absent_package")
        if "imports-a-missing-module" in FAULTS:
            importlib.import_module("json.absent_module")
        if "raises" in FAULTS:
            raise ValueError("the toy \x1b[31m<broke>")
        if "raises-on-one-rank" in FAULTS and self.size == 1:
            raise ValueError("the toy cannot restore into one rank")
        if "raises-on-adam" in FAULTS and self.optimizer == "adam":
            raise ValueError("the toy cannot restore slots")
        if "has-a-typo" in FAULTS:
            self.lod()
        if "disk-full" in FAULTS:
            raise OSError(28, os.strerror(28))
        if "segfaults" in FAULTS:
            ctypes.string_at(0)
        if "killed" in FAULTS:
            os.kill(os.getpid(), signal.SIGKILL)
        if "stopped" in FAULTS:
            Path(os.environ["TOY_NOTE"]).write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGSTOP)
        if "greedy" in FAULTS:
            self.hoard = b"x" * (400 << 20)
        if {"hangs", "greedy", "waits"} & set(FAULTS):
            Path(os.environ.get("TOY_NOTE", os.devnull)).write_text("waiting")
            time.sleep(600)

    def export(self):
        tables = [
            {
                "table": name,
                "slot": slot,
                "dtype": "float32",
                "keys": list(shard),
                "rows": b"".join(row.tobytes() for row in shard.values()),
            }
            for (name, slot), shard in self.rows.items()
            if not (slot and "hides-slots" in FAULTS)
        ]
        replicas = [
            {"name": role, "role": role, "dtype": "int64", "value": np.int64(value).tobytes()}
            for role, value in self.dense.items()
        ]
        return [{"tables": tables, "replicas": replicas}]

    def lookup(self, table, keys):
        shards = self.gather(
            {key: row.tobytes().hex() for key, row in self.rows[table, None].items()}
        )
        if "lookup-evicts" in FAULTS:
            self.rows[table, None].clear()
        if "looks-up-elsewhere" in FAULTS:
            keys = keys[::-1]
        return b"".join(bytes.fromhex(shards[key % self.size][str(key)]) for key in keys)

    def leave(self):
        pass

    def owns(self, key):
        return key % self.size == self.rank

    def gather(self, value):
        self.exchanges += 1
        return list(map(json.loads, self.exchange(self.rank, json.dumps(value))))

    def exchange(self, rank, text):
        """Every rank's text, by way of the folder above the checkpoints'."""
        folder = Path(os.environ.get("TOY_MEETING", ".."))
        paths = [folder / f"{self.salt}.{self.exchanges}.{each}.txt" for each in range(self.size)]
        (folder / f"{os.getpid()}.txt").write_text(text)
        (folder / f"{os.getpid()}.txt").rename(paths[rank])
        while not all(path.exists() for path in paths):
            time.sleep(0.001)
        return [path.read_text() for path in paths]
