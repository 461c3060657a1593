"""Says how to install the programs that shardproof needs, on the user's kind of Linux."""

import os
import platform
from collections.abc import Collection
from typing import NamedTuple


class Packages(NamedTuple):
    command: str
    mpi: str
    compiler: str
    afterwards: str = ""  # What puts its MPI on PATH.


# scripts/setup has the same names, because it runs before there is a Python.
_BY_FAMILY = {
    "debian": Packages("apt-get install", "openmpi-bin libopenmpi-dev", "g++"),
    "fedora": Packages(
        "dnf install", "openmpi openmpi-devel", "gcc-c++", "PATH=/usr/lib64/openmpi/bin:$PATH"
    ),
    "suse": Packages(
        "zypper install",
        "openmpi4 openmpi4-devel",
        "gcc-c++",
        ". /usr/lib64/mpi/gcc/openmpi4/bin/mpivars.sh",
    ),
    "arch": Packages("pacman -S", "openmpi", "gcc"),
}
_CONDA = Packages("conda install -c conda-forge", "openmpi", "gxx")


def how_to_install(needs: Collection[str]) -> str:
    """`needs` holds "mpi", "compiler" or the name of a package that has it everywhere."""

    def command(packages: Packages) -> str:
        names = {"mpi": packages.mpi, "compiler": packages.compiler}
        afterwards = f"; {packages.afterwards}" if "mpi" in needs and packages.afterwards else ""
        return " ".join([packages.command, *(names.get(x, x) for x in needs)]) + afterwards

    own = next((_BY_FAMILY[name] for name in _families() if name in _BY_FAMILY), None)
    if own is None:
        return f"run `{command(_CONDA)}`, or install your distribution's equivalents"
    root = "" if os.geteuid() == 0 else "sudo "
    return f"run `{root}{command(own)}`, or without root `{command(_CONDA)}`"


def _families() -> list[str]:
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return []
    return [release["ID"], *release.get("ID_LIKE", "").split()]
