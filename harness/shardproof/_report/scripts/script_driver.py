"""The part of a long script that starts ranks and checks them. It is copied into the script.

The script defines `reproduce` and the names in capitals.
"""

from __future__ import annotations

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    ENVIRONMENT: dict[str, Any] = {}
    LAUNCHER: list[str] = []
    SECONDS = 0
    MODULES: dict[str, str] = {}

    def reproduce() -> None: ...


State = dict[Any, dict[Any, list[tuple[int, bytes]]]]
jobs: list[ScriptJob] = []
servers: list[Any] = []
listed_files: set[str] = set()
files_due_to_go: set[str] = set()


class Bug(Exception):
    pass


class Raised(Exception):
    pass


class ScriptJob:
    def __init__(self, size: int, python: str = sys.executable) -> None:
        end_jobs()
        jobs.append(self)
        self.address = f"{tempfile.mkdtemp()}/driver"
        self.listener = socket.create_server(self.address, family=socket.AF_UNIX)
        command = [python, f"{tempfile.tempdir}/modules/rank.py", self.address]
        variables = {k: v for k, v in {**os.environ, **ENVIRONMENT}.items() if v is not None}
        variables.update(SHARDPROOF_RANKS=str(size), SHARDPROOF_PEERS=f"{self.address}.peers")
        commands = [[*LAUNCHER, "-n", str(size), *command]] if LAUNCHER else [command] * size
        self.children = [
            subprocess.Popen(
                each, env={**variables, "SHARDPROOF_RANK": str(rank)}, stdout=sys.stderr
            )
            for rank, each in enumerate(commands)
        ]
        self.pids: list[int] = []
        joined: dict[int, Any] = {}
        while len(joined) < size:
            if wait([self.listener], 1):
                connection = Connection(self.listener.accept()[0].detach())
                rank, pid = connection.recv()
                joined[rank] = connection
                self.pids.append(pid)
            elif any(child.poll() is not None for child in self.children):
                raise RuntimeError("a rank ended as it started")
        self.ranks: list[Any] = [joined[rank] for rank in range(size)]

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda **arguments: self.each(method, [arguments] * len(self.ranks))

    def each(self, method: str, arguments: list[dict[str, Any]]) -> list[Any]:
        for rank, own in zip(self.ranks, arguments):
            rank.send((method, own))
        results: dict[Any, Any] = {}
        while len(results) < len(self.ranks):
            ready = wait([rank for rank in self.ranks if rank not in results], SECONDS)
            expect(ready, f"{method} hangs")
            results[ready[0]] = reply(ready[0])
        return [results[rank] for rank in self.ranks]

    def state(self) -> State:
        state: State = {}
        for rank, shard in enumerate(x for shards in self.export() for x in shards):
            for table in shard["tables"]:
                rows = state.setdefault((table["table"], table["slot"]), {})
                for key, row in zip(table["keys"], split(table["rows"], len(table["keys"]))):
                    rows.setdefault(key, []).append((rank, row))
            for each in shard["replicas"]:
                state.setdefault(each["name"], {None: []})[None].append((rank, each["value"]))
        return state

    def find_latest(self, folder: str) -> str:
        checkpoint = self.latest(folder=folder)[0]
        if checkpoint is None:
            raise Raised(f"there is no latest checkpoint in {folder}")
        return str(checkpoint)

    def start_save(self, turns: list[tuple[int, str, int]], **arguments: Any) -> None:
        self.gates = []
        for rank in self.ranks:
            rank.send(("gate", self.address))
            self.gates.append(self.listener.accept()[0])
        for rank in self.ranks:
            rank.send(("save", arguments))
        for number, disk, operations in turns:
            for _ in range(operations):
                if wait([self.gates[number], self.ranks[number]], 20) != [self.gates[number]]:
                    break
                self.let_through(number, disk == "full")
        for gate, rank in zip(self.gates, self.ranks):
            wait([gate, rank], 1)

    def let_through(self, number: int, is_full: bool) -> None:
        if self.gates[number].recv(1 << 16):
            self.gates[number].send(b"f" if is_full else b"g")

    def finish_save(self, full_rank: int | None) -> None:
        busy = list(self.ranks)
        while busy:
            ready = wait([*busy, *self.gates], SECONDS)
            expect(ready, "the save hangs")
            for number, rank in enumerate(self.ranks):
                if rank in ready:
                    busy.remove(rank)
                    reply(rank)
                elif self.gates[number] in ready:
                    self.let_through(number, number == full_rank)

    def chief_has_returned(self) -> bool:
        return self.ranks[0].poll(5) and self.ranks[0].recv()[0] is None


def reply(rank: Any) -> Any:
    try:
        error, result = rank.recv()
    except (EOFError, ConnectionError):
        raise Bug("a rank died") from None
    if error:
        raise (Raised if error == "system" else RuntimeError)(result)
    return result


def end_jobs() -> None:
    while jobs:
        job = vars(jobs.pop())
        for pid in job.get("pids", []):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        for child in job.get("children", []):
            child.terminate()
            child.wait()


def start_server(command: list[str], variables: dict[str, str], new_data: str | None) -> None:
    end_jobs()
    end_servers()
    folder = os.path.abspath("../data")
    if new_data:
        shutil.rmtree(folder, ignore_errors=True)
        Path(folder, new_data).mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    filled = {"port": port, "folder": folder, "secret": "made-up-secret"}
    ENVIRONMENT.update(own := {k: v.format(**filled) for k, v in variables.items()})
    own.update(PATH=os.environ["PATH"], HOME=os.path.dirname(folder))
    arguments = [each.format(**filled) for each in command]
    servers.append(subprocess.Popen(arguments, env=own, stdout=sys.stderr))
    while servers[0].poll() is None and socket.socket().connect_ex(("127.0.0.1", port)):
        time.sleep(0.05)


