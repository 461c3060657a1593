"""`inspect` and `diff` on the folders that the real trainers write."""

import json
import shutil
import sys
from contextlib import contextmanager

import accelerate
import lightning
import peft
import pytest
import torch
import torch.distributed.checkpoint
import transformers

from launchers import JOBS, ONLY_LOOPBACK
from support import Shell
from written import command, read

pytestmark = pytest.mark.filterwarnings("ignore")
IDS = torch.arange(32).reshape(8, 4) % 20


def gpt2():
    torch.manual_seed(0)
    sizes = {"vocab_size": 20, "n_embd": 8, "n_layer": 1, "n_head": 1, "n_positions": 4}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))


def train(folder, has_adapter=False, **settings):
    model = gpt2()
    if has_adapter:
        model = peft.get_peft_model(model, peft.LoraConfig(r=2, target_modules=["c_attn", "c_fc"]))
    settings |= {"max_steps": 2, "save_steps": 1, "logging_steps": 1, "report_to": []}
    arguments = transformers.TrainingArguments(folder, disable_tqdm=True, use_cpu=True, **settings)
    rows = [{"input_ids": each, "labels": each} for each in IDS]
    (trainer := transformers.Trainer(model, arguments, train_dataset=rows)).train()
    return trainer


@contextmanager
def without(path):
    aside = path.rename(path.parent.parent.parent / "aside")
    try:
        yield
    finally:
        aside.rename(path)


def missed(folder, saved):
    """Returns the files of the latest save whose loss `inspect` does not report."""
    assert (said := command("inspect", folder))[0] == 0, said
    original, unseen = shutil.copytree(folder, folder.with_name("original")), set()
    for path in sorted(saved.iterdir()):
        with without(path):
            if command("inspect", folder)[0] != 1:
                unseen.add(path.name)
            is_left_out = path.name in ("training_args.bin", "README.md")
            assert command("diff", original, folder)[0] == (not is_left_out), path.name
    return unseen


@pytest.mark.parametrize("has_adapter", [False, True])
def test_the_trainer(tmp_path, has_adapter):
    trainer = train(tmp_path / "run", has_adapter)
    # `Trainer` reads none of these when it resumes.
    unneeded = {"README.md"} if has_adapter else {"config.json", "generation_config.json"}
    assert missed(tmp_path / "run", tmp_path / "run" / "checkpoint-2") == {
        "training_args.bin",
        *unneeded,
    }
    train(tmp_path / "elsewhere", has_adapter)
    assert (said := command("diff", tmp_path / "run", tmp_path / "elsewhere"))[0] == 0, said
    trainer.save_model(tmp_path / "export")
    assert command("diff", tmp_path / "run", tmp_path / "export", "--weights")[0] == 0
    trainer.save_model()
    trainer.save_state()
    assert command("inspect", tmp_path / "run")[0] == 0
    assert command("diff", tmp_path / "run", tmp_path / "export", "--weights")[0] == 0
    torch.save(trainer.model.state_dict(), tmp_path / "whole.pt")
    assert (
        command("diff", tmp_path / "whole.pt", tmp_path / "export", "--weights")[0] == has_adapter
    )
    config = (
        tmp_path / "elsewhere" / "checkpoint-2" / f"{'adapter_' if has_adapter else ''}config.json"
    )
    config.write_text(json.dumps(json.loads(config.read_text()) | {"lora_alpha": 3}))
    assert (
        "lora_alpha': DIFFERS" in command("diff", tmp_path / "original", tmp_path / "elsewhere")[1]
    )


def test_a_trainer_that_saves_only_the_model(tmp_path):
    train(tmp_path, save_only_model=True)
    status, said = command("inspect", tmp_path)
    assert (status, "it is an export" in said) == (0, True), said


def test_accelerate(tmp_path):
    project = accelerate.utils.ProjectConfiguration(
        tmp_path / "run", automatic_checkpoint_naming=True
    )
    accelerator = accelerate.Accelerator(cpu=True, project_config=project)
    model, critic = gpt2(), torch.nn.Linear(2, 2)
    optimizer = torch.optim.Adam(model.parameters())
    accelerator.prepare(model, critic, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 1))
    accelerator.register_for_checkpointing(torch.nn.Linear(1, 1), torch.nn.Linear(1, 1))
    accelerator.save_state()
    saved = accelerator.save_state()
    # Nothing records how many models and objects there were, so only a gap shows a loss.
    assert missed(tmp_path / "run", saved) == {"model_1.safetensors", "custom_checkpoint_1.pkl"}
    (saved / "model_1.safetensors").unlink()
    assert "WARNING: it lacks model_1.safetensors, which" in command("inspect", tmp_path / "run")[1]


