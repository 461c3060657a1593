"""arguments.md accounts for every argument that the installed libraries take."""

import json
import os
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest

import shardproof
from shardproof._core.registry import all_environments
from shardproof._processes.environments import interpreter

PAGE = Path(__file__).with_name("arguments.md")
SECTIONS = dict(re.findall(r"^## .*?, in `(\S+)`\n(.*?)(?=^## |\Z)", PAGE.read_text(), re.M | re.S))
SHIMS = Path(shardproof.__file__).parent / "_systems" / "elasticdl" / "shims.py"
USES = ("Drawn", "Fixed", "Irrelevant", "Unavailable", "Gap")
MODULES = {
    "tf": "tensorflow",
    "de": "tensorflow_recommenders_addons.dynamic_embedding",
    "ocp": "orbax.checkpoint",
    "dcp": "torch.distributed.checkpoint",
}
LIST_ARGUMENTS = """
import inspect, json, pkgutil, runpy, sys
if "elasticdl" in sys.argv[1]:  # It does not import without them.
    runpy.run_path(sys.argv[2])
found = {}
for name, path in json.loads(sys.argv[1]).items():
    function = pkgutil.resolve_name(path)
    found[name] = sorted(set(inspect.signature(function).parameters) - {"self"})
print(json.dumps(found))
"""


def listed(section):
    arguments, function = defaultdict(list), None
    for name, names, use in re.findall(r"^\| ?(`\S+`)? \| (`.*`) \| (.*) \|$", section, re.M):
        function = name.strip("`") or function
        assert use.startswith(USES), use
        arguments[function] += re.findall(r"`(\w+)`", names)
    return {name: sorted(each) for name, each in arguments.items()}


def path_of(name):
    first, _, rest = name.partition(".")
    if name.startswith("dcp.state_dict."):  # The package does not import this module.
        return f"{MODULES[first]}.{rest}"
    return f"{MODULES[first]}:{rest}" if first in MODULES else name


@pytest.mark.extended
@pytest.mark.parametrize("environment", SECTIONS)
def test_the_page_has_each_argument_once(environment):
    expected = listed(SECTIONS[environment])
    paths = json.dumps({name: path_of(name) for name in expected})
    variables = {"TF_USE_LEGACY_KERAS": "1"} if environment.startswith("tf") else {}
    command = [interpreter(all_environments()[environment]), "-c", LIST_ARGUMENTS, paths, SHIMS]
    output = subprocess.check_output(command, env=os.environ | variables, text=True)
    assert len(expected) >= 3
    assert json.loads(output.splitlines()[-1]) == expected
