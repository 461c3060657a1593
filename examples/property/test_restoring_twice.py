from hypothesis import given
from hypothesis import strategies as st

from shardproof.steps import Restore, Start
from shardproof.strategies import filling, plans
from shardproof.testing import assert_restored, slow, suite


@st.composite
def restored_twice(draw):
    plan = draw(plans(jobs=3))
    a, b, c = (Start(ranks=count) for count in plan.ranks)
    return plan.case([a, *draw(filling(plan)), plan.save, b, Restore(), c, Restore()])


@slow
@given(case=restored_twice())
def test_restoring_does_not_spoil_a_checkpoint(case, cluster):
    assert_restored(cluster.run(case))


@suite("restore-twice", restored_twice())
def test_restore_twice(case, cluster):
    assert_restored(cluster.run(case))
