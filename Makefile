# Every target installs what it needs into $(VENV). It takes Python 3.10 or newer.
PYTHON ?= python3
# Any target can run on another supported Airflow, as in: make test-plans AIRFLOW=3.3
VENV ?= .venv$(AIRFLOW:%=-%)
BIN := $(VENV)/bin
# The exact version of every package. `make pins` renews these lists.
PINS ?= pins/airflow-$(or $(AIRFLOW),3.4).txt
INSTALL := $(BIN)/python -m pip install -qq --disable-pip-version-check $(PINS:%=--constraint %)
# The target that test-oldest and test-newest run.
TESTS ?= pytest
# Debian's packages that build MySQL's driver, and the servers of `make test-engines`.
MYSQL_DRIVER_PACKAGES := gcc libmariadb-dev pkg-config python3-dev
ENGINE_PACKAGES := default-jre-headless postgresql mariadb-server $(MYSQL_DRIVER_PACKAGES)

.PHONY: help demo demo-ui stack test lint test-quick test-live pytest bench pages lint-pages
.PHONY: pins fuzz test-long test-plans test-oldest test-newest test-stack test-mysql test-engines
.DELETE_ON_ERROR:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "make %-12s %s\n", $$1, $$2}' Makefile

demo: $(VENV)/.duckdb ## Run the example under a real scheduler, and print its report
	@$(BIN)/python -m scripts.demo

demo-ui: $(VENV)/.duckdb ## The same, and keep Airflow's UI open until Ctrl-C
	@$(BIN)/python -m scripts.demo --keep

stack: $(VENV)/.stack ## Run the example on PostgreSQL, Redis and Celery workers until Ctrl-C
	@$(BIN)/python -m scripts.stack

test: lint test-quick test-live ## Run ruff, mypy and the tests, as CI does

lint: $(VENV)/.test lint-pages ## Check style, types and the direction of imports
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

lint-pages: $(VENV)/.test ui/node_modules/.package-lock.json ## Check the pages' code, and that their bundle is current
	$(BIN)/python -m scripts.page_types --check
	npm --prefix ui run --silent lint

pages: $(VENV)/.test ui/node_modules/.package-lock.json ## Format ui/, and build the pages' bundle from it
	$(BIN)/python -m scripts.page_types
	npm --prefix ui run --silent format
	npm --prefix ui run --silent build

test-quick: $(VENV)/.test ## Run the tests that start no Airflow or database server
	$(BIN)/pytest -m "not live and not long"

test-live: $(VENV)/.test ## Run the tests that do
	$(BIN)/pytest -m "live and not long"

pytest: $(VENV)/.test ## Run chosen tests, as in: make pytest ARGS=tests/lineage
	$(BIN)/pytest -m "not long" $(ARGS)

test-long: $(VENV)/.test ## Run the long tests, such as the three ways to install
	$(BIN)/pytest -m long --ignore tests/stack --ignore tests/warehouses $(ARGS)

fuzz: $(VENV)/.test ## Give the SQL and script readers 90,000 mangled files, which must not crash or hang them
	$(BIN)/pytest tests/lineage/test_fuzzing.py

test-plans: $(VENV)/.test ## Run the live tests of all that writes to Airflow's database
	$(BIN)/pytest $(addprefix tests/live/test_,operations.py plans.py rerun.py last_check.py) $(ARGS)

test-stack: $(VENV)/.stack ## Kill each part of the Celery stack in turn, mid-run
	$(BIN)/pytest tests/stack/test_stack.py $(ARGS)

test-mysql: ## Run Airflow on MySQL 8, whose mysqld must be on the PATH, with a git DAG bundle
	scripts/debian_packages.sh $(MYSQL_DRIVER_PACKAGES)
	$(MAKE) $(VENV)/.test-mysql
	$(BIN)/pytest tests/stack/test_mysql_and_git.py $(ARGS)

test-engines: ## Install Spark, PostgreSQL and MariaDB, and run a typical node on each
	scripts/debian_packages.sh $(ENGINE_PACKAGES)
	$(MAKE) .venv-engines/.test-engines VENV=.venv-engines
	.venv-engines/bin/pytest tests/warehouses $(ARGS)

test-oldest: ## Run the tests on the oldest supported Airflow. TESTS=test-long runs the long ones.
	$(MAKE) $(TESTS) AIRFLOW=3.2

test-newest: ## The same on the newest packages that pyproject.toml allows, without pins
	rm -rf .venv-newest
	$(MAKE) $(TESTS) VENV=.venv-newest PINS=

pins: | $(BIN)/pip ## Renew the lists of exact versions in pins/
	$(BIN)/python -m pip install -qq --disable-pip-version-check uv
	for wanted in pins/*.in; do \
		$(BIN)/uv pip compile pyproject.toml docker/requirements.txt $$wanted \
			--extra test --extra test-engines --extra test-mysql \
			--universal --python-version 3.10 --upgrade --no-annotate --quiet \
			--custom-compile-command "make pins" --output-file $${wanted%.in}.txt || exit; \
	done

bench: $(VENV)/.test ## Run the benchmark
	$(BIN)/python -m benchmarks.run $(ARGS)

ui/node_modules/.package-lock.json: ui/package-lock.json
	@command -v npm >/dev/null || { echo "This takes Node 18 or newer, with npm."; exit 1; }
	npm --prefix ui ci --loglevel error

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 10) else \
		"This takes Python 3.10 or newer. Name one, as in: make demo PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

# Each of these files records that the extra of its name is installed.
$(addprefix $(VENV)/.,duckdb test test-engines test-mysql): pyproject.toml $(PINS) | $(BIN)/pip
	@echo "Installing Airflow and airflow-dwdeps into $(VENV), which takes a few minutes ..."
	$(INSTALL) --editable ".[$(subst .,,$(@F))]"
	@touch $@

$(VENV)/.stack: docker/requirements.txt $(VENV)/.test
	$(INSTALL) --requirement $<
	@touch $@
