"""The results of `inspect`, `diff` and `verify` in words."""

from collections.abc import Iterator
from typing import Any

from shardproof._state.snapshot import Part

Result = dict[str, Any]  # What --json prints.

_SHOWN_SHARDS = 16


def inspection_lines(result: Result) -> Iterator[str]:
    yield f"Read {result['checkpoint']}"
    for table in result["tables"]:
        part = Part("slot" if table["slot"] else "table", table["table"], table["slot"])
        sizes = [f"{shard['rows']:,}" for shard in table["shards"]]
        shown = " + ".join(sizes[:_SHOWN_SHARDS] + ["..."] * (len(sizes) > _SHOWN_SHARDS))
        yield (
            f"  {part}: {table['rows']:,} rows in {len(sizes)} shards ({shown}), "
            f"dim {table['dim'] or 'unknown'}"
        )
    for each in result["weights"]:
        yield f"  weight {each['name']!r}: {each['dtype']} {each['shape']} in {each['file']}"
    yield from _notes(result)
    count = len(result["problems"])
    yield f"{count} PROBLEM{'S' * (count > 1)}" if count else "NO PROBLEM in what was read"


def diff_lines(result: Result) -> Iterator[str]:
    yield f"First: {result['first']['checkpoint']}"
    yield f"Second: {result['second']['checkpoint']}"
    yield from _comparison_lines(result["compared"], "the first", "the second")
    shared = {name: set(notes) for name, notes in result["first"].items() if name != "problems"}
    yield from _notes(result["first"], "the first: ")
    yield from _notes(result["second"], "the second: ", shared)
    what = "WEIGHTS" if any(each["role"] == "weight" for each in result["compared"]) else "TABLES"
    yield {
        "equal": f"{what} EQUAL. That says nothing of what was not read.",
        "problems": f"PROBLEMS, though the {what.lower()} that could be read are equal",
        "different": f"{what} DIFFER",
    }[result["verdict"]]


def verification_lines(result: Result) -> Iterator[str]:
    yield f"Restored {result['checkpoint']}, into {result['ranks']} ranks"
    yield from _comparison_lines(result["compared"], "the files", "the job")
    yield from _notes(result)
    yield {
        "equal": "RESTORED EXACTLY: rows, slots, owners and lookups agree with the files",
        "different": "RESTORED WRONGLY",
    }[result["verdict"]]


def _notes(
    result: Result, whose: str = "", said: dict[str, set[str]] | None = None
) -> Iterator[str]:
    for name, label in [
        ("assumed", "Assumed: "),
        ("not_read", "Not read: "),
        ("warnings", f"WARNING: {whose}"),
        ("problems", f"PROBLEM: {whose}"),
    ]:
        repeats = (said or {}).get(name, ()) if name != "warnings" else ()
        yield from (label + note for note in result[name] if note not in repeats)


def _comparison_lines(compared: list[Result], first: str, second: str) -> Iterator[str]:
    kinds = {
        "changed": "changed",
        "only_first": f"only in {first}",
        "only_second": f"only in {second}",
        "duplicates": "held more than once",
    }
    for each in compared:
        part = Part(each["role"], each["name"], each["slot"])
        if each["mismatch"]:
            mismatch = each["mismatch"].replace("the first", first).replace("the second", second)
            yield f"  {part}: DIFFERS: {mismatch}"
            continue
        yield f"  {part}: {'DIFFERS: ' * each['differs']}{each['equal']:,} rows equal"
        for name, words in kinds.items():
            if count := each[name]["count"]:
                yield f"    {count:,} {words}, such as {', '.join(map(repr, each[name]['keys']))}"
        for example in each["examples"]:
            yield f"    key {example['key']!r}, from column {example['first_column']}:"
            for name, side in [(first, example["first"]), (second, example["second"])]:
                numbers, bits = ", ".join(side["numbers"]), " ".join(side["bits"])
                yield f"      {name}: [{numbers}] (bits {bits})"
