"""Writes a script as a person would for a bug report: a model, the library's calls, one check."""

import ast
import re
import textwrap
from collections.abc import Iterator

from shardproof._cases.case import Case
from shardproof._cases.support import options_of
from shardproof._core.capabilities import System
from shardproof._core.recipe import Brief, NoRecipe, Recipe
from shardproof._play.history import Began, Called, Interrupted, Served, Started
from shardproof._report.scripts.file_steps import FileSteps
from shardproof._report.scripts.outline import Outline
from shardproof._report.scripts.short_jobs import (
    LOADING,
    REACHED,
    ShortJob,
    compared_parts,
    file_of_state,
    short_jobs,
)
from shardproof._report.scripts.wrapping import WIDTH, wrapped

MOST_LINES = 120
_STATUSES = (
    "The exit status is 1 if the bug shows, 0 if it does not, and 2 if something else fails."
)
_NO_BUG = "The bug did not show."
_MODULES = ("importlib.util", "os", "shutil", "subprocess", "sys", "tempfile")
_LAUNCHERS = {
    None: "sys.executable",
    "mpirun": "'mpirun', '--oversubscribe', '--allow-run-as-root', '-n', ranks, sys.executable",
    "torchrun": "sys.executable, '-m', 'torch.distributed.run', '--standalone', "
    "'--local-addr=127.0.0.1', '--nproc-per-node', ranks",
}
_HANG_SECONDS = 90
_MEMORY_SIGNALS = (6, 7, 11)  # SIGABRT, SIGBUS and SIGSEGV. A job that is killed shows no bug.


def short_script(system: System, title: str, case: Case, outline: Outline) -> str:
    """Raises NoRecipe for a case that only the adapter can play."""
    recipe = _recipe(system, case, outline)
    jobs = short_jobs(outline, recipe)
    sections = [
        _job_function(recipe, jobs),
        _record_function(outline, recipe),
        _run_function(outline, recipe),
        _main(outline, jobs),
    ]
    texts = ("\n".join(x for line in section for x in wrapped(line)) for section in sections)
    body = "\n\n".join(filter(None, texts))
    script = f"{_docstring(title)}\n{_imports(body)}\n\n{body}\n"
    if script.count("\n") > MOST_LINES:
        raise NoRecipe
    return script


def _recipe(system: System, case: Case, outline: Outline) -> Recipe:
    events = [outline.events[at] for at in outline.moments]
    if not system.recipe or system.resembles or not _is_plain(outline):
        raise NoRecipe
    options = options_of(case, system.capabilities)
    brief = Brief(
        model=case.model.model_dump() | {"options": options},
        compared=compared_parts(outline),
        methods=frozenset(each.method for each in events if isinstance(each, Called)),
        most_processes=max(each.processes for each in events if isinstance(each, Started)),
        compares_training=outline.first.kind == "diverged",
    )
    recipe = system.recipe(brief)
    unusual = {k for k, v in options.items() if v != system.capabilities.options[k].simplest}
    if unusual - set(recipe.written_options) or (brief.most_processes > 1 and not recipe.launcher):
        raise NoRecipe
    return recipe


def _is_plain(outline: Outline) -> bool:
    """Tells whether the jobs run undisturbed, and one comparison or failed call shows the bug."""
    events, evidence = [outline.events[at] for at in outline.moments], outline.evidence
    calls = [each for each in events if isinstance(each, Called)]
    later_cases = outline.moments_of(Began, outline.moments[1:])
    later_calls = [outline.events[at] for at in outline.moments if later_cases[:1] < [at]]
    return not (
        any(isinstance(each, Interrupted | Served) for each in events)
        or any(isinstance(each, Started) and each.upgraded for each in events)
        or any(each.refused or (each.may_refuse and evidence.is_failure) for each in calls)
        # All jobs share one folder, so a second play of the case must not save.
        or (later_cases and any(getattr(x, "method", None) == "save" for x in later_calls))
        or any(state[1:] for state in evidence.expected)
        or evidence.rows
        or evidence.is_misplaced
        or not (evidence.is_failure or compared_parts(outline) or _leaked_files(outline))
    )


def _leaked_files(outline: Outline) -> list[str]:
    return list(map(FileSteps(outline).path, outline.first.leaked_files))


def _docstring(title: str) -> str:
    text = f"{textwrap.fill(title, WIDTH - 3)}\n\n{_STATUSES}\n"
    return ast.unparse(ast.Module([ast.Expr(ast.Constant(text))], []))


def _imports(body: str) -> str:
    modules = [name for name in _MODULES if f"{name}." in body]
    others = {r"\bPath\(": "from pathlib import Path", r"\bnp\.": "import numpy as np"}
    used = [line for use, line in others.items() if re.search(use, body)]
    return "\n".join([f"import {', '.join(modules)}", *used])


