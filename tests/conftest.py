"""Fixtures for the harness binaries and the test cluster, and isolation from the user's own cluster."""

import os
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings
from xdist.scheduler import LoadScopeScheduling

from tests.harness import HarnessUnavailableError
from tests.harness.cluster import Cluster
from tests.harness.environment.binaries import get_binary_path
from tests.harness.environment.processes import limit_go_threads
from tests.harness.environment.prometheus import PrometheusServer
from tests.harness.images.workload_images import REGISTRY_ADDRESS

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

TEST_CLUSTER = Cluster.from_environment()
NOT_RUN_PREFIX = "NOT RUN: "


def pytest_configure(config):
    config.addinivalue_line("markers", "cluster: requires the test cluster")
    config.addinivalue_line("markers", "scenario: an end-to-end test that takes the `scenario` fixture")
    limit_go_threads()
    os.environ["KUBECONFIG"] = str(TEST_CLUSTER.kubeconfig) if TEST_CLUSTER else os.devnull
    for name in list(os.environ):
        if name.startswith(("MEMBUDGET_", "KUBERNETES_SERVICE_", "HELM_KUBE")):
            del os.environ[name]
    # No test reads the user's Docker credentials, or contacts a registry other than the test cluster's.
    os.environ["DOCKER_CONFIG"] = os.devnull
    os.environ["MEMBUDGET_ALLOWED_REGISTRIES"] = REGISTRY_ADDRESS if TEST_CLUSTER else ""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for name in {"cluster", "scenario"}.intersection(item.fixturenames):
            item.add_marker(name)


class DirectoryScheduling(LoadScopeScheduling):
    """Gives all tests of a directory in tests/ to one worker, so that they share one API server."""

    def _split_scope(self, nodeid):
        return nodeid.split("/")[1]


def pytest_xdist_make_scheduler(config, log):
    return DirectoryScheduling(config, log) if config.getvalue("dist") == "loadscope" else None


def skip_or_fail_in_ci(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(NOT_RUN_PREFIX + reason)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cluster") and not TEST_CLUSTER:
        skip_or_fail_in_ci("the test cluster is required (see docs/development.md)")


def pytest_terminal_summary(terminalreporter):
    skip_reports = terminalreporter.stats.get("skipped", ())
    counts_by_reason = Counter(report.longrepr[2].partition(NOT_RUN_PREFIX)[2] for report in skip_reports)
    for reason, test_count in sorted(counts_by_reason.items()):
        if reason:
            terminalreporter.write_sep("!", f"{test_count} TESTS DID NOT RUN: {reason}", red=True)


@pytest.fixture(scope="session")
def program():
    """Return a function that maps a name in harness/environment/binaries.py to the binary's path."""

    def require_binary(name):
        try:
            return get_binary_path(name)
        except HarnessUnavailableError as error:
            skip_or_fail_in_ci(str(error))

    return require_binary


@pytest.fixture(scope="module")
def prometheus_url(program, tmp_path_factory):
    """Return the URL of a real Prometheus that has only the series of the requesting test module."""
    program("prometheus")
    with PrometheusServer(tmp_path_factory.mktemp("prometheus")) as server:
        yield server.url


@pytest.fixture(scope="session")
def cluster():
    """Return the test cluster, with the CRDs of this working tree installed."""
    TEST_CLUSTER.install_crds()
    return TEST_CLUSTER


@pytest.fixture
def namespace(cluster):
    with cluster.create_namespace() as name:
        yield name
