PYTHON ?= python3
TEST ?= tests
BIN := .venv/bin
UV := .tools/uv/bin/uv
READY := .venv/.ready

.PHONY: demo test format lint type pins bench

$(UV):
	$(PYTHON) -m venv .tools/uv
	.tools/uv/bin/pip install --quiet uv

$(READY): pyproject.toml requirements-dev.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv
	$(UV) pip sync --quiet --python .venv requirements-dev.txt
	touch $@

demo: $(READY)
	$(BIN)/langgraph-tigris demo

test: $(READY)
	$(BIN)/pytest -n 2 $(TEST)

format: $(READY)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

type: $(READY)
	$(BIN)/mypy

pins: | $(UV)
	$(UV) export --quiet --all-extras --no-hashes --no-header --no-annotate -o requirements-dev.txt

.venv-bench/.ready: pyproject.toml benchmarks/requirements.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python $(PYTHON) .venv-bench
	$(UV) pip install --quiet --python .venv-bench -r benchmarks/requirements.txt
	touch $@

.tools/bench/bin/minio:
	micromamba create -y -q -p $(CURDIR)/.tools/bench -c conda-forge minio-server postgresql pgvector

# BENCH="scorecard store" runs only those.
bench: .venv-bench/.ready .tools/bench/bin/minio
	PATH="$(CURDIR)/.tools/bench/bin:$$PATH" .venv-bench/bin/python -m benchmarks $(BENCH)
