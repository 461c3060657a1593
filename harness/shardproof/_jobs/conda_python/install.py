"""Installs conda-forge's Python: `install.py VERSION FOLDER`. uv runs it, with rattler.lock."""

import asyncio
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve


async def main(version: str, folder: Path) -> None:
    wanted = [f"python={version}"]
    records = await solve(["conda-forge"], wanted, virtual_packages=VirtualPackage.detect())
    await install(records, folder, cache_dir=folder / "downloads", show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], Path(sys.argv[2])))
