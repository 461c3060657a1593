"""A run says how much of the library's save and restore code it has run, and steers by that."""

import sys
from types import SimpleNamespace

import pytest

from checkouts import write
from shardproof._core.checkpoint_code import CheckpointCode
from shardproof._play.history import Failed, PlayHistory
from shardproof._rank import tracing
from shardproof._search.library_code import CodeSpot, LibraryCode
from shardproof._search.steering import Steering
from support import TOY_FOLDER, make_case

LIBRARY = """\
WIDE = 4
def save(dim, slots):
    if (dim >
            WIDE):
        split = True
        if slots:
            split = False
    return dim
def unrelated():
    return 1
"""
NARROW = {("lib/a.py", *arc) for arc in [(-2, 3), (3, 4), (4, 3), (3, 8), (8, -2)]}
WIDE = {("lib/a.py", *arc) for arc in [(-2, 3), (3, 4), (4, 3), (3, 5), (5, 6), (6, 8), (8, -2)]}


def library(folder, base=None, **reasons):
    write(folder, {"new/lib/a.py": LIBRARY} | ({"old/lib/a.py": base} if base else {}))
    code = CheckpointCode(("lib/*.py:save",), **reasons)
    packages = {"lib": folder / "old" / "lib"} if base is not None else None
    return LibraryCode(code, {"lib/a.py": folder / "new/lib/a.py"}, packages)


def test_only_the_bodies_of_the_named_functions_count(tmp_path):
    code = library(tmp_path)
    assert {x.line for x in code.named if x.to is None} == {3, 5, 6, 7, 8}
    assert {x[1:] for x in code.named - code.reached(NARROW) if x.to} == {(3, 5), (6, 7), (6, 8)}
    assert code.text_of(CodeSpot("lib/a.py", 3, 8)) == "if (dim > WIDE): => return dim"


@pytest.mark.parametrize(
    ("base", "changed"),
    [
        (LIBRARY, set()),
        (LIBRARY.replace("\n", "\r\n"), set()),
        (LIBRARY.replace("WIDE):", "2):"), {3}),
        (LIBRARY.replace("return 1", "return 2"), {10}),
        (LIBRARY.replace("        if slots", "        flush()\n        if slots"), {5, 6}),
        ("", {3, 5, 6, 7, 8, 10}),  # The base lacks the module.
    ],
)
def test_a_change_is_put_down_to_its_statements(tmp_path, base, changed):
    assert {spot.line for spot in library(tmp_path, base).changed} == changed


def steered(code, failures=()):
    """Adam runs the wide path, and the others do not. Returns how much Adam is then preferred."""
    steering = Steering(code)
    for optimizer in ["sgd", "adam", "nadam", *["sgd"] * 20]:
        case = make_case(optimizer=optimizer)
        history = PlayHistory([*failures], WIDE if optimizer == "adam" else NARROW)
        steering.note_planned(case)
        cluster = SimpleNamespace(history=history)
        steering.note_ended(case, SimpleNamespace(cluster=cluster, is_decided=True))
    adam, nadam = (steering.weight_of(make_case(optimizer=x)) for x in ("adam", "nadam"))
    return adam / nadam


def test_the_search_prefers_the_choice_that_leads_to_an_open_branch_or_a_change(tmp_path):
    for_a_branch = steered(library(tmp_path))
    assert steered(library(tmp_path, LIBRARY.replace("= False", "= None"))) > for_a_branch > 1
    assert steered(library(tmp_path, cannot_run={"a GPU": [("save", "^if slots")]})) == 1
    assert steered(library(tmp_path), [Failed("crash", None)]) == 1


def test_a_rank_whose_python_cannot_run_coverage_says_so(tmp_path, monkeypatch):
    write(tmp_path, {"coverage.py": "raise SyntaxError('too new')"})
    request = tracing.request(["support.py"], every_call=False)
    origin = sys.modules["coverage"].__file__
    monkeypatch.setenv(tracing.VARIABLE, request.replace(origin, str(tmp_path / "coverage.py")))
    monkeypatch.delitem(sys.modules, "coverage")
    tracer = tracing.Tracer()
    with tracer.during("save", {}):
        assert "coverage" not in sys.modules
    assert (tracer.problem.endswith("too new"), tracer.arcs()) == (True, {})


@pytest.mark.processes
@pytest.mark.parametrize(("ranks", "taken"), [(1, 3), (2, 5)])
def test_the_report_counts_the_branches_of_every_rank(toy, ranks, taken):
    toy.system = "measured"
    result = toy.run("run", "--suite=chain", "--budget=0", "--max-ranks", ranks, "--verbose")
    code = result.report["library_code"]
    assert (result.status, code["branches"], code["reached_branches"]) == (0, 8, taken), result
    assert code["unreached_functions"] == ["toy_adapter.py:Adapter.remove"]
    for output in (
        result.stdout,
        *((result.out / x).read_text() for x in ("report.html", "summary.md")),
    ):
        assert f"took {taken} of the 7 branches" in output
    assert "2 not drawn: only a history removes rows" in result.stdout


@pytest.mark.processes
def test_a_run_against_a_base_names_the_changed_lines_that_no_case_reached(toy):
    source = (TOY_FOLDER / "toy_adapter.py").read_text()
    source = source.replace(".pop(key, None)", ".pop(key, 0)").replace("+= 1\n", "+= 2 - 1\n", 1)
    write(toy.folder / "change", {"toy_adapter.py": source})
    result = toy.replay(make_case([1, 1]), "--against", sys.executable, "--overlay", "change")
    assert (result.status, "ran 1 of 2 changed statements" in result.stdout) == (0, True), result
    (unreached,) = result.report["library_code"]["changed"]["unreached"]
    assert unreached.endswith(".pop(key, 0)")
    assert f"No case reached {unreached}" in result.stdout
