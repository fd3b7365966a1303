PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test quick lint docs bench

demo: .venv/plain
	$(BIN)/fedgym demo

# pytest already fills the cores, so a test starts no threads or workers unless it asks for them.
test: .venv/dev
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 LOKY_MAX_CPU_COUNT=1 $(BIN)/pytest -q -n auto

quick: .venv/dev
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 LOKY_MAX_CPU_COUNT=1 $(BIN)/pytest -q -n auto -m "not slow"

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev
	$(BIN)/mkdocs build --strict

# Hours for all of them. `make bench NAMES="speed safety.wild"` runs some.
NAMES ?= all
bench: .venv/dev .venv-peers/ready
	$(BIN)/python -m benchmarks $(NAMES)

.venv/plain: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: .venv/plain constraints.txt
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@

.venv-peers/ready: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -r benchmarks/peers.txt
	touch $@
