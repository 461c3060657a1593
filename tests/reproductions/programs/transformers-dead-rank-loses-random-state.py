"""Kills rank 1 of a Trainer before it saves its random state, and resumes from what is left.

Usage: python THIS_FILE [--workaround], in an empty folder.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

os.environ |= {"USE_TF": "0", "ACCELERATE_TORCH_DEVICE": "cpu"}

if "RANK" in os.environ:
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    def save_or_die(content, path, usual=torch.save):
        while sys.argv[1] == "first" and str(path) == "out/checkpoint-4/rng_state_1.pth":
            time.sleep(0.5)
            if Path("out/checkpoint-4/trainer_state.json").exists():
                os.kill(os.getpid(), 9)
        usual(content, path)

    torch.save = save_or_die
    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=8, n_embd=4, n_layer=1, n_head=1))
    texts = [{"input_ids": each, "labels": each} for each in torch.randint(8, (200, 4))]
    folder, resume = "whole" if sys.argv[1] == "whole" else "out", sys.argv[1] == "second"
    if resume and "--workaround" in sys.argv:
        resume = max(Path("out").glob("checkpoint-*/rng_state_1.pth")).parent
    arguments = TrainingArguments(folder, max_steps=6, save_steps=2, use_cpu=True, report_to="none")
    Trainer(model, arguments, train_dataset=texts).train(resume_from_checkpoint=resume)
    torch.distributed.barrier()
    os._exit(0)

address = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", *address]
for run in "whole", "first", "second":
    job = subprocess.run([*launcher, __file__, run, *sys.argv[1:]], capture_output=True, text=True)
    assert bool(job.returncode) == (run == "first"), job.stderr
ends = {Path(each, "checkpoint-6/model.safetensors").read_bytes() for each in ("whole", "out")}
if len(ends) > 1:
    print("BUG: the job resumes with no error, and ends with other weights.")
    sys.exit(1)
print("The bug did not show.")
