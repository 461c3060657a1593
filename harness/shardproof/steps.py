"""A case, and the steps that it is made of. All are immutable, and take keyword arguments."""

from shardproof._cases.case import Age, Case, Model, Table
from shardproof._cases.steps import (
    Damage,
    Harm,
    Interruption,
    Move,
    Plant,
    Remove,
    Restore,
    Save,
    Start,
    Train,
)

__all__ = [
    "Age",
    "Case",
    "Damage",
    "Harm",
    "Interruption",
    "Model",
    "Move",
    "Plant",
    "Remove",
    "Restore",
    "Save",
    "Start",
    "Table",
    "Train",
]
