"""Prints, as JSON, the kinds of extra state in which a change goes unseen, live or in the files."""

import argparse
import collections
import json
import random
import threading
import warnings
from pathlib import Path

import numpy as np
import torch

import shardproof

Pair = collections.namedtuple("Pair", "left right")
CHANGES = {
    "list": ([1, 2], [1, 3]),
    "array": (np.arange(3), np.zeros(3, int)),
    "array of strings": (np.array(["a"]), np.array(["b"])),
    "numpy scalars": ([np.float32(1), np.float64(2)], [np.float32(1), np.float64(3)]),
    "set": ({1, "a"}, {1}),
    "set of tuples": ({("a", 1), ("b", 2), ("c", 3)}, {("a", 1), ("b", 2), ("c", 4)}),
    "bytes": (b"ab\xff", b"cd"),
    "deque": (collections.deque([1]), collections.deque()),
    "counter": (collections.Counter("aab"), collections.Counter("abb")),
    "named tuple": (Pair(1, torch.ones(2)), Pair(1, torch.zeros(2))),
    "object": (argparse.Namespace(at=np.ones(2)), argparse.Namespace(at=np.zeros(2))),
    "generator": (random.Random(1), random.Random(2)),
    "numpy's generator": (np.random.default_rng(1), np.random.default_rng(2)),
    "dtype": (torch.float16, torch.bfloat16),
    "keys of one name": ({1: "a", "1": "b"}, {1: "c", "1": "b"}),
    "complex": (1j, 2j),
}


class Model(torch.nn.Linear):
    def get_extra_state(self):
        return self.extra

    def set_extra_state(self, extra):
        self.extra = extra


model, unseen = Model(2, 2), []
model.inner = torch.compile(torch.nn.Linear(1, 1))  # Its wrapper's name is in the checkpoint.
for number, (kind, (model.extra, changed)) in enumerate(CHANGES.items()):
    Path(f"{number}.line").write_text(line := shardproof.fingerprint(model))
    shardproof.assert_fingerprint(line, model)
    before = shardproof.snapshot(model)
    torch.save(model.state_dict(), f"{number}-same.pt")
    model.extra = changed
    torch.save(model.state_dict(), f"{number}-changed.pt")
    if shardproof.fingerprint(model) == line or shardproof.snapshot(model).parts == before.parts:
        unseen.append(kind)
model.extra = threading.Lock()
with warnings.catch_warnings(record=True) as said:
    shardproof.fingerprint(model)
print(json.dumps([list(CHANGES), unseen, [str(each.message) for each in said]]))
