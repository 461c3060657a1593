"""`diff --launcher`, with a real mpirun."""

import json

import numpy as np
import pytest

from hosts import on_two_hosts
from support import Shell
from written import save_safetensors, save_table

pytestmark = pytest.mark.processes
ROWS = np.random.default_rng(0).random([9000, 2000], "f4")  # A table of this size has marks.


def write(folder, is_changed):
    rows = ROWS.copy()
    rows[8000, 5] += is_changed
    save_safetensors(folder / "model.safetensors", {"large": rows, "small": rows[7999:8001]})
    np.savez(folder / "slots.npz", m=ROWS[:100])
    (folder / "tables").mkdir()
    order = np.arange(len(rows))[:: -1 if is_changed else 1]
    save_table(folder / "tables", "user", order, rows[order])


def test_two_hosts_find_what_one_process_does(tmp_path):
    write(tmp_path / "a", False)
    write(tmp_path / "b", True)
    content = bytearray((tmp_path / "b" / "slots.npz").read_bytes())
    content[70_000] ^= 1
    for side in "ab":  # So they are equal, and only the checksum shows the damage.
        (tmp_path / side / "slots.npz").write_bytes(content)
    shell = Shell(tmp_path)
    alone = json.loads(shell.run("diff", "a", "b", "--json").stdout)
    assert sum(each["differs"] for each in alone["compared"]) == 3
    assert "fails its checksum" in alone["first"]["problems"][0]
    flags = on_two_hosts(shell)
    on_both = shell.run("diff", "a", "b", "--json", "--ranks", 2, *flags)
    assert (on_both.status, json.loads(on_both.stdout)) == (1, alone), on_both
    assert "The pieces were shared among 2 ranks on 2 hosts" in on_both.stderr
    assert not list((tmp_path / "shared").iterdir())


def test_a_launcher_that_does_not_do_the_work_is_no_pass(tmp_path):
    save_safetensors(tmp_path / "model.safetensors", {"w": ROWS[:1]})
    shell = Shell(tmp_path)
    for launcher, words in ("true", "finished only 0 of 1"), ("false", "ended with status 1"):
        result = shell.run("diff", ".", ".", "--launcher", launcher)
        assert (result.status, words in result.stderr) == (2, True), result
    assert shell.run("diff", ".", ".", "--launcher", "mpirun -n 2").status == 0
