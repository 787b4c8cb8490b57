PYTHON ?= python3
NEWEST_PYTHON ?= python3.13
VENV := .venv
BIN := $(VENV)/bin
OTHERS := .venvs
# Numba's releases would overwrite each other's compiled code beside the source.
PYTEST = NUMBA_CACHE_DIR=$(abspath $(<D))/numba $(<D)/bin/python -m pytest

.PHONY: demo test test-floors test-newest test-models environments lint clean

demo: $(VENV)/.package
	$(BIN)/recourse-graph demo

test: $(VENV)/.test
	$(BIN)/python -m pytest

# With exactly the lowest releases that setup.cfg allows; PYTHON must be the lowest too.
test-floors: $(OTHERS)/floors/.ready
	$(PYTEST)

test-newest: $(OTHERS)/newest/.ready
	$(PYTEST) -m "not slow"

# With the heavy model libraries, and so with the pandas that lifelines allows.
test-models: $(OTHERS)/models/.ready
	$(PYTEST) $(patsubst %,tests/test_%.py,docs libraries storage versions)

environments: $(VENV)/.test $(patsubst %,$(OTHERS)/%/.ready,floors newest models)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

clean:
	rm -rf $(VENV) $(OTHERS) build *.egg-info

$(VENV)/.package: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.test $(VENV)/.lint: $(VENV)/.%: $(VENV)/.package
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

$(OTHERS)/floors/.ready: setup.cfg
	$(PYTHON) -m venv --clear $(@D)
	sed -nE 's/^ +([[:alnum:]_.-]+)(\[.*\])? *>=/\1==/p' setup.cfg > $(@D)/floors.txt
	$(@D)/bin/python -m pip install --quiet --requirement $(@D)/floors.txt --editable ".[test]"
	touch $@

$(OTHERS)/newest/.ready: setup.cfg
	$(NEWEST_PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --editable ".[test]"
	touch $@

# TORCH can name a smaller build than the default one, which on Linux brings gigabytes of CUDA.
$(OTHERS)/models/.ready: setup.cfg
	$(PYTHON) -m venv --clear $(@D)
	$(@D)/bin/python -m pip install --quiet --editable ".[test,models]" $(TORCH)
	touch $@
