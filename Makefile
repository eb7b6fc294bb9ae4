PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint lock

setup: .venv/installed

.venv/installed: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/interfraction demo

test: setup
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Resolves everything afresh except torch, whose CUDA packages differ by platform and are pinned by torch itself.
lock:
	folder=$$(mktemp -d) && $(PYTHON) -m venv $$folder && $$folder/bin/pip install --quiet torch==2.13.0 '.[dev]' && \
	$$folder/bin/pip freeze --exclude interfraction | grep -viE '^(nvidia|cuda|triton)' | sed 's/+cpu$$//' > requirements.lock; \
	status=$$?; rm -rf $$folder; exit $$status
