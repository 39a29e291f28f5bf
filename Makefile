PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint fuzz bench

demo: .venv/examples.installed
	$(BIN)/python examples/lynx_hare.py

test: .venv/test.installed
	$(BIN)/python -m pytest -q -n auto

lint: .venv/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fuzz: .venv/test.installed
	$(BIN)/python -m pytest -q tests/programs --hypothesis-profile=long

bench: .venv/bench.installed
	$(BIN)/python benchmarks/compare.py jit

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: setup.cfg | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
