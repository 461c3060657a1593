"""On a terminal there is colour and one live display. In CI there are plain lines."""

import os
import pty
import re
import sys
import termios
from contextlib import suppress

import pytest

from support import TOY_FOLDER, Shell

pytestmark = pytest.mark.processes
JOB = [sys.executable, TOY_FOLDER / "observed_script.py", "{dir}", "{steps}", "forgets-momentum"]
MARKUP = "[bold]x[/oops]"
COLOUR = re.compile(r"\x1b\[(\d+;)*(3[0-8]|9[0-7])(;\d+)*m")
HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"


def on_a_terminal(folder, *arguments, **variables):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 60))
    usual = {"CI": "", "NO_COLOR": "", "TERM": "xterm", "COLUMNS": "60"}
    redirected = ["sh", "-c", f'exec "$@" >{os.ttyname(theirs)} 2>&1', "sh"]
    shell = Shell(folder, [*redirected, sys.executable, "-m", "shardproof"], **usual | variables)
    process, shown = shell.start(*arguments), os.read(ours, 1)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as screen, suppress(OSError):  # It ends with EIO.
        while more := screen.read(4096):
            shown += more
    return shell.finish(process).status, shown.decode().replace("\r\n", "\n")


def check(folder, **variables):
    return on_a_terminal(folder, "check-resume", "--scratch=.", "--", *JOB, MARKUP, **variables)


def test_progress_is_redrawn_and_the_result_has_colour(tmp_path):
    status, shown = check(tmp_path)
    progress, _, result = shown.rpartition(SHOW_CURSOR)
    assert (status, progress.count(HIDE_CURSOR), " Run " in progress) == (1, 1, True), shown
    assert "\x1b[1;31mBROKEN" in result
    lines = re.sub(r"\x1b\[[\d;]*[a-zA-Z]|\r", "", result).splitlines()
    # Only commands, which must stay whole to be copied, and paths are wider than the terminal.
    wide = [x for x in lines if len(x) > 60 and " " in x.strip()]
    assert [x.split()[0] for x in wide] == ["mkdir", "shardproof"]
    assert wide[-1].endswith(f"'{MARKUP}'")


def test_no_color_is_respected(tmp_path):
    status, shown = check(tmp_path, NO_COLOR="1")
    assert (status, "BROKEN" in shown, COLOUR.search(shown)) == (1, True, None), shown


def test_ci_gets_plain_lines_even_on_a_terminal(tmp_path):
    status, shown = check(tmp_path, CI="true")
    assert (status, "\x1b" in shown, "\r" in shown) == (1, False, False), shown
    assert shown.startswith("Run 1: from the start\nRun 2: resuming")
