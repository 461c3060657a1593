.PHONY: check test bench docs lock setup

check: setup
	.venv/bin/shardproof run --budget 260 $(ARGS)

test:
	@scripts/setup --with-browser
	UV_SYSTEM_CERTS=1 .venv/bin/tox run-parallel --parallel 2 --parallel-no-spinner

bench: setup
	.venv/bin/python benchmarks/launch.py

docs: setup
	.venv/bin/python scripts/write_findings_page.py

lock: setup
	scripts/lock

setup:
	@scripts/setup
