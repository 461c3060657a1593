"""Faults in what Orbax restores."""

TARGET = "orbax.checkpoint"


def zeroed_shard(module):
    """The last row of each slot that lies on several devices comes back as zeros."""
    import jax

    restore = module.PyTreeCheckpointHandler.restore

    def harmed(array):
        is_cut = array.ndim == 2 and not array.is_fully_replicated
        zero = jax.jit(lambda rows: rows.at[-1].set(0), out_shardings=array.sharding)
        return zero(array) if is_cut else array

    def restore_wrongly(handler, *arguments, **more):
        state = restore(handler, *arguments, **more)
        if "optimizer" in state:
            state["optimizer"] = jax.tree.map(harmed, state["optimizer"])
        return state

    module.PyTreeCheckpointHandler.restore = restore_wrongly


def zeroed_row(module):
    """The last row of every table comes back as zeros, on one device too."""
    import jax

    restore = module.PyTreeCheckpointHandler.restore

    def restore_wrongly(handler, *arguments, **more):
        state = restore(handler, *arguments, **more)
        zeroed = jax.tree.map(lambda x: x.at[-1].set(0) if x.ndim == 2 else x, state["params"])
        return {**state, "params": zeroed}

    module.PyTreeCheckpointHandler.restore = restore_wrongly


def plant(module, fault):
    fault(module)
