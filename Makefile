PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
LAYERS := discovery export formats inference pipeline training

.PHONY: demo test lint

demo: $(VENV)/installed
	$(BIN)/sptnet-cli demo

test: $(VENV)/installed
	$(BIN)/pytest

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
