"""Writes a script that embeds the adapter's modules, for a case that has no recipe."""

import ast
from pathlib import Path
from pprint import pformat

from shardproof import _rank
from shardproof._cases.case import Case
from shardproof._cases.support import options_of
from shardproof._core.capabilities import System
from shardproof._core.registry import all_systems
from shardproof._play.history import Interrupted
from shardproof._processes.mpi import STANDALONE_VARIABLES
from shardproof._report.scripts.modules import modules_of
from shardproof._report.scripts.outline import Outline
from shardproof._report.scripts.plan import ScriptPlan, function_source

_HERE = Path(__file__).parent
_PATIENT_SECONDS = 120
_FUTURE = "from __future__ import annotations\n"
_HEADING = """\
Run it with a Python that has the system installed. It works in a temporary folder.
The status is 1 if the bug shows, 0 if it does not, and 2 if something else goes wrong."""


def long_script(system: System, adapter: Path, title: str, case: Case, outline: Outline) -> str:
    libraries = {
        "gate": any(isinstance(event, Interrupted) for event in outline.events),
        "loopback": system.listens_everywhere,
    }
    c_files = [f"{name}.c" for name, is_needed in libraries.items() if is_needed]
    preparation = [f"preload(MODULES[{name!r}])" for name in c_files]
    if system is not all_systems().get(system.name):
        preparation.append("find_modules_here()")
    variables = {"OMP_NUM_THREADS": "1", **system.variables}
    constants = {
        "MODEL": case.model.model_dump() | {"options": options_of(case, system.capabilities)},
        "ENVIRONMENT": variables | (STANDALONE_VARIABLES if system.uses_mpi else {}),
        "LAUNCHER": ["mpirun"] if system.uses_mpi else [],
        "SECONDS": 30 if outline.first.kind == "hang" else _PATIENT_SECONDS,
    }
    files = _rank_files(system, adapter)
    files |= {name: Path(_rank.__file__).with_name(name).read_text() for name in c_files}
    docstring = ast.Module([ast.Expr(ast.Constant(f"{title}\n\n{_HEADING}\n"))], [])
    sections = [
        ast.unparse(docstring),
        _FUTURE,
        "\n".join(f"{k} = {pformat(v, width=100, sort_dicts=False)}" for k, v in constants.items()),
        function_source(preparation + ScriptPlan(outline).lines()),
        "# ---- Starting ranks, calling them all at once, and comparing what they hold ----",
        (_HERE / "script_driver.py").read_text().partition(_FUTURE)[2].strip(),
        "# ---- What each rank does with the system ----\n\nMODULES = {}",
        *(f"MODULES[{name!r}] = {_literal(source)}" for name, source in files.items()),
        "sys.exit(main())\n",
    ]
    return "\n\n".join(sections)


def _rank_files(system: System, adapter: Path) -> dict[str, str]:
    files = modules_of(system.adapter, adapter)
    module = next(iter(files)).removesuffix(".py").replace("/", ".")
    start = f"\n\nserve({module!r}, holds_system={not module.startswith('shardproof.')})\n"
    return {**files, "rank.py": (_HERE / "script_rank.py").read_text() + start}


def _literal(source: str) -> str:
    """Line for line, unless a raw string cannot hold it."""
    fits = "'''" not in source and "\r" not in source and source.endswith("\n")
    return f"r'''{source}'''" if fits else repr(source)
