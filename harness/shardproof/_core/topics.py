"""Listings and coverage put a system's options beside topics of their own."""

_TOPICS = {"environments", "suites", "optimizers", "loaders", "key_dtypes", "row_dtypes", "dims"}
_TOPICS |= {"rank_pairs", "slots_built", "compared", "launches", "restored_shards", "histories"}
_TOPICS |= {"refusals", "damage", "interrupted_saves"}


def topic_of_option(name: str) -> str:
    """An option must not take the place of a topic that has its name."""
    return f"{name}_option" if name in _TOPICS else name
