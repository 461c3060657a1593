"""Makes the saves of the transformers Trainer survive a kill, a full disk and a power cut.

shardproof check-resume --power-cut --ranks 2 -- \\
    torchrun --standalone --nproc-per-node {ranks} safe_hf_trainer.py {dir} {steps}
"""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from safe_folders import commit, latest
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)


class CommitEachSave(TrainerCallback):
    """The Trainer writes into checkpoint-N, which here is only a temporary name.

    Do not set `save_total_limit`: rank 0 would prune while the others are still writing.
    """

    def on_save(self, args, state, control, **_):
        if dist.is_initialized():
            dist.barrier()
        if state.is_world_process_zero:
            folder = Path(args.output_dir)
            commit(folder, state.global_step, folder / f"checkpoint-{state.global_step}")


def main(folder: Path, steps: int) -> None:
    # Otherwise several ranks on the CPU load their optimizer onto "cpu:0", which PyTorch refuses.
    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
    set_seed(0)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=64, n_positions=8, n_embd=8, n_layer=1, n_head=2))
    texts = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(64, (400, 8))]
    arguments = TrainingArguments(
        folder, max_steps=steps, save_steps=2, learning_rate=0.01, use_cpu=True, report_to="none"
    )
    trainer = Trainer(model, arguments, train_dataset=texts, callbacks=[CommitEachSave()])
    trainer.train(resume_from_checkpoint=latest(folder))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
