"""Changes the weights in a copy of a checkpoint, to see whether a resumed job depends on them."""

import re
from pathlib import Path

import numpy as np

from shardproof._files.regions import StoredPiece
from shardproof._resume.saved import SavedItem
from shardproof._state.dtypes import cell_size, cell_type

# The loaders of these verify a checksum, and would refuse the copy.
_VERIFIED = re.compile(r".*\.(npz|keras|data-\d+-of-\d+)")
_MOST_BYTES = 1 << 20
# A high bit of the fraction: the change is too large to be rounded away, and makes no NaN.
_BITS = {"float64": 1 << 49, "float32": 1 << 20, "float16": 1 << 7, "bfloat16": 1 << 4}


def change_weights(items: list[SavedItem], folder: Path) -> bool:
    """`items` were read from `folder`. Returns whether they had any that can be changed."""
    tables = (table for each in items for table in each.content.tables)
    regions = {x.values: table.dtype for table in tables for x in table.shards}
    for weight in (weight for each in items for weight in each.content.weights.values()):
        if weight.size > cell_size(weight.dtype):  # A single number may be a count.
            regions |= {x.region: weight.dtype for x in weight.pieces if isinstance(x, StoredPiece)}
    archives = [folder / x.path for x in items if x.is_parsed and x.path.endswith(".npz")]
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
    return sum(map(_change_archive, archives)) > 0 or is_changed


def _change_archive(path: Path) -> bool:
    """NumPy's has checksums too, but can be written anew."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
    except ValueError:  # It holds objects.
        return False
    floats = {k: v * 1.125 for k, v in arrays.items() if v.dtype.kind == "f" and v.size > 1}
    path.unlink()
    np.savez(path, **arrays | floats)
    return any(each.any() for each in floats.values())
