# Each target first makes .venv, with the versions in constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
CUDA ?= cuda12
CONSTRAINTS ?= constraints.txt
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint $(CONSTRAINTS)
SOURCES := pyproject.toml setup.py constraints.txt $(wildcard src/covey/kernels/*.cc src/covey/kernels/*.h)

# Python then compiles only the modules that are used, and only once.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow lint docs gpu-check

demo: .venv/.base
	@$(BIN)/covey train
	@echo "To have the covey command in this shell: source $(BIN)/activate"

test: .venv/.dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-slow: .venv/.dev
	$(BIN)/pytest -m slow --numprocesses 2 --dist worksteal

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

# With JaxMARL beside it: make gpu-check PEERS="--jaxmarl CHECKOUT --peer-python PYTHON"
gpu-check: .venv/.base
	if command -v nvidia-smi; then $(INSTALL) --editable '.[$(CUDA)]'; fi
	$(BIN)/python benchmarks/gpu_check.py $(PEERS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: $(SOURCES) | $(BIN)/python
	@echo "Installing covey into .venv; this takes a minute or two."
	$(INSTALL) --editable .
	@touch $@

.venv/.dev: $(SOURCES) | $(BIN)/python
	$(INSTALL) --editable '.[all,dev]'
	@touch $@ .venv/.base
