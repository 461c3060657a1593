"""Lists the models, optimizers and variables of a job in Keras 2, Keras 3 or plain TensorFlow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

from shardproof._live import tfra_tables
from shardproof._live.keras_models import dense_variables, hyperparameters, table_part
from shardproof._live.tfra_tables import LiveTable, is_table, is_window, variables_of
from shardproof._observer.observer import LiveObject
from shardproof._observer.records import SeenValue
from shardproof._observer.search import Found, attributes_of
from shardproof._observer.summaries import Summariser, array_from
from shardproof._state.state import KeyedRows

_OPTIMIZERS = ("OptimizerV2", "_BaseOptimizer", "BaseOptimizer")
_PLATEAU_STATE = ("best", "wait", "cooldown_counter")


def keras_sources(
    found: Sequence[Found], stepping: Sequence[Any], contents: dict[int, Any]
) -> Iterator[LiveObject]:
    """`stepping` has what trains. `contents` replaces variables' own, by id."""
    reader = _KerasReader(contents)
    metrics = [each.value for each in found if each.descends_from("Metric") and _is_keras(each)]
    optimizers = [each for each in found if each.descends_from(*_OPTIMIZERS) and _is_keras(each)]
    # A metric starts afresh in each epoch, and an optimizer's variables are listed with it.
    listed = {id(x) for each in metrics for x in each.variables}
    listed |= {id(x) for each in optimizers for x in variables_of(each.value)}
    updated, parts = {id(each) for each in stepping}, []
    for each in sorted(filter(_is_model, found), key=lambda x: -len(x.value.variables)):
        if own := [x for x in _variables(each.value) if id(x) not in listed]:
            listed |= {id(x) for x in own}
            parts.append(part := _as_model(own, each.value))
            purpose = "trained" if any(id(x) in updated for x in [each.value, *own]) else "model"
            yield LiveObject(each.name, each.value, purpose, partial(reader.of_model, part))
    listed |= {id(x.params) for part in parts for x in tfra_tables.live_tables(part, None)}
    slots = {id(x.params) for each in optimizers for x in variables_of(each.value) if is_window(x)}
    for each in (x for x in found if id(x.value) not in listed | slots and _is_keras(x)):
        if is_table(each.value):
            parts.append(part := _as_model([], SimpleNamespace(table=each.value)))
            yield LiveObject(each.name, each.value, "trained", partial(reader.of_model, part))
        elif each.descends_from("Variable") and not is_window(each.value):
            parts.append(part := _as_model([each.value], None))
            is_trained = id(each.value) in updated
            # A library's own single numbers count its saves, for example.
            if is_trained or len(each.value.shape) or not each.depth:
                purpose = "trained" if is_trained else "other"
                yield LiveObject(each.name, each.value, purpose, partial(reader.of_model, part))
        elif (
            each.descends_from("Generator", "SeedGenerator") and id(each.value.state) not in listed
        ):
            yield LiveObject(
                each.name, each.value, "random", partial(reader.of_generator, each.value)
            )
        elif each.descends_from("BaseLossScaleOptimizer") and each.value.dynamic:  # Of Keras 2.
            yield LiveObject(each.name, each.value, "scaler", partial(_of_scaler, each.value))
        elif each.descends_from("ReduceLROnPlateau"):
            yield LiveObject(each.name, each.value, "scheduler", partial(_of_plateau, each.value))
    everything = SimpleNamespace(
        weights=[x for part in parts for x in part.weights],
        variables=[x for part in parts for x in part.variables],
        submodules=[x for part in parts for x in part.submodules],
    )
    for name, optimizer, _ in optimizers:
        read = partial(reader.of_optimizer, optimizer, everything)
        yield LiveObject(name, optimizer, "optimizer", read)


