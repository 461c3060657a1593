"""Runs the `shardproof` command in the test's own process, with threads as its ranks."""

import io
import os
import runpy
from contextlib import redirect_stderr, redirect_stdout
from unittest import mock

import pytest

from shardproof._cli import main
from shardproof._core.registry import all_systems
from simulation.threads import ThreadLauncher
from support import TOY_FOLDER, Result, ToyShell


class InProcessShell(ToyShell):
    def run(self, *arguments, **variables):
        stdout, stderr = io.StringIO(), io.StringIO()
        with (
            pytest.MonkeyPatch.context() as patch,
            redirect_stdout(stdout),
            redirect_stderr(stderr),
            mock.patch.dict(os.environ, self.variables | variables),
            mock.patch.dict(all_systems()),
            mock.patch("shardproof._search.testbed.open_launcher", ThreadLauncher),
            # All threads share one working folder, so cases must be played one at a time.
            mock.patch("shardproof._search.testbed.usual_jobs", return_value=1),
        ):
            patch.chdir(self.folder)
            patch.syspath_prepend(TOY_FOLDER)
            runpy.run_module("toy_system")
            status = main(list(map(str, self.with_toy_flags(*arguments))))
        return Result(status, stdout.getvalue(), stderr.getvalue(), self.out)
