# Each target sets up .venv by itself. EXTRAS adds optional ones, as in `make test EXTRAS=dace`.
PYTHON ?= python3
CUDA ?= cuda13
EXTRAS ?=
WORKERS ?= 2

BIN := .venv/bin
needs = $(addprefix .venv/.has-,$(1) $(EXTRAS))

.PHONY: demo test lint docs packages
# Two pips must not write to one environment at once.
.NOTPARALLEL:

demo: $(call needs,$(CUDA))
	@echo "A halo exchange with six neighbours, one copy at a time:"
	$(BIN)/copyplan plan examples/halo.json -D N=128 --policy rules
	@echo "The same, planned as a whole:"
	$(BIN)/copyplan plan examples/halo.json -D N=128 --policy tuned
	$(BIN)/copyplan compile examples/halo.json --policy rules -o out/rules
	$(BIN)/copyplan compile examples/halo.json --policy tuned -o out/tuned
	@echo "The next graph is wrong on purpose:"
	@$(BIN)/copyplan lint examples/refused_in_kernel.json; test $$? -eq 1

test: $(call needs,$(CUDA) test)
	$(BIN)/python -m pytest -n $(WORKERS) --dist worksteal $(ARGS)

lint: $(call needs,dev)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(call needs,docs)
	$(BIN)/mkdocs build --strict

packages:
	PYTHON=$(PYTHON) bash .ci/packages

.venv/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("copyplan needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
