"""Saves in the second of three shuffled epochs, and compares the batches that follow the save.

Usage: python THIS_FILE [--workaround], in an empty folder.
"""

import sys

from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.utils import set_seed
from torch.utils.data import DataLoader

WORKAROUND = "--workaround" in sys.argv
SAVED_EPOCH, SAVED_BATCHES = 1, 2


def job(resumes):
    set_seed(0)
    configuration = DataLoaderConfiguration(use_seedable_sampler=WORKAROUND)
    accelerator = Accelerator(cpu=True, dataloader_config=configuration)
    loader = accelerator.prepare(DataLoader(range(8), batch_size=2, shuffle=True))
    if resumes:
        accelerator.load_state("save")
    seen = []
    for epoch in range(SAVED_EPOCH if resumes else 0, 3):
        if WORKAROUND:
            loader.set_epoch(epoch)
        skips = resumes and epoch == SAVED_EPOCH
        batches = accelerator.skip_first_batches(loader, SAVED_BATCHES) if skips else loader
        for number, batch in enumerate(batches, 1):
            seen.append(batch.tolist())
            if not resumes and (epoch, number) == (SAVED_EPOCH, SAVED_BATCHES):
                accelerator.save_state("save")
                seen.clear()
    return seen


expected, resumed = job(resumes=False), job(resumes=True)
if resumed != expected:
    print(f"BUG: the resumed job gets {resumed} in place of {expected}.")
    sys.exit(1)
print("The bug did not show.")
