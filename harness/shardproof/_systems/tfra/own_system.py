"""A user's own model as a system."""

import re
from dataclasses import replace

from shardproof._core.capabilities import Capabilities, Storage, System
from shardproof._core.errors import UsageError
from shardproof._systems.tfra import releases

_ROW_DTYPES = ("float32", "float16", "bfloat16", "float64", "int8", "int32", "int64", "bool")


def with_own_model(base: System, spec: str) -> System:
    if not re.fullmatch(r"[\w.]+:\w+", spec):
        raise UsageError(f"--model {spec!r} should be MODULE:NAME, such as recommender:build")
    capabilities = Capabilities(
        row_dtypes=dict.fromkeys(("int64", "int32", "string"), _ROW_DTYPES),
        optimizers={"own": 0},
        dense_roles=("counter",),
        most_ranks=base.capabilities.most_ranks if base.uses_mpi else 1,
        storage=Storage(releases.FILE_KINDS, points_per_part=30),
        own_tables=(),
    )
    own = {"SHARDPROOF_MODEL": spec, "SHARDPROOF_HOROVOD": "1" * base.uses_mpi}
    return replace(
        base,
        name=f"model:{spec.lower()}",
        adapter="shardproof._systems.tfra.own_adapter",
        capabilities=capabilities,
        variables={**base.variables, **own},
        resembles=base,
    )
