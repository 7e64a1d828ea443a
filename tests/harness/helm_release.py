"""Renders the Helm chart, and installs it with the image that was built from the Dockerfile."""

import json
import threading
from contextlib import contextmanager
from pathlib import Path

import yaml

from tests.harness import REPOSITORY_ROOT
from tests.harness.environment.binaries import get_binary_path, run_subprocess
from tests.harness.environment.prometheus import SCRAPE_INTERVAL_SECONDS
from tests.harness.images.operator_image import push_operator_image
from tests.harness.wait import wait_until

CHART_DIRECTORY = REPOSITORY_ROOT / "charts/membudget"
REQUIRED_CHART_VALUES = {
    "image": {"repository": "example.com/membudget"},
    "prometheus": {"url": "http://prom:9090"},
}
RESTRICTED_PROFILE_LABELS = {"pod-security.kubernetes.io/enforce": "restricted"}
RELEASE_LABEL = "harness.membudget.dev/release"
POD_LOG_DIRECTORY = Path("/var/log/pods")
_image_push_lock = threading.Lock()


def merge_chart_values(base, overrides):
    """Merge recursively. An empty mapping in `overrides` replaces the mapping in `base`."""
    return base | {
        key: merge_chart_values(base[key], value) if isinstance(base.get(key), dict) and value else value
        for key, value in overrides.items()
    }


def render_helm_chart(*flags, **values):
    """Return the manifests that `helm template` renders for `values`. No cluster is required."""
    values_json = json.dumps(merge_chart_values(REQUIRED_CHART_VALUES, values))
    command = (get_binary_path("helm"), "template", "membudget", CHART_DIRECTORY, "--values=-", *flags)
    return list(filter(None, yaml.load_all(run_subprocess(*command, input=values_json), yaml.CSafeLoader)))


def is_pod_ready(pod):
    statuses = {condition["type"]: condition["status"] for condition in pod["status"].get("conditions", ())}
    return statuses.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def _list_container_statuses(pods):
    return [status for pod in pods for status in pod["status"].get("containerStatuses", ())]


class HelmRelease:
    """A release that is named after its namespace and watches the namespaces that have `labels`."""

    def __init__(self, cluster, namespace):
        self.cluster = cluster
        self.name = self.namespace = namespace
        self.labels = {RELEASE_LABEL: namespace}

    def install(self, *flags, **values):
        """Install or upgrade the release, wait for its rollout, and return Helm's output."""
        with _image_push_lock:
            image = push_operator_image()
        default_values = {
            "image": {"repository": image.repository, "digest": image.digest},
            "prometheus": {"url": self.cluster.prometheus_url},
            "interval": f"{SCRAPE_INTERVAL_SECONDS}s",
            "crds": {"install": False},
            "namespaceSelector": {"matchLabels": self.labels},
            # With the chart's CPU request, only a few releases could be scheduled on a small node.
            "resources": {"requests": {"cpu": "20m"}},
        }
        arguments = ("upgrade", "--install", self.name, CHART_DIRECTORY, "--namespace", self.namespace)
        helm_output = self.cluster.run_helm(
            *arguments, "--values=-", *flags, input=json.dumps(merge_chart_values(default_values, values))
        )
        try:
            wait_until(self._is_rolled_out, "the operator to be Ready", 150, poll_interval_seconds=1)
        except (TimeoutError, RuntimeError) as error:
            error.add_note(self.cluster.run_kubectl("get", "pods,events", "-n", self.namespace))
            error.add_note(self.read_logs()[-3000:])
            raise
        return helm_output

    def _is_rolled_out(self):
        for container_status in _list_container_statuses(self.list_pods()):
            if (exit_code := container_status["lastState"].get("terminated", {}).get("exitCode")) in (1, 2):
                raise RuntimeError(f"the operator exited with code {exit_code} during startup")
        (deployment,) = self.cluster.api.list("Deployment", self.namespace)
        status = deployment["status"]
        replica_counts = {status.get(field) for field in ("replicas", "updatedReplicas", "readyReplicas")}
        is_observed = status.get("observedGeneration") == deployment["metadata"]["generation"]
        return is_observed and replica_counts == {deployment["spec"]["replicas"]}

    def list_pods(self):
        return self.cluster.api.list("Pod", self.namespace)

    def list_restart_counts(self):
        return [status["restartCount"] for status in _list_container_statuses(self.list_pods())]

    def execute(self, *command):
        """Run `command` in an operator container, and return its standard output."""
        return self.cluster.run_kubectl(
            "exec", "-n", self.namespace, f"deployment/{self.name}", "--", *command
        )

    def read_logs(self):
        """Return the logs of all current and previous operator containers that the kubelet retains."""
        paths = sorted(POD_LOG_DIRECTORY.glob(f"{self.namespace}_*/*/*.log"))
        lines = (line for path in paths for line in path.read_text().splitlines(keepends=True))
        # A CRI log line is "TIMESTAMP STREAM TAG CONTENT".
        return "".join(line.split(" ", 3)[3] for line in lines)

    def kill(self, pod=None, signal=9):
        """Send `signal` to the operator in `pod`, or in all pods. The kubelet restarts it with back-off."""
        ctr_path = get_binary_path("containerd").with_name("ctr")
        for status in _list_container_statuses([pod] if pod else self.list_pods()):
            if "running" in status["state"]:
                task_id = status["containerID"].removeprefix("containerd://")
                run_subprocess(ctr_path, "-n=k8s.io", "task", "kill", f"-s={int(signal)}", task_id)


@contextmanager
def create_helm_release(cluster):
    """Yield a release that is not installed yet, in a namespace that enforces the restricted profile."""
    with cluster.create_namespace("membudget", RESTRICTED_PROFILE_LABELS) as namespace:
        try:
            yield HelmRelease(cluster, namespace)
        finally:
            cluster.run_helm("uninstall", namespace, "--namespace", namespace, "--ignore-not-found")
