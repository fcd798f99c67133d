# Needs Python 3.11 or later, make and a C compiler. Each target sets up .venv first.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed

# These variables pin NumPy's BLAS to older kernels, which would flatter every comparison.
MEASURE := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python

.PHONY: demo test lint bench setup clean

demo: setup
	$(MEASURE) bench/demo.py

test: lint
	$(BIN)/pytest $(PYTEST_ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(MEASURE) bench/contractions.py $(BENCH_ARGS)

setup: $(INSTALLED)

# The pip that comes with Python 3.11 cannot resolve cuPyNumeric 26.1.
$(INSTALLED): pyproject.toml setup.py src/distal_legate/runtime/stand_in/libcuda.c
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade pip
	$(BIN)/python -m pip install --editable '.[cluster,test]'
	touch $@

clean:
	rm -rf $(VENV) build dist src/*.egg-info src/distal_legate/runtime/stand_in/*.so
