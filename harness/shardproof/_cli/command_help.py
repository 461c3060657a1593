"""Describes each command, grouped by the job that it serves. The manual's reference repeats it."""

import argparse
import textwrap
from typing import Any, NamedTuple

_WIDTH = 79


class CommandHelp(NamedTuple):
    summary: str
    description: str
    example: str


# The first command of a job stands for it in `shardproof --help`.
JOBS = {
    "Check your training job": {
        "check-resume": CommandHelp(
            "test whether a training command resumes exactly",
            "Runs your command, watches it train, stops it after a save and resumes it. COMMAND "
            "must save into {dir} every few steps, and may also use {steps} and {ranks}. It is run "
            "in the current folder, with no shell.",
            "shardproof check-resume -- python train.py --out {dir}",
        ),
        "rebuild": CommandHelp(
            "make the folder that one simulated crash left",
            "Makes the folder of a crash state that check-resume --kill has tried, so that you can "
            "start your job on it. The finding gives the record and the numbers of its states.",
            "shardproof rebuild /tmp/shardproof-kept-1f0c2a9e/record 52 state-52",
        ),
    },
    "Check your checkpoint": {
        "inspect": CommandHelp(
            "say whether saved files would restore",
            "Reads a whole checkpoint without its framework, verifies its checksums, and reports "
            "what is missing or damaged.",
            "shardproof inspect checkpoints/",
        ),
        "diff": CommandHelp(
            "compare two checkpoints bit for bit",
            "Compares two checkpoints without their frameworks. They may differ in format and in "
            "sharding.",
            "shardproof diff checkpoints/ export/ --weights --cast",
        ),
        "fingerprint": CommandHelp(
            "print a checkpoint's fingerprint, or check it against a job's",
            "Prints one line that stands for all the state in a checkpoint. With --expect, it "
            "checks the files against the line of the job that saved them.",
            "shardproof fingerprint checkpoints/ --expect fingerprint.json",
        ),
        "verify": CommandHelp(
            "restore a checkpoint with your code, and compare the result",
            "Gives a copy of the checkpoint to your own restore function, and compares the state "
            "of every rank with the files.",
            "shardproof verify checkpoints/ --model clicks:build --ranks 3",
        ),
    },
    "Test your library or model": {
        "run": CommandHelp(
            "search for restore bugs",
            "Draws small training jobs, runs them on the real library, and shrinks each failure to "
            "a case that you can replay.",
            "shardproof run --system torch --budget 60",
        ),
        "replay": CommandHelp(
            "run one stored case again",
            "Runs the case in one file, without shrinking it.",
            "shardproof replay shardproof-report/cases/ID.json",
        ),
        "bisect": CommandHelp(
            "find the commit or release at which a case began to fail",
            "Plays one case on commits of a checkout, or on a list of environments, until it can "
            "name the first that fails.",
            "shardproof bisect case.json --repo ../fork --good v0.8.1 --bad HEAD",
        ),
        "judge": CommandHelp(
            "judge a finding again, such as after a change to your ledger",
            "Runs a suite's checks on the stored history of a finding. It starts no ranks, does "
            "not need the library, and writes no report.",
            "shardproof judge shardproof-report/findings/ID.history",
        ),
        "systems": CommandHelp(
            "list the libraries that can be tested, and their options",
            "Lists what each system offers, and what does not apply to it. For one system, it "
            "also explains each option.",
            "shardproof systems torch",
        ),
        "env": CommandHelp(
            "manage the pinned environments",
            "Lists or creates the environments in which the libraries are tested. The commands "
            "that need one create it themselves.",
            "shardproof env create torch-2.13",
        ),
    },
    "Work with reports": {
        "accept": CommandHelp(
            "put a finding that you can live with into your ledger",
            "Writes a ledger entry for a new finding, or copies a shipped entry, so that it no "
            "longer fails your checks.",
            "shardproof accept lost-state",
        ),
        "compare": CommandHelp(
            "say what is new, fixed and unchanged between two reports",
            "Compares the findings of two runs, as far as the cases that they share can show.",
            "shardproof compare old-report new-report",
        ),
        "report": CommandHelp(
            "make the page and the other outputs again",
            "Makes every output of a run again from its report.json. Its exit status is 0 whatever "
            "the verdict.",
            "shardproof report shardproof-report",
        ),
    },
}
COMMANDS = {name: text for commands in JOBS.values() for name, text in commands.items()}
EXIT_STATUSES = "Exit status: 0 if the check passes, 1 if it fails, 2 if undecided or misused."


def overview() -> str:
    blocks = ["Checks that a training job's state survives save and restore, bit for bit."]
    for job, commands in JOBS.items():
        lines = [f"  {name:<14}{each.summary}" for name, each in commands.items()]
        example = next(iter(commands.values())).example
        blocks.append("\n".join([f"{job}:", *lines, f"    $ {example}"]))
    return "\n\n".join(blocks)


def add_parser(commands: Any, name: str, **details: Any) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(
        name,
        description=textwrap.fill(COMMANDS[name].description, _WIDTH, break_on_hyphens=False),
        epilog=f"example:\n  {COMMANDS[name].example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
        **details,
    )
    return parser
