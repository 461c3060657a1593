"""`check-resume` on two CPU processes that `accelerate launch` starts."""

import sys

import pytest

from launchers import ONLY_LOOPBACK, assert_holds_on_two_ranks, assert_only_rank_1_loses
from support import ON_LOOPBACK, Shell

pytestmark = pytest.mark.extended

JOB = """
import os, sys, torch
from pathlib import Path
from accelerate import Accelerator

folder, accelerator = Path(sys.argv[1]), Accelerator(cpu=True)
torch.manual_seed(accelerator.process_index)
model = torch.nn.Linear(8, 8)
model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters()))
if saved := sorted(folder.iterdir()):
    accelerator.load_state(saved[-1], map_location="cpu")
    if "forgets-slots" in sys.argv and accelerator.process_index == 1:
        for state in optimizer.state.values():
            state["exp_avg"].zero_()
for step in range(2 * len(saved), 8):
    accelerator.backward(model(torch.randn(4, 8)).square().mean())
    optimizer.step()
    optimizer.zero_grad()
    if step % 2:
        accelerator.save_state(folder / f"step_{step + 1}")
accelerator.wait_for_everyone()
os._exit(0)  # While Python shuts down, one of Gloo's threads can abort the process.
"""
# With --cpu alone, accelerate starts one process. --multi_gpu needs no GPU, and uses torchrun.
WAYS = {"torchrun": ["--multi_gpu"], "mpirun": ["--cpu", "--mpirun_hostfile", "hosts"]}


@pytest.fixture(params=WAYS)
def check(request, tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    (tmp_path / "hosts").write_text("localhost slots=2\n")
    # The folder of HF_HOME may hold the user's own settings for accelerate.
    shell = Shell(tmp_path, HF_HOME=str(tmp_path / "home"), **ON_LOOPBACK)
    shell.command[:0] = ONLY_LOOPBACK
    launch = [sys.executable, "-m", "accelerate.commands.accelerate_cli", "launch"]
    launch += [*WAYS[request.param], "--num_processes", "{ranks}", "job.py", "{dir}"]
    return lambda *habits: shell.run(
        "check-resume", "--ranks", 2, "--scratch", "scratch", "--", *launch, *habits
    )


def test_a_sound_job_holds(check):
    assert_holds_on_two_ranks(check())


def test_slots_that_only_rank_1_loses_are_found(check):
    assert_only_rank_1_loses(check("forgets-slots"), "optimizer")
