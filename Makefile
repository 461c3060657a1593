.PHONY: check test bench lock setup

check: setup
	.venv/bin/shardproof run $(ARGS)

test: setup
	.venv/bin/tox run

bench: setup
	.venv/bin/python benchmarks/launch.py

lock: setup
	scripts/lock

setup:
	@scripts/setup