class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = gpt2()

    def training_step(self, ids):
        self.log("loss", loss := self.net(ids, labels=ids).loss)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def test_lightning(tmp_path):
    for name in "run", "elsewhere":
        callbacks = [
            lightning.pytorch.callbacks.ModelCheckpoint(
                tmp_path / name, monitor="loss", save_top_k=-1
            ),
            lightning.pytorch.callbacks.EarlyStopping("loss"),
        ]
        settings = {"logger": False, "enable_progress_bar": False, "accelerator": "cpu"}
        trainer = lightning.Trainer(max_epochs=2, callbacks=callbacks, **settings)
        trainer.fit(model := Lit(), torch.utils.data.DataLoader(IDS, 4))
    assert command("inspect", tmp_path / "run", "--fail-on-nonfinite")[0] == 0
    assert (said := command("diff", tmp_path / "run", tmp_path / "elsewhere"))[0] == 0, said
    model.net.save_pretrained(tmp_path / "export")
    assert command("diff", tmp_path / "run", tmp_path / "export", "--weights")[0] == 0
    model.net.bfloat16().save_pretrained(tmp_path / "export")
    flags = [["--weights"], ["--weights", "--cast"]]
    assert [command("diff", tmp_path / "run", tmp_path / "export", *x)[0] for x in flags] == [1, 0]
    trainer.save_checkpoint(tmp_path / "weights.ckpt", weights_only=True)
    assert command("inspect", tmp_path / "weights.ckpt")[0] == 0
    whole = torch.load(tmp_path / "run" / "epoch=1-step=4.ckpt")
    for key in "optimizer_states", "lr_schedulers", "loops":
        torch.save({k: v for k, v in whole.items() if k != key}, tmp_path / "lacking.ckpt")
        assert f"PROBLEM: it lacks {key!r}" in command("inspect", tmp_path / "lacking.ckpt")[1]


def test_torchtitan(tmp_path):
    """The keys are those of its `CheckpointManager`, which needs a GPU to be imported."""
    state = {
        "tok_embeddings.weight": torch.ones(4, 2),
        "optimizer": {"state.tok_embeddings.weight.exp_avg": torch.ones(4, 2)},
        "lr_scheduler": {"last_epoch": 2},
        "dataloader": {"dp_rank_0": b"", "dp_rank_1": b"", "world_size": 2},
        "train_state": {"step": 2, "ntokens_seen": 8},
    }

    def status_of(state):
        shutil.rmtree(tmp_path / "step-2", ignore_errors=True)
        torch.distributed.checkpoint.save(state, checkpoint_id=tmp_path / "step-2", no_dist=True)
        return command("inspect", tmp_path)[0]

    assert [status_of(state), status_of({"tok_embeddings.weight": torch.ones(4, 2)})] == [0, 0]
    for key in "optimizer", "lr_scheduler", "train_state":
        assert status_of({k: v for k, v in state.items() if k != key}) == 1
    assert status_of(state | {"dataloader": {"dp_rank_0": b"", "world_size": 2}}) == 1


WAYS = ["0", "1", "2", "3", "2-bf16", "3-bf16-subgroups"]


@pytest.fixture(scope="module")
def zero(tmp_path_factory):
    """Saves of three ranks, in each way."""
    folder = tmp_path_factory.mktemp("zero")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "3"]
    shell = Shell(folder, [*ONLY_LOOPBACK, *torchrun], GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    result = shell.run(JOBS / "zero_saves.py", folder, *WAYS)
    assert result.status == 0, result
    return folder


@pytest.mark.parametrize("way", WAYS[1:])
def test_zero_against_deepspeeds_own_export(zero, tmp_path, way):
    # In stage 1 that export lacks the frozen weights.
    flags = ["--weights", "--ignore", "frozen.*"] if way == "1" else ["--weights"]
    assert (said := command("diff", zero / way, zero / f"{way}.bin", *flags))[0] == 0, said
    for name, weight in (export := torch.load(zero / f"{way}.bin")).items():
        torch.save(export | {name: torch.cat([weight[:-1], weight[-1:] + 1])}, tmp_path / "bad.bin")
        status, said = command("diff", zero / way, tmp_path / "bad.bin", *flags)
        assert (status, f"{name!r}: DIFFERS" in said) == (1, True), said


@pytest.mark.parametrize("way", ["1", "2", "3"])
def test_zero_has_the_slots_of_a_job_without_it(zero, way):
    plain, joined = read(zero / "0"), read(zero / way)
    for number, name in enumerate(["emb.weight", "head.bias", "mix.weight", "mix.bias"]):
        for slot in "exp_avg", "exp_avg_sq":
            pair = (
                plain[f"optimizer.state.{number}.{slot}"],
                joined[f"optimizer.state.{name}.{slot}"],
            )
            one, other = (torch.frombuffer(bytearray(x[2]), dtype=torch.float32) for x in pair)
            assert (pair[0][1], torch.allclose(one, other, 1e-4, 1e-9)) == (pair[1][1], True)


@pytest.mark.parametrize("way", WAYS)
def test_deepspeed_needs_each_of_its_files(zero, tmp_path, way):
    folder = shutil.copytree(zero / way, tmp_path / "run")
    assert missed(folder, folder / "global_step2") == set()
    (folder / "latest").write_text("global_step1")
    assert "global_step2 is later" in command("inspect", folder)[1]
    assert command("diff", zero / way, folder)[0] == 1
    (folder / "latest").unlink()
    assert [command("inspect", x)[0] for x in (folder, folder / "global_step2")] == [1, 0]
