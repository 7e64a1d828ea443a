"""Builds and deploys a real Go service."""

import os
import tempfile
from pathlib import Path

from tests.harness.diagnosis import build_restricted_container, build_shell_layer, deploy_restricted_service
from tests.harness.environment.binaries import ensure_cache_directory, install_conda_packages, run_subprocess
from tests.harness.images.services import find_leak_line, wait_for_service_start
from tests.harness.images.workload_images import build_image_layer, push_image_layers

_SOURCE_PATH = Path(__file__).parent / "services/order_service.go"
_CONDA_SPECS = ("go-nocgo=1.26",)


def _compile_service(directory):
    with tempfile.TemporaryDirectory(dir=directory) as prefix:
        install_conda_packages(_CONDA_SPECS, prefix)
        environment = os.environ | {
            "CGO_ENABLED": "0",
            "GOGC": "off",
            "GOMAXPROCS": "1",
            "GOCACHE": f"{prefix}/build-cache",
        }
        # Compiling the standard library takes nearly all the time, and half of that is optimization.
        flags = ("-gcflags=std=-N -l -dwarf=false", "-ldflags=-w")
        command = (f"{prefix}/bin/go", "build", *flags, "-o", directory / "service", _SOURCE_PATH)
        run_subprocess(*command, env=environment)


def build_go_service():
    """Return the path of the cached service. Call it first outside the cluster, which has no route out."""
    cache_key = (_CONDA_SPECS, _SOURCE_PATH.read_text())
    return ensure_cache_directory("go-service", cache_key, _compile_service) / "service"


def deploy_go_service(scenario, mode, pprof_address=":6060", *, has_shell=False, annotations=None, **fields):
    """Deploy the Deployment `app`, and return its pod. See order_service.go for the values of `mode`."""
    layers = [build_image_layer({"service": build_go_service()}), *[build_shell_layer()] * has_shell]
    image = push_image_layers(f"{scenario.namespace}/app:v1", {"Entrypoint": ["/service"]}, layers)
    container = build_restricted_container(image.tag_reference, args=[mode, pprof_address], **fields)
    pod = deploy_restricted_service(scenario, "app", container, annotations=annotations)
    wait_for_service_start(scenario)
    return pod


def is_leak_site(site):
    expected_location = ("main.recordAudit", _SOURCE_PATH.name, find_leak_line(_SOURCE_PATH, "leaking"))
    return (site.get("function"), Path(site.get("file") or "").name, site.get("line")) == expected_location
