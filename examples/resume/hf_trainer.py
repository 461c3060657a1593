"""Trains a tiny GPT-2 with the transformers Trainer, whose schedule depends on the total of steps.

shardproof check-resume --steps 8 -- python hf_trainer.py {dir} {steps}
"""

import sys

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint


def main(folder: str, steps: int) -> None:
    set_seed(0)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=64, n_positions=8, n_embd=8, n_layer=1, n_head=2))
    texts = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(64, (200, 8))]
    arguments = TrainingArguments(
        folder, max_steps=steps, save_steps=2, learning_rate=0.01, use_cpu=True, report_to="none"
    )
    trainer = Trainer(model, arguments, train_dataset=texts)
    trainer.train(resume_from_checkpoint=get_last_checkpoint(folder))
    trainer.save_model()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
