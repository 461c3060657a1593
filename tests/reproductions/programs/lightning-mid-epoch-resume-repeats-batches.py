"""Resumes from a save in the first of two epochs, and compares the batches that follow the save.

Usage: python THIS_FILE [--workaround], in an empty folder.
"""

import sys

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def training_step(self, batch):
        self.seen.append(batch.item())
        return self.weight * batch.sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def job(folder, resume_from=None):
    when = {"every_n_epochs": 1} if "--workaround" in sys.argv else {"every_n_train_steps": 2}
    saver = ModelCheckpoint(folder, save_top_k=-1, **when)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, callbacks=[saver], **quiet)
    trainer.fit(model := Model(), DataLoader(range(5)), ckpt_path=resume_from)
    return model.seen


whole = job("whole")
saved_step = 5 if "--workaround" in sys.argv else 2
resumed = job("resumed", f"whole/epoch=0-step={saved_step}.ckpt")
expected = whole[saved_step:]
if resumed != expected:
    print(f"BUG: the resumed job gets the batches {resumed} in place of {expected}.")
    sys.exit(1)
print("The bug did not show.")
