PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow test-quick lint docs notebooks coverage test-long test-debug fuzz sweep test-install test-packages bench

demo: .venv/examples.installed
	$(BIN)/python examples/lynx_hare.py

test: .venv/test.installed
	$(BIN)/python -m pytest -q -n auto -m "not slow" $(TESTS)

test-slow: .venv/test.installed
	$(BIN)/python -m pytest -q -n auto -m slow $(TESTS)

test-quick: .venv/test.installed
	$(BIN)/python -m pytest -q -n auto --sample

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

test-packages: .venv/test.installed
	$(BIN)/python -m pip install --quiet --requirement tests/packages/requirements.txt
	$(BIN)/python -m pytest -q -n auto tests/packages

test-long: test-debug fuzz sweep
	FUNCTRANS_JAX_ALL=1 $(BIN)/python -m pytest -q -n auto tests/xla tests/ops/test_against_jax.py
	FUNCTRANS_ALL_SAMPLES=1 $(BIN)/python -m pytest -q -n auto tests/toolboxes

test-debug: .venv/test.installed
	FUNCTRANS_DEBUG=1 $(BIN)/python -m pytest -q -n auto $(TESTS)

coverage: .venv/test.installed
	$(BIN)/python docs/generate_coverage.py

fuzz: .venv/test.installed
	$(BIN)/python -m pytest -q tests/programs --hypothesis-profile=long
	FUNCTRANS_PYTHON_PROGRAMS="0 10000" $(BIN)/python -m pytest -q -n auto tests/staging
	FUNCTRANS_VIEW_PROGRAMS=1000 $(BIN)/python -m pytest -q -n auto tests/routing/test_generated_views.py
	FUNCTRANS_SPECIAL_PROGRAMS=2000 $(BIN)/python -m pytest -q -n auto tests/special

sweep: .venv/test.installed
	FUNCTRANS_SWEEP_LONG=1 $(BIN)/python -m pytest -q -n auto tests/accuracy

bench: .venv/bench.installed
	$(BIN)/python benchmarks/fishery.py
	$(BIN)/python benchmarks/compare.py jit --chart docs/performance.png
	$(BIN)/python benchmarks/compare.py eager
	$(BIN)/python benchmarks/overheads.py
	$(BIN)/python benchmarks/routing.py
	$(BIN)/python benchmarks/ragged.py
	$(BIN)/python benchmarks/special_points.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/structure.py
	$(BIN)/python benchmarks/debug_overhead.py
	$(BIN)/python benchmarks/control_flow.py
	$(BIN)/python benchmarks/loops.py
	$(BIN)/python benchmarks/loops.py rolled
	$(BIN)/python benchmarks/loops.py growth
	$(BIN)/python benchmarks/scipy_models.py
	$(BIN)/python benchmarks/loops.py fields
	$(BIN)/python benchmarks/wide.py value --chart docs/kernels.png
	$(BIN)/python benchmarks/wide.py gradient

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
