PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs notebooks coverage test-long test-debug fuzz test-install bench

demo: .venv/examples.installed
	$(BIN)/python examples/lynx_hare.py

test: .venv/test.installed
	$(BIN)/python -m pytest -q -n auto

lint: .venv/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/docs.installed
	$(BIN)/mkdocs build

notebooks: .venv/notebooks.installed
	$(BIN)/jupyter execute notebooks/*.ipynb

test-install:
	$(PYTHON) tests/install/check.py

test-long: test-debug fuzz
	FUNCTRANS_JAX_ALL=1 $(BIN)/python -m pytest -q -n auto tests/xla tests/ops/test_against_jax.py

test-debug: .venv/test.installed
	FUNCTRANS_DEBUG=1 $(BIN)/python -m pytest -q -n auto $(TESTS)

coverage: .venv/test.installed
	$(BIN)/python docs/generate_coverage.py

fuzz: .venv/test.installed
	$(BIN)/python -m pytest -q tests/programs --hypothesis-profile=long

bench: .venv/bench.installed
	$(BIN)/python benchmarks/compare.py jit --chart docs/performance.png
	$(BIN)/python benchmarks/compare.py eager
	$(BIN)/python benchmarks/overheads.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/structure.py
	$(BIN)/python benchmarks/debug_overhead.py
	$(BIN)/python benchmarks/control_flow.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
