"""Hypothesis strategies for cases and their pieces. See docs/guides/own-property.md.

They draw only what the system under test offers, within the run's `--max-ranks`.
"""

from shardproof._cases.strategies.cases import histories, large_round_trips, round_trips
from shardproof._cases.strategies.histories import History
from shardproof._cases.strategies.keys import weighted
from shardproof._cases.strategies.plans import Plan, plans, saves
from shardproof._cases.strategies.quantities import rank_counts
from shardproof._cases.strategies.steps import filling, probes, restores, training
from shardproof._cases.strategies.values import keys, rows

__all__ = [
    "History",
    "Plan",
    "filling",
    "histories",
    "keys",
    "large_round_trips",
    "plans",
    "probes",
    "rank_counts",
    "restores",
    "round_trips",
    "rows",
    "saves",
    "training",
    "weighted",
]
