import signal

import pytest

from support import assert_refused, wait_until

SCALE = ["run", "--suite", "scale", "--rows", 10_000, "--shrink-budget", 0]


def test_at_scale_every_row_is_compared_and_few_are_kept(toy):
    result = toy.run(*SCALE)
    compared = result.report["coverage"]["compared"]
    assert (result.status, result.report["cases"]) == (0, 1), result
    assert compared["rows and slot rows in files"] == 30_000
    assert 0 < compared["rows"] < 2500


def test_one_flipped_bit_is_traced_to_its_key(toy):
    note = toy.folder / "key"
    (finding,) = toy.run(*SCALE, TOY_FAULT="flips-one-bit", TOY_NOTE=str(note)).findings()
    (difference,) = finding["differences"]
    (example,) = difference["examples"]
    assert (difference["part"], difference["count"]) == (["slot", "user", "v"], 1)
    assert (example["key"], example["first_column"]) == (int(note.read_text()), 5)


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        ("everyone-owns", 1, "held more than once"),
        ("looks-up-elsewhere", 1, "looked up as something else"),
        ("hides-slots", 2, "should each have 3,000 rows"),
    ],
)
def test_what_else_the_scale_suite_notices(toy, fault, status, words):
    result = toy.run(*SCALE, "--rows", 3000, TOY_FAULT=fault)
    assert (result.status, words in result.stdout) == (status, True), result


def test_a_table_of_fixed_size_cannot_be_filled(shell):
    assert_refused(shell.run(*SCALE, "--system", "tf-ps"), "cannot make a table that grows")


@pytest.mark.processes
@pytest.mark.long
@pytest.mark.extended
def test_more_jobs_reach_the_same_verdicts(toy):
    flags = ["--seed", 1, "--examples", 6, "--max-ranks", 2, "--suite", "round-trip"]
    alone, together = (
        toy.run("run", *flags, "--jobs", jobs, TOY_FAULT="loses-item").report for jobs in (1, 3)
    )
    assert alone["verdict"] == "broken"
    for name in ("verdict", "cases", "coverage", "held", "rank_pairs", "undecided"):
        assert together[name] == alone[name]
    assert [(x["id"], x["seen"]) for x in together["findings"]] == [
        (x["id"], x["seen"]) for x in alone["findings"]
    ]


@pytest.mark.processes
def test_an_interrupted_run_ends_the_jobs_of_every_thread(toy):
    note = toy.folder / "note"
    process = toy.start(
        "run", "--jobs", 3, "--hang-limit", 3000, TOY_FAULT="waits", TOY_NOTE=str(note)
    )
    wait_until(note.exists, "a rank waits")
    process.send_signal(signal.SIGINT)
    result = toy.finish(process)
    assert (result.status, "Traceback" in result.stderr) == (2, False), result
