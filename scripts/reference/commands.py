"""Makes the reference of commands from their parsers."""

import argparse
import re

from reference.markdown import joined, table
from shardproof._cli.command_help import COMMANDS, JOBS
from shardproof._cli.commands import make_parser

HEAD = """\
# Commands

Results go to standard output, and progress to standard error. [Verdicts](verdicts.md) explains the
exit statuses. The flags of `run` can also be
[settings](../guides/library.md#keep-your-settings)."""


def page() -> str:
    blocks, parsers = [HEAD], _subcommands(make_parser())
    for job, names in JOBS.items():
        blocks.append(f"## {job}")
        for name in names:
            text = COMMANDS[name]
            blocks += [f"### `{name}`", f"```sh\n{text.example}\n```", _marked(text.description)]
            blocks += _arguments(name, parsers)
    return joined(blocks)


def _subcommands(parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    (action,) = (x for x in parser._actions if isinstance(x, argparse._SubParsersAction))
    return dict(action.choices)


def _arguments(name: str, parsers: dict[str, argparse.ArgumentParser]) -> list[str]:
    """Those that another command has in common with `run` are explained only there."""
    rows = _rows(parsers[name])
    of_run = [x for x in rows if name != "run" and x in _rows(parsers["run"])]
    shared = of_run if len(of_run) > 3 else []
    own = table(["Argument", "Meaning"], (x for x in rows if x not in shared))
    flags = ", ".join(f"`{flag.strip('`').split()[0]}`" for flag, _ in shared)
    return [own, f"It also takes these flags of [`run`](#run): {flags}." if shared else ""]


def _rows(parser: argparse.ArgumentParser) -> list[tuple[str, str]]:
    rows = []
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for each in action._choices_actions:
                operands = (str(x.metavar) for x in action.choices[each.dest]._actions[1:])
                rows.append((f"`{' '.join([each.dest, *operands])}`", _sentence(each.help)))
        elif action.dest != "help":
            value = action.metavar or "|".join(action.choices or ())
            names = action.option_strings or [""]
            usage = ", ".join(f"`{f'{name} {value}'.strip()}`" for name in names)
            rows.append((usage, _sentence(action.help)))
    return rows


def _sentence(text: str | None) -> str:
    assert text, "every argument needs help"
    return _marked(f"{text[0].upper()}{text[1:]}.")


def _marked(text: str) -> str:
    return re.sub(r"(?<!\w)'([^' ][^']*)'(?!\w)|(--[a-z-]+|\{\w+\}|\$\w+)", r"`\1\2`", text)
