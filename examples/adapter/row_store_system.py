"""What shardproof may draw. It loads this without the library."""

from shardproof.system import Capabilities, System

SYSTEM = System(
    name="row-store",
    adapter="row_store_adapter",
    package="row-store",
    capabilities=Capabilities(
        row_dtypes={"int64": ("float32",)},
        optimizers={"adagrad": 1},
        dense_roles=("counter",),
    ),
)
