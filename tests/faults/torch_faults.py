"""Faults in how torch.distributed.checkpoint reads a shard."""

TARGET = "torch.distributed.checkpoint.default_planner"


def flipped_row(module):
    """The last bit of each piece of a table that starts below its first row is lost."""
    import torch

    def commit_wrongly(planner, item, tensor):
        if item.dest_index.fqn.endswith("weight") and item.storage_index.offset[0]:
            tensor[-1:].view(torch.uint8)[:, 0] ^= 1

    module.DefaultLoadPlanner.commit_tensor = commit_wrongly


def plant(module, fault):
    fault(module)
