import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from shardproof._errors import UsageError
from shardproof._systems import environments
from shardproof._systems.definition import Environment, SourceBuild
from shardproof._systems.environments import folder_of, interpreter, is_ready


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
    build = SourceBuild(empty.lock, "it", ("no-such-compiler",), "its-package", {})
    with pytest.raises(UsageError, match=r"needs no-such-compiler.*install its-package"):
        interpreter(replace(empty, build=build))
