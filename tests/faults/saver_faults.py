"""Faults in the restore of a v1 Saver."""

TARGET = "tensorflow.python.training.saver"


def slot_starts_afresh(session):
    variables = session.graph.get_collection("variables")
    slots = [each for each in variables if "part_1/" in each.name]
    session.run([each.initializer for each in slots[:1]])


def part_starts_afresh(session):
    session.run(session.graph.get_collection("trainable_variables")[0].initializer)


def plant(module, fault):
    restore = module.Saver.restore
    module.Saver.restore = lambda saver, session, path: (
        restore(saver, session, path),
        fault(session),
    )
