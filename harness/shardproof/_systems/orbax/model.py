"""A job's state as one tree of arrays, its layout over the devices, and a step on it."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from shardproof._systems.orbax.optimizers import OPTIMIZERS
from shardproof.adapter import head_weights, initial_rows

STEPS_OF_A_SALT = 700


def make_optimizer(name: str, options: dict[str, Any], salt: int) -> Any:
    own_name, arguments = OPTIMIZERS[name]
    make = getattr(optax, own_name)
    rate: Any = 0.05
    if options["learning_rate"] == "schedule":
        rate = optax.linear_schedule(0.05, 0.01, 1000)
    if options["learning_rate"] == "injected":  # It is then part of the state.
        rate = 0.05 / (1 + salt)
        optimizer = optax.inject_hyperparams(
            lambda learning_rate: make(learning_rate, **arguments), hyperparam_dtype=jnp.float32
        )(rate)
    else:
        optimizer = make(rate, **arguments)
    if options["optimizers"] == "two":
        parts = {"tables": optimizer, "heads": optax.adam(0.01)}
        return optax.partition(parts, {name: name for name in parts})
    if options["optimizers"] == "accumulating":
        return optax.MultiSteps(optimizer, 2)
    return optimizer


def parameters(tables: dict[str, Any], heads: list[Any], structure: str) -> dict[str, Any]:
    if structure == "nested":
        tables = {name: {"layers": ({"embedding": rows},)} for name, rows in tables.items()}
    return {"tables": tables, "heads": heads}


def first_state(
    tables: list[dict[str, Any]], options: dict[str, Any], optimizer: Any, salt: int
) -> dict[str, Any]:
    """On the host. Each process makes the same."""
    rows = {x["name"]: initial_rows(x, index, salt) for index, x in enumerate(tables)}
    heads = [head_weights(index, x["dim"], salt)[0].ravel() for index, x in enumerate(tables)]
    weights = parameters(rows, heads, options["structure"])
    slots = jax.jit(optimizer.init)(weights)
    state = {"params": weights, "optimizer": slots, "step": np.int32(STEPS_OF_A_SALT * salt)}
    if options["untrained_state"] == "some":
        state["average"] = np.full(3, 1 + salt, "float32")
        state["random"] = np.array([7, salt], "uint32")
    return dict(jax.tree.map(np.asarray, state))


def sharding_for(shape: tuple[int, ...], layout: str) -> NamedSharding:
    """A table is cut into as many equal parts as it can be. Further devices hold copies."""
    devices = np.array(jax.devices())
    rows = columns = 1
    if len(shape) == 2:
        most_rows = {"rows": devices.size, "grid": math.gcd(2, devices.size)}.get(layout, 1)
        rows = math.gcd(shape[0], most_rows)
        columns = math.gcd(shape[1], devices.size // rows if layout in ("columns", "grid") else 1)
    mesh = Mesh(devices.reshape(rows, columns, -1), ("rows", "columns", "copies"))
    return NamedSharding(mesh, PartitionSpec(*("rows", "columns")[: 2 * (len(shape) == 2)]))


def distribute(whole: Any, layout: str) -> Any:
    sharding = sharding_for(whole.shape, layout)
    return jax.make_array_from_callback(whole.shape, sharding, lambda place: whole[place].copy())


def compile_step(optimizer: Any, layout: str) -> Callable[[Any, Any], dict[str, Any]]:
    """Returns a step that gives the same bits in every layout and at every rank count.

    XLA can round otherwise in a program for several devices, as it does for Adam in float16. So
    each process steps on whole arrays on one device, and keeps its own part of the result.
    """
    gather = jax.jit(lambda tree: tree, out_shardings=sharding_for((), "replicated"))
    update = jax.jit(partial(_take_step, optimizer))
    # As real jobs do, it writes over the old state, which a save under way must have copied.
    overwrite = jax.jit(lambda _, new: new, donate_argnums=0, keep_unused=True)

    def step(state: dict[str, Any], gradients: Any) -> dict[str, Any]:
        whole = jax.tree.map(lambda x: np.array(x.addressable_data(0)), gather(state))
        new = jax.tree.map(lambda x: distribute(np.asarray(x), layout), update(whole, gradients))
        return dict(overwrite(state, new))

    return step


def _take_step(optimizer: Any, state: dict[str, Any], gradients: Any) -> dict[str, Any]:
    updates, slots = optimizer.update(gradients, state["optimizer"], state["params"])
    new = {"params": optax.apply_updates(state["params"], updates), "optimizer": slots}
    new["step"] = state["step"] + 1
    if "random" in state:
        new["random"] = state["random"] * 1664525 + 1
        new["average"] = (state["average"] + (new["random"][0] % 16)) / 2
    return dict(jax.tree.map(lambda old, value: value.astype(old.dtype), state, new))
