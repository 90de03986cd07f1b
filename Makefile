# Each target sets up .venv first. Nothing but Python 3.11 or newer and make is needed.
PYTHON ?= python3
BIN := .venv/bin
# uv installs the lock file in seconds; it compiles bytecode so that workers start quickly.
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -c requirements.lock

.PHONY: demo maps test lint docs bench lock

demo: .venv/.installed
	$(BIN)/leafscape demo

maps: .venv/.installed
	$(BIN)/leafscape run global_maps

test: .venv/.installed-test
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

lint: .venv/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed
	$(BIN)/python docs/make_reference.py

bench: .venv/.installed
	@test -f benchmarks/$(B).py || { echo "usage: make bench B=NAME, a script in benchmarks/"; exit 2; }
	$(if $(wildcard benchmarks/requirements/$(B).txt),$(INSTALL) -r benchmarks/requirements/$(B).txt)
	@$(BIN)/python benchmarks/$(B).py $(ARGS)

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --group test \
		--no-header --no-annotate -o requirements.lock pyproject.toml

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -c requirements.lock uv

.venv/.installed: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) -e .
	@touch $@

.venv/.installed-test: .venv/.installed
	$(INSTALL) -e ".[slurm,mpi,gateway,kubernetes,s3]" --group test
	@touch $@
