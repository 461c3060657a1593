"""Plays one case in this process, on real ranks whose library has a planted fault."""

import os
from unittest.mock import patch

from shardproof._config.settings import make_settings
from shardproof._search.outcome import examine
from shardproof._search.testbed import open_testbed
from support import FAULTS_FOLDER


def outcome_with_fault(folder, case, fault, **flags):
    """Unlike a command, it does not confirm a failure, for which each rank imports the library."""
    path = folder / "case.json"
    path.write_text(case.model_dump_json())
    flags = {name.replace("_", "-"): value for name, value in flags.items()}
    settings = make_settings({"launch": "fork", **flags}, path)
    suite = settings.suites[case.suite]
    planted = {"PYTHONPATH": str(FAULTS_FOLDER), "PLANTED_FAULT": fault}
    with patch.dict(os.environ, planted), open_testbed(settings) as testbed:
        outcome = examine(suite, case, testbed.cluster(suite, plain=False), testbed.catalogue)
    assert outcome.undecided is None
    return outcome


def new_titles(outcome):
    return "\n".join(f"{each.kind}: {each.description}" for each in outcome.new)
