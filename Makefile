PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: install demo test test-slow test-oldest-ray frameworks test-frameworks servers lint peers lerobot bench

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
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m 'not slow'

test-slow: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile -m slow

# The slow tests run the storage suite on MinIO and Azurite too, once these are there. It takes micromamba and npm.
servers: .servers/installed

.servers/installed:
	micromamba create --yes --quiet --prefix $(CURDIR)/.servers/minio --channel conda-forge minio-server
	npm install --silent --no-audit --no-fund --prefix .servers azurite@3.38.0
	touch $@

.venv/oldest-ray: .venv/installed-dev
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target $@ ray==2.58.0
	touch $@

test-oldest-ray: .venv/oldest-ray
	PYTHONPATH=$(CURDIR)/$< $(BIN)/python -m pytest --numprocesses 2 --dist loadfile \
		tests/prepare/test_faults.py tests/prepare/test_ray.py tests/prepare/test_embedded_ray.py

# They have an environment of their own, so that the other tests run without them, as most users do.
.venv-frameworks/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-frameworks
	.venv-frameworks/bin/python -m pip install --quiet --constraint constraints.txt torch==2.13.0 \
		--editable '.[torch,dev]' --group frameworks
	touch $@

frameworks: .venv-frameworks/installed

test-frameworks: frameworks
	.venv-frameworks/bin/python -m pytest --numprocesses 2 tests/frameworks

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# FFCV compiles against Debian's libopencv-dev, libturbojpeg0-dev and pkg-config.
# PyPI's torchvision imports only beside PyPI's torch, which is the CUDA build. That and DALI run without a GPU.
peers:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement benchmarks/peers/requirements.txt
	.venv-peers/bin/pip install --quiet --no-deps --no-build-isolation ffcv==1.0.2

# LeRobot needs an older Python and PyAV, and conda-forge has a torchcodec that finds its FFmpeg.
lerobot:
	micromamba create --yes --quiet --prefix $(CURDIR)/.venv-lerobot --channel conda-forge \
		python=3.12 pip pytorch-cpu torchvision torchcodec
	.venv-lerobot/bin/pip install --quiet --no-deps lerobot==0.7.1
	.venv-lerobot/bin/pip install --quiet 'av<16' datasets draccus jsonlines deepdiff accelerate einops termcolor \
		gymnasium opencv-python-headless requests

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks
