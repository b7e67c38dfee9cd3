PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
NODE_PEERS = tests/node/node_modules/.package-lock.json

.PHONY: demo test check format docs chaos

demo: $(VENV)/.run  ## Show the main job in the terminal
	@$(BIN)/python examples/demo.py

# Without Node.js, the tests against servers from npm are skipped.
test: $(VENV)/.dev $(VENV)/schemathesis/.ready $(if $(shell command -v npm),$(NODE_PEERS))  ## Run the tests
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadgroup

check: $(VENV)/.dev  ## Lint the code, its types, its imports and the template
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/cfn-lint template.yaml

format: $(VENV)/.dev
	$(BIN)/ruff format
	$(BIN)/ruff check --fix

docs: $(VENV)/.dev  ## Rewrite the parts of the docs that are made from the code
	$(BIN)/python docs/generate.py

chaos: $(VENV)/.dev  ## Kill processes at random under load; takes some minutes
	$(BIN)/python -m tests.guarantees.chaos

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Callgate needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[local]'
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[local,dev]'
	@touch $@ $(VENV)/.run

$(NODE_PEERS): tests/node/package-lock.json
	cd tests/node && npm ci --ignore-scripts --no-audit --no-fund

$(VENV)/schemathesis/.ready: tests/schemathesis-requirements.txt | $(BIN)/pip
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --requirement $<
	@touch $@
