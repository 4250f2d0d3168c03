PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= cpu,train
BIN := $(abspath $(VENV))/bin
OWN_UV := $(abspath .uv)/bin/uv
UV := $(or $(shell command -v uv),$(OWN_UV))

.PHONY: install demo test lint wheel-check constraints

install: | $(BIN)/python $(UV)
	$(UV) pip install --python $(BIN)/python --editable ".[$(EXTRAS)]"

demo: $(VENV)/installed
	$(BIN)/sptnet-cli demo

# Many tests wait for other processes, so several files run at once, each on one thread.
# In name order, the slow tests of the docs start early.
test: $(VENV)/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder -rs

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --package sptnet
	$(BIN)/lint-imports

wheel-check: | $(UV)
	UV=$(UV) ops/check-wheel.sh

# One list serves all images, so the extras that exclude each other are resolved together.
constraints: | $(UV)
	$(UV) pip compile pyproject.toml --extra cpu --extra gpu --extra train --upgrade --quiet \
	    --python-platform x86_64-manylinux_2_34 --no-annotate \
	    --custom-compile-command "make constraints" --output-file ops/constraints.txt

$(VENV)/installed: pyproject.toml $(BIN)/python
	$(MAKE) install EXTRAS=$(EXTRAS),dev
	touch $@

# uv finds the Python that .python-version names, or fetches it.
$(BIN)/python: | $(UV)
	$(UV) venv --seed $(VENV)

# In the checkout, pyenv would refuse to run any Python but the one in .python-version.
$(OWN_UV):
	cd / && $(PYTHON) -m venv $(abspath .uv)
	.uv/bin/pip install --quiet uv
