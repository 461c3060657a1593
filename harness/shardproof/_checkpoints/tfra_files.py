"""Lists the key and value files in a folder of TFRA's tables, and sees which are missing."""

import re
from collections import Counter, defaultdict
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

from shardproof._checkpoints.contents import Checkpoint, Place
from shardproof._state.snapshot import Part

_FILE = re.compile(
    r"(.+)_mht_(\d{1,6})of(\d{1,6})(?:_rank(\d{1,6})_size(\d{1,6}))?-(keys|values)(\.tmp)?", re.S
)
_OF_LAYER = "-parameter"  # What a Keras layer adds to the name of its table.
POLICY_SLOTS = ("frequency", "timestamp")
_OPTIMIZERS = "DynamicEmbedding_.*|Adam|Adamax|Nadam|Adagrad|Adadelta|Ftrl|Momentum|SGD|RMS[Pp]rop"
_SLOT = re.compile(rf"(?:{_OPTIMIZERS})_(\w+)|({'|'.join(POLICY_SLOTS)})", re.S)
_SHOWN = 4


class Pair(NamedTuple):
    keys: Path
    values: Path


Files = dict[Place, dict[str, Path]]


def list_files(folder: Path, checkpoint: Checkpoint) -> dict[Part, dict[Place, Pair]]:
    """The whole pairs of each table and slot. Whatever is wrong goes into `checkpoint`."""
    found: defaultdict[str, Files] = defaultdict(lambda: defaultdict(dict))
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        match = _FILE.fullmatch(path.name)
        if match and match[7]:
            checkpoint.problems.append(f"{path.name} is left from a save that did not finish")
        elif match and path.is_file():
            place = Place(int(match[5] or 1), int(match[3]), int(match[4] or 0), int(match[2]) - 1)
            found[match[1]][place][match[6]] = path
        else:
            checkpoint.not_read.append(f"{path.name}, which is no key or value file")
    if not found:
        checkpoint.problems.append(f"there are no table files in {folder}")
    parts = parts_of(list(found))
    listed = {
        parts[name]: _whole_pairs(parts[name], files, checkpoint) for name, files in found.items()
    }
    for part, pairs in listed.items():
        table = listed.get(Part("table", part.name))
        if table is None:
            checkpoint.problems.append(f"{part} has files, but its table has none")
        elif table and pairs and _layout(min(table)) != _layout(min(pairs)):
            checkpoint.problems.append(f"{part} was saved by another rank count than its table")
    if len({place.ranks for pairs in listed.values() for place in pairs}) > 1:
        checkpoint.warnings.append("the tables were saved by different rank counts")
    return dict(sorted(listed.items(), key=lambda item: (item[0].name, item[0].slot or "")))


def parts_of(names: list[str]) -> dict[str, Part]:
    """A slot's name is its table's with more after it."""
    parts = {name: _part_of(name, set(names)) for name in names}
    uses = Counter(parts.values())
    return {
        name: part
        if uses[part] == 1
        else Part(part.role, part.name, name)
        if part.slot
        else Part("table", name)
        for name, part in parts.items()
    }


def _part_of(name: str, names: set[str]) -> Part:
    table, joint, rest = name.partition(f"{_OF_LAYER}_")
    if joint and not name.endswith(_OF_LAYER):
        return Part("slot", table, re.sub(r"(?s).*-shadow_", "", rest))
    for joint_at in (at for at, letter in enumerate(name) if letter == "_"):
        if name[:joint_at] in names and (slot := _SLOT.fullmatch(name[joint_at + 1 :])):
            return Part("slot", name[:joint_at], slot[1] or slot[2])
    return Part("table", name.removesuffix(_OF_LAYER))


def _layout(place: Place) -> tuple[int, int]:
    return place.ranks, place.devices


def _whole_pairs(part: Part, files: Files, checkpoint: Checkpoint) -> dict[Place, Pair]:
    newest = max(files, key=lambda place: max(x.stat().st_mtime_ns for x in files[place].values()))
    ranks, devices = _layout(newest)
    for other in sorted({_layout(place) for place in files} - {(ranks, devices)}):
        checkpoint.problems.append(
            f"{part} has leftovers of another rank count: files for {other[0] * other[1]} shards "
            f"lie beside those for {ranks * devices}, which are newer and were read"
        )
    pairs = {}
    for place, own in files.items():
        if _layout(place) != (ranks, devices):
            continue
        if place.rank >= ranks or place.device not in range(devices):
            checkpoint.problems.append(f"{part} has a file for {place}, which cannot exist")
        elif len(own) == 1:
            (lacked,) = {"keys", "values"} - set(own)
            checkpoint.problems.append(f"{part} lacks the {lacked} file of {place}")
        else:
            pairs[place] = Pair(own["keys"], own["values"])
    everyone = (Place(ranks, devices, *each) for each in product(range(ranks), range(devices)))
    if missing := list(islice((place for place in everyone if place not in files), _SHOWN + 1)):
        places = "; ".join(map(str, missing[:_SHOWN])) + " and more" * (len(missing) > _SHOWN)
        checkpoint.problems.append(f"{part} is missing the shard of {places}")
    return dict(sorted(pairs.items()))
