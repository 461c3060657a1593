"""What the driver knows about a system. Plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

OptionValue = int | str


@dataclass(frozen=True)
class SourceBuild:
    """Packages that are compiled against the rest of an environment."""

    lock: Path
    description: str
    programs: tuple[str, ...]
    debian_packages: str
    variables: Mapping[str, str]


@dataclass(frozen=True)
class Environment:
    name: str
    summary: str
    python: str
    lock: Path
    build: SourceBuild | None = None


@dataclass(frozen=True)
class Capabilities:
    """What a system offers. In each collection the simplest choice comes first."""

    row_dtypes: Mapping[str, tuple[str, ...]]  # By key dtype.
    optimizers: Mapping[str, int]  # The fewest slots that each must have for a table.
    options: Mapping[str, tuple[OptionValue, ...]]
    widest_row_bytes: int
    buffer_option: str | None = None  # The option that sets how many rows move at a time.
    buffer_honoured_by: tuple[str, ...] = ()


@dataclass(frozen=True)
class System:
    name: str
    summary: str
    adapter: str
    package: str  # The entry of the adapter's versions that is the release.
    capabilities: Capabilities
    environments: tuple[Environment, ...]  # The default comes first.
    variables: Mapping[str, str | None] = field(default_factory=dict)  # None unsets.
