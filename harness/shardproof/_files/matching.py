"""Finds in a checkpoint each part of a live job, for `verify` and for `fingerprint --expect`.

A checkpoint's names depend on how the user's code grouped the model and the optimizer, which
shardproof does not know. So it tries each place for a group, and takes the one that fits most.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from shardproof._files.contents import Assumptions, Checkpoint
from shardproof._files.formats.bundle import VARIABLE_SUFFIX
from shardproof._files.formats.tensorflow_messages import decode
from shardproof._files.roles import level_starts
from shardproof._state.fingerprints import TableSummary
from shardproof._state.state import Address, Part

_DEEPEST_GROUP = 3
Addresses = Mapping[str, Address]  # By the labels of a job's parts.
# From such a label to its names in the checkpoint. A tied weight may be saved under several.
Names = dict[str, list[str]]


class Matches(NamedTuple):
    found: dict[str, list[Part]]  # By label.
    lost_groups: dict[str, list[str]]  # The labels of each group of which no name was found.

    @property
    def used(self) -> set[Part]:
        return {part for parts in self.found.values() for part in parts}

    def pairs(self, labels: Iterable[str]) -> Iterator[tuple[str, Part | None]]:
        """Yields each label with each part that was found for it, or else with None."""
        for label in labels:
            if label not in self.found:
                yield label, None
            yield from ((label, part) for part in self.found.get(label, ()))


def read_as_held(
    read: Callable[[Assumptions], Checkpoint],
    given: Assumptions,
    addresses: Addresses,
    tables: Mapping[str, TableSummary],
) -> Checkpoint:
    """Reads a checkpoint with the dtypes and dims of the job's tables, which TFRA does not save."""
    files = read(given)
    saved_as = {addresses.get(label, {}).get("in_files"): each for label, each in tables.items()}
    guessed = [
        x for x in files.tables if x.is_guessed and not x.part.slot and x.in_files in saved_as
    ]
    if not guessed:
        return files
    held: dict[str | None, TableSummary] = {x.part.name: saved_as[x.in_files] for x in guessed}
    of_numbers = {name: each for name, each in held.items() if each.dtype != "string"}
    files = read(
        replace(
            given,
            key_dtypes=given.key_dtypes | {name: x.key_dtype for name, x in held.items()},
            dtypes=given.dtypes | {name: x.dtype for name, x in of_numbers.items()},
            dims=given.dims | {name: x.dim for name, x in of_numbers.items() if x.dim},
        )
    )
    for name in held.keys() - of_numbers.keys():
        files.skipped[f"table {name!r}"] = "its key and value files do not hold its strings"
    return files


def saved_in(files: Checkpoint, addresses: Addresses) -> dict[str, Address]:
    """Leaves out the parts that a checkpoint of this kind never holds."""
    return {k: v for k, v in addresses.items() if files.object_graph or not v.get("only_by_paths")}


def match(files: Checkpoint, addresses: Addresses, differs: Callable[[str, Part], bool]) -> Matches:
    """If a group fits in several places, as beside a moving average, it takes the most equal."""
    tables = {table.in_files: table.part for table in reversed(files.tables)}
    variables = {part.name: part for part in files.state.parts if not part.is_sharded}
    groups: defaultdict[str, dict[str, Address]] = defaultdict(dict)
    matches = Matches({}, {})
    for label, address in addresses.items():
        if "in_files" not in address:
            groups[address.get("group", "")][label] = address
        elif address["in_files"] in tables:
            matches.found[label] = [tables[address["in_files"]]]
    nodes = decode("ObjectGraph", files.object_graph).nodes
    for group, own in groups.items():
        ways = _by_prefix(own, list(variables)) + (_by_object_graph(own, nodes) if nodes else [])
        placed = [
            {k: [variables[x] for x in v] for k, v in way.items() if v[0] in variables}
            for way in ways
        ]
        if not (most := max(map(len, placed), default=0)):
            matches.lost_groups[group] = list(own)
            continue
        best = [way for way in placed if len(way) == most]
        if best[1:]:
            best.sort(key=lambda way: sum(differs(k, x) for k, v in way.items() for x in v))
        matches.found.update(best[0])
    return matches


def _by_prefix(addresses: Addresses, names: list[str]) -> list[Names]:
    owners = defaultdict(list)
    for label, address in addresses.items():
        for ending in address.get("endings", ()):
            owners[ending].append(label)
    ways: defaultdict[str, Names] = defaultdict(dict)
    for name in names:
        for start in level_starts(name):
            for owner in owners.get(name[start:], ()):
                ways[name[:start]].setdefault(owner, []).append(name)
    return list(ways.values())


def _by_object_graph(addresses: Addresses, nodes: Any) -> list[Names]:
    """TensorFlow restores by following the same attributes in the file and in the live objects."""
    children = [{child.name: child.node for child in node.children} for node in nodes]
    slots = {(x.variable, x.name): x.node for node in nodes for x in node.slots}
    roots = {0}
    for _ in range(_DEEPEST_GROUP):
        roots |= {child for root in roots for child in children[root].values()}

    def key_of(address: Address, root: int) -> str | None:
        for path in address.get("paths", ()):
            node: int | None = root
            for name in path:
                node = None if node is None else children[node].get(name)
            if "slot" in address:
                node = slots.get((node, address["slot"]))
            for attribute in nodes[node].attributes if node is not None else ():
                if attribute.key.endswith(VARIABLE_SUFFIX):
                    return str(attribute.key.removesuffix(VARIABLE_SUFFIX))
        return None

    return [
        {label: [key] for label, address in addresses.items() if (key := key_of(address, root))}
        for root in sorted(roots)
    ]
