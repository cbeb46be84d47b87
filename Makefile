PYTHON ?= python3
BIN := .venv/bin
PYTEST := -m pytest -n auto --dist loadfile

.PHONY: demo test test-kernels test-lowest lint docs bench clean

demo: .venv/.installed
	@mkdir -p build
	$(BIN)/neurodyn track example-4.1 --out build/demo.csv --plot build/demo.png

# The tests already use every core, and BLAS's own waiting threads would double their time.
test test-kernels test-lowest: export OPENBLAS_NUM_THREADS = 1

test: .venv/.installed-dev
	$(BIN)/python $(PYTEST)

# Plain Python checks every index. A generic processor has no wide vectors, and the stock way is
# what an unknown release of Numba gets.
test-kernels: .venv/.installed-dev
	NUMBA_DISABLE_JIT=1 $(BIN)/python $(PYTEST) -m kernels tests
	NUMBA_CPU_NAME=generic $(BIN)/python $(PYTEST) -m kernels tests
	NEURODYN_STOCK_NUMBA=1 $(BIN)/python $(PYTEST) -m kernels tests/native tests/online

# The oldest version of each dependency that pyproject.toml allows. They need Python 3.11 or 3.12.
test-lowest: build/lowest/.installed
	build/lowest/bin/python $(PYTEST) -m kernels tests
	build/lowest/bin/python $(PYTEST) tests/io tests/signals tests/cli/test_frame.py tests/test_resources.py

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.installed-dev
	$(BIN)/python docs/write_reference.py

# `make bench ONLY="tracking online"` runs some of the suites.
bench: .venv/.installed-bench
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m benchmarks $(ONLY)

clean:
	rm -rf .venv build dist

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/.installed-%: .venv/.installed
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@

build/lowest/.installed: pyproject.toml
	$(PYTHON) -m venv --clear build/lowest
	sed -n '/^dependencies/,/^]/s/^ *"\(.*\)>=\([^,"]*\).*/\1==\2/p' pyproject.toml > build/lowest/pins.txt
	build/lowest/bin/python -m pip install --quiet --no-compile -r build/lowest/pins.txt \
		--editable . hypothesis mpmath openpyxl pytest pytest-xdist
	@touch $@
