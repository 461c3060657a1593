"""Declares the general rules that a symptom can name, so that each harm is described once.

Most rules say where the bytes of the wrong rows came from: from no file, from the live job, from
another save, or from a file that the case damaged. A rule excuses nothing by itself. An entry names
it, says on which occasions its library does that harm, and may narrow it with more conditions.

A rule is written as a symptom is. Users' entries may name it, so its meaning must never change.
"""

from typing import Any

_ROWS = ["table", "slot"]
# Rows from the wrong save show as any of these, by what training did in between.
WRONG_ROWS = ["missing-rows", "extra-rows", "changed-bits"]
_AT_MOST_ONE = {"max": 1}

RULES: dict[str, dict[str, Any]] = {
    # Rows that came from no file.
    "lost-part": {"kind": "missing-rows", "step": "restore", "part": _ROWS, "rows": "all"},
    "lost-shards": {"kind": "missing-rows", "step": "restore", "part": _ROWS, "whole_shards": True},
    # If an interrupted save did write the rows, it is the restore that lost them.
    "unwritten-shards": {"rule": "lost-shards", "was_written": False},
    # This is how a lost part or lost shards look in a job that had rows of its own.
    "left-as-it-was": {
        "kind": ["missing-rows", "changed-bits"],
        "step": "restore",
        "part": _ROWS,
        "live": True,
        "stale": True,
        "whole_shards": True,
        "holds": ["nothing", "previous-value"],
    },
    # The restore should have removed these rows, which the job added after the save.
    "newer-rows-kept": {
        "kind": "extra-rows",
        "step": "restore",
        "part": _ROWS,
        "live": True,
        "stale": True,
        "whole_shards": True,
        "holds": "previous-value",
    },
    # Slots that the first step makes cannot be listed before it, so their loss shows in training.
    "lost-late-slots": {
        "step": "resume",
        "slots": "after",
        "any": [
            {"kind": "missing-rows", "part": "slot"},
            {"kind": "diverged", "part": _ROWS, "trained": True},
        ],
    },
    "trained-rows-drift": {
        "kind": "diverged",
        "step": "resume",
        "part": _ROWS,
        "ever_trained": True,
    },
    # Rows that came from another save.
    "rows-of-another-save": {
        "kind": WRONG_ROWS,
        "step": "restore",
        "stale": True,
        "holds": ["nothing", "another-save"],
    },
    # A reader that keeps only a row's first column does so to another save's rows too.
    "shards-of-another-save": {
        "kind": WRONG_ROWS,
        "step": "restore",
        "part": _ROWS,
        "stale": True,
        "whole_shards": True,
        "holds": ["nothing", "another-save", "first-column"],
    },
    "cut-shard": {
        "kind": WRONG_ROWS,
        "step": "restore",
        "part": _ROWS,
        "cut_shard": True,
        "holds": ["nothing", "another-save"],
    },
    # Rows that came from a damaged file. The catalogue applies these however many saves later.
    "no-checksum": {
        "kind": "silent-damage",
        "step": "restore",
        "any": [
            {
                "damage": "flip",
                "parts_hit": _AT_MOST_ONE,
                "rows_hit": _AT_MOST_ONE,
                "holds": "flipped-bit",
            },
            {"damage": "swap", "holds": "damaged-bytes"},
            {"damage": "substitute", "holds": "another-save"},
        ],
    },
    # A flipped offset, shape or dtype makes the reader take other bytes for one array.
    "misread-part": {
        "kind": "silent-damage",
        "step": "restore",
        "damage": "flip",
        "parts_hit": _AT_MOST_ONE,
        "any": [
            {"holds": "other"},
            {"rows": "all", "holds": "zeros"},
            {"rows_hit": {"min": 3}, "holds": ["another-key", "zeros"]},
        ],
    },
    # If a format stores keys too, damage can also lose a row, or give it to another key.
    "rows-of-damaged-file": {
        "kind": "silent-damage",
        "step": "restore",
        "part": _ROWS,
        "in_damaged_file": True,
    },
    # Keys and values are then paired wrongly, in as many parts as there were files.
    "misplaced-file": {
        "kind": "silent-damage",
        "step": "restore",
        "part": _ROWS,
        "holds": ["nothing", "another-key", "damaged-bytes", "first-column"],
        "any": [
            {"damage": "substitute", "parts_hit": _AT_MOST_ONE},
            {"damage": "swap", "parts_hit": {"max": 2}},
        ],
    },
}
