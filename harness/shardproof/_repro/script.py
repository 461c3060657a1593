"""Puts a standalone script together."""

import ast
import re
from pathlib import Path
from pprint import pformat

from shardproof import _worker
from shardproof._cases.case import Case
from shardproof._cases.steps import Save
from shardproof._cases.support import options_of
from shardproof._core.capabilities import Capabilities, System
from shardproof._core.registry import all_systems
from shardproof._jobs.mpi import STANDALONE_VARIABLES
from shardproof._repro.flatten import flatten
from shardproof._repro.journal import Interrupted, Journal
from shardproof._repro.plan import Plan, function_source
from shardproof._repro.shake import mentions, shake
from shardproof._repro.specialise import Choices, specialise
from shardproof._state.difference import Difference

_HERE = Path(__file__).parent
_PATIENT_SECONDS = 120
_HEADING = """\
Run it with a Python that has the system installed. It works in a temporary folder.
The status is 1 if the bug shows, 0 if it does not, and 2 if something else goes wrong."""


def standalone_script(
    system: System, adapter: Path, case: Case, journal: Journal, differences: list[Difference]
) -> str:
    options = options_of(case, system.capabilities)
    lines = Plan(journal, differences).lines()
    libraries = {
        "gate": any(isinstance(event, Interrupted) for event in journal),
        "loopback": system.listens_everywhere,
    }
    sources = {f"{name.upper()}_C": _c_source(name) for name in libraries if libraries[name]}
    preparation = [f"preload({name})" for name in sources]
    if system is not all_systems().get(system.name):
        preparation.append("find_modules_here()")
    plan = function_source(preparation + lines)
    variables = {"OMP_NUM_THREADS": "1", **system.variables}
    constants = {
        "MODEL": case.model.model_dump() | {"options": options},
        "ENVIRONMENT": variables | (STANDALONE_VARIABLES if system.uses_mpi else {}),
        "LAUNCHER": ["mpirun"] if system.uses_mpi else [],
        "SECONDS": 30 if differences[0].kind == "hang" else _PATIENT_SECONDS,
    }
    used = mentions(ast.parse(plan))
    driver = shake(flatten(_HERE / "script_driver.py"), {*used, "main", "sys"})
    rank = specialise(flatten(_HERE / "script_rank.py", adapter), _choices(system, case))
    calls = {word for word in used | mentions(ast.parse(driver)) if word.startswith(".")}
    title = ast.Expr(ast.Constant(f"{differences[0].title}\n\n{_HEADING}\n"))
    sections = [
        ast.unparse(ast.Module([title], [])),
        "\n".join(f"{k} = {pformat(v, width=100, sort_dicts=False)}" for k, v in constants.items()),
        plan,
        "# ---- Starting ranks, calling them all at once, and comparing what they hold ----",
        driver,
        *(f"{name} = r'''{source}'''" for name, source in sources.items()),
        "if '--rank' not in sys.argv:\n    sys.exit(main())",
        "# ---- What each rank does with the system ----",
        shake(rank, {*calls, "serve", "Adapter"}),
        f"serve(Adapter(), holds_system={not adapter.is_relative_to(_HERE.resolve().parent)})\n",
    ]
    return "\n\n".join(sections)


def _choices(system: System, case: Case) -> Choices:
    options = options_of(case, system.capabilities)
    save_paths = [step.save_path for step in case.steps if isinstance(step, Save)]
    everything = [each.capabilities for each in [system, *all_systems().values()]]
    return Choices(
        options={
            name: options.get(name) for capabilities in everything for name in capabilities.options
        },
        chosen={case.model.optimizer, *options.values(), *save_paths},
        offered={word for capabilities in everything for word in _words(capabilities)},
    )


def _words(capabilities: Capabilities) -> list[object]:
    values = (value for option in capabilities.options.values() for value in option.weights)
    return [*capabilities.optimizers, *(value for value in values if isinstance(value, str))]


def _c_source(name: str) -> str:
    source = Path(_worker.__file__).with_name(f"{name}.c").read_text()
    return re.sub(r" +\\\n +", " ", re.sub(r"\n\n+", "\n", source))
