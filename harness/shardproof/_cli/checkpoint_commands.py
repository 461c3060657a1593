"""The commands for a user's own checkpoints: `inspect`, `diff`, `fingerprint` and `verify`."""

import argparse
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from shardproof._cli.command_help import add_parser
from shardproof._core.collector import seldom_collecting
from shardproof._core.errors import UsageError
from shardproof._core.options import COMMON, MAX_RANKS, as_argument, number
from shardproof._core.progress import (
    activity,
    conclude,
    one_line,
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
_CHECKPOINT: dict[str, Any] = {
    "metavar": "CHECKPOINT",
    "help": "a file, a folder, a prefix or a URL",
}
_LONGEST_LINE = 2000
_MOST_IN_DETAIL = 20
_MOST_WEIGHTS_LISTED = 200
_LARGEST_FINGERPRINT = 256 << 20
# A real checkpoint takes longer than a drawn one.
_VERIFY_DEFAULTS = {"hang-limit": 3600}


NAMES = ("inspect", "diff", "fingerprint", "verify")


def add_commands(commands: Any) -> None:
    inspect = add_parser(commands, "inspect")
    inspect.set_defaults(command=_inspect)
    inspect.add_argument("checkpoint", **_CHECKPOINT)
    inspect.add_argument(
        "--partition",
        choices=["cuda", "cpu", "none"],
        type=str.lower,
        help="for TFRA, the build of TensorFlow that will restore it, or none if you have your own "
        "partitioner (default: either build)",
    )
    inspect.add_argument("--fail-on-nonfinite", action="store_true", help="fail on NaN or infinity")

    diff = add_parser(commands, "diff")
    diff.set_defaults(command=_diff, partition=None)
    diff.add_argument("checkpoints", nargs=2, **_CHECKPOINT)
    for name, text in [
        ("weights", "compare only the model's weights, under its own names"),
        ("cast", "accept a narrower dtype if it is the exact cast of the wider"),
    ]:
        diff.add_argument(f"--{name}", action="store_true", help=text)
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

    diff.add_argument("--launcher", metavar="COMMAND", help="read on the ranks that this starts")
    diff.add_argument(
        "--ranks",
        metavar="N",
        type=number(int, 1),
        help="how many ranks --launcher starts (default: as it decides)",
    )
    diff.add_argument(
        "--scratch", metavar="DIR", type=Path, help="a folder that the ranks of --launcher share"
    )

    fingerprint = add_parser(commands, "fingerprint")
    fingerprint.set_defaults(command=_fingerprint)
    fingerprint.add_argument("checkpoint", **_CHECKPOINT)
    fingerprint.add_argument(
        "--expect",
        metavar="LINE",
        help="what shardproof.fingerprint returned at the save, or a file that holds it",
    )

    for command in inspect, diff, fingerprint:
        command.add_argument(
            "--tables",
            metavar="DIR",
            action="append",
            default=[],
            help="the save_path of TFRA's FileSystemSaver, once for each checkpoint",
        )
        for name, what, meaning, parse in [
            ("key-dtype", "DTYPE", "key dtype", _one_of(_KEY_DTYPES)),
            ("dtype", "DTYPE", "row dtype", _one_of(_DTYPES)),
            ("dim", "N", "row width", number(int, 1)),
        ]:
            command.add_argument(
                f"--{name}",
                metavar=f"[TABLE=]{what}",
                type=_by_table(parse),
                action="append",
                default=[],
                help=f"the {meaning} of TFRA's tables, which their files do not record; may repeat",
            )

    verify = add_parser(commands, "verify")
    verify.set_defaults(command=_verify)
    verify.add_argument(
        "checkpoint", metavar="CHECKPOINT", type=Path, help="a file, a folder or a prefix"
    )
    verify.add_argument(
        "--ranks",
        metavar="M",
        type=number(int, 1, MAX_RANKS),
        required=True,
        help="how many ranks restore it",
    )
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


@contextmanager
def _workspace() -> Iterator[Any]:
    from shardproof._files.files import Workspace

    # Once glibc has freed so large a block, it reuses smaller ones and does not give them back to
    # the kernel after each read. That nearly halves the time of a large diff.
    bytes(31 << 20)
    try:
        with Workspace() as workspace:
            yield workspace
    except UsageError as error:
        raise UsageError(one_line(str(error))) from None


def _read(
    flags: argparse.Namespace, places: list[str], workspace: Any, given: Any = None
) -> list[Any]:
    from shardproof._files.reading import read_checkpoints

    if len(flags.tables) not in (0, len(places)):
        raise UsageError("give --tables once for each checkpoint")
    with reporting_activity(), activity("reading the indexes"), seldom_collecting():
        paths, folders = ([*map(workspace.watched, each)] for each in (places, flags.tables))
        return read_checkpoints(paths, given or _assumptions(flags), workspace, folders)


def _inspect(flags: argparse.Namespace) -> int:
    from shardproof._report.checkpoints import inspection_lines

    return _show(result := inspected(flags), inspection_lines(result), flags)


def inspected(flags: argparse.Namespace) -> dict[str, Any]:
    from shardproof._files.inspection import inspect
    from shardproof._files.notes import MOST_IN_JSON

    most = MOST_IN_JSON if flags.json else _MOST_WEIGHTS_LISTED
    with _workspace() as workspace:
        (checkpoint,) = _read(flags, [flags.checkpoint], workspace)
        with progress_bar(checkpoint.size) as advance:
            return inspect(checkpoint, flags.partition, flags.fail_on_nonfinite, advance, most)


def matchup_of(flags: argparse.Namespace, workspace: Any) -> Any:
    from shardproof._files.matchup import Matchup
    from shardproof._files.selection import Selection

    first, second = map(Selection(flags.rename).apply, _read(flags, flags.checkpoints, workspace))
    if flags.weights:
        from shardproof._files.model_weights import weights_alone

        first, second = weights_alone(first, second)
    elif not flags.only:
        first.require_a_resume()
        second.require_a_resume()
    first, second = map(Selection((), flags.only, flags.ignore).apply, (first, second))
    if first.is_empty and second.is_empty:
        raise UsageError("--weights, --only and --ignore leave nothing to compare")
    with seldom_collecting():
        return Matchup(first, second, flags.cast)


def _diff(flags: argparse.Namespace) -> int:
    from shardproof._report.checkpoints import diff_lines

    return _show(result := compared(flags), diff_lines(result), flags)


def compared(flags: argparse.Namespace) -> dict[str, Any]:
    from shardproof._files.diff import diff
    from shardproof._files.notes import MOST_IN_JSON

    if flags.launcher is None and (flags.ranks or flags.scratch):
        raise UsageError("--ranks and --scratch are for --launcher")
    with _workspace() as workspace:
        matchup, marks = matchup_of(flags, workspace), None
        tables = sum(table.size for table in matchup.second.tables)
        with progress_bar(matchup.first.size + tables) as advance:
            if flags.launcher is None:
                matchup.screen(advance)
            else:
                from shardproof._cli.diff_ranks import screen_on_ranks

                marks = screen_on_ranks(matchup, flags, workspace, advance)
            return diff(matchup, advance, MOST_IN_JSON if flags.json else _MOST_IN_DETAIL, marks)


def _fingerprint(flags: argparse.Namespace) -> int:
    from shardproof._files.fingerprints import check_files, fingerprint_of_files
    from shardproof._report.checkpoints import fingerprint_lines, notes_of

    expected = None if flags.expect is None else _expected_fingerprint(flags.expect)
    with _workspace() as workspace:

        def read(given: Any = None) -> Any:
            return _read(flags, [flags.checkpoint], workspace, given)[0]

        if expected:
            result = check_files(read, _assumptions(flags), expected)
        else:
            result = fingerprint_of_files(read())
    if expected:
        return _show(result, fingerprint_lines(result), flags)
    if not flags.json:  # Standard output has the line alone, so that it can be kept in a file.
        say(as_text([f"Read {result['checkpoint']}", *notes_of(result)]))
    return _show(result, [result["fingerprint"]], flags, is_cut=False)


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


def as_text(lines: Iterable[str], is_cut: bool = True) -> str:
    """A name in a checkpoint may be of any length, and must not pass for a line of the result."""
    cut = (x if len(x) <= _LONGEST_LINE or not is_cut else f"{x[:_LONGEST_LINE]}..." for x in lines)
    return "\n".join(map(one_line, cut))


def _show(
    result: dict[str, Any], lines: Iterable[str], flags: argparse.Namespace, is_cut: bool = True
) -> int:
    text = json.dumps(result, indent=2) if flags.json else as_text(lines, is_cut)
    return conclude(text, status_of(result), is_data=flags.json or not is_cut)


def status_of(result: dict[str, Any]) -> int:
    return {"equal": 0, "no-problems": 0, "incomplete": 2}.get(result["verdict"], 1)
