"""Chooses the reader for a user's model."""

from __future__ import annotations

import sys
from typing import Any

from shardproof._live.job import LiveJob
from shardproof._live.keras_models import KerasModel


def live_job(model: Any, optimizer: Any = None, scheduler: Any = None) -> LiveJob:
    """Keras is tried first, since its model can be a PyTorch module too."""
    if all(hasattr(type(model), name) for name in ("weights", "variables", "get_config")):
        if scheduler is not None:
            raise TypeError("a Keras model takes no scheduler: its optimizer holds the schedule")
        return KerasModel(model, optimizer)
    if "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module):
        from shardproof._live.pytorch import TorchModel  # It imports PyTorch.

        return TorchModel(model, optimizer, scheduler)
    raise TypeError(
        f"the model must be a PyTorch module or a Keras model, not a {type(model).__name__}"
    )
