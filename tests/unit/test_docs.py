import runpy
from pathlib import Path


def test_the_page_of_known_findings_is_not_stale():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "write_findings_page.py"))
    assert script["PAGE"].read_text() == script["page"](), "run make docs"
