# Needs Python 3.11 or later, make and a C compiler. Each target sets up .venv first.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
WITH_CUPY := $(VENV)/.with-cupy
WITH_JUPYTER := $(VENV)/.with-jupyter

# These variables pin NumPy's BLAS to older kernels, which would flatter every comparison.
MEASURE := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python

# The tests start hundreds of processes, and each would compile the sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-thorough test-gpu lint bench bench-gpu gpu-report notebooks docs setup clean

demo: setup
	$(MEASURE) bench/demo.py

test: lint
	$(BIN)/pytest -n 2 --dist worksteal $(PYTEST_ARGS)

# Three times the random cases, and the longest jobs on several ranks.
test-thorough:
	DISTAL_THOROUGH=1 $(MAKE) test

# Without a GPU its tests fail here, where under `make test` they skip.
test-gpu: $(WITH_CUPY)
	DISTAL_REQUIRE_GPU=1 $(BIN)/pytest tests/*/test_gpu*.py tests/leaves/test_cupynumeric_leaf.py \
		tests/compiler/test_properties.py tests/algorithms $(PYTEST_ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(MEASURE) bench/contractions.py $(BENCH_ARGS)

bench-gpu: $(WITH_CUPY)
	$(MEASURE) bench/gpu.py $(BENCH_ARGS)

gpu-report: $(WITH_CUPY)
	$(BIN)/python bench/report.py $(BENCH_ARGS)

notebooks: $(WITH_JUPYTER)
	OPENBLAS_THREAD_TIMEOUT=20 $(BIN)/jupyter lab notebooks $(JUPYTER_ARGS)

docs: setup
	$(BIN)/mkdocs build --strict --site-dir build/manual

setup: $(INSTALLED)

$(WITH_JUPYTER): $(INSTALLED)
	$(BIN)/python -m pip install --editable '.[cluster,notebooks]'
	touch $@

$(WITH_CUPY): $(INSTALLED)
	$(BIN)/python -m pip install --editable '.[test,gpu]'
	touch $@

# cuPyNumeric 26.1 requires legate==26.01.*, which before pip 24.1 matches no version.
$(INSTALLED): pyproject.toml setup.py $(wildcard src/distal_legate/runtime/stand_in/*.c)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=24.1'
	$(BIN)/python -m pip install --editable '.[cluster,test]'
	touch $@

clean:
	rm -rf $(VENV) build dist src/*.egg-info src/distal_legate/runtime/stand_in/*.so
