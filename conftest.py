"""Serves the checkout only. The options and fixtures of the suites are in shardproof's plugin."""

import pytest

pytest.register_assert_rewrite("support")
