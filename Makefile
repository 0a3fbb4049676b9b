# Each target sets up what it needs, in a virtual environment of its own.

PYTHON ?= python3
VENV ?= .venv
# Published models: see benchmarks/models.py for the folder's layout.
MODELS ?= $(ULNA_TEST_MODELS)
THREADS ?= 2

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --quiet --disable-pip-version-check

.PHONY: help demo test test-full lint bench clean

help:
	@echo "make demo               rank sentences against a query with MiniLM"
	@echo "make test               ruff, mypy and the tests; set ULNA_TEST_MODELS to test whole models too"
	@echo "make test-full          the same, with every seeded case and the install tests"
	@echo "make lint               ruff and mypy alone"
	@echo "make bench MODELS=DIR   time Ulna beside LiteRT, ONNX Runtime and OpenVINO"
	@echo "make clean              remove the virtual environment and the tools' caches"

demo: $(VENV)/has-demo
	$(BIN)/python examples/rank_sentences.py

# Each worker runs models on several threads, so more workers than this only get in each other's way.
test: lint
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test-full: export ULNA_TEST_FULL = 1
test-full: test

lint: $(VENV)/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(if $(MODELS),$(VENV)/has-benchmark)
	$(if $(MODELS),,$(error name a folder of models, as in: make bench MODELS=DIR))
	$(BIN)/python -m benchmarks.latency "$(MODELS)" --threads $(THREADS) --openvino

clean:
	rm -rf .venv .mypy_cache .pytest_cache .ruff_cache .hypothesis

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra of pyproject.toml. OpenVINO brings a package that reports usage when OpenVINO is imported.
$(VENV)/has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) install --constraint constraints.txt --editable ".[$*]"
	$(if $(filter benchmark,$*),$(PIP) uninstall --yes openvino-telemetry)
	@touch $@

.PRECIOUS: $(BIN)/pip
