PYTHON ?= python3
TEST ?= tests
FUZZ_SECONDS ?= 300
BIN := .venv/bin
UV := .tools/uv/bin/uv
READY := .venv/.ready
PYTEST := $(BIN)/pytest -n 2 --dist worksteal

.PHONY: demo test test-all test-databases test-servers test-live test-long fuzz format lint type pins bench docs docs-pins dist

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv

# With this set, each process that a test starts would compile all its imports again.
unexport PYTHONDONTWRITEBYTECODE

$(READY): pyproject.toml requirements-dev.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv
	$(UV) pip sync --quiet --python .venv requirements-dev.txt
	touch $@

demo: $(READY)
	$(BIN)/langgraph-tigris demo

test: $(READY)
	$(PYTEST) -m "not slow" $(TEST)

# Adds the tests that need a server or start slow processes.
test-all: test
	$(PYTEST) -m slow $(TEST)

.tools/databases/bin/mongod:
	micromamba create -y -q -p $(CURDIR)/.tools/databases -c conda-forge mongodb redis-server

# The MongoDB and Redis URLs, against real servers.
test-databases: $(READY) .tools/databases/bin/mongod
	PATH="$(CURDIR)/.tools/databases/bin:$$PATH" $(BIN)/pytest tests/databases

.tools/garage/.ready: .tools/%/.ready:
	micromamba create -y -q -p $(CURDIR)/.tools/$* -c conda-forge $*
	touch $@

# The tests that use MinIO, on another server. Some fail there: docs/reliability.md says which, and why.
SERVERS ?= garage
test-servers: $(READY) $(SERVERS:%=.tools/%/.ready)
	status=0; for server in $(SERVERS); do \
		PATH="$(CURDIR)/.tools/$$server/bin:$$PATH" TEST_SERVER=$$server $(BIN)/pytest -m server $(TEST) || status=1; \
	done; exit $$status

# Whether Tigris does what the library assumes. It makes and deletes objects, snapshots and buckets in your account.
test-live:
	@test -n "$$TIGRIS_TEST_BUCKET" -a -n "$$AWS_ACCESS_KEY_ID" -a -n "$$AWS_SECRET_ACCESS_KEY" || { \
		echo "Set TIGRIS_TEST_BUCKET to a spare Single-region or Multi-region Tigris bucket with snapshots on,"; \
		echo "and AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY to a key that may create buckets."; exit 2; } >&2
	$(MAKE) $(READY)
	$(BIN)/pytest -v -m live $(TEST)

# Every test, with the proofs of docs/reliability.md at full length. On two cores it takes one or two hours.
test-long: $(READY)
	TEST_LONG=1 $(BIN)/pytest -n 2 --dist worksteal -rfP --timeout 3600 $(TEST)

fuzz: $(READY)
	$(UV) pip install --quiet --python .venv atheris
	for target in keys manifests deltas items packs; do \
		$(BIN)/python -m tests.fuzz $$target -max_total_time=$(FUZZ_SECONDS) -timeout=10 -rss_limit_mb=2048 || exit; \
	done

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo

type: $(READY)
	$(BIN)/mypy

pins: | $(UV)
	$(UV) export --quiet --all-extras --no-hashes --no-header --no-annotate -o requirements-dev.txt

# The site reads LangGraph's base classes as source, without their dependencies, and ruff wraps its signatures.
.venv-docs/.ready: docs/mkdocs/requirements.txt requirements-dev.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv-docs
	grep -E '^(langgraph-checkpoint|ruff)==' requirements-dev.txt | $(UV) pip sync --quiet --python .venv-docs $< -
	touch $@

# Builds the site in site/.
docs: .venv-docs/.ready $(READY)
	.venv-docs/bin/mkdocs build --strict
	$(BIN)/python docs/mkdocs/check.py site

docs-pins: | $(UV)
	printf '%s\n' 'mkdocs<2' mkdocs-material mkdocstrings-python | $(UV) pip compile --quiet --upgrade \
		--python-version 3.11 --no-header --no-annotate -o docs/mkdocs/requirements.txt -

# The wheel is built from the sdist, so a file that the sdist lacks is missed in both.
dist: | $(UV)
	rm -rf dist
	$(UV) build --quiet --python $(PYTHON) --no-create-gitignore
	$(UV) tool run --quiet --python $(PYTHON) twine check --strict dist/*
	$(PYTHON) .github/check_dist.py dist/*
	set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	for file in dist/*; do \
		$(UV) venv --quiet --python $(PYTHON) "$$scratch/venv"; \
		$(UV) pip install --quiet --python "$$scratch/venv" "$$file"; \
		mkdir "$$scratch/empty"; \
		(cd "$$scratch/empty"; ../venv/bin/langgraph-tigris demo; \
			../venv/bin/python -c 'from langgraph_tigris import *; from langgraph_tigris.aio import *'); \
		rm -rf "$$scratch/venv" "$$scratch/empty"; \
	done

.venv-bench/.ready: pyproject.toml benchmarks/requirements.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv-bench
	$(UV) pip install --quiet --python .venv-bench -r benchmarks/requirements.txt
	touch $@

.tools/bench/bin/minio:
	micromamba create -y -q -p $(CURDIR)/.tools/bench -c conda-forge minio-server postgresql pgvector

# BENCH="scorecard store" runs only those.
bench: .venv-bench/.ready .tools/bench/bin/minio
	PATH="$(CURDIR)/.tools/bench/bin:$$PATH" .venv-bench/bin/python -m benchmarks $(BENCH)
