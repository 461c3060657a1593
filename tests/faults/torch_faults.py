"""Faults in how torch.distributed.checkpoint reads a shard."""

TARGET = "torch.distributed.checkpoint.default_planner"


def flipped_row(module):
    """The last bit of each piece of a table that starts below its first row is lost."""
    import torch

    def commit_wrongly(planner, item, tensor):
        if item.dest_index.fqn.endswith("weight") and item.storage_index.offset[0]:
            tensor[-1:].view(torch.uint8)[:, 0] ^= 1

    module.DefaultLoadPlanner.commit_tensor = commit_wrongly


def flipped_broadcast(module):
    """The last row of each table loses a bit as rank 0 sends a full state dict, with no planner."""
    import torch
    from torch.distributed import _state_dict_utils

    broadcast = _state_dict_utils._broadcast_tensors

    def broadcast_wrongly(full_state, own_state, keys, *more):
        for key in keys:
            if key.endswith("weight") and torch.is_tensor(full_state.get(key)):
                full_state[key][-1:].view(torch.uint8)[:, 0] ^= 1
        broadcast(full_state, own_state, keys, *more)

    _state_dict_utils._broadcast_tensors = broadcast_wrongly


def unread_objects(module):
    """A pickled object of the data loader's is not read."""
    load = module.DefaultLoadPlanner.load_bytes

    def load_wrongly(planner, item, value):
        if "cursor" not in item.dest_index.fqn:
            load(planner, item, value)

    module.DefaultLoadPlanner.load_bytes = load_wrongly


def zeroed_nested_slot(module):
    def commit_wrongly(planner, item, tensor):
        if item.dest_index.fqn.endswith("first.slow"):
            tensor.zero_()

    module.DefaultLoadPlanner.commit_tensor = commit_wrongly


def plant(module, fault):
    fault(module)
