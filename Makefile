# Every target but gpu-check first sets up .venv. gpu-check installs nothing: it uses .venv if there is one, else PYTHON.
PYTHON ?= python3
BIN := .venv/bin
OUT ?= runs
PYTEST := $(BIN)/python -m pytest -q

.PHONY: demo test test-slow lint gpu-check

demo: .venv/installed
	$(BIN)/rgbt-demo

# The tests marked gpu run twice where there is a GPU: on it, and on the emulated driver.
test: .venv/installed-dev
	$(PYTEST) -n auto --maxprocesses 4 --dist worksteal -m "not slow and not gpu"
	$(PYTEST) -n auto --maxprocesses 4 --dist loadfile -m "not slow and gpu" --emulate-gpu
	@if nvidia-smi -L >/dev/null 2>&1; then $(PYTEST) -m "not slow and gpu"; fi

test-slow: .venv/installed-dev
	$(PYTEST) -n auto --maxprocesses 4 -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

gpu-check:
	$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu_check --output $(OUT)

.venv/installed: setup.cfg requirements/dev.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q $$(grep '^torch' requirements/dev.txt) -e '.[cpu,train]'
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python -m pip install -q -r requirements/dev.txt -e '.[dev]'
	$(BIN)/python -m pip install -q --no-deps trackers  # to compare with; its dependencies would add a second OpenCV
	touch $@
