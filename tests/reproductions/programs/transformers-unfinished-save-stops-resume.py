"""Kills a Trainer inside its second save, and starts it again.

Usage: python THIS_FILE [--workaround], in an empty folder.
"""

import os
import subprocess
import sys
from pathlib import Path

os.environ["USE_TF"] = "0"


def job(dies):
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    def save_or_die(content, path, usual=torch.save):
        if dies and "checkpoint-4/optimizer.pt" in str(path):
            os.kill(os.getpid(), 9)
        usual(content, path)

    torch.save = save_or_die
    model = GPT2LMHeadModel(GPT2Config(vocab_size=8, n_embd=4, n_layer=1, n_head=1))
    texts = [{"input_ids": each, "labels": each} for each in torch.randint(8, (64, 4))]
    arguments = TrainingArguments("out", max_steps=6, save_steps=2, use_cpu=True, report_to="none")
    resume = not dies
    if resume and "--workaround" in sys.argv:
        resume = max(Path("out").glob("checkpoint-*/trainer_state.json")).parent
    Trainer(model, arguments, train_dataset=texts).train(resume_from_checkpoint=resume)


if "job" in sys.argv:
    sys.exit(job(dies=not Path("out").exists()))
killed, resumed = (
    subprocess.run([sys.executable, *sys.argv, "job"], capture_output=True, text=True) for _ in "12"
)
assert killed.returncode == -9, killed.stderr
if "checkpoint-4/trainer_state.json" in resumed.stderr:
    print("BUG: the job cannot start, though checkpoint-2 is complete.")
    sys.exit(1)
assert not resumed.returncode, resumed.stderr
print("The bug did not show.")
