"""Estimates how long a case would take, from those that have been played."""

import math
from collections.abc import Callable

import numpy as np

from distilling.situations import SeenCase
from shardproof._cases.case import Case
from shardproof._cases.steps import Save, Train
from shardproof._cases.strategies.novelty import cost


def estimator(seen: list[SeenCase]) -> Callable[[Case], float]:
    """Fits the logarithm of the seconds, by ridge regression."""
    names = sorted({name for each in seen for name in _features(each.case)})

    def row(case: Case) -> list[float]:
        features = _features(case)
        return [features.get(name, 0) for name in names]

    rows, logs = np.array([row(x.case) for x in seen]), np.log([x.seconds for x in seen])
    factors = np.linalg.solve(rows.T @ rows + np.eye(len(names)), rows.T @ logs)
    return lambda case: math.exp(factors @ row(case))


def _features(case: Case) -> dict[str, float]:
    model = case.model
    sizes = {
        "jobs": cost(case),
        "tables": len(model.tables),
        "cells": sum(table.dim for table in model.tables),
        "keys": 100 + sum(len(case.keys(table.name)) for table in model.tables),
        "saves": sum(isinstance(step, Save) for step in case.steps),
        "steps": 1 + sum(isinstance(step, Train) for step in case.steps),
    }
    choices = [case.suite, model.optimizer, *map(str, model.options.items())]
    choices += [x.save_path for x in case.steps if isinstance(x, Save) and x.save_path]
    return {name: math.log(size) for name, size in sizes.items()} | dict.fromkeys(choices, 1)
