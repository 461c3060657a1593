"""Saves a Trainer on two CPU ranks, and resumes it on as many.

Usage: python THIS_FILE [--workaround], in an empty folder.
"""

import os
import subprocess
import sys

os.environ["USE_TF"] = "0"
if "--workaround" in sys.argv:
    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"

if "RANK" in os.environ:
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    texts = [{"input_ids": each, "labels": each} for each in torch.randint(8, (64, 4))]
    for steps in 2, 4:
        model = GPT2LMHeadModel(GPT2Config(vocab_size=8, n_embd=4, n_layer=1, n_head=1))
        arguments = TrainingArguments("out", max_steps=steps, use_cpu=True, report_to="none")
        Trainer(model, arguments, train_dataset=texts).train(resume_from_checkpoint=steps > 2)
        torch.distributed.barrier()
    os._exit(0)

address = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address]
job = subprocess.run([*launcher, *sys.argv], capture_output=True, text=True)
if "tagged with cpu:0" in job.stderr:
    print("BUG: the ranks cannot load their own optimizer.")
    sys.exit(1)
assert not job.returncode, job.stderr
print("The bug did not show.")
