"""Times `shardproof diff` against a process that loads both sides and compares them.

Each shape is tried with an equal copy, with one that differs in one part, and with one that differs
in all. It also times `compare` on reports of two sizes, and a diff on MinIO against a download of
both sides. Give the names of shapes, or "compare" or "minio", to run only those.
"""

import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from figures import show

import shardproof
from shardproof._core.registry import all_environments, all_systems
from shardproof._processes.environments import interpreter
from shardproof._processes.servers import RunningServer

ROUNDS = 3
SHARDPROOF = [sys.executable, "-m", "shardproof"]
REPORT = Path(__file__).parents[1] / "tests" / "unit" / "format1" / "whole-report" / "report.json"
UPLOAD = """
import s3fs, sys
[s3fs.S3FileSystem().put(sys.argv[1], f"{url}/model.safetensors") for url in sys.argv[2:]]
"""
# MinIO's own client, on both sides at once. That is faster than s3fs.
DOWNLOAD_BOTH = """
import os, sys, minio
from concurrent.futures import ThreadPoolExecutor
keys = os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
client = minio.Minio(os.environ["S3_ENDPOINT"].removeprefix("http://"), *keys, secure=False)
def download(url):
    bucket, side = url.split("/")[2:]
    client.fget_object(bucket, f"{side}/model.safetensors", sys.argv[1] + side)
list(ThreadPoolExecutor().map(download, sys.argv[2:]))
"""
# Each defines save(parts, path), load(path), and differs(one, other) for two parts.
ARRAYS = "import numpy as np\ndiffers = lambda x, y: not np.array_equal(x, y)\n"
SAFETENSORS = ARRAYS + "from safetensors.numpy import load_file as load, save_file as save\n"
TORCH = """
import torch
from torch import save
load = lambda path: torch.load(path, weights_only=False)
differs = lambda x, y: not torch.equal(x, y) if torch.is_tensor(x) else x != y
"""
PICKLE = """
import pickle
from operator import ne as differs
save = lambda parts, path: pickle.dump(parts, open(path, "wb"))
load = lambda path: pickle.load(open(path, "rb"))
"""
HDF5 = f"""{ARRAYS}import h5py
def save(parts, path):
    with h5py.File(path, "w") as file:
        file.update(parts)
def load(path):
    with h5py.File(path) as file:
        return {{name: each[()] for name, each in file.items()}}
"""
HDF5_FILES = f"""{HDF5}import compileall
import json
import os
save_one, load_one = save, load
def save(parts, path):
    os.mkdir(path)
    [save_one({{name: each}}, f"{{path}}/{{name}}.h5") for name, each in parts.items()]
def load(path):
    return {{k: v for x in os.scandir(path) for k, v in load_one(x.path).items()}}
"""
WRITE = """
import sys, numpy as np
count, random = int(sys.argv[1]), np.random.default_rng().random
parts = {parts}
middle = list(parts)[len(parts) // 2]
first, equal, one, every = sys.argv[2:]
save(parts, first), save(parts, equal), save(parts | {{middle: parts[middle] + 1}}, one)
save({{name: each + 1 for name, each in parts.items()}}, every)
"""
COMPARE = """
import sys
first, second = map(load, sys.argv[1:])
names = [x for x in first.keys() | second.keys() if differs(first[x], second[x])]
print(len(names), names[:50])
sys.exit(bool(names))
"""
SMALL = "{f'layers.{x}.weight': random((8, 8), 'f4') for x in range(count)}"
LARGE = "{f'layers.{x}.weight': random((1024, 4096), 'f4') for x in range(count)}"
WORDS = "{f'word{x}': x for x in range(count)}"
DOWNLOAD = "from huggingface_hub import hf_hub_download\n"
GPT2 = "load(hf_hub_download('openai-community/gpt2', 'model.safetensors'))"


class Workload(NamedTuple):
    title: str
    environment: str | None  # None is for this one.
    library: str
    parts: str
    size: int  # A count of parts.
    ending: str
    most: float = 1  # Of the time that loading takes.


SHAPES = {
    "tensors": Workload(
        "20,000 small tensors", "torch-2.13", SAFETENSORS, SMALL, 20_000, ".safetensors"
    ),
    "more-tensors": Workload(
        "100,000 small tensors", "torch-2.13", SAFETENSORS, SMALL, 100_000, ".safetensors"
    ),
    "torch-words": Workload(
        "torch.save of 1,000,000 entries", "torch-2.13", TORCH, WORDS, 1_000_000, ".pt"
    ),
    "pickle": Workload("a pickle of 300,000 entries", None, PICKLE, WORDS, 300_000, ".pkl"),
    "hdf5": Workload("10,000 HDF5 datasets", None, HDF5, SMALL, 10_000, ".h5"),
    "hdf5-files": Workload("600 HDF5 files", None, HDF5_FILES, SMALL, 600, ""),
    "large": Workload("1 GB", "torch-2.13", SAFETENSORS, LARGE, 64, ".safetensors", 1 / 3),
    "torch-large": Workload(
        "torch.save of 1 GB",
        "torch-2.13",
        TORCH,
        f"{{k: torch.from_numpy(v) for k, v in {LARGE}.items()}}",
        64,
        ".pt",
        1 / 3,
    ),
    "gpt2": Workload("GPT-2, 548 MB", "transformers-4.54", SAFETENSORS, GPT2, 0, ".safetensors"),
}


