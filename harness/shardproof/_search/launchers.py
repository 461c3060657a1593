"""Brings up the environments and folders that the settings name."""

import glob
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from shardproof._cases.case import Model
from shardproof._cases.strategies.fixed_cases import saving_ranks
from shardproof._config.settings import Settings
from shardproof._core.budget import Budget
from shardproof._core.capabilities import Capabilities, Environment, System
from shardproof._core.errors import Undecided, UsageError
from shardproof._core.progress import activity, printable, say
from shardproof._core.scratch import scratch_folder
from shardproof._core.words import first_few
from shardproof._processes.builds import describe_build
from shardproof._processes.environments import interpreter
from shardproof._processes.job import RankFailure
from shardproof._processes.launcher import Launcher, python_path
from shardproof._processes.limits import Limits
from shardproof._processes.mpi import find_mpi
from shardproof._processes.overlay import Overlay, lay_over
from shardproof._rank import tracing
from shardproof._rank.adapter import Adapter
from shardproof._rank.shape import parameters_of
from shardproof._report.library_coverage import MOST_CHANGED_MODULES


def limits_of(settings: Settings, budget: Budget) -> Limits:
    return Limits(settings.hang_limit, settings.memory_cap, bool(settings.import_paths), budget)


def open_launcher(
    settings: Settings,
    environment: Environment | Path,
    limits: Limits,
    cleanup: ExitStack,
    packages: Sequence[str] = (),
    traces: bool = False,
) -> Launcher:
    """`packages` are those of the other side's build, which this one's hash must cover too."""
    system = settings.system
    own = environment if isinstance(environment, Path) else None
    mpi = find_mpi(settings.launcher, own) if system.uses_mpi else None
    with limits.budget.paused("creating an environment"):
        python = environment if isinstance(environment, Path) else interpreter(environment)
    say(f"Loading {system.name} in {python}")
    shared = (
        cleanup.enter_context(scratch_folder(settings.scratch)) if settings.spans_hosts else None
    )
    overlay = None
    if settings.overlay:
        folder = cleanup.enter_context(scratch_folder(settings.scratch))
        variables = os.environ | {"PYTHONPATH": python_path(settings.import_paths)}
        overlay = lay_over(settings.overlay, python, variables, folder)
    launcher = Launcher(
        system,
        python,
        mpi,
        limits,
        settings.fork,
        settings.interrupts,
        [overlay.import_path, *settings.import_paths] if overlay else settings.import_paths,
        shared,
        _trace_request(settings, overlay) if traces else None,
    )
    with activity(f"loading {system.name}"):
        cleanup.enter_context(launcher)
    if launcher.methods is not None:
        _check_methods(system, launcher.methods)
    if system.package not in launcher.versions:
        raise UsageError(f"versions() of {system.adapter} must have the entry {system.package!r}")
    library = _library_of(system, launcher, overlay, packages)
    launcher.build = describe_build(launcher.versions[system.package], library, overlay)
    if launcher.build.unbuilt:
        say(printable(launcher.build.unbuilt))
    if launcher.why_plain:
        say(f"Launching plainly, which is slower: {launcher.why_plain}")
    return launcher


def _trace_request(settings: Settings, overlay: Overlay | None) -> str | None:
    """A changed line may be anywhere in the library, so with a base every call is traced."""
    code = settings.system.checkpoint_code
    paths = code.paths if code else []
    if settings.base and overlay and len(overlay.changed) <= MOST_CHANGED_MODULES:
        paths += map(glob.escape, overlay.changed)
    is_wanted = paths and (settings.base or not (settings.case or settings.quick))
    return tracing.request(paths, every_call=bool(settings.base)) if is_wanted else None


def _library_of(
    system: System, launcher: Launcher, overlay: Overlay | None, others: Sequence[str]
) -> list[Path]:
    """Says where the ranks import the library from. Of a user's adapter, that may be itself."""
    loaded = launcher.packages
    overlaid = [k for k, v in loaded.items() if overlay and v.parent == overlay.import_path]
    if overlay and not overlay.packages.keys() & overlaid:
        raise UsageError(
            f"--overlay {overlay.checkout} would test nothing: as it loads, {system.name} imports "
            f"none of {first_few(list(overlay.packages))} from there"
        )
    names = dict.fromkeys([system.package, system.module or "", *overlaid, *others])
    found = [loaded[name] for name in names if name in loaded]
    return found or [loaded[system.adapter.partition(".")[0]]]


def _check_methods(system: System, methods: Mapping[str, list[str] | None]) -> None:
    """`methods` has the parameters of each that the adapter has, or None if it takes any."""
    capabilities, storage = system.capabilities, system.capabilities.storage
    optional = {
        "remove": storage and capabilities.removes_rows,
        "save_while_training": capabilities.saves_while_training is not None,
        "age": capabilities.counters,
        "load": any(not each.is_standalone for each in capabilities.loaders.values()),
        "serve": any(each.is_standalone for each in capabilities.loaders.values()),
        "read_index": storage and storage.has_index,
        "next_checkpoint": storage,
        "latest": storage and storage.tracks_latest,
    }
    for name, wanted in parameters_of(Adapter).items():
        signature = f"{name}({', '.join(['self', *(wanted or [])])})"
        if not optional.get(name, True):
            continue
        if name not in methods:
            raise UsageError(f"the adapter {system.adapter} lacks the method {signature}")
        if (own := methods[name]) is not None and set(own) != set(wanted or []):
            raise UsageError(f"in the adapter {system.adapter}, {name} should be {signature}")


def with_own_tables(
    capabilities: Capabilities, launcher: Launcher, workdir: Path, max_ranks: int
) -> Capabilities:
    """Only a job can say which tables a user's model has. It stays, to serve the first case."""
    say("Building the model")
    workdir.mkdir(parents=True)
    try:
        with launcher.job(saving_ranks(max_ranks), workdir, plain=False, keep=True) as job:
            job.call("build", model={}, salt=0, ranks=job.size)
            # Only a table of fixed size has `rows`.
            fields = ("name", "key_dtype", "dtype", "dim", "rows")
            tables = [dict(zip(fields, each, strict=False)) for each in job.call("describe")[0]]
            if capabilities.fixed_size and not job.call("is_distributed")[0]:
                capabilities = replace(capabilities, most_ranks=1)
        if not tables:
            raise UsageError(
                "the model has no embedding table that its system can list; "
                "for plain Keras, give --system keras"
            )
        Model.model_validate({"tables": tables, "optimizer": "own"})
    except (RankFailure, Undecided) as failure:
        raise UsageError(
            f"the model cannot be built:\n{getattr(failure, 'log', failure)}"
        ) from None
    except ValidationError as error:
        raise UsageError(f"the model is past a limit: {error.errors()[0]['msg']}") from None
    row_dtypes = {x["key_dtype"]: tuple({y["dtype"] for y in tables}) for x in tables}
    return replace(capabilities, own_tables=tuple(tables), row_dtypes=row_dtypes)