class _KerasReader:
    def __init__(self, contents: dict[int, Any]) -> None:
        self._contents = contents

    def of_model(self, model: Any, summariser: Summariser) -> list[SeenValue]:
        values = [_of_table(each, summariser) for each in tfra_tables.live_tables(model, None)]
        for _, key, variable in dense_variables(model, None):
            role = _role_of(variable)
            value = self._of_variable(key, role, variable, summariser)
            values.append(value._replace(is_local=role == "buffer"))
        return values

    def of_optimizer(self, optimizer: Any, model: Any, summariser: Summariser) -> list[SeenValue]:
        tables = tfra_tables.live_tables(model, optimizer)
        values = [
            _of_table(x, summariser) for x in tables if x.slot not in (None, "restrict-policy")
        ]
        is_new = not hasattr(optimizer, "get_slot_names")
        if is_new and not (
            getattr(optimizer, "built", False) or getattr(optimizer, "_built", False)
        ):
            return values  # A restore fills its variables only when they are made.
        if not is_new and not attributes_of(optimizer).get("_hypers_created", True):
            return values
        for role, key, variable in dense_variables(model, optimizer):
            if role != "weight":
                own = "hyperparameter" if variable.name == "learning_rate" else role
                values.append(self._of_variable(key, own, variable, summariser))
        if not hasattr(optimizer, "built"):  # Keras 3 keeps its rate among its variables.
            numbers = hyperparameters(optimizer).items()
            values += [summariser.text(name, "hyperparameter", f"{x:.9g}") for name, x in numbers]
        return values

    def of_generator(self, generator: Any, summariser: Summariser) -> list[SeenValue]:
        return [self._of_variable("state", "random-state", generator.state, summariser)]

    def _of_variable(self, key: str, role: str, variable: Any, summariser: Summariser) -> SeenValue:
        is_keras_3 = hasattr(variable, "path")
        content = self._contents.pop(id(variable), None)  # It is gone after the step.
        if content is None:
            content = variable.value if is_keras_3 else variable
        name = variable.path if is_keras_3 else variable.name.removesuffix(":0")
        by_rows = role == "table"
        return summariser.array(name, role, array_from(content), by_rows)._replace(key=key)


def _of_table(table: LiveTable, summariser: Summariser) -> SeenValue:
    hvd = tfra_tables.running_horovod()
    live = table_part(table, hvd.rank() if hvd else 0, hvd.size() if hvd else 1)
    assert isinstance(live.contents, KeyedRows)
    value = summariser.table(live.part.full_name, live.part.role, live.contents, live.row_bytes)
    if live.misplaced:
        astray = f", of which {live.misplaced:,} are on the wrong rank"
        value = value._replace(summary=value.summary + astray, shown=value.shown + astray)
    return value._replace(is_split=table.is_sharded)


def _of_scaler(scaler: Any, summariser: Summariser) -> list[SeenValue]:
    state = {"loss_scale": scaler.loss_scale, "dynamic_counter": scaler.dynamic_counter}
    return [summariser.array(name, "scaler", array_from(each)) for name, each in state.items()]


def _of_plateau(callback: Any, summariser: Summariser) -> list[SeenValue]:
    return [summariser.text(x, "scheduler", str(getattr(callback, x))) for x in _PLATEAU_STATE]


def _role_of(variable: Any) -> str:
    name = variable.name.removesuffix(":0").rpartition("/")[2]  # Keras itself gives these names.
    if name in ("seed_generator_state", "StateVar"):
        return "random-state"
    if not variable.trainable:
        return "buffer"
    return "table" if name == "embeddings" and len(variable.shape) == 2 else "weight"


def _is_keras(found: Found) -> bool:
    return found.descends_from("Trackable", "KerasSaveable") or type(
        found.value
    ).__module__.startswith(("keras.", "tf_keras.", "tensorflow"))


def _is_model(found: Found) -> bool:
    is_other = found.descends_from("Metric", *_OPTIMIZERS)
    return found.descends_from("Layer", "Module") and _is_keras(found) and not is_other


def _variables(model: Any) -> list[Any]:
    return list({id(each): each for each in model.variables}.values())


def _as_model(variables: list[Any], owner: Any) -> Any:
    """Gives the readers of a Keras model only these variables, and the owner's tables."""
    holders = [owner, *getattr(owner, "submodules", ())]
    return SimpleNamespace(weights=variables, variables=variables, submodules=holders)
