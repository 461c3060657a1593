"""Runs the scripts in programs/, which stand in for the cases of the entries that have none."""

from pathlib import Path

from support import ON_LOOPBACK, Shell

PROGRAMS = Path(__file__).parent / "programs"


def shows_its_bug(folder, command, name, *flags):
    """A script that crashes fails the test, whichever answer was expected."""
    shell = Shell(folder, command, TF_USE_LEGACY_KERAS="1", **ON_LOOPBACK)
    result = shell.run(PROGRAMS / f"{name}.py", *flags)
    verdict = {0: "The bug did not show.\n", 1: "BUG: "}.get(result.status)
    assert verdict, result
    assert verdict in result.stdout, result
    return result.status == 1
