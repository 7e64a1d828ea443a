import os
import subprocess

import pytest

from tests.harness.cli_runner import CliResult
from tests.harness.fixtures.proxying_control_plane import run_proxying_control_plane


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch):
    """Remove the host's proxy settings, and any cluster that a command could use without --kubeconfig."""
    monkeypatch.setenv("KUBECONFIG", os.devnull)
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="package")
def api_server(program, tmp_path_factory):
    program("etcd")
    with run_proxying_control_plane(tmp_path_factory.mktemp("server")) as api_server:
        yield api_server


@pytest.fixture
def monitoring(api_server):
    """Yield a namespace. No controller empties a deleted namespace, so its Services are deleted here."""
    with api_server.cluster.create_namespace("monitoring") as name:
        yield name
        api_server.api.delete("Service", None, name)


@pytest.fixture
def prometheus_service(api_server, monitoring, store):
    """Create a well-known Service for `store`, and return its address."""
    api_server.create_service(monitoring, "prometheus", store.url, {"app": "prometheus-server"})
    return f"{monitoring}/prometheus:9090"


@pytest.fixture
def run_kubectl(program, tmp_path):
    """Return a function that sends one request that requires authentication with real kubectl."""

    def run_request(kubeconfig, path="/api/v1/namespaces/default", stdin=subprocess.DEVNULL, **environment):
        process = subprocess.run(
            [program("kubectl"), "get", "--raw", path, "--cache-dir", tmp_path / "cache"],
            env=os.environ | environment | {"KUBECONFIG": str(kubeconfig)},
            stdin=stdin,
            capture_output=True,
            text=True,
            timeout=60,
        )
        return CliResult(process.returncode, process.stdout, process.stderr)

    return run_request
