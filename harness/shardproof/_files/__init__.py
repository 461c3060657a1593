"""Readers of saved files, for `inspect`, `diff` and `verify`. They never write to them."""
