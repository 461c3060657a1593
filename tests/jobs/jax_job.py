"""A plain JAX loop, which says where its steps begin. It takes a folder and habits."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp
from results import note_result

import shardproof

folder, habits = Path(sys.argv[1]), set(sys.argv[2:])
weights = {"table": jnp.ones((6, 2)), "bias": jnp.zeros(2, jnp.bfloat16)}
state = {"weights": weights, "momentum": jax.tree.map(jnp.zeros_like, weights)}
state["key"] = jax.random.key(0)


@jax.jit(donate_argnums=0)
def train(state, batch):
    key, own = jax.random.split(state["key"])
    noise = jax.random.normal(own, (2,))
    gradients = jax.grad(lambda x: ((x["table"][batch] + x["bias"] + noise) ** 2).mean())(
        state["weights"]
    )
    momentum = jax.tree.map(lambda m, g: 0.9 * m + g, state["momentum"], gradients)
    weights = jax.tree.map(lambda w, m: w - 0.1 * m, state["weights"], momentum)
    return {"weights": weights, "momentum": momentum, "key": key}


with ocp.CheckpointManager(folder) as manager:  # It saves in the background.
    if first := manager.latest_step():
        loaded = manager.restore(first, args=ocp.args.StandardRestore(state))
        state = loaded | ({"key": state["key"]} if "forgets-key" in habits else {})
    for step in range(first or 0, 7):
        batch = jnp.arange(step, step + 3) % 6
        shardproof.observe(state, batch)
        state = train(state, batch)
        if step % 2:
            manager.save(step + 1, args=ocp.args.StandardSave(state))
note_result(jax.tree.leaves(state["weights"]))
