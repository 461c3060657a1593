"""Tells a case whose model shardproof drew from one whose model a user chose.

The shipped ledger excuses a loss only in the first kind. The strategies try awkward names and
options on purpose, whereas a model that a user wrote down is one that they mean to rely on.

The mark is the identity of the model, so no file can carry it, and an edited copy does not have it.
"""

from weakref import WeakValueDictionary

from shardproof._cases.case import Case, Model

_drawn: WeakValueDictionary[int, Model] = WeakValueDictionary()


def marked_as_drawn(model: Model) -> Model:
    _drawn[id(model)] = model
    return model


def is_drawn(case: Case) -> bool:
    return id(case.model) in _drawn
