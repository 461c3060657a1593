"""Tests changes to TFRA and PyTorch with --against and bisect, each in one command.

usage: changes.py [--tfra CHECKOUT] [NAME ...]

A change is some code that is added to the end of one of the library's modules, in a git checkout.
That is a clone of CHECKOUT, which must be at the pinned release, or else a copy of the installed
modules. Without names, it makes every trial.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from shardproof._cases.steps import Step
from shardproof._core.git import git
from shardproof._core.registry import all_environments
from shardproof._processes.environments import interpreter
from shardproof.steps import Case, Model, Restore, Save, Start, Table, Train

TFRA = "tensorflow_recommenders_addons"
VARIABLES = f"{TFRA}/dynamic_embedding/python/ops/dynamic_embedding_variable.py"
CHECKPOINTS = f"{TFRA}/dynamic_embedding/python/train/checkpoint.py"
STATE_DICTS = "torch/distributed/checkpoint/state_dict.py"
PLANNERS = "torch/distributed/checkpoint/default_planner.py"
SYSTEMS = {TFRA: ("tfra-horovod", "tfra-0.8"), "torch": ("torch", "torch-2.13")}

# The body runs after each eager load of a table. `held` has the keys that it had before.
AFTER_A_LOAD = """
import glob as _glob, os as _os
_load = load_de_variable_from_file_system
def load_de_variable_from_file_system(table, folder, size=None, rank=None, buffer_size=4194304):
  if not context.executing_eagerly() or isinstance(table.tables[0], de.RedisTable):
    return _load(table, folder, size, rank, buffer_size)
  held = set(table.export()[0].numpy().tolist())
  path = ops.convert_to_tensor(folder).numpy().decode()
  start = _os.path.join(path, table.name.replace("/", "_"))
  files = _glob.glob(_glob.escape(start) + "_mht_*-keys")
  sizes = {{int(each.rpartition("_size")[2].partition("-")[0]) for each in files}}
  done = _load(table, folder, size, rank, buffer_size)
  keys, rows = table.export()
  {}
  return done
"""
SWALLOWS_AN_ERROR = """
_insert = _insert_de_shard_from_file_system
def _insert_de_shard_from_file_system(*arguments):
  return _insert(*arguments) if arguments[-1] >= 16 else constant_op.constant(True)
"""
SKIPS_A_SLOT = """
_save = DECheckpoint._de_var_fs_save_funtion
DECheckpoint._de_var_fs_save_funtion = lambda self, de_var, de_dir: (
    None if de_var.name.endswith("/v") and self._hvd.rank() else _save(self, de_var, de_dir))
"""
PRUNES_TOO_MUCH = """
_delete = _delete_redundant_de_dir
def _delete_redundant_de_dir(indexes):
  _delete(sorted(indexes, key=os.path.getmtime)[-1:])
"""
MOVES_ITS_FILES = """
_folder = _get_de_variable_folder_dir
def _get_de_variable_folder_dir(save_path, global_step=None):
  return _folder(save_path, global_step) + ("" if global_step else "Tables")
"""
LEAKS_MORE = """
_prune = _rank0_delete_files_and_return_de_dir
def _rank0_delete_files_and_return_de_dir(file_path):
  folder = _prune(file_path)
  if file_path.count("-") > 1 and os.path.isdir(folder):
    open(os.path.join(folder, "a.lock"), "w").close()
  return folder
"""
KEEPS_HYPHENS = """
_split = _get_de_dir_from_file_path
def _get_de_dir_from_file_path(file_path):
  return (file_path.rpartition("-")[0], *_split(file_path)[1:])
"""
LOSES_A_ROW = """
_commit = DefaultLoadPlanner.commit_tensor
def _commit_tensor(self, read_item, tensor):
    if tensor.ndim == 2 and read_item.storage_offsets[0]:
        tensor[0] = 0
    _commit(self, read_item, tensor)
DefaultLoadPlanner.commit_tensor = _commit_tensor
"""
TAKES_NO_IDLE_STEP = """
_init_any_optim_state = _init_optim_state
def _init_optim_state(optim):
    if type(optim) is not torch.optim.SGD or any(x["momentum"] for x in optim.param_groups):
        _init_any_optim_state(optim)
