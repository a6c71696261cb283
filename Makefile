PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: setup demo test lint benchmark

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

runs/diabetes.csv: | $(INSTALLED)
	mkdir -p runs
	$(BIN)/python -c "from sklearn.datasets import load_diabetes as load; load(as_frame=True, scaled=False).frame.to_csv('$@', index=False)"

demo: $(INSTALLED) runs/diabetes.csv
	$(BIN)/lit-d2l tune --config table --data.path runs/diabetes.csv --data.target target --search.trials 12

test: $(INSTALLED)
	$(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 8 --dist worksteal

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --editable '.[benchmark]'
	$(BIN)/python benchmarks/speed.py
