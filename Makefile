VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test lint

demo: $(VENV)/core
	$(BIN)/nnapy run examples/digits.tflite examples/digit.png --labels examples/digits.txt

test: $(VENV)/test
	$(BIN)/pytest -n auto --dist worksteal

lint: $(VENV)/lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	python3 -m venv $(VENV)

$(VENV)/core: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/test $(VENV)/lint: $(VENV)/%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
