PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint peers bench

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install --quiet --constraint constraints.txt torch==2.13.0 --editable '.[torch,dev]'
	touch $@

demo: install
	$(BIN)/python jobs/preprocess_glint.py --demo

test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# FFCV compiles against Debian's libopencv-dev, libturbojpeg0-dev and pkg-config.
peers:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement benchmarks/peers/requirements.txt
	.venv-peers/bin/pip install --quiet --no-deps --no-build-isolation ffcv==1.0.2

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks
