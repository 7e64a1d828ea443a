"""Runs scenarios concurrently.

A scenario is a test whose only fixture is `scenario`. Leaks take minutes of real time, so the first scenario
that pytest calls starts all of them, each in its own thread and namespace. Each test then waits for its own
result. Scenarios marked `disruptive` run one at a time, after all others have finished.
"""

import re
import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack
from itertools import filterfalse
from traceback import format_exception

import pytest

from tests.harness.environment.cpu_usage import CpuMonitor
from tests.harness.helm_release import create_helm_release
from tests.harness.scenario import open_scenario

START_INTERVAL_SECONDS = 1.5
# The load fluctuates, so one idle interval is no evidence of spare capacity.
LOAD_WINDOW_SECONDS = 10
MIN_IDLE_CORES = 0.25
# Scenarios in these directories run emulated nodes and profilers, which need spare CPU time.
CPU_SENSITIVE_DIRECTORIES = ("nodes", "diagnosis")
MIN_IDLE_CORES_BESIDE_CPU_SENSITIVE = 0.7
# This many scenarios run regardless of the CPU load, which guarantees progress on a busy host.
MIN_CONCURRENT_SCENARIOS = 6
# An operator's circuit breaker opens if 24 image repositories start to leak at the same time.
MAX_SCENARIOS_PER_RELEASE = 18


def pytest_configure(config):
    config.addinivalue_line("markers", "disruptive: a scenario that affects the whole cluster, and runs last")
    config.addinivalue_line("markers", "long: a scenario that takes well over two minutes, and starts first")
    config.addinivalue_line("markers", "short: a scenario that takes about a minute, and starts last")


def _is_scenario(item):
    return "scenario" in item.fixturenames


def _is_disruptive(item):
    return item.get_closest_marker("disruptive") is not None


def _is_cpu_sensitive(item):
    return item.path.parent.name in CPU_SENSITIVE_DIRECTORIES


def _get_start_order(item):
    return (
        not _is_cpu_sensitive(item),
        not item.get_closest_marker("long"),
        bool(item.get_closest_marker("short")),
    )


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: (_is_scenario(item), _is_disruptive(item)))


class ScenarioRunner:
    def __init__(self, cluster, operators, items):
        self._cluster, self._items = cluster, items
        self._cpu_monitor = CpuMonitor()
        self._futures_by_item, self._starved_items = {}, set()
        self._futures_by_operator = {operator: [] for operator in operators}

    def wait_for_result(self, item):
        if item not in self._futures_by_item:
            self._run_batch([item] if _is_disruptive(item) else filterfalse(_is_disruptive, self._items))
        item.user_properties.append(("seconds", self._futures_by_item[item].result()))

    def _run_batch(self, batch):
        """Leaks don't wait for a starved cluster, so a scenario that fails in one is repeated once."""
        self._start_batch(batch)
        errors_by_item = {item: future.exception() for item, future in self._futures_by_item.items()}
        for item in self._starved_items:
            item.user_properties.append(("starved_error", "".join(format_exception(errors_by_item[item]))))
        self._start_batch([item for item in self._items if item in self._starved_items])
        for future in self._futures_by_item.values():
            future.exception()
        self._starved_items.clear()

    def _start_batch(self, batch):
        for item in sorted(batch, key=_get_start_order):
            self._wait_for_capacity(item)
            operator = min(self._futures_by_operator, key=self._count_running_scenarios)
            self._futures_by_item[item] = Future()
            self._futures_by_operator[operator].append(self._futures_by_item[item])
            threading.Thread(target=self._run_scenario, args=(item, operator), daemon=True).start()

    def _count_running_scenarios(self, operator):
        return sum(not future.done() for future in self._futures_by_operator[operator])

    def _wait_for_capacity(self, item):
        """Wait for idle CPU time. Pods leak in real time, so a starved operator fails all its scenarios."""
        while True:
            time.sleep(START_INTERVAL_SECONDS)
            idle_cores = min(
                map(self._cpu_monitor.get_idle_cores, (START_INTERVAL_SECONDS, LOAD_WINDOW_SECONDS))
            )
            counts = list(map(self._count_running_scenarios, self._futures_by_operator))
            if self._is_cpu_sensitive_running() and not _is_cpu_sensitive(item):
                has_spare_cpu = idle_cores >= MIN_IDLE_CORES_BESIDE_CPU_SENSITIVE
            else:
                has_spare_cpu = idle_cores >= MIN_IDLE_CORES or sum(counts) < MIN_CONCURRENT_SCENARIOS
            if has_spare_cpu and min(counts) < MAX_SCENARIOS_PER_RELEASE:
                return

    def _is_cpu_sensitive_running(self):
        return any(
            _is_cpu_sensitive(item) and not future.done() for item, future in self._futures_by_item.items()
        )

    def _run_scenario(self, item, operator):
        start_time, future = time.monotonic(), self._futures_by_item[item]
        namespace_prefix = re.sub("[^a-z0-9]+", "-", item.name.lower().removeprefix("test_"))[:30].strip("-")
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        try:
            with open_scenario(self._cluster, operator, namespace_prefix) as scenario:
                item.obj(scenario=scenario, **parameters)
        except BaseException as error:
            if isinstance(error, Exception) and self._cpu_monitor.last_saturation_time > start_time:
                self._starved_items.add(item)
            future.set_exception(error)
        else:
            future.set_result(time.monotonic() - start_time)


@pytest.fixture(scope="session")
def scenario(cluster, request):
    """Yield the ScenarioRunner. Only `pytest_pyfunc_call` sees it: each test receives its own Scenario."""
    items = list(filter(_is_scenario, request.session.items))
    release_count = 2 if len(items) > MAX_SCENARIOS_PER_RELEASE else 1
    with ExitStack() as exit_stack:
        releases = [exit_stack.enter_context(create_helm_release(cluster)) for _ in range(release_count)]
        for index, release in enumerate(releases):
            # Scenarios share these releases, so the concurrency limit must not block any of them.
            release.install("--take-ownership", crds={"install": index == 0}, maxConcurrentWorkloads=100)
        yield ScenarioRunner(cluster, releases, items)


def pytest_pyfunc_call(pyfuncitem):
    if not _is_scenario(pyfuncitem):
        return None
    pyfuncitem.funcargs["scenario"].wait_for_result(pyfuncitem)
    return True


def pytest_terminal_summary(terminalreporter):
    for report in (*terminalreporter.stats.get("passed", ()), *terminalreporter.stats.get("failed", ())):
        if error := dict(report.user_properties).get("starved_error"):
            terminalreporter.section(
                f"{report.head_line} was repeated: it failed on a saturated CPU", red=True
            )
            terminalreporter.write_line(error)
    durations = [
        (seconds, report.head_line)
        for report in terminalreporter.stats.get("passed", ())
        if (seconds := dict(report.user_properties).get("seconds"))
    ]
    row_count = 100 if terminalreporter.verbosity > 0 else 5
    for seconds, name in sorted(durations, reverse=True)[:row_count]:
        terminalreporter.write_line(f"{seconds:4.0f} s  {name}")
