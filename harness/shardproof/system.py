"""What describes a system to shardproof. See docs/guides/adapters.md."""

from shardproof._core.capabilities import (
    Capabilities,
    Environment,
    Exclusion,
    FileLayout,
    Loader,
    Option,
    Server,
    Storage,
    System,
)
from shardproof._core.checkpoint_code import CheckpointCode
from shardproof._core.recipe import Brief, Compared, NoRecipe, Recipe

__all__ = [
    "Brief",
    "Capabilities",
    "CheckpointCode",
    "Compared",
    "Environment",
    "Exclusion",
    "FileLayout",
    "Loader",
    "NoRecipe",
    "Option",
    "Recipe",
    "Server",
    "Storage",
    "System",
]
