"""Faults in what torch.distributed.checkpoint loads and stages."""

TARGET = "torch.distributed.checkpoint"


def after_load(module, part):
    """The last bit of the last cell of each of rank 1's shards is lost."""
    import torch

    load = module.load

    def load_wrongly(state, **more):
        load(state, **more)
        for value in state[part].values():
            for tensor in value.values() if isinstance(value, dict) else [value]:
                for shard in getattr(tensor, "local_shards", list)():
                    if torch.distributed.get_rank() == 1 and shard.tensor.numel():
                        shard.tensor.numpy().view("u1").flat[-shard.tensor.element_size()] ^= 1

    module.load = load_wrongly


def flipped_row(module):
    after_load(module, "model")


def flipped_slot(module):
    after_load(module, "optimizer")


def swapped_ids(module):
    load = module.load

    def load_wrongly(state, **more):
        load(state, **more)
        for name, tensor in state["model"].items():
            if name.endswith("_mch_remapped_ids_mapping"):
                rows = tensor.local_shards()[0].tensor
                rows[[1, 2]] = rows[[2, 1]]

    module.load = load_wrongly


def nothing_staged(module):
    """The writer then reads the live tensors, which training changes."""
    module.FileSystemWriter.stage = lambda writer, state: state


def plant(module, fault):
    fault(module)
