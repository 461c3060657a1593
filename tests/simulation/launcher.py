"""Stands in for the launcher. Ranks take turns in the caller's thread, so a case is repeatable."""

from contextlib import contextmanager

from shardproof._processes.job import RankFailure
from shardproof._processes.save_stepper import GatedRank, SaveStepper
from simulation.checkpoints import WAITING, Checkpoints
from simulation.store import Store


class Launcher:
    forks = False

    def __init__(self, folder, bugs, after_restore):
        """`after_restore(store, salt)` may plant a fault."""
        self.folder, self.bugs, self.after_restore = folder, bugs, after_restore

    @contextmanager
    def job(self, processes, workdir, plain, variables):
        yield Job(self, processes, workdir)


class Job:
    arcs = frozenset()
    is_killed = False

    def __init__(self, launcher, size, workdir):
        self.launcher, self.size, self.workdir = launcher, size, workdir

    def logs(self):
        return []

    def call(self, method, **arguments):
        return self.call_each(method, [arguments] * self.size)

    def call_each(self, method, arguments):
        if method == "export":
            return [self.store.export(rank) for rank in range(self.size)]
        if method == "train":
            return [self.store.train([each["batch"] for each in arguments])] * self.size
        target = self.store if method in ("insert", "remove", "lookup") else self
        with as_a_rank():
            return [getattr(target, method)(**arguments[0])] * self.size

    def result(self, rank, reply):
        return reply["result"]

    def build(self, model, salt, ranks):
        self.store = Store(model, salt, ranks)
        self.checkpoints = Checkpoints(self.store, self.workdir, salt, self.launcher.bugs)

    def age(self, steps, saves):
        self.store.dense["counter"], self.store.saves = steps, saves

    def build_slots(self):
        self.store.has_slots = True

    def next_checkpoint(self, prefix, save_path, keep):
        return self.checkpoints.name(prefix, save_path)

    def save(self, **arguments):
        name, ranks = self.checkpoints.start_save(**arguments)
        for operations in reversed(ranks):  # The chief waits for the others.
            list(operations)
        return name

    def latest(self, folder):
        return self.checkpoints.latest(folder)

    def restore(self, checkpoint, save_path):
        self.checkpoints.restore(checkpoint)
        self.launcher.after_restore(self.store, self.checkpoints.salt)

    def load(self, checkpoint, save_path, loader, tables):
        self.store.is_for_training = False
        self.restore(checkpoint, save_path)


@contextmanager
def as_a_rank():
    try:
        yield
    except (OSError, ValueError) as error:
        raise RankFailure("crash", 0, f"{type(error).__name__}: {error}", "", True) from error


class GeneratorStepper(SaveStepper):
    """The real order of turns, with generators in place of the gates' sockets."""

    def __enter__(self):
        with as_a_rank():
            _, generators = self._job.checkpoints.start_save(**self._arguments)
        self.ranks = [GatedRank(each) for each in generators]
        return self

    def __exit__(self, *_):
        self._job.is_killed = True

    def finish(self, last):
        self.advance([None] * len(self.ranks), last)

    def _arrives(self, rank):
        if not (rank.operation or rank.reply):
            self._go_on(rank)
        return rank.operation is not None

    def _let_through(self, rank):
        fails = rank.disk_is_full and rank.operation.startswith("write")
        rank.operation, rank.done = None, rank.done + 1
        if fails:
            rank.reply = {"error": {}}
        else:
            self._go_on(rank)

    def _go_on(self, rank):
        step = next(rank.gate, None)
        if step is None:
            rank.reply = {"result": None}
        elif step is not WAITING:
            rank.operation = step
