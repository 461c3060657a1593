"""Finds suites/ and fixtures/: inside the package in a wheel, at the root of a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
_ROOT = _PACKAGE / "_data" if (_PACKAGE / "_data").is_dir() else _PACKAGE.parents[1]

SUITES_FOLDER = _ROOT / "suites"
LEDGER_FOLDER = _ROOT / "fixtures" / "ledger"
OPENINGS_FOLDER = _ROOT / "fixtures" / "openings"

# In the order in which they are reported.
SUITES = (
    "round-trip",
    "resume",
    "save-is-harmless",
    "chain",
    "upgrade",
    "history",
    "damage",
    "interruption",
    "scale",
)
