"""Installs packages of conda-forge: `install.py FOLDER SPEC...`. uv runs it, with rattler.lock."""

import asyncio
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve


async def main(folder: Path, wanted: list[str]) -> None:
    records = await solve(["conda-forge"], wanted, virtual_packages=VirtualPackage.detect())
    await install(records, folder, cache_dir=folder / "downloads", show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), sys.argv[2:]))
