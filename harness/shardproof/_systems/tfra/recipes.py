"""Chooses the recipe for a case of either TFRA system."""

from shardproof._core.recipe import Brief, Recipe
from shardproof._systems.tfra.graph_recipe import GraphRecipe
from shardproof._systems.tfra.keras_recipe import TfraKerasRecipe


def recipe_for(brief: Brief, uses_horovod: bool) -> Recipe:
    is_keras = "keras_optimizer" in brief.model["options"]
    return (TfraKerasRecipe if is_keras else GraphRecipe)(brief, uses_horovod)
