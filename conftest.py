"""Serves the checkout only. The options and fixtures of the suites are in shardproof's plugin."""

import os

import pytest

pytest.register_assert_rewrite("following", "planted", "support")

# Running each finding's script would add minutes. The tests of scripts ask for it themselves.
os.environ.setdefault("SHARDPROOF_RUN_SCRIPTS", "none")
