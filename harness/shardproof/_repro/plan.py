"""Writes the body of a script's `reproduce`: the calls that led to a difference, and its check."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from textwrap import indent
from typing import Any

from shardproof._cases.steps import Move
from shardproof._repro.journal import (
    Began,
    Called,
    Damaged,
    Interrupted,
    Journal,
    Listed,
    Rewrite,
    Served,
    Started,
)
from shardproof._state.difference import Difference
from shardproof._state.snapshot import Part

_READS = ("export", "lookup", "read_index", "next_checkpoint", "leave")


class Plan:
    def __init__(self, journal: Journal, differences: list[Difference]) -> None:
        self._journal = journal
        self._first = differences[0]
        self._evidence = self._first.evidence
        self._moment = self._evidence.moment
        self._differences = [x for x in differences if x.evidence.moment == self._moment]
        self._states = sorted({at for state in self._evidence.expected for at in state})
        self._failed = self._evidence.is_failure
        self._refusals = self._needed_refusals()
        self._damage = max(self._moments_of(Damaged, range(self._moment)), default=None)

    def lines(self) -> list[str]:
        kept = [at for job in self._jobs() for at in self._needed(job)]
        lines = ["refusals = []"] * bool(self._refusals)
        lines += [line for at in kept for line in self._event(at)]
        return lines + list(self._last_check())

    def _moments_of(self, kind: type, among: Sequence[int]) -> list[int]:
        return [at for at in among if isinstance(self._journal[at], kind)]

    def _needed_refusals(self) -> list[int]:
        """A checkpoint that was due to be pruned is missed only if its successor is refused too."""
        refused = {
            at: x for at, x in enumerate(self._journal) if isinstance(x, Called) and x.refused
        }
        if self._moment not in refused:
            return []
        successors = [at for at, call in refused.items() if not call.displaced]
        return [self._moment, min(successors, key=lambda at: abs(at - self._moment))]

    def _jobs(self) -> Iterator[range]:
        """Each with what followed it on disk, up to the last moment that matters."""
        end = max([self._moment, *self._states, *self._refusals]) + 1
        starts = [0, *self._moments_of(Started, range(end)), end]
        return map(range, starts, starts[1:])

    def _needed(self, job: range) -> Iterator[int]:
        """A job that only restores and is not looked at is left out, as are idle reads."""
        watched = {self._moment, *self._states, *self._refusals}.intersection(job)
        calls = {at: x for at in job if isinstance(x := self._journal[at], Called)}
        matters = watched or self._saves(job)
        last_act = max((at for at, x in calls.items() if x.method not in _READS), default=-1)
        for at in job:
            method = calls[at].method if at in calls else None
            # A lookup may change what comes after it.
            acts = (
                method not in _READS or method == "leave" or (method == "lookup" and at < last_act)
            )
            is_of_job = isinstance(self._journal[at], Started | Called)
            if at in watched or not is_of_job or (matters and acts):
                yield at

    def _saves(self, job: range) -> bool:
        events = (self._journal[at] for at in job)
        return any(
            isinstance(x, Interrupted) or (isinstance(x, Called) and x.method.startswith("save"))
            for x in events
        )

    def _event(self, at: int) -> Iterator[str]:
        match event := self._journal[at]:
            case Began():
                yield "new_folder()"
                if event.spelling == "link":
                    yield from ["os.mkdir('target')", "os.symlink('target', 'link')"]
            case Served(server=server):
                command = [server.program, *server.arguments]
                folder = (server.bucket or ".") if event.empty else None
                yield f"start_server({command}, {dict(server.variables)}, new_data={folder!r})"
            case Started():
                yield ""
                yield f"job = Job({event.processes}{', sys.argv[1]' * event.upgraded})"
            case Called():
                yield from self._call(at, event)
            case Interrupted():
                yield from self._interruption(at, event)
            case Move():
                yield f"Path({self._path(event.to)!r}).parent.mkdir(parents=True, exist_ok=True)"
                do = "shutil.copytree" if event.do == "copy" else "os.rename"
                yield f"{do}({self._path(event.folder)!r}, {self._path(event.to)!r})"
            case Listed():
                yield from self._older_files(at, event)
            case Damaged() if at == self._damage:
                yield "end_jobs()"
                yield from self._rewrites(event.rewrites)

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
        elif at != self._moment or call.method not in _READS:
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

    def _older_files(self, at: int, event: Listed) -> Iterator[str]:
        damage = self._journal[self._damage or 0]
        saves = self._moments_of(Listed, range(self._damage or 0))
        saves = [each for each in saves if getattr(self._journal[each], "written", None)]
        if isinstance(damage, Damaged) and saves[-2:-1] == [at]:
            for older in (each.older for each in damage.rewrites if each.older is not None):
                yield f"older = Path({self._path(event.written[older])!r}).read_bytes()"

    def _rewrites(self, rewrites: list[Rewrite]) -> Iterator[str]:
        writes = []
        for number, each in enumerate(rewrites, 1):
            path, content = f"Path({self._path(each.path)!r})", "older"
            if each.source:
                content = f"content_{number}"
                yield f"{content} = Path({self._path(each.source)!r}).read_bytes()"
            content += "" if each.size is None else f"[:{each.size}]"
            content = content if each.bit is None else f"flipped({content}, bit={each.bit})"
            is_removed = each.source is None and each.older is None
            writes.append(f"{path}.unlink()" if is_removed else f"{path}.write_bytes({content})")
        yield from writes

    def _last_check(self) -> Iterator[str]:
        first, event = self._first, self._journal[self._moment]
        states = (", ".join(map(self._state, each)) for each in self._evidence.expected)
        one_of = ", ".join(f"either({each})" if "," in each else each for each in states)
        if self._refusals:
            yield "expect(len(refusals) < 2, '\\n'.join(map(str, refusals)))"
        elif self._evidence.rows and first.part:
            rows = {key: row.hex() for key, row in self._evidence.rows}
            yield f"expect_rows(actual, {first.part.name!r}, {rows!r})"
        elif first.kind == "leaked-files":
            yield f"expect_gone({[self._path(each) for each in str(first.log).splitlines()]})"
        elif self._failed and one_of:
            yield "# What crashes one process may give another the wrong rows."
            yield f"expect_state(job.state(), [{one_of}])"
        elif one_of and isinstance(event, Called) and event.method == "export":
            parts = [each.part for each in self._differences if each.part]
            # A mixture of two saves shows only beside the parts that are right.
            shown = dict.fromkeys([*parts, *self._evidence.beside])
            yield f"expect_state(actual, [{one_of}], parts={list(map(_name_of, shown))!r})"
            yield from dict.fromkeys(filter(None, map(_check_of_place, self._differences)))

    def _state(self, at: int) -> str:
        return f"state_{self._states.index(at) + 1}"

    def _path(self, path: object) -> str:
        began = self._journal[0]
        return (
            f"target/{path}" if isinstance(began, Began) and began.spelling == "link" else str(path)
        )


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
