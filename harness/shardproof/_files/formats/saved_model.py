"""Reads what a SavedModel has beside its variables: its graph and its assets."""

from shardproof._files.contents import Checkpoint, Raw
from shardproof._files.files import whole
from shardproof._files.formats.tensorflow_messages import decode
from shardproof._files.left_out import BOOKKEEPING
from shardproof._files.regions import Region, as_bytes
from shardproof._files.stores import StorePath
from shardproof._state.arrays import Damaged

_LARGEST_GRAPH = 2 << 30  # The limit of a protocol buffer.
_VARIABLES = ("VarHandleOp", "Variable", "VariableV2")


def add_saved_model(folder: StorePath, checkpoint: Checkpoint) -> bool:
    """Returns whether it has variables. A frozen graph holds its weights as constants."""
    for asset in sorted(each for each in (folder / "assets").glob("[!.]*") if each.is_file()):
        checkpoint.files.add(asset)
        with checkpoint.noting_damage():
            checkpoint.add(f"assets/{asset.name}", as_bytes(whole(asset, may_be_empty=True)))
    checkpoint.leave_out(BOOKKEEPING, *folder.glob("fingerprint.pb"))
    checkpoint.leave_out(BOOKKEEPING, *(folder / "variables").glob("checkpoint"))
    is_text = (folder / "saved_model.pbtxt").is_file()
    path = folder / ("saved_model.pbtxt" if is_text else "saved_model.pb")
    has_variables = True
    for each in path, *folder.glob("keras_metadata.pb"):
        checkpoint.files.add(each)
        with checkpoint.noting_damage():
            graph = whole(each, may_be_empty=True)
            if each == path and not _needs_variables(graph, is_text, checkpoint):
                has_variables = (folder / "variables" / "variables.index").is_file()
            if has_variables:
                checkpoint.add_raw(each.name, Raw(graph, "it is a graph", is_graph=True))
            else:
                checkpoint.add(each.name, as_bytes(graph))
    return has_variables


def _needs_variables(graph: Region, is_text: bool, checkpoint: Checkpoint) -> bool:
    content = graph.head(_LARGEST_GRAPH)
    if is_text:
        return any(each.encode() in content for each in ("saver_def", *_VARIABLES))
    try:
        graphs = decode("SavedModel", content).meta_graphs
    except ValueError:
        raise Damaged("saved_model.pb is truncated or damaged") from None
    if not graphs:
        checkpoint.warnings.append("saved_model.pb holds no graph")
    operations = (operation.kind for each in graphs for operation in each.graph.operations)
    return not graphs or any(x.saver for x in graphs) or any(x in _VARIABLES for x in operations)
