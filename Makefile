# Each target sets up the environment that it needs. The demo runs on python3. The other targets
# run on the version in .python-version, for which all their dependencies have wheels.
# PYTHON=/path/to/python overrides either.
VERSION := $(shell cat .python-version)
DEMO_PYTHON = $(or $(PYTHON),python3)
DEVELOPMENT_PYTHON = $(or $(PYTHON),python$(VERSION))
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-r record-r lint docs vignettes benchmark benchmark-quick
.PRECIOUS: $(VENV)/has-%

demo: .venv-demo/has-multipen
	@mkdir -p build && cd build && ../.venv-demo/bin/python ../vignettes/first_gam.py

test: $(VENV)/has-test
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

# These two need R 4.5 or later on PATH, with mgcv, glmnet and MASS.
test-r: $(VENV)/has-test $(VENV)/has-r
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 -m live

record-r: $(VENV)/has-test
	$(BIN)/python -m tests.r_compat.record

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/has-docs
	$(BIN)/sphinx-build --fail-on-warning --fresh-env --quiet docs build/docs

# Needs R, as test-r does.
vignettes: $(VENV)/has-test $(VENV)/has-r
	mkdir -p build/vignettes && cd build/vignettes && \
	for script in ../../vignettes/*.py; do $(abspath $(BIN))/python $$script || exit; done

# These two need R, as test-r does, and micromamba.
benchmark-quick: $(VENV)/has-peers
	$(BIN)/python benchmarks/run.py --quick

benchmark: $(VENV)/has-peers $(VENV)/has-dask $(VENV)/has-sklearn $(VENV)/has-r
	$(BIN)/python benchmarks/run.py
	$(BIN)/python benchmarks/out_of_core.py
	$(BIN)/python benchmarks/paper.py
	$(BIN)/python benchmarks/freeing.py
	$(BIN)/python benchmarks/agreement.py
	$(BIN)/python benchmarks/coverage_and_level.py
	$(BIN)/python benchmarks/significance.py
	$(BIN)/python benchmarks/new_level_coverage.py
	$(BIN)/python benchmarks/separation.py
	$(BIN)/python benchmarks/calibration.py
	$(BIN)/python benchmarks/pooling.py

.venv-demo/has-multipen: pyproject.toml
	$(DEMO_PYTHON) -m venv --clear .venv-demo
	.venv-demo/bin/pip install --quiet --editable .
	@touch $@

$(VENV)/has-multipen: pyproject.toml .python-version
	@$(DEVELOPMENT_PYTHON) --version 2>/dev/null | grep -q '^Python $(VERSION)\.' || { \
	echo "This target needs Python $(VERSION): put python$(VERSION) on PATH, or pass PYTHON=/path/to/python$(VERSION)." >&2; \
	exit 1; }
	$(DEVELOPMENT_PYTHON) -m venv --clear $(VENV)
	$(BIN)/pip install --quiet --editable .
	@touch $@

# adelie has no wheel past Python 3.12, so it gets a separate environment.
$(VENV)/has-peers: $(VENV)/has-multipen benchmarks/requirements.txt
	$(BIN)/pip install --quiet -r benchmarks/requirements.txt
	micromamba create --yes --quiet --prefix $(CURDIR)/.venv-adelie --channel conda-forge python=3.12 pip
	.venv-adelie/bin/pip install --quiet adelie
	@touch $@

$(VENV)/has-%: $(VENV)/has-multipen
	RPY2_CFFI_MODE=ABI $(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
