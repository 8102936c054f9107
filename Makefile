PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-gpu benchmark benchmark-gpu reliability

demo: .venv-demo/installed
	.venv-demo/bin/echowatch demo

test: .venv/installed .venv/tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m compileall -q echowatch
	PATH="$$PATH:$(CURDIR)/.venv/tools/usr/bin" $(BIN)/pytest --numprocesses auto --dist loadfile

# Fails, rather than skips, where there is no usable GPU. GPU_EXTRA=gpu takes TensorRT in place of TensorRT-RTX.
GPU_EXTRA ?= gpu-rtx
# PyCUDA is built with the nvcc that it finds on PATH.
test-gpu benchmark-gpu: export PATH := $(PATH):/usr/local/cuda/bin
test-gpu: .venv/installed
	$(BIN)/pip install --quiet --editable ".[$(GPU_EXTRA)]"
	$(BIN)/python scripts/gpu_check.py
	ECHOWATCH_REQUIRE_GPU=1 $(BIN)/pytest -m gpu
	$(BIN)/python scripts/gpu_daemon_check.py

benchmark-gpu: .venv/installed
	$(BIN)/pip install --quiet --editable ".[$(GPU_EXTRA)]"
	$(BIN)/python -m benchmarks.gpu
	$(BIN)/python -m benchmarks.gpu_backfill

# Needs root for a tmpfs, and Debian's libfaketime. PYTHONS="python3.11 python3.13" names those to install on.
reliability: .venv/installed
	ECHOWATCH_LONG_RUNS=1 $(BIN)/pytest -s tests/faults
	ECHOWATCH_SEEDS=40 $(BIN)/pytest tests/test_corrections_at_random.py
	scripts/check_install.sh $(or $(PYTHONS),$(PYTHON))

benchmark: .venv/installed
	$(BIN)/python -m compileall -q echowatch
	$(BIN)/python -m benchmarks.streams
	$(BIN)/python -m benchmarks.ionograms
	$(BIN)/python -m benchmarks.latency
	$(BIN)/python -m benchmarks.eiscat_reading
	$(BIN)/python -m benchmarks.target_list
	$(BIN)/python -m benchmarks.land_cover
	$(BIN)/python -m benchmarks.catalogue
	$(BIN)/python -m benchmarks.forecast
	$(BIN)/python -m benchmarks.layers
	$(BIN)/python -m benchmarks.growth
	$(BIN)/python -m benchmarks.long_event

.venv-demo/installed: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install --quiet --editable ".[sar]"
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[cluster,dev,sar,train]"
	touch $@

.venv/tools: scripts/fetch_test_tools.sh | .venv/installed
	scripts/fetch_test_tools.sh $@
	touch $@
