import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from shardproof._core.capabilities import Environment, SourceBuild
from shardproof._core.errors import UsageError
from shardproof._core.registry import all_environments
from shardproof._processes import environments, toolchain
from shardproof._processes.environments import folder_of, interpreter, is_ready


@pytest.fixture
def empty(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDPROOF_CACHE", str(tmp_path / "cache"))
    (tmp_path / "empty.lock").touch()
    return Environment("empty", "", sys.executable, tmp_path / "empty.lock")


def test_concurrent_callers_create_it_once(empty, capfd):
    with ThreadPoolExecutor(3) as pool:
        (python,) = set(pool.map(interpreter, [empty] * 3))
    assert python.exists()
    assert capfd.readouterr().err.count("Creating empty") == 1


def test_an_interrupted_creation_is_never_used(empty, monkeypatch):
    def interrupt():
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(environments.os, "sync", interrupt)
        with pytest.raises(KeyboardInterrupt):
            interpreter(empty)
    assert not is_ready(empty)
    (folder_of(empty) / "leftover").touch()
    assert interpreter(empty).exists()
    assert not (folder_of(empty) / "leftover").exists()


def test_a_changed_lock_gives_another_environment_and_a_bad_one_a_message(empty):
    interpreter(empty)
    empty.lock.write_text("not a requirement")
    with pytest.raises(UsageError, match="installing the locked packages failed"):
        interpreter(empty)
    assert not is_ready(empty)


def test_the_users_own_links_replace_those_of_the_environment(empty, monkeypatch):
    monkeypatch.delenv("UV_FIND_LINKS", raising=False)
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    linked = replace(empty, find_links="upstream")
    assert environments._links(linked) == ["--find-links=upstream"]
    monkeypatch.setenv("PIP_FIND_LINKS", "one two")
    assert environments._links(linked) == ["--find-links=one", "--find-links=two"]
    assert environments._links(empty) == []


def test_a_missing_build_tool_is_named(empty):
    build = SourceBuild(empty.lock, "it", ("no-such-compiler",), {})
    with pytest.raises(UsageError, match=r"needs no-such-compiler.*install.* no-such-compiler"):
        interpreter(replace(empty, build=build))


def fake_programs(folder, monkeypatch, **bodies):
    (folder / "bin").mkdir(parents=True)
    for name, body in bodies.items():
        (folder / "bin" / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder / "bin"))


def test_what_is_built_for_one_mpi_is_not_used_with_another(empty, tmp_path, monkeypatch):
    built = replace(empty, build=SourceBuild(empty.lock, "it", (), {}))
    fake_programs(tmp_path, monkeypatch, mpirun='echo "mpirun (Open MPI) $VERSION"')
    folders = []
    for version in "4.1.4", "4.1.6", "5.0.7":
        monkeypatch.setenv("VERSION", version)
        folders.append(folder_of(built))
    assert folders[0] == folders[1] != folders[2]


def test_condas_compiler_is_found_by_its_variable(tmp_path, monkeypatch):
    fake_programs(tmp_path, monkeypatch, **{"x86_64-conda-c++": ":"})
    (tmp_path / "conda-meta").mkdir()
    monkeypatch.setenv("CXX", "x86_64-conda-c++")
    toolchain.require_programs(["g++"], "building")
    assert toolchain.conda_prefix() == tmp_path


def test_horovods_header_is_mended_for_newer_compilers(tmp_path):
    header = tmp_path / "third_party/flatbuffers/include/flatbuffers/stl_emulation.h"
    header.parent.mkdir(parents=True)
    header.write_text("pointer const data_;\n  const size_type count_;\n")
    script = all_environments()["tfra-0.8"].build.variables["CMAKE_TOOLCHAIN_FILE"]
    subprocess.run(["cmake", "-P", script], cwd=tmp_path, check=True)
    assert header.read_text() == "pointer const data_;\n  size_type count_;\n"
