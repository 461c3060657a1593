"""The shipped suites that bring about no fault, with each case changed to follow its guide."""

import runpy
from itertools import chain

from reproductions.advice import advice_for
from reproductions.edits import edited
from shardproof._cases.support import unsupported
from shardproof._config.suites import SUITE_ATTRIBUTE
from shardproof._core.registry import all_systems
from shardproof._core.shipped import SUITES_FOLDER
from shardproof.testing import suite


def following_its_guide(case):
    """None if the changes leave a case that the system cannot run."""
    try:
        case = edited(case, *chain(*advice_for(case.system).values()))
    except ValueError:
        return None
    return None if unsupported(case, all_systems()[case.system].capabilities) else case


def guided(name):
    test = runpy.run_path(str(SUITES_FOLDER / f"test_{name}.py"))[f"test_{name}"]
    shipped = getattr(test, SUITE_ATTRIBUTE)
    cases = shipped.cases.map(following_its_guide).filter(bool)
    settings = {"share": shipped.share, "needs": shipped.needs, "opening": shipped.opening}
    return suite(f"guided-{shipped.name}", cases, **settings)(shipped.body)


round_trip = guided("round_trip")
resume = guided("resume")
chain_of_jobs = guided("chain")
history = guided("history")
save_is_harmless = guided("save_is_harmless")