def end_servers() -> None:
    while servers:
        servers[-1].terminate()
        servers.pop().wait()


def split(rows: bytes, count: int) -> list[bytes]:
    return [rows[at * len(rows) // count : (at + 1) * len(rows) // count] for at in range(count)]


def expect(condition: object, problem: object) -> None:
    if not condition:
        raise Bug(problem)


@contextmanager
def must_work() -> Iterator[None]:
    try:
        yield
    except Raised as error:
        raise Bug(error) from None


def differences(actual: State, expected: State, parts: list[Any]) -> Iterator[str]:
    for part in parts:
        found, wanted = actual.get(part, {}), expected.get(part, {})
        if part not in actual and part in expected:
            yield f"{part!r} does not exist"
        for key in {**wanted, **found}:
            have, want = ([row.hex() for _, row in x.get(key, [])] for x in (found, wanted))
            if not have or not set(have) <= set(want) or (key is not None and have[1:]):
                yield f"{part!r}, key {key!r}: the bytes are {have}, but should be {want}"


def expect_state(actual: State, one_of: list[State], parts: list[Any] | None = None) -> None:
    problems = min((list(differences(actual, x, parts or list(x))) for x in one_of), key=len)
    expect(not problems, "\n".join(problems[:10]))


def expect_rows(actual: State, table: str, rows: dict[Any, str]) -> None:
    for key, row in rows.items():
        held = actual[table, None][key][0][1].hex()
        expect(held == row, f"key {key!r} of {table!r} was given {row}, but is listed as {held}")


def either(one: State, other: State) -> State:
    return {p: {k: v + other[p].get(k, []) for k, v in rows.items()} for p, rows in one.items()}


def expect_on_every_rank(actual: State, name: str, ranks: int) -> None:
    expect(len(actual[name][None]) == ranks, f"{name!r} does not exist on every rank")


def expect_with_its_table(actual: State, table: str, slot: str) -> None:
    for key, copies in actual[table, slot].items():
        owner = actual[table, None].get(key, copies)[0][0]
        expect(copies[0][0] == owner, f"slot {slot!r} of key {key!r} is not on rank {owner}")


def expect_lookup(job: ScriptJob, table: str, keys: list[Any], dtype: str) -> None:
    stored = job.state()[table, None]
    for rows in job.lookup(table=table, keys=keys):
        for key, row in zip(keys, split(rows, len(keys))):
            read, held = (np.frombuffer(x, dtype) for x in (row, stored[key][0][1]))
            tiny = float(np.finfo(dtype).tiny) if dtype.startswith("float") else 0
            same = np.allclose(read, held, rtol=0, atol=tiny, equal_nan=True)
            expect(same, f"key {key!r} of {table!r} reads as {read}, but the table holds {held}")


def expect_index(index: dict[str, list[list[str]]]) -> None:
    listed, held = sorted(map(tuple, index["listed"])), sorted(map(tuple, index["held"]))
    expect(listed == held, f"the index says {listed}, but the files hold {held}")
    expect(
        len({name for name, _ in listed}) == len(listed),
        f"the index names a weight twice: {listed}",
    )


def without_numbers(path: str) -> str:
    return re.sub(r"[0-9a-f]*[0-9][0-9a-f]*", "#", path)


def note_new_files(due_to_go: list[str]) -> None:
    """A name may hold a time or a random number, so `due_to_go` has # for each number."""
    before = set(listed_files)
    listed_files.clear()
    listed_files.update(str(Path(folder, x)) for folder, _, names in os.walk(".") for x in names)
    files_due_to_go.update(x for x in listed_files - before if without_numbers(x) in due_to_go)


def expect_gone(paths: list[str]) -> None:
    left = sorted(filter(os.path.exists, files_due_to_go.union(paths)))
    expect(not left, f"files of a pruned checkpoint remain: {left}")


def preload(source: str) -> None:
    library = f"{tempfile.mkdtemp()}/preload.so"
    command = ["cc", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", "-xc", "-", "-o", library, "-ldl"]
    subprocess.run(command, input=source, text=True, check=True)
    ENVIRONMENT["LD_PRELOAD"] = f"{ENVIRONMENT.get('LD_PRELOAD', '')} {library}"


def find_modules_here() -> None:
    paths = [os.getcwd(), os.environ.get("PYTHONPATH")]
    ENVIRONMENT["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


def new_folder() -> None:
    folder = Path(tempfile.mkdtemp(), "job")
    folder.mkdir()
    os.chdir(folder)


def write_modules(folder: str) -> None:
    for name, source in MODULES.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_bytes(source.encode())


def main() -> int:
    with tempfile.TemporaryDirectory() as folder:
        tempfile.tempdir = ENVIRONMENT["TMPDIR"] = folder
        write_modules(f"{folder}/modules")
        try:
            reproduce()
        except Bug as bug:
            print(f"BUG: {bug}")
            return 1
        except Exception:
            print(f"The script could not get to the bug:\n{traceback.format_exc()}")
            return 2
        finally:
            end_jobs()
            end_servers()
    print("The bug did not show.")
    return 0
