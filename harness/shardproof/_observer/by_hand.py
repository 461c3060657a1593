"""Serves `shardproof.observe`, by which a loop that has no hook says where its steps begin."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from functools import partial
from typing import Any

from shardproof._observer.observer import OBSERVER, LiveObject
from shardproof._observer.records import SeenValue
from shardproof._observer.search import Found, reachable
from shardproof._observer.sources import generators, hints
from shardproof._observer.summaries import Summariser


def observe(state: Any, batch: Any) -> None:
    if not OBSERVER.is_on:
        return
    if not OBSERVER.is_told_by_the_job:
        OBSERVER.is_told_by_the_job = True
        OBSERVER.start_over()
    OBSERVER.take(OBSERVER.enter(partial(_sources, state), batch))


def _sources(state: Any) -> list[LiveObject]:
    """Each key of a dictionary is reported by itself."""
    named = state.items() if isinstance(state, Mapping) else [("state", state)]
    own = [
        LiveObject(str(k), v, "trained", partial(_values, v), is_lasting=False) for k, v in named
    ]
    given = {id(each.subject) for each in own}
    others: list[Found] = [each for each in reachable() if id(each.value) not in given]
    return [*own, *generators(others), hints(others)]


def _values(subject: Any, summariser: Summariser) -> list[SeenValue]:
    if hasattr(type(subject), "state_dict"):
        subject = subject.state_dict()
    elif jax := sys.modules.get("jax"):  # It can name the leaves of any class that it knows.
        leaves = jax.tree_util.tree_leaves_with_path(subject)
        subject = {jax.tree_util.keystr(path).lstrip(".") or "value": leaf for path, leaf in leaves}
    return summariser.tree("" if isinstance(subject, Mapping) else "value", "other", subject)
