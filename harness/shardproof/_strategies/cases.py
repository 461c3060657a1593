"""Strategies for whole cases."""

from hypothesis import strategies as st

from shardproof._cases.case import Case, Model, Table
from shardproof._cases.steps import Fill, Restore, Save, Start
from shardproof._core.capabilities import fits
from shardproof._strategies.histories import History
from shardproof._strategies.keys import weighted
from shardproof._strategies.plans import plans
from shardproof._strategies.space import current_space
from shardproof._strategies.steps import filling, restores, training


@st.composite
def round_trips(draw: st.DrawFn) -> Case:
    """Draws a case in which one job trains and saves, and a fresh job restores.

    The first job may save twice. If the system can do it, a step may overlap the last save.
    """
    plan = draw(plans(jobs=2))
    saving, restoring = plan.ranks
    steps = [Start(ranks=saving), *draw(filling(plan)), plan.save]
    if draw(st.sampled_from([False, False, True])):  # A job's later saves behave unlike its first.
        steps += [*draw(training(plan)), plan.save]
    can_overlap = fits(plan.space.capabilities.saves_while_training, plan.model.options)
    if can_overlap and draw(st.booleans()):
        steps[-1] = plan.save.model_copy(update={"while_training": True})
    restore = Restore() if plan.space.is_opening else draw(restores(plan))
    return plan.case([*steps, Start(ranks=restoring), restore])


@st.composite
def large_round_trips(draw: st.DrawFn) -> Case:
    """Gives a round trip from 2 ranks to 3 of a table with `--rows` rows, which the ranks make.

    Such a case takes minutes, so there is only one, with the system's simplest options.
    """
    space = draw(st.builds(current_space))
    slots = space.capabilities.optimizers
    optimizer = "adam" if "adam" in slots else max(slots, key=slots.__getitem__)
    table = Table(name="user", dim=16, dtype=space.capabilities.row_dtypes["int64"][0])
    saving, restoring = (Start(ranks=min(count, space.max_ranks)) for count in (2, 3))
    return Case(
        system=space.system,
        suite=space.suite,
        model=Model(tables=[table], optimizer=optimizer),
        steps=[saving, Fill(rows=space.rows), Save(), restoring, Restore()],
    )


@st.composite
def histories(draw: st.DrawFn) -> Case:
    """Draws the life of a job that saves several times. Fresh jobs then restore each save.

    Between saves the job may restart, roll back, remove rows, move its folder, or change where
    and how it saves. The system must describe its files.
    """
    history = History(draw)
    history.train()
    history.save()
    if history.plan.space.is_opening:
        _stay_in_one_place(history)
    else:
        for _ in range(draw(st.sampled_from([1, 2, 2, 3])) + history.prunes):
            _go_on_to_another_save(history, draw)
    for save in [*history.saves[:-1], draw(st.sampled_from([None, history.saves[-1]]))]:
        history.restart(save)
    return history.case()


def _stay_in_one_place(history: History) -> None:
    """What most jobs do, and what chance seldom draws: each save meets the files of the last."""
    history.train()
    history.save()
    history.train()
    if history.plan.space.capabilities.removes_rows:
        history.remove()
    history.save()


def _go_on_to_another_save(history: History, draw: st.DrawFn) -> None:
    capabilities = history.plan.space.capabilities
    events = {"go on": 2, "restart": 3, "move": 1, "roll back": capabilities.restores_live}
    event = draw(weighted(events))
    if event == "move":
        history.move()
    if event in ("restart", "move"):
        history.restart(draw(st.sampled_from([None, *history.saves])))
    elif event == "roll back":
        history.train()
        history.roll_back(draw(st.sampled_from([None, *history.saves])))
    history.train()
    if draw(weighted({False: 1, True: capabilities.removes_rows})):
        history.remove()
    changes = {"none": 12 if history.prunes else 4, "prefix": 3, "save path": 1, "folder": 1}
    change = draw(weighted(changes))
    if change == "prefix":
        history.change_prefix()
    elif change == "save path":
        history.change_save_path()
    elif change == "folder":
        history.change_folder()
    history.save()
