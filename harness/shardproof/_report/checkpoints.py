"""The results of `inspect`, `diff`, `fingerprint` and `verify` in words."""

from collections.abc import Iterator
from typing import Any

from shardproof._core.words import plural
from shardproof._state.state import Part

Result = dict[str, Any]  # What --json prints.

_SHOWN_SHARDS = 16
_MOST_EQUAL_LISTED = 20
_MOST_IN_DETAIL = 20
_MOST_PARTS_LISTED = 200


def inspection_lines(result: Result) -> Iterator[str]:
    yield f"Read {result['checkpoint']}"
    for table in result["tables"]:
        part = Part.of_table(table["table"], table["slot"])
        sizes = [f"{shard['rows']:,}" for shard in table["shards"]]
        shown = " + ".join(sizes[:_SHOWN_SHARDS] + (["..."] if len(sizes) > _SHOWN_SHARDS else []))
        yield (
            f"  {part}: {plural(table['rows'], 'row')} in {plural(len(sizes), 'shard')} "
            f"({shown}), dim {table['dim'] or 'unknown'}"
        )
    for each in result["weights"]:
        yield f"  weight {each['name']!r}: {each['dtype']} {each['shape']} in {each['file']}"
    if more := result["counts"]["weights"] - len(result["weights"]):
        yield f"  and {plural(more, 'more weight')}"
    if values := result["counts"]["values"]:
        examples = ", ".join(map(repr, result["values"][:3]))
        yield f"  {plural(values, 'plain value')}" + (f", such as {examples}" if examples else "")
    yield from notes_of(result, of_bytes="Not read: ")
    count = len(result["problems"])
    yield {
        "problems": f"{count} {'PROBLEMS' if count > 1 else 'PROBLEM'}",
        "no-problems": "NO PROBLEM in what was read",
        "incomplete": f"UNDECIDED: {result['doubt']}",
    }[result["verdict"]]


def diff_lines(result: Result) -> Iterator[str]:
    yield f"First: {result['first']['checkpoint']}"
    yield f"Second: {result['second']['checkpoint']}"
    yield from _comparison_lines(result["compared"], "the first", "the second")
    if count := (unlisted := result["unlisted"])["equal"]:
        yield f"  {count:,} weights and values are equal"
    if count := unlisted["different"]:
        more = (
            f" and {count - len(unlisted['names']):,} others"
            if count > len(unlisted["names"])
            else ""
        )
        yield f"  {count:,} more DIFFER: {', '.join(map(repr, unlisted['names']))}{more}"
    shared = {name: set(notes) for name, notes in result["first"].items() if name != "problems"}
    yield from notes_of(result["first"], "the first: ")
    yield from notes_of(result["second"], "the second: ", shared)
    yield from (f"Hint: {each}" for each in result["advice"])
    what = "TABLES" if any(each["role"] == "table" for each in result["compared"]) else "WEIGHTS"
    if what == "TABLES" and any(_is_dense(x) and not x["plain"] for x in result["compared"]):
        what = "WEIGHTS AND TABLES"
    differing = [each for each in result["compared"] if each["differs"]]
    is_elsewhere = all(x["plain"] or x["raw"] for x in differing) and not unlisted["different"]
    yield {
        "equal": f"{what} EQUAL. That says nothing of what was not read.",
        "problems": f"PROBLEMS, though the {what.lower()} that could be read are equal",
        "different": "CHECKPOINTS DIFFER" if is_elsewhere else f"{what} DIFFER",
        "incomplete": "UNDECIDED: no difference was found, but some state was skipped",
    }[result["verdict"]]


def verification_lines(result: Result) -> Iterator[str]:
    yield f"Restored {result['checkpoint']}, into {result['ranks']} ranks"
    yield from _comparison_lines(result["compared"], "the files", "the job")
    yield from notes_of(result)
    yield {
        "equal": "RESTORED EXACTLY: weights, rows, slots, owners and lookups agree with the files",
        "different": "RESTORED WRONGLY",
        "incomplete": "UNDECIDED: no difference was found, but some state was skipped",
    }[result["verdict"]]


