# Each target installs its dependencies in .venv and the user's cache directory. See docs/development.md.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
VENV_STAMP := .venv/.ready
HARNESS := $(BIN)/python -m tests.harness
UNIT_PYTEST := $(BIN)/pytest -m "not cluster"
CORE_TESTS := $(addprefix tests/,analysis engine offline policy simulation)
PARALLEL_MAKE = $(MAKE) --jobs=4 --keep-going --output-sync=target
COMPILE := $(BIN)/uv pip compile --quiet --universal --generate-hashes --no-header --no-annotate
# Without the test cluster, pytest reports these tests as not run, or as failed if CI=true.
run_in_cluster = if $(HARNESS) check; then $(HARNESS) run $(1); else $(1); fi
IDLE_PRIORITY := nice -n 19 $(if $(shell command -v chrt),chrt --idle 0)

# The tests start hundreds of Python processes, each of which would otherwise compile the source.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test demo lint unit unit-core unit-io cluster integration disruptive scenarios scenario-tests
.PHONY: image operator-image prerequisites dist
.PHONY: simulate generate format lock test-cgroup-v2-host bench-detection bench-diagnosis bench-scale

# Pods leak in real time, so a saturated CPU fails the concurrent scenarios, and they run last. Other checks use
# their idle time from inside the test cluster, because a priority has no effect between cgroups.
test: $(VENV_STAMP)
	$(PARALLEL_MAKE) disruptive unit-io prerequisites
	$(MAKE) scenarios IDLE_TARGETS="unit-core lint"

demo: $(VENV_STAMP)
	@$(BIN)/python -m tests.demo

lint: $(VENV_STAMP)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(IDLE_PRIORITY) $(BIN)/mypy
	$(BIN)/lint-imports

unit: unit-core unit-io

# These tests have no timeouts, so they yield the CPU to those that do.
unit-core: $(VENV_STAMP)
	$(IDLE_PRIORITY) $(UNIT_PYTEST) --numprocesses=2 --dist=loadfile $(CORE_TESTS)

unit-io: $(VENV_STAMP)
	$(UNIT_PYTEST) --numprocesses=4 --dist=loadscope --no-loadscope-reorder $(addprefix --ignore=,$(CORE_TESTS))

image: operator-image prerequisites

# A high priority, because the disruptive scenarios wait for this serial build.
operator-image: $(VENV_STAMP)
	if $(HARNESS) check; then nice -n -10 $(HARNESS) image; fi

prerequisites: $(VENV_STAMP)
	if $(HARNESS) check; then $(HARNESS) prerequisites; fi

cluster: disruptive
	$(MAKE) scenarios

integration: $(VENV_STAMP)
	$(call run_in_cluster,$(BIN)/pytest -m "cluster and not scenario")

# Follows `integration`, so that only one test cluster runs at a time.
disruptive: operator-image integration
	$(call run_in_cluster,$(BIN)/pytest -m disruptive tests/e2e)

# crun has no Go runtime to start for each container. The other targets use runc.
scenarios: export HARNESS_OCI_RUNTIME = crun
scenarios: image
	$(call run_in_cluster,$(PARALLEL_MAKE) scenario-tests $(IDLE_TARGETS))

scenario-tests:
	$(BIN)/pytest -m "scenario and not disruptive" tests/e2e

# IMAGE=REPOSITORY sets the default image.repository of the packaged chart. See docs/releasing.md.
dist: $(VENV_STAMP)
	rm -rf dist
	$(BIN)/python -m tools.dist dist $(if $(IMAGE),--image=$(IMAGE))

test-cgroup-v2-host: $(VENV_STAMP)
	$(BIN)/python -m tests.harness.guest.host

simulate: $(VENV_STAMP)
	$(BIN)/python -m tests.simulation 10000
	$(BIN)/python -m tests.simulation 1000 --approvals

generate: $(VENV_STAMP)
	$(BIN)/python -m tests.api.generate

bench-detection: $(VENV_STAMP)
	@$(BIN)/python -m benchmarks.detection $(OPTIONS)

bench-diagnosis: image
	@$(HARNESS) run $(BIN)/python -m benchmarks.diagnosis $(OPTIONS)

bench-scale: $(VENV_STAMP)
	@$(BIN)/python -m benchmarks.scale $(OPTIONS)

format: $(VENV_STAMP)
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

lock: $(BIN)/uv
	$(COMPILE) pyproject.toml --output-file requirements/runtime.txt
	$(COMPILE) pyproject.toml --group dev --constraints requirements/runtime.txt --output-file requirements/dev.txt

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $(shell grep -o '^uv==[0-9.]*' requirements/dev.txt)

$(VENV_STAMP): requirements/dev.txt pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python .venv --requirements requirements/dev.txt
	$(BIN)/uv pip install --quiet --python .venv --no-deps --editable .
	touch $@
