PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test slow lint up down

demo: .venv/installed
	$(BIN)/python -m pipeline.run all

test: .venv/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --durations 15

slow: .venv/installed
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/pytest -m slow --numprocesses 2 --dist loadgroup --durations 15

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

up: .venv/installed
	@$(BIN)/python -m infra.services up

down: .venv/installed
	@$(BIN)/python -m infra.services down

.venv/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "HAE needs Python 3.11 or later: try make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile torch==2.14.1 torchvision==0.29.1
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	@# On all cores, where pip uses one. Like pip, pass over files that are meant for another Python.
	$(BIN)/python -W ignore -m compileall -qq -j0 .venv/lib || true
	touch $@