def fingerprint_lines(result: Result) -> Iterator[str]:
    yield f"Read {result['checkpoint']}"
    differing = [each for each in result["compared"] if each["differs"]]
    for each in differing[:_MOST_PARTS_LISTED]:
        label, saved_as = each["part"], each["saved_as"]
        if each["found"] is None:
            yield f"  {label}: MISSING: it should be {each['expected']}"
        elif each["expected"] is None:
            yield f"  {label}: EXTRA: the fingerprint does not have it"
        else:
            is_named = " of table " in label or label.endswith(f" {saved_as}")
            subject = label if is_named else f"{label}, saved as {saved_as!r}"
            yield f"  {subject}: DIFFERS: it is {each['found']}, but should be {each['expected']}"
    yield from notes_of(result)
    parts = plural(len(result["compared"]), "part")
    yield {
        "equal": f"FINGERPRINT MATCHES: {parts} compared",
        "problems": f"PROBLEMS, though the fingerprint matches in {parts}",
        "different": f"FINGERPRINT DIFFERS in {len(differing):,} of {parts}",
        "incomplete": "UNDECIDED: no difference was found, but some state was skipped",
    }[result["verdict"]]


def notes_of(
    result: Result,
    whose: str = "",
    said: dict[str, set[str]] | None = None,
    of_bytes: str = "Taken as bytes: ",
) -> Iterator[str]:
    for name, label in [
        ("assumed", "Assumed: "),
        ("not_read", "Not read: "),
        ("as_bytes", of_bytes),
        ("left_out", "Left out as "),
        ("skipped", "SKIPPED: "),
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
    equal = [x for x in compared if not x["differs"] and _is_dense(x)]
    if len(equal) > _MOST_EQUAL_LISTED:
        yield f"  {len(equal):,} weights and values are equal"
        compared = [x for x in compared if x["differs"] or not _is_dense(x)]
    detailed = 0
    for each in compared:
        part = Part(each["role"], each["name"], each["slot"])
        if each.get("raw"):
            yield f"  file {each['name']!r}: {with_sides(_bytes_in_words(each), first, second)}"
            continue
        if each["plain"] and not each["differs"]:
            yield f"  {part}: equal"
            continue
        if each["mismatch"]:
            yield f"  {part}: DIFFERS: {with_sides(each['mismatch'], first, second)}"
            continue
        alarm = "DIFFERS: " if each["differs"] else ""
        yield f"  {part}: {alarm}{plural(each['equal'], 'row')} equal"
        for name, words in kinds.items():
            if count := each[name]["count"]:
                yield f"    {count:,} {words}, such as {', '.join(map(repr, each[name]['keys']))}"
        if each["changed_values"]:
            yield f"    {with_sides(describe_change(each), first, second)}"
        detailed += each["differs"]
        for example in each["examples"] if detailed <= _MOST_IN_DETAIL else ():
            yield f"    key {example['key']!r}, from column {example['first_column']}:"
            for name, side in [(first, example["first"]), (second, example["second"])]:
                numbers, bits = ", ".join(side["numbers"]), " ".join(side["bits"])
                yield f"      {name}: [{numbers}] (bits {bits})"


def _bytes_in_words(compared: Result) -> str:
    if changed := compared["changed"]["keys"]:
        count = plural(compared["changed"]["count"], "byte")
        return f"DIFFERS in {count}, from byte {changed[0]:,} on"
    return f"DIFFERS: {compared['mismatch']}" if compared["differs"] else "equal"


def _is_dense(compared: Result) -> bool:
    return not Part(compared["role"], compared["name"]).is_sharded


def describe_change(compared: Result) -> str:
    count, largest = compared["changed_values"], compared["largest_change"]
    amount = f"{plural(count, 'value')} changed"
    amount += "" if largest is None else f", by {'up to ' if count > 1 else ''}{largest:.3g}"
    patterns = [each for each in compared["patterns"] if each != "one value differs"]
    sample = compared["sampled_rows"]
    return (f"in the first {sample} of them, " if sample else "") + "; ".join([amount, *patterns])


def with_sides(text: str, first: str, second: str) -> str:
    return text.replace("the first", first).replace("the second", second)
