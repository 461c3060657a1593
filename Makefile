.PHONY: check test test-fast test-all test-ledger bench docs lock setup

export PATH := $(PATH):$(CURDIR)/build/programs

# The seed is fixed, so that a newcomer's first command draws the same cases on every machine.
check: setup
	.venv/bin/shardproof run --seed 1 --budget 270 $(ARGS)

test: ONLY = --skip-env 'tfra-0\.[67]' -- -m 'not extended'
test test-all:
	@scripts/setup --for-tests
	UV_SYSTEM_CERTS=1 .venv/bin/tox run-parallel --parallel 2 --parallel-no-spinner $(ONLY)

test-ledger:
	@scripts/setup --for-tests
	UV_SYSTEM_CERTS=1 .venv/bin/tox run -e reproductions

test-fast: setup
	.venv/bin/ruff check && .venv/bin/ruff format --check && .venv/bin/lint-imports --no-logo
	.venv/bin/mypy
	.venv/bin/pytest tests/unit -q --numprocesses 2 --dist worksteal -m 'not (processes or long or extended)'

bench:
	@scripts/setup --for-tests
	UV_SYSTEM_CERTS=1 .venv/bin/tox run -e frameworks --notest
	for name in launch budget heavy blind_spots diff loading watching crashes changes scale costs branches mutants detection soak; do .venv/bin/python benchmarks/$$name.py || exit; done

docs: setup
	.venv/bin/python scripts/write_reference.py
	UV_SYSTEM_CERTS=1 .venv/bin/tox run -e site

lock: setup
	scripts/lock

setup:
	@scripts/setup
