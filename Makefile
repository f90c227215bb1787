# Every target sets up what it needs. To choose the interpreter: make PYTHON=/path/to/python test

PYTHON ?= python3 python3.13 python3.12 python3.11 python3.14 python
JOBS ?= 3
BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check --quiet
INSTALLED := .venv/.installed
NEW_ENOUGH := -c 'import sys; sys.exit(sys.version_info < (3, 11))' >/dev/null 2>&1

.PHONY: help demo chat simulate replays differential fuzz chaos soak matrix bench deploy-check test test-tools quick lint install servers samples lock venv

help:
	@echo "make demo     watch turns, a takeover and a fenced zombie on real Kafka"
	@echo "make chat     serve the example chat page, with a broker and a worker; needs npm"
	@echo "make test     run the tests in JOBS processes; ARGS='-k name' goes to pytest"
	@echo "make quick    run only the short tests that need no broker, Java, server or browser"
	@echo "make simulate run the deterministic simulator; ARGS='--seeds 5000 --start 1000'"
	@echo "make replays  run generated handlers through parks and crashes; ARGS='--seeds 20000'"
	@echo "make differential  compare seeded agents with their bare frameworks; ARGS='--seeds 100'"
	@echo "make fuzz     run the property tests at length, on new examples"
	@echo "make chaos    run seeded faults on three real brokers; ARGS='--seed 1 2 3 --minutes 10'"
	@echo "make soak     run the tests that are too long for 'test', such as a growth on three brokers"
	@echo "make matrix   run the tests that use Kafka on 3.9, and with group.protocol=consumer"
	@echo "make bench    measure speed and memory beside the peers; ARGS='--only peers --peers bare'"
	@echo "make deploy-check  give deploy/ to a Kubernetes API server, promtool and Compose"
	@echo "make lint     check style, types and the direction of imports"
	@echo "make install  only set up .venv"
	@echo "make servers  only fetch the tests' PostgreSQL, Redis, S3, Schema Registry and release 1"
	@echo "make samples  rewrite the samples of unreleased formats; ARGS=--release freezes them"
	@echo "make lock     update requirements.lock from pyproject.toml; ARGS=--upgrade for the newest"

demo: install
	@$(BIN)/drainline demo $(ARGS)

chat: install
	@cd examples && exec ../$(BIN)/python -m web $(ARGS)

test: test-tools
	$(BIN)/python -m pytest --numprocesses $(JOBS) --dist loadfile $(ARGS)

# Without the servers, release 1, Chromium or npm, the tests that need them fail and the others run.
test-tools: install
	-@$(BIN)/python -m tests.support.servers
	-@$(BIN)/python -m tests.support.release
	-@$(BIN)/python -m tests.support.chromium
	-@$(BIN)/python -m tests.support.node

# These tests seldom wait, so more processes than cores would only collect them more often.
quick: install
	$(BIN)/python -m pytest --numprocesses logical --maxprocesses $(JOBS) --dist loadfile \
		-m "not slow and not soak" $(ARGS)

servers: install
	@$(BIN)/python -m tests.support.servers
	@$(BIN)/python -m tests.support.release

samples: install
	@$(BIN)/python -m tests.formats.sampling $(ARGS)

simulate: install
	$(BIN)/python -m tests.simulation $(ARGS)

replays: install
	$(BIN)/python -m tests.replay $(ARGS)

differential: install
	$(BIN)/python -m tests.differential $(ARGS)

fuzz: install
	$(BIN)/python -m pytest tests/properties --hypothesis-profile fuzz --timeout 0 $(ARGS)

chaos: install
	$(BIN)/python -m tests.chaos $(ARGS)

soak: install
	$(BIN)/python -m pytest -m soak $(ARGS)

matrix: test-tools
	$(BIN)/python -m tests.matrix --numprocesses $(JOBS) --dist loadfile $(ARGS)

bench: servers
	$(BIN)/python -m benchmarks $(ARGS)

deploy-check: install
	$(BIN)/python -m tests.deploy

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The stamp holds the checkout's path too, because a virtual environment cannot be moved.
install: venv
	@wanted="$$({ pwd -P; cat requirements.lock pyproject.toml; } | cksum)"; \
	if [ "$$wanted" != "$$(cat $(INSTALLED) 2>/dev/null)" ]; then \
		echo "Installing Drainline and its dependencies into .venv"; \
		rm -f $(INSTALLED) && \
		$(PIP) install --requirement requirements.lock && \
		$(PIP) install --constraint requirements.lock --editable '.[dev]' && \
		echo "$$wanted" > $(INSTALLED); \
	fi
	@# Under PYTHONDONTWRITEBYTECODE, each of the tests' processes would compile the package anew.
	@$(BIN)/python -m compileall -q streams

lock: venv
	$(PIP) install uv
	$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --universal --python-version 3.11 \
		--custom-compile-command "make lock" --output-file requirements.lock $(ARGS)

# Keep a working environment. Replace one that is too old, half made or moved.
venv:
	@$(BIN)/python $(NEW_ENOUGH) && $(BIN)/pip --version >/dev/null 2>&1 && exit; \
	for python in $(PYTHON); do \
		"$$python" $(NEW_ENOUGH) || continue; \
		found=$$python; \
		"$$python" -m venv --clear .venv && exit; \
	done; \
	if [ -n "$$found" ]; then \
		echo "$$found could not create .venv. On Debian or Ubuntu: apt install python3-venv"; \
	else \
		echo "Drainline needs Python 3.11 or later. Install one, or pass PYTHON=/path/to/python."; \
	fi >&2; \
	exit 1
