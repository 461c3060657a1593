"""The commands for a user's own checkpoints: `inspect`, `diff`, `fingerprint` and `verify`."""

import argparse
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from shardproof._core.errors import UsageError
from shardproof._core.options import COMMON, MAX_RANKS, as_argument, number
from shardproof._core.progress import (
    activity,
    conclude,
    printable,
    progress_bar,
    reporting_activity,
    say,
)

_KEY_DTYPES = ("int64", "int32", "string")
_DTYPES = ("float32", "float16", "bfloat16", "float64", "int8", "int32", "int64", "bool")
_VERIFY_FLAGS = (
    "model",
    "system",
    "env",
    "python",
    "launcher",
    "scratch",
    "hang-limit",
    "memory-cap",
)
_LARGEST_FINGERPRINT = 256 << 20
# A real checkpoint takes longer than a drawn one.
_VERIFY_DEFAULTS = {"hang-limit": 3600}


def add_commands(commands: Any) -> None:
    inspect = commands.add_parser("inspect", help="look a checkpoint over", allow_abbrev=False)
    inspect.set_defaults(command=_inspect)
    inspect.add_argument("checkpoint", metavar="CHECKPOINT", type=Path)
    inspect.add_argument(
        "--partition",
        choices=["cuda", "cpu", "none"],
        type=str.lower,
        help="the build of TensorFlow that will restore it (default: either)",
    )
    inspect.add_argument("--fail-on-nonfinite", action="store_true", help="fail on NaN or infinity")

    diff = commands.add_parser("diff", help="compare two checkpoints", allow_abbrev=False)
    diff.set_defaults(command=_diff, partition=None)
    diff.add_argument("checkpoints", metavar="CHECKPOINT", type=Path, nargs=2)
    diff.add_argument(
        "--rename",
        metavar="OLD=NEW",
        type=_renaming,
        action="append",
        default=[],
        help="replace the regular expression OLD in the names of both; may repeat",
    )
    for name, text in [("only", "compare just these names"), ("ignore", "leave out these names")]:
        diff.add_argument(
            f"--{name}",
            metavar="PATTERN",
            action="append",
            default=[],
            help=f"{text}, such as '*.weight'; may repeat",
        )

    fingerprint = commands.add_parser(
        "fingerprint", help="print a checkpoint's fingerprint, or check it", allow_abbrev=False
    )
    fingerprint.set_defaults(command=_fingerprint)
    fingerprint.add_argument("checkpoint", metavar="CHECKPOINT", type=Path)
    fingerprint.add_argument(
        "--expect",
        metavar="LINE",
        help="what shardproof.fingerprint returned at the save, or a file that holds it",
    )

    for command in inspect, diff, fingerprint:
        command.add_argument(
            "--tables",
            metavar="DIR",
            type=Path,
            action="append",
            default=[],
            help="the save_path of TFRA's FileSystemSaver, once for each checkpoint",
        )
        for name, what, parse in [
            ("key-dtype", "DTYPE", _one_of(_KEY_DTYPES)),
            ("dtype", "DTYPE", _one_of(_DTYPES)),
            ("dim", "N", number(int, 1)),
        ]:
            command.add_argument(
                f"--{name}",
                metavar=f"[TABLE=]{what}",
                type=_by_table(parse),
                action="append",
                default=[],
                help="of TFRA's tables, whose files do not record it; may repeat",
            )

    verify = commands.add_parser("verify", help="restore one with your code", allow_abbrev=False)
    verify.set_defaults(command=_verify)
    verify.add_argument("checkpoint", metavar="CHECKPOINT", type=Path)
    verify.add_argument("--ranks", metavar="M", type=number(int, 1, MAX_RANKS), required=True)
    for name in _VERIFY_FLAGS:
        details = COMMON[name]
        if name == "hang-limit":
            details = details | {"help": "a step that takes this long has hung (default: an hour)"}
        verify.add_argument(f"--{name}", dest=name, **as_argument(details))

    for command in inspect, diff, fingerprint, verify:
        command.add_argument("--json", action="store_true", help="print the result as JSON")


def _one_of(choices: tuple[str, ...]) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise argparse.ArgumentTypeError(f"{text!r} is none of {', '.join(choices)}")
        return text.lower()

    return parse


def _by_table(parse: Callable[[str], Any]) -> Callable[[str], tuple[str | None, Any]]:
    return lambda text: (text.rpartition("=")[0] or None, parse(text.rpartition("=")[2]))


def _renaming(text: str) -> tuple[re.Pattern[str], str]:
    old, equals, new = text.rpartition("=")
    try:
        if not (old and equals):
            raise re.error("it should be OLD=NEW")
        re.compile(old).sub(new, "")
    except (re.error, IndexError, OverflowError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"{text!r} is no renaming: {error}") from None
    return re.compile(old), new


