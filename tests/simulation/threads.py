"""A launcher whose ranks are threads of the test's own process. It serves the toy adapters.

A thread cannot crash, hang or be killed, and its file operations cannot be stepped through, so
tests of those things need real processes.
"""

import importlib
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import gettempdir

import pytest

from shardproof._processes.builds import Build
from shardproof._processes.job import Job
from shardproof._rank import wire
from shardproof._rank.rank import call_adapter, describe_error


class ThreadLauncher:
    why_plain = why_not_traced = traced = None
    shims = ()

    def __init__(self, settings, environment, limits, cleanup, packages=(), traces=False):
        """It takes the arguments of `open_launcher`. An interpreter named "base" has own faults."""
        # They read their faults as they are imported.
        for name in "toy_adapter", "store_adapter", "loading_adapter":
            sys.modules.pop(name, None)
        with pytest.MonkeyPatch.context() as patch:
            if environment.name == "base":
                patch.setenv("TOY_FAULT", os.environ.get("TOY_BASE_FAULT", ""))
            self._module = importlib.import_module(settings.system.adapter)
        self.versions = self._module.versions()
        version = self.versions.get(settings.system.package, "")
        self.build = Build(version=version, packages=[], hash=f"files-of-{environment.name}")
        self.limits, self.forks, self.folder = limits, settings.fork, Path(gettempdir())

    @contextmanager
    def job(self, processes, workdir, plain, variables):
        with ThreadPoolExecutor(processes) as threads:
            yield ThreadJob(self._module, threads, processes, workdir, self.forks and not plain)


class ThreadJob:
    is_killed = False
    arcs = frozenset()
    call, result = Job.call, Job.result

    def __init__(self, module, threads, size, workdir, is_forked):
        self.size, self._threads, self._workdir = size, threads, os.path.abspath(workdir)
        self._barrier, self._gathered = threading.Barrier(size), [None] * size
        self._adapters = [module.Adapter() for _ in range(size)]
        for rank, adapter in enumerate(self._adapters):
            adapter.rank, adapter.size, adapter.forked = rank, size, is_forked
            adapter.exchange = self._exchange

    def logs(self):
        return [""] * self.size

    def call_each(self, method, arguments):
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(self._workdir)
            calls = zip(self._adapters, arguments, strict=True)
            replies = [self._threads.submit(self._reply, method, *each) for each in calls]
            replies = [each.result() for each in replies]
        return [self.result(rank, reply) for rank, reply in enumerate(replies) if reply]

    def _reply(self, method, adapter, arguments):
        """None stands for a rank that was left waiting for one that raised."""
        try:
            reply = {"result": call_adapter(adapter, method, wire.decode(wire.encode(arguments)))}
        except threading.BrokenBarrierError:
            return None
        except Exception as error:
            self._barrier.abort()
            reply = {"error": describe_error(error, adapter)}
        return wire.decode(wire.encode(reply))

    def _exchange(self, rank, text):
        self._gathered[rank] = text
        self._barrier.wait()
        texts = list(self._gathered)
        self._barrier.wait()
        return texts
