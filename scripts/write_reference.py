"""Rewrites the generated pages of docs/reference. A test fails when one of them is stale."""

from pathlib import Path

from reference import commands, findings, python, systems

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
NOTICE = "<!-- `make docs` writes this page. Edit its source, which scripts/reference reads. -->\n"


def pages() -> dict[Path, str]:
    made = {"commands": commands, "findings": findings, "python": python, "systems": systems}
    return {FOLDER / f"{name}.md": f"{NOTICE}\n{each.page()}" for name, each in made.items()}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
