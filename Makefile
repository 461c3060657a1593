.PHONY: check test bench lock setup

check: setup
	.venv/bin/shardproof run --budget 260 $(ARGS)

test: setup
	UV_SYSTEM_CERTS=1 .venv/bin/tox run-parallel --parallel 2 --parallel-no-spinner

bench: setup
	.venv/bin/python benchmarks/launch.py

lock: setup
	scripts/lock

setup:
	@scripts/setup
