# Needs only Python 3.11 or newer. To choose which: make PYTHON=python3.12 demo
PYTHON ?= $(shell for python in python3.13 python3.12 python3.11 python3; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
BIN := .venv/bin
LOCK := uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --no-header --no-annotate

.PHONY: demo install test lint lock bench

demo: install
	exec $(BIN)/warmrank demo

install: .venv/installed-run

# More workers than cores, because many tests wait. A file's tests share fixtures, and so a worker.
test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder --durations 10

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# About an hour, on Linux. For the accuracy figures, name the public data's folder: make bench DATA=...
bench: .venv/installed-dev .venv-peers/installed .venv-quix/installed
	$(BIN)/python -m benchmarks.speed $(STAGES)
	$(if $(DATA),$(BIN)/python -m benchmarks.accuracy $(DATA))

.venv-%/installed: benchmarks/peers/requirements-%.txt
	$(PYTHON) -m venv .venv-$*
	.venv-$*/bin/pip install --requirement $<
	touch $@

# The one target that needs uv, which resolves for every Python version and platform at once.
lock:
	$(LOCK) --extra s3 --extra dev --output-file requirements/dev.txt
	rm -f requirements/run.txt
	$(LOCK) --extra s3 --constraint requirements/dev.txt --output-file requirements/run.txt

# Bytecode takes seconds off each import of TensorFlow. pip would compile it on one core.
.venv/installed-%: requirements/%.txt pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --no-deps --no-compile --requirement $<
	-$(BIN)/python -m compileall -qq -j 0 .venv/lib
	$(BIN)/python -m pip install --no-deps --quiet --editable .
	touch $@

$(BIN)/pip:
	$(or $(PYTHON),$(error Warmrank needs Python 3.11 or newer on PATH)) -m venv .venv
