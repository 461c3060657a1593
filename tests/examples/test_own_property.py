"""What docs/guides/own-property.md tells a user to do, on the real TFRA."""

import re
import sys
from pathlib import Path

import pytest

from support import shell_with_faults

GUIDE = Path(__file__).parents[2] / "docs/guides/own-property.md"


@pytest.mark.extended
@pytest.mark.parametrize("number", [0, 1])
def test_a_property_of_the_guide_catches_a_planted_fault(tmp_path, number):
    code = re.findall(r"^```python\n(.*?)^```", GUIDE.read_text(), re.M | re.S)[number]
    (tmp_path / "test_own.py").write_text(code)
    shell = shell_with_faults(tmp_path)
    shell.command = [sys.executable, "-m", "pytest", "--hypothesis-seed=1", "--shardproof-seed=1"]
    result = shell.run("--shardproof-fail-fast", PLANTED_FAULT="tfra.flipped_bit")
    assert (result.status, "rows changed" in result.stdout) == (1, True), result
