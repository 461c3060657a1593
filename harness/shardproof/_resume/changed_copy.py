"""Changes the weights in a copy of a checkpoint, to see whether a resumed job depends on them."""

import re
from pathlib import Path

import numpy as np

from shardproof._files.contents import Checkpoint
from shardproof._files.files import StoredPiece
from shardproof._state.dtypes import cell_size, cell_type

# The loaders of these verify a checksum, and would refuse the copy.
_VERIFIED = re.compile(r".*\.(npz|keras|data-\d+-of-\d+)")
_MOST_BYTES = 1 << 20
# A high bit of the fraction: the change is too large to be rounded away, and makes no NaN.
_BITS = {"float64": 1 << 49, "float32": 1 << 20, "float16": 1 << 7, "bfloat16": 1 << 4}


def change_weights(checkpoint: Checkpoint, folder: Path) -> bool:
    """`checkpoint` was read from `folder`. Returns whether it had any that can be changed."""
    regions = {x.values: table.dtype for table in checkpoint.tables for x in table.shards}
    for weight in checkpoint.weights.values():
        if weight.size > cell_size(weight.dtype):  # A single number may be a count.
            regions |= {x.region: weight.dtype for x in weight.pieces if isinstance(x, StoredPiece)}
    is_changed = False
    for region, dtype in regions.items():
        # A link may lead to a file of the user's own.
        path = Path(region.path.key)
        is_ours = folder.resolve() in path.resolve().parents
        if dtype in _BITS and region.size and is_ours and not _VERIFIED.fullmatch(path.name):
            cells = np.frombuffer(region.head(_MOST_BYTES), cell_type(cell_size(dtype)))
            path.chmod(0o600)
            with path.open("r+b") as file:
                file.seek(region.offset)
                file.write((cells ^ cells.dtype.type(_BITS[dtype])).tobytes())
            is_changed |= bool(cells.any())
    return is_changed
