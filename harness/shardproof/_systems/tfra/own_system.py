"""A user's own TFRA model as a system."""

from dataclasses import replace

from shardproof._core.capabilities import Capabilities, Storage, System
from shardproof._systems.own_models.systems import of_model
from shardproof._systems.tfra import releases

_ROW_DTYPES = ("float32", "float16", "bfloat16", "float64", "int8", "int32", "int64", "bool")


def with_own_model(base: System, spec: str) -> System:
    capabilities = Capabilities(
        row_dtypes=dict.fromkeys(("int64", "int32", "string"), _ROW_DTYPES),
        optimizers={"own": 0},
        dense_roles=("counter",),
        most_ranks=base.capabilities.most_ranks if base.uses_mpi else 1,
        storage=Storage(releases.FILE_KINDS, points_per_part=30),
        own_tables=(),
    )
    system = of_model(base, spec, "shardproof._systems.tfra.own_adapter", capabilities)
    return replace(
        system, variables={**system.variables, "SHARDPROOF_HOROVOD": "1" if base.uses_mpi else ""}
    )
