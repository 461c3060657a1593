"""Short scripts for the toys, whose adapters stand in for a library."""

import os

from shardproof.system import NoRecipe, Recipe


class ToyRecipe(Recipe):
    written_options = ("save_path",)
    launcher = "mpirun"
    rank = "store.rank"
    same_files = r"."

    def __init__(self, brief, module="toy_adapter"):
        super().__init__(brief)
        self._module = module
        self.may_crash = "TOY_RECIPE_MAY_CRASH" in os.environ
        if brief.most_processes == 1:
            self.launcher = None

    def imports(self):
        drifts = "os.environ.pop('TOY_FAULT')\n" if "TOY_RECIPE_DRIFTS" in os.environ else ""
        meeting = "os.makedirs(os.environ.setdefault('TOY_MEETING', f'job{number}'), exist_ok=True)"
        return f"{drifts}{meeting}\nimport {self._module} as library"

    def build(self):
        return f"store = library.Adapter()\nstore.build({dict(self.brief.model)}, seed, ranks)"

    def build_slots(self):
        return ""

    def insert(self, table, keys, rows):
        return f"store.insert({table!r}, {keys}, {rows!r})"

    def train(self, batch):
        return f"store.train({{{', '.join(f'{name!r}: {keys}' for name, keys in batch.items())}}})"

    def barrier(self):
        return "store.gather(None)"

    def save(self, prefix, save_path, keep):
        return f"store.save({prefix!r}, {save_path!r}, {keep})"

    def latest(self, folder):
        return f"store.latest({folder!r})"

    def restore(self, checkpoint, save_path):
        return f"store.restore({checkpoint}, None)"

    def load(self, checkpoint, save_path, loader, tables):
        return f"store.load({checkpoint}, None, {loader!r}, {tables})"

    def export(self, compared):
        if compared.role not in ("table", "slot"):
            raise NoRecipe
        return f"store.rows[{compared.name!r}, {compared.slot!r}].items()"

    def lookup(self, table, keys):
        return f"np.frombuffer(store.lookup({table!r}, {keys}), 'float32').reshape({len(keys)}, -1)"

    def owners(self, compared):
        return f"[(key, np.array(store.rank)) for key, _ in {self.export(compared)}]"
