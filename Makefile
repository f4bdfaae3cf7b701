PYTHON ?= python3
BIN := .venv/bin
# Kernels check no bounds, so the model's tests run once more on kernels that do.
CHECKED := NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=$(CURDIR)/.venv/checked-kernels

.PHONY: demo test test-kafka test-cluster lint chaos bench clean

demo: .venv/demo.installed
	$(BIN)/stream-nb demo

test: .venv/test.installed
	$(BIN)/stream-nb compile & $(CHECKED) $(BIN)/stream-nb compile && wait $$!
	$(BIN)/pytest -q -n 4 --dist worksteal $(ARGS)
	$(CHECKED) $(BIN)/pytest -q -n 2 --dist worksteal tests/model tests/events tests/serving

# Against Apache Kafka: the address in STREAM_NB_TEST_BROKER, or else a container.
test-kafka: .venv/test.installed
	$(BIN)/stream-nb compile
	STREAM_NB_TEST_BROKER=$${STREAM_NB_TEST_BROKER:-testcontainers} \
		$(BIN)/pytest -q -n 3 --dist worksteal tests/transport tests/worker tests/jobs $(ARGS)

# On three brokers, started from the unpacked Apache Kafka release in STREAM_NB_KAFKA_HOME.
test-cluster: .venv/test.installed
	test -d "$$STREAM_NB_KAFKA_HOME"
	$(BIN)/stream-nb compile
	$(BIN)/pytest -q tests/cluster $(ARGS)

lint: .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

chaos: .venv/demo.installed .venv/fast.installed
	$(BIN)/python -m scripts.chaos $(ARGS)

bench: .venv/bench.installed
	$(BIN)/stream-nb compile
	$(BIN)/python -m benchmarks $(ARGS)

clean:
	rm -rf .venv dist

$(BIN)/python:
	$(PYTHON) -m venv .venv

.PRECIOUS: .venv/%.installed
.venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
