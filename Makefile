.PHONY: check test bench docs lock setup

check: setup
	.venv/bin/shardproof run --budget 220 $(ARGS)

test:
	@scripts/setup --for-tests
	UV_SYSTEM_CERTS=1 .venv/bin/tox run-parallel --parallel 2 --parallel-no-spinner

bench: setup
	for name in launch diff scale detection soak; do .venv/bin/python benchmarks/$$name.py || exit; done

docs: setup
	.venv/bin/python scripts/write_findings_page.py

lock: setup
	scripts/lock

setup:
	@scripts/setup
