"""What describes a system to shardproof. See docs/adapters.md."""

from shardproof._core.capabilities import (
    Capabilities,
    Environment,
    Exclusion,
    Loader,
    Option,
    Server,
    Storage,
    System,
)

__all__ = [
    "Capabilities",
    "Environment",
    "Exclusion",
    "Loader",
    "Option",
    "Server",
    "Storage",
    "System",
]
