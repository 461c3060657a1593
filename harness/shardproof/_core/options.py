"""Declares the flags that the command (`--seed`) and pytest (`--shardproof-seed`) share.

pytest loads this in every project that has shardproof installed, so it imports next to nothing.
"""

import math
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import Any

BUDGET = 200
DEFAULT_MAX_RANKS = 4
DEFAULT_SYSTEM = "tfra-horovod"
MAX_RANKS = 64
MAX_FILLED_ROWS = 1_000_000_000
OWN_LEDGER = "shardproof-ledger"
PHASE_FOLDER = "shardproof-phases"
REPORT_FOLDER = "shardproof-report"
SCRIPTS_TO_RUN = {"new": ("new",), "all": ("new", "known"), "none": ()}  # By their status.
SUITE_ATTRIBUTE = "shardproof_suite"  # Of the test function that `@suite` returns.


def number(kind: type[float], least: float, most: float = math.inf) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            if least <= kind(text) <= most and kind(text) != math.inf:
                return kind(text)
        except ValueError:
            pass
        what = "a whole number" if kind is int else "a number"
        limits = f"of {least} or more" if most == math.inf else f"from {least} to {most}"
        raise ArgumentTypeError(f"{text!r} is not {what} {limits}")

    return parse


def flag(metavar: str, text: str, **details: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": text, **details}


def as_argument(details: dict[str, Any]) -> dict[str, Any]:
    """A flag that is not given parses as None, so that pyproject.toml can have its say."""
    default = f" (default: {details['default']})" if "default" in details else ""
    return details | {"help": details["help"] + default, "default": None}


# The flags that a replay takes too.
COMMON = {
    "system": flag("NAME", "the system to test, or MODULE:NAME of yours", default=DEFAULT_SYSTEM),
    "model": flag("MODULE:NAME", "test your own PyTorch, Keras or TFRA model"),
    "env": flag("NAME", "the pinned environment to test (default: the system's first)"),
    "python": flag("PATH", "test this interpreter's environment instead; nothing is installed"),
    "overlay": flag("DIR", "test this source checkout on top of the environment, with no build"),
    "against": flag(
        "BASE", "fail only on what is worse than in this pinned environment or interpreter"
    ),
    "restore-env": flag(
        "NAME", "save in one environment and restore in this one, with the upgrade suite"
    ),
    "restore-python": flag("PATH", "the same, for an interpreter of your own"),
    "launch": flag(
        "fork|plain",
        "whether ranks come from the fork server (default: fork, but plain for a replay without "
        "--against)",
        choices=["fork", "plain"],
        type=str.lower,
    ),
    "launcher": flag("COMMAND", "starts ranks when given -n N and a program (default: mpirun)"),
    "scratch": flag("DIR", "where checkpoints are written (default: the temporary folder)"),
    "ledger": flag(
        "DIR",
        "a folder of known findings; may repeat, and replaces the default "
        f"(default: 'shipped', and {OWN_LEDGER} if it exists)",
        action="append",
    ),
    "verbose": {"action": "store_true", "help": "print coverage, known findings and stacks too"},
    "strict": {"action": "store_true", "help": "excuse no known finding"},
    "out": flag("DIR", f"where the report goes (default: {REPORT_FOLDER}; none for a replay)"),
    "run-scripts": flag(
        "new|all|none",
        "which findings' scripts are tried (default: $SHARDPROOF_RUN_SCRIPTS, or new)",
        choices=list(SCRIPTS_TO_RUN),
        type=str.lower,
    ),
    "hang-limit": flag(
        "SECONDS",
        "a step that takes this long has hung (default: 30, or more if the model needs it)",
        type=number(float, 1),
    ),
    "memory-cap": flag(
        "MB",
        "the most memory a rank may use (default: the ranks share what is available)",
        type=number(int, 1),
    ),
}

SEARCH = {
    "quick": {"action": "store_true", "help": "play a few simple cases, to check the set-up"},
    "suite": flag(
        "NAME",
        "run only this suite, or FILE:NAME of yours; may repeat (default: all but scale, and "
        "upgrade only if there are two environments)",
        action="append",
    ),
    "option": flag(
        "NAME=VALUE,...", "draw only these values of a system's option; may repeat", action="append"
    ),
    "max-ranks": flag(
        "N",
        f"the most ranks in a job, up to {MAX_RANKS}",
        type=number(int, 1, MAX_RANKS),
        default=DEFAULT_MAX_RANKS,
    ),
    "examples": flag("N", "the most random cases for each suite", type=number(int, 1)),
    "budget": flag(
        "SECONDS",
        "time for the run; 0 plays the opening, a case of each suite and the whole ledger, however "
        f"long that takes (default: {BUDGET})",
        type=number(float, 0),
    ),
    "whole-ledger": {"action": "store_true", "help": "replay all the ledger, on top of the budget"},
    "shrink-budget": flag(
        "SECONDS",
        "time to shrink each finding, on top of the budget",
        type=number(float, 0),
        default=60,
    ),
    "seed": flag("N", "the same seed draws the same cases (default: random)", type=int),
    "jobs": flag(
        "N",
        "how many cases run at once (default: what the cores and memory allow)",
        type=number(int, 1, 256),
    ),
    "rows": flag(
        "N",
        "the size of the scale suite's table",
        type=number(int, 1, MAX_FILLED_ROWS),
        default=10_000_000,
    ),
    "recheck": flag("DIR", "first run the cases of this earlier report's findings again"),
    "coverage": flag(
        "FILE", "keep what has held in this file, so that the next run tries other cases"
    ),
    "every-point": {
        "action": "store_true",
        "help": "interrupt a small save at each file operation, whatever the budget",
    },
    "fail-fast": {"action": "store_true", "help": "stop at the first finding that fails the run"},
}

REPLAY = {
    "suite": flag("FILE:NAME", "the suite of yours that the case belongs to", action="append"),
}

# Only pytest takes these. They are for tests under mpirun.
PHASES = {
    "phase": flag(
        "save|restore",
        "run only this half of each test under mpirun, so that two jobs can differ in size",
        choices=["save", "restore"],
        type=str.lower,
    ),
    "phase-folder": flag("DIR", f"what the save phase leaves (default: {PHASE_FOLDER})"),
}
