"""Writes a long script's `reproduce`: the calls that led to a difference, and its check."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from textwrap import indent
from typing import Any

from shardproof._check.difference import Difference
from shardproof._play.history import Began, Called, Harmed, Interrupted, Served, Started
from shardproof._report.scripts.file_steps import FileSteps
from shardproof._report.scripts.leak_steps import LeakSteps
from shardproof._report.scripts.outline import READS, Outline
from shardproof._state.state import Part


class ScriptPlan:
    def __init__(self, outline: Outline) -> None:
        self._outline = outline
        self._files, self._leaks = FileSteps(outline), LeakSteps(outline)
        self._evidence, self._moment = outline.evidence, outline.moment
        self._states, self._refusals = outline.states, outline.refusals
        self._failed = outline.evidence.is_failure

    def lines(self) -> list[str]:
        lines = ["refusals = []"] if self._refusals else []
        lines += [line for at in self._outline.moments for line in self._event(at)]
        return lines + list(self._last_check())

    def _event(self, at: int) -> Iterator[str]:
        match event := self._outline.events[at]:
            case Began():
                yield "new_folder()"
            case Served(server=server):
                command = [server.program, *server.arguments]
                folder = (server.bucket or ".") if event.empty else None
                yield f"start_server({command}, {dict(server.variables)}, new_data={folder!r})"
            case Started():
                yield ""
                interpreter = ", sys.argv[1]" if event.upgraded else ""
                yield f"job = ScriptJob({event.processes}{interpreter})"
            case Called():
                yield from self._call(at, event)
            case Interrupted():
                yield from self._interruption(at, event)
            case Harmed() if at == self._outline.damage:
                yield "end_jobs()"
        yield from self._files.lines(at)
        yield from self._leaks.lines(at)

    def _call(self, at: int, call: Called) -> Iterator[str]:
        source = _source_of(call)
        if call.latest_in is not None:
            others = {k: v for k, v in call.arguments[0].items() if k != "checkpoint"}
            latest = f"checkpoint=job.find_latest({call.latest_in!r})"
            source = f"job.{call.method}({latest}, {_keywords(others)})"
        if call.may_refuse:
            refused = "refusals.append(error)" if self._refusals else "return  # That is no bug."
            yield from ["try:", f"    {source}", "except Raised as error:", f"    {refused}"]
        elif at == self._moment and self._failed:
            yield from ["with must_work():", f"    {source}"]
        elif at in self._states:
            yield f"{self._state(at)} = job.state()"
        elif at != self._moment or call.method not in READS:
            yield source
        elif call.method == "export":
            yield "actual = job.state()"
        elif call.method == "read_index":
            yield f"expect_index({source}[0])"
        else:
            arguments = {**call.arguments[0], "dtype": self._evidence.dtype}
            yield f"expect_lookup(job, {_keywords(arguments)})"

    def _interruption(self, at: int, event: Interrupted) -> Iterator[str]:
        turns = [
            (rank, "full" if is_full else "free", len(list(run)))
            for (rank, is_full), run in groupby(event.turns)
        ]
        yield "# In each turn, one rank does so many file operations, on a full or a free disk."
        yield f"job.start_save(turns={turns}, {_keywords(event.arguments)})"
        if at == self._moment:
            full = next((rank for rank, is_full in event.turns if is_full), None)
            yield f"with {'must_work()' if full is None else 'suppress(Raised)'}:"
            yield f"    job.finish_save(full_rank={full})"
        elif event.acknowledged:
            yield from ["if not job.chief_has_returned():", "    return  # Nothing was promised."]
        yield "end_jobs()  # With SIGKILL."

    def _last_check(self) -> Iterator[str]:
        first, event = self._outline.first, self._outline.events[self._moment]
        states = (", ".join(map(self._state, each)) for each in self._evidence.expected)
        one_of = ", ".join(f"either({each})" if "," in each else each for each in states)
        if self._refusals:
            yield "expect(len(refusals) < 2, '\\n'.join(map(str, refusals)))"
        elif self._evidence.rows and first.part:
            rows = {key: row.hex() for key, row in self._evidence.rows}
            yield f"expect_rows(actual, {first.part.name!r}, {rows!r})"
        elif first.kind == "leaked-files":
            yield self._leaks.check()
        elif self._failed and one_of:
            yield "# What crashes one process may give another the wrong rows."
            yield f"expect_state(job.state(), [{one_of}])"
        elif one_of and isinstance(event, Called) and event.method == "export":
            parts = [each.part for each in self._outline.differences if each.part]
            # A mixture of two saves shows only beside the parts that are right.
            shown = dict.fromkeys([*parts, *self._evidence.beside])
            yield f"expect_state(actual, [{one_of}], parts={list(map(_name_of, shown))!r})"
            yield from dict.fromkeys(filter(None, map(_check_of_place, self._outline.differences)))

    def _state(self, at: int) -> str:
        return f"state_{self._states.index(at) + 1}"


def function_source(lines: list[str]) -> str:
    return "def reproduce():\n" + indent("\n".join(lines), "    ")


def _check_of_place(difference: Difference) -> str | None:
    part, setting = difference.part, difference.setting
    if part and part.slot and difference.evidence.is_misplaced:
        return f"expect_with_its_table(actual, {part.name!r}, {part.slot!r})"
    if part and not part.is_sharded and difference.evidence.is_misplaced:
        ranks = setting.restored_ranks or setting.saved_ranks
        return f"expect_on_every_rank(actual, {part.name!r}, {ranks})"
    return None


def _name_of(part: Part) -> object:
    return (part.name, part.slot) if part.is_sharded else part.name


def _source_of(call: Called) -> str:
    first = call.arguments[0]
    if all(each == first for each in call.arguments):
        return f"job.{call.method}({_keywords(first)})"
    return f"job.each({call.method!r}, {list(call.arguments)!r})"


def _keywords(arguments: Mapping[str, Any]) -> str:
    def literal(name: str, value: object) -> str:
        if isinstance(value, bytes):
            return f"bytes.fromhex({value.hex()!r})"
        return "MODEL" if name == "model" else repr(value)

    return ", ".join(f"{name}={literal(name, value)}" for name, value in arguments.items())
