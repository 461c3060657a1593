"""These errors are the ways in which shardproof itself gives up."""


class UsageError(Exception):
    """The arguments or the files cannot be used. A command shows its message, with status 2."""


class Undecided(Exception):
    """The environment or shardproof failed, so the case says nothing about the system."""


class Malformed(UsageError):
    """A file does not have the structure of its format, or is past a limit."""


class MissingPackage(UsageError):
    """An optional package is needed. That says nothing about the files that were to be read."""
