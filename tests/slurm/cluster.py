"""A real Slurm with a node on each of the two hosts of `hosts`. It can reach nothing else."""

import os
import subprocess
from contextlib import suppress

import psutil

from hosts import INSIDE
from support import wait_until

SETTINGS = """
ClusterName=test
SlurmctldHost=first(10.9.0.1)
SlurmUser=nobody
SlurmdUser=nobody
AuthInfo=socket=/run/munge.socket
PluginDir={plugins}
PlugStackConfig=/dev/null
MailProg=/bin/true
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
NodeName=first NodeAddr=10.9.0.1 CPUs=1
NodeName=second NodeAddr=10.9.0.2 CPUs=1
PartitionName=all Nodes=ALL Default=YES
"""
# As root, Slurm sets each task's groups, which a user namespace forbids.
AS_NOBODY = ["unshare", "--map-user=65534", "--map-group=65534"]
# Each host has its own /run, which is also its temporary folder. They share every other folder.
HOST = """
set -e
hostname "$0"
[ "$0" = first ] || mount -t tmpfs none /run
echo ready
exec sleep infinity
"""


class Cluster:
    """Each node has one CPU, so two tasks always lie on two hosts."""

    def __init__(self, unpacked, folder, cleanup):
        (plugins,) = unpacked.glob("usr/lib/*/slurm-wlm")
        (folder / "slurm.conf").write_text(SETTINGS.format(folder=folder, plugins=plugins))
        # Nothing here uses cgroups, but the plugin for version 2 would still ask systemd for one.
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        self.variables = {
            "PATH": f"{unpacked}/usr/bin:{unpacked}/usr/sbin:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": f"{plugins}:{plugins.parent}",
            "SLURM_CONF": str(folder / "slurm.conf"),
            "TMPDIR": "/run",
        }
        self._folder, self._cleanup, self._daemons = folder, cleanup, {}
        self._first = self._start_host("first", INSIDE)
        second = self._start_host("second", [*self._first, "nsenter", "--net=/run/netns/10.9.0.2"])
        self._start("controller", *self._first, *AS_NOBODY, "slurmctld", "-D")
        stepd = unpacked / "usr/sbin/slurmstepd"
        for name, host in ("first", self._first), ("second", second):
            self._start(f"slurmd-{name}", *host, *AS_NOBODY, "slurmd", "-DN", name, "-d", stepd)
        self._wait(lambda: self.ask("sinfo", "-hN", "-o%t") == ["idle"] * 2, "both nodes are up")

    def on_first_host(self, folder):
        """Returns the words to put before a command."""
        return [*self._first, *AS_NOBODY, "env", f"--chdir={folder}"]

    def ask(self, *command):
        command = [*self.on_first_host(self._folder), *command]
        return subprocess.check_output(command, env=self.variables, text=True, timeout=60).split()

    def jobs(self):
        return self.ask("squeue", "--noheader", "--format=%i")

    def steps(self):
        """Leaves out the step that runs a batch script."""
        steps = self.ask("squeue", "--steps", "--noheader", "--format=%i")
        return [each for each in steps if not each.endswith(".batch")]

    def _start_host(self, name, network):
        """Returns the words that run a command there."""
        host = self._start(name, *network, "unshare", "--uts", "--mount", "sh", "-c", HOST, name)
        self._wait(lambda: "ready" in self._log(name), f"the {name} host exists")
        own = _network_of(host.pid)
        assert own not in (None, _network_of(os.getpid()))
        self._cleanup.callback(_kill_all_in, own)
        enter = ["nsenter", f"--target={host.pid}", "--preserve-credentials"]
        enter += ["--user", "--net", "--mount", "--uts"]

        (folder := self._folder / name).mkdir()
        flags = [f"--key-file={self._folder}/munge.key", "--socket=/run/munge.socket"]
        flags += [f"--{each}-file={folder}/munge.{each}" for each in ("pid", "seed")]
        # Without --force, munged minds that anyone may write to the folders above its files.
        self._start(f"munged-{name}", *enter, *AS_NOBODY, "munged", "-F", "--force", *flags)
        has_socket = [*enter, "test", "-S", "/run/munge.socket"]
        self._wait(lambda: subprocess.call(has_socket) == 0, "munged listens")
        return enter

    def _start(self, name, *command):
        with (self._folder / f"{name}.log").open("w") as log:
            daemon = subprocess.Popen(
                command, env=self.variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self._cleanup.callback(daemon.wait)
        self._cleanup.callback(daemon.kill)
        self._daemons[name] = daemon
        return daemon

    def _log(self, name):
        return (self._folder / f"{name}.log").read_text()

    def _wait(self, condition, what):
        def holds():
            for name, daemon in self._daemons.items():
                assert daemon.poll() is None, self._log(name)
            return condition()

        wait_until(holds, what)


def _network_of(pid):
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/net")


def _kill_all_in(network):
    """A step outlives its slurmd, so a test that fails would leave it running.

    The host's first process still holds the namespace, so no other can have been given its number.
    """
    for process in psutil.process_iter():
        if _network_of(process.pid) == network:
            with suppress(psutil.NoSuchProcess):
                process.kill()
