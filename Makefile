PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
LAYERS := discovery export formats inference pipeline training

.PHONY: demo test lint

demo: $(VENV)/installed
	$(BIN)/sptnet-cli demo

# Many tests wait for other processes, so several files run at once, each on one thread.
test: $(VENV)/installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 4 --dist loadfile -rs

# mypy needs the folders nested as they install.
lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/nested && mkdir -p build/nested
	cp -R sptnet build/nested/ && cp -R $(LAYERS) build/nested/sptnet/
	cd build/nested && $(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../../.mypy_cache -p sptnet

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --editable ".[cpu,train,dev]"
	touch $@
