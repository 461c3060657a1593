"""One job under each of PyTorch's trainers. It takes a folder, the trainer's name and habits."""

import os
import sys
from pathlib import Path

import torch
from results import note_result
from torch import nn

folder, trainer, habits = Path(sys.argv[1]), sys.argv[2], set(sys.argv[3:])
torch.manual_seed(0)
data = torch.randn(24, 8)
net = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))


def with_accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    optimizer = torch.optim.Adam(net.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 30)
    model, optimizer = accelerator.prepare(net, optimizer)
    if "unsaved-scheduler" not in habits:
        scheduler = accelerator.prepare(scheduler)
    saved = sorted(folder.iterdir())
    if saved:
        accelerator.load_state(saved[-1])
    for step in range(2 * len(saved), 8):
        accelerator.backward(model(torch.randn(4, 8)).square().mean())
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
        if step % 2:
            accelerator.save_state(folder / f"step_{step + 1}")
    return net.parameters()


def with_lightning():
    import lightning

    class Task(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = net

        def training_step(self, batch, _):
            return self.net(batch).square().mean()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    often = {"every_n_train_steps": 2} if "in-mid-epoch" in habits else {}
    saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, save_last=True, **often)
    lightning.Trainer(
        default_root_dir=folder, max_epochs=4, accelerator="cpu", callbacks=[saver]
    ).fit(Task(), torch.utils.data.DataLoader(data, 8), ckpt_path="last")
    return net.parameters()


def with_transformers():
    from transformers import Trainer, TrainingArguments
    from transformers.trainer_utils import get_last_checkpoint

    class Task(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = net

        def forward(self, inputs):
            return {"loss": self.net(inputs).square().mean()}

    settings = TrainingArguments(folder, max_steps=7, save_steps=2, use_cpu=True, report_to="none")
    trainer = Trainer(Task(), settings, train_dataset=[{"inputs": each} for each in data])
    trainer.train(resume_from_checkpoint=get_last_checkpoint(folder))
    return net.parameters()


def with_fsdp():
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
    from torch.distributed.fsdp import fully_shard

    torch.distributed.init_process_group("gloo")
    rank, size = torch.distributed.get_rank(), torch.distributed.get_world_size()
    mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (size,))
    for each in net[0], net:
        fully_shard(each, mesh=mesh)
    optimizer = torch.optim.Adam(net.parameters())

    def state():
        return dict(zip(["model", "optim"], get_state_dict(net, optimizer), strict=True))

    loaded, saved = state(), sorted(folder.iterdir())
    if saved:
        dcp.load(loaded, checkpoint_id=saved[-1])
        set_state_dict(net, optimizer, **{f"{k}_state_dict": v for k, v in loaded.items()})
    for step in range(2 * len(saved), 7):
        net(data[step + rank :: 6]).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 2:
            dcp.save(state(), checkpoint_id=folder / f"step_{step + 1}")
    return [each.full_tensor() for each in net.parameters()]


def with_deepspeed():
    import deepspeed

    deepspeed.init_distributed("gloo")
    config = {
        "train_micro_batch_size_per_gpu": 4,
        "zero_optimization": {"stage": 3 if "zero-3" in habits else 2},
        "scheduler": {"type": "WarmupLR", "params": {"warmup_num_steps": 20}},
    }
    groups = [{"params": net[0].parameters()}, {"params": net[2].parameters()}]
    engine, *_ = deepspeed.initialize(model=net, optimizer=torch.optim.Adam(groups), config=config)
    engine.load_checkpoint(folder, load_optimizer_states="forgets-slots" not in habits)
    for step in range(engine.global_steps, 7):
        engine.backward(engine(data[step + engine.global_rank :: 6]).square().mean())
        engine.step()
        if step % 2:
            engine.save_checkpoint(folder)
    return [getattr(each, "ds_tensor", each) for each in net.parameters()]


weights = [each.detach() for each in globals()[f"with_{trainer}"]()]
if os.environ.get("RANK", "0") == "0":
    note_result(weights)
os._exit(0)  # While Python shuts down, one of Gloo's threads can abort the process.