def _job_function(recipe: Recipe, jobs: list[ShortJob]) -> Iterator[str]:
    def branches(builds: bool) -> Iterator[str]:
        for number, job in enumerate(jobs, 1):
            if (job.seed is not None) == builds and job.lines:
                yield f"if number == {number}:"
                yield from (f"    {line}" for line in job.lines)
                if not builds:
                    yield "    return"

    lines = [*branches(False), *recipe.build().splitlines(), "", *branches(True)]
    lines += recipe.leave().splitlines()
    if recipe.launcher == "torchrun":
        lines.append(
            "os._exit(0)  # Gloo's threads can abort a normal exit (PyTorch issue 190489)."
        )
    if re.search(r"\bseed\b", "\n".join(lines)):
        seeds = {number: job.seed or 0 for number, job in enumerate(jobs, 1)}
        is_in_order = list(seeds.values()) == list(range(len(jobs)))
        seed = "number - 1" if is_in_order else f"{seeds}[number]"
        lines.insert(0, f"seed = {seed}  # A job that restores starts from other values.")
    yield "def job(number, ranks):"
    yield from (line and f"    {line}" for line in [*recipe.imports().splitlines(), "", *lines])


def _record_function(outline: Outline, recipe: Recipe) -> Iterator[str]:
    if not (parts := recipe.brief.compared):
        return
    shown = "{key}: {row.tolist()}"
    if any("nan" in str(example) for example in outline.first.examples):
        shown += " with the bytes {row.__array__().tobytes().hex()}"
    yield f"def record(name, rows{', label' if parts[1:] else ''}):"
    yield "    with open(name, 'a', buffering=1) as file:"
    shown = ("{label} " if parts[1:] else "") + shown
    yield f"        file.writelines(f'{shown}\\n' for key, row in rows)"


def _run_function(outline: Outline, recipe: Recipe) -> Iterator[str]:
    events = (outline.events[at] for at in outline.moments)
    may_refuse = any(isinstance(each, Called) and each.may_refuse for each in events)
    fails = outline.evidence.is_failure
    may_hang = fails and (outline.first.kind == "hang" or recipe.brief.most_processes > 1)
    launcher = f"'timeout', '--foreground', '{_HANG_SECONDS}', " if may_hang else ""
    launcher += _LAUNCHERS[recipe.launcher]
    yield "def run(number, ranks):"
    yield f"    command = [{launcher}, script, number, ranks]"
    call = "subprocess.call(list(map(str, command)), stdout=sys.stderr)"
    yield f"    if {'status := ' if recipe.may_crash else ''}{call}:"
    if recipe.may_crash:
        yield f"        if -status in {_MEMORY_SIGNALS} and os.path.exists({LOADING!r}):"
        yield "            print(f'BUG: the job that restores dies of signal {-status}')"
        yield "            sys.exit(1)"
    if fails or may_refuse:
        verdict = f"BUG: the {outline.first.setting.step} fails" if fails else _NO_BUG
        yield f"        if os.path.exists({REACHED!r}):"
        yield f"            print({verdict!r})"
        yield f"            sys.exit({int(fails)})"
    yield "        sys.exit(2)"


def _main(outline: Outline, jobs: list[ShortJob]) -> Iterator[str]:
    yield "if sys.argv[1:]:  # The script starts itself, once for each job."
    yield "    sys.exit(job(*map(int, sys.argv[1:])))"
    yield "script, folder = os.path.abspath(__file__), tempfile.TemporaryDirectory()"
    yield "os.chdir(folder.name)"
    for number, job in enumerate(jobs, 1):
        yield from [*job.before, f"run({number}, ranks={job.ranks})"]
    if outline.evidence.is_failure:
        yield f"print({_NO_BUG!r})"
    elif leaked := _leaked_files(outline):
        yield f"left = [path for path in {leaked} if os.path.exists(path)]"
        yield f"print(f'BUG: a pruned checkpoint left: {{left}}' if left else {_NO_BUG!r})"
        yield "sys.exit(bool(left))"
    else:
        yield from _comparison(outline)


def _comparison(outline: Outline) -> Iterator[str]:
    expected = [file_of_state(outline, at) for (at,) in outline.evidence.expected]
    names = (*expected, file_of_state(outline, outline.moment))
    states = f"(set(open(x).read().splitlines()) for x in {names})"
    if expected[1:]:
        yield f"*allowed, actual = {states}"
        yield "expected = min(allowed, key=lambda rows: len(rows ^ actual))"
    else:
        yield f"expected, actual = {states}"
    lost, gained = "sorted(expected - actual)[:3]", "sorted(actual - expected)[:3]"
    yield f"bug = f'BUG: expected {{{lost}}}, found {{{gained}}}'"
    yield f"print({_NO_BUG!r} if actual == expected else bug)"
    yield "sys.exit(actual != expected)"