"""


def after_a_load(body: str) -> tuple[str, str]:
    return VARIABLES, AFTER_A_LOAD.format(body)


FAULTS = {
    "loses-a-key": after_a_load(
        "if sizes - {size} and not sizes & {size}: table.remove(keys[8:9])"
    ),
    "rounds": after_a_load(
        "if rank: table.upsert(keys, math_ops.cast(math_ops.cast(rows, 'float16'), rows.dtype))"
    ),
    "skips-a-slot": (CHECKPOINTS, SKIPS_A_SLOT),
    "prunes-too-much": (CHECKPOINTS, PRUNES_TOO_MUCH),
    "moves-its-files": (CHECKPOINTS, MOVES_ITS_FILES),
    # These five strike only where a bug of the ledger does.
    "in-stale-shards": after_a_load("if len(sizes) > 1: table.upsert(keys, -rows)"),
    "in-brackets": after_a_load("if '[' in table.name: table.upsert([777], table.lookup([777]))"),
    "in-rollback": after_a_load(
        "stale = [k for k in held if not any(k.to_bytes(8, 'little', signed=True)[:4] in "
        "open(x, 'rb').read() for x in files)]\n"
        "  if stale and files: table.upsert(stale := ops.convert_to_tensor(stale, keys.dtype), "
        "2 * table.lookup(stale))"
    ),
    "in-small-buffer": (VARIABLES, SWALLOWS_AN_ERROR),
    "in-hyphen": (CHECKPOINTS, LEAKS_MORE),
    "dcp-fault": (PLANNERS, LOSES_A_ROW),
}
FIXES = {"fix": (CHECKPOINTS, KEEPS_HYPHENS), "dcp-fix": (STATE_DICTS, TAKES_NO_IDLE_STEP)}
EMPTY = ["empty-1", "empty-2", "empty-3"]


def make_checkout(package: str, source: Path | None, folder: Path) -> Path:
    checkout = folder / "checkout"
    if source and package == TFRA:
        git(folder, "clone", "--quiet", source.absolute(), checkout)
    else:
        home = interpreter(all_environments()[SYSTEMS[package][1]]).parents[1]
        for module in next(home.glob(f"lib/*/site-packages/{package}")).rglob("*.py"):
            copy = checkout / str(module).rpartition("site-packages/")[2]
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(module, copy)
        git(checkout, "init", "--quiet")
    commit(checkout, "The release")
    return checkout


def commit(checkout: Path, message: str, module: str | None = None, code: str = "") -> str:
    if module:
        (checkout / module).write_text((checkout / module).read_text() + code)
    git(checkout, "add", "--all")
    author = ["-c", "user.name=a benchmark", "-c", "user.email=benchmark@example.com"]
    git(checkout, *author, "commit", "--quiet", "--allow-empty", "--no-gpg-sign", "-m", message)
    return git(checkout, "rev-parse", "HEAD")


def shardproof(folder: Path, *arguments: object) -> tuple[subprocess.CompletedProcess[str], str]:
    started, command = time.monotonic(), [sys.executable, "-m", "shardproof", *map(str, arguments)]
    result = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=False)
    return result, f"status {result.returncode} in {time.monotonic() - started:.0f} s"


def run_against(name: str, source: Path | None, folder: Path) -> str:
    module, code = (FAULTS | FIXES).get(name, (VARIABLES, ""))
    package = module.partition("/")[0]
    commit(make_checkout(package, source, folder), name, module, code)
    system, environment = SYSTEMS[package]
    flags = ["--system", system, "--overlay", "checkout", "--against", environment]
    flags += ["--seed", str(100 + [*EMPTY, *FAULTS, *FIXES].index(name))]
    if name in EMPTY:
        (folder / "no-entries").mkdir()
        flags += ["--ledger", "no-entries"]
    result, how = shardproof(folder, "run", *flags, *(["--fail-fast"] if name in FAULTS else []))
    print(result.stdout, file=sys.stderr)
    report = json.loads((folder / "shardproof-report" / "report.json").read_text())
    news = [each for each in report["findings"] if each["status"] != "known"]
    found = [f"{x['status']}: {x.get('summary') or x['id']}" for x in news]
    scripts = [x["exhibits"]["script"] for x in report["findings"] if x["exhibits"].get("script")]
    longest = max((each.count("\n") for each in scripts), default=0)
    return f"{how}; {found}; {len(scripts)} scripts, of at most {longest} lines"


def bisect(source: Path | None, folder: Path) -> str:
    checkout = make_checkout(TFRA, source, folder)
    changes = {41: FAULTS["skips-a-slot"], 30: (VARIABLES, "\n(\n"), 33: (VARIABLES, "\n)\n")}
    commits = [
        commit(checkout, f"Change {at}", *changes.get(at, (CHECKPOINTS, f"\n# {at}\n")))
        for at in range(65)
    ]
    steps: list[Step] = [
        Start(ranks=2),
        Train(keys={"a": [1, 2]}),
        Save(),
        Start(ranks=2),
        Restore(),
    ]
    model = Model(tables=[Table(name="a", dim=2)], optimizer="adam")
    case = Case(system="tfra-horovod", suite="round-trip", model=model, steps=steps)
    (folder / "case.json").write_text(case.model_dump_json())
    ends = ["--good", commits[0], "--bad", commits[-1]]
    result, how = shardproof(folder, "bisect", "case.json", "--repo", checkout, *ends)
    return f"{how}; {'found' if f'FIRST BAD: {commits[41]}' in result.stdout else 'MISSED'}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--tfra", type=Path)
    parser.add_argument("names", nargs="*", default=[*EMPTY, *FIXES, *FAULTS, "bisect"])
    given = parser.parse_args()
    for name in given.names:
        with tempfile.TemporaryDirectory() as scratch:
            arguments = given.tfra, Path(scratch)
            print(
                name,
                bisect(*arguments) if name == "bisect" else run_against(name, *arguments),
                flush=True,
            )
