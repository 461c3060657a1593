"""These strategies draw whole cases."""

from hypothesis import strategies as st

from shardproof._cases.case import Case, Model, Table
from shardproof._cases.steps import Fill, Restore, Save, Start
from shardproof._cases.strategies.histories import History
from shardproof._cases.strategies.keys import weighted
from shardproof._cases.strategies.plans import Plan, plans
from shardproof._cases.strategies.provenance import marked_as_drawn
from shardproof._cases.strategies.quantities import rank_counts
from shardproof._cases.strategies.space import OPENING_RANKS, current_space
from shardproof._cases.strategies.steps import filling, loads, restores, training
from shardproof._core.capabilities import fits

_FURTHER_COUNTS = 3  # So many are drawn, of which some are alike.
_MANY_SAVES = 11


@st.composite
def round_trips(draw: st.DrawFn, several_restores: bool = False) -> Case:
    """Draws a case in which one job trains and saves, and a fresh job restores.

    The first job may save twice. If the system can do it, a step may overlap the last save. With
    `several_restores`, more fresh jobs restore that save: at other rank counts, and with loaders.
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
    jobs = [(Start(ranks=restoring), restore)]
    if several_restores and steps[-1] == plan.save and not plan.space.one_restore:
        jobs += draw(_further_restores(plan))
    return plan.case([*steps, *(step for job in jobs for step in job)])


@st.composite
def _further_restores(draw: st.DrawFn, plan: Plan) -> list[tuple[Start, Restore]]:
    """A model and its save cost more than a restore, so each should serve for several."""
    saving, restoring = plan.ranks
    counts = dict.fromkeys(draw(rank_counts(plan.most_ranks)) for _ in range(_FURTHER_COUNTS))
    jobs = [(Start(ranks=count), draw(restores(plan))) for count in counts if count != restoring]
    if plan.space.is_opening:
        is_costly = plan.space.wide or plan.space.many_tables
        small = () if is_costly else range(1, min(OPENING_RANKS, plan.most_ranks) + 1)
        jobs = [(Start(ranks=count), Restore()) for count in small if count != restoring]
    by_loaders = draw(loads(plan, plan.save, saving))
    # An export takes so long that no loader which needs one should miss its chance.
    loaders = plan.space.capabilities.loaders
    standalone = [job for job in by_loaders if loaders[str(job[1].loader)].is_standalone]
    return jobs + (standalone or by_loaders[: draw(st.sampled_from([1, 1, 2]))])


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
    model = Model(tables=[table], optimizer=optimizer, options=space.capabilities.fixed_options)
    return Case(
        system=space.system,
        suite=space.suite,
        model=marked_as_drawn(model),
        steps=[saving, Fill(rows=space.rows), Save(), restoring, Restore()],
    )


@st.composite
def histories(draw: st.DrawFn) -> Case:
    """Draws the life of a job that saves several times. Fresh jobs then restore each save.

    Between saves the job may restart, roll back, remove rows, export its model, move its folder,
    or change where and how it saves. The system must describe its files.
    """
    history = History(draw)
    history.train()
    history.save()
    if history.plan.space.is_opening:
        _stay_in_one_place(history)
    elif draw(weighted({False: 11, True: 1})):
        for _ in range(_MANY_SAVES - 1):
            history.train()
            history.save()
    else:
        for _ in range(draw(st.sampled_from([1, 2, 2, 3])) + history.prunes):
            _go_on_to_another_save(history, draw)
    *earlier, last = history.saves
    if len(earlier) >= _MANY_SAVES - 1:
        earlier = [earlier[0], *earlier[-2:]]
    for save in [*earlier, draw(st.sampled_from([None, last]))]:
        history.restart(save)
    history.load(draw(st.sampled_from([*earlier, last, last])))
    return history.case()


def _stay_in_one_place(history: History) -> None:
    """Lets each save meet the files of the last, as most jobs do and chance seldom draws.

    A job that prunes saves many times. One that keeps every save also exports its model.
    """
    for _ in range(_MANY_SAVES - 2 if history.prunes else 1):
        history.train()
        history.save()
    if history.tracks_latest and not history.prunes:
        history.export()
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
    if draw(weighted({False: 7, True: 1})):
        history.export()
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
