PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 8 --dist worksteal
INSTALLED := .venv/installed
FLOORS := .venv/floors
OLDEST := 3.12
# Between them, these reach every dependency: stacks, text, trees, estimators, searches, studies, reports and old runs.
END_TO_END := \
	'tests/test_zoo.py::test_a_stack_of_one_fits_as_a_trainer_does[Measured]' \
	tests/test_blend.py::test_a_search_delivers_a_blend_with_every_kind_of_tree \
	tests/test_text_and_levels.py::test_no_feature_depends_on_a_held_out_target \
	tests/test_any_estimator.py::test_a_fold_may_lack_a_class \
	tests/test_any_estimator.py::test_the_command_line_trains_and_applies_an_estimator \
	tests/test_estimators.py::test_the_classifier_keeps_its_labels_in_a_pipeline \
	tests/test_compare.py::test_runs_of_format_1_compare_where_they_have_predictions \
	tests/test_display.py::test_repr_is_what_the_command_prints

.PHONY: setup demo test test-all floors-setup floors lint benchmark

setup: $(INSTALLED)

# The floors may be making .venv at the same moment, which mkdir -p bears and venv does not.
$(INSTALLED): pyproject.toml
	mkdir -p .venv
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

runs/diabetes.csv: | $(INSTALLED)
	mkdir -p runs
	$(BIN)/python -c "from sklearn.datasets import load_diabetes as load; load(as_frame=True, scaled=False).frame.to_csv('$@', index=False)"

demo: $(INSTALLED) runs/diabetes.csv
	$(BIN)/lit-d2l tune --config table --data.path runs/diabetes.csv --data.target target --search.trials 12

test: $(INSTALLED)
	$(PYTEST) -m 'not long'

test-all: $(INSTALLED)
	$(PYTEST)

# The oldest Python and libraries that pyproject.toml allows. Under pyenv, the variable makes that Python visible.
$(FLOORS)/installed: .ci/floors.py pyproject.toml
	PYENV_VERSION=$(OLDEST) python$(OLDEST) -m venv --clear $(FLOORS)
	$(FLOORS)/bin/python -m pip install --quiet --upgrade pip packaging
	$(FLOORS)/bin/python .ci/floors.py > $(FLOORS)/pins.txt
	$(FLOORS)/bin/python -m pip install --quiet --no-compile --constraint $(FLOORS)/pins.txt --editable '.[dev]'
	touch $@

floors-setup: $(FLOORS)/installed

floors: floors-setup
	$(FLOORS)/bin/python -m pytest -q tests/tables $(END_TO_END)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --editable '.[benchmark]'
	$(BIN)/python benchmarks/speed.py
