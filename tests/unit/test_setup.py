"""scripts/setup, on machines made of stand-in programs. Nothing is really installed."""

import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
REAL = ("dirname", "mkdir", "tail", "cat", "cksum", "env", "head", "grep", "readlink", "ln")
COMPLETE = ("mpirun", "mpicxx", "g++", "cmake", "make", "git", "ip", "chromium")
COMPLETE += ("redis-server", "minio", "actionlint")
CHATTY = 'echo "chatter of ${0##*/} $*"'
PYTHON = (
    '[ "$1" = -c ] || { mkdir -p .venv/bin; ln -sf "$PWD"/bin/pip "$PWD"/bin/play* .venv/bin; }'
)


class Machine:
    def __init__(self, folder):
        self.folder = folder
        shutil.copytree(ROOT / "scripts", folder / "scripts")
        shutil.copytree(ROOT / "requirements", folder / "requirements")
        (folder / "pyproject.toml").touch()
        (folder / "bin").mkdir()
        for name in REAL:
            (folder / "bin" / name).symlink_to(shutil.which(name))
        self.add(id="echo 0", python3=PYTHON, **dict.fromkeys(COMPLETE, ":"))
        self.add(**dict.fromkeys(("apt-get", "pip", "playwright"), CHATTY))

    def add(self, **programs):
        for name, body in programs.items():
            (self.folder / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
            (self.folder / "bin" / name).chmod(0o755)

    def lack(self, *names):
        for name in names:
            (self.folder / "bin" / name).unlink()

    def set_up(self, release, *arguments, **variables):
        (self.folder / "os-release").write_text(release)
        variables |= {"PATH": self.folder / "bin", "OS_RELEASE": self.folder / "os-release"}
        return subprocess.run(
            [self.folder / "scripts" / "setup", *arguments],
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    @property
    def log(self):
        return (self.folder / "build" / "setup.log").read_text()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_each_step_is_one_line_and_its_output_goes_to_the_log(machine):
    machine.lack("mpirun", "cmake")
    result = machine.set_up("ID=debian")
    assert (result.returncode, len(result.stdout.splitlines()), result.stderr) == (0, 5, "")
    assert "chatter" not in result.stdout
    assert "install -y --no-install-recommends openmpi-bin libopenmpi-dev cmake" in machine.log
    assert machine.set_up("ID=debian").stdout.count("\n") == 2, ".venv is made once"


def test_a_step_that_fails_shows_the_end_of_the_log(machine):
    machine.add(pip="echo no such package; exit 1")
    result = machine.set_up("ID=debian")
    assert (result.returncode, "no such package" in result.stderr) == (2, True)


@pytest.mark.parametrize("sudo", [{}, {"sudo": "exit 1"}])
@pytest.mark.parametrize(
    ("release", "command"),
    [
        ("ID=debian", "sudo apt-get install openmpi-bin libopenmpi-dev cmake\n"),
        ("ID=rocky\nID_LIKE='rhel fedora'", "sudo dnf install openmpi openmpi-devel cmake\n"),
        ("ID=arch", "sudo pacman -S openmpi cmake\n"),
        ("ID=other", "conda install -c conda-forge gxx openmpi cmake\n"),
    ],
)
def test_without_root_it_says_what_to_install(machine, sudo, release, command):
    machine.lack("mpirun", "cmake")
    machine.add(id="echo 1000", **sudo)
    result = machine.set_up(release)
    assert (result.returncode, command in result.stderr, machine.log) == (2, True, ""), result


def test_condas_mpi_and_compiler_are_used(machine):
    (machine.folder / "conda-meta").mkdir()
    machine.lack("g++")
    machine.add(**{"conda-c++": ":"})
    assert machine.set_up("ID=debian", CXX="conda-c++").returncode == 0
    assert "apt-get" not in machine.log
    assert "conda install -c conda-forge gxx\n" in machine.set_up("ID=debian").stderr


def test_a_stub_for_a_snap_is_not_taken_for_a_browser(machine):
    machine.lack("chromium")
    machine.add(**{"chromium-browser": "exec /snap/bin/chromium"})
    assert machine.set_up("ID=ubuntu\nID_LIKE=debian", "--for-tests").returncode == 0
    assert "playwright install --only-shell chromium" in machine.log
    assert "apt-get" not in machine.log