def _assumptions(flags: argparse.Namespace) -> Any:
    from shardproof._files.contents import Assumptions

    return Assumptions(dict(flags.key_dtype), dict(flags.dtype), dict(flags.dim))


def _read(
    flags: argparse.Namespace, paths: list[Path], workspace: Any, given: Any = None
) -> list[Any]:
    from shardproof._files.reading import read_checkpoints

    if len(flags.tables) not in (0, len(paths)):
        raise UsageError("give --tables once for each checkpoint")
    with reporting_activity(), activity("reading the indexes"):
        return read_checkpoints(paths, given or _assumptions(flags), workspace, flags.tables)


def _inspect(flags: argparse.Namespace) -> int:
    from shardproof._files.files import Workspace
    from shardproof._files.inspection import inspect
    from shardproof._report.checkpoints import inspection_lines

    with Workspace() as workspace:
        (checkpoint,) = _read(flags, [flags.checkpoint], workspace)
        with progress_bar(checkpoint.size + checkpoint.checked_size) as advance:
            result = inspect(checkpoint, flags.partition, flags.fail_on_nonfinite, advance)
    return _show(result, inspection_lines(result), flags)


def _diff(flags: argparse.Namespace) -> int:
    from shardproof._files.diff import diff
    from shardproof._files.files import Workspace
    from shardproof._files.selection import Selection
    from shardproof._report.checkpoints import diff_lines

    selection = Selection(flags.rename, flags.only, flags.ignore)
    with Workspace() as workspace:
        first, second = map(selection.apply, _read(flags, flags.checkpoints, workspace))
        if first.is_empty and second.is_empty:
            raise UsageError("--only and --ignore leave nothing to compare")
        with progress_bar(first.size + first.checked_size + second.checked_size) as advance:
            result = diff(first, second, advance)
    return _show(result, diff_lines(result), flags)


def _fingerprint(flags: argparse.Namespace) -> int:
    from shardproof._files.files import Workspace
    from shardproof._files.fingerprints import check_files, fingerprint_of_files
    from shardproof._report.checkpoints import fingerprint_lines, notes_of

    expected = None if flags.expect is None else _expected_fingerprint(flags.expect)
    with Workspace() as workspace:

        def read(given: Any = None) -> Any:
            return _read(flags, [flags.checkpoint], workspace, given)[0]

        if expected:
            result = check_files(read, _assumptions(flags), expected)
            return _show(result, fingerprint_lines(result), flags)
        result = fingerprint_of_files(read())
    if not flags.json:  # Standard output has the line alone, so that it can be kept in a file.
        say(printable("\n".join([f"Read {result['checkpoint']}", *notes_of(result)])))
    return _show(result, [result["fingerprint"]], flags)


def _expected_fingerprint(line_or_file: str) -> Any:
    from shardproof._state.fingerprints import Fingerprint

    line: str | bytes = line_or_file
    if not line_or_file.lstrip("\ufeff \t\r\n").startswith("{"):
        try:
            with Path(line_or_file).open("rb") as file:
                line = file.read(_LARGEST_FINGERPRINT + 1)
        except OSError as error:
            problem = f"is no fingerprint, nor a file that can be read: {error.strerror}"
            raise UsageError(f"--expect {line_or_file[:60]!r} {problem}") from None
    if len(line) > _LARGEST_FINGERPRINT:
        raise UsageError(f"--expect: a fingerprint has at most {_LARGEST_FINGERPRINT >> 20} MiB")
    try:
        return Fingerprint.read(line)
    except ValueError as error:
        raise UsageError(f"--expect: {error}") from None


def _verify(flags: argparse.Namespace) -> int:
    from shardproof._cli.verify import verify
    from shardproof._config.settings import make_settings
    from shardproof._report.checkpoints import verification_lines

    # Forked ranks would share what real ones do not.
    given = {name: vars(flags)[name] for name in _VERIFY_FLAGS} | {"launch": "plain"}
    settings = make_settings(given, defaults=_VERIFY_DEFAULTS, collected=[])
    if not settings.system.resembles:
        raise UsageError("verify needs --model MODULE:NAME")
    result = verify(flags.checkpoint, flags.ranks, settings)
    return _show(result, verification_lines(result), flags)


def _show(result: dict[str, Any], lines: Iterable[str], flags: argparse.Namespace) -> int:
    text = json.dumps(result, indent=2) if flags.json else printable("\n".join(lines))
    return conclude(text, {"equal": 0, "no-problems": 0, "incomplete": 2}.get(result["verdict"], 1))
