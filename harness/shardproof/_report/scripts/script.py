"""Writes a script as a person would for a bug report: a model, the library's calls, one check.

The function `job` runs in each rank, and `reproduce` starts the jobs and asserts what must hold.
A pytest test calls that, and so does the script when it is run by itself.
"""

import ast
import re
import textwrap
from collections.abc import Iterator

from shardproof._cases.case import Case
from shardproof._cases.steps import Plant, Save
from shardproof._cases.support import options_of, save_path_of
from shardproof._core.capabilities import System
from shardproof._core.recipe import Brief, NoRecipe, Recipe
from shardproof._play.history import Called, Interrupted, Served, Started
from shardproof._report.scripts import checks
from shardproof._report.scripts.file_steps import CUT_SHORT, FileSteps
from shardproof._report.scripts.jobs import LOADING, REACHED, ScriptJob, script_jobs
from shardproof._report.scripts.outline import Outline
from shardproof._report.scripts.wrapping import WIDTH, wrapped

MOST_LINES = 120
RESTORING_PYTHON = "PYTHON_THAT_RESTORES"  # The variable from which an upgrade's script takes it.
_USAGE = (
    "Run it with pytest, or by itself. The exit status is then 1 if the bug shows, 0 if it does "
    "not, and 2 if something else fails."
)
_MODULES = ["contextlib", "importlib.util", "json", "os", "shutil", "socket", "subprocess", "sys"]
_MODULES += ["tempfile", "time", "traceback"]
_LAUNCHERS = {
    None: "{python}",
    "mpirun": "'mpirun', '--oversubscribe', '--allow-run-as-root', '-n', ranks, {python}",
    "torchrun": "{python}, '-m', 'torch.distributed.run', '--standalone', "
    "'--local-addr=127.0.0.1', '--nproc-per-node', ranks",
}
_HANG_SECONDS = 90
_MEMORY_SIGNALS = (6, 7, 11)  # SIGABRT, SIGBUS and SIGSEGV. A job that is killed shows no bug.
# On an idle machine, ranks keep step with one another, and a race between them hardly ever strikes.
_UNEVEN_PACE = [
    "os.sched_setaffinity(0, [min(os.sched_getaffinity(os.getppid()))])",
    "os.nice(19 * (os.urandom(1)[0] % 2))  # The ranks share a core, and some of them fall behind.",
]
_SERVER = """\
@contextlib.contextmanager
def server(folder):
    os.makedirs({folder}, exist_ok=True)
    with socket.create_server(('127.0.0.1', 0)) as free:
        address = free.getsockname()
    given = dict(folder=folder, port=address[1], secret=os.urandom(8).hex())
    variables = {{k: v.format(**given) for k, v in {variables}.items()}}
    command = [each.format(**given) for each in {command}]
    own = dict(variables, PATH=os.environ['PATH'], HOME=os.getcwd())
    with subprocess.Popen(command, env=own, stdout=2) as process, contextlib.ExitStack() as end:
        end.callback(process.terminate)
        while process.poll() is None and socket.socket().connect_ex(address):
            time.sleep(0.1)
        yield os.environ | variables
"""
_MAIN = """\
    os.chdir((folder := tempfile.TemporaryDirectory()).name)
    try:
        {call}()
    except Exception as error:
        is_bug = isinstance(error, AssertionError)
        print(f'BUG: {{error}}' if is_bug else traceback.format_exc())
        sys.exit(1 if is_bug else 2)
    print('The bug did not show.')
"""


def write_script(
    system: System, name: str, title: str, case: Case, outline: Outline, tries: int = 1
) -> str:
    """A race gets several `tries`. It raises NoRecipe, with the reason, if there is no script."""
    is_race = tries > 1
    recipe = _recipe(system, case, outline, is_race)
    files = FileSteps(outline, recipe, system.capabilities.storage)
    jobs = script_jobs(outline, recipe, files)
    sections = [
        _job_function(recipe, jobs, is_race),
        checks.record_function(outline, recipe, files.needs_bytes),
        CUT_SHORT.splitlines() if outline.has(Interrupted) else [],
        _server_function(outline),
        _run_function(outline, recipe, jobs),
        _reproduce_function(outline, jobs, files),
        _entry_points(name, jobs, tries),
    ]
    texts = ("\n".join(x for line in section for x in wrapped(line)) for section in sections)
    body = "\n\n".join(filter(None, texts))
    script = f"{_docstring(title)}\n{_imports(body)}\n\n{body}\n"
    if script.count("\n") > MOST_LINES:
        raise NoRecipe(f"it would have more than {MOST_LINES} lines")
    return script


def _recipe(system: System, case: Case, outline: Outline, is_race: bool) -> Recipe:
    assert system.recipe
    events, capabilities = [outline.events[at] for at in outline.moments], system.capabilities
    options = options_of(case, capabilities)
    saves = (step for step in case.steps if isinstance(step, Save))
    brief = Brief(
        model=case.model.model_dump() | {"options": options},
        compared=checks.compared_parts(outline, [x.name for x in case.model.tables if is_race]),
        methods=frozenset(each.method for each in events if isinstance(each, Called)),
        most_processes=max(each.processes for each in events if isinstance(each, Started)),
        compares_training=outline.first.kind == "diverged",
        keys={table.name: case.keys(table.name) for table in case.model.tables},
        save_paths=frozenset(save_path_of(step, case, capabilities) for step in saves),
        plants_rows=any(isinstance(step, Plant) for step in case.steps),
        tells_saves_apart=len(set(outline.evidence.expected)) > 1,
    )
    recipe = system.recipe(brief)
    unusual = {k for k, v in options.items() if v != capabilities.options[k].simplest}
    if unwritten := sorted(unusual.difference(recipe.written_options)):
        raise NoRecipe(f"the system's recipe does not write the option {unwritten[0]}")
    if brief.most_processes > 1 and not recipe.launcher:
        raise NoRecipe("the system's recipe writes jobs of one process only")
    return recipe


