import json

import pytest

from tests.harness.environment.control_plane import run_control_plane
from tests.harness.helm_release import CHART_DIRECTORY, REQUIRED_CHART_VALUES, merge_chart_values


@pytest.fixture(scope="package")
def control_plane(program, tmp_path_factory):
    """Yield a dedicated API server, because these tests install and delete cluster-scoped objects."""
    program("etcd")
    with run_control_plane(tmp_path_factory.mktemp("server")) as cluster:
        yield cluster


@pytest.fixture(scope="package")
def install_chart(control_plane):
    """Return a function that installs or upgrades a release and returns Helm's output."""

    def install_release(name="membudget", namespace="membudget", chart=CHART_DIRECTORY, **values):
        namespace_flags = ("--namespace", namespace, "--create-namespace")
        values_json = json.dumps(merge_chart_values(REQUIRED_CHART_VALUES, values))
        return control_plane.run_helm(
            "upgrade", "--install", name, chart, *namespace_flags, "--values=-", input=values_json
        )

    return install_release


@pytest.fixture(scope="package")
def default_release_notes(control_plane, install_chart):
    """Install the chart with its default values, and return Helm's output."""
    helm_output = install_chart()
    control_plane.wait_for_crds()
    return helm_output
