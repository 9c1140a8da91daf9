PYTHON ?= python3
BIN := .venv/bin

.PHONY: up demo test test-quick docs lint bench

# Pass options as in: make up ARGS="--port 8080"
up: .venv/.installed
	exec $(BIN)/triage up $(ARGS)

demo: .venv/.installed
	exec $(BIN)/triage up --demo $(ARGS)

# A file's tests stay in one process, so its fixtures start once, and a shared server at most three times.
# Many tests wait for a broker, so three processes keep two cores busy. tests/servers/order.py sets the order.
test: .venv/.installed-dev
	@command -v chromium >/dev/null || $(BIN)/playwright install chromium || echo "No Chromium: browser tests will skip."
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder --cache-clear $(ARGS) $(if $(CI),|| $(BIN)/python tests/second_try.py $$?)

test-quick: .venv/.installed-dev
	$(BIN)/pytest -n 2 --dist loadfile --quick $(ARGS)

# Rewrites the manual's generated tables.
docs: .venv/.installed-dev
	$(BIN)/python -m tests.docs.renew

# Loading the settings needs a key, and must not touch real data.
lint: export TRIAGE_SECRET_KEY = unused
lint: export TRIAGE_DATA_DIR = $(CURDIR)/.venv/no-data
lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@# It has a data folder of its own, or it would connect to a developer's running installation.
	TRIAGE_DATA_DIR=.venv/no-data $(BIN)/python -W ignore::RuntimeWarning manage.py makemigrations --check --dry-run

bench: .venv/.installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable .
	@touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/.installed
