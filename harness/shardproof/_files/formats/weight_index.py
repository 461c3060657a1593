"""Reads weights in shards, under an index that maps each weight to its file."""

from collections import Counter
from collections.abc import Callable

from shardproof._core.errors import Malformed
from shardproof._files.contents import Checkpoint
from shardproof._files.files import in_number_order, named_by, read_json
from shardproof._files.stores import StorePath


def read_shards(index: StorePath, read_shard: Callable[[StorePath], Checkpoint]) -> Checkpoint:
    checkpoint = Checkpoint(str(index))
    with checkpoint.noting_damage():
        listed = _listed(index, checkpoint)
        held: set[tuple[str, StorePath]] = set()
        for path in sorted({path for _, path in listed}, key=lambda x: in_number_order(str(x))):
            shard = read_shard(path)
            # Every shard may repeat the same metadata.
            known = checkpoint.values
            shard.values = {k: v for k, v in shard.values.items() if known.get(k) != v}
            checkpoint.include(shard)
            checkpoint.files.add(path)
            if shard.problems:
                listed = [each for each in listed if each[1] != path]
            else:
                held |= {(name, path) for name in shard.weights}
        _compare(listed, held, checkpoint)
    return checkpoint


def _listed(index: StorePath, checkpoint: Checkpoint) -> list[tuple[str, StorePath]]:
    """Returns pairs, so that a name that is given twice stays so."""
    match read_json(index, object_pairs_hook=tuple):
        case tuple(fields) if isinstance(pairs := dict(fields).get("weight_map"), tuple) and pairs:
            if all(isinstance(file, str) for _, file in pairs):
                if not isinstance(dict(fields).get("metadata"), tuple):
                    checkpoint.problems.append(f"{index.name} lacks 'metadata', which is required")
                return [(name, named_by(index, file)) for name, file in pairs]
    raise Malformed(f"{index} is malformed: it should be JSON that maps weights to files")


def _compare(
    listed: list[tuple[str, StorePath]], held: set[tuple[str, StorePath]], checkpoint: Checkpoint
) -> None:
    # An index of TensorFlow weights has the model's name before each, and the shards do not.
    names = [each if each in held else (each[0].split("/", 1)[-1], each[1]) for each in listed]
    repeated = [name for name, count in Counter(name for name, _ in names).items() if count > 1]
    wrong = {
        "are listed more than once": repeated,
        "are not in the shard that the index names": [name for name, _ in set(names) - held],
        "are in a shard that the index does not name for them": [x for x, _ in held - set(names)],
    }
    for problem, weights in wrong.items():
        if weights:
            checkpoint.problems.append(
                f"{len(weights)} weights {problem}, such as {min(weights)!r}"
            )
