"""Makes the reference of systems from their descriptions, and from the audit of their arguments."""

import re
from collections.abc import Iterator
from pathlib import Path

from reference.markdown import in_code, joined, table
from shardproof._cli.system_listing import meanings, not_applicable
from shardproof._core.capabilities import System
from shardproof._core.registry import all_systems

AUDIT = Path(__file__).parents[2] / "tests" / "systems" / "arguments.md"
HEAD = """\
# Systems

A system is a library that `shardproof run --system NAME` can test. An option is a choice that
differs from case to case, and its first value is the simplest. `--option NAME=VALUE` draws only
that value. A loader is another [way to load](suites.md#ways-to-load) a checkpoint.

What a release lacks is not drawn, and the report lists it as not applicable."""
GAPS = """\
## Arguments that are not tested

These arguments can affect a checkpoint, but no case passes them. So a run that passes says nothing
about a job that does. A test compares the list with each library's signatures. In the names, `de`
is TFRA's `dynamic_embedding`, `dcp` is `torch.distributed.checkpoint`, and `ocp` is
`orbax.checkpoint`."""


def page() -> str:
    shipped = [x for x in all_systems().values() if x.adapter.startswith("shardproof.")]
    overview = (
        [f"[`{x.name}`](#{x.name})", x.summary, in_code(each.name for each in x.environments)]
        for x in shipped
    )
    blocks = [HEAD, table(["System", "What it tests", "Environments, the default first"], overview)]
    blocks += [block for system in shipped for block in _described(system)]
    environments = {x.name: x for system in shipped for x in system.environments}
    listed = ([f"`{x.name}`", x.summary, x.python] for x in environments.values())
    blocks += ["## Environments", table(["Environment", "Packages", "Python"], listed), GAPS]
    for library, section in re.findall(
        r"^## (.*?)\n(.*?)(?=^## |\Z)", AUDIT.read_text(), re.M | re.S
    ):
        blocks += [f"### {library}", table(["Function", "Arguments", "Note"], _gaps(section))]
    return joined(blocks)


def _described(system: System) -> Iterator[str]:
    offers = system.capabilities
    yield f"## `{system.name}`"
    facts = [f"Optimizers: {in_code(offers.optimizers)}."]
    facts += [f"Rows with {x} keys: {in_code(rows)}." for x, rows in offers.row_dtypes.items()]
    facts += [f"The most ranks in a job: {offers.most_ranks}."]
    facts += [f"Not applicable{each}." for each in not_applicable(system)]
    yield "\n".join(f"- {each}" for each in facts)
    # A missing meaning raises, so a new option cannot go unexplained.
    options, loaders = meanings(system, "option"), meanings(system, "loader")
    rows = ([f"`{k}`", in_code(v.weights), options[k]] for k, v in offers.options.items())
    yield table(["Option", "Values", "Meaning"], rows)
    rows = (
        [f"`{k}`", f"{v.purpose}, standalone" if v.is_standalone else v.purpose, loaders[k]]
        for k, v in offers.loaders.items()
    )
    yield table(["Loader", "Purpose", "How it loads"], rows)


def _gaps(section: str) -> Iterator[list[str]]:
    function = ""
    for name, arguments, use in re.findall(r"^\| ?(`\S+`)? \| (`.*`) \| (.*) \|$", section, re.M):
        function = name or function
        if use.startswith(("Gap", "Unavailable")):
            yield [function, arguments, use.partition(". ")[2]]
