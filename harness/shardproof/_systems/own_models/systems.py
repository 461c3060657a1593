"""A user's own model as a system."""

import re
from dataclasses import replace

from shardproof._core.capabilities import Capabilities, Exclusion, Storage, System
from shardproof._core.errors import UsageError

_FLOATS = ("float32", "float16", "bfloat16", "float64")


def of_model(base: System, spec: str, adapter: str, capabilities: Capabilities) -> System:
    if not re.fullmatch(r"[\w.]+:\w+", spec):
        raise UsageError(f"--model {spec!r} should be MODULE:NAME, such as recommender:build")
    return replace(
        base,
        name=f"model:{spec.lower()}",
        adapter=adapter,
        capabilities=capabilities,
        variables={**base.variables, "SHARDPROOF_MODEL": spec},
        resembles=base,
        checkpoint_code=None,  # The model decides which of it runs.
    )


def with_torch_model(base: System, spec: str) -> System:
    adapter = "shardproof._systems.own_models.torch_adapter"
    return replace(of_model(base, spec, adapter, _of_fixed_size(base)), package="torch")


def with_keras_model(base: System, spec: str) -> System:
    return of_model(
        base, spec, "shardproof._systems.own_models.keras_adapter", _of_fixed_size(base)
    )


def _of_fixed_size(base: System) -> Capabilities:
    kinds = base.capabilities.storage.file_kinds if base.capabilities.storage else {}
    return Capabilities(
        row_dtypes={"int64": _FLOATS},
        optimizers={"own": 0},
        exclusions=(Exclusion({"slots": ("after",)}, "your restore decides when slots are made"),),
        fixed_size=True,
        removes_rows=False,
        dense_roles=(),
        most_ranks=base.capabilities.most_ranks,
        storage=Storage(kinds, points_per_part=4, points_per_rank=14, points_of_chief=6),
        own_tables=(),
    )