def measure(command: list[str | Path], status: int) -> tuple[float, float]:
    """Returns the seconds and the most megabytes of a whole process."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, ending, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(ending)
    if process.returncode != status:
        raise SystemExit(f"{str(command)[:200]} ended with status {process.returncode}")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def times(shape: Workload, count: int) -> dict[str, tuple[float, float, float]]:
    """Returns the best seconds of shardproof and of the library, and shardproof's megabytes."""
    environment = shape.environment and all_environments()[shape.environment]
    python, results = interpreter(environment) if environment else Path(sys.executable), {}
    with tempfile.TemporaryDirectory() as scratch:
        kinds = ["first", "equal", "one part differs", "all parts differ"]
        first, *others = (Path(scratch, kind + shape.ending) for kind in kinds)
        program = (
            shape.library
            + (DOWNLOAD if shape.parts == GPT2 else "")
            + WRITE.format(parts=shape.parts)
        )
        subprocess.run([python, "-c", program, str(count), first, *others], check=True)
        os.sync()  # Writing them back would otherwise slow whatever is measured first.
        for kind, other in zip(kinds[1:], others, strict=True):
            ours = [*SHARDPROOF, "diff", first, other]
            theirs = [python, "-c", shape.library + COMPARE, first, other]
            rounds = [
                [measure([*map(str, x)], int(kind != "equal")) for x in (ours, theirs)]
                for _ in range(ROUNDS)
            ]
            (own, megabytes), (loading, _) = (min(each) for each in zip(*rounds, strict=True))
            results[kind] = own, loading, megabytes
    return results


def best(command: list[str | Path], status: int = 0) -> float:
    return min(measure(command, status)[0] for _ in range(ROUNDS))


def time_compare() -> None:
    """The two runs have no finding in common, which is the most work."""
    report, seconds = json.loads(REPORT.read_text()), []
    text = json.dumps(next(each for each in report["findings"] if each["pattern"]))
    for count in 500, 5000:
        with tempfile.TemporaryDirectory() as scratch:
            for side in 0, 1:
                numbers = range(side * count, (side + 1) * count)
                findings = [
                    json.loads(text.replace('"user"', f'"user{x}"')) | {"id": f"lost-{x:08}"}
                    for x in numbers
                ]
                Path(scratch, f"{side}.json").write_text(
                    json.dumps(report | {"findings": findings})
                )
            seconds.append(best([*SHARDPROOF, "compare", *sorted(Path(scratch).iterdir())], 1))
    label = f"compare of 5,000 findings, against 500 ({seconds[1]:.1f} s, {seconds[0]:.1f} s)"
    show(label, seconds[1] / seconds[0], most=12)


def time_minio() -> None:
    python = interpreter(all_environments()["torch-2.13"])
    (server,) = (x for x in all_systems()["tfra"].capabilities.servers if x.bucket)
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as cleanup:
        cleanup.callback((minio := RunningServer(server, Path(scratch))).kill)
        minio.start(empty=True)
        os.environ.update(minio.variables, AWS_ENDPOINT_URL=minio.variables["S3_ENDPOINT"])
        saved = Path(scratch, "model.safetensors")
        program = f"{SAFETENSORS}count, random = 128, np.random.default_rng().random\n"
        subprocess.run([python, "-c", f"{program}save({LARGE}, {str(saved)!r})"], check=True)
        urls = [f"s3://{server.bucket}/{side}" for side in "ab"]
        subprocess.run([sys.executable, "-c", UPLOAD, saved, *urls], check=True)
        os.sync()
        download = best([sys.executable, "-c", DOWNLOAD_BOTH, Path(scratch, "copy"), *urls])
        # Python ignores the signal, so a write of even one byte would be an error.
        own, megabytes = min(
            measure(["prlimit", "--fsize=0", *SHARDPROOF, "diff", *urls], 0) for _ in range(ROUNDS)
        )
    label = f"2 GB on MinIO, against a download ({own:.1f} s, {download:.1f} s)"
    show(label, own / download, most=1.2)
    show("2 GB on MinIO, MB", megabytes, most=500)


def main() -> None:
    compileall.compile_dir(Path(shardproof.__file__).parent, quiet=1)  # As pip does on installing.
    # A child's peak of memory starts at this process's, which `time_compare` raises.
    others = {"minio": time_minio, "compare": time_compare}
    for name in sys.argv[1:] or [*SHAPES, *others]:
        if name in others:
            others[name]()
            continue
        shape = SHAPES[name]
        whole = times(shape, shape.size)
        for kind, (own, loading, _) in whole.items():
            label = f"{shape.title}, {kind}, against loading ({own:.2f} s, {loading:.2f} s)"
            show(label, own / loading, most=round(shape.most, 2))
        show(f"{shape.title}, MB", max(each[2] for each in whole.values()), most=500)
        if shape.size:
            tenth = times(shape, shape.size // 10)
            growth = max(whole[kind][0] / tenth[kind][0] for kind in whole)
            show(f"{shape.title}, against a tenth of it", growth, most=12)


if __name__ == "__main__":
    main()
