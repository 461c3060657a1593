"""The two ways in which shardproof itself gives up."""


class UsageError(Exception):
    """The user must fix something. Shown as one message, with status 2."""


class Undecided(Exception):
    """The environment or shardproof failed, so the case says nothing about the system."""
