"""Lists the key and value files in a folder of TFRA's tables, and sees which are missing."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice, product
from typing import NamedTuple

from shardproof._files.contents import Checkpoint
from shardproof._files.files import whole
from shardproof._files.formats.tfra_names import POLICY_SLOTS, TableName, parts_of
from shardproof._files.regions import Region
from shardproof._files.stores import StorePath
from shardproof._files.tables import ShardPlace
from shardproof._state.state import Part

TABLE_FILE = re.compile(
    r"(.+)_mht_(\d{1,6})of(\d{1,6})(?:_rank(\d{1,6})_size(\d{1,6}))?-(keys|values)(\.tmp)?", re.S
)
_SHOWN = 4


class Pair(NamedTuple):
    keys: Region
    values: Region


class TableFiles(NamedTuple):
    in_files: str
    pairs: dict[ShardPlace, Pair]


Files = dict[ShardPlace, dict[str, StorePath]]


def list_files(
    folder: StorePath, expected: Sequence[TableName], checkpoint: Checkpoint
) -> dict[Part, TableFiles]:
    """Returns the whole pairs of each table and slot. Whatever is wrong goes into `checkpoint`."""
    found = _find_files(folder, checkpoint)
    known = {name.in_files: name for name in expected}
    if not found:
        advice = "; if they were saved elsewhere, give --tables" if not folder.is_dir() else ""
        checkpoint.problems.append(f"there are no table files in {folder}{advice}")
    for name in dict.fromkeys(expected) if found else ():
        if name.in_files not in found:
            checkpoint.problems.append(f"the table {name.exact or name.in_files!r} has no files")
        elif (other := known[name.in_files]) != name:
            checkpoint.problems.append(f"{name.exact!r} and {other.exact!r} share their files")

    def fits(owner: TableName, other: TableName, slot: str) -> bool:
        own = _values_to_keys(found[other.in_files])
        usual = (
            {4 / 8, 4 / 4, 4 / 24}
            if slot in POLICY_SLOTS
            else _values_to_keys(found[owner.in_files])
        )
        return not own or not usual or bool(own & usual)

    names = [known.get(name, TableName(name)) for name in found]
    parts = {name.in_files: part for name, part in parts_of(names, fits).items()}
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
    in_order = sorted(parts.items(), key=lambda item: (item[1].name, item[1].slot or ""))
    return {part: TableFiles(name, listed[part]) for name, part in in_order}


def _find_files(folder: StorePath, checkpoint: Checkpoint) -> dict[str, Files]:
    found: defaultdict[str, Files] = defaultdict(lambda: defaultdict(dict))
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        # macOS keeps a file's attributes beside it, under its name with "._" in front.
        match = None if path.name.startswith("._") else TABLE_FILE.fullmatch(path.name)
        if match:
            checkpoint.files.add(path)
        if match and match[7]:
            checkpoint.problems.append(f"{path.name} is left from a save that did not finish")
        elif match and path.is_file():
            place = ShardPlace(
                int(match[5] or 1), int(match[3]), int(match[4] or 0), int(match[2]) - 1
            )
            found[match[1]][place][match[6]] = path
    return found


def _values_to_keys(files: Files) -> set[float]:
    """Returns how many bytes of rows each shard has for a byte of keys."""
    sizes = [{kind: path.status().size for kind, path in own.items()} for own in files.values()]
    return {each.get("values", 0) / each["keys"] for each in sizes if each.get("keys")}


def _layout(place: ShardPlace) -> tuple[int, int]:
    return place.ranks, place.devices


def _whole_pairs(part: Part, files: Files, checkpoint: Checkpoint) -> dict[ShardPlace, Pair]:
    newest = max(files, key=lambda place: max(x.status().modified for x in files[place].values()))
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
            with checkpoint.noting_damage():
                pairs[place] = Pair(*(whole(own[x], may_be_empty=True) for x in Pair._fields))
    everyone = (ShardPlace(ranks, devices, *each) for each in product(range(ranks), range(devices)))
    if missing := list(islice((place for place in everyone if place not in files), _SHOWN + 1)):
        places = "; ".join(map(str, missing[:_SHOWN])) + (
            " and more" if len(missing) > _SHOWN else ""
        )
        checkpoint.problems.append(f"{part} is missing the shard of {places}")
    return dict(sorted(pairs.items()))