def _docstring(title: str) -> str:
    text = "\n\n".join(textwrap.fill(each, WIDTH - 3) for each in (title, _USAGE))
    return ast.unparse(ast.Module([ast.Expr(ast.Constant(f"{text}\n"))], []))


def _imports(body: str) -> str:
    modules = [name for name in _MODULES if re.search(rf"(?<![\w.]){name}\.", body)]
    others = {r"\bPath\(": "from pathlib import Path", r"\bnp\.": "import numpy as np"}
    used = [line for use, line in others.items() if re.search(use, body)]
    return "\n".join([f"import {', '.join(modules)}", *used])


def _job_function(recipe: Recipe, jobs: list[ScriptJob], is_race: bool) -> Iterator[str]:
    def branches(builds: bool) -> Iterator[str]:
        for number, job in enumerate(jobs, 1):
            if (job.seed is not None) == builds and job.lines:
                yield f"if number == {number}:"
                yield from (f"    {line}" for line in job.lines)
                if not builds:
                    yield "    return"

    uneven = _UNEVEN_PACE if is_race and recipe.brief.most_processes > 1 else []
    lines = [*branches(False), *recipe.build().splitlines(), *uneven, "", *branches(True)]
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


def _server_function(outline: Outline) -> Iterator[str]:
    servers = {x.server.program: x.server for x in outline.events if isinstance(x, Served)}
    if len(servers) > 1:
        raise NoRecipe("the case needs several servers")
    for server in servers.values():
        yield from _SERVER.format(
            folder=f"Path(folder, {server.bucket!r})" if server.bucket else "folder",
            variables=dict(server.variables),
            command=[server.program, *server.arguments],
        ).splitlines()


def _run_function(outline: Outline, recipe: Recipe, jobs: list[ScriptJob]) -> Iterator[str]:
    fails, is_upgrade = outline.evidence.is_failure, any(job.is_upgraded for job in jobs)
    may_hang = fails and (outline.first.kind == "hang" or recipe.brief.most_processes > 1)
    launcher = f"'timeout', '--foreground', '{_HANG_SECONDS}', " if may_hang else ""
    python = "python" if is_upgrade else "sys.executable"
    launcher += _LAUNCHERS[recipe.launcher].format(python=python)
    environment = ", env" if outline.has(Served) else ""
    yield f"def run(number, ranks{environment}{', python=sys.executable' if is_upgrade else ''}):"
    yield f"    command = list(map(str, [{launcher}, __file__, number, ranks]))"
    arguments = f"command, stdout=2{environment and ', env=env'}"
    has_endings = any(job.ending for job in jobs)
    if not (recipe.may_crash or has_endings):
        yield f"    subprocess.run({arguments}, check=True)"
        return
    yield f"    result = subprocess.run({arguments})"
    if recipe.may_crash:
        yield f"    if -result.returncode in {_MEMORY_SIGNALS} and os.path.exists({LOADING!r}):"
        yield "        raise AssertionError(f'the restore dies of signal {-result.returncode}')"
    if has_endings:
        yield f"    if not os.path.exists(f'{REACHED}'):"
        yield "        result.check_returncode()"
        yield "    return result.returncode == 0"
    else:
        yield "    result.check_returncode()"


def _reproduce_function(outline: Outline, jobs: list[ScriptJob], files: FileSteps) -> Iterator[str]:
    yield "def reproduce():"
    indent = "    "
    for number, job in enumerate(jobs, 1):
        if job.server_folder:
            yield f"    with server({job.server_folder!r}) as env:"
            indent = "        "
        arguments = f"{number}, ranks={job.ranks}{', env=env' if outline.has(Served) else ''}"
        arguments += f", python=os.environ[{RESTORING_PYTHON!r}]" if job.is_upgraded else ""
        forms = {
            None: "{}",
            "fails": f"assert {{}}, 'the {outline.first.setting.step} fails'",
            "may-refuse": "if not {}:\n    return  # To refuse these files is no bug.",
            "refused": f"restores_{number} = {{}}",
        }
        call = forms[job.ending].format(f"run({arguments})")
        yield from (indent + line for line in [*job.before, *call.splitlines()])
    if refused := [f"restores_{at}" for at, x in enumerate(jobs, 1) if x.ending == "refused"]:
        yield f"    assert {' or '.join(refused)}, 'neither checkpoint can be restored'"
    yield from (f"    {line}" for line in checks.last_check(outline, files))


def _entry_points(name: str, jobs: list[ScriptJob], tries: int) -> Iterator[str]:
    call = "reproduce"
    if tries > 1:
        call = "reproduce_race"
        yield "def reproduce_race():"
        yield f"    for _ in range({tries}):  # It shows only now and then."
        yield "        os.chdir(tempfile.mkdtemp(dir='.'))"
        yield "        reproduce()"
        yield ""
    yield f"def test_{re.sub(r'[^a-z0-9]', '_', name)}(tmp_path, monkeypatch):"
    yield "    monkeypatch.chdir(tmp_path)"
    yield f"    {call}()"
    yield ""
    yield "if __name__ == '__main__':"
    yield "    if sys.argv[2:]:  # The script starts itself, once for each job."
    yield "        sys.exit(job(*map(int, sys.argv[1:])))"
    if any(job.is_upgraded for job in jobs):
        yield "    if sys.argv[1:]:"
        python = "os.path.abspath(shutil.which(sys.argv[1]))"
        yield f"        os.environ[{RESTORING_PYTHON!r}] = {python}"
    yield from _MAIN.format(call=call).splitlines()
