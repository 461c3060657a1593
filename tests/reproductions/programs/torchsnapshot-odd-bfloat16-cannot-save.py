"""Takes a snapshot of three bfloat16 values, and restores it.

Usage: python THIS_FILE [--workaround], in an empty folder.
"""

import sys

import torch
from torchsnapshot import Snapshot, StateDict

dtype = torch.float32 if "--workaround" in sys.argv else torch.bfloat16
try:
    snapshot = Snapshot.take("saved", {"job": StateDict(bias=torch.ones(3, dtype=dtype))})
except AssertionError as error:
    print(f"BUG: the save fails: {error}")
    sys.exit(1)
snapshot.restore({"job": (state := StateDict(bias=torch.zeros(3, dtype=dtype)))})
assert state["bias"].tolist() == [1, 1, 1]
print("The bug did not show.")
