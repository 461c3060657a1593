"""Gets the observer into every Python process of the command, on whichever host it runs."""

import os
import shlex
import shutil
from pathlib import Path

from shardproof import _observer
from shardproof._core.errors import UsageError
from shardproof._observer.variables import CHANNEL_VARIABLE
from shardproof._resume.command import Command

_NEEDED_IN_A_JOB = ("__init__.py", "_observer", "_live", "_rank", "_state")
_PATH_VARIABLE = "SHARDPROOF_OBSERVER_PATH"  # The gate puts it back if a script sets PYTHONPATH.
_FORK_AGENTS = ("OMPI_MCA_orte_fork_agent", "PRTE_MCA_odls_base_exec_agent")


def inject_observer(command: Command) -> None:
    """The job gets a copy, since its host may lack shardproof and its Python needs none of ours."""
    site, package = command.scratch / "site", Path(_observer.__file__).parents[1]
    if os.pathsep in str(site):
        raise UsageError(f"the path of the scratch folder must not have a {os.pathsep!r} in it")
    (site / package.name).mkdir(parents=True)
    for each in package.iterdir():
        copy = site / package.name / each.name
        if each.name in _NEEDED_IN_A_JOB:
            (shutil.copytree if each.is_dir() else shutil.copy2)(each, copy)
        elif each.name != "__pycache__":
            copy.symlink_to(each)
    shutil.copy2(package / "_observer" / "sitecustomize.py", site)


def site_variables(command: Command) -> dict[str, str]:
    """With only these, a process loads the observer but is not watched."""
    site = str(command.scratch / "site")
    paths = os.pathsep.join(filter(None, [site, os.environ.get("PYTHONPATH")]))
    return {_PATH_VARIABLE: site, "PYTHONPATH": paths}


def observer_variables(command: Command, channel: Path) -> dict[str, str]:
    variables = site_variables(command) | {CHANNEL_VARIABLE: str(channel)}
    site = variables[_PATH_VARIABLE]
    # Open MPI passes only its own variables to another host. One of those names a program through
    # which it starts each rank, and which can set the others.
    agent = channel / "start-rank"
    agent.write_text(
        f"export {CHANNEL_VARIABLE}={shlex.quote(str(channel))}\n"
        f'export PYTHONPATH={shlex.quote(site)}"${{PYTHONPATH:+:$PYTHONPATH}}"\n'
        'exec "$@"\n'
    )
    if " " not in str(agent):  # Open MPI splits the value at each space.
        for name in _FORK_AGENTS:
            variables[name] = " ".join(filter(None, ["/bin/sh", str(agent), os.environ.get(name)]))
    return variables
