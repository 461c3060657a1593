"""Finds the steps of Keras 3 on JAX, where each is one call of the model's `train_function`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial, wraps
from typing import Any

from shardproof._observer.observer import OBSERVER, Entry, LiveObject


def hook(module: Any) -> None:
    trainer = getattr(module, "JAXTrainer", None) or module.Trainer
    usual = trainer.make_train_function

    @wraps(usual)
    def make_train_function(model: Any, *arguments: Any, **keywords: Any) -> None:
        earlier = model.train_function
        usual(model, *arguments, **keywords)
        if model.train_function is not earlier:
            model.train_function = partial(_step, model, model.train_function)

    trainer.make_train_function = make_train_function


def _step(model: Any, train: Any, state: Any, batches: Iterator[Any]) -> Any:
    if not OBSERVER.is_on or OBSERVER.is_told_by_the_job:
        return train(state, batches)
    # The call takes over the memory of the state, so that is read first.
    entry = OBSERVER.enter(partial(_sources, model, state))
    result = train(state, _Noting(batches, entry))
    OBSERVER.take(entry)
    return result


def _sources(model: Any, state: Any) -> list[LiveObject]:
    """While it trains, Keras empties its variables and passes their contents from step to step."""
    from shardproof._observer.sources import all_sources

    groups = model.trainable_variables, model.non_trainable_variables, model.optimizer.variables
    contents = {id(k): v for own, values in zip(groups, state) for k, v in zip(own, values)}
    return all_sources([model.optimizer, *model.trainable_variables], contents)


class _Noting:
    """Passes batches on, and notes the first."""

    def __init__(self, batches: Iterator[Any], entry: Entry) -> None:
        self._batches, self._entry = batches, entry

    def __iter__(self) -> _Noting:
        return self

    def __next__(self) -> Any:
        from shardproof._observer.batches import batch_of

        batch = next(self._batches)
        with OBSERVER.giving_up_on_errors():
            self._entry.batch = self._entry.batch or batch_of(batch)
        return batch
