"""Faults in the restore of a ShardedVariable."""

TARGET = "tensorflow.python.checkpoint.checkpoint"


def boundary_row_repeats(checkpoint):
    """The second shard starts one row too early."""
    for table in checkpoint.tables.values():
        if len(getattr(table, "variables", ())) > 1:
            first, second, *_ = table.variables
            rows = second.numpy()
            rows[0] = first.numpy()[-1]
            second.assign(rows)


def plant(module, fault):
    restore = module.Checkpoint.restore
    module.Checkpoint.restore = lambda self, path: (restore(self, path), fault(self))[0]
