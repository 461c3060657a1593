"""Short scripts for the toy, whose adapter stands in for a library."""

import os

from shardproof.system import NoRecipe, Recipe


class ToyRecipe(Recipe):
    may_crash = "TOY_RECIPE_MAY_CRASH" in os.environ

    def imports(self):
        drifts = "os.environ.pop('TOY_FAULT')\n" * ("TOY_RECIPE_DRIFTS" in os.environ)
        return f"{drifts}import toy_adapter"

    def build(self):
        return f"store = toy_adapter.Adapter()\nstore.build({dict(self.brief.model)}, seed, ranks)"

    def build_slots(self):
        return ""

    def train(self, batch):
        return f"store.train({{{', '.join(f'{name!r}: {keys}' for name, keys in batch.items())}}})"

    def save(self, prefix, save_path, keep):
        return f"store.save({prefix!r}, None, None)"

    def restore(self, checkpoint, save_path):
        return f"store.restore({checkpoint}, None)"

    def export(self, compared):
        if compared.role != "table":
            raise NoRecipe
        return f"store.rows[{compared.name!r}, None].items()"
