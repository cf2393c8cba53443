PYTHON ?= python3
OLDEST_PYTHON ?= python3.8
BIN := .venv/bin
# Most tests wait on real processes, so more workers than cores pay off.
TEST_WORKERS ?= 4

.PHONY: run test lint bench manifests torch-venv test-oldest-torch

run: .venv/installed
	@if $(BIN)/gpuroom doctor --has-driver; then exec $(BIN)/gpuroom up $(ARGS); \
	else echo "No NVIDIA driver here, so this starts the demo, with simulated GPUs."; exec $(BIN)/gpuroom demo $(ARGS); fi

test: .venv/installed-dev
	PATH="$(CURDIR)/.ci-tools/bin:$$PATH" $(BIN)/pytest -n $(TEST_WORKERS) --dist loadgroup $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev .bench-venv/installed
	$(BIN)/python bench $(ARGS)

# Run this after you change the Helm chart. A test fails until you do.
manifests:
	PATH="$(CURDIR)/.ci-tools/bin:$$PATH" deploy/make-manifests.sh

# The tests in tests/pytorch skip without this. It takes about 6 GB, so `make test` does not install it.
torch-venv: .torch-venv/installed

# The probe on the oldest Python and PyTorch that it supports. CI does not run this, because it takes another 5 GB.
test-oldest-torch: .venv/installed-dev .torch-venv/oldest/installed
	TORCH_VENV=.torch-venv/oldest $(BIN)/pytest tests/pytorch/test_probe_*.py tests/pytorch/test_limit_and_retry.py $(ARGS)

.venv/installed: PACKAGES := -e .
.venv/installed-dev: PACKAGES := -e '.[postgres]' -r requirements-dev.txt
.venv/installed-dev: requirements-dev.txt
.venv/installed .venv/installed-dev: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gpuroom needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt $(PACKAGES)
	$(BIN)/python -m compileall -q core agent service client probe
	@touch .venv/installed $@

# The peers pin their own nvidia-ml-py, so they get an environment of their own.
.bench-venv/installed: bench/requirements.txt
	$(PYTHON) -m venv .bench-venv
	.bench-venv/bin/pip install --quiet -r bench/requirements.txt
	@touch $@

# pip's cache would keep a second copy of several GB.
.torch-venv/installed: tests/pytorch/requirements.txt
	$(PYTHON) -m venv .torch-venv
	.torch-venv/bin/pip install --quiet --no-cache-dir -r tests/pytorch/requirements.txt
	@touch $@

.torch-venv/oldest/installed: tests/pytorch/requirements-oldest.txt
	$(OLDEST_PYTHON) -m venv .torch-venv/oldest
	.torch-venv/oldest/bin/pip install --quiet --no-cache-dir -r tests/pytorch/requirements-oldest.txt
	@touch $@
