BIN := .venv/bin

.PHONY: install test test-flink test-sources test-strain test-install lint demo bench soak

install:
	@scripts/setup install

# ARGS go to pytest, e.g. make test ARGS="-k captures"
test:
	@scripts/setup test
	$(BIN)/pytest -n 2 -m "not flink and not sources and not strain and not install" $(ARGS)

# One at a time: a cluster takes 2 GB of memory, and both cores while it starts.
test-flink:
	@scripts/setup test-flink
	$(BIN)/pytest -m flink $(ARGS)

test-sources:
	@scripts/setup test-sources
	$(BIN)/pytest -n 2 -m sources $(ARGS)

test-strain:
	@scripts/setup test
	$(BIN)/pytest -n 2 -m "strain and not flink and not sources" $(ARGS)

test-install:
	@scripts/setup test-install
	$(BIN)/pytest -m install $(ARGS)

lint:
	@scripts/setup lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo:
	@scripts/setup demo
	@$(BIN)/python -m scripts.demo

# make bench ARGS=--help lists the options
bench:
	@scripts/setup bench
	@$(BIN)/python -m scripts.bench $(ARGS)

# make soak ARGS=--help lists the options
soak:
	@scripts/setup test-flink
	@$(BIN)/python -m scripts.soak $(ARGS)
