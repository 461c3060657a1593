"""One folder a system. Each holds a `system.py` that defines SYSTEM, and an adapter."""
