"""Python imports this as it starts, from a folder that `check-resume` puts first on its path."""

import os
import sys


def _run_the_users_own() -> None:
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec

    others = [each for each in sys.path if each != os.path.dirname(__file__)]
    spec = PathFinder.find_spec(__name__, others)
    if spec and spec.loader:
        sys.modules[__name__] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if sys.version_info >= (3, 9):  # noqa: UP036 (The command may start any Python.)
    from shardproof._observer.variables import FORKS_VARIABLE

    if FORKS_VARIABLE in os.environ:
        from shardproof._observer.stub import hand_over

        hand_over()
    from shardproof._observer.startup import start

    start()
_run_the_users_own()
