PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
FLOORS := .venv/floors
# Between them, these reach every dependency: text, trees, estimators, searches, studies, reports and old runs.
END_TO_END := \
	tests/test_blend.py::test_a_search_delivers_a_blend_with_every_kind_of_tree \
	tests/test_text_and_levels.py::test_no_feature_depends_on_a_held_out_target \
	tests/test_any_estimator.py::test_a_fold_may_lack_a_class \
	tests/test_any_estimator.py::test_the_command_line_trains_and_applies_an_estimator \
	tests/test_estimators.py::test_the_classifier_keeps_its_labels_in_a_pipeline \
	tests/test_compare.py::test_runs_of_format_1_compare_where_they_have_predictions \
	tests/test_display.py::test_repr_is_what_the_command_prints

.PHONY: setup demo test floors lint benchmark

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

# The oldest versions that pyproject.toml allows, in a second environment that borrows the rest from .venv.
$(FLOORS)/installed: .ci/floors.py $(INSTALLED)
	$(BIN)/python -m venv --clear --without-pip $(FLOORS)
	$(BIN)/python -c "import site; print(f'import site; site.addsitedir({site.getsitepackages()[0]!r})')" \
		> "$$($(FLOORS)/bin/python -c 'import site; print(site.getsitepackages()[0])')/borrowed.pth"
	$(BIN)/python .ci/floors.py > $(FLOORS)/pins.txt
	$(FLOORS)/bin/python -m pip install --quiet --no-compile --requirement $(FLOORS)/pins.txt
	touch $@

# A newer package in .venv may announce a plugin that its older self lacks.
floors: $(FLOORS)/installed
	$(FLOORS)/bin/python -m pytest -q --disable-plugin-autoload tests/tables $(END_TO_END)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --editable '.[benchmark]'
	$(BIN)/python benchmarks/speed.py
