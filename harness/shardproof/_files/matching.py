"""Finds the stored weight or value that belongs to each variable of a live job.

A checkpoint's names depend on how the user's code grouped the model and the optimizer, which
shardproof does not know. So it tries each place for a group, and takes the one that fits most.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from shardproof._files.contents import Checkpoint
from shardproof._files.formats.bundle import VARIABLE_SUFFIX
from shardproof._files.formats.tensorflow_messages import decode
from shardproof._rank.variables import Stored

_DEEPEST_GROUP = 3
Names = dict[str, str]  # From a live variable's name to the checkpoint's.


def ways_to_match(variables: Sequence[Stored], checkpoint: Checkpoint) -> list[Names]:
    """For the variables of one group. There are several if, say, an average is stored too."""
    ways = _by_prefix(variables, checkpoint)
    if checkpoint.object_graph:
        ways += _by_object_graph(variables, decode("ObjectGraph", checkpoint.object_graph).nodes)
    most = max(map(len, ways), default=0)
    return [each for each in ways if each and len(each) == most]


def _by_prefix(variables: Sequence[Stored], checkpoint: Checkpoint) -> list[Names]:
    owners = defaultdict(list)
    for variable in variables:
        for ending in variable["endings"]:
            owners[ending].append(variable["name"])
    ways: defaultdict[str, Names] = defaultdict(dict)
    for name in [*checkpoint.weights, *checkpoint.values]:
        for start in [0, *(at + 1 for at, letter in enumerate(name) if letter in "./")]:
            for owner in owners.get(name[start:], ()):
                ways[name[:start]].setdefault(owner, name)
    return list(ways.values())


def _by_object_graph(variables: Sequence[Stored], nodes: Any) -> list[Names]:
    """TensorFlow restores by following the same attributes in the file and in the live objects."""
    children = [{child.name: child.node for child in node.children} for node in nodes]
    slots = {(x.variable, x.name): x.node for node in nodes for x in node.slots}
    roots = {0}
    for _ in range(_DEEPEST_GROUP):
        roots |= {child for root in roots for child in children[root].values()}

    def key_of(variable: Stored, root: int) -> str | None:
        for path in variable["paths"]:
            node: int | None = root
            for name in path:
                node = None if node is None else children[node].get(name)
            if variable["slot"]:
                node = slots.get((node, variable["slot"]))
            for attribute in nodes[node].attributes if node is not None else ():
                if attribute.key.endswith(VARIABLE_SUFFIX):
                    return str(attribute.key.removesuffix(VARIABLE_SUFFIX))
        return None

    return [
        {x["name"]: key for x in variables if (key := key_of(x, root))} for root in sorted(roots)
    ]
